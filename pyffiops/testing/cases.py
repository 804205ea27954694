"""One generated call, and the arrays that it stands for."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyffiops.arrays.dtype_names import numpy_dtype
from pyffiops.dtypes import DTYPES
from pyffiops.signature import Parameter, Signature

Array = NDArray[Any]

MAX_ELEMENTS = 1 << 17
"""The most elements in one array of a generated call."""


class Case(NamedTuple):
    """A call of one kernel. It holds no data, so it is cheap to send to the worker."""

    op: str
    device: str
    dtypes: dict[str, str]
    arguments: dict[str, Any]
    """As `output_shapes` takes them: an array is its shape, and a list of arrays their shapes."""
    seed: int
    compare: bool = False
    """Whether to compare the results with those of the CPU kernel."""
    fenced: str | None = None
    """The one array to put beside a guard page. By default, all are."""
    example: bytes = b""
    """The author's pickled function, which makes the arguments in place of those above."""
    reference: bytes = b""
    """The author's pickled function, which gives the right results."""
    tolerance: float = 0.0
    """The relative error that the reference allows, besides rounding."""
    only_fences: bool = False
    """Whether only to look for the line of a stray access that has been found."""


class Fault(NamedTuple):
    kind: str
    message: str


class Outcome(NamedTuple):
    """What running a case showed."""

    fault: Fault | None = None
    refusal: str | None = None
    """Why the call is not a valid one."""
    skipped: str | None = None
    """A part of the check that could not be made."""
    was_compared: bool = False
    """Whether some number agreed with the reference."""
    seconds: float = 0.0
    """The time of the kernel's quickest run."""


def items(parameter: Parameter, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the label and value of each array that a parameter or an output holds."""
    if parameter.kind == "list[array]" and value is not None:
        yield from ((f"{parameter.name}[{index}]", item) for index, item in enumerate(value))
    elif parameter.kind == "array" and not (value is None or is_number(parameter, value)):
        yield parameter.name, value


def is_number(parameter: Parameter, value: Any) -> bool:
    return bool(parameter.number) and isinstance(value, (int, float, np.generic))


def regroup(parameter: Parameter, value: Any, by_label: Mapping[str, Any]) -> Any:
    """Return `value` with each of its arrays replaced by the one of that label."""
    found = [by_label[label] for label, _ in items(parameter, value)]
    return (
        found
        if parameter.kind == "list[array]" and value is not None
        else found[0]
        if found
        else value
    )


def dtype_name(parameter: Parameter, dtypes: Mapping[str, str]) -> str:
    assert parameter.array
    return parameter.array.dtype_in(dtypes)


def dtype_of(parameter: Parameter, dtypes: Mapping[str, str]) -> np.dtype[Any]:
    return numpy_dtype(DTYPES[dtype_name(parameter, dtypes)].code)


def input_shapes(signature: Signature, case: Case) -> dict[str, tuple[int, ...]]:
    return dict(pair for p in signature.parameters for pair in items(p, case.arguments[p.name]))


def inputs(signature: Signature, case: Case) -> dict[str, Array]:
    """Return each input array by its label. Shrinking one leaves the others' values alone."""
    return {
        label: sample(shape, dtype_of(parameter, case.dtypes), case.seed, label)
        for parameter in signature.parameters
        for label, shape in items(parameter, case.arguments[parameter.name])
    }


def arguments(signature: Signature, case: Case, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {p.name: regroup(p, case.arguments[p.name], arrays) for p in signature.parameters}


def sample(shape: tuple[int, ...], dtype: np.dtype[Any], seed: int, label: str) -> Array:
    """Return ordinary values. A third of the seeds give only positive floats, for log and sqrt."""
    generator, count = np.random.default_rng([seed, zlib.crc32(label.encode())]), math.prod(shape)
    values: Array
    if dtype.kind in "iu" and dtype.itemsize == 1:
        # Bytes often hold packed floats, which stay finite without this bit.
        values = generator.integers(0, 256, count) & 0xBF
    elif dtype.kind in "iub":  # these are often indices, so they are small
        values = generator.integers(0, 2 if dtype.kind == "b" else (1, 2, 4, 100)[seed % 4], count)
    else:
        values = generator.uniform(-2, 2, count * (2 if dtype.kind == "c" else 1))
        values += np.copysign(0.125, values)
        if seed % 3 == 0 or dtype.name == "float8_e8m0fnu":
            values = np.abs(values)
        values = values.view(np.complex128) if dtype.kind == "c" else values
    return values.astype(dtype).reshape(shape)


def show(signature: Signature, case: Case) -> str:
    """Return a call such as `axpy(x=float32[3], y=float32[3], alpha=1.0)`."""
    if case.example:
        return f"{case.op}(the example of np.random.default_rng({case.seed}))"
    shown = []
    for parameter in signature.parameters:
        value = case.arguments[parameter.name]
        text = ", ".join(
            f"{dtype_name(parameter, case.dtypes)}[{', '.join(map(str, shape)) or '()'}]"
            for _, shape in items(parameter, value)
        )
        text = (
            f"[{text}]"
            if parameter.kind == "list[array]" and value is not None
            else text or repr(value)
        )
        shown.append(f"{parameter.name}={text}")
    return f"{case.op}({', '.join(shown)})"
