"""Joins the items of a `vmap` into one call, for ops whose items are independent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from pyffiops.calling.op import Op
from pyffiops.signature.model import MAX_AXES, ArrayType


class Joined(NamedTuple):
    operands: list[Any]
    dims: list[int]
    """Where the batch stands in each result."""


def join(
    op: Op,
    declared: Sequence[ArrayType],
    returned: Sequence[ArrayType],
    operands: Sequence[Any],
    dims: Sequence[int | None],
    size: int,
) -> Joined | None:
    """Return the operands of the one call, or None if each item needs its own."""
    # One seed for a whole batch would give other numbers than it gives to each item.
    if any(array.seed for array in declared) or any(a.ndim >= MAX_AXES for a in operands):
        return None
    rows = list(zip(declared, operands, dims, strict=True))
    if op.description.is_elementwise:
        return Joined(_elementwise(op, rows, size), [0] * len(returned))
    run = op.description.batched
    places = [place for array in returned if (place := _place(array, run)) is not None]
    if run is None or len(places) < len(returned):
        return None
    joined = []
    for array, operand, dim in rows:
        place = _place(array, run)
        if place is None and dim is not None:
            return None
        joined.append(operand if place is None else _batch_at(operand, dim, place, size))
    return Joined(joined, places)


def _place(array: ArrayType, run: str | None) -> int | None:
    """Return the axis at which the run starts, if it is the array's only one."""
    runs = [(place, axis.value) for place, axis in enumerate(array.axes) if axis.is_run]
    return runs[0][0] if [name for _, name in runs] == [run] else None


def _batch_at(array: Any, dim: int | None, place: int, size: int) -> Any:
    if dim is None:
        array, dim = jnp.broadcast_to(array, (size, *array.shape)), 0
    return jnp.moveaxis(array, dim, place)


def _elementwise(op: Op, rows: list[tuple[ArrayType, Any, int | None]], size: int) -> list[Any]:
    rank = max(operand.ndim - (dim is not None) for _, operand, dim in rows)
    # The call must still fit the signature, so only an array with a run of its own may stay small.
    runs = {array.axes[0].value for array, _, _ in rows if array.axes[0].operator == "run"}
    are_free = len(runs) == len(rows) and not op.description.signature.conditions
    joined = []
    for array, operand, dim in rows:
        if dim is None and are_free and not array.mutable:
            joined.append(operand)
        else:
            batch = _batch_at(operand, dim, 0, size)
            joined.append(jnp.expand_dims(batch, range(1, rank + 2 - batch.ndim)))
    return joined
