"""Asks MSVC, or clang-cl in its place, what it is, and has it list the headers that it reads."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence

from pyffiops.errors import BuildError
from pyffiops.platforms.files import read
from pyffiops.toolchains import discovery, msvc_flags, visual_studio
from pyffiops.toolchains.compiler import Compiler, ask, stamps

_OLDEST = (19, 39)  # for C's atomics and __typeof__
_LONGEST_COMMAND = 32000
_PROBE = "versions _MSC_FULL_VER __clang_major__ __clang_minor__ __clang_patchlevel__\n"


def examine(command: Sequence[str]) -> Compiler:
    environment = visual_studio.environment(_nearest_cl(command[0]))
    # nvcc refuses a compiler that is not also the first on PATH, spelled in the same way.
    rest = environment.get("PATH", os.environ.get("PATH", ""))
    environment = {**environment, "PATH": os.pathsep.join((os.path.dirname(command[0]), rest))}
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "probe.c"), "w") as file:
            file.write(_PROBE)
        output = ask([*command, "/nologo", "/EP", f"/Tc{file.name}"], environment)
    found = re.search(r"(?m)^versions (\d\d)(\d\d)(\d+) (?:(\d+) (\d+) (\d+))?", output)
    if found is None:
        raise BuildError(f"{command[0]} is neither MSVC nor clang-cl. Set CC and CXX to one.")
    family = "clang-cl" if found[4] else "msvc"
    version = tuple(map(int, found.groups()[3:] if found[4] else found.groups()[:3]))
    if family == "msvc" and version < _OLDEST:
        raise BuildError(
            f"{command[0]} is MSVC {version[0]}.{version[1]}. Install Visual Studio 2022 17.9 or "
            "newer, or its Build Tools."
        )
    include_dirs, library_dirs = (
        tuple(
            map(os.path.abspath, filter(None, {**os.environ, **environment}.get(n, "").split(";")))
        )
        for n in ("INCLUDE", "LIB")
    )
    programs = stamps(command[0], linker_of(command[0], family))
    return Compiler(
        tuple(command), family, version, programs, include_dirs, library_dirs, (), environment
    )


def _nearest_cl(program: str) -> str:
    """clang-cl has no headers or libraries, and uses those of Visual Studio."""
    is_cl = os.path.basename(program).lower() == "cl.exe"
    is_set = "INCLUDE" in os.environ and visual_studio.is_prompt_for_target()
    return program if is_cl or is_set else visual_studio.find_compiler() or ""


def linker_of(program: str, family: str) -> str:
    """It is sought beside the compiler first, since Git for Windows has a link.exe too."""
    folder, name = os.path.split(program)
    name = "link" if family == "msvc" else re.sub(r"(?i)^(clang(-cl|\+\+)?|cl)", "lld-link", name)
    if path := discovery.which(os.path.join(folder, name)) or discovery.which(name):
        return path
    raise BuildError(f"{program} has no linker, {name}, beside it or on PATH. Install it again.")


def compile_arguments(compiler: Compiler, language: str, source: str, output: str) -> list[str]:
    """Return the end of a command, which also writes the list that `headers` reads."""
    if language not in ("c", "c++"):
        raise BuildError(f"MSVC does not compile {source}. Give it as an object, or use MinGW.")
    listing = ["/sourceDependencies", f"{output}.d"]
    if compiler.family == "clang-cl":
        listing = [f"/clang:{flag}" for flag in ("-MD", f"-MF{output}.d", "-MTobject")]
    return [*listing, "/c", f"/Fo{output}", f"/T{'c' if language == 'c' else 'p'}{source}"]


def linked(compiler: Compiler, flags: Sequence[str]) -> str:
    """Return a line for each file that a link names, since the linker has no trace of them."""
    return "\n".join(msvc_flags.for_linker(flags, compiler.library_dirs))


def headers(compiler: Compiler, output: str, read_rule: Callable[[str], list[str]]) -> list[str]:
    """Return the files that an object was compiled from. /showIncludes would speak the user's
    language, in a code page that may not hold their paths."""
    if compiler.family == "clang-cl":
        return read_rule(f"{output}.d")
    try:
        paths = json.loads(read(f"{output}.d"))["Data"]["Includes"]
    except (ValueError, LookupError):
        raise BuildError(f"{compiler} did not list the headers that it read.") from None
    return [_true_case(path) for path in paths]


def _true_case(path: str) -> str:
    real = os.path.realpath(path)
    return real if real.lower() == path.lower() else path


def link_command(compiler: Compiler, flags: Sequence[str], folder: str) -> list[str]:
    """Return the command for gcc's flags. If it is too long for Windows, they go in a file."""
    program = linker_of(compiler.command[0], compiler.family)
    words = msvc_flags.for_linker(flags, compiler.library_dirs)
    if len(subprocess.list2cmdline(words)) < _LONGEST_COMMAND:
        return [program, *words]
    with open(os.path.join(folder, "link.rsp"), "w", encoding="utf-16") as file:
        file.writelines(f"{subprocess.list2cmdline([word])}\n" for word in words)
    return [program, f"@{file.name}"]
