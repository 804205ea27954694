"""Asks a host compiler what it is, and where its own files are."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from pyffiops.errors import BuildError
from pyffiops.platforms import linker, system
from pyffiops.toolchains import discovery
from pyffiops.toolchains.compiler import Compiler as Compiler
from pyffiops.toolchains.compiler import ask as ask
from pyffiops.toolchains.compiler import stamps as stamps

# MinGW's gcc spills AVX registers with aligned moves, to a stack that it does not align for them.
_UNALIGNED = ("-Wa,-muse-unaligned-vector-move", "-DPFO_UNALIGNED_MOVES")
KEEP_LINKS = "-fno-canonical-system-headers"
"""Without it, gcc lists a system header by its real path, and so hides any link on the way."""


def find(language: str) -> Compiler:
    """Return the compiler for `c`, `c++` or `fortran`."""
    command = discovery.locate(language)
    if command is None:
        raise BuildError(discovery.lack(language))
    return examine(command, language)


def examine(command: Sequence[str], language: str) -> Compiler:
    if discovery.is_msvc(command[0]):
        from pyffiops.toolchains import msvc

        return msvc.examine(command)
    dialect = "f95-cpp-input" if language == "fortran" else language
    output = ask([*command, "-E", "-dM", "-v", "-x", dialect, os.devnull])
    macros = dict(re.findall(r"^#define (\S+) (.*)$", output, re.MULTILINE))
    if "__clang_major__" in macros and "_MSC_VER" in macros:  # its linker takes MSVC's options
        from pyffiops.toolchains import msvc

        return msvc.examine([command[0], "--driver-mode=cl", *command[1:]])
    if "__clang_major__" in macros:
        family, names = "clang", ("__clang_major__", "__clang_minor__", "__clang_patchlevel__")
    elif "__GNUC__" in macros:
        family, names = "gcc", ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__")
    else:
        raise BuildError(
            f"{command[0]} is neither gcc nor clang, nor does it act like them. "
            f"Set {discovery.variable_of(language)} to one that is."
        )
    return Compiler(
        tuple(command),
        family,
        tuple(int(macros.get(name, 0)) for name in names),
        stamps(command[0], *inner_programs(output)),
        include_dirs(output),
        tuple(
            os.path.normpath(folder)
            for line in re.findall(r"^LIBRARY_PATH=(.*)$", output, re.MULTILINE)[:1]
            for folder in line.split(os.pathsep)
            if folder and os.path.normpath(folder) not in _chosen_folders("LIBRARY_PATH")
        ),
        tuple(sorted(map(" ".join, macros.items()))),
        flags=_UNALIGNED if family == "gcc" and {"_WIN64", "__x86_64__"} <= macros.keys() else (),
    )


def inner_programs(output: str) -> list[str]:
    """Return the programs that a compiler's driver says it runs."""
    found = re.findall(r'^ (?:"([^"]+)"|(\S+)) -(?:E|cc1) ', output, re.MULTILINE)
    return [path for quoted, bare in found if os.path.isabs(path := quoted or bare)]


def _chosen_folders(*variables: str) -> set[str]:
    return {os.path.normpath(f) for v in variables for f in os.environ.get(v, "").split(os.pathsep)}


def include_dirs(output: str) -> tuple[str, ...]:
    """Return the compiler's own search path, from what `-v` printed."""
    listing = output.partition("<...> search starts here:\n")[2].partition("End of search")[0]
    chosen = _chosen_folders("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
    folders = [system.tidy(line.strip()) for line in listing.splitlines()]
    folders = [folder for folder in folders if os.path.normpath(folder) not in chosen]
    return tuple(dict.fromkeys((*folders, *map(os.path.realpath, folders))))


def accepts(compiler: Compiler, *flags: str) -> bool:
    """Return whether the compiler can build a library with these flags."""
    import tempfile

    if compiler.is_msvc:  # which only warns of a flag that it lacks
        return False
    with tempfile.TemporaryDirectory() as folder:
        source = os.path.join(folder, "probe.c")
        with open(source, "w") as file:
            file.write("int probe(void) { return 0; }\n")
        try:
            ask([*compiler.command, *flags, *linker.LIBRARY_FLAGS, source, "-o", f"{source}.out"])
        except BuildError:
            return False
    return True
