"""The flags that make a library with Apple's linker or lld, and what their output means."""

import os
import re
from collections.abc import Iterator, Sequence

from pyffiops.platforms.macos import target
from pyffiops.platforms.posix.linker import *  # noqa: F403

SYSTEM_LIBRARIES: tuple[str, ...] = ()  # libSystem has them all
FORTRAN_LIBRARIES: tuple[str, ...] = ("libgfortran.dylib",)
STRICT: tuple[str, ...] = ()  # the default, and Xcode 15 warns of the flag that asks for it
FOR_PYTHON: tuple[str, ...] = ("-Wl,-undefined,dynamic_lookup",)
"""In the place of `STRICT`, for a library that uses Python's symbols."""
TRACE = "-Wl,-t"

_UNDEFINED = re.compile(r'(?m)^ +"?(.+?)"?, referenced from:|undefined symbol: (.+)')


def target_flags() -> list[str]:
    """Return what both compiling and linking need in order to build for the right machines."""
    flags = [word for each in target.machines() for word in ("-arch", target.apple_name(each))]
    return [*flags, f"-mmacosx-version-min={target.deployment_target()}"]


def own_flags(*, strip: bool) -> list[str]:
    """The padding leaves room to change the names of its dependencies."""
    return ["-shared", "-Wl,-headerpad_max_install_names", *["-Wl,-S"] * strip]


def name_flags(file_name: str) -> list[str]:
    """dyld would give a library named `@rpath/NAME` to every other one that needs such a name."""
    return ["-Xlinker", "-install_name", "-Xlinker", f"@loader_path/{file_name}"]


def stamp_flag(digest: str) -> str:
    """Return a flag that makes a library differ from one linked with another digest."""
    parts = digest[:4], digest[4:6], digest[6:8]
    return f"-Wl,-current_version,{'.'.join(str(int(part, 16)) for part in parts)}"


def export_flags(names: Sequence[str], folder: str, user_flags: Sequence[str]) -> list[str]:
    """Export only these names, which may be absent, unless the user's flags choose."""
    if any(re.search("-(un)?exported_symbol", flag) for flag in user_flags):
        return []
    with open(os.path.join(folder, "exports.txt"), "w") as file:
        file.writelines(f"_{name[:-1]}[{name[-1]}]\n" for name in names)  # a pattern may not match
    return ["-Xlinker", "-exported_symbols_list", "-Xlinker", file.name]


def whole(path: str, is_archive: bool) -> list[str]:
    """Nothing refers to the members of an archive that only declare ops."""
    return ["-Xlinker", "-force_load", "-Xlinker", path] if is_archive else [path]


def searched(archives: Sequence[str]) -> list[str]:
    """Take only the members that are needed. The linker goes through archives until none is."""
    return list(archives)


def library_flag(name: str, path: str | None) -> str:
    """A shared library that was found goes by its file, which may have a version in its name."""
    return path or f"-l{name}"


def library_flags(folders: Sequence[str], kept: Sequence[str]) -> list[str]:
    """Search folders, and need libraries even if unused, as the linker does by default."""
    return [*(f"-L{folder}" for folder in folders), *kept]


def rpath_flags(folders: Sequence[str]) -> Iterator[str]:
    """In each folder, `$ORIGIN` stands for the library's own. dyld refuses one given twice."""
    spelled = (folder.replace("${ORIGIN}", "$ORIGIN").rstrip("/") or "/" for folder in folders)
    for folder in dict.fromkeys(each.replace("$ORIGIN", "@loader_path") for each in spelled):
        yield from ("-Xlinker", "-rpath", "-Xlinker", folder)


def is_script(path: str) -> bool:
    """Return whether a file with a library's name only tells the linker what to read."""
    return False


def undefined(output: str) -> list[str]:
    names = (a or b for a, b in _UNDEFINED.findall(output))
    return list(dict.fromkeys(name.removeprefix("_") for name in names))


def advice(output: str) -> Iterator[str]:
    if re.search(r"library not found for -l|library '.*' not found", output):
        yield (
            "Install that library, and name its folder in library_dirs: the linker does not "
            "search /opt/homebrew/lib."
        )
    if re.search(r"unknown (options?|argument):? '?(--|-z|-soname)", output):
        yield "That flag is for GNU's linker. macOS has its own: see `man ld`."
