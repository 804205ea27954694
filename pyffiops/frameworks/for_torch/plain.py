"""Sends a plain op's call to its operator, when torch has to see it."""

from __future__ import annotations

from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments, inference
from pyffiops.frameworks.for_torch import autograd, operators, schema
from pyffiops.signature.model import CALL_KEYWORDS

convert = operators.overload_of

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def take_over(reason: str, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make a call whose tensors require grad, have no memory, or are being watched."""
    if isinstance(op, operators.DispatchKernel):
        return op.otherwise(reason, schema.read(op, args, kwargs))
    out, stream, like = (kwargs.pop(name, None) for name in CALL_KEYWORDS)
    if stream is not None:
        raise TypeError(
            f"{reason}, so torch chooses the stream. Replace stream= by `with torch.cuda.stream`."
        )
    if like is not None and not isinstance(like, torch.Tensor):
        raise TypeError(f"{reason}, so like must be a tensor, not {type(like).__name__}.")
    values = arguments.match(op, args, kwargs)
    if out is None and operators.is_for_autograd_alone(reason):
        return arguments.as_result(op, autograd.run(op, values, None))
    signature = op.description.signature
    values = arguments.check_attributes(op, values, _SYMBOLS)
    for place, array in arguments.arrays(signature.parameters, values):
        if not isinstance(array, torch.Tensor):
            raise inference.refuse_non_array(op, place, array, "a tensor", "torch.as_tensor")
        if out is not None and array.requires_grad and torch.is_grad_enabled():
            raise TypeError(
                f"{op.full_name}(): {place} requires grad, and autograd cannot follow a write to "
                "out=. Leave it out."
            )
    if like is not None and schema.is_factory(signature):
        values["device"] = like.device
    outputs = operators.dispatch(op, values)
    if out is not None:
        written = copy_out(op.full_name, tuple(outputs.values()), out)
        outputs = dict(zip(outputs, written, strict=True))
    return arguments.as_result(op, outputs)


def copy_out(op_name: str, results: tuple[Any, ...], out: Any) -> tuple[Any, ...]:
    """Honour `out=` after an operator has run. Dynamo traces this."""
    is_bare = len(results) == 1 and (isinstance(results[0], list) or not isinstance(out, tuple))
    targets = (out,) if is_bare else out
    if not isinstance(targets, tuple) or len(targets) != len(results):
        raise ValueError(f"{op_name}(): out must give {len(results)} outputs.")
    given = [t for item in targets for t in (item if isinstance(item, (list, tuple)) else [item])]
    written = [id(target) for target in given if target is not None]
    if len(set(written)) < len(written):
        raise ValueError(f"{op_name}(): out gives one tensor twice. Give each output its own.")
    return tuple(_copy(op_name, results[i], targets[i]) for i in range(len(results)))


def _copy(op_name: str, result: Any, target: Any) -> Any:
    if target is None:
        return result
    if isinstance(result, list):
        return list(copy_out(op_name, tuple(result), tuple(target)))
    if not isinstance(target, torch.Tensor) or target.dtype != result.dtype:
        raise TypeError(f"{op_name}(): out must be a tensor of {result.dtype}.")
    if target.shape != result.shape or target.device != result.device:
        raise ValueError(f"{op_name}(): out must have shape {result.shape}, on {result.device}.")
    return target.copy_(result)
