"""Writes the nodes of ops for `torch.onnx.export`.

The exporter's table of translations can give neither lists nor absent outputs, and shows numbers
only after it has rounded them. So this takes over the step that translates one node of the graph.
"""

from __future__ import annotations

import itertools
import operator
from typing import Any, NamedTuple

import onnx_ir as ir
import torch
from torch.fx import Node

from pyffiops.arrays import dtype_names
from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments, onnx_nodes
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.torch import onnx_sizes, overlap, private, schema
from pyffiops.frameworks.torch.onnx_operands import (
    ALIASES,
    Operands,
    dtype_of,
    is_drawn_for,
    is_tensor,
)
from pyffiops.signature import Parameter, compatibility

aten = torch.ops.aten

_VIEWS = (aten.view.default, aten.reshape.default, *ALIASES)
_STATED = ("complex64", "complex128", "float16")
"""The dtypes that a node spells out. It then refuses a float16 that a runtime has widened."""

_draws = itertools.count()


class _Operator(NamedTuple):
    op: Op
    is_functional: bool


class _Results(list[Any]):
    """What an op's operator returns, or a list in that. An absent output is None."""


_operators: dict[Any, _Operator] = {}


def expect(op: Op, overload: Any, functional: Any) -> None:
    """Learn of an operator in the graph that is being exported, and of its functional twin."""
    _operators[overload] = _Operator(op, False)
    if functional is not None:
        _operators[functional] = _Operator(op, True)


def _translate_program(program: Any, **options: Any) -> Any:
    """The exporter knows nothing of the tokens that keep random ops in order."""
    if program.graph_signature.input_tokens:
        program = private.remove_effect_tokens(program)
    translated = _translate_program_for_torch(program, **options)
    graph = translated.model.graph
    if nodes := [it for it in graph.all_nodes() if it.domain.startswith(onnx_nodes.domain(""))]:
        _state_fixed_sizes(graph.inputs, program.range_constraints)
        onnx_sizes.check_before(nodes, graph, program, options["registry"].opset_version)
    return translated


def _state_fixed_sizes(inputs: Any, ranges: dict[Any, Any]) -> None:
    """The exporter leaves an axis free even if tracing has fixed its size. See `constants.py`."""
    fixed = {str(size): str(span.lower) for size, span in ranges.items() if span.is_singleton()}
    for value in inputs:
        for axis, size in enumerate(value.shape or ()):
            if (text := fixed.get(str(size), str(size))).isdigit():
                value.shape = ir.Shape([*value.shape[:axis], int(text), *value.shape[axis + 1 :]])


def _translate(model: Any, node: Node, values: dict[str, Any], **options: Any) -> None:
    source: Any = node.args[0] if node.args else None
    if found := _operators.get(node.target):
        values[node.name] = _Writer(found, node, Operands(values, options["graph_like"])).write()
    elif node.target is operator.getitem and isinstance(values[source.name], _Results):
        values[node.name] = values[source.name][node.args[1]]
    elif node.target is aten.view.dtype and _only_renames_bytes(node):
        values[node.name] = values[source.name]
    elif str(node.target) == "pyffiops.require_disjoint_views.default":
        _require_disjoint(*node.args)
    else:
        _translate_for_torch(model, node, values, **options)
        if node.target in _VIEWS and _only_renames_bytes(source):
            values[node.name].dtype = values[source.name].dtype


def _require_disjoint(op_name: Any, labels: Any, views: Any) -> None:
    """ONNX's values share no memory, so only the example can show that written views overlap."""
    examples = [view.meta["val"] for view in views]
    layouts = [(list(it.shape), it.stride(), it.storage_offset()) for it in examples]
    sizes = private.pytree.tree_map_only(torch.SymInt, lambda size: size.node.hint, layouts)
    if None not in private.pytree.tree_leaves(sizes):
        memory = torch.empty(2**48, dtype=torch.uint8, device="meta")
        stand_ins = [
            memory.view(it.dtype).as_strided(*s) for it, s in zip(examples, sizes, strict=True)
        ]
        overlap.require_disjoint(op_name, labels, stand_ins)


def _only_renames_bytes(node: Node) -> bool:
    """Whether it views a tensor as another dtype for ops alone, whose nodes can say so instead."""
    source: Any = node.args[0] if node.args else None
    if node.target in _VIEWS:
        return _only_renames_bytes(source)
    if node.target is not aten.view.dtype:
        return False
    dtypes = node.meta["val"].dtype, source.meta["val"].dtype
    is_alike = dtypes[0].itemsize == dtypes[1].itemsize and not any(d.is_complex for d in dtypes)
    return is_alike and _feeds_only_ops(node)


def _feeds_only_ops(node: Node) -> bool:
    return all(
        user.target in _operators or (user.target in _VIEWS and _feeds_only_ops(user))
        for user in node.users
    )


