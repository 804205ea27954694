"""What eager autograd must know of the `Mut` tensors of a call that it records.

Their new values follow from the inputs, but have no gradient. So that asking for one is an error
and not a zero, they are marked until the call's backward pass: they require grad, through a node
that raises.
"""

from __future__ import annotations

import functools
import math
import weakref
from typing import Any

import paddle

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments, recurrence
from pyffiops.frameworks.arguments import Place, Values, markable
from pyffiops.frameworks.paddle.arrays import placement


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
    return {at: it for at, it in arguments.arrays(markable(op), values) if is_inexact(it)}


def is_inexact(tensor: Any) -> bool:
    return _is_inexact(tensor.dtype)


@functools.cache
def _is_inexact(dtype: Any) -> bool:
    return any(kind in str(dtype).lower() for kind in ("float", "complex"))


def equal(one: Any, other: Any) -> bool:
    return bool(one.shape == other.shape and one.numpy().tobytes() == other.numpy().tobytes())


def carries_gradient(op: Op, values: Values, place: Place, writer: recurrence.Mode) -> bool:
    return recurrence.carries_gradient(op, values, place, writer, _trial)


def _trial(op: Op, values: Values, name: str) -> None:
    like = placement(paddle.utils.flatten(values[name])[0])

    def run(given: Values) -> Values:
        return arguments.from_result(op, op(**{**given, "out": None, "like": like}))

    with paddle.no_grad():
        recurrence.try_out(op, values, name, run, equal)


def carried(op: Op, values: Values) -> tuple[str, Any] | None:
    """If the outputs of a coming call will follow from a marked tensor, return a refusal and it."""
    if markable(op) and op.description.signature.outputs and paddle.is_grad_enabled():
        for place, tensor in without_gradient(op, values).items():
            if is_marked(tensor) and carries_gradient(op, values, place, tensor.pyffiops_origin[0]):
                return recurrence.refusal(tensor.pyffiops_origin), tensor
    return None


def follow(op: Op, outputs: Values, refusal: str, marked: Any) -> Values:
    """Return the outputs, of which none can then be differentiated."""

    def guard(output: Any) -> Any:
        sources = [it for it in (output, marked) if not it.stop_gradient]
        return NotDifferentiable.apply(refusal, sources, output) if is_inexact(output) else output

    return arguments.map_arrays(op.description.signature.outputs, outputs, guard)


def mark(op: Op, values: Values, sources: list[Any]) -> list[Any]:
    """Return the tensors that were marked."""
    tensors = without_gradient(op, values)
    for place, tensor in tensors.items():
        mark_one(tensor, (recurrence.mode_of(op, values), place), sources)
    return list(tensors.values())


def mark_one(tensor: Any, origin: recurrence.Origin, sources: list[Any]) -> None:
    unmark(tensor)  # or calls with no backward pass would keep each other's graphs alive
    marked = NotDifferentiable.apply(recurrence.refusal(origin), sources, tensor)
    if tensor.is_contiguous():
        paddle.assign(marked, tensor)
    else:  # slower, but it keeps the strides
        tensor[...] = marked
    tensor.pyffiops_mark, tensor.pyffiops_origin = tensor.grad_fn, origin
    tensor.__deepcopy__ = functools.partial(_deep_copy, weakref.ref(tensor))


def _deep_copy(reference: Any, _memo: Any) -> Any:
    """Paddle copies only a leaf."""
    copied = reference().detach().clone()
    copied.persistable = reference().persistable
    return copied


def is_marked(tensor: Any) -> bool:
    """Whether it requires grad for no other reason, even if Paddle has since changed it."""
    mark = getattr(tensor, "pyffiops_mark", None)
    if not (mark and tensor.grad_fn):
        return False
    pending, seen = [tensor.grad_fn], {mark.node_ptr()}
    while pending:
        if (node := pending.pop()).node_ptr() not in seen:
            seen.add(node.node_ptr())
            if not (earlier := [it for it in node.next_functions if it is not None]):
                return False
            pending += earlier
    return True


def unmark(tensor: Any) -> None:
    if is_marked(tensor):
        tensor.detach_()
        del tensor.pyffiops_mark, tensor.pyffiops_origin, tensor.__deepcopy__


def may_overlap(one: Any, other: Any) -> bool:
    if not (one.is_dense() and other.is_dense()) or 0 in one.shape or 0 in other.shape:
        return False
    (_, end), (start, _) = sorted(map(_span, (one, other)))
    return bool(start < end)


def _span(tensor: Any) -> tuple[int, int]:
    """Return the addresses of its first byte and of the one after its last."""
    start, itemsize = tensor.data_ptr(), tensor.element_size()
    if tensor.is_contiguous():
        return start, start + math.prod(tensor.shape) * itemsize
    reaches = [(n - 1) * s * itemsize for n, s in zip(tensor.shape, tensor.strides, strict=True)]
    below = sum(reach for reach in reaches if reach < 0)
    return start + below, start + sum(reaches) - below + itemsize
