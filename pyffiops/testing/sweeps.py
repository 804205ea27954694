"""Makes the calls of `pyffiops bench`, from an op's signature and the values that were given."""

from __future__ import annotations

import dataclasses
import importlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyffiops.arrays.device_array import to_device
from pyffiops.calling.op import Op
from pyffiops.loading.description import Kernel
from pyffiops.signature import Parameter
from pyffiops.testing import cases
from pyffiops.testing.benchmarking import Measurement, bench
from pyffiops.testing.cases import Array, Case
from pyffiops.testing.space import Choices, Space

_ELEMENTS = (1 << 12, 1 << 16, 1 << 20, 1 << 24)
"""About how many the largest array has in each row, if no size is given."""
_SLOW = 0.2
"""After a call of so many seconds, no larger size is tried unless it was given."""
_PLAIN_VALUES = {"float": 1.0, "bool": False, "complex": 1j}
_MODULES = {"jax": "jax.numpy"}


class Row(NamedTuple):
    dtypes: dict[str, str]
    values: dict[str, Any]
    """The size of each axis, and each attribute that does not have its default."""
    measurement: Measurement


class Sweep:
    """Every combination of the values that were given, with other axes at rising sizes."""

    def __init__(self, op: Op, values: Mapping[str, Sequence[Any]]) -> None:
        self.op, self.signature = op, op.description.signature
        self.space = space = Space(self.signature, values)
        self.given = {
            name: [[v] if name in space.runs and type(v) is int else v for v in options]
            for name, options in values.items()
        }
        for name, options in self.given.items():
            if name not in space.given:
                names = ", ".join((*space.axes, *space.runs, *(p.name for p in space.attributes)))
                raise ValueError(f"{op.__name__} has no axis or attribute {name}; it has {names}.")
            if not all(space.accepts(name, option) for option in options):
                raise ValueError(f"the values of {name} are not all of its type: {options!r}.")
        if any(p.class_name and not p.optional for p in self.signature.parameters):
            raise ValueError(f"{op.__name__} takes an object, so use pyffiops.testing.bench.")
        self.free = [name for name in (*space.axes, *space.runs) if name not in self.given]

    def rows(self, kernel: Kernel, reference: Any, arrays: str) -> Iterator[Row]:
        """`arrays` names the framework whose arrays the reference gets."""
        for values in itertools.product(*self.given.values()):
            fixed = dict(zip(self.given, values, strict=True))
            fixed = {name: tuple(v) if isinstance(v, list) else v for name, v in fixed.items()}
            for choices in self._sizes(fixed, kernel):
                yield (row := self._row(kernel, choices, reference, arrays))
                if max(row.measurement.seconds, row.measurement.reference_seconds or 0) > _SLOW:
                    break

    def _sizes(self, fixed: Choices, kernel: Kernel) -> list[Choices]:
        """Give all free axes one size, the largest power of two that keeps arrays small enough."""
        grows = set(self.free) - self.space.unused(self._choices(fixed, 1))
        options = [self._choices(fixed, 1 << power) for power in range(25 if grows else 1)]
        found = []
        for most in _ELEMENTS:
            fitting = [each for each in options if not self._refusal(kernel, each, most)]
            found += [each for each in fitting[-1:] if each not in found]
        found = found or [each for each in options if not self._refusal(kernel, each, math.inf)][:1]
        if not found:
            refusal = self._refusal(kernel, options[0], math.inf)
            raise ValueError(f"{self.op.__name__}: {refusal} Give its sizes with --value.")
        return found

    def _refusal(self, kernel: Kernel, choices: Choices, most: float) -> str:
        try:
            self.space.arguments(choices, kernel.dtypes, most)
        except ValueError as error:
            return str(error)
        return ""

    def _choices(self, fixed: Choices, size: int) -> Choices:
        space = self.space
        choices: Choices = {name: (size,) if name in space.runs else size for name in self.free}
        for parameter in space.arrays:
            if parameter.kind == "list[array]":
                choices[parameter.name] = 2
            elif parameter.optional and not parameter.number:
                choices[parameter.name] = not parameter.has_default
        for parameter, forms in space.arrays.items():
            self._use_given_axes(parameter, len(forms), choices)
        choices |= {p.name: self._default(p) for p in space.attributes if p.name not in fixed}
        choices |= fixed
        space.repair(choices, None)  # which keeps what was given
        return choices

    def _use_given_axes(self, parameter: Parameter, forms: int, choices: Choices) -> None:
        """Pass the array, and in the right form, if it has a given axis that nothing else uses."""
        space = self.space
        wanted = space.unused(choices) & self.given.keys() & {*space.axes, *space.runs}
        form = max(range(forms), key=lambda index: len(wanted & space.names_in(parameter, index)))
        if wanted & space.names_in(parameter, form):
            choices[f"{parameter.name}|"] = form
            choices[f"{parameter.name}?" if parameter.number else parameter.name] = True

    def _default(self, parameter: Parameter) -> Any:
        if parameter.has_default or parameter.choices:
            return parameter.default if parameter.has_default else parameter.choices[0]
        if (kind := parameter.number or parameter.kind) not in _PLAIN_VALUES:
            raise ValueError(f"{self.op.__name__} needs --value {parameter.name}=VALUE.")
        return _PLAIN_VALUES[kind]

    def _row(self, kernel: Kernel, choices: Choices, reference: Any, framework: str) -> Row:
        arguments = self.space.arguments(choices, kernel.dtypes, math.inf)
        case = Case(self.op.__name__, kernel.device, kernel.dtypes, arguments, 0)
        shapes = cases.input_shapes(self.signature, case)
        shortest = min((size for shape in shapes.values() for size in shape), default=1)
        arrays, notes = {}, []
        for parameter in self.space.arrays:
            assert parameter.array
            dtype = cases.dtype_of(parameter, case.dtypes)
            place = _placer("cpu" if parameter.array.host else kernel.device, framework)
            for label, shape in cases.items(parameter, case.arguments[parameter.name]):
                arrays[label] = place(_values(shape, dtype, label, shortest))
                if dtype.kind in "iu" and dtype.itemsize > 1 and not parameter.array.seed:
                    notes.append(f"{parameter.name} holds random indices into the shortest axis.")
        given = cases.arguments(self.signature, case, arrays)
        in_order = [given.pop(p.name) for p in self.signature.parameters if not p.keyword_only]
        if kernel.device != "cpu":
            given["like"] = to_device(np.zeros(1, np.uint8), kernel.device)
        measured = bench(self.op, *in_order, reference=reference, **given)
        unused = self.space.unused(choices)
        shown = [name for name in (*self.space.axes, *self.space.runs) if name not in unused]
        shown += [
            p.name
            for p in self.space.attributes
            if p.name in self.given or not p.has_default or choices[p.name] != p.default
        ]
        measured = dataclasses.replace(measured, notes=(*measured.notes, *notes))
        return Row(kernel.dtypes, {name: choices[name] for name in shown}, measured)


def _values(shape: tuple[int, ...], dtype: np.dtype[Any], label: str, shortest: int) -> Array:
    """Floats are positive, so that no logarithm or root takes its slow path."""
    if dtype.kind in "iu" and dtype.itemsize > 1:
        limit = min(max(shortest, 1), np.iinfo(dtype).max)
        return np.asarray(np.random.default_rng(0).integers(0, limit, shape, dtype))
    return np.resize(cases.sample((min(math.prod(shape), 1000003),), dtype, 0, label), shape)


def _placer(device: str, framework: str) -> Callable[[Array], Any]:
    def place(values: Array) -> Any:
        array = values if device == "cpu" else to_device(values, device)
        if framework == "numpy":
            return array
        module = importlib.import_module(_MODULES.get(framework, framework))
        if device == "cpu" and framework == "torch":  # NumPy exports no bfloat16
            as_bytes = module.from_numpy(values.reshape(-1).view(np.uint8))
            return as_bytes.view(getattr(module, values.dtype.name)).reshape(values.shape)
        converted = module.from_dlpack(array)
        if converted.dtype != values.dtype and framework == "jax":
            raise ValueError(f"JAX has no {values.dtype} unless JAX_ENABLE_X64=1.")
        return converted

    return place
