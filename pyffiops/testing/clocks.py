"""Times work on each kind of device, and copies memory there."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from pyffiops.arrays.device_array import DeviceArray
from pyffiops.arrays.views import CPU, CUDA
from pyffiops.calling.threads import get_num_threads
from pyffiops.dtypes import DTYPES
from pyffiops.errors import KernelError
from pyffiops.platforms import system

Work = Callable[[], object]
Timer = Callable[[], float]
"""Runs some work once more, and returns the seconds that it took."""

_BUDGET = 0.06
"""The seconds to spend on each timer, unless its fewest samples take longer."""
_BATCH = 1e-3
_LEGACY_STREAM = 1


def medians(timers: Sequence[Timer]) -> list[float]:
    """Run timers in turn, so that a busy machine slows them all alike."""
    samples: list[list[float]] = [[] for _ in timers]
    spent = [0.0] * len(timers)
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        while due := [
            n
            for n, seconds in enumerate(spent)
            if seconds < _BUDGET or (len(samples[n]) < 5 and seconds < 20 * _BUDGET)
        ]:
            for n in due:
                began = time.perf_counter()
                samples[n].append(timers[n]())
                spent[n] += time.perf_counter() - began
    finally:
        if was_collecting:
            gc.enable()
    return list(map(statistics.median, samples))


class Clock:
    """For the CPU. Memory is a NumPy array of bytes, or on other devices a `DeviceArray`."""

    def allocate(self, size: int) -> Any:
        memory = np.ones(size + 256, np.uint8)  # untouched pages would all be one page of zeros
        return memory[-memory.ctypes.data % 256 :][:size]

    def copy(self, target: Any, source: Any) -> None:
        np.copyto(target, source)

    def wait(self) -> None:
        """Return once all the work that was queued on the device is done."""

    def timer(self, work: Work, prepare: Work | None = None, stream: int = 0) -> Timer:
        """`prepare` runs before each call, and is not timed. Without it, calls run in batches."""
        count = 1

        def seconds() -> float:
            nonlocal count
            if prepare:
                prepare()
            calls = range(count)
            self.wait()
            began = time.perf_counter()
            for _ in calls:
                work()
            self.wait()
            elapsed = (time.perf_counter() - began) / count
            count = 1 if prepare else min(max(1, int(_BATCH / (elapsed + 1e-9))), 10 * count)
            return elapsed

        seconds()  # the first call may load or compile something
        return seconds

    @contextlib.contextmanager
    def copy_timers(self, size: int) -> Iterator[list[Timer]]:
        """Yield ways to copy so many bytes. The quickest stands for the hardware's limit."""
        target, source = self.allocate(size), self.allocate(size)
        ways: list[Work] = [functools.partial(np.copyto, target, source)]
        threads = min(get_num_threads(), size >> 20)
        with ThreadPoolExecutor(max(threads, 1)) as pool:
            if threads > 1:  # one core cannot fill the memory's bandwidth
                parts = np.array_split(target, threads), np.array_split(source, threads)
                ways.append(lambda: list(pool.map(np.copyto, *parts)))
            yield [self.timer(way) for way in ways]


class DeviceClock(Clock):
    """For a device whose events we cannot read: the host waits for it, and that is timed."""

    def __init__(self, device: int, index: int) -> None:
        self.device, self.index = device, index
        self._probe = self.allocate(1)

    def allocate(self, size: int) -> Any:
        return DeviceArray._create(DTYPES["uint8"].code, (size,), self.device, self.index)

    def copy(self, target: Any, source: Any) -> None:
        on_host = source.numpy()
        target._copy(on_host.ctypes.data, True)

    def wait(self) -> None:
        self._probe.numpy()  # which is queued behind the ops

    @contextlib.contextmanager
    def copy_timers(self, size: int) -> Iterator[list[Timer]]:
        yield []


class _Events(NamedTuple):
    start: ctypes.c_void_p
    end: ctypes.c_void_p


class CudaClock(DeviceClock):
    """Times with events. Before each call it overwrites the L2 cache."""

    def __init__(self, index: int) -> None:
        super().__init__(CUDA, index)
        self._driver = ctypes.CDLL(system.CUDA_DRIVER)
        device, cache_bytes, l2_cache_size = ctypes.c_int(), ctypes.c_int(), 38
        self._call("cuDeviceGet", ctypes.byref(device), index)
        self._call("cuDeviceGetAttribute", ctypes.byref(cache_bytes), l2_cache_size, device)
        self._device, self._flushed = device, self.allocate(max(4 * cache_bytes.value, 1 << 26))
        self._events = _Events(ctypes.c_void_p(), ctypes.c_void_p())

    def _call(self, function: str, *arguments: Any) -> None:
        if error := getattr(self._driver, function)(*arguments):
            text = ctypes.c_char_p()
            self._driver.cuGetErrorString(error, ctypes.byref(text))
            raise KernelError(f"{function} failed: {(text.value or b'').decode()} ({error}).")

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        context = ctypes.c_void_p()
        with contextlib.ExitStack() as stack:
            self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self._device)
            stack.callback(self._driver.cuDevicePrimaryCtxRelease_v2, self._device)
            self._call("cuCtxPushCurrent_v2", context)
            stack.callback(self._driver.cuCtxPopCurrent_v2, ctypes.byref(context))
            for event in self._events:
                self._call("cuEventCreate", ctypes.byref(event), 0)
                stack.callback(self._driver.cuEventDestroy_v2, event)
            yield

    def copy(self, target: Any, source: Any) -> None:
        places = (ctypes.c_uint64(each.address) for each in (target, source))
        size, stream = ctypes.c_size_t(source.nbytes), ctypes.c_void_p(_LEGACY_STREAM)
        self._call("cuMemcpyDtoDAsync_v2", *places, size, stream)

    def wait(self) -> None:
        self._call("cuCtxSynchronize")

    def timer(self, work: Work, prepare: Work | None = None, stream: int = 0) -> Timer:
        queue, (start, end) = ctypes.c_void_p(stream or _LEGACY_STREAM), self._events
        flush = ctypes.c_uint64(self._flushed.address), 0, ctypes.c_size_t(self._flushed.nbytes)
        flushes = 1

        def seconds() -> float:
            nonlocal flushes
            if prepare:
                prepare()
            self.wait()
            for _ in range(flushes):
                self._call("cuMemsetD8Async", *flush, queue)
            self._call("cuEventRecord", start, queue)
            work()
            self._call("cuEventRecord", end, queue)
            # If the GPU has reached the first event by now, it may have waited for Python.
            was_idle = self._driver.cuEventQuery(start) == 0
            self.wait()
            if was_idle and flushes < 32:
                flushes *= 2
                return seconds()
            milliseconds = ctypes.c_float()
            self._call("cuEventElapsedTime", ctypes.byref(milliseconds), start, end)
            return milliseconds.value / 1e3

        Clock.timer(self, work, prepare)  # only for its first call, which may compile
        return seconds

    @contextlib.contextmanager
    def copy_timers(self, size: int) -> Iterator[list[Timer]]:
        yield [self.timer(functools.partial(self.copy, self.allocate(size), self.allocate(size)))]


@contextlib.contextmanager
def clock_of(device: int, index: int) -> Iterator[Clock]:
    if device != CUDA:
        yield Clock() if device == CPU else DeviceClock(device, index)
        return
    clock = CudaClock(index)
    with clock.current():
        yield clock
