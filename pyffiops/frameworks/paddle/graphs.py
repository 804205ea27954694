"""Reads and edits the static graph that is being built. It knows Paddle's operators by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle

from pyffiops.frameworks.paddle.written import is_inexact

_DETACH, _LAYER = "pd_op.share_data_", "pd_op.pylayer"
_KEEP_OPERANDS = (_LAYER, "py_op.", "cf.", "pd_op.shape", "builtin.shadow", "builtin.set")
"""How the names of operators start that need no copy. Those that end in `_` write their operand."""


def is_size(value: Any) -> bool:
    """Whether a graph's value stands for a Python int, such as `2 * x.shape[0]`."""

    def follows_from_shapes(value: Any) -> bool:
        maker = value.get_defining_op()
        if maker is None:
            return False
        if maker.name() in ("pd_op.shape64", "pd_op.shape", "pd_op.full", "pd_op.full_int_array"):
            return True
        sources = maker.operands_source()
        return bool(sources) and all(map(follows_from_shapes, sources))

    is_integer = not value.shape and value.dtype == paddle.int64
    return bool(is_integer and follows_from_shapes(value))


def shares_memory(value: Any) -> bool:
    """Whether it has been detached, or was made so. The graph does not order such twins' uses."""
    operators = [value.get_defining_op(), *value.all_used_ops()]
    return any(each is not None and each.name() == _DETACH for each in operators)


def read_copies(value: Any, copy: Callable[[Any], Any]) -> None:
    """Before a write, have the operators that have read the value read copies instead.

    Paddle would merge them with equal operators that follow the write, and give their gradients the
    new value. It does neither to our nodes or to static layers.
    """
    position = paddle.pir.get_current_insertion_point()
    for reader in {each.id(): each for each in value.all_used_ops()}.values():
        name, parent = reader.name(), reader.get_parent_block().parent_op
        if name.endswith("_") or name.startswith(_KEEP_OPERANDS) or parent.name() == _LAYER:
            continue
        if name in paddle.base.framework.stride_ops:  # Paddle refuses the write if it sees a view
            continue
        paddle.pir.set_insertion_point(reader)
        copied = copy(value)
        paddle.pir.set_insertion_point(position)
        for operand in reader.operands():
            if operand.source().is_same(value):
                operand.set_source(copied)


def _is_differentiable(operator: Any) -> bool:
    return any(it.is_dense_tensor_type() and not it.stop_gradient for it in operator.results())


def is_differentiated(value: Any) -> bool:
    """Whether the operator that made it, or one that has read it, passes its gradient on."""
    if value.stop_gradient:
        return False
    maker = value.get_defining_op()
    return bool(maker is not None and maker.num_operands()) or reaches_a_gradient(value, set())


def readers(value: Any) -> set[int]:
    return {operator.id() for operator in value.all_used_ops()}


def reaches_a_gradient(value: Any, earlier_readers: set[int]) -> bool:
    """Whether a later operator leads from this value to a result that is differentiable."""
    operators = value.all_used_ops()
    writes = [each for each in operators if each.name() == "pd_op.assign_out_"]
    writers = [each.operand_source(0).get_defining_op() for each in writes]
    seen = earlier_readers | {each.id() for each in writers if each and each.name() == _LAYER}
    while operators:
        operator = operators.pop()
        if operator.id() in seen or operator.name() == _DETACH:
            continue
        seen.add(operator.id())
        if _is_differentiable(operator):
            return True
        for result in operator.results():
            if not result.is_dense_tensor_type() or is_inexact(result):
                operators += result.all_used_ops()
    return False
