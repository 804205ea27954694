"""Works out the type of a call's result from the types of its arguments.

A call that Python would refuse is given a type too, so that it raises Python's error when it runs.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import errors, types
from numba.np import numpy_support

from pyffiops.arrays import dtype_names
from pyffiops.calling import elementwise
from pyffiops.calling.op import Op
from pyffiops.dtypes import DTYPES
from pyffiops.frameworks import inference
from pyffiops.frameworks.numba.objects import ObjectType
from pyffiops.frameworks.numba.ranks import Ranks, items_of, present
from pyffiops.loading.description import Kernel
from pyffiops.signature import Parameter

OMITTED = types.Omitted(None)
SCALARS = (types.Number, types.Boolean)

PYTHON_NUMBERS = {types.boolean: False, types.int64: 0, types.float64: 0.0, types.complex128: 0j}
_PLAIN_OUTPUTS = {
    "int": types.int64,
    "float": types.float64,
    "bool": types.boolean,
    "str": types.unicode_type,
    "bytes": numba.typeof(b""),
}


class Call(NamedTuple):
    """One place where compiled code calls an op."""

    op: Op
    arguments: dict[str, Any]
    """The type of each parameter, or of its default."""
    out: list[Any]
    """The type that `out=` gives for each output."""
    numbers: dict[str, str]
    """The dtype of each number that stands for an array and has no dtype of its own."""
    kernel: Kernel
    outputs: list[Any]
    is_valid: bool
    """Whether its dtypes and `out=` fit. If not, the kernel and the outputs are only a guess."""

    @property
    def result(self) -> Any:
        if len(self.outputs) > 1:
            return types.BaseTuple.from_types(self.outputs, self.op._result_type)
        return self.outputs[0] if self.outputs else types.none


def keywords(op: Op) -> list[str]:
    """Return the names of the arguments that `analyse` takes."""
    return [*(p.name for p in op.description.signature.parameters), "out", "stream", "like"]


def dtype_name(kind: Any) -> str | None:
    """Return the dtype of an array or a scalar, or that which a `type[Q]` argument names."""
    if isinstance(kind, types.StringLiteral):
        return dtype_names.name_of(kind.literal_value)
    if isinstance(kind, (types.Array, types.DTypeSpec)):
        kind = kind.dtype
    if not isinstance(kind, SCALARS):
        return None
    return dtype_names.name_of(numpy_support.as_dtype(types.unliteral(kind)))


def type_of_default(value: Any) -> Any:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([type_of_default(item) for item in value])
    return types.literal(value) if isinstance(value, (bool, int, str)) else numba.typeof(value)


@functools.cache
def analyse(op: Op, given: tuple[Any, ...]) -> Call:
    """`given` has a type, or `OMITTED`, for each of the op's `keywords`."""
    signature = op.description.signature
    arguments = {
        parameter.name: type_of_default(parameter.default) if kind == OMITTED else kind
        for parameter, kind in zip(signature.parameters, given, strict=False)
    }
    out = _split(op, types.none if given[-3] == OMITTED else given[-3])
    refusal = None
    try:
        numbers, kernel = _choose_kernel(op, arguments)
    except TypeError as error:
        refusal, numbers = error, {}
        kernel = _likeliest_kernel(op, arguments, error)
    given_out = out or [types.none] * len(signature.outputs)
    call = Call(op, arguments, given_out, numbers, kernel, [], not refusal and out is not None)
    ranks = Ranks(signature, arguments)
    try:
        pairs = zip(signature.outputs, given_out, strict=True)
        return call._replace(outputs=[_output(call, ranks, *pair) for pair in pairs])
    except TypeError as error:
        raise errors.TypingError(str(refusal or f"{op.full_name}(): {error}")) from None


def _split(op: Op, out: Any) -> list[Any] | None:
    outputs = op.description.signature.outputs
    if out == types.none:
        return [out] * len(outputs)
    if len(outputs) == 1 and (outputs[0].is_list or not isinstance(out, types.BaseTuple)):
        return [out]
    return list(out) if isinstance(out, types.BaseTuple) and len(out) == len(outputs) > 0 else None


def _stand_in(op: Op, parameter: Parameter, kind: Any) -> Any:
    if isinstance(kind, (types.Array, *SCALARS)) and (name := dtype_name(kind)):
        return np.empty((), name)
    raise TypeError(f"{op.full_name}(): {parameter.name} must be an array of numbers, not {kind}.")


