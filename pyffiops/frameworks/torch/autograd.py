"""Records an op in autograd, with its gradient op as the backward and its tangent op as the jvp."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks import gradients, inference
from pyffiops.frameworks.arguments import (
    Place,
    Values,
    arrays,
    from_result,
    is_mutable,
    with_arrays,
)
from pyffiops.frameworks.tape import RecordedCall
from pyffiops.frameworks.torch import is_ordinary, private

Dispatch = Callable[[Op, Values], Values]
"""Calls an op's operator, and returns its outputs."""

_FIX = "Make the call under torch.no_grad(), or pass a detached tensor."


def run(op: Op, values: Values, dispatch: Dispatch | None) -> Values:
    """Do what the operator does at the Autograd dispatch key.

    Without `dispatch`, only autograd must see the call, so the ops are called plainly.
    """
    signature = op.description.signature
    inputs = dict(arrays(signature.parameters, values))
    if any(map(is_mutable, signature.parameters)):
        return _run_writing(op, values, inputs, dispatch)
    gradient = gradient_for(op, values, inputs)
    tangent, values = with_tangent(op, values)
    if derivative := gradient or tangent:
        return _record(op, derivative, tangent, values, dispatch)
    return _run_unrecorded(op, values, dispatch)


def with_tangent(op: Op, values: Values) -> tuple[gradients.Derivative | None, Values]:
    if not private.may_have_tangents():
        return None, values
    from pyffiops.frameworks.torch import forward

    return forward.prepare(op, values)


def _run_unrecorded(op: Op, values: Values, dispatch: Dispatch | None) -> Values:
    with private.below_autograd() if dispatch else torch.no_grad():
        return (dispatch or _call_plainly)(op, values)


def _run_writing(
    op: Op, values: Values, inputs: dict[Place, Any], dispatch: Dispatch | None
) -> Values:
    from pyffiops.frameworks.torch import written

    signature, graph_marks = op.description.signature, None
    if dispatch and private.dynamo_node():
        from pyffiops.frameworks.torch import aliasing

        graph_marks = aliasing.writes().marks
        if all(isinstance(it, torch.Tensor) for it in inputs.values()):
            graph_marks.admit(op, values)
    gradient = gradient_for(op, values, inputs)
    marks = graph_marks or (not private.is_recording() and all(map(is_ordinary, inputs.values())))
    carried = written.carried(op, values) if marks else []
    tangent, prepared = with_tangent(op, values)
    for each in dict.fromkeys(filter(None, (gradient, tangent))):
        prepared = written.prepare(op, each, prepared)
    if derivative := gradient or tangent:
        outputs = _record(op, derivative, tangent, prepared, dispatch)
    else:
        outputs = _run_unrecorded(op, prepared, dispatch)
    results = [it for _, it in arrays(gradient.outputs if gradient else signature.outputs, outputs)]
    written.follow(results, carried)
    if gradient and graph_marks:
        graph_marks.made += written.mark(op, gradient, values, ())
    elif gradient and marks:
        written.mark(op, gradient, values, results)
    return outputs


def _record(
    op: Op,
    derivative: gradients.Derivative,
    tangent: gradients.Derivative | None,
    values: Values,
    dispatch: Dispatch | None,
) -> Values:
    inputs, push = dict(arrays(op.description.signature.parameters, values)), None
    record = RecordedCall(op, derivative, values, list(inputs), dispatch or _call_plainly)
    if tangent:
        from pyffiops.frameworks.torch import forward

        push = forward.Push(op, tangent, values)
    if not private.transforms_are_active():
        return record.named(_apply_of(op)(record, push, False, *inputs.values()))
    # The dispatcher comes here once for each level of torch.func, as it does for torch's own
    # operators, which is why this is not a Function, whose `apply` walks them.
    with private.single_level_functions():
        return record.named(_apply_of(op)(record, push, True, *inputs.values()))


def gradient_for(op: Op, values: Values, inputs: dict[Place, Any]) -> gradients.Derivative | None:
    """Return the op's gradient if this call needs it. Raise if there is none for some input."""
    for place, tensor in inputs.items():
        if not isinstance(tensor, torch.Tensor):
            raise inference.refuse_non_array(op, place, tensor, "a tensor", "torch.as_tensor")
    gradient = None
    for place, tensor in inputs.items() if torch.is_grad_enabled() else ():
        if tensor.requires_grad and not _is_written_again(op, place, tensor):
            found = gradients.require_gradient(op, place, "requires grad", _FIX, values)
            gradient = found or gradient
    return gradient


def _is_written_again(op: Op, place: Place, tensor: torch.Tensor) -> bool:
    parameters = op.description.signature.parameters
    if not any(p.name == place.name and is_mutable(p) for p in parameters):
        return False
    from pyffiops.frameworks.torch import written

    real = private.real_tensor(tensor)  # as when a module is exported after a forward pass
    return written.is_marked(tensor) or (real is not None and written.is_marked(real))


def _call_plainly(op: Op, values: Values) -> Values:
    return from_result(op, op(**values))


@functools.cache
def _apply_of(op: Op) -> Any:
    return make_function(op, forward=_forward, backward=_backward, jvp=_jvp).apply


