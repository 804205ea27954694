"""Emits a call that goes straight to the core's checks, and needs no GIL.

Each argument and output becomes a `NumbaValue` of pyffiops/native/numba/host.h.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from pyffiops.calling.plan import kind_code
from pyffiops.core import lib
from pyffiops.dtypes import DTYPES
from pyffiops.frameworks.numba import failures, symbols
from pyffiops.frameworks.numba.calls import SCALARS, Call, dtype_name, numba_has
from pyffiops.frameworks.numba.ranks import present
from pyffiops.loading.description import Kernel
from pyffiops.signature import Parameter

_VALUE = ir.LiteralStructType([*[cgutils.int32_t] * 5, cgutils.voidptr_t])
_ABSENT = 0
_NUMBERS = {
    "bool": ((types.Boolean,), types.boolean),
    "int": ((types.Integer,), types.int64),
    "float": ((types.Integer, types.Float), types.float64),
    "complex": ((types.Number,), types.complex128),
}
"""For each kind of attribute, the types that it takes, and the one that the core is given."""


def can_emit(call: Call) -> bool:
    """Whether the core takes all of a call as it is."""
    signature = call.op.description.signature
    outputs = zip(signature.outputs, call.out, call.outputs, strict=True)
    return (
        call.is_valid
        and all(_takes(p, call.arguments[p.name]) for p in signature.parameters)
        and all(_gives(call.kernel, *each) for each in outputs)
        and all(map(numba_has, call.numbers.values()))
    )


def _takes(parameter: Parameter, kind: Any) -> bool:
    if parameter.variable:
        return bool(dtype_name(kind)) or (kind == types.none and bool(parameter.default_variable))
    if kind == types.none or isinstance(kind, types.Optional):
        return parameter.optional and (kind == types.none or _takes(parameter, kind.type))
    if not parameter.is_list:
        return _takes_item(parameter, kind)
    return (
        isinstance(kind, types.BaseTuple)
        and parameter.length in (None, len(kind))
        and all(_takes_item(parameter, item) for item in kind)
    )


def _takes_item(parameter: Parameter, kind: Any) -> bool:
    if parameter.number and isinstance(kind, SCALARS):
        return isinstance(kind, _NUMBERS[parameter.number][0])
    if parameter.array and parameter.array.seed:
        is_seed = isinstance(kind, types.Array) and (kind.dtype, kind.ndim) == (types.int64, 1)
        return is_seed or isinstance(kind, types.Integer)
    if parameter.array:
        is_number = isinstance(kind, SCALARS) and not parameter.array.mutable
        return is_number or isinstance(kind, types.Array)
    if parameter.item_kind == "str" and isinstance(kind, types.StringLiteral):
        text = kind.literal_value
        is_text = "\0" not in text and text.encode(errors="ignore").decode() == text
        return is_text and (not parameter.choices or text in parameter.choices)
    return parameter.item_kind in _NUMBERS and isinstance(kind, _NUMBERS[parameter.item_kind][0])


def _has_dtype(kind: Any, dtype: str) -> bool:
    arrays = kind if isinstance(kind, types.BaseTuple) else [kind]
    return all(isinstance(each, types.Array) and dtype_name(each) == dtype for each in arrays)


def _gives(kernel: Kernel, output: Parameter, given: Any, kind: Any) -> bool:
    if given == types.literal(False):
        return output.optional and not output.switch
    if not output.array:
        return given == types.none and output.kind in _NUMBERS
    if given != types.none and not _has_dtype(given, output.array.dtype_in(kernel.dtypes)):
        return False
    if output.is_list:
        is_tuple = isinstance(present(kind), types.BaseTuple) and not output.array.dynamic
        return is_tuple and not isinstance(given, types.Array)
    return given == types.none or (isinstance(given, types.Array) and not output.array.dynamic)


def emit(context: Any, builder: Any, call: Call, key: str, values: Mapping[str, Any]) -> Any:
    """Return the result. `values` has each parameter's value, and a list of those of `out`."""
    signature = call.op.description.signature
    writer = _Writer(context, builder, call)
    rows = [
        writer.argument(p, call.arguments[p.name], values[p.name]) for p in signature.parameters
    ]
    outputs = zip(signature.outputs, call.out, values["out"], call.outputs, strict=True)
    made = [writer.output(*each) for each in outputs]
    table = writer.table([*rows, *(row for row, _ in made)])
    plan = symbols.plan_in(builder, key)
    if _has_only_numbers(call):
        kernel = cgutils.int32_t(call.op.description.kernels.index(call.kernel))
        has_failed = symbols.call_core(builder, "call_on_numbers", plan, kernel, table)
    else:
        allocator = context.nrt.get_nrt_api(builder)
        has_failed = symbols.call_core(builder, "call", plan, allocator, table)
    with builder.if_then(has_failed, likely=False):
        failures.raise_in(context, builder)

    results = []
    for index, (kind, (_, load)) in enumerate(zip(call.outputs, made, strict=True), len(rows)):
        value = load()
        if isinstance(kind, types.Optional):
            row = builder.load(
                builder.gep(builder.bitcast(table, _VALUE.as_pointer()), [_i(index)])
            )
            value = builder.select(
                cgutils.is_not_null(builder, builder.extract_value(row, 0)),
                context.make_optional_value(builder, kind.type, value),
                context.make_optional_none(builder, kind.type),
            )
        results.append(value)
    if len(results) > 1:
        return context.make_tuple(builder, call.result, results)
    return results[0] if results else context.get_dummy_value()


