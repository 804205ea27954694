"""The flags that make a library with ld, gold or lld, and what their output means."""

import os
import re
from collections.abc import Iterator, Sequence

from pyffiops.errors import BuildError
from pyffiops.platforms.linux.libraries import soname
from pyffiops.platforms.posix.linker import *  # noqa: F403

SYSTEM_LIBRARIES: tuple[str, ...] = ("-lm", "-ldl", "-lrt", "-lpthread")
FORTRAN_LIBRARIES: tuple[str, ...] = ("libgfortran.so",)
STRICT: tuple[str, ...] = ("-Wl,-z,defs",)
FOR_PYTHON: tuple[str, ...] = ()
"""In the place of `STRICT`, for a library that uses Python's symbols."""
TRACE = "-Wl,--trace"

_UNDEFINED = re.compile(r"undefined (?:reference to [`'](.+?)'|(?:hidden )?symbol: (.+))")


def target_flags() -> list[str]:
    """Return what both compiling and linking need. Here, a compiler has only one target."""
    return []


def own_flags(*, strip: bool) -> list[str]:
    flags = ["-shared", "-Wl,--as-needed,--enable-new-dtags,-z,text,-z,noexecstack,-z,relro"]
    return [*flags, *["-Wl,--strip-debug"] * strip]  # objects name their builder's folders


def name_flags(file_name: str) -> list[str]:
    """Return the flags that give a library its own name. A plugin needs no soname."""
    return []


def stamp_flag(digest: str) -> str:
    """Return a flag that makes a library differ from one linked with another digest."""
    return f"-Wl,--build-id=0x{digest}"


def export_flags(names: Sequence[str], folder: str, user_flags: Sequence[str]) -> list[str]:
    """Export only these names, which may be absent, unless the user's flags choose."""
    if any("--version-script" in flag for flag in user_flags):
        return []
    patterns = "".join(f"{name[:-1]}[{name[-1]}]; " for name in names)
    with open(os.path.join(folder, "exports.map"), "w") as file:
        file.write(f"{{ global: {patterns}local: *; }};\n")
    return ["-Xlinker", f"--version-script={file.name}"]


def whole(path: str, is_archive: bool) -> list[str]:
    """Nothing refers to the members of an archive that only declare ops."""
    return ["-Wl,--whole-archive", path, "-Wl,--no-whole-archive"] if is_archive else [path]


def searched(archives: Sequence[str]) -> list[str]:
    """Take only the members that are needed, and the first definition of each symbol.

    With Rust's `lto`, the member that is needed also defines that language's runtime.
    """
    flags = ["-Wl,--allow-multiple-definition,--start-group", *archives, "-Wl,--end-group"]
    return flags if archives else []


def library_flag(name: str, path: str | None) -> str:
    """A shared library that was found goes by its file, since pip's have only versioned names."""
    return f"-l:{os.path.basename(path)}" if path else f"-l{name}"


def library_flags(folders: Sequence[str], kept: Sequence[str]) -> list[str]:
    """Search folders, and need libraries even if unused, since one may be for another's sake."""
    flags = [f"-L{folder}" for folder in folders]
    for path in kept:
        folder, file_name = os.path.split(path)
        named = [path] if soname(path) else [f"-L{folder}", f"-l:{file_name}"]
        flags += ["-Wl,--push-state,--no-as-needed", *named, "-Wl,--pop-state"]
    return flags


def rpath_flags(folders: Sequence[str]) -> Iterator[str]:
    """In each folder, `$ORIGIN` stands for the library's own."""
    for folder in dict.fromkeys(folders):
        if ":" in folder:
            raise BuildError(f"a library cannot be found in {folder}, whose name has a colon.")
        yield from ("-Xlinker", f"-rpath={folder}")


def is_script(path: str) -> bool:
    """Return whether a file with a library's name only tells the linker what to read."""
    with open(path, "rb") as file:
        return file.read(4) != b"\x7fELF"


def undefined(output: str) -> list[str]:
    return list(dict.fromkeys(a or b for a, b in _UNDEFINED.findall(output)))


def advice(output: str) -> Iterator[str]:
    if re.search(r"-fPIC|read-only segment has dynamic relocations|text relocation", output):
        yield (
            "An object is not position-independent. Compile it again with -fPIC "
            "(for nvcc, -Xcompiler -fPIC)."
        )
    if re.search(r"cannot find -l|unable to find library", output):
        yield "Install that library's development package, or name its folder in library_dirs."
