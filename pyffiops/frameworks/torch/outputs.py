"""Turns what an operator returns into what the plain op would: `out=`, and Python scalars.

Dynamo traces `copy_out`.
"""

from __future__ import annotations

from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments, inference
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.torch import aliasing, private

Copies = list[tuple[str, torch.Tensor, torch.Tensor]]
"""For each tensor in `out=`: its label, itself, and the result that goes into it."""


def scalars_as_tensors(op: Op, result: Any) -> Values:
    """Return the outputs of a plain call as the operator does."""
    outputs = arguments.from_result(op, result)
    for output in op.description.signature.outputs:
        if not output.array:
            dtype = getattr(torch, inference.SCALAR_DTYPES[output.kind])
            outputs[output.name] = torch.tensor(outputs[output.name], dtype=dtype, device="cpu")
    return outputs


def scalars_as_numbers(op: Op, outputs: Values) -> Values:
    """Return the outputs of the operator as a plain call does."""
    names = [output.name for output in op.description.signature.outputs if not output.array]
    for name in names:
        tensor = outputs[name]
        if isinstance(tensor, torch.Tensor) and (tensor.is_meta or _is_batched(tensor)):
            where = "meta tensors lack" if tensor.is_meta else "differs for each item of a vmap"
            raise TypeError(
                f"{op.full_name}(): {name} is a Python number, whose value {where}. "
                "pyffiops.to_torch(op) returns it as a tensor."
            )
    return outputs | {name: outputs[name].item() for name in names}


def _is_batched(tensor: torch.Tensor) -> bool:
    while private.is_transformed(tensor) and not private.is_batched(tensor):
        tensor = private.unwrap_level(tensor)
    return bool(private.is_batched(tensor))


def copy_out(
    op_name: str, results: tuple[Any, ...], out: Any, mutated: dict[str, torch.Tensor]
) -> tuple[Any, ...]:
    """Return what the call returns. `mutated` has the tensors of `Mut` parameters, by label."""
    returned, copies = pair_out(op_name, results, out)
    written = mutated | {label: target for label, target, _ in copies}
    if copies and len(written) > 1:
        aliasing.check(op_name, " ".join(written), list(written.values()), [c[2] for c in copies])
    for _, target, result in copies:
        target.copy_(result)
    return returned


def pair_out(op_name: str, results: tuple[Any, ...], out: Any) -> tuple[tuple[Any, ...], Copies]:
    """Check `out=`. Return what the call returns, and what has to be copied for that."""
    is_bare = len(results) == 1 and (isinstance(results[0], list) or not isinstance(out, tuple))
    copies: Copies = []
    if is_bare:
        returned = (_pair(op_name, "out", results[0], out, copies),)
    elif isinstance(out, tuple) and len(out) == len(results):
        returned = tuple(_pair(op_name, "out", list(results), out, copies))
    else:
        raise ValueError(f"{op_name}(): out must give {len(results)} outputs.")
    return returned, copies


def _pair(op_name: str, label: str, result: Any, target: Any, copies: Copies) -> Any:
    if target is None:
        return result
    if target is False:
        return None
    if result is None:
        raise ValueError(f"{op_name}(): this call has no such output, so {label} must be None.")
    if isinstance(result, list):
        items = list(target)
        if len(items) != len(result):
            raise ValueError(f"{op_name}(): {label} must give {len(result)} outputs.")
        return [
            _pair(op_name, f"{label}[{i}]", result[i], items[i], copies) for i in range(len(items))
        ]
    if isinstance(result, torch.fx.Proxy):
        raise TypeError(f"{op_name}(): fx.symbolic_trace cannot check out=. Use {label}.copy_().")
    if not isinstance(target, torch.Tensor) or target.dtype != result.dtype:
        raise TypeError(f"{op_name}(): {label} must be a tensor of {result.dtype}.")
    if target.shape != result.shape or target.device != result.device:
        raise ValueError(
            f"{op_name}(): {label} must have shape {result.shape}, on {result.device}."
        )
    copies.append((label, target, result))
    return target
