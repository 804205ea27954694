"""The names under which XLA knows the handler, and which calls it may put in a CUDA graph."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

import jax

from pyffiops.calling.op import Op
from pyffiops.core import lib
from pyffiops.devices import DEVICES

PLAIN = "pyffiops_call"
"""Exported programs name this and the next, so they stay as they are in every release."""
SHARDED = "pyffiops_sharded_call"
CAPTURABLE = "pyffiops_capturable_call"
"""No exported program names this, since a later build of its plugin might not be capturable."""

_ffi: Any = jax.ffi

for _device, _platform in (("cpu", "cpu"), ("cuda", "CUDA"), ("rocm", "ROCM")):
    for _target in (PLAIN, CAPTURABLE):
        _handler = ctypes.c_void_p(lib.pfo_xla_handler(DEVICES[_device], _target == CAPTURABLE))
        _ffi.register_ffi_target(_target, _ffi.pycapsule(_handler), platform=_platform)


def is_capturable(op: Op, arrays: Iterable[Any]) -> bool:
    """Whether replaying what a call queued on its stream is as good as making the call again.

    Any other kernel has host code that might wait, allocate, or depend on state that changes.
    """
    description, signature = op.description, op.description.signature
    is_declared = description.is_elementwise or "capturable" in description.traits
    uses_host = any(slot.array and slot.array.host for slot in signature.slots) or any(
        not output.array for output in signature.outputs
    )
    # XLA refuses a graph that is empty, as that of a call on empty arrays may be.
    has_work = all(0 not in array.shape for array in arrays)
    return is_declared and has_work and not (uses_host or description.traits & {"random", "debug"})
