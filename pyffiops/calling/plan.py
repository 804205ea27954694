"""Lays a signature out as the tables of pyffiops/native/call/plan.h."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from pyffiops.dtypes import DEVICES, DTYPES
from pyffiops.signature import Expr, Parameter, Signature

if TYPE_CHECKING:
    from pyffiops.loading.description import OpDescription

ACTIONS = (
    *("const", "axis", "count", "_", "run", "item run", "...", "empty", "join", "drop", "slice"),
    *("broadcast", "prod", "len", "index", "+", "-", "*", "//", "%", "cdiv", "min", "max"),
    *("==", "!=", "<", "<=", ">", ">="),
)
KINDS = {
    "array": 1,
    "int": 2,
    "float": 3,
    "bool": 4,
    "str": 5,
    "list[array]": 6,
    "list[int]": 7,
    "list[float]": 8,
    "list[str]": 9,
    "type": 100,
}


def make(prefix: str, op: OpDescription, code: dict[int, int], result: Any) -> tuple[Any, ...]:
    """Return what `plan_read` takes. `code` has the function of each record."""
    signature = op.signature
    tables = _Tables(signature)
    parameters = [tables.parameter(p, is_output=False) for p in signature.parameters]
    parameters += [tables.parameter(output, is_output=True) for output in signature.outputs]
    conditions = tuple(map(tables.condition, signature.conditions))
    kernels = tuple(
        (DEVICES[k.device], code[k.record], bytes(DTYPES[d].code for d in k.dtypes.values()))
        for k in op.kernels
    )
    return (
        prefix,
        result,
        sum(not parameter.keyword_only for parameter in signature.parameters),
        len(signature.outputs),
        len(signature.variables),
        0 if op.shape_record is None else code[op.shape_record],
        tuple(parameters),
        tuple(tables.nodes),
        tuple(tables.axes),
        conditions,
        kernels,
        tuple(None if is_run else name for name, is_run in tables.names),
    )


class _Tables:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.numbers = {p.name: number for number, p in enumerate(signature.parameters)}
        self.item_runs, self.leaders = dict(signature.item_runs), dict(signature.leaders)
        self.nodes: list[tuple[int, int, int, bool, int]] = []
        self.axes: list[tuple[int, int, int]] = []
        self.names: dict[tuple[str, bool], int] = {}

    def parameter(self, parameter: Parameter, *, is_output: bool) -> tuple[Any, ...]:
        array, name, kind = parameter.array, parameter.name, parameter.kind
        axes = array.axes if array else ()
        rows = [self._axis(axis) for axis in axes]
        self.axes += rows
        variable = array.dtype if array and array.is_generic else parameter.variable
        has_checks = any(
            row[1] < 0 and a.operator != "..." for row, a in zip(rows, axes, strict=True)
        )
        return (
            sys.intern(name),
            KINDS[kind],
            DTYPES[array.dtype].code if array and not variable else 0,
            self.signature.variables.index(variable) if variable else -1,
            is_output or bool(array and array.mutable),
            bool(array and array.strided),
            bool(array and array.optional),
            len(self.axes) - len(axes),
            len(axes),
            next((position for position, axis in enumerate(axes) if axis.is_run), -1),
            has_checks and not is_output,
            self.numbers[self.leaders[name]] if name in self.leaders else -1,
            self._name(name, kind != "int") if kind in ("int", "list[int]") else -1,
            *([parameter.default] if parameter.has_default else []),
        )

    def condition(self, condition: Expr) -> tuple[int, int]:
        lists = (self.item_runs[n.value] for n in condition.leaves() if n.value in self.item_runs)
        return self._node(condition), next((self.numbers[name] for name in lists), -1)

    def _name(self, name: str, is_run: bool) -> int:
        return self.names.setdefault((name, is_run), len(self.names))

    def _axis(self, axis: Expr) -> tuple[int, int, int]:
        if axis.operator == "run" and axis.value not in self.item_runs:
            return self._node(axis), self._name(axis.value, True), 1
        name, factor = axis.binder() or (None, 1)
        return self._node(axis), self._name(name, False) if name else -1, factor

    def _add(self, action: str, left: int, right: int, is_run: bool, value: int = 0) -> int:
        self.nodes.append((ACTIONS.index(action), left, right, is_run, value))
        return len(self.nodes) - 1

    def _join(self, items: tuple[Expr, ...]) -> int:
        """Join halves, so that a long tuple cannot make the evaluator recurse deeply."""
        if not items:
            return self._add("empty", -1, -1, True)
        half = len(items) // 2
        right = self._join(items[half:]) if half else self._node(items[0])
        return self._add("join", self._join(items[:half]), right, True)

    def _node(self, expression: Expr) -> int:
        action, operands, value = expression.operator, expression.operands, expression.value
        if action == "tuple":
            return self._join(operands)
        if action == "slice":
            return self._add(action, self._node(operands[0]), self._join(operands[1:]), True)
        if action == "run" and value in self.item_runs:
            action, value = "item run", self.numbers[self.item_runs[value]]
        elif action in ("axis", "run"):
            value = self._name(value, action == "run")
        elif action == "count":
            value = self.numbers[value]
        left, right = (*map(self._node, operands), -1, -1)[:2]
        return self._add(action, left, right, expression.is_run, value or 0)
