"""The inputs of ops' ONNX nodes, with numbers as exact as Python has them.

The exporter takes every Python float for a float32, whether it is a constant or is computed.
"""

from __future__ import annotations

import operator
from typing import Any

import onnx_ir as ir
import torch
from torch.fx import Node

from pyffiops.arrays import dtype_names
from pyffiops.frameworks import onnx_nodes
from pyffiops.frameworks.torch import randomness
from pyffiops.signature import Parameter

aten = torch.ops.aten

ALIASES = (aten.detach.default, aten.alias.default, aten.clone.default)
_ITEMS = (aten.item.default, aten._local_scalar_dense.default)
_ARITHMETIC = {
    operator.add: "Add",
    operator.sub: "Sub",
    operator.mul: "Mul",
    operator.truediv: "Div",
    operator.pow: "Pow",
    operator.neg: "Neg",
    operator.abs: "Abs",
    torch.sym_float: "Identity",
    torch.sym_min: "Min",
    torch.sym_max: "Max",
    torch.sym_sqrt: "Sqrt",
}
_ROUNDING_STEPS: dict[Any, str] = {
    aten.abs.default: "Abs",
    aten.log.default: "Log",
    aten.mul.Tensor: "Mul",
    aten.sub.Tensor: "Sub",
    aten.div.Tensor: "Div",
    aten.round.default: "Round",
    aten.clamp.default: "Clip",
    aten.clamp.Tensor: "Clip",
    aten.pow.Scalar: "Pow",
}
"""The operators with which `operands.py` rounds a number to a float16."""
_FILLS = {aten.full.default: 1, aten.scalar_tensor.default: 0}
"""Each operator that makes a tensor of a number, with the place of that among its arguments."""


def dtype_of(node: Node) -> str:
    return dtype_names.name_of(node.meta["val"].dtype) or str(node.meta["val"].dtype)


def is_tensor(value: Any) -> bool:
    return isinstance(value, Node) and isinstance(value.meta["val"], torch.Tensor)


def is_drawn_for(seed: Node) -> bool:
    """Whether a seed is drawn for one call alone. ONNX would draw only its top 24 bits."""
    source: Any = seed.args[0] if seed.args else None
    if seed.target in ALIASES:
        return len(seed.users) == 1 and is_drawn_for(source)
    is_draw = seed.target is aten.randint.low and seed.args[:2] == (0, randomness.SEED_LIMIT)
    return is_draw and len(seed.users) == 1


