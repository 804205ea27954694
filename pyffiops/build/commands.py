"""Works out the command that compiles a source file. Nothing here runs it."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import pyffiops
from pyffiops.build.cache.evidence import is_within
from pyffiops.build.options import from_environment
from pyffiops.build.toolchains.host import Compiler
from pyffiops.build.toolchains.selection import Toolchain

_HOST_FLAGS = ("-fPIC", "-fvisibility=hidden")
_PLAIN = re.compile(r"[\w./+=@-]*", re.ASCII)

Spelling = Callable[[str], str]
"""Turns a path into the text that stands for it in a command."""


class Source(NamedTuple):
    path: str
    language: str
    label: str
    """What messages call it."""
    own_flags: tuple[str, ...] | None = None
    """For generated code: flags that take the place of the user's."""
    include_dirs: tuple[str, ...] = ()
    advice: Callable[[str], list[str]] | None = None
    """Explains the compiler's complaints about generated code."""


def is_plain(text: str) -> bool:
    """Return whether text survives nvcc and hipcc, which split at commas and use a shell."""
    return _PLAIN.fullmatch(text) is not None


def flags_for(language: str, flags: Sequence[str]) -> list[str]:
    """Drop the other language's standard, since extra_cflags serve both C and C++."""
    return [f for f in flags if not f.startswith("-std=") or ("++" in f) == (language == "c++")]


class Commands:
    def __init__(
        self, toolchain: Toolchain, devices: Collection[str], roots: Sequence[tuple[str, str]]
    ) -> None:
        self.toolchain, self.options, self.devices = toolchain, toolchain.options, devices
        # Inner folders go last, since a compiler takes the last mapping that matches.
        self._roots = sorted(roots, key=lambda r: (sum(is_within(r[0], f) for f, _ in roots), r[1]))

    def compiler(self, language: str) -> Compiler:
        if language == "cuda":
            return self.toolchain.cuda.nvcc
        if language == "hip":
            return self.toolchain.hipcc
        return self.toolchain.cxx if language == "c++" else self.toolchain.c

    def tools(self, language: str) -> list[Compiler]:
        """Return the compiler, and the host compiler whose headers it also reads."""
        if language == "cuda":
            return [self.compiler(language), self.toolchain.cuda.host or self.toolchain.cxx]
        return [self.compiler(language), *([self.toolchain.cxx] if language == "hip" else ())]

    def user_flags(self, source: Source) -> list[str]:
        if source.language == "cuda":
            return list(self.options.extra_cuda_cflags)
        if source.language == "hip":
            return list(self.options.extra_hip_cflags)
        variable = "CXXFLAGS" if source.language == "c++" else "CFLAGS"
        own = self.options.extra_cflags if source.own_flags is None else source.own_flags
        flags = (*own, *from_environment("CPPFLAGS"), *from_environment(variable))
        return flags_for(source.language, flags)

    def include_dirs(self, source: Source) -> list[str]:
        folders = (*self.options.extra_include_paths, *source.include_dirs, pyffiops.get_include())
        return list(dict.fromkeys(folders))

    def toolkit_include_dirs(self) -> list[str]:
        """Return the folders of the GPU runtimes' headers, which host files may use too."""
        compilers = [self.compiler("cuda" if d == "cuda" else "hip") for d in self.devices]
        return [
            folder
            for compiler in compilers
            for folder in compiler.include_dirs
            if folder != "/usr/include" and "/clang/" not in folder
        ]

    def macros(self, source: Source) -> list[tuple[str, str]]:
        found = [(f"PFO_WITH_{device.upper()}", "1") for device in self.devices]
        if "rocm" in self.devices and source.language in ("c", "c++"):
            found.append(("__HIP_PLATFORM_AMD__", "1"))
        return [*found, *self.options.define_macros]

    def awkward_macros(self, source: Source) -> str:
        """Return a header of the macros that cannot be given on this compiler's command line."""
        if source.language not in ("cuda", "hip"):
            return ""
        macros = self.macros(source)
        return "".join(f"#define {n} {body}\n" for n, body in macros if not is_plain(n + body))

    def compile(self, source: Source, spell: Spelling) -> list[str]:
        """Return a command, less its input and outputs."""
        language = source.language
        on_host = language not in ("cuda", "hip")
        host_flags = [*_HOST_FLAGS]
        host_flags += [f"-ffile-prefix-map={spell(folder)}={name}" for folder, name in self._roots]
        command = list(self.compiler(language).command)
        if language == "cuda":
            command += self._nvcc_flags(host_flags)
        elif language == "hip":
            command += ["-O3", "-std=c++17", *host_flags, *self.toolchain.rocm_arch_flags]
        elif language == "c++":
            command += ["-O3", "-std=c++17", *host_flags, "-fvisibility-inlines-hidden"]
        else:
            command += ["-O3", "-std=gnu11", *host_flags, "-Werror=implicit-function-declaration"]
        command += [f"-I{spell(folder)}" for folder in self.include_dirs(source)]
        if on_host:
            command += [f"-isystem{spell(folder)}" for folder in self.toolkit_include_dirs()]
        command += [f"-D{n}={b}" for n, b in self.macros(source) if on_host or is_plain(n + b)]
        return [*command, *self.user_flags(source)]

    def nvcc_host(self) -> list[str]:
        host = self.toolchain.cuda.host
        return ["-ccbin", host.command[0]] if host else []

    def _nvcc_flags(self, host_flags: list[str]) -> list[str]:
        toolkit = self.toolchain.cuda
        pairs = itertools.pairwise(("", *self.options.extra_cuda_cflags))
        own = [flag for before, flag in pairs if before not in ("-Xptxas", "--ptxas-options")]
        host_flags = [*(toolkit.host.command[1:] if toolkit.host else ()), *host_flags]
        flags = [*self.nvcc_host(), *(f"-Xcompiler={flag}" for flag in host_flags)]
        # nvcc warns of an option that is given twice, or refuses it.
        if not any(flag.startswith(("-O", "--optimize")) for flag in own):
            flags.append("-O3")
        if not any(flag.startswith(("-std", "--std")) for flag in own):
            flags.append("-std=c++17")
        if not any("compress" in flag for flag in own):
            flags.append("-Xfatbin=-compress-all")
        return [*flags, *(each.flag for each in self.toolchain.cuda_architectures)]


def searched_folders(flags: Sequence[str]) -> list[str]:
    """Return the include folders that flags name."""
    found = []
    for flag, following in itertools.pairwise((*flags, "")):
        if match := re.fullmatch(r"(?:-I|-isystem|-iquote|--include-path)=?(.*)", flag):
            found.append(os.path.join(os.getcwd(), match[1] or following))
    return found
