"""Runs a plugin that was built with AddressSanitizer, and reads that sanitizer's reports."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
from pathlib import Path
from typing import Any

from pyffiops.loading import records
from pyffiops.platforms import files
from pyffiops.testing import locating
from pyffiops.testing.cases import Array, Fault

_LOGS = "_PYFFIOPS_ASAN_LOGS"


def environment(plugin: str, folder: str) -> dict[str, str]:
    """Return what the worker needs to run a plugin, with `folder` for the reports."""
    if os.name != "posix" or not is_instrumented(plugin):
        return {}
    from pyffiops.platforms.posix import sanitizers

    library = sanitizers.runtime_among(_needed(plugin))
    preloaded = os.environ.get(sanitizers.PRELOAD, "")
    if not sanitizers.is_loaded("asan"):
        preloaded = f"{sanitizers.preloads('asan', library)}:{preloaded}".strip(":")
    # Python leaks at exit, CUDA maps memory where ASan would forbid it, and we trace signals.
    options = "detect_leaks=0:protect_shadow_gap=0:allocator_may_return_null=1:handle_segv=0"
    options += f":handle_sigbus=0:handle_sigfpe=0:symbolize=0:log_path='{folder}/report'"
    options = f"{os.environ.get('ASAN_OPTIONS', '')}:{options}".lstrip(":")
    return {sanitizers.PRELOAD: preloaded, "ASAN_OPTIONS": options, _LOGS: folder}


def is_instrumented(plugin: str) -> bool:
    """It also counts if only a library that it wraps is."""
    has_runtime = any(re.match(r"lib(clang_rt\.)?asan", name) for name in _needed(plugin))
    return has_runtime or b"__asan_init\0" in files.read(plugin)


def _needed(plugin: str) -> list[str]:
    file = records.read(files.read(plugin), plugin, to_run=True)[1]
    needed = list(file.needed) if file else []
    if file and sys.platform == "linux":
        from pyffiops.platforms.linux import dependencies

        needed += [name for each in dependencies.find(file) for name in each.needed]
    return needed


@functools.cache
def runtime() -> Any:
    """In the worker, return the sanitizer's functions if it runs the plugin."""
    return ctypes.CDLL(None) if _LOGS in os.environ else None


def set_poison(memory: Array, is_poisoned: bool) -> None:
    """Have any access to these bytes reported, or no longer."""
    function = getattr(runtime(), f"__asan_{'un' * (not is_poisoned)}poison_memory_region")
    function(ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.size))


def take_report() -> Fault | None:
    """Return the fault for which the sanitizer has just ended a process, if it has."""
    text = ""
    for log in Path(os.environ[_LOGS]).iterdir() if runtime() else ():
        text += log.read_text(errors="replace")
        log.unlink()
    found = re.search(r"ERROR: AddressSanitizer: (?:attempting )?([\w-]+)", text)
    if found is None:
        return None
    error, (stack, *others) = found[1], text[found.end() :].split("\n\n")
    access = re.search(r"(READ|WRITE) of size (\d+)", stack)
    kind, message = "memory error", f"AddressSanitizer reports {error}"
    if access and re.search("overflow|underflow|poison", error):
        kind = f"{access[1].lower()} out of bounds"
    elif "use-after" in error:
        kind = "use after free"
    if access and error == "use-after-poison":  # which is what we do to guard bytes
        message = f"it {access[1].lower()}s {access[2]} bytes outside an array of the call"
    elif access:
        message += f", in a {access[1].lower()} of {access[2]} bytes"
    places = [_place(stack)]
    places += [
        f"freed {_place(each)}" for each in others[:1] if "freed by" in each and _place(each)
    ]
    return Fault(kind, f"{message} ({', '.join(places)})" if places[0] else message)


def _place(stack: str) -> str:
    frames = re.findall(r"(?m)^ +#\d+ 0x\w+ +\((.+)\+0x(\w+)\)", stack)
    return locating.place((path, int(offset, 16)) for path, offset in frames)
