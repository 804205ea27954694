"""Makes one guarded call of a kernel, inside the worker."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from pyffiops.arrays.device_array import DeviceArray, to_device
from pyffiops.calling.op import Op
from pyffiops.core import lib
from pyffiops.errors import KernelError
from pyffiops.signature import Parameter
from pyffiops.testing import asan, cases, examples
from pyffiops.testing.cases import MAX_ELEMENTS, Array, Case, Fault
from pyffiops.testing.memory import Guarded, Layout

Announce = Callable[[Fault], None]
"""Starts the clock for a call, and says what it means if the process now dies of a bad access."""

PLAIN_CRASH = Fault("crash", "")


class FaultError(Exception):
    """Ends a case at its first fault."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.fault = Fault(kind, message)


class Poison(NamedTuple):
    """The byte that surrounds the inputs, and those that fill and surround the rest."""

    inputs: int
    outputs: int
    scratch: int


# Around inputs: NaN, then a huge number. They differ from the outputs', so a stray copy shows.
FIRST, SECOND = Poison(0xFF, 0xA5, 0xFF), Poison(0x5A, 0x3C, 0x00)
DENSE = Layout()
_NO_GUARDS, _USUAL_GUARDS = -1, -2


class Runner:
    """Runs one case as often as the probes ask. Creating it checks the call, and may refuse it."""

    def __init__(
        self, op: Op, case: Case, announce: Announce, inputs: dict[str, Array] | None = None
    ) -> None:
        if case.example:
            announce(PLAIN_CRASH)
            case, inputs = examples.unpack(op, case)
        self.op, self.case, self.announce = op, case, announce
        self.seconds = math.inf
        self.signature = signature = op.description.signature
        self.inputs = cases.inputs(signature, case) if inputs is None else inputs
        announce(PLAIN_CRASH)
        shapes = op._shapes_on(case.device, **cases.arguments(signature, case, self.inputs))
        self.shapes = case.arguments | {
            output.name: shape for output, shape in zip(signature.outputs, shapes, strict=True)
        }
        arrays = [
            (p, label, shape)
            for p in signature.slots
            if not (p.array and p.array.dynamic)
            for label, shape in cases.items(p, self.shapes[p.name])
        ]
        self.types = {label: p.array for p, label, _ in arrays if p.array}
        self.outputs = {
            label: (shape, cases.dtype_of(p, case.dtypes))
            for p, label, shape in arrays
            if label not in self.inputs
        }
        if any(np.prod(shape, dtype=float) > MAX_ELEMENTS for shape, _ in self.outputs.values()):
            raise ValueError(f"an output would have more than {MAX_ELEMENTS} elements.")

    def run(
        self,
        poison: Poison = FIRST,
        layout: Layout = DENSE,
        *,
        inputs: Mapping[str, Array] | None = None,
        device: str | None = None,
        crash: Fault = PLAIN_CRASH,
        without: Collection[str] = (),
    ) -> dict[str, Array]:
        """Return the outputs and `Mut` arrays. Raises `FaultError` if anything else changed.

        `without` names the optional outputs to leave out.
        """
        device, given = device or self.case.device, self.inputs | dict(inputs or {})
        for label, (shape, dtype) in self.outputs.items():
            if label in without:
                continue
            blank = np.full((*shape, dtype.itemsize), poison.outputs, np.uint8)
            given[label] = blank.view(dtype).reshape(shape)
        self.announce(crash)
        placed = {}
        for index, (label, values) in enumerate(given.items()):
            guard = poison.outputs if label in self.outputs else poison.inputs
            place = "cpu" if self.types[label].host else device
            placed[label] = Guarded(values, index, place, self._layout(label, layout), guard)
        lib.pfo_guard_scratch(_NO_GUARDS if asan.runtime() else poison.scratch)
        start = time.perf_counter()
        try:
            for each in placed.values():
                each.set_poison(True)
            arrays = {label: each.array for label, each in placed.items()}
            results = self._call(arrays, device, without)
        finally:
            lib.pfo_guard_scratch(_USUAL_GUARDS)
            for each in placed.values():
                each.set_poison(False)
        for label, each in placed.items():
            try:
                values, stray = each.collect()
            except KernelError as error:  # a GPU reports a bad access only when it is waited for
                raise FaultError("crash", f"{error} {crash.message}".strip()) from None
            if stray:
                raise FaultError("write out of bounds", f"it writes {stray} {label}")
            if label in self.outputs or self.types[label].mutable:
                results[label] = values
            elif values.tobytes() != given[label].tobytes():
                raise FaultError("changed input", f"it writes to {label}, which is not Mut")
        self.seconds = min(self.seconds, time.perf_counter() - start)
        return results

    def run_unguarded(self) -> None:
        """Make the call on arrays that each have an allocation of their own, for a sanitizer."""
        device = self.case.device
        arrays = {
            label: values if self.types[label].host else self._uploaded(label, values)
            for label, values in self.inputs.items()
        }
        lib.pfo_guard_scratch(_NO_GUARDS)
        self.op(**self.arguments(arrays), **self._like(device))

    def _uploaded(self, label: str, values: Array) -> Any:
        if not self.types[label].fortran:
            return to_device(values, self.case.device)
        return to_device(values.T, self.case.device)._permute(tuple(range(values.ndim))[::-1])

    def arguments(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Return the op's arguments by name, with these arrays and no object that has been used."""
        keywords = cases.arguments(self.signature, self.case, arrays)
        if self.case.example and any(p.mutable_object for p in self.signature.parameters):
            fresh = examples.arguments_of(self.op, self.case)
            keywords |= {p.name: fresh[p.name] for p in self.signature.parameters if p.class_name}
        return keywords

    def _like(self, device: str) -> dict[str, Any]:
        if device != "cpu" and all(self.types[label].host for label in self.inputs):
            return {"like": to_device(np.zeros(1, np.uint8), device)}
        return {}

    def _layout(self, label: str, layout: Layout) -> Layout:
        fence = layout.fence if self.case.fenced in (None, label) else None
        declared = self.types[label]
        strided = layout.strided and declared.strided
        takes_step = self.may_broadcast(label) if layout.step == 0 else declared.strided
        step = layout.step if takes_step else 1
        return layout._replace(strided=strided, fence=fence, fortran=declared.fortran, step=step)

    def may_broadcast(self, label: str) -> bool:
        declared = self.types[label]
        return label in self.inputs and declared.strided and not declared.mutable

    def _call(
        self, arrays: dict[str, Any], device: str, without: Collection[str]
    ) -> dict[str, Array]:
        """Return the scalars, text and Dynamic arrays, which the kernel makes where it likes."""
        keywords, outputs = self.arguments(arrays) | self._like(device), self.signature.outputs
        made = [o for o in outputs if not o.array or o.array.dynamic]
        unsupplied = dict.fromkeys(o.name for o in made) | dict.fromkeys(without, False)
        out = [
            unsupplied[o.name]
            if o.name in unsupplied
            else cases.regroup(o, self.shapes[o.name], arrays)
            for o in outputs
        ]
        if out:
            keywords["out"] = tuple(out) if len(out) > 1 else out[0]
        try:
            result = self.op(**keywords)
            values: dict[str, Array] = {}
            for each in made:
                values |= labelled(each, getattr(result, each.name) if len(outputs) > 1 else result)
            return values
        except (KernelError, MemoryError) as error:
            raise FaultError("error", str(error)) from None


def labelled(slot: Parameter, value: Any) -> dict[str, Array]:
    """Return what an output or a `Mut` parameter holds, as arrays to compare."""
    if value is None or slot.class_name:
        return {}
    if slot.kind != "list[array]":
        return {
            slot.name: _as_array(json.dumps(list(value)) if slot.kind == "list[str]" else value)
        }
    length = {f"len({slot.name})": len(value)} if slot.array and slot.array.dynamic else {}
    return {k: _as_array(v) for k, v in (length | dict(cases.items(slot, value))).items()}


def _as_array(output: Any) -> Array:
    """Text is compared as its bytes."""
    if isinstance(output, (str, bytes)):
        return np.frombuffer(output.encode() if isinstance(output, str) else output, np.uint8)
    return output.numpy() if isinstance(output, DeviceArray) else np.asarray(output)
