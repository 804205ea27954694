"""Records an op in autograd, with its gradient op as the backward."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from pyffiops.calling.op import Op
from pyffiops.frameworks import gradients, inference
from pyffiops.frameworks.arguments import Place, Values, arrays, from_result, is_mutable
from pyffiops.frameworks.tape import RecordedCall
from pyffiops.frameworks.torch import PLAIN_TYPES, private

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
    if gradient := gradient_for(op, values, inputs):
        return _record(op, gradient, values, inputs, dispatch)
    return _run_unrecorded(op, values, dispatch)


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
    marks = graph_marks or (
        not private.is_recording() and all(type(it) in PLAIN_TYPES for it in inputs.values())
    )
    carried = written.carried(op, values) if marks else []
    if gradient is None:
        outputs = _run_unrecorded(op, values, dispatch)
    else:
        prepared = written.prepare(op, gradient, values)
        inputs = dict(arrays(signature.parameters, prepared))
        outputs = _record(op, gradient, prepared, inputs, dispatch)
    results = [it for _, it in arrays(gradient.outputs if gradient else signature.outputs, outputs)]
    written.follow(results, carried)
    if gradient and graph_marks:
        graph_marks.made += written.mark(op, gradient, values, ())
    elif gradient and marks:
        written.mark(op, gradient, values, results)
    return outputs


def _record(
    op: Op,
    gradient: gradients.Gradient,
    values: Values,
    inputs: dict[Place, Any],
    dispatch: Dispatch | None,
) -> Values:
    record = RecordedCall(op, gradient, values, list(inputs), dispatch or _call_plainly)
    if not private.transforms_are_active():
        return record.named(_apply_of(op)(record, False, *inputs.values()))
    # The dispatcher comes here once for each level of torch.func, as it does for torch's own
    # operators, which is why this is not a Function, whose `apply` walks them.
    with private.single_level_functions():
        return record.named(_apply_of(op)(record, True, *inputs.values()))


def gradient_for(op: Op, values: Values, inputs: dict[Place, Any]) -> gradients.Gradient | None:
    """Return the op's gradient if this call needs it. Raise if there is none for some input."""
    for place, tensor in inputs.items():
        if not isinstance(tensor, torch.Tensor):
            raise inference.refuse_non_array(op, place, tensor, "a tensor", "torch.as_tensor")
        if private.in_forward_mode() and _has_tangent(tensor):
            raise TypeError(
                f"{op.full_name}(): {place} has a tangent, but ops have no forward-mode derivative."
            )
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


def _has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def _call_plainly(op: Op, values: Values) -> Values:
    return from_result(op, op(**values))


@functools.cache
def _apply_of(op: Op) -> Any:
    return make_apply(op, _forward, _backward)


def make_apply(op: Op, forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    """Return `apply` of a function that is named for the op, since `grad_fn` shows that name."""
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(op.__name__, (private.SingleLevelFunction,), members)
    return function.apply


def _compute(record: RecordedCall, is_transformed: bool) -> Values:
    if record.call is _call_plainly:
        return record.call(record.op, record.values)
    with private.below_autograd():
        if not is_transformed:
            return record.call(record.op, record.values)
        with torch.enable_grad(), private.set_forward_mode(True):
            return record.call(record.op, record.values)  # the outer levels have yet to see it


def _forward(
    ctx: Any, record: RecordedCall, is_transformed: bool, *tensors: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    results, saved, constants = record.record(_compute(record, is_transformed))
    ctx.record, ctx.layouts = record, [(it.shape, it.dtype, it.device) for it in results]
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
    saved, needed = ctx.saved_tensors, ctx.needs_input_grad[2:]
    return None, None, *differentiate(record.gradient, find, (*saved, *given))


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
    gradient: gradients.Gradient, find: Callable[[bool], tuple[Any, ...]], sources: Sequence[Any]
) -> tuple[Any, ...]:
    """Return the gradients that `find(is_last)` computes, which refuse a derivative they lack."""
    if not torch.is_grad_enabled():
        return find(not private.transforms_are_active())
    if not (message := gradient.no_second_derivative):
        return find(False)
    with torch.no_grad():
        found = find(True)
    present = [tensor for tensor in sources if tensor is not None]
    guard: Any = _NotDifferentiable.apply
    return tuple(it if it is None else guard(message, it, *present) for it in found)


class _NotDifferentiable(torch.autograd.Function):
    """A gradient that may be used, but raises if it is differentiated."""

    generate_vmap_rule = True

    @staticmethod
    def forward(message: str, gradient: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.message = inputs[0]

    @staticmethod
    def backward(ctx: Any, *given: Any) -> Any:
        raise TypeError(ctx.message)
