"""Has an ONNX model refuse the sizes at which its ops' constant arguments may be wrong.

An argument such as `batch > 1`, or a choice made with it, is stored as the example had it. Tracing
notes the conditions under which that holds, but the exporter drops them.
"""

from __future__ import annotations

import functools
from typing import Any

import onnx_ir as ir
import sympy  # type: ignore[import-untyped]
import torch

from pyffiops.frameworks.torch.onnx_operands import Operands

_FOLDS = {"Add": "Add", "Mul": "Mul", "Max": "Max", "Min": "Min", "And": "And", "Or": "Or"}
_FOLDS |= {"Mod": "Mod", "PythonMod": "Mod", "Equality": "Equal"}
_FOLDS |= {"StrictLessThan": "Less", "LessThan": "LessOrEqual"}
_FOLDS |= {"StrictGreaterThan": "Greater", "GreaterThan": "GreaterOrEqual"}
"""sympy's classes by name, each with the ONNX operator that joins its arguments."""


class _UntranslatableError(Exception):
    pass


def check_before(nodes: list[Any], graph: Any, program: Any, opset: int) -> None:
    """Give each node with constant arguments an ignored input, which fails at other sizes."""
    nodes = [it for it in nodes if any(not name.startswith("_") for name in it.attributes)]
    examples = {it.name: it.meta.get("val") for it in program.graph.find_nodes(op="placeholder")}
    axes = [
        (size, value, axis)
        for value in graph.inputs
        for example in [examples.get(value.name)]
        for axis, size in enumerate(example.shape if torch.is_tensor(example) else [example])
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    ]
    if not (nodes and axes):
        return
    steps: list[Any] = []
    sizes = _Sizes(Operands({}, steps), axes, examples)
    has_choice = any(node.meta.get("pyffiops.has_choice") for node in nodes)
    passed = [sizes.require(it) for it in _conditions(axes[0][0].node.shape_env, sizes, has_choice)]
    if not passed:
        return
    checked = functools.reduce(functools.partial(sizes.operands.apply, "Add"), passed)
    checked.dtype = ir.DataType.FLOAT
    for step in steps:
        step.version = graph.opset_imports.setdefault("", opset)
    graph.insert_before(graph[0], steps)
    for node in nodes:
        node.resize_inputs(len(node.inputs) + 1)
        node.replace_input_with(len(node.inputs) - 1, checked)
        names = f"{node.attributes['_inputs'].value} _".lstrip()
        node.attributes["_inputs"] = ir.AttrString("_inputs", names)


def _conditions(shapes: Any, sizes: _Sizes, has_choice: bool) -> list[Any]:
    """Return what tracing assumed of the inputs' sizes.

    `torch.export` assumes that every size is at least 2, whether or not anything depends on that.
    Such a bound counts only where an op has an argument that a comparison would give.
    """
    assertions = [each for group in shapes.deferred_runtime_asserts.values() for each in group]
    found = [each.expr for each in (*shapes.guards, *assertions)]
    for symbol in sorted(sizes.symbols, key=str):
        span = shapes.var_to_range[symbol]
        if span.lower > (0 if has_choice else 2):
            found.append(sympy.Ge(symbol, span.lower, evaluate=False))
        if isinstance(span.upper, sympy.Integer):
            found.append(sympy.Le(symbol, span.upper, evaluate=False))
    found = [shapes.replace(it) if it.free_symbols - sizes.symbols else it for it in found]
    return [
        it for it in dict.fromkeys(found) if it.free_symbols and it.free_symbols <= sizes.symbols
    ]


class _Sizes:
    """Computes expressions of the symbols in the shapes of a model's inputs."""

    def __init__(self, operands: Operands, axes: list[Any], examples: dict[str, Any]) -> None:
        self.operands, self._axes, self._examples = operands, axes, examples
        self.symbols = {it for size, _, _ in axes for it in size.node.expr.free_symbols}

    def require(self, condition: Any) -> Any:
        """Return a value that cannot be computed unless the condition holds."""
        apply, text = self.operands.apply, str(condition)
        try:
            holds = self._value(condition)
        except _UntranslatableError:  # then only the example's sizes are known to be right
            used = [
                it for it in self._axes if it[0].node.expr.free_symbols & condition.free_symbols
            ]
            same = [apply("Equal", self._read(*at), self._value(it.node.hint)) for it, *at in used]
            holds = functools.reduce(functools.partial(apply, "And"), same)
            text = f"the example's sizes, because of {text}"
        # Optimizers would drop a Reshape that can only fail or do nothing.
        result = apply("ConstantOfShape", apply("Where", holds, self._value(1), self._value(-1)))
        result.producer().name = f"pyffiops: the model was exported only for {text}"
        return result

    def _read(self, value: Any, axis: int) -> Any:
        if not torch.is_tensor(self._examples[value.name]):
            return self.operands.apply("Reshape", value, self._value(1))
        return self.operands.apply("Shape", value, start=axis, end=axis + 1)

    def _value(self, expression: Any) -> Any:
        apply, kind = self.operands.apply, type(expression).__name__
        if isinstance(expression, (int, sympy.Integer)):
            return self.operands.constant(torch.tensor([int(expression)]))
        for size, value, axis in self._axes:
            if size.node.expr == expression:
                return self._read(value, axis)
        if kind == "Pow" and isinstance(expression.exp, sympy.Integer) and expression.exp > 0:
            factors = [self._value(expression.base)] * int(expression.exp)
            return functools.reduce(functools.partial(apply, "Mul"), factors)
        if kind not in (*_FOLDS, "Unequality", "Not", "FloorDiv", "CleanDiv"):
            raise _UntranslatableError
        parts = [self._value(it) for it in expression.args]
        if kind in _FOLDS:
            return functools.reduce(functools.partial(apply, _FOLDS[kind]), parts)
        if kind in ("Not", "Unequality"):
            return apply("Not", parts[0] if kind == "Not" else apply("Equal", *parts))
        return apply("Div", apply("Sub", parts[0], apply("Mod", *parts)), parts[1])
