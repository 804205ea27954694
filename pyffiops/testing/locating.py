"""Turns the addresses in a stack trace into the line of the plugin's own code."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable

import pyffiops

Frame = tuple[str, int]
"""A binary's path, and an offset from where it is loaded."""

_OTHERS_BINARIES = re.compile(r"^/(usr/)?lib|/lib(c|m|stdc\+\+|gomp|[at]san|clang_rt\.\S*)\.so")
_OTHERS_SOURCES = re.compile(r"^/usr/(include|lib)/|/include/(c\+\+|crt|cccl)/|/lib/(gcc|clang)/")


def is_users(file: str) -> bool:
    """Return whether a source file is neither ours nor the compiler's."""
    file = os.path.normpath(file)
    ours = (pyffiops.get_include(), "pyffiops/include")  # the second is its name in a package
    return not (
        file.startswith(ours) or "/include/pyffiops" in file or _OTHERS_SOURCES.search(file)
    )


def place(frames: Iterable[Frame]) -> str:
    """Return a text such as `at ops.cpp:12`, or what is known without debugging information."""
    function = None
    for path, offset in frames:
        path = os.path.normpath(path)
        if os.path.basename(path).startswith("_core."):
            break  # the rest is pyffiops and Python
        if _OTHERS_BINARIES.search(path):
            continue
        for name, file, line in _lines(path, offset):
            if line and is_users(file):
                return f"at {os.path.normpath(file)}:{line}"
            if not line and function in (None, "??"):
                name = name.replace("(anonymous namespace)::", "").partition("(")[0]
                function = "??" if "pfo" in name else name.removeprefix("void ")
    if function is None:
        return ""
    where = f"in {function}; " if function != "??" else ""
    return f"{where}build it with debug=True to see the line"


@functools.cache
def _lines(path: str, offset: int) -> list[tuple[str, str, int]]:
    """Return the function, file and line at an address, and then those that it is inlined in."""
    program = shutil.which("llvm-addr2line") or shutil.which("addr2line")
    if program is None:
        return []
    command = [program, "-C", "-f", "-i", "-e", path, hex(offset)]
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    text = subprocess.run(command, capture_output=True, env=environment, check=False).stdout
    found = re.findall(r"(?m)^(.*)\n(.*):(\d+|\?)(?: \(discr.*)?$", os.fsdecode(text))
    return [(name, file, int(line.replace("?", "0"))) for name, file, line in found]
