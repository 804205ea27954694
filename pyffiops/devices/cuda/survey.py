"""Lists the NVIDIA GPUs from a child process, since a process that used CUDA cannot fork.

The child runs this file, which then imports nothing of pyffiops.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from typing import Any, NamedTuple

_NO_DEVICE, _STUB = 100, 34
_MAJOR, _MINOR = 75, 76


class Survey(NamedTuple):
    driver: int
    """The newest CUDA that the driver runs, such as 13000; 0 if there is no driver."""
    gpus: list[tuple[str, int]]
    """Each visible GPU's name, and its compute capability such as 90."""
    fault: str = ""

    @property
    def release(self) -> tuple[int, int]:
        return self.driver // 1000, self.driver % 1000 // 10


def survey(*, with_gpus: bool = True) -> Survey:
    """Ask the driver. Listing the GPUs starts it, which can take seconds."""
    import subprocess

    from pyffiops.platforms import system

    try:
        command = [sys.executable, "-I", "-S", __file__, system.CUDA_DRIVER, *["gpus"] * with_gpus]
        output = subprocess.run(command, capture_output=True, timeout=120, check=True).stdout
        driver, gpus, fault = json.loads(output.splitlines()[-1])  # the driver may print too
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        return Survey(0, [], f"the driver could not be asked: {error}")
    return Survey(driver, [(name, capability) for name, capability in gpus], fault)


def survey_here() -> Survey | None:
    """Ask in this process, which is far quicker, if it has started the driver already."""
    from pyffiops.platforms import system

    try:
        driver = ctypes.CDLL(system.CUDA_DRIVER, getattr(os, "RTLD_NOLOAD", 0))
        is_started = driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0
        return _ask_driver(system.CUDA_DRIVER, True) if is_started else None
    except (OSError, AttributeError):
        return None


def _ask_driver(library: str, with_gpus: bool) -> Survey:
    driver = ctypes.CDLL(library)

    def integer(function: Any, *arguments: int) -> int:
        result = ctypes.c_int()
        function(ctypes.byref(result), *arguments)
        return result.value

    version, gpus = integer(driver.cuDriverGetVersion), []
    if not with_gpus or (status := driver.cuInit(0)) == _NO_DEVICE:
        return Survey(version, [])
    if status == _STUB:
        return Survey(0, [], f"{library} is a toolkit's stub, perhaps from LD_LIBRARY_PATH")
    if status:
        text = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(text))
        reason = (text.value or b"unknown").decode(errors="replace")
        return Survey(version, [], f"the driver does not start: {reason} (error {status})")
    for index in range(integer(driver.cuDeviceGetCount)):
        device, name = integer(driver.cuDeviceGet, index), ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name), device)
        major, minor = (integer(driver.cuDeviceGetAttribute, a, device) for a in (_MAJOR, _MINOR))
        gpus.append((name.value.decode(errors="replace"), 10 * major + minor))
    return Survey(version, gpus)


def _main(library: str, with_gpus: bool) -> None:
    try:
        result = _ask_driver(library, with_gpus)
    except (OSError, AttributeError) as error:
        # Only the dynamic linker's words tell a missing library from one that lacks another.
        is_absent = str(error).startswith(library) and str(error).endswith("file or directory")
        is_absent |= isinstance(error, FileNotFoundError)  # as Windows reports it
        result = Survey(0, [], "" if is_absent else f"{library} cannot be loaded: {error}")
    print(f"\n{json.dumps(result)}")


if __name__ == "__main__":
    _main(sys.argv[1], "gpus" in sys.argv)
