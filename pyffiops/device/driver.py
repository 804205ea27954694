"""Questions for the CUDA driver, which the core opens on first use."""

from __future__ import annotations

from pyffiops.core import ffi, lib
from pyffiops.dtypes import DEVICES

_CUDA = DEVICES["cuda"]
_NO_DEVICE = 100


def device_count() -> tuple[int, str]:
    """Return the number of GPUs and, if there is none, why."""
    count = ffi.new("int *")
    error = lib.pfo_gpu_count(_CUDA, count)
    if not error and count[0] > 0:
        return count[0], ""
    text = ffi.new("char[]", 256)
    lib.pfo_gpu_explain(_CUDA, error or _NO_DEVICE, text, len(text))
    return 0, ffi.string(text).decode(errors="replace")


def cuda_available() -> bool:
    """Return whether there is a CUDA driver and a GPU. This never raises.

    It starts the driver, after which a forked child cannot use CUDA.
    """
    return device_count()[0] > 0


def locate(address: int) -> int | None:
    """Return the GPU that an address belongs to, or None if CUDA does not know it."""
    index = ffi.new("int *")
    return None if lib.pfo_gpu_locate(address, index) else int(index[0])
