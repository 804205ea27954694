"""Works out the command that compiles a source file. Nothing here runs it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyffiops
from pyffiops.build.cache.snapshots import is_within
from pyffiops.build.recipe import LANGUAGES
from pyffiops.build.steps import survives
from pyffiops.build.toolchain import Toolchain
from pyffiops.platforms import linker, system
from pyffiops.toolchains.host import KEEP_LINKS, Compiler
from pyffiops.toolchains.variables import from_environment

_X_NAMES = {"cuda": "cu", "rocm": "hip"}
# These would leave the headers of -isystem folders out of the list that the cache watches.
_LISTING_ALL = dict.fromkeys(
    ("-MMD", "--write-user-dependencies", "--generate-nonsystem-dependencies-with-compile"), "-MD"
)

Spelling = Callable[[str], str]
"""Turns a path into the text that stands for it in a command."""


class Source(NamedTuple):
    path: str
    language: str
    """`c`, `c++`, `assembler`, `fortran` or a GPU's name."""
    label: str
    """What messages call it."""
    own_flags: tuple[str, ...] | None = None
    """For generated code: flags that take the place of the user's."""
    include_dirs: tuple[str, ...] = ()
    adapt_flags: Callable[[Sequence[str]], list[str]] = list
    explain: Callable[[str], str | None] | None = None
    """Gives a message in place of the compiler's complaints about generated code."""


def flags_for(language: str, flags: Sequence[str]) -> list[str]:
    """Drop the other language's standard, since extra_cflags apply to both C and C++."""
    is_cxx = language == "c++"
    return [f for f in flags if not f.startswith(("-std=", "/std:")) or ("++" in f) == is_cxx]


def _for(compiler: Compiler, flags: Sequence[str], language: str) -> list[str]:
    """Return gcc's flags as this compiler takes them."""
    if not compiler.is_msvc:
        return [*compiler.flags, *flags]
    from pyffiops.toolchains import msvc_flags

    return msvc_flags.for_compiler(flags, language, compiler.family)


class Commands:
    def __init__(self, toolchain: Toolchain, roots: Sequence[tuple[str, str]]) -> None:
        self.toolchain, self.options = toolchain, toolchain.options
        self.toolkits = toolchain.toolkits
        # Inner folders go last, since a compiler takes the last mapping that matches.
        self._roots = sorted(roots, key=lambda r: (sum(is_within(r[0], f) for f, _ in roots), r[1]))

    def tools(self, language: str) -> list[Compiler]:
        """Return the compiler, and any host compiler whose headers it also reads."""
        if toolkit := self.toolkits.get(language):
            return [toolkit.compiler, toolkit.host]
        return [self.toolchain.host("c++" if language == "c++" else "c")]

    def user_flags(self, source: Source) -> list[str]:
        if toolkit := self.toolkits.get(source.language):
            return source.adapt_flags(toolkit.options.flags)
        variable = "CXXFLAGS" if source.language == "c++" else "CFLAGS"
        own = self.options.extra_cflags if source.own_flags is None else source.own_flags
        flags = (*own, *from_environment("CPPFLAGS"), *from_environment(variable))
        return source.adapt_flags(flags_for(source.language, flags))

    def include_dirs(self, source: Source) -> list[str]:
        folders = (*self.options.extra_include_paths, *source.include_dirs, pyffiops.get_include())
        packaged = [os.path.join(folder, "include") for folder in self.toolchain.packages]
        return list(dict.fromkeys((*folders, *packaged)))

    def toolkit_include_dirs(self) -> list[str]:
        """Return the folders of the GPU runtimes' headers, which host files may use too."""
        folders = [f for toolkit in self.toolkits.values() for f in toolkit.compiler.include_dirs]
        return [f for f in folders if f != system.INCLUDE_FOLDER and "/clang/" not in f]

    def macros(self, source: Source) -> list[tuple[str, str]]:
        found = [(f"PFO_WITH_{device.upper()}", "1") for device in self.toolkits]
        if source.language in ("c", "c++"):
            found += [macro for toolkit in self.toolkits.values() for macro in toolkit.host_macros]
        if self.options.is_debug:
            found += [
                ("PFO_DEBUG", "1"),
                *[("_GLIBCXX_ASSERTIONS", "1")] * (source.language == "c++"),
            ]
        return [*found, *self.options.define_macros]

    def awkward_macros(self, source: Source) -> str:
        """Return a header of the macros that cannot be given on this compiler's command line."""
        if source.language not in self.toolkits:
            return ""
        macros = self.macros(source)
        return "".join(f"#define {n} {body}\n" for n, body in macros if not survives(n + body))

    def compile(self, source: Source, spell: Spelling) -> list[str]:
        """Return a command, less its input and outputs."""
        language = source.language
        on_host = language not in self.toolkits
        host_flags = [*linker.COMPILE_FLAGS, *linker.target_flags()]
        host_flags += [f"-ffile-prefix-map={spell(folder)}={name}" for folder, name in self._roots]
        compiler = self.tools(language)[0]
        if compiler.family == "gcc":
            host_flags.append(KEEP_LINKS)
        is_debug, user_flags = self.options.is_debug, self.user_flags(source)
        # A sanitizer's report is of little use without lines.
        if is_debug or any("-fsanitize=address" in flag for flag in user_flags):
            host_flags.append("-g")
        level = "-O1" if is_debug else "-O3"
        if toolkit := self.toolkits.get(language):
            host_flags = _for(toolkit.host, host_flags, language)
            flags = [*toolkit.compile_flags(host_flags), *toolkit.architecture_flags]
            flags += ["-lineinfo"] * (is_debug and language == "cuda" and "-G" not in user_flags)
        elif language == "c++":
            flags = [level, "-std=c++17", *host_flags, "-fvisibility-inlines-hidden"]
        else:
            flags = [level, "-std=gnu11", *host_flags, "-Werror=implicit-function-declaration"]
        flags += [f"-I{spell(folder)}" for folder in self.include_dirs(source)]
        if language in ("c", "c++") and not compiler.is_msvc:
            first = os.path.join(pyffiops.get_include(), "pyffiops", "no_pch.h")
            flags += ["-include", spell(first)]
        if os.path.splitext(source.path)[1] not in LANGUAGES and not compiler.is_msvc:
            flags += ["-x", _X_NAMES.get(language, language)]
        if on_host:
            flags += [f"-isystem{spell(folder)}" for folder in self.toolkit_include_dirs()]
        flags += [f"-D{n}={b}" for n, b in self.macros(source) if on_host or survives(n + b)]
        command = [*compiler.command, *_for(compiler, [*flags, *user_flags], language)]
        return [_LISTING_ALL.get(word, word) for word in command]
