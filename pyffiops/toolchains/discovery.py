"""Where the compilers are. None of them is started here, so that a warm `load` can ask."""

from __future__ import annotations

import os

from pyffiops.platforms import system
from pyffiops.toolchains.variables import from_environment

_PRIME = 2**64 - 59
_HOST = {
    "c": ("CC", "cc", "gcc", "clang"),
    "c++": ("CXX", "c++", "g++", "clang++"),
    "fortran": ("FC", "gfortran"),
}


def is_program(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def program_stamp(path: str) -> str:
    """Identify a compiler in a way that survives copying. Only a script is small enough to read."""
    try:
        status = os.stat(path)
        if status.st_size < 8192:
            with open(path, "rb") as file:
                return f"{int.from_bytes(file.read()) % _PRIME:x}:{int(status.st_mtime)}"
    except OSError:
        return ""
    return f"{status.st_size}:{int(status.st_mtime)}"


def which(name: str) -> str | None:
    folders = [""] if os.path.dirname(name) else filter(None, os.get_exec_path())
    name += "" if name.lower().endswith(system.PROGRAM_SUFFIX) else system.PROGRAM_SUFFIX
    paths = (os.path.abspath(os.path.join(folder, name)) for folder in folders)
    return next(filter(is_program, paths), None)


def is_msvc(program: str) -> bool:
    """Return whether a compiler takes MSVC's options."""
    name = os.path.basename(program).lower().removesuffix(".exe")
    return name == "cl" or name.startswith("clang-cl")


def _msvc() -> str | None:
    """Return the cl.exe of a developer's prompt, or else that of the newest Visual Studio."""
    from pyffiops.toolchains import visual_studio

    path = which("cl") or visual_studio.find_compiler()
    return visual_studio.for_target(path) if path and is_program(path) else None


def variable_of(language: str) -> str:
    return _HOST[language][0]


def locate(language: str) -> list[str] | None:
    """Return the command for `c`, `c++` or `fortran`, or None if there is none."""
    variable, *names = _HOST[language]
    chosen = list(from_environment(variable))
    if len(chosen) > 1 and is_program(os.environ[variable]):  # a path with spaces, and no quotes
        chosen = [os.environ[variable]]
    if not chosen and system.HAS_MSVC and language != "fortran" and (path := _msvc()):
        return [path]
    if len(chosen) > 1 and os.path.basename(chosen[0]).removesuffix(".exe") == "ccache":
        del chosen[0]  # it is added anyway, and nvcc needs the compiler itself
    path = next(filter(None, map(which, chosen[:1] or names)), None)
    if path and system.HAS_MSVC and os.path.basename(path).lower() == "cl.exe":
        from pyffiops.toolchains import visual_studio

        path = visual_studio.for_target(path)
    return [path, *chosen[1:]] if path else None


def newest_first(stem: str) -> list[str]:
    """Return the paths that are a stem and then a version."""
    parent, prefix = os.path.split(stem)
    ends = [name[len(prefix) :].split(".") for name in listing(parent) if name.startswith(prefix)]
    versions = [parts for parts in ends if all(map(str.isdecimal, parts))]
    versions.sort(key=lambda parts: list(map(int, parts)), reverse=True)
    return [stem + ".".join(parts) for parts in versions]


def listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def lack(language: str) -> str:
    """Say that a compiler is missing, where it was sought, and how to get one."""
    variable, *names = _HOST[language]
    if chosen := os.environ.get(variable, "").strip():
        return f"{variable} is {chosen!r}, but there is no such program. Correct or unset it."
    title, package = ("Fortran", "gfortran") if variable == "FC" else (language.upper(), "g++")
    how = f"on Debian or Ubuntu: apt install {package}"
    if system.HAS_MSVC:
        how = "MinGW-w64" if variable == "FC" else "Visual Studio's C++ Build Tools, or MinGW-w64"
    return (
        f"no {title} compiler was found: none of {', '.join(names)} is on PATH. Install "
        f"one ({how}), or set {variable}."
    )
