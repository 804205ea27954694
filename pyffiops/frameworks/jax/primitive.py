"""The JAX primitive behind every op: XLA's custom call, with rules for `vmap` and for draws."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pyffiops.calling.op import Op
from pyffiops.frameworks.arguments import arrays
from pyffiops.frameworks.jax import batching, encoding, internals, partitioning, results, targets
from pyffiops.frameworks.splitting import Axes, passes_on_always
from pyffiops.signature.model import MAX_AXES, ArrayType

Rule = Callable[[Sequence[Any], Sequence[Any]], tuple[Any, Any]]
"""Takes the operands and their tangents, and returns the results and theirs, by name."""

_jax: Any = jax  # much of what is used here has no annotations


@dataclasses.dataclass(frozen=True)
class RandomEffect(internals.Effect):  # type: ignore[misc]
    """Exported programs name this class. JAX shows its `repr` where it refuses an effect."""

    __module__ = "pyffiops"

    def __repr__(self) -> str:
        return "a PFO_RANDOM op, whose draw cannot be replayed: call it outside, and pass it in"


_DRAWS = frozenset([RandomEffect()] if internals.allow_effect(RandomEffect) else [])


class Batch(NamedTuple):
    """A call's batch axes, as in `splitting.Split`."""

    axes: tuple[Axes, ...]
    """For each operand, and then for each result."""
    names: tuple[str, ...]


@dataclasses.dataclass(frozen=True, repr=False)
class Call:
    """A checked call, less its arrays."""

    op: Op
    encoded: bytes
    results: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]
    """The shape and dtype of each output array, and then of each `Mut` one."""
    declared_operands: tuple[ArrayType, ...]
    declared_results: tuple[ArrayType, ...]
    derived_batch: Batch | None
    """The batch axes that it has for being the derivative of another op."""
    own_batch: Callable[[Sequence[Any]], Batch | None] = dataclasses.field(compare=False)
    """Finds those that the op declares, given the operands. Only several devices need them."""
    jvp: Rule | None = dataclasses.field(compare=False)

    def __repr__(self) -> str:
        return self.op.full_name

    def batch(self, operands: Sequence[Any]) -> Batch | None:
        return self.derived_batch or self.own_batch(operands)

    @property
    def aliases(self) -> dict[int, int]:
        """The result of each operand that is written."""
        written = [index for index, array in enumerate(self.declared_operands) if array.mutable]
        return {index: at for at, index in enumerate(written, len(self.results) - len(written))}

    @property
    def is_random(self) -> bool:
        return "random" in self.op.description.traits

    @property
    def has_effect(self) -> bool:
        return self.is_random or not (self.op.description.signature.outputs or self.results)


def bind(call: Call, operands: Sequence[Any]) -> list[Any]:
    return list(_primitive.bind(*operands, call=call))


def _layouts(declared: Sequence[ArrayType], arrays: Sequence[Any]) -> list[Any]:
    """Return the axes of each `Fortran` array, the slowest first."""
    pairs = zip(declared, arrays, strict=True)
    return [tuple(reversed(range(array.ndim))) if each.fortran else None for each, array in pairs]


def _custom_call(*operands: Any, call: Call, target: str = targets.PLAIN) -> list[Any]:
    placement = {}
    if operands and (first := jax.typeof(operands[0])).mat.varying:
        # Under `shard_map`, a result varies between devices as the operands do.
        sharding = jax.NamedSharding(first.sharding.mesh, _jax.P())
        placement = {"sharding": sharding, "manual_axis_type": first.mat}
    types = [_jax.ShapeDtypeStruct(*result, **placement) for result in call.results]
    buffers = tuple(  # so that XLA need neither keep nor compute the elements of a Shape
        jnp.zeros((0, *operand.shape), operand.dtype) if array.shape_only else operand
        for array, operand in zip(call.declared_operands, operands, strict=True)
    )
    function = jax.ffi.ffi_call(
        target,
        types,
        has_side_effect=call.has_effect,
        input_layouts=_layouts(call.declared_operands, buffers),
        output_layouts=_layouts(call.declared_results, types),
        input_output_aliases=call.aliases,
    )
    made = list(function(*buffers, call=np.frombuffer(call.encoded, np.int64)))
    shardings = [jax.typeof(operand).sharding for operand in operands]
    if not any(any(sharding.spec) for sharding in shardings):
        return made
    batch = call.batch(operands)
    typed = partitioning.with_explicit_sharding(operands, made, batch.axes) if batch else made
    for index, at in call.aliases.items():
        if not shardings[index].mesh.empty:
            typed[at] = _jax.reshard(made[at], shardings[index])
    return typed


def _abstract_eval(*types: Any, call: Call) -> tuple[list[Any], frozenset[Any]]:
    traced = jax.make_jaxpr(lambda *operands: _custom_call(*operands, call=call))(*types)
    effects = frozenset(traced.effects)
    if call.is_random:
        effects = _DRAWS or effects
        internals.keep_in_loops(effects)
    return traced.out_avals, effects


