"""Arrays of no framework, which an op that is timed gets in place of its caller's."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from pyffiops.arrays import kinds, protocols
from pyffiops.arrays.device_array import DeviceArray
from pyffiops.arrays.dtype_names import numpy_dtype
from pyffiops.arrays.views import CPU, SWAPPED, Described, View
from pyffiops.core import native
from pyffiops.devices import runtime
from pyffiops.dtypes import NAMES_BY_CODE
from pyffiops.testing.clocks import Clock


def view_of(array: Any, label: str) -> View:
    """Return an array's memory, with its strides spelt out."""
    array = detached(array)
    if isinstance(array, DeviceArray):
        view = View(array.address, array.shape, array.strides, array._dtype_code, owner=array)
        view = view._replace(device=array._device_type, device_index=array.device)
        view = view.moved(array.offset)
    elif is_jax(array):
        view = protocols.view(array, f"bench(): {label}", "read", None)
    else:
        try:
            view = kinds.view(array, "bench(): ", label, "read", None)
        except native.Reroute as request:
            raise TypeError(f"{request.args[1]}. Pass a plain array.") from None
    index = max(view.device_index, 0)
    return view._replace(strides=view.strides or _dense_strides(view), device_index=index)


def is_jax(array: Any) -> bool:
    kind: Any = type(array)
    return kinds.framework_of(kind) == "jax"


def detached(array: Any) -> Any:
    return array.detach() if hasattr(array, "detach") else array


def _dense_strides(view: View) -> tuple[int, ...]:
    return tuple(view.itemsize * math.prod(view.shape[n + 1 :]) for n in range(len(view.shape)))


def _span(view: View) -> tuple[int, int]:
    """Return the offset of the lowest byte, and the number of bytes up to the highest."""
    if not all(view.shape):
        return 0, 0
    reach = [(size - 1) * step for size, step in zip(view.shape, view.strides or (), strict=True)]
    return sum(each for each in reach if each < 0), sum(map(abs, reach)) + view.itemsize


def overlap(one: View, other: View) -> bool:
    """Return whether the ranges of memory that two views span have any byte in common."""
    (a, a_size), (b, b_size) = _span(one), _span(other)
    a, b = a + one.address + (one.offset or 0), b + other.address + (other.offset or 0)
    return max(a, b) < min(a + a_size, b + b_size)


def distinct_bytes(view: View) -> int:
    """An element that broadcasting repeats is read from memory once."""
    sizes = (size for size, step in zip(view.shape, view.strides or (), strict=True) if step)
    return min(math.prod(sizes) * view.itemsize, _span(view)[1])


class StandIn:
    """`array` has a view's layout and contents. It has memory of its own if that is asked for."""

    def __init__(self, view: View, clock: Clock, *, is_copy: bool) -> None:
        self.view, self._clock = view, Clock() if view.device == CPU else clock
        low, size = _span(view)
        self._original = self._memory = _bytes_at(view.moved(low), size)
        if is_copy and size:
            lead = (view.address + low) % 256 if view.offset is None else 0  # keeps its alignment
            whole = view_of(self._clock.allocate(lead + size), "memory")
            self._memory = _bytes_at(whole.moved(lead), size)
            self.restore()
        self.array = self._typed(-low)

    def restore(self) -> None:
        if self._memory is not self._original:
            self._clock.copy(self._memory, self._original)

    def _typed(self, start: int) -> Any:
        view, memory = self.view, self._memory
        if view.device == CPU:
            dtype = numpy_dtype(view.dtype)
            dtype = dtype.newbyteorder() if view.flags & SWAPPED else dtype
            return np.ndarray(view.shape, dtype, memory, start, view.strides)
        if view.strides == _dense_strides(view) or not all(view.shape):
            place = {"device": memory.device_name, "owner": memory, "offset": memory.offset}
            name = NAMES_BY_CODE[view.dtype]
            return DeviceArray.from_pointer(memory.address, view.shape, name, **place)
        moved = view_of(memory, "memory").moved(start)
        return Described(moved._replace(shape=view.shape, strides=view.strides, dtype=view.dtype))


def _bytes_at(view: View, size: int) -> Any:
    if view.device != CPU:
        device = f"{runtime.BY_TYPE[view.device].name}:{view.device_index}"
        offset = view.offset or 0
        return DeviceArray.from_pointer(view.address, (size,), "uint8", device, view, offset=offset)
    if not size:
        return np.empty(0, np.uint8)
    interface = {"version": 3, "data": (view.address, False), "typestr": "|u1", "shape": (size,)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))
