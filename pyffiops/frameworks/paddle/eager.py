"""Runs an op on Paddle's tensors, and records it in autograd if one of them requires grad."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import paddle

from pyffiops.calling.op import Op
from pyffiops.frameworks import gradients, saving
from pyffiops.frameworks.arguments import Values, arrays, from_result, is_mutable, markable, mutated
from pyffiops.frameworks.gradients import Derivative
from pyffiops.frameworks.paddle import written
from pyffiops.frameworks.paddle.arrays import placement
from pyffiops.frameworks.tape import RecordedCall

_FIX = "Make the call under paddle.no_grad(), or pass a detached tensor."


def gradient_for(op: Op, values: Values) -> Derivative | None:
    """Return the op's gradient if this call needs it. Raise if there is none for some input."""
    gradient = None
    if paddle.is_grad_enabled():
        for place, tensor in arrays(op.description.signature.parameters, values):
            if not tensor.stop_gradient:
                if _writes(op) and written.is_marked(tensor) and str(place) in mutated(op, values):
                    continue  # such as running statistics, in a layer that is called twice
                found = gradients.require_gradient(op, place, "requires grad", _FIX, values)
                gradient = found or gradient
    return gradient


def run(op: Op, values: Values) -> Values:
    """Return the outputs. `values` may also hold `out` and `like`."""
    gradient = gradient_for(op, values)
    if _writes(op) and (carried := written.carried(op, values)):
        return written.follow(op, _run(op, gradient, values), *carried)
    return _run(op, gradient, values)


def _run(op: Op, gradient: Derivative | None, values: Values) -> Values:
    if gradient is None:
        with paddle.no_grad():
            return compute(op, values)
    if _writes(op):
        values = saving.copy_overwritten(op, gradient, values, written.may_overlap, paddle.clone)
    inputs = {
        place: tensor
        for place, tensor in arrays(op.description.signature.parameters, values)
        if not tensor.stop_gradient and place.name in gradient.inputs
    }
    record = RecordedCall(op, gradient, values, list(inputs), run)
    # As one list: with separate tensors, `paddle.grad` fails unless it is asked for all of them.
    tensors, links = list(inputs.values()), []
    if gradient.no_second_derivative and not all(gradient.keeps(place.name) for place in inputs):
        # A second derivative must lead back to the inputs to be an error, and not a silent zero.
        links = [written.NotDifferentiable.apply(gradient.no_second_derivative, tensors, None)]
    if not markable(op):
        return record.named(_layer(op).apply((record, links, ()), tensors))
    marked = written.mark(op, values, tensors)
    try:
        results = _layer(op).apply((record, links, list(map(weakref.ref, marked))), tensors)
    except BaseException:
        for tensor in marked:
            written.unmark(tensor)
        raise
    return record.named(results)


@functools.cache
def _writes(op: Op) -> bool:
    return any(map(is_mutable, op.description.signature.parameters))


def compute(op: Op, values: Values) -> Values:
    like = values.get("like")
    if like is None:
        like = next((it for _, it in arrays(op.description.signature.parameters, values)), None)
    like = placement(paddle.empty([0]) if like is None else like)
    return from_result(op, op(**{**values, "like": like}))


def broadcasts(record: RecordedCall) -> bool:
    """Whether the gradient op may return a gradient that is larger than its input."""
    return record.op.description.is_elementwise or record.gradient.op.description.is_elementwise


@functools.cache
def _layer(op: Op) -> Any:
    members = {"forward": staticmethod(_forward), "backward": staticmethod(_backward)}
    return type(op.__name__, (paddle.autograd.PyLayer,), members)


def _forward(ctx: Any, call: tuple[RecordedCall, Any, Any], inputs: list[Any]) -> tuple[Any, ...]:
    ctx.record, ctx.links, ctx.marked = record, _, _ = call
    results, saved, constants = record.record(compute(record.op, record.values), _stand_in)
    if record.gradient.no_second_derivative:  # Paddle never frees an output that its own node saves
        saved = [it.detach() if any(it is result for result in results) else it for it in saved]
    ctx.layouts = [(it.shape, it.dtype, it.place) for it in results]
    ctx.shapes = [it.shape for it in inputs] if broadcasts(record) else None
    ctx.versions = [tensor.inplace_version for tensor in saved]  # a PyLayer does not check them
    ctx.save_for_backward(*saved)
    ctx.set_materialize_grads(False)
    if constants:
        ctx.mark_non_differentiable(*constants)
    return tuple(results)


def _stand_in(tensor: Any) -> Any:
    shape, dtype, place = tensor.shape, tensor.dtype, tensor.place
    return lambda: paddle.empty(shape, dtype, device=place)


def _backward(ctx: Any, *given: Any) -> tuple[list[Any]]:
    def cotangent(index: int) -> Any:
        if given[index] is None:
            shape, dtype, place = ctx.layouts[index]
            return paddle.zeros(shape, dtype, device=place)
        return given[index]

    def backward(*, is_last: bool) -> list[Any]:
        found = record.backward(saved, cotangent, needed, is_last=is_last)
        return list(map(gradients.summed, found, ctx.shapes)) if ctx.shapes else found

    record: RecordedCall = ctx.record
    saved, needed = ctx.saved_tensor() or (), [True] * len(record.places)
    for reference in ctx.marked:
        written.unmark(reference())
    if [tensor.inplace_version for tensor in saved] != ctx.versions:
        raise RuntimeError(
            f"{record.op.full_name}(): a tensor that its gradient needs has been written in place "
            "since the call. Write to a clone."
        )
    message = record.gradient.no_second_derivative
    if not (message and paddle.is_grad_enabled()):
        return (backward(is_last=not paddle.is_grad_enabled()),)
    with paddle.no_grad():
        found = backward(is_last=True)
    sources = [it for it in (*saved, *given, *ctx.links) if it is not None and not it.stop_gradient]
    return ([written.NotDifferentiable.apply(message, sources, it) for it in found],)