def _lower(context: Any, *operands: Any, call: Call) -> Any:
    if call.has_effect and internals.is_partitioned(context):
        raise ValueError(
            f"{call}(): it {'is random' if call.is_random else 'has no outputs'}, and XLA cannot "
            "spread such a call over several devices. Make it in a jax.shard_map of all mesh axes."
        )
    if internals.is_exporting(context) and len(results.returned(call.op)) > 1:
        internals.write_named_tuple(results.tuple_type(call.op), results.serialized_name(call.op))
    is_capturable = (
        "cuda" in context.module_context.platforms
        and not internals.is_exporting(context)
        and targets.is_capturable(call.op, (*context.avals_in, *context.avals_out))
    )
    may_split = internals.is_partitioned(context) and not internals.is_partly_manual(context)
    if may_split and partitioning.is_available and (batch := call.batch(context.avals_in)):
        declared = *call.declared_operands, *call.declared_results
        site = partitioning.Site(
            np.frombuffer(call.encoded, np.int64).tolist(),
            [(None,) * it.shape_only + own for it, own in zip(declared, batch.axes, strict=True)],
            [array.fortran for array in declared],
            list(call.aliases.items()),
            is_capturable,
            [encoding.positions_of_sizes(call.encoded)[name] for name in batch.names],
        )
        return partitioning.lower(context, operands, call.declared_operands, site)
    target = targets.CAPTURABLE if is_capturable else targets.PLAIN
    emit = functools.partial(_custom_call, target=target)
    return internals.lower_fun(emit)(context, *operands, call=call)


def _jvp(operands: Any, tangents: Any, *, call: Call) -> tuple[list[Any], list[Any]]:
    """JAX strips the `custom_jvp` from a call in a `scan` that it has once differentiated."""
    if call.jvp is None:
        raise TypeError(
            f"{call}(): its gradient may mix the items of a batch, so JAX cannot differentiate "
            "a vmap of it in a scan twice. Declare its gradient op PFO_BATCHED too."
        )
    slots = results.traced(call.op)
    made, found = ([it for _, it in arrays(slots, each)] for each in call.jvp(operands, tangents))
    zero = jax.custom_derivatives.SymbolicZero
    return made, [internals.Zero(it.aval) if isinstance(it, zero) else it for it in found]


def _batch(axis: Any, operands: Any, dims: Any, *, call: Call) -> tuple[list[Any], list[Any]]:
    # Items with equal arguments share a result, but never a draw.
    if all(dim is None for dim in dims) and not call.is_random:
        return bind(call, operands), [None] * len(call.results)
    has_room = all(len(shape) < MAX_AXES for shape, _ in call.results)
    if has_room and not call.is_random:
        declared = call.declared_operands, call.declared_results
        if joined := batching.join(call.op, *declared, operands, dims, axis.size):
            grown = tuple(
                ((*shape[:dim], axis.size, *shape[dim:]), dtype)
                for (shape, dtype), dim in zip(call.results, joined.dims, strict=True)
            )
            jvp = call.jvp if passes_on_always(call.op) else None
            whole = dataclasses.replace(call, results=grown, jvp=jvp)
            if _stays_sharded(axis, whole, joined):
                return bind(whole, joined.operands), joined.dims
    return _each_item(axis, operands, dims, call)


def _stays_sharded(axis: Any, call: Call, joined: batching.Joined) -> bool:
    """Whether one call's results would have the explicit mesh axes of the mapped axis, if any."""
    if not (names := internals.sharded_over(axis)):
        return True
    types, _ = _abstract_eval(*map(jax.typeof, joined.operands), call=call)
    specs = [kind.sharding.spec[dim] for kind, dim in zip(types, joined.dims, strict=True)]
    return all(names in (entry, (entry,)) for entry in specs)


def _each_item(axis: Any, operands: Any, dims: Any, call: Call) -> tuple[list[Any], list[Any]]:
    """Call the op for each item: `*S` does not promise that items are independent."""
    pairs = list(enumerate(zip(operands, dims, strict=True)))
    mapped = {i: jnp.moveaxis(array, dim, 0) for i, (array, dim) in pairs if dim is not None}
    shared = {i: array for i, (array, dim) in pairs if dim is None}
    names = internals.sharded_over(axis)
    meshes = [jax.typeof(array).sharding.mesh for array in mapped.values()]
    mesh = next((mesh for mesh in meshes if not mesh.empty), jax.sharding.get_abstract_mesh())
    length = axis.size // math.prod(mesh.shape[name] for name in names)

    def loop(mapped: dict[int, Any], shared: dict[int, Any]) -> Any:
        def step(_: None, items: dict[int, Any]) -> tuple[None, list[Any]]:
            return None, bind(call, [array for _, array in sorted({**shared, **items}.items())])

        return jax.lax.scan(step, None, mapped, length)[1]

    if not names:
        return loop(mapped, shared), [0] * len(call.results)
    # `scan` cannot walk a sharded axis, so each device walks its own part.
    specs = _jax.P(names), _jax.P()
    given = _jax.reshard((mapped, shared), tuple(jax.NamedSharding(mesh, spec) for spec in specs))
    each = jax.shard_map(
        loop, mesh=mesh, in_specs=specs, out_specs=specs[0], axis_names=set(names), check_vma=False
    )
    return each(*given), [0] * len(call.results)


_primitive = internals.Primitive(targets.PLAIN)
_primitive.multiple_results = True
_primitive.def_impl(_custom_call)
_primitive.def_effectful_abstract_eval(_abstract_eval)
internals.register_lowering(_primitive, _lower)
internals.batching_rules[_primitive] = _batch
internals.jvp_rules[_primitive] = _jvp