class _Writer:
    """Writes one call, in the form that docs/abi.md describes."""

    def __init__(self, found: _Operator, node: Node, operands: Operands) -> None:
        self.op, self.is_functional = found
        self.node, self.operands = node, operands
        self.inputs: list[tuple[str, Any]] = []
        self.outputs: list[tuple[str, Any]] = []
        self.absent: list[str] = []
        self.attributes: dict[str, int | str | list[int]] = {}

    def write(self) -> Any:
        description = self.op.description
        try:
            if reason := onnx_nodes.refusal(description):
                raise TypeError(f"{reason}.")
            given = schema.read(self.op, self.node.args, dict(self.node.kwargs))
            for parameter in description.signature.parameters:
                self._argument(parameter, given[parameter.name])
            results = self._results(given)
        except TypeError as error:
            raise TypeError(f"{self.op.full_name}() cannot be exported to ONNX: {error}") from None
        self._keep_float16()
        self.attributes |= {
            "_format": onnx_nodes.FORMAT,
            "_key": compatibility.key(description.signature),
            "_signature": description.declaration,
            "_inputs": " ".join(name for name, _ in self.inputs),
            "_outputs": " ".join(name for name, _ in self.outputs),
            "_absent": " ".join(self.absent),
        }
        if "random" in description.traits or set(arguments.seeds(description.signature)) & {
            *self.absent
        }:
            self.attributes["_draw"] = next(_draws)  # or the optimizer merges calls that look alike
        node = ir.Node(
            onnx_nodes.domain(self.op.library.__name__),
            self.op.__name__,
            [value for _, value in self.inputs],
            [_attribute(*pair) for pair in self.attributes.items()],
            outputs=[value for _, value in self.outputs],
            version=1,
            name=f"node_{self.node.name}",
        )
        node.meta["pyffiops.has_choice"] = any(
            p.name in self.attributes and (p.number or p.item_kind) in ("bool", "str", "type")
            for p in description.signature.parameters
        )
        self.operands.graph.append(node)
        return results

    def _argument(self, parameter: Parameter, value: Any) -> None:
        name, items = parameter.name, value if parameter.is_list else [value]
        is_number = self.node.kwargs.get(schema.number_keyword(parameter)) is not None
        if value is None or (parameter.array and parameter.array.seed and is_drawn_for(value)):
            self.absent.append(name)
        elif parameter.array and items and is_tensor(items[0]) and not is_number:
            self.inputs += [self._array(name, item) for item in items]
        elif any(isinstance(item, Node) for item in items):
            label = f"{name}:number" if parameter.number else name
            self.inputs.append((label, self.operands.numbers(parameter, items)))
        else:
            self.attributes[name] = onnx_nodes.attribute(parameter, value)

    def _array(self, name: str, node: Node) -> tuple[str, Any]:
        tensor, dtype = self.operands.tensor(node), dtype_of(node)
        if tensor.dtype not in onnx_nodes.ELEMENT_TYPES.values():
            raise TypeError(f"{name} is {dtype}, which onnxruntime gives no custom operator.")
        is_plain = onnx_nodes.ELEMENT_TYPES.get(dtype) == tensor.dtype and dtype not in _STATED
        return name if is_plain else f"{name}:{dtype}", tensor

    def _keep_float16(self) -> None:
        """onnxruntime may make a node float32 if its first input and output are float16."""
        firsts = [ports[0][1].dtype for ports in (self.inputs, self.outputs) if ports]
        if firsts == [ir.DataType.FLOAT16] * 2:
            self.inputs.insert(0, ("_", self.operands.constant(torch.zeros((), dtype=torch.int8))))

    def _results(self, given: Values) -> Any:
        signature, example = self.op.description.signature, self.node.meta["val"]
        written = [
            place.name
            for place, _ in arguments.arrays(
                filter(arguments.is_mutable, signature.parameters), given
            )
        ]
        if written and not self.is_functional:
            raise TypeError("it writes in place here. Export the model, not a decomposed program.")
        count = len(signature.outputs) + self.is_functional
        examples = example if count > 1 else [example]
        results = _Results()
        for output, each in zip(signature.outputs, examples, strict=False):
            if each is None:
                self.absent.append(output.name)
                results.append(None)
            elif output.is_list:
                results.append(_Results(self._output(output.name, item) for item in each))
            else:
                results.append(self._output(output.name, each))
        if self.is_functional:
            results.append(_Results(map(self._output, written, examples[-1])))
        if not self.outputs:
            raise TypeError("this call gives no result, so ONNX's optimizers would drop it.")
        return results if count > 1 else results[0]

    def _output(self, name: str, example: torch.Tensor) -> Any:
        dtype = dtype_names.name_of(example.dtype)
        if dtype not in onnx_nodes.ELEMENT_TYPES:
            raise TypeError(f"{name} is {dtype}, which onnxruntime gives no custom operator.")
        sizes = [size if isinstance(size, int) else str(size) for size in example.shape]
        value = ir.Value(
            name=f"{self.node.name}__{len(self.outputs)}",
            type=ir.TensorType(ir.DataType(onnx_nodes.ELEMENT_TYPES[dtype])),
            shape=ir.Shape(sizes + [2] * example.is_complex()),
        )
        self.outputs.append((name, value))
        return value


def _attribute(name: str, value: int | str | list[int]) -> Any:
    if isinstance(value, list):
        return ir.AttrInt64s(name, value)
    return ir.AttrString(name, value) if isinstance(value, str) else ir.AttrInt64(name, value)


_translate_for_torch = private.translate_onnx_node
_translate_program_for_torch = private.translate_onnx_program
setattr(private.onnx_exporter, _translate_for_torch.__name__, _translate)
setattr(private.onnx_exporter, _translate_program_for_torch.__name__, _translate_program)
