"""One launch in one kernel of an op, and the checks of its arguments against the GPU code."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyffiops.build.launches import syntax
from pyffiops.build.launches.parameters import Type
from pyffiops.build.shim.ops import Kernel, Op
from pyffiops.devices.cuda import ptx
from pyffiops.dtypes import DTYPES
from pyffiops.errors import BuildError, LoadError
from pyffiops.loading.kernels import write_binding
from pyffiops.signature import Parameter
from pyffiops.signature.launches import Scope

Stored = dict[str, Any]
"""Part of the JSON that docs/abi.md specifies."""

_TRUTHS = ("bool", "present", "not", "and", "or", "==", "!=", "<", "<=", ">", ">=")
_FLOATS = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
_NULL = {"value": "0", "type": "int64"}


class Value(NamedTuple):
    """An argument."""

    text: str
    kind: str
    """`array`, `None`, `bool`, `int`, `float` or `complex`."""
    dtype: str = ""
    cast: str | None = None


class Code(NamedTuple):
    """The PTX that a launch may run."""

    values: Sequence[Value]
    entry: ptx.Entry
    module: str = ""
    """All of the PTX, unless Triton made it."""
    source: str = ""
    """The CUDA source, if it is known."""


class Site:
    def __init__(self, name: str, op: Op, kernel: Kernel, text: str) -> None:
        self.op, self.dtypes = op, kernel.dtypes
        self._where = f"op {name}, cuda {write_binding(kernel.dtypes)}".strip() + " launch"
        self._text = " ".join(text.split())
        self.scope = Scope(op.signature, (each.name for each in op.scratch))
        self.slots = {each.name: each for each in (*op.signature.slots, *op.scratch)}
        self.written: set[str] = set()
        """The arrays that the kernel can write to, once its arguments have been matched."""
        self.variants: list[Stored] = []
        self.variant_codes: list[list[Code]] = []
        """For each variant. Those that differ only in speed or range share one list."""
        with self.blamed():
            self.launch = syntax.parse(text, kernel.dtypes)
            self.grid = self.sizes(self.launch.configuration[0], "grid")

    @property
    def codes(self) -> list[Code]:
        return list({id(code): code for each in self.variant_codes for code in each}.values())

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Name and quote the launch in any error."""
        try:
            yield
        except (BuildError, LoadError) as error:
            raise self.error(str(error)) from None

    def error(self, reason: str) -> BuildError:
        return BuildError(f"{self._where}: {reason}\n    {self._text}")

    def integer(self, node: ast.expr, what: str) -> str:
        found = self.scope.read(text := ast.unparse(node))
        if found.is_run or found.is_float:
            advice = "Use prod(...)" if found.is_run else "To divide integers, use // or cdiv"
            raise BuildError(f"the {what} is given {text}, which is no integer. {advice}.")
        return text

    def sizes(self, node: ast.expr, what: str) -> list[str]:
        nodes = node.elts if isinstance(node, ast.Tuple) else [node]
        if not 1 <= len(nodes) <= 3:
            raise BuildError(f"the {what} has one, two or three sizes.")
        return [*(self.integer(each, what) for each in nodes), "1", "1"][:3]

    def condition(self, conditions: Sequence[str]) -> str:
        if text := " and ".join(conditions):
            self.scope.read(text)
        return text

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Call(ast.Name(syntax.CAST), [ast.Constant(str(cast)), given], []):
                if (inner := self.value(given)).kind not in ("array", "None"):
                    raise BuildError(f"{inner.text} is no array, so it cannot be cast to {cast}.")
                return inner._replace(cast=cast if inner.kind == "array" else None)
        text = ast.unparse(node)
        if text in ("None", "True", "False"):
            return Value(text, text) if text == "None" else Value(str(int(text == "True")), "bool")
        slot = self.slots.get(text)
        if slot and slot.kind == "array":
            return Value(text, "array", self._dtype(slot))
        if slot and slot.kind == "complex":
            return Value(text, "complex")
        if text == "stream":
            raise BuildError("a kernel takes no stream: pyffiops queues it on the right one.")
        found = self.scope.read(text)
        if found.is_run:
            raise BuildError(
                f"{text} is several numbers. Pass each, as {text}[0], or prod({text})."
            )
        return Value(
            text, "bool" if found.operator in _TRUTHS else "float" if found.is_float else "int"
        )

    def _dtype(self, slot: Parameter) -> str:
        assert slot.array
        if slot.array.host or slot.array.shape_only or slot.number:
            raise BuildError(
                f"{slot.name} is {slot.annotation}, so it may have no data on the GPU."
            )
        return slot.array.dtype_in(self.dtypes)

    def is_read_only(self, name: str) -> bool:
        slot = self.slots[name]
        return slot in self.op.signature.parameters and not (slot.array and slot.array.mutable)

    def match(
        self, values: Sequence[Value], types: Sequence[Type], casts: Mapping[str, Type] = {}
    ) -> list[Stored]:
        """Say how each argument is passed. `casts` has the types that the compiler has read."""
        if len(values) != len(types):
            raise BuildError(
                f"{self.launch.name} takes {len(types)} argument{'s' * (len(types) != 1)}, but is "
                f"given {len(values)}."
            )
        passed = []
        for number, (value, wanted) in enumerate(zip(values, types, strict=True), 1):
            try:
                passed.append(self._pass(value, wanted, casts.get(value.cast or "")))
            except _Mismatch as advice:
                what = f"an array of {value.dtype}" if value.dtype else _ARTICLES[value.kind]
                raise BuildError(
                    f"{value.text} is {what}, but parameter {number} of {self.launch.name} is "
                    f"{wanted}. {advice}".strip()
                ) from None
        return passed

    def _pass(self, value: Value, wanted: Type, cast: Type | None) -> Stored:
        may_point = wanted.kind in ("pointer", "address", "word", "unknown") and wanted.size == 8
        if value.kind == "None" and may_point:
            return dict(_NULL)
        if value.kind == "array":
            return self._array(value, wanted, cast, may_point)
        return {"value": value.text, "type": _number_type(value.kind, wanted)}

    def _array(self, value: Value, wanted: Type, cast: Type | None, may_point: bool) -> Stored:
        array = self.slots[value.text].array
        assert array
        fixed, is_variadic = (
            sum(not a.is_run for a in array.axes),
            any(a.is_run for a in array.axes),
        )
        if wanted.kind == "unknown" and not is_variadic and fixed and wanted.size == 8 + 16 * fixed:
            wanted = Type(
                "view", wanted.size, value.dtype, self.is_read_only(value.text), rank=fixed
            )
        if wanted.kind in ("pointer", "view"):
            self._check_elements(value, wanted, cast)
        if not wanted.is_const and not self.is_read_only(value.text):
            self.written.add(value.text)
        passed: Stored = {"value": value.text, "multiple": wanted.alignment}
        if wanted.kind == "view" and (
            wanted.rank == fixed or (is_variadic and wanted.rank > fixed)
        ):
            return passed | {"type": "view", "rank": wanted.rank, "bytes": wanted.size}
        if not may_point:
            raise _Mismatch(
                f"It has the type {self.slots[value.text].annotation}." * bool(wanted.rank)
            )
        if array.strided:
            passed["free_strides"] = self._free_strides(value.text)
        return passed | {"type": "pointer"}

    def _check_elements(self, value: Value, wanted: Type, cast: Type | None) -> None:
        if cast:
            is_same = (cast.dtype, cast.alignment) == (wanted.dtype, wanted.alignment)
            if not (is_same or wanted.dtype == "void") or cast.is_const > wanted.is_const:
                raise _Mismatch(f"The cast gives {cast}.")
        if value.cast and wanted.kind == "pointer":
            return
        is_bytes = (value.dtype, wanted.dtype) == ("float4_e2m1fn_x2", "uint8")
        if wanted.dtype not in (value.dtype, "void") and not is_bytes:
            example = (
                f"To read its bytes as that type, write a cast, as in (const float4 *){value.text}."
            )
            raise _Mismatch(example * (wanted.kind == "pointer"))
        if not wanted.is_const and self.is_read_only(value.text):
            raise _Mismatch(
                f"If the kernel writes {value.text}, declare it Mut. If it only reads, make the "
                f"parameter const{', or write a cast' * (wanted.kind == 'pointer')}."
            )

    def _free_strides(self, name: str) -> list[int]:
        """Return the axes whose strides the kernel is told, or the signature states."""
        given = (*self.launch.arguments, *self.launch.keywords.values())
        texts = [ast.unparse(node) for whole in given for node in ast.walk(whole)]
        passed = _stride_axes(name, texts)
        equations = (each for each in self.op.signature.conditions if each.operator == "==")
        free = passed | _stride_axes(name, (e.text for each in equations for e in each.operands))
        array = self.slots[name].array
        assert array
        rank = 0 if any(axis.is_run for axis in array.axes) else len(array.axes)
        if rank > 1 and passed & {-1, rank - 1} and not free & {-2, rank - 2}:
            raise BuildError(
                f"the kernel is given the stride of {name} along axis {rank - 1} but not along "
                f"axis {rank - 2}, which could mean several layouts. Pass that stride too, or "
                f"state it, as in `where stride({name}, {rank - 2}) == 1`."
            )
        return sorted(free)

    def refuse_stores(self, values: Sequence[Value], stores: Iterable[frozenset[int]]) -> None:
        """Code without types still shows where it writes: see `ptx.Entry.stores`."""
        for numbers in stores:
            arrays = [v for i, v in enumerate(values) if i in numbers and v.kind == "array"]
            if arrays and all(self.is_read_only(v.text) and not v.cast for v in arrays):
                raise BuildError(
                    f"{self.launch.name} writes to {arrays[0].text}, which is an input. Check the "
                    "order of the arguments, or declare it Mut."
                )


