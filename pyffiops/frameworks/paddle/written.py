"""What eager autograd must know of the `Mut` tensors of a call that it records.

Their new values follow from the inputs, but have no gradient. So that asking for one is an error
and not a zero, they are marked until the call's backward pass: they require grad, through a node
that raises.
"""

from __future__ import annotations

import functools
from typing import Any

import paddle

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.arguments import Place, Values


class NotDifferentiable(paddle.autograd.PyLayer):  # type: ignore[misc]
    """A tensor that follows from `sources` and may be used, but raises if it is differentiated."""

    @staticmethod
    def forward(ctx: Any, message: str, sources: list[Any], tensor: Any) -> Any:
        ctx.message = message
        return paddle.empty([1]) if tensor is None else tensor.clone()

    @staticmethod
    def backward(ctx: Any, *given: Any) -> Any:
        raise TypeError(ctx.message)


def without_gradient(op: Op, values: Values) -> dict[Place, Any]:
    """Return the `Mut` tensors whose new values must not be differentiated."""
    parameters = op.description.signature.parameters
    written = [p for p in parameters if p.array and p.array.mutable and not p.array.no_grad]
    return {at: it for at, it in arguments.arrays(written, values) if is_inexact(it)}


def is_inexact(tensor: Any) -> bool:
    return _is_inexact(tensor.dtype)


@functools.cache
def _is_inexact(dtype: Any) -> bool:
    return any(kind in str(dtype).lower() for kind in ("float", "complex"))


def refusal(op: Op, place: Place) -> str:
    return (
        f"{op.full_name}(): the new value of {place} is being differentiated, but a Mut array has "
        f"no gradient. Use {place}.detach() after the call, or declare it NoGrad."
    )


def mark(op: Op, values: Values, sources: list[Any]) -> list[Any]:
    """Return the tensors that were marked."""
    tensors = without_gradient(op, values)
    for place, tensor in tensors.items():
        unmark(tensor)  # or calls with no backward pass would keep each other's graphs alive
        marked = NotDifferentiable.apply(refusal(op, place), sources, tensor)
        if tensor.is_contiguous():
            paddle.assign(marked, tensor)
        else:  # slower, but it keeps the strides
            tensor[...] = marked
        tensor.pyffiops_mark = tensor.grad_fn
    return list(tensors.values())


def is_marked(tensor: Any) -> bool:
    """Whether it requires grad for no other reason."""
    node = getattr(tensor, "pyffiops_mark", None)
    return bool(node and tensor.grad_fn and tensor.grad_fn.node_ptr() == node.node_ptr())


def unmark(tensor: Any) -> None:
    if is_marked(tensor):
        tensor.detach_()
        del tensor.pyffiops_mark


def may_overlap(one: Any, other: Any) -> bool:
    if not (one.is_dense() and other.is_dense() and one.size and other.size):
        return False
    (_, end), (start, _) = sorted(map(_span, (one, other)))
    return bool(start < end)


def _span(tensor: Any) -> tuple[int, int]:
    """Return the addresses of its first byte and of the one after its last."""
    start, itemsize = tensor.data_ptr(), tensor.element_size()
    reaches = [(n - 1) * s * itemsize for n, s in zip(tensor.shape, tensor.strides, strict=True)]
    below = sum(reach for reach in reaches if reach < 0)
    return start + below, start + sum(reaches) - below + itemsize
