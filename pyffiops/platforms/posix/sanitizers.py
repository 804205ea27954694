"""A sanitizer's runtime must be the first library in a process. Loading it later ends that."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Iterable

from pyffiops.core import lib
from pyffiops.errors import LoadError

PRELOAD = "DYLD_INSERT_LIBRARIES" if sys.platform == "darwin" else "LD_PRELOAD"
_TITLES = {"asan": "AddressSanitizer", "tsan": "ThreadSanitizer", "lsan": "LeakSanitizer"}
_RUNTIME = re.compile(r"(?:^|/)lib(?:clang_rt\.)?([atl]san)[._-][^/]*$")


def require_preloaded(plugin: str, needed: Iterable[str]) -> None:
    """Raise `LoadError` if these libraries include a runtime that the process lacks."""
    for name in needed:
        if (found := _RUNTIME.search(name)) and not is_loaded(found[1]):
            raise LoadError(explain(plugin, found[1], name))


def is_loaded(sanitizer: str) -> bool:
    return bool(lib.pfo_process_has_symbol(f"__{sanitizer}_init".encode()))


def explain(plugin: str, sanitizer: str, library: str | None = None) -> str:
    setting = f"{PRELOAD}={shlex.quote(preloads(sanitizer, library))}"
    if sanitizer == "asan":
        setting += " ASAN_OPTIONS=detect_leaks=0"
    other = ", or use `pyffiops check`, which does that itself" * (sanitizer == "asan")
    return (
        f"{plugin} was built with {_TITLES[sanitizer]}, whose runtime must be loaded before all "
        f"else. Start Python as `{setting} python`{other}."
    )


def preloads(sanitizer: str, library: str | None) -> str:
    """Return what to preload. gcc names its runtime's `library` in a plugin, and clang may not.

    The C++ library comes too, or else the runtime fails at the first exception.
    """
    if sys.platform == "darwin":
        return _path_of(os.path.basename(library or f"libclang_rt.{sanitizer}_osx_dynamic.dylib"))
    stem = f"libclang_rt.{sanitizer}"
    names = [library] if library else [f"{stem}-{os.uname().machine}.so", f"{stem}.so"]
    names += [] if library else [f"lib{sanitizer}.so"]
    runtime = next(filter(os.path.isabs, map(_path_of, names)), names[0])
    return f"{runtime}:libstdc++.so.6"


def runtime_among(needed: Iterable[str]) -> str | None:
    return next(filter(_RUNTIME.search, needed), None)


def _path_of(library: str) -> str:
    """Ask the compilers, which keep their runtimes where the dynamic linker may not look."""
    import subprocess

    chosen = [shlex.split(os.environ.get(name, "")) for name in ("CXX", "CC")]
    for command in (*filter(None, chosen), ["cc"], ["clang"]):
        try:
            done = subprocess.run([*command, f"-print-file-name={library}"], capture_output=True)
        except OSError:
            continue
        if os.path.isabs(path := os.fsdecode(done.stdout.strip())) and os.path.isfile(path):
            return os.path.realpath(path)
    return library