def _has_only_numbers(call: Call) -> bool:
    """Whether its types have settled every check."""
    description = call.op.description
    return (
        description.is_elementwise
        and not description.signature.conditions
        and all(isinstance(kind, SCALARS) for kind in call.outputs)
        and not any(
            isinstance(kind, (types.Array, types.Optional)) for kind in call.arguments.values()
        )
    )


def _i(number: int) -> Any:
    return cgutils.int32_t(number)


def _code(kind: Any) -> int:
    return DTYPES[dtype_name(kind) or ""].code


class _Writer:
    def __init__(self, context: Any, builder: Any, call: Call) -> None:
        self.context, self.builder, self.call = context, builder, call

    def row(
        self,
        kind: int,
        data: Any = None,
        *,
        dtype: int = 0,
        source: int = 0,
        count: int = 0,
        flags: int = 0,
    ) -> Any:
        pointer = (
            cgutils.voidptr_t(None)
            if data is None
            else self.builder.bitcast(data, cgutils.voidptr_t)
        )
        fields = [*map(_i, (kind, dtype, source, count, flags)), pointer]
        return cgutils.pack_struct(self.builder, fields)

    def table(self, rows: list[Any]) -> Any:
        rows_in_memory = cgutils.alloca_once_value(
            self.builder, cgutils.pack_array(self.builder, rows, _VALUE)
        )
        return self.builder.bitcast(rows_in_memory, cgutils.voidptr_t)

    def store(self, kind: Any, value: Any = None) -> Any:
        """Return a place on the stack with a value, or with zeros."""
        place = cgutils.alloca_once(self.builder, self.context.get_data_type(kind), zfill=True)
        place.align = 16  # as the core wants of a complex128
        if value is not None:
            self.context.pack_value(self.builder, kind, value, place)
        return place

    def argument(self, parameter: Parameter, kind: Any, value: Any) -> Any:
        if parameter.variable:
            return self.row(lib.KIND_TYPE, dtype=0 if kind == types.none else _code(kind))
        if kind == types.none:
            return self.row(_ABSENT)
        if isinstance(kind, types.Optional):
            optional = self.context.make_helper(self.builder, kind, value)
            row = self.argument(parameter, kind.type, optional.data)
            is_there = cgutils.as_bool_bit(self.builder, optional.valid)
            return self.builder.select(is_there, row, self.row(_ABSENT))
        if not parameter.is_list:
            return self.item(parameter, kind, value)
        items = zip(kind, cgutils.unpack_tuple(self.builder, value, len(kind)), strict=True)
        rows = [self.item(parameter, *item) for item in items]
        return self.row(kind_code(parameter.kind), self.table(rows), count=len(rows))

    def item(self, parameter: Parameter, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.StringLiteral):
            text = kind.literal_value.encode() + b"\0"
            return self.row(
                lib.PFO_KIND_STR, self.context.insert_const_bytes(self.builder.module, text)
            )
        if isinstance(kind, types.Array):
            flags = (not kind.mutable) * lib.READ_ONLY | (kind.layout == "C") * lib.NUMBA_DENSE
            code = _code(kind)
            place = self.store(kind, value)
            return self.row(lib.PFO_KIND_ARRAY, place, dtype=code, count=kind.ndim, flags=flags)
        own = types.unliteral(kind)
        if parameter.array and parameter.array.seed:
            place = self.store(types.int64, self.cast(value, kind, types.int64))
            code = _code(types.int64)
            return self.row(lib.NUMBA_ELEMENT, place, dtype=code, source=code, count=1)
        if parameter.array and not parameter.number:
            dtype = DTYPES[self.call.numbers.get(parameter.name) or dtype_name(own) or ""].code
            place = self.store(own, self.cast(value, kind, own))
            return self.row(lib.NUMBA_ELEMENT, place, dtype=dtype, source=_code(own))
        number = parameter.number or parameter.item_kind
        wide = _NUMBERS[number][1]
        place = self.store(wide, self.cast(value, kind, wide))
        return self.row(kind_code(number), place, source=_code(own))

    def cast(self, value: Any, kind: Any, wanted: Any) -> Any:
        return self.context.cast(self.builder, value, kind, wanted)

    def output(
        self, output: Parameter, given: Any, value: Any, kind: Any
    ) -> tuple[Any, Callable[[], Any]]:
        """Return an output's row, and what gives its value after the call."""
        if given == types.none:
            flags = lib.FRESH | isinstance(kind, types.Optional) * lib.NUMBA_OPTIONAL
            return self.fresh(output, present(kind), flags)
        if isinstance(given, types.Boolean):
            return self.row(_ABSENT), self.context.get_dummy_value

        def load() -> Any:
            if kind == types.none:  # the call has no such output, and so has failed
                return self.context.get_dummy_value()
            self.context.nrt.incref(self.builder, kind, value)
            return value

        return self.argument(output, given, value), load

    def fresh(self, output: Parameter, kind: Any, flags: int) -> tuple[Any, Callable[[], Any]]:
        if kind == types.none:
            return self.row(_ABSENT, flags=flags), self.context.get_dummy_value
        if isinstance(kind, types.BaseTuple):
            items = [self.fresh(output, item, lib.FRESH) for item in kind]
            table = self.table([row for row, _ in items])
            return (
                self.row(lib.PFO_KIND_ARRAY_LIST, table, count=len(items), flags=flags),
                lambda: self.context.make_tuple(self.builder, kind, [load() for _, load in items]),
            )
        place, is_array = self.store(kind), isinstance(kind, types.Array)
        code = lib.NUMBA_ELEMENT if output.array and not is_array else kind_code(output.item_kind)
        count = kind.ndim if is_array else 0
        row = self.row(code, place, dtype=_code(kind), count=count, flags=flags)
        return row, lambda: self.context.unpack_value(self.builder, kind, place)
