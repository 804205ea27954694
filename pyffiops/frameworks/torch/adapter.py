"""Sends a plain op's call to its operator, when torch has to see it."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments, inference
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.torch import (
    Overridden,
    RequiresGrad,
    Unheard,
    autocast_is_on,
    autograd,
    has_dtensor,
    kernels,
    operators,
    private,
    schema,
    subclasses,
)
from pyffiops.signature.model import CALL_KEYWORDS

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool, torch.fx.Proxy)
_TENSORS = (torch.Tensor, torch.fx.Proxy)


def convert(op: Op, namespace: str | None = None) -> Any:
    if arguments.has_objects(op.description.signature):
        return op  # which no schema can hold
    return operators.kernels_of(op, namespace).overload


def take_over(reason: str, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make a call whose tensors require grad, have no memory, or are being cast or traced."""
    if type(reason) is Unheard:
        return op(*args, **kwargs)
    is_kernel = isinstance(op, kernels.DispatchKernel)
    if type(reason) is RequiresGrad and (recorded := op.recorded if is_kernel else op):
        _install_recorder(op, recorded)
    if is_kernel and type(reason) is Overridden:  # subclasses get their turn above the dispatcher
        with private.without_function_modes():
            return op(*args, **kwargs)
    if is_kernel:
        return op.otherwise(reason, schema.read(op, args, kwargs))
    if type(reason) in (Overridden, RequiresGrad) and (
        subclassed := tuple(subclasses.among((*args, *kwargs.values())))
    ):
        return subclasses.call(op, subclassed, args, kwargs)
    return _call_plain_op(reason, op, args, kwargs)


@functools.cache
def _install_recorder(op: Op, recorded: Op) -> None:
    """Most of its later calls then do not come here."""
    from pyffiops.frameworks.torch import direct

    if recorder := direct.recorder(recorded):
        op._set_recorder(recorder)


def _call_plain_op(reason: str, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from pyffiops.frameworks.torch import autocast, operands

    out, stream, like = (kwargs.pop(name, None) for name in CALL_KEYWORDS)
    values = arguments.match(op, args, kwargs)
    if op.description.autocast and autocast_is_on():
        values = autocast.cast(op, values, out)
        with autocast.turned_off():
            return op(**values, out=out, stream=stream, like=like)
    if stream is not None:
        raise TypeError(
            f"{reason}, so torch chooses the stream. Replace stream= by `with torch.cuda.stream`."
        )
    if like is not None and not isinstance(like, _TENSORS):
        raise TypeError(f"{reason}, so like must be a tensor, not {type(like).__name__}.")
    if has_dtensor((*values.values(), out)):
        return _call_on_dtensors(op, values, out)
    if not isinstance(reason, RequiresGrad):
        return _call_operator(reason, op, values, out, like)
    values = operands.complete(op, values if like is None else values | {"like": like})
    if out is None:
        return arguments.as_result(op, autograd.run(op, values, None))
    _refuse_gradients(op, values)
    parameters = op.description.signature.parameters
    with torch.no_grad() if _has_marks(out) else contextlib.nullcontext():
        return op(**values | arguments.map_arrays(parameters, values, torch.Tensor.detach), out=out)


def _call_on_dtensors(op: Op, values: Values, out: Any) -> Any:
    from pyffiops.frameworks.torch import dtensors, operands, outputs

    def run(local: Values) -> Values:
        return arguments.from_result(op, op(**local))

    values = operands.complete(op, arguments.check_attributes(op, values, _SYMBOLS))
    if out is not None:
        _refuse_gradients(op, values)
    results = dtensors.call(op, values, run) if has_dtensor(values.values()) else run(values)
    if out is not None:
        returned, copies = outputs.pair_out(op.full_name, tuple(results.values()), out)
        dtensors.copy_out(op, copies, arguments.mutated(op, values))
        results = dict(zip(results, returned, strict=True))
    return arguments.as_result(op, results)


def _has_marks(out: Any) -> bool:
    """Whether some of its tensors require grad, and all of those only for being marked."""
    from pyffiops.frameworks.torch import written

    tensors = [it for it in private.pytree.tree_leaves(out) if getattr(it, "requires_grad", False)]
    return bool(tensors) and all(map(written.is_marked, tensors))


def _refuse_gradients(op: Op, values: Values) -> None:
    inputs = dict(arguments.arrays(op.description.signature.parameters, values))
    if gradient := autograd.gradient_for(op, values, inputs):
        place = next(
            p for p, it in inputs.items() if it.requires_grad and p.name in gradient.inputs
        )
        raise TypeError(
            f"{op.full_name}(): {place} requires grad, and autograd cannot follow a write to "
            "out=. Leave it out."
        )
    if autograd.with_tangent(op, values)[0]:
        raise TypeError(
            f"{op.full_name}(): an input has a tangent, and forward mode cannot follow a write to "
            "out=. Leave it out."
        )


def _call_operator(reason: str, op: Op, values: Values, out: Any, like: Any) -> Any:
    from pyffiops.frameworks.torch import operands, outputs

    signature = op.description.signature
    if arguments.has_objects(signature):
        raise TypeError(
            f"{reason}, but torch's operators cannot hold the op's object, or return its str or "
            "bytes, or a list of any length. Call it on plain tensors, outside torch.export, "
            "torch.func and other tracers."
        )
    values = arguments.check_attributes(op, values, _SYMBOLS)
    if like is not None and schema.is_factory(signature):
        values["device"] = like.device
    values = operands.complete(op, values)
    inputs = dict(arguments.arrays(signature.parameters, values))
    if not any(isinstance(it, torch.fx.Proxy) for it in (like, *inputs.values())):
        for place, array in inputs.items():
            if not isinstance(array, torch.Tensor):
                raise inference.refuse_non_array(op, place, array, "a tensor", "torch.as_tensor")
        if out is not None:
            _refuse_gradients(op, values)
    results = operators.dispatch(op, values)
    if out is not None:
        mutated = arguments.mutated(op, values)
        copied = outputs.copy_out(op.full_name, tuple(results.values()), out, mutated)
        results = dict(zip(results, copied, strict=True))
    return arguments.as_result(op, outputs.scalars_as_numbers(op, results))
