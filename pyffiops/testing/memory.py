"""Puts arrays where a stray access shows: among guard bytes, or beside a guard page."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from pyffiops.arrays.device_array import DeviceArray, to_device
from pyffiops.arrays.dtype_names import code_of_numpy
from pyffiops.arrays.views import Described, View
from pyffiops.platforms import processes
from pyffiops.testing import asan
from pyffiops.testing.cases import MAX_ELEMENTS, Array

_GUARD_BYTES = 4096
_GUARD_PAGES = 1 << 22
_CAPACITY = 2 * 16 * MAX_ELEMENTS + (1 << 16)  # for complex128 with gaps, and its guard bytes


class Layout(NamedTuple):
    """Where an array lies."""

    offset: bool = False
    """One element past an aligned address, as `x[1:]` is."""
    strided: bool = False
    """With its axes in reverse order and gaps between its elements."""
    fence: str | None = None
    """`end` or `start`: the side that touches a guard page."""
    fortran: bool = False
    padded: bool = False
    """If it is strided: row-major instead, with gaps only between its rows."""
    step: int = 1
    """What the stride of `axis` is multiplied by: -1 reverses it, and 0 broadcasts along it."""
    axis: int = 0
    """Taken modulo the number of axes."""


@functools.cache
def _region(index: int) -> Array:
    """Return memory with inaccessible pages on both sides. Each index has its own."""
    return np.frombuffer(processes.guarded_memory(_CAPACITY, _GUARD_PAGES), np.uint8)


class Guarded:
    """A copy of `values` with `guard` in every byte around it. `array` is what an op takes."""

    def __init__(self, values: Array, index: int, device: str, layout: Layout, guard: int) -> None:
        strides, spacing = None, 2 if layout.strided and values.size else 1
        if (layout.strided or layout.fortran) and values.size:
            steps = np.cumprod((spacing * values.itemsize, *values.shape))
            strides = tuple(map(int, steps[:-1]))
        if strides and layout.strided and layout.padded:
            steps = np.cumprod((spacing * values.itemsize, *values.shape[:0:-1]))
            strides = (*map(int, steps[:0:-1]), values.itemsize)
        self._extent = values.nbytes * (spacing if strides else 1)
        self._start = (layout.fence != "start") * _GUARD_BYTES + layout.offset * values.itemsize
        size = self._start + self._extent + (layout.fence != "end") * _GUARD_BYTES
        self._image = _region(index)[-size:] if layout.fence == "end" else _region(index)[:size]
        self._image.fill(guard)
        self._view: Array = np.ndarray(
            values.shape, values.dtype, self._image, self._start, strides
        )
        if layout.step != 1 and values.size and values.ndim:
            self._view = self._stepped(layout.axis % values.ndim, layout.step)
        self._view[...] = self._values = values
        self._before = self._image.tobytes()
        self._on_gpu = None if device == "cpu" else to_device(self._image, device)
        self.array: Any = (
            self._view if self._on_gpu is None else self._within(self._on_gpu, strides)
        )

    def _stepped(self, axis: int, step: int) -> Array:
        view = self._view
        if step < 0:
            return np.flip(view, axis)
        strides = (*view.strides[:axis], 0, *view.strides[axis + 1 :])
        return np.ndarray(view.shape, view.dtype, self._image, self._start, strides)

    def _within(self, image: DeviceArray, strides: tuple[int, ...] | None) -> Any:
        shape, dtype = self._view.shape, self._view.dtype
        if not strides:
            return DeviceArray.from_pointer(
                image.address, shape, dtype, image.device_name, image, offset=self._start
            )
        view = View(image.address, shape, strides, code_of_numpy(dtype), *image.__dlpack_device__())
        return Described(view._replace(owner=image).moved(self._start))

    def set_poison(self, is_poisoned: bool) -> None:
        """Have AddressSanitizer, if it is running, report the line that touches a guard byte."""
        if asan.runtime() and self._on_gpu is None:
            asan.set_poison(self._image[: self._start], is_poisoned)
            asan.set_poison(self._image[self._start + self._extent :], is_poisoned)

    def collect(self) -> tuple[Array, str | None]:
        """Return the array's values now, and where a guard byte changed if one did."""
        if self._on_gpu is not None:
            self._image[:] = self._on_gpu.numpy()
        values = self._view.copy()
        self._view[...] = self._values
        if self._image.tobytes() == self._before:
            return values, None
        changed = np.flatnonzero(self._image != np.frombuffer(self._before, np.uint8))
        first = int(changed[0]) - self._start
        if 0 <= first < self._extent:
            return values, "between the elements of"
        where = "before the start of" if first < 0 else "past the end of"
        return values, f"at element {first // values.itemsize}, {where}"
