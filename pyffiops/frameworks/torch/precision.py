"""Keeps the 64 bits of a `float` output in a compiled graph.

Inductor hands such a number to its kernels as a C float. So where it meets float64, the graph is
given a tensor in its place.
"""

from __future__ import annotations

from typing import Any

import torch

from pyffiops.frameworks.torch import overlap, private

_WIDE = (torch.float64, torch.complex128)
_FILLS = {"scalar_tensor", "tensor", "as_tensor", "full", "full_like", "new_full", "fill", "fill_"}
_ARITHMETIC = {"add", "sub", "mul", "div", "truediv", "pow", "mod", "remainder", "fmod"}
_TAKE_TENSORS = (
    _ARITHMETIC
    | {f"i{name}" for name in _ARITHMETIC}
    | {"eq", "ne", "lt", "le", "gt", "ge", "where", "masked_fill", "lerp"}
    | {"clamp", "clamp_min", "clamp_max", "clip", "setitem"}
)

overlap.library.define("exact_float(Scalar value) -> Tensor", tags=[torch.Tag.cudagraph_unsafe])
_exact = torch.ops.pyffiops.exact_float.default
overlap.library.impl(
    "exact_float",
    lambda value: torch.tensor(value, dtype=torch.float64, device="cpu"),
    "CompositeExplicitAutograd",
)
torch.library.register_fake(
    _exact, lambda _: torch.empty((), dtype=torch.float64, device="cpu"), lib=overlap.library
)


def keep_floats() -> None:
    if private.dynamo_node() and not torch.compiler.is_exporting():
        finalizers = private.graph_finalizers()
        finalizers += [_rewrite_all] * (_rewrite_all not in finalizers)


def _rewrite_all(module: Any) -> None:
    """Rewrite Dynamo's finished graph, and the graphs inside it."""
    for each in module.modules():
        if isinstance(each, torch.fx.GraphModule):
            for node in list(each.graph.nodes):
                _rewrite(each.graph, node)
            each.recompile()


def _value(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def _is_number(argument: Any) -> bool:
    return isinstance(_value(argument), (int, float, torch.SymInt, torch.SymFloat))


def _is_from_data(argument: Any) -> bool:
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

    value = _value(argument)
    return isinstance(value, torch.SymFloat) and bool(free_unbacked_symbols(value))


def _rewrite(graph: Any, node: Any) -> None:
    numbers = list(filter(_is_from_data, node.all_input_nodes))
    values = map(_value, (node, *node.all_input_nodes))
    wide = [it for it in values if isinstance(it, torch.Tensor) and it.dtype in _WIDE]
    if node.op == "output" or not (numbers and wide):
        return
    name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")

    def as_tensor(number: Any) -> Any:
        return graph.call_method("to", (graph.call_function(_exact, (number,)), wide[0].device))

    def replace(change: Any) -> None:
        node.args = tuple(map(change, node.args))
        node.kwargs = {k: v if k == "alpha" else change(v) for k, v in node.kwargs.items()}

    if name in _FILLS and any(numbers[0] is it for it in (*node.args, *node.kwargs.values())):
        replace(lambda it: 0.0 if it is numbers[0] else it)
        with graph.inserting_before(node.next):
            graph.call_method("copy_", (node, as_tensor(numbers[0])))
    elif name.removesuffix("_") in _TAKE_TENSORS and not _is_from_data(node.kwargs.get("alpha")):
        # Both bounds of a clamp are numbers, or neither is.
        is_swapped = _is_number if name.startswith(("clamp", "clip")) else _is_from_data
        with graph.inserting_before(node):
            replace(lambda it: as_tensor(it) if is_swapped(it) else it)
    elif not str(getattr(node.target, "namespace", "")).startswith("pyffiops"):
        node.meta["custom"] = {**node.meta.get("custom", {}), "fallback_to_eager": True}
        private.honour_fallbacks()