class Operands:
    """Finds or makes the ONNX values for the nodes of torch's graph."""

    def __init__(self, values: dict[str, Any], graph: Any) -> None:
        self.values, self.graph = values, graph
        self._remade: dict[Node, Any] = {}

    def tensor(self, node: Node) -> Any:
        """A number that stands for an array has become a tensor, which is made again here."""
        return self._from_number(node) or self.values[node.name]

    def numbers(self, parameter: Parameter, items: list[Any]) -> Any:
        """Return the input for an attribute that the graph computes, in whole or in part."""
        kind = parameter.number or parameter.item_kind
        if kind not in ("int", "bool", "float"):
            raise TypeError(f"{parameter.name} must be a constant.")
        scalars = [self._number(item, "float64" if kind == "float" else "int64") for item in items]
        if not parameter.is_list:
            return scalars[0]
        shape = self.constant(torch.tensor([1]))
        return self.apply("Concat", *(self.apply("Reshape", it, shape) for it in scalars), axis=0)

    def _from_number(self, node: Any) -> Any:
        example = node.meta["val"]
        if [str(size) for size in example.shape] not in ([], ["1"]):  # comparing would add a guard
            return None
        source = node.args[0] if node.args else None
        if node.target in ALIASES:
            return self._from_number(source)
        if node.target is aten._to_copy.default and _has_range_check(source):
            raise TypeError(
                f"a computed int stands for an array of {dtype_of(node)}, and ONNX cannot check "
                "that it is in range. Pass a tensor."
            )
        if node.target is aten._to_copy.default and not example.is_complex():
            exact = self._from_number(source)
            return exact and self._cast(exact, dtype_of(node))
        if node.target is aten.mul.Tensor and _is_one(source) and example.dtype == torch.float64:
            factor: Any = node.args[1]
            return (
                self._from_number(factor) if is_tensor(factor) else self._number(factor, "float64")
            )
        if node.target in _ROUNDING_STEPS and example.dtype == torch.float64 and not node.kwargs:
            return self._step(node)
        if node.target not in _FILLS:
            return None
        number = node.args[_FILLS[node.target]]
        if not isinstance(number, Node):
            return self.constant(torch.full(example.shape, number, dtype=example.dtype))
        if example.shape or not isinstance(number.meta["val"], torch.SymFloat):
            return None
        return self._cast(self._number(number, "float64"), dtype_of(node))

    def _step(self, node: Node) -> Any:
        """Return None unless each tensor that it takes was a number."""
        tensors = node.all_input_nodes
        if None in node.args or not all(
            is_tensor(it) and dtype_of(it) == "float64" for it in tensors
        ):
            return None
        for each in tensors:
            if each not in self._remade:
                self._remade[each] = self._from_number(each)
            if self._remade[each] is None:
                return None
        inputs = [
            self._remade[it] if isinstance(it, Node) else self._number(it, "float64")
            for it in node.args
        ]
        result = self.apply(_ROUNDING_STEPS[node.target], *inputs)
        result.dtype = ir.DataType.DOUBLE
        return result

    def _number(self, number: Any, dtype: str) -> Any:
        if not isinstance(number, Node):
            return self.constant(torch.tensor(number, dtype=getattr(torch, dtype)))
        source: Any = number.args[0] if number.args else None
        if is_tensor(number):
            return self._scalar(self.tensor(number), dtype)
        if number.target in _ITEMS:
            return self._scalar(self.tensor(source), dtype)
        if not isinstance(number.meta["val"], (torch.SymFloat, float)):
            return self._scalar(self.values[number.name], dtype)
        if number.target not in _ARITHMETIC:
            raise TypeError(
                f"a float argument comes from {getattr(number.target, '__name__', number.target)}, "
                "which would be worked out in float32. Compute it with float64 tensors, and pass "
                "their .item()."
            )
        return self.apply(
            _ARITHMETIC[number.target], *(self._number(it, dtype) for it in number.args)
        )

    def _scalar(self, value: Any, dtype: str) -> Any:
        no_axes = self.constant(torch.zeros(0, dtype=torch.int64))
        return self._cast(self.apply("Reshape", value, no_axes), dtype)

    def _cast(self, value: Any, dtype: str) -> Any:
        code = onnx_nodes.ELEMENT_TYPES[dtype]
        result = self.apply("Cast", value, to=code)
        result.dtype = ir.DataType(code)
        return result

    def constant(self, tensor: torch.Tensor) -> Any:
        stored = ir.tensor(torch.view_as_real(tensor) if tensor.is_complex() else tensor)
        result = self.apply("Constant", value=stored)
        result.dtype, result.shape = stored.dtype, stored.shape
        return result

    def apply(self, name: str, *inputs: Any, **attributes: Any) -> Any:
        node = ir.node(name, inputs, attributes)
        self.graph.append(node)
        return node.outputs[0]


def _has_range_check(node: Any) -> bool:
    """Whether it is a computed int that `operands.py` checks. The exporter drops the assertion."""
    is_computed = node.target is aten.full.default and isinstance(node.args[1], Node)
    return is_computed and node.meta["val"].dtype == torch.int64 and len(node.users) > 1


def _is_one(node: Any) -> bool:
    fill: Any = node.args[1] if getattr(node, "target", None) is aten.full.default else None
    is_one = getattr(node, "target", None) is aten.ones.default or fill == 1
    return is_one and not node.meta["val"].shape
