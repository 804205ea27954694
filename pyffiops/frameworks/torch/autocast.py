"""Casts the floats of a `PFO_AUTOCAST` op while `torch.autocast` is on."""

from __future__ import annotations

from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.torch import private

_CAST = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32}
"""As in torch's own operators, float64 is left alone."""


def turned_off() -> Any:
    return private.exclude_keys(private.key_set(*private.AUTOCAST_KEYS))


def cast(op: Op, values: Values, out: Any = None) -> Values:
    """Return the arguments that the op is called with."""
    parameters, values = op.description.signature.parameters, dict(values)
    for parameter in parameters:
        if parameter.array and not parameter.array.mutable:
            values |= arguments.map_arrays([parameter], values, _caster(op, parameter, values, out))
    return values


def _given_outputs(op: Op, declared: Any, out: Any) -> list[torch.Tensor]:
    """Return the tensors in `out=` that have the same dtype variable."""
    outputs, found = op.description.signature.outputs, []
    given = out if isinstance(out, tuple) else (out,)
    for index, output in enumerate(outputs[: len(given)]):
        array, items = output.array, given[index]
        if array and (array.dtype, array.derived) == (declared.dtype, declared.derived):
            items = items if isinstance(items, (list, tuple)) else [items]
            found += [it for it in items if isinstance(it, torch.Tensor)]
    return found


def _caster(op: Op, parameter: Any, values: Values, out: Any) -> Any:
    declared, policy = parameter.array, op.description.autocast
    sharing = [
        p
        for p in op.description.signature.parameters
        if p.array and (p.array.dtype, p.array.derived) == (declared.dtype, declared.derived)
    ]
    tensors = [it for _, it in arguments.arrays(sharing, values) if isinstance(it, torch.Tensor)]
    written = [it for _, it in arguments.arrays(filter(arguments.is_mutable, sharing), values)]
    written += [] if out is None else _given_outputs(op, declared, out)
    agree = len({tensor.dtype for tensor in tensors}) < 2

    def change(tensor: Any) -> Any:
        if not (isinstance(tensor, torch.Tensor) and tensor.dtype in _CAST.values()):
            return tensor
        device = tensor.device.type
        if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
            return tensor
        if not declared.is_generic:
            target = _CAST.get(declared.dtype)
        elif written:
            target = getattr(written[0], "dtype", None)
        elif policy == "float32":
            target = torch.float32
        else:
            stays = policy == "mixed" and agree
            target = tensor.dtype if stays else torch.get_autocast_dtype(device)
            kernels = (k for k in op.description.kernels if k.device == device)
            taken = [_CAST.get(declared.dtype_in(k.dtypes)) for k in kernels]
            if target not in taken and torch.float32 in taken:
                target = torch.float32
        return tensor.to(target) if target in _CAST.values() else tensor

    return change
