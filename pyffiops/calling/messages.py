"""Raises the errors of calls that the C path has refused."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from pyffiops.arrays import kinds
from pyffiops.devices import runtime
from pyffiops.dtypes import DTYPES, NAMES_BY_CODE
from pyffiops.errors import KernelError
from pyffiops.signature import ArrayType, shapes

if TYPE_CHECKING:
    from pyffiops.calling.op import Op

_STATUS_ERRORS: dict[int, type[Exception]] = {2: ValueError, 3: MemoryError}

# Each family's values are values of the later ones too. The likeliest choice comes first.
_NUMBERS = (
    ("int64", "int32"),
    ("float32", "float64", "float16", "bfloat16"),
    ("complex64", "complex128"),
)
_CODES = ("int8", "uint8", "float8")


class _Given(NamedTuple):
    """An array or a dtype argument."""

    label: str
    declared: str
    dtype: str
    array: Any
    type: ArrayType | None = None


def _listed(words: Iterable[str], conjunction: str = "and") -> str:
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def _dtype_name(array: Any, code: int) -> str:
    return NAMES_BY_CODE.get(code) or str(getattr(array, "dtype", "of an unknown dtype"))


def raise_status(status: int, prefix: str, message: bytes) -> NoReturn:
    raise _STATUS_ERRORS.get(status, KernelError)(prefix + message.decode(errors="replace"))


def unexpected_keyword(op: Op, keyword: str) -> NoReturn:
    names = list(op.__signature__.parameters)
    close = difflib.get_close_matches(keyword, names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It takes {_listed(names)}."
    if keyword == "device":
        hint = "It runs where its arrays are; like=array sets the device of an op without any."
    raise TypeError(f"{op.full_name}(): unexpected keyword argument {keyword!r}. {hint}")


def too_many_arguments(op: Op, count: int) -> NoReturn:
    parameters = op.__signature__.parameters.values()
    positional = [p.name for p in parameters if p.kind != p.KEYWORD_ONLY]
    keywords = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
    raise TypeError(
        f"{op.full_name}(): it takes at most {len(positional)} positional arguments "
        f"({', '.join(positional)}), but {count} were given. Pass {_listed(keywords)} by keyword."
    )


def missing_argument(op: Op, index: int) -> NoReturn:
    parameter = op.description.signature.parameters[index]
    raise TypeError(
        f"{op.full_name}(): missing the required argument {parameter.name}: {parameter.annotation}."
    )


def wrong_out(op: Op, out: Any) -> NoReturn:
    names = [output.name for output in op.description.signature.outputs]
    given = f"one of {len(out)}" if isinstance(out, tuple) else type(out).__name__
    raise (ValueError if isinstance(out, tuple) else TypeError)(
        f"{op.full_name}(): out must be a tuple of {len(names)} ({', '.join(names)}), not {given}."
    )


def wrong_output_dtype(op: Op, label: str, array: Any, given: int, wanted: int) -> NoReturn:
    signature = op.description.signature
    output_dtypes = {output.array.dtype for output in signature.outputs if output.array}
    choosers = [p.name for p in signature.parameters if p.variable in output_dtypes]
    hint = f" The argument {choosers[0]} chooses that, and out does not." if choosers else ""
    raise TypeError(
        f"{op.full_name}(): {label} is {_dtype_name(array, given)}, but the output is "
        f"{NAMES_BY_CODE[wanted]}.{hint}"
    )


def different_devices(op: Op, *arrays: tuple[str, int, int]) -> NoReturn:
    first, second = (
        f"{label} is on {runtime.BY_TYPE[kind].name}"
        + (f":{index}" if kind > 1 and index >= 0 else "")
        for label, kind, index in arrays
    )
    raise ValueError(
        f"{op.full_name}(): {first}, but {second}. Move the arrays to the same device."
    )


def cannot_allocate(
    op: Op, name: str, code: int, shape: tuple[int, ...], error: BaseException | None, like: Any
) -> NoReturn:
    dtype = DTYPES[NAMES_BY_CODE[code]]
    subject = f"{op.full_name}(): the output {name}, {dtype.name} of shape {shape},"
    if error is None:
        raise ValueError(f"{subject} is too large: its size in bytes overflows 64 bits.")
    if isinstance(error, MemoryError) or kinds.hook(type(like), "is_out_of_memory")(error, like):
        size = math.prod(shape) * dtype.itemsize
        raise MemoryError(f"{subject} needs {size:,} bytes: out of memory.") from error
    if type(error) in (TypeError, ValueError):
        raise type(error)(f"{subject} cannot be made: {error}") from None
    raise error


def wrong_shape(op: Op, device: int, arguments: dict[str, Any]) -> None:
    signature, strides = op.description.signature, {}
    for parameter in signature.parameters:
        name, value = parameter.name, arguments[parameter.name]
        if parameter.kind == "list[array]" and value is not None:
            arguments[name] = [item[2] for item in value]
        elif parameter.array and isinstance(value, tuple):
            _, _, arguments[name], strides[name] = value
    try:
        shapes.Bindings(signature, arguments, strides=strides).output_shapes()
    except ValueError as error:
        raise ValueError(f"{op.full_name}(): {error}") from None


def no_kernel(op: Op, device: int, arguments: dict[str, Any]) -> NoReturn:
    reason = _dtype_fault(op, runtime.BY_TYPE[device].name, list(_given_dtypes(op, arguments)))
    if skipped := op.description.skipped:
        reason += f"\nIts other kernels need a pyffiops that knows {_listed(list(skipped))}."
    raise TypeError(f"{op.full_name}(): {reason}")


def _given_dtypes(op: Op, arguments: dict[str, Any]) -> Iterator[_Given]:
    for parameter in op.description.signature.parameters:
        name, value = parameter.name, arguments[parameter.name]
        if parameter.variable and value:
            yield _Given(name, parameter.variable, NAMES_BY_CODE[value], None)
        elif parameter.array and isinstance(value, (tuple, list)):
            is_list = parameter.kind == "list[array]"
            for item, (array, code, *_) in enumerate(value if is_list else [value]):
                label = f"{name}[{item}]" if is_list else name
                yield _Given(
                    label, parameter.array.dtype, _dtype_name(array, code), array, parameter.array
                )


def _dtype_fault(op: Op, device: str, arguments: list[_Given]) -> str:
    kernels = [kernel.dtypes for kernel in op.description.kernels if kernel.device == device]
    if not kernels:
        return _no_device(op, device, any(given.array is not None for given in arguments))
    binders: dict[str, _Given] = {}
    for given in sorted(arguments, key=lambda given: bool(given.type and given.type.derived)):
        claim = f"{given.label} is {given.dtype}, but"
        if given.type and given.type.derived and given.declared in binders:
            given = given._replace(
                declared=given.type.dtype_in({given.declared: binders[given.declared].dtype})
            )
        if given.declared in DTYPES:
            if given.dtype != given.declared:
                return f"{claim} must be {given.declared}.{_conversion(given, [given.declared])}"
            continue
        first = binders.setdefault(given.declared, given)
        if given.dtype != first.dtype:
            return (
                f"{claim} {first.label} is {first.dtype}, and they must have the same dtype."
                + _conversion(given, [first.dtype])
            )
        offered = [kernel[given.declared] for kernel in kernels]
        kernels = [kernel for kernel in kernels if kernel[given.declared] == given.dtype]
        if not kernels:
            others = [f"{b.label} is {b.dtype}" for b in binders.values() if b is not given]
            where = f" where {_listed(others)}" if others else ""
            on = "" if device == "cpu" else f" on {device}"
            fix = _conversion(given, offered)
            return f"{claim} kernels exist{on} for {_listed(offered)}{where}.{fix}"
    return "no kernel takes these dtypes."


def _no_device(op: Op, device: str, has_arrays: bool) -> str:
    devices = [kernel.device for kernel in op.description.kernels]
    if not devices:
        return "it has no kernels. Was its plugin built without the toolkit that they need?"
    if not has_arrays:
        fix = "Choose the device with like=array"
    elif device == "cpu":
        fix = "Move the arrays there"
    else:
        fix = f"Move the arrays, or build it with {device}"
    return f"there is no kernel for {device}; kernels exist for {_listed(devices)}. {fix}."


def _conversion(given: _Given, offered: list[str]) -> str:
    """Advise a cast only where it keeps the meaning."""
    family = next((i for i, names in enumerate(_NUMBERS) if given.dtype in names), len(_NUMBERS))
    alike = [name for names in _NUMBERS[family:] for name in names if name in offered]
    if given.dtype.startswith(_CODES) and any(name in _NUMBERS[1] for name in offered):
        return (
            "\nIf it holds quantized codes, as double-quantized scales do, decode it first: "
            "a cast would keep the codes, not what they stand for."
        )
    framework, has_astype = (
        kinds.framework_of(given.array.__class__),
        hasattr(given.array, "astype"),
    )
    if not alike or not (has_astype or framework):
        return ""
    call = f'astype("{alike[0]}")' if has_astype else f"to({framework}.{alike[0]})"
    return f"\nConvert it first: {given.label}.{call}."
