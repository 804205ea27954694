"""Times one call of an op, beside a copy of as many bytes and beside a reference."""

from __future__ import annotations

import copy
import functools
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyffiops.arrays.device_array import DeviceArray
from pyffiops.arrays.views import CPU, CUDA, View
from pyffiops.calling.op import Op
from pyffiops.devices import runtime
from pyffiops.signature import Parameter
from pyffiops.testing import clocks, references, stand_ins
from pyffiops.testing.clocks import Clock, Timer
from pyffiops.testing.stand_ins import StandIn


@dataclass(frozen=True)
class Measurement:
    """What `bench` measured. Each time is the median of many calls.

    Attributes:
        op: The op's full name.
        device: Where it ran, such as `cpu` or `cuda:0`.
        seconds: The time of one call, which writes to outputs that exist already.
        bytes: What the signature says that the call reads and writes.
        copy_seconds: The time of a copy that moves as many bytes. None if there is no such copy.
        allocating_seconds: The time of a call that also allocates its outputs, as a reference does.
        reference_seconds: The reference's time, if one was given.
        notes: Reasons for care in reading these figures.
    """

    op: str
    device: str
    seconds: float
    bytes: int
    copy_seconds: float | None
    allocating_seconds: float
    reference_seconds: float | None
    notes: tuple[str, ...]

    @property
    def bandwidth(self) -> float:
        """Bytes per second."""
        return self.bytes / self.seconds

    @property
    def share(self) -> float | None:
        """The share of a copy's bandwidth. Near 1, memory limits the op."""
        return self.copy_seconds and self.copy_seconds / self.seconds

    @property
    def speedup(self) -> float | None:
        """How many times faster than the reference it is, when both allocate their outputs."""
        return self.reference_seconds and self.reference_seconds / self.allocating_seconds

    def __str__(self) -> str:
        parts = [show_seconds(self.seconds), f"{self.bandwidth / 1e9:.1f} GB/s"]
        parts += [f"{self.share:.0%} of a copy"] if self.share else []
        parts += [f"{self.speedup:.2f} times as fast as the reference"] if self.speedup else []
        return "\n".join((f"{self.op} on {self.device}: {', '.join(parts)}", *self.notes))


def show_seconds(seconds: float) -> str:
    units = ((1e-9, "ns"), (1e-6, "us"), (1e-3, "ms"))
    unit, name = next((each for each in units if seconds < 999.5 * each[0]), (1, "s"))
    return f"{seconds / unit:.3g} {name}"