class _Mismatch(Exception):
    """Its message is advice, if there is any."""


_ARTICLES = {"None": "a null pointer", "bool": "a bool", "int": "an integer", "float": "a float"}
_ARTICLES["complex"] = "a complex number"


def _stride_axes(name: str, texts: Iterable[str]) -> set[int]:
    found = (re.fullmatch(rf"stride\({name},(-?\d+)\)", "".join(text.split())) for text in texts)
    return {int(each[1]) for each in found if each and -32 <= int(each[1]) < 32}


def _number_type(kind: str, wanted: Type) -> str:
    dtype = wanted.dtype if wanted.kind == "number" else ""
    if wanted.kind == "unknown" and kind in ("float", "complex"):
        dtype = f"{kind}{8 * wanted.size}" if wanted.size > 2 else ""
    elif wanted.kind in ("word", "unknown") and kind in ("bool", "int"):
        dtype = f"int{8 * wanted.size}"
    if dtype not in DTYPES or kind == "None":
        raise _Mismatch()
    if kind == "complex" and not dtype.startswith("complex"):
        raise _Mismatch()
    if kind == "float" and not DTYPES[dtype].is_inexact:
        raise _Mismatch("Say how it rounds, with round, floor or ceil.")
    if DTYPES[dtype].is_inexact and dtype not in _FLOATS:
        raise _Mismatch("Take a float, and convert it in the kernel.")
    return dtype
