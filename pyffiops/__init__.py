"""Call C, C++ and CUDA kernels on NumPy, PyTorch, CuPy and JAX arrays.

>>> quant = pyffiops.register("libquant.so")
>>> q = quant.quantize(x, 0.05)
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from pyffiops import forking  # noqa: F401 (it must be in place before the first lazy import)
from pyffiops.errors import BuildError, Error, KernelError, LoadError

if TYPE_CHECKING:
    from pyffiops import ops
    from pyffiops.arrays.device_array import DeviceArray, to_device
    from pyffiops.build.jit import load, load_inline
    from pyffiops.calling.objects import Object
    from pyffiops.calling.op import Op
    from pyffiops.calling.threads import get_num_threads, set_num_threads
    from pyffiops.devices.runtime import cuda_available
    from pyffiops.frameworks import to_jax, to_paddle, to_torch
    from pyffiops.loading.description import describe
    from pyffiops.loading.library import Library
    from pyffiops.loading.registry import register

__version__ = "0.2.0"

__all__ = [
    "BuildError",
    "DeviceArray",
    "Error",
    "KernelError",
    "Library",
    "LoadError",
    "Object",
    "Op",
    "cuda_available",
    "describe",
    "get_include",
    "get_num_threads",
    "load",
    "load_inline",
    "ops",
    "register",
    "set_num_threads",
    "to_device",
    "to_jax",
    "to_paddle",
    "to_torch",
]

# Imported on first use, so that a program pays only for what it needs, and so that
# pyffiops.build works before the native core exists.
_HOMES = {
    "DeviceArray": "arrays.device_array",
    "Library": "loading.library",
    "Object": "calling.objects",
    "Op": "calling.op",
    "cuda_available": "devices.runtime",
    "describe": "loading.description",
    "get_num_threads": "calling.threads",
    "load": "build.jit",
    "load_inline": "build.jit",
    "register": "loading.registry",
    "set_num_threads": "calling.threads",
    "to_device": "arrays.device_array",
    "to_jax": "frameworks",
    "to_paddle": "frameworks",
    "to_torch": "frameworks",
}


def get_include() -> str:
    """Return the folder that holds `pyffiops.h` and `pyffiops.hpp`."""
    return os.path.join(__path__[0], "include")


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("build", "ops", "testing"):
            return importlib.import_module(f"pyffiops.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'pyffiops' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"pyffiops.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
