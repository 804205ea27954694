"""The rules of an elementwise call: the dtype of a Python number, and the layout of an output.

The C path settles the common cases alike, and a framework that traces a call asks here.
"""

from __future__ import annotations

import cmath
import reprlib
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyffiops.arrays import dtype_names
from pyffiops.devices import runtime
from pyffiops.dtypes import DTYPES, NAMES_BY_CODE

if TYPE_CHECKING:
    from pyffiops.calling.op import Op

Number = bool | int | float | complex

# A number of one of these types may have a dtype of its own family, or of a later one.
_TYPES = (bool, int, float, complex)
_OWN_DTYPES = ("bool", "int64", "float64", "complex128")


def is_number(value: object) -> bool:
    """Whether it may stand for an array. NumPy's scalars are arrays, and keep their dtypes."""
    return type(value) in _TYPES


def number_dtypes(
    op: Op, device: str, given: Mapping[str, str], numbers: Mapping[str, Number]
) -> dict[str, str]:
    """Return the dtype of each number. `given` has those of the arrays and `type[Q]` arguments.

    A variable that only numbers have takes, from the kernels that fit the other arguments, the
    widest dtype of the first family that holds the numbers. Where no kernel fits, the dtypes are
    those for which the call then reports that.
    """
    parameters = op.description.signature.parameters
    arrays = {each.name: each.array for each in parameters if each.array}
    declared = {name: array.dtype for name, array in arrays.items() if not array.derived}
    declared |= {each.name: each.variable for each in parameters if each.variable}
    bound = {declared[name]: given[name] for name in reversed(declared) if name in given}
    binding = {name: number for name, number in numbers.items() if name in declared}
    kernels = [kernel.dtypes for kernel in op.description.kernels if kernel.device == device]
    for variable in (declared[name] for name in binding):
        if variable in DTYPES or variable in bound:
            continue
        family = max(_TYPES.index(type(n)) for at, n in binding.items() if declared[at] == variable)
        fitting = (
            k for k in kernels if all(bound.get(v, dtype) == dtype for v, dtype in k.items())
        )
        bound[variable] = min(
            (kernel[variable] for kernel in fitting if _family(kernel[variable]) >= family),
            key=lambda dtype: (_family(dtype), -DTYPES[dtype].itemsize, dtype.startswith("u")),
            default=_OWN_DTYPES[family],
        )
    return {name: arrays[name].dtype_in(bound) for name in numbers}


def as_array(op: Op, parameter: str, number: Number, dtype: str) -> np.ndarray[Any, Any]:
    """Return a number as an array with no axes. It may be rounded, but must keep its kind."""
    code = DTYPES[dtype].code
    content = bytearray(element(op, parameter, number, code))
    return np.frombuffer(content, dtype_names.numpy_dtype(code)).reshape(())


def element(op: Op, parameter: str, number: Number, code: int) -> bytes:
    """Return the bytes of `as_array`, given the dtype's code."""
    dtype = NAMES_BY_CODE[code]
    if _family(dtype) < _TYPES.index(type(number)) or dtype == "float4_e2m1fn_x2":
        raise TypeError(
            f"{op.full_name}(): {parameter} is the {type(number).__name__} {_shown(number)}, but "
            f"stands for an array of {dtype}. A number takes the dtype of the arrays beside it, so "
            "convert one or the other."
        )
    try:
        return _bfloat16(number) if dtype == "bfloat16" else _encoded(number, dtype)
    except OverflowError:
        raise ValueError(
            f"{op.full_name}(): {parameter} is {_shown(number)}, which is out of range for {dtype}."
        ) from None


def rounded(number: Number, dtype: str) -> float:
    """Return the value of `element` in a floating-point dtype that it fits."""
    if dtype == "bfloat16":
        (bits,) = struct.unpack("=H", _bfloat16(number))
        return float(np.uint32(bits << 16).view("float32"))
    numpy_dtype = dtype_names.numpy_dtype(DTYPES[dtype].code)
    return float(np.frombuffer(_encoded(number, dtype), numpy_dtype)[0])


def output_order(
    shape: Sequence[int], inputs: Iterable[tuple[Sequence[int], Sequence[int]]]
) -> tuple[int, ...]:
    """Return an output's axes, the slowest first, given the shape and strides of each input.

    Inputs that are not broadcast have a say, and if they differ the output is row-major.
    """
    row_major = tuple(range(len(shape)))
    long_axes = [axis for axis in row_major if shape[axis] != 1]
    orders = set()
    for own_shape, own_strides in inputs:
        strides = [0] * (len(shape) - len(own_shape))
        strides += [0 if n == 1 else abs(s) for n, s in zip(own_shape, own_strides, strict=True)]
        if all(strides[axis] for axis in long_axes):
            ranked = iter(sorted(long_axes, key=strides.__getitem__, reverse=True))
            orders.add(tuple(next(ranked) if axis in long_axes else axis for axis in row_major))
    return orders.pop() if len(orders) == 1 and 0 not in shape else row_major


def dtype_codes(op: Op, device: int, arguments: list[tuple[int, Number | None]]) -> list[int]:
    """`number_dtypes` for C, which gives each parameter's dtype or 0, and its number or None."""
    names = [parameter.name for parameter in op.description.signature.parameters]
    rows = list(zip(names, arguments, strict=True))
    given = {name: NAMES_BY_CODE[code] for name, (code, _) in rows if code}
    numbers = {name: number for name, (_, number) in rows if number is not None}
    dtypes = number_dtypes(op, runtime.BY_TYPE[device].name, given, numbers)
    return [DTYPES[dtypes[name]].code if name in dtypes else 0 for name in names]


def _family(dtype: str) -> int:
    return 3 if "complex" in dtype else 2 if "float" in dtype else int(dtype != "bool")


def _shown(number: Number) -> str:
    is_long = isinstance(number, int) and number.bit_length() > 128
    return "a very large int" if is_long else reprlib.repr(number)


def _encoded(number: Any, dtype: str) -> bytes:
    numpy_dtype = dtype_names.numpy_dtype(DTYPES[dtype].code)
    if _family(dtype) == 1 and not np.iinfo(numpy_dtype).min <= number <= np.iinfo(numpy_dtype).max:
        raise OverflowError
    if _family(dtype) < 2:
        return np.array(number, numpy_dtype).tobytes()
    with np.errstate(all="ignore"):
        array = np.array(float(number) if isinstance(number, int) else number).astype(numpy_dtype)
    if cmath.isfinite(number) and not cmath.isfinite(array.item()):
        raise OverflowError
    return array.tobytes()


def _bfloat16(number: Any) -> bytes:
    """Round the bits of a float32 to even, which saves users of torch from needing ml_dtypes."""
    (bits,) = struct.unpack("=I", _encoded(number, "float32"))
    rounded = 0x7FC0 if cmath.isnan(number) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    if cmath.isfinite(number) and rounded & 0x7FFF == 0x7F80:
        raise OverflowError
    return struct.pack("=H", rounded)
