"""What to build: the one description that every way of building arrives at."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from pyffiops.build.options import Options
from pyffiops.devices.gpus import gpus
from pyffiops.errors import BuildError
from pyffiops.platforms import binary

LANGUAGES = {
    ".c": "c",
    **dict.fromkeys((".cpp", ".cc", ".cxx", ".c++", ".C"), "c++"),
    **dict.fromkeys((".S", ".s"), "assembler"),
    **dict.fromkeys((".f90", ".f95", ".f03", ".f08", ".f", ".for"), "fortran"),
    **{gpu.suffix: gpu.name for gpu in gpus().values()},
}
_PRECOMPILED = dict.fromkeys(
    (".o", ".a", binary.OBJECT_SUFFIX, binary.ARCHIVE_SUFFIX, binary.LIBRARY_SUFFIX)
)
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tpp")


class Recipe(NamedTuple):
    name: str
    """A file name for the library, less `lib` and the suffix."""
    sources: tuple[str, ...]
    objects: tuple[str, ...]
    options: Options
    texts: tuple[tuple[str, str], ...] = ()
    """Sources that are no files: a file name, which gives the language, and the text."""


def language_of(path: str) -> str | None:
    """Suffixes have any case, except that `.C` is C++."""
    suffix = os.path.splitext(path)[1]
    return LANGUAGES.get(suffix) or LANGUAGES.get(suffix.lower())


def sort_files(files: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the sources, and the precompiled objects, archives and libraries."""
    sources, objects = [], []
    for path in dict.fromkeys(files):
        suffix = os.path.splitext(path)[1].lower()
        if language_of(path):
            sources.append(path)
        elif suffix in _PRECOMPILED or binary.is_library_name(os.path.basename(path)):
            objects.append(path)
        elif suffix in (".ptx", ".cubin", ".fatbin"):
            raise BuildError(
                f"{path} is GPU code. Give it to Plugin.kernels, and launch it in an op."
            )
        elif suffix not in HEADER_SUFFIXES:  # people list headers, which are tracked anyway
            raise BuildError(
                f"{path} is of no known kind. Sources end in {', '.join(LANGUAGES)}, and "
                f"precompiled files in {', '.join(_PRECOMPILED)}."
            )
    return tuple(sources), tuple(objects)


def check_name(name: str, *, dotted: bool = False) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a plugin's name is a string, not {type(name).__name__}.")
    parts = name.split(".") if dotted else [name]
    if not all(part.isidentifier() and part.isascii() and len(part) <= 128 for part in parts):
        kind = "a module name such as mypkg.libops" if dotted else "a name such as my_ops"
        raise ValueError(
            f"{name!r} cannot name a plugin. Give {kind}, of ASCII letters, digits and "
            "underscores, at most 128 of them."
        )