def make_function(op: Op, **methods: Callable[..., Any]) -> Any:
    """Return an autograd function that is named for the op, since `grad_fn` shows that name."""
    members = {name: staticmethod(method) for name, method in methods.items()}
    private.require("SingleLevelFunction")
    return type(op.__name__, (private.function_base(),), members)


def _compute(record: RecordedCall, is_transformed: bool) -> Values:
    if record.call is _call_plainly:
        return record.call(record.op, record.values)
    with private.below_autograd():
        if not is_transformed:
            return record.call(record.op, record.values)
        with torch.enable_grad(), private.set_forward_mode(True):
            return record.call(record.op, record.values)  # the outer levels have yet to see it


def _forward(
    ctx: Any, record: RecordedCall, push: Any, is_transformed: bool, *tensors: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    outputs = _compute(record, is_transformed)
    results, saved, constants = record.record(outputs, stand_in)
    ctx.record, ctx.layouts = record, [(it.shape, it.dtype, it.device) for it in results]
    if push:
        ctx.push = push
        push.save(ctx, outputs)
    is_broadcast = (
        record.op.description.is_elementwise or record.gradient.op.description.is_elementwise
    )
    ctx.shapes = [it.shape for it in tensors] if is_broadcast and private.is_recording() else None
    if record.gradient.needs_link:
        if is_transformed:
            saved += tensors
        else:
            results.append(make_link(tensors[0]))
            saved.append(results[-1])
    ctx.save_for_backward(*saved)
    ctx.set_materialize_grads(False)
    if constants:
        ctx.mark_non_differentiable(*constants)
    return tuple(results)


def _backward(ctx: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    def cotangent(index: int) -> Any:
        return zeros(*ctx.layouts[index]) if given[index] is None else given[index]

    def find(is_last: bool) -> tuple[Any, ...]:
        found = record.backward(saved, cotangent, needed, is_last=is_last)
        return tuple(map(_summed, found, ctx.shapes) if ctx.shapes else found)

    record: RecordedCall = ctx.record
    saved, needed = ctx.saved_tensors, ctx.needs_input_grad[3:]
    return None, None, None, *differentiate(record.gradient, find, (*saved, *given))


def _jvp(ctx: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    def call(tangent: gradients.Derivative, arguments: Values) -> Values:
        signature = tangent.op.description.signature
        outputs: Values = {}

        def find(_: bool) -> tuple[Any, ...]:
            outputs.update(record.call(tangent.op, arguments))
            return tuple(it for _, it in arrays(signature.outputs, outputs))

        sources = [it for _, it in arrays(signature.parameters, arguments)]
        sources += [private.unpack_dual(it)[0] for it in tensors[: len(record.places)]]
        found = differentiate(tangent, find, sources)
        return with_arrays(signature.outputs, outputs, found)

    record: RecordedCall = ctx.record
    tensors = ctx.saved_tensors
    found = ctx.push.run(tensors, given[3:], call)
    has_link = record.gradient.needs_link and not private.transforms_are_active()
    return (*found, make_link(tensors[0])) if has_link else tuple(found)


def stand_in(tensor: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Return what makes a tensor of the same shape, dtype and device, with one element's memory."""
    shape, dtype, device = tensor.shape, tensor.dtype, tensor.device
    return lambda: torch.empty((), dtype=dtype, device=device).expand(shape)


def _summed(gradient: Any, shape: torch.Size) -> Any:
    """Sum a gradient along each axis of an input whose broadcasting depends on data.

    Autograd sums along the others, but takes a size that it does not know to be more than 1.
    """
    if gradient is None or all(isinstance(size, int) for size in shape):
        return gradient
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    for axis, size in enumerate(shape, gradient.ndim - len(shape)):
        whole = gradient.shape[axis]
        if not (guard_or_false(size == 1) or guard_or_false(size == whole)):
            places = torch.arange(whole, device=gradient.device).clamp(max=size - 1)
            total = gradient.new_zeros(*gradient.shape[:axis], size, *gradient.shape[axis + 1 :])
            gradient = total.index_add(axis, places, gradient)
    return gradient


def zeros(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype, device=device)


def make_link(like: torch.Tensor) -> torch.Tensor:
    """Return an empty extra output to save, which leads back to the inputs and holds no memory.

    Without one, a second derivative would be a silent zero rather than an error.
    """
    return like.new_empty(0, dtype=torch.float32)


def differentiate(
    derivative: gradients.Derivative,
    find: Callable[[bool], tuple[Any, ...]],
    sources: Sequence[Any],
) -> tuple[Any, ...]:
    """Return the derivatives that `find(is_last)` computes, which refuse any that they lack."""
    has_tangents, reverse = private.may_have_tangents(), None
    if not torch.is_grad_enabled():
        found = find(not (has_tangents or private.transforms_are_active()))
    elif not (reverse := derivative.no_second_derivative):
        try:
            found = find(False)
        except gradients.NoGradientError as error:  # which matters only if it is asked for
            reverse = str(error)
    if reverse:
        with torch.no_grad():
            found = find(not has_tangents)
    forward = derivative.no_tangent if has_tangents else None
    if not (reverse or forward):
        return found
    from pyffiops.frameworks.torch.guards import guard

    present = [tensor for tensor in sources if tensor is not None]
    return tuple(
        it if it is None else guard(reverse or "", forward or "", it, present) for it in found
    )
