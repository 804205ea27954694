"""A primitive for a function that is linear in some operands, and whose transpose is known.

Forward mode evaluates it, and reverse mode transposes it. Unlike `jax.custom_vjp` it does both,
and unlike `linear_call` it can be batched.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from pyffiops.frameworks.jax import internals

Arrays = list[Any]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Map:
    name: str
    forward: Callable[[Arrays, Arrays], Arrays]
    """Takes the residuals and the tangents."""
    backward: Callable[[Arrays, Arrays], Arrays]
    """Takes the residuals and the cotangents. Among these and its results, None is zero."""
    types: Sequence[Any]
    """Those of the results of `forward`."""

    def __repr__(self) -> str:
        return self.name


def bind(function: Map, residuals: Sequence[Any], tangents: Sequence[Any]) -> Arrays:
    return list(_primitive.bind(*residuals, *tangents, function=function, count=len(residuals)))


def zeros(kind: Any) -> Any:
    """They are sharded, and vary under `shard_map`, as the type says."""
    return internals.instantiate_zeros(internals.Zero(kind))


def _evaluate(*operands: Any, function: Map, count: int) -> Arrays:
    return function.forward(list(operands[:count]), list(operands[count:]))


def _transpose(cotangents: Arrays, *operands: Any, function: Map, count: int) -> Arrays:
    if any(map(internals.is_undefined_primal, operands[:count])):
        raise TypeError(f"{function}: it is linear only in its tangents.")
    given = [None if type(it) is internals.Zero else it for it in cotangents]
    if all(it is None for it in given):
        return [None] * len(operands)
    found = [None] * count + function.backward(list(operands[:count]), given)
    pairs = zip(found, operands, strict=True)
    return [it if internals.is_undefined_primal(operand) else None for it, operand in pairs]


def _jvp(operands: Arrays, changes: Arrays, *, function: Map, count: int) -> tuple[Arrays, Arrays]:
    residuals, tangents, terms = list(operands[:count]), list(operands[count:]), []
    moving = [i for i, change in enumerate(changes) if type(change) is not internals.Zero]
    if any(i >= count for i in moving):
        dense = list(map(internals.instantiate_zeros, changes[count:]))
        terms.append(bind(function, residuals, dense))
    if places := [i for i in moving if i < count]:

        def of_residuals(*moved: Any) -> Arrays:
            changed = dict(zip(places, moved, strict=True))
            given = [changed.get(i, residual) for i, residual in enumerate(residuals)]
            return function.forward(given, tangents)

        primals, directions = [residuals[i] for i in places], [changes[i] for i in places]
        terms.append(jax.jvp(of_residuals, primals, directions)[1])
    total = [sum(column[1:], column[0]) for column in zip(*terms, strict=True)]
    return bind(function, residuals, tangents), total


def _batch(
    axis: Any, operands: Arrays, dims: Sequence[int | None], *, function: Map, count: int
) -> tuple[Arrays, list[int | None]]:
    if all(dim is None for dim in dims):
        return bind(function, operands[:count], operands[count:]), [None] * len(function.types)

    def mapped(each: Callable[..., Arrays], in_axes: Any) -> Callable[..., Arrays]:
        return jax.vmap(each, in_axes, axis_size=axis.size, spmd_axis_name=axis.spmd_name)

    # A tangent that all items share is broadcast here, so that JAX sums its cotangents.
    tangents = mapped(lambda *given: list(given[count:]), tuple(dims))(*operands)
    results = mapped(lambda *_: list(map(zeros, function.types)), tuple(dims))
    types = jax.make_jaxpr(results)(*operands).out_avals
    in_axes = list(dims[:count]), 0
    forward, backward = mapped(function.forward, in_axes), mapped(function.backward, in_axes)
    batched = Map(function.name, forward, backward, types)
    return bind(batched, operands[:count], tangents), [0] * len(types)


_primitive = internals.Primitive("pyffiops_linear")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(lambda *_, function, count: function.types)
internals.register_lowering(_primitive, internals.lower_fun(_evaluate))
internals.batching_rules[_primitive] = _batch
internals.jvp_rules[_primitive] = _jvp
internals.transpose_rules[_primitive] = _transpose
