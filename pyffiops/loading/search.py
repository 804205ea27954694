"""Finds the file that a name given to `register` means."""

import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import EXTENSION_SUFFIXES

from pyffiops.errors import LoadError
from pyffiops.platforms import PLATFORMS, RUNNING, binary

ENTRY_POINT_GROUP = "pyffiops.plugins"
LAUNCHES_SUFFIX = ".pfo"
"""Of a plugin that has only launches, and so is no shared library."""
_BUNDLED = {"quant": "pyffiops.libquant"}


class Found:
    def __init__(self, path: str, module: str | None = None) -> None:
        self.path, self.module = path, module
        """The module name of an installed plugin."""


def plugin_name(file_name: str) -> str:
    """Return `quant` for `libquant.abi3.so`."""
    stem = file_name.partition(".")[0]
    return stem.removeprefix("lib") or stem


def is_bundled(module: str | None) -> bool:
    return module in _BUNDLED.values()


def search_path() -> list[str]:
    """Return the folders of PYFFIOPS_PATH. An empty entry does not mean the working folder."""
    entries = os.environ.get("PYFFIOPS_PATH", "").split(os.pathsep)
    return [os.path.expanduser(entry) for entry in entries if entry]


def find(library: str | os.PathLike[str]) -> Found:
    """Return the absolute path of a plugin, which for a path given outright may not exist."""
    if not isinstance(library, (str, os.PathLike)):
        raise TypeError(f"a plugin is given by a name or a path, not by {type(library).__name__}.")
    name = os.fsdecode(library)
    if not name or "\0" in name:
        raise LoadError(f"{name!r} is neither the name of a plugin nor a path.")
    suffixes = (*(each.suffix for each in PLATFORMS.values()), LAUNCHES_SUFFIX)
    is_file_name = binary.is_library_name(name) or name.endswith(suffixes)
    if (
        not isinstance(library, str)
        or os.path.basename(name) != name
        or (is_file_name and os.path.lexists(name))
    ):
        return Found(_absolute(name))
    short = plugin_name(name) if is_file_name else name
    file_names = [name, *_file_names(short)] if is_file_name else _file_names(short)
    for folder in search_path():
        for file_name in file_names:
            if os.path.isfile(path := os.path.join(folder, file_name)):
                return Found(_absolute(path))
    for module in _modules(short):
        if found := _module_file(module):
            return Found(found, module)
    raise LoadError(_not_found(name, is_file_name))


def _absolute(path: str) -> str:
    """Unlike `abspath`, this keeps `link/..` meaning what it does to the system."""
    folder, file_name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), file_name)


def _file_names(name: str) -> list[str]:
    suffixes = dict.fromkeys(
        (RUNNING.suffix, binary.ABI3_SUFFIX, *EXTENSION_SUFFIXES, LAUNCHES_SUFFIX)
    )
    return [f"{prefix}{name}{suffix}" for suffix in suffixes for prefix in ("lib", "")]


def _not_found(name: str, is_file_name: bool) -> str:
    places = [f"the working folder ({os.getcwd()})"] if is_file_name else []
    places.append(f"PYFFIOPS_PATH ({os.pathsep.join(search_path()) or 'not set'})")
    installed = sorted({*_BUNDLED, *(entry for entry, _ in entry_points())})
    message = (
        f"no plugin {name!r} was found in {', in '.join(places)} or among the installed plugins "
        f"({', '.join(installed)})."
    )
    if plugin_name(name) in _BUNDLED or is_bundled(name):
        return (
            f"{message} This pyffiops has no libquant, which PYFFIOPS_QUANT=0 leaves out of an "
            "installation. Unset that, and install it again with pip's --force-reinstall, "
            "--no-deps and --no-cache-dir."
        )
    if plugin_name(name) in installed:
        return f"{message} Its package lacks the compiled library: install that again."
    for file_name in filter(os.path.isfile, (name, *_file_names(name))):
        return f"{message} For the file in the working folder, give './{file_name}'."
    return message


def _modules(name: str) -> Iterator[str]:
    if name in _BUNDLED:
        yield _BUNDLED[name]
    if "." in name:  # most likely a module, and trying that first saves reading the entry points
        yield name
    yield from (module for entry, module in entry_points() if entry == name)
    yield from (name, f"lib{name}")


def _installation_folders() -> list[str]:
    """Return `sys.path` less the working folder, unless packages are installed there."""
    try:
        here = os.getcwd()
    except FileNotFoundError:
        here = ""
    return [
        folder
        for folder in sys.path
        if os.path.isabs(folder) and (folder != here or folder.endswith("-packages"))
    ]


def entry_points() -> Iterator[tuple[str, str]]:
    """Yield each installed plugin's name and module.

    This reads the files itself: importing `importlib.metadata` costs more than all of `register`.
    """
    for folder in _installation_folders():
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            continue
        for name in names:
            if name.endswith((".dist-info", ".egg-info")):
                yield from _read_entry_points(f"{folder}/{name}/entry_points.txt")


def _read_entry_points(path: str) -> Iterator[tuple[str, str]]:
    try:
        with open(path, "rb") as file:
            text = file.read().decode(errors="replace")
    except OSError:
        return
    for line in map(str.strip, text.partition(f"[{ENTRY_POINT_GROUP}]")[2].splitlines()):
        if line.startswith("["):
            return
        name, equals, module = line.partition("=")
        if equals and not name.startswith(("#", ";")):
            yield name.strip(), module.partition(":")[0].strip()


def _module_file(module: str) -> str | None:
    """Locate an extension module without importing the packages above it."""
    parts = module.split(".")
    if not all(part.isidentifier() for part in parts):
        return None
    folders: Sequence[str] = _installation_folders()
    for depth in range(1, len(parts)):
        folders = _package_folders(".".join(parts[:depth]), folders)
    for folder in folders:
        for suffix in EXTENSION_SUFFIXES:
            if os.path.isfile(path := os.path.join(folder, parts[-1] + suffix)):
                return _absolute(path)
    origin = getattr(_editable_spec(module), "origin", None)
    return _absolute(origin) if origin and origin.endswith(tuple(EXTENSION_SUFFIXES)) else None


def _package_folders(package: str, parents: Sequence[str]) -> Sequence[str]:
    if package in sys.modules:
        return list(getattr(sys.modules[package], "__path__", ()))
    folders = [os.path.join(parent, package.rpartition(".")[2]) for parent in parents]
    for folder in folders:
        if os.path.isfile(os.path.join(folder, "__init__.py")):
            return [folder]
    mapped = getattr(_editable_spec(package), "submodule_search_locations", None)
    return [*(mapped or ()), *filter(os.path.isdir, folders)]


def _editable_spec(module: str) -> object:
    """Ask the import hooks, by which editable installs map a name to a source tree."""
    for finder in sys.meta_path:
        is_standard = getattr(finder, "__module__", "").startswith("_frozen_importlib")
        if not is_standard and (spec := finder.find_spec(module, [])):
            return spec
    return None