def bench(
    op: Op, /, *arguments: Any, reference: Callable[..., Any] | None = None, **keywords: Any
) -> Measurement:
    """Time a call of an op, and say how near it comes to the bandwidth of a copy.

    The arrays may be of any kind, and are not changed: a `Mut` array is copied, and each call gets
    its first contents. On an NVIDIA GPU the time is the GPU's own, with a cold cache.

    Args:
        op: An op of a registered library.
        *arguments: The op's arguments.
        reference: A function to time beside it. It gets the same arguments, except that a
            `DeviceArray` becomes a NumPy array.
        **keywords: The op's other arguments.

    Example:
        print(pyffiops.testing.bench(mine.axpy, x, y, reference=lambda x, y, alpha: alpha * x + y))
    """
    if not isinstance(op, Op):
        raise TypeError(f"bench takes an op of a registered library, not {type(op).__name__}.")
    call = _Call(op, arguments, keywords)
    with clocks.clock_of(call.device, call.index) as clock:
        clock.wait()
        work, allocating, restore, moved = call.prepared(clock)
        timers = {"op": clock.timer(work, restore)}
        if allocating and call.device == CPU:  # a GPU's allocator does its work on the host
            timers["allocating"] = clock.timer(allocating, restore)
        if reference:
            timers["reference"] = call.reference_timer(reference, clock)
        with clock.copy_timers(max(moved // 2, 1)) as copies:
            times = clocks.medians([*timers.values(), *copies])
    found = dict(zip(timers, times, strict=False))
    copy_seconds = min(times[len(timers) :], default=None) if moved else None
    kind = runtime.BY_TYPE[call.device].name
    return Measurement(
        op=op.full_name,
        device=kind if call.device == CPU else f"{kind}:{call.index}",
        seconds=found["op"],
        bytes=moved,
        copy_seconds=copy_seconds,
        allocating_seconds=found.get("allocating", found["op"]),
        reference_seconds=found.get("reference"),
        notes=tuple(call.notes(found["op"], copy_seconds, reference is not None)),
    )


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each array in an argument, which may be a list, a number or None."""
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(_mapped(function, v) for v in value)
    is_number = value is None or isinstance(value, (int, float, complex, np.generic))
    return value if is_number else function(value)


def _arrays_in(value: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, value)
    return found


def _restore(written: list[StandIn]) -> None:
    for each in written:
        each.restore()


class _Call:
    def __init__(self, op: Op, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.op, self.signature = op, op.description.signature
        self.out, like = keywords.pop("out", None), keywords.pop("like", None)
        keywords.pop("stream", None)  # it has the device to itself
        try:
            bound = op.__signature__.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{op.full_name}(): {error}.") from None
        bound.apply_defaults()
        self.given = {p.name: bound.arguments[p.name] for p in self.signature.parameters}
        self.parameters = [p for p in self.signature.parameters if p.array and not p.array.seed]
        named = {p.name: self.given[p.name] for p in self.parameters}
        self.inputs = _arrays_in(list(named.values()))
        self.views = {
            id(array): stand_ins.view_of(array, name)
            for name, value in (named | {"out": self.out, "like": like}).items()
            for array in _arrays_in(value)
        }
        on_devices = [view for view in self.views.values() if view.device != CPU]
        self.device, self.index, self.stream = next(
            ((view.device, view.device_index, view.stream) for view in on_devices), (CPU, 0, 0)
        )
        self.has_like = like is not None
        self.in_place = {id(each) for each in _arrays_in(self.out)} & set(map(id, self.inputs))

    def _is_written(self, parameter: Parameter, array: Any) -> bool:
        return bool(parameter.array and parameter.array.mutable) or id(array) in self.in_place

    def prepared(self, clock: Clock) -> tuple[Any, Any, Any, int]:
        """Return the call, the same without `out`, what to do before each, and the bytes moved."""
        first: dict[int, StandIn] = {}
        written: list[StandIn] = []
        moved = 0

        def place(parameter: Parameter, array: Any) -> Any:
            nonlocal moved
            assert parameter.array
            view, is_written = self.views[id(array)], self._is_written(parameter, array)
            # Memory that is given twice would be read once, and flatter the bandwidth.
            is_repeated = any(stand_ins.overlap(each.view, view) for each in first.values())
            stand_in = StandIn(view, clock, is_copy=is_written or is_repeated)
            first.setdefault(id(array), stand_in)
            written.extend([stand_in] * is_written)
            if not parameter.array.shape_only:
                moved += self._bytes(view) * (1 + parameter.array.mutable)
            return stand_in.array

        def place_output(array: Any) -> Any:
            known = first.get(id(array))
            return (known or StandIn(self.views[id(array)], clock, is_copy=True)).array

        keywords = self.given | {
            p.name: _mapped(functools.partial(place, p), self.given[p.name])
            for p in self.parameters
        }
        in_order = [keywords.pop(p.name) for p in self.signature.parameters if not p.keyword_only]
        if self.has_like and self.device != CPU:
            keywords["like"] = clock.allocate(1)
        if self.out is not None:
            keywords["out"] = _mapped(place_output, self.out)
        work = functools.partial(self.op, *in_order, **keywords)
        outputs, result = self.signature.outputs, work()
        values = dict(zip(outputs, result if len(outputs) > 1 else [result], strict=False))
        arrays = _arrays_in([value for output, value in values.items() if output.array])
        moved += sum(self._bytes(stand_ins.view_of(array, "an output")) for array in arrays)
        restore = functools.partial(_restore, written) if written else None
        out = [v if each.array and not each.array.dynamic else None for each, v in values.items()]
        if self.out is not None or not _arrays_in(out):
            return work, None, restore, moved
        reusing = functools.partial(work, out=tuple(out) if len(out) > 1 else out[0])
        return reusing, work, restore, moved

    def _bytes(self, view: View) -> int:
        """A `Host` array is not in the memory whose bandwidth is measured."""
        return stand_ins.distinct_bytes(view) if view.device == self.device else 0

    @functools.cached_property
    def _reference_is_jax(self) -> bool:
        return any(map(stand_ins.is_jax, self.inputs))

    @functools.cached_property
    def _reference_is_on_host(self) -> bool:
        on_device = [each for each in self.inputs if self.views[id(each)].device != CPU]
        return all(isinstance(each, DeviceArray) for each in on_device)

    def reference_timer(self, reference: Callable[..., Any], clock: Clock) -> Timer:
        @functools.cache
        def converted(identity: int) -> Any:
            array = next(
                each for each in (*self.inputs, *_arrays_in(self.out)) if id(each) == identity
            )
            return array.numpy() if isinstance(array, DeviceArray) else stand_ins.detached(array)

        calls: list[Callable[..., Any]] = []

        def prepare() -> None:
            copies: dict[int, Any] = {}

            def fresh(parameter: Parameter | None, array: Any) -> Any:
                is_written = parameter is None or self._is_written(parameter, array)
                own = converted(id(array))
                return copy.deepcopy(own, copies) if is_written else own

            given = self.given | {
                p.name: _mapped(functools.partial(fresh, p), self.given[p.name])
                for p in self.parameters
            }
            calls[:] = [references.bind(reference, self.signature, given)]
            if self.out is not None:
                out = _mapped(functools.partial(fresh, None), self.out)
                calls[0] = functools.partial(calls[0], out=out)

        prepare()
        writes = self.in_place or any(p.array and p.array.mutable for p in self.parameters)
        before = prepare if writes else None
        if self._reference_is_jax:  # whose stream we cannot name
            wait = importlib.import_module("jax").block_until_ready
            return Clock().timer(lambda: wait(calls[0]()), before)
        work = (lambda: calls[0]()) if writes else calls[0]
        return (Clock() if self._reference_is_on_host else clock).timer(work, before, self.stream)

    def notes(
        self, seconds: float, copy_seconds: float | None, has_reference: bool
    ) -> Iterator[str]:
        if "debug" in self.op.description.traits:
            yield "This is a debug build, which is far slower than an ordinary one."
        if any(p.mutable_object for p in self.signature.parameters):
            yield "Each call changed an object, so later calls may have done other work."
        if copy_seconds and copy_seconds < (1e-6 if self.device == CPU else 2e-5):
            yield "At small sizes, the cost of a call counts for more than its memory does."
        elif copy_seconds and copy_seconds > 1.5 * seconds:
            yield "Far above 100%, the op may not touch all of its arrays, or caches may hold them."
        if self.device not in (CPU, CUDA):
            yield "On this device the caches are warm, and the time includes waiting for it."
        if has_reference and self.device != CPU and self._reference_is_on_host:
            yield "The reference ran on the CPU."
        elif has_reference and self._reference_is_jax:
            yield "The reference's time includes JAX's dispatch, and waiting for its result."
