"""Makes tensors of the numbers that an elementwise op is given for arrays. Symbols stay symbols."""

from __future__ import annotations

from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.torch import fakes, private, schema

STAND_INS = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
"""A symbol takes the dtype that a number of its kind would."""

_HOLDS_ANY_INT = (torch.int64, torch.bfloat16, torch.float32, torch.float64)


def as_tensors(op: Op, values: Values, device: torch.device) -> Values:
    given = arguments.arrays(op.description.signature.parameters, values)
    symbols = {place.name: it for place, it in given if type(it) in STAND_INS}
    values = values | {name: STAND_INS[type(it)] for name, it in symbols.items()}

    def full(number: Any, dtype: str) -> torch.Tensor:
        number = float(number) if isinstance(number, int) and "int" not in dtype else number
        return torch.full((), number, dtype=schema.dtype(op, dtype), device=device)

    values = arguments.replace_numbers(op, values, fakes.device_names(op, device)[0], full)
    return values | {
        name: _from_symbol(f"{op.full_name}(): {name}", symbol, values[name].dtype, device)
        for name, symbol in symbols.items()
    }


def _from_symbol(subject: str, symbol: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """Its range is checked when the program runs, as a guard would restrict the sizes."""
    if isinstance(symbol, torch.SymBool):
        return torch.scalar_tensor(symbol, dtype=torch.bool, device=device).to(dtype)  # type: ignore[arg-type]
    if isinstance(symbol, torch.SymFloat):
        exact = schema.as_tensors(symbol)
    elif dtype in _HOLDS_ANY_INT:
        return torch.full((), symbol, dtype=torch.int64, device=device).to(dtype)
    else:
        exact = torch.full((), symbol, dtype=torch.int64, device="cpu")
    converted = exact.to(dtype)
    if dtype.is_floating_point or dtype.is_complex:
        fits = converted.real.double().isfinite() | ~exact.isfinite()
    else:
        fits = (exact >= torch.iinfo(dtype).min) & (exact <= min(torch.iinfo(dtype).max, 2**63 - 1))
    private.assert_at_run_time(fits, f"{subject} is out of range for {dtype}.")
    return converted.to(device)


def summed(gradient: Any, shape: torch.Size) -> Any:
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