def _stand_ins(op: Op, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return Python values from which the dtypes can be worked out."""
    values = dict.fromkeys(arguments)
    for parameter in op.description.signature.parameters:
        name, kind = parameter.name, present(arguments[parameter.name])
        if kind == types.none and (parameter.optional or not parameter.array):
            continue
        if parameter.variable:
            values[name] = dtype_name(kind)
            if not isinstance(kind, (types.DTypeSpec, types.StringLiteral)):
                raise errors.TypingError(
                    f"{op.full_name}(): {name} must be a dtype that is known when Numba compiles "
                    f'the call, such as np.int8, x.dtype or the constant "int8", not {kind}.'
                )
        elif parameter.array and parameter.is_list:
            values[name] = [_stand_in(op, parameter, item) for item in items_of(kind)]
        elif parameter.number and isinstance(kind, SCALARS):
            values[name] = 0
        elif parameter.array and not parameter.array.seed:
            values[name] = _stand_in(op, parameter, kind)
    return values


def _choose_kernel(op: Op, arguments: Mapping[str, Any]) -> tuple[dict[str, str], Kernel]:
    """Numba has no Python numbers, so scalars of their types count as such.

    So does a `uint64` that no kernel takes, since that is what the index of a `prange` is.
    """
    values = _stand_ins(op, arguments)
    try:
        return _with_numbers(op, arguments, values, PYTHON_NUMBERS)
    except TypeError:
        return _with_numbers(op, arguments, values, PYTHON_NUMBERS | {types.uint64: 0})


def _with_numbers(
    op: Op, arguments: Mapping[str, Any], values: dict[str, Any], examples: Mapping[Any, Any]
) -> tuple[dict[str, str], Kernel]:
    parameters = op.description.signature.parameters if op.description.is_elementwise else ()
    kinds = {p.name: types.unliteral(present(arguments[p.name])) for p in parameters if p.array}
    numbers = {name: examples[kind] for name, kind in kinds.items() if kind in examples}
    given = {p.name: dtype_name(arguments[p.name]) for p in parameters if p.array or p.variable}
    others = {name: dtype for name, dtype in given.items() if dtype and name not in numbers}
    dtypes = elementwise.number_dtypes(op, "cpu", others, numbers) if numbers else {}
    for name, dtype in dtypes.items():
        elementwise.element(op, name, numbers[name], DTYPES[dtype].code)
    typed = {
        name: np.empty((), dtype_names.numpy_dtype(DTYPES[dtype].code))
        for name, dtype in dtypes.items()
    }
    return dtypes, inference.choose_kernel(op, values | typed, ["cpu"])


def _likeliest_kernel(op: Op, arguments: Mapping[str, Any], error: TypeError) -> Kernel:
    kernels = [kernel for kernel in op.description.kernels if kernel.device == "cpu"]
    if not kernels:
        raise errors.TypingError(str(error))
    given = {dtype_name(present(kind)) for kind in arguments.values()}
    return max(
        kernels, key=lambda k: sum((d in given) - (not numba_has(d)) for d in k.dtypes.values())
    )


def numba_has(dtype: str) -> bool:
    return dtype != "float16" and not DTYPES[dtype].needs_ml_dtypes


def _output(call: Call, ranks: Ranks, output: Parameter, given: Any) -> Any:
    has = False if isinstance(given, types.Boolean) and output.optional else ranks.has(output)
    if has is False:
        return types.none
    if isinstance(given, types.Array) or (output.is_list and isinstance(given, types.BaseTuple)):
        return given
    if output.is_list and items_of(given):
        return types.List(given.dtype)  # a new one, which stands for no Python list
    if output.class_name:
        kind = ObjectType(call.op.library, output.class_name)
    elif not output.array:
        kind = _PLAIN_OUTPUTS[output.item_kind]
        if output.is_list:
            kind = types.UniTuple(kind, output.length) if output.length else types.List(kind)
    elif not output.is_list:
        kind = _array(call, ranks, output, None)
    else:
        source = dict(call.op.description.signature.same_length).get(output.name)
        model = call.arguments.get(source or "")
        if isinstance(model, types.BaseTuple):
            items = [_array(call, ranks, output, item) for item in range(len(model))]
            kind = types.BaseTuple.from_types(items)
        else:
            kind = types.List(_array(call, ranks, output, 0))
    return kind if has else types.Optional(kind)


def _array(call: Call, ranks: Ranks, output: Parameter, item: int | None) -> Any:
    assert output.array
    dtype, rank = output.array.dtype_in(call.kernel.dtypes), ranks.rank(output, item)
    if not numba_has(dtype):
        raise TypeError(f"its output {output.name} is {dtype}, and Numba has no such arrays.")
    if rank is None:
        raise TypeError(
            f"Numba must know how many axes {output.name}: {output.annotation} has when it "
            "compiles the call. Pass tuples rather than lists, and constants for the arguments "
            "that decide it."
        )
    element = numba.from_dtype(np.dtype(dtype))
    given = map(present, (*call.arguments.values(), *call.out))
    arrays = [it for kind in given for it in (kind, *items_of(kind)) if isinstance(it, types.Array)]
    if call.op.description.is_elementwise and not arrays:
        return element
    if rank < 2:
        return types.Array(element, rank, "C")
    if output.array.strided and any(kind.layout != "C" for kind in arrays):
        return types.Array(element, rank, "A")  # it follows the inputs' order of axes
    return types.Array(element, rank, "F" if output.array.fortran else "C")
