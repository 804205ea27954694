"""The JAX primitive behind every op: XLA's custom call, with rules for `vmap` and for draws."""

from __future__ import annotations

import ctypes
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pyffiops.calling.op import Op
from pyffiops.core import lib
from pyffiops.devices import DEVICES
from pyffiops.frameworks.jax import batching, internals, results
from pyffiops.signature.model import MAX_AXES, ArrayType

TARGET = "pyffiops_call"
"""Exported programs name this, so it stays as it is in every release."""

_jax: Any = jax  # much of what is used here has no annotations

for _device, _platform in (("cpu", "cpu"), ("cuda", "CUDA"), ("rocm", "ROCM")):
    _handler = ctypes.c_void_p(lib.pfo_xla_handler(DEVICES[_device]))
    jax.ffi.register_ffi_target(TARGET, _jax.ffi.pycapsule(_handler), platform=_platform)


@dataclasses.dataclass(frozen=True)
class RandomEffect(internals.Effect):  # type: ignore[misc]
    """Exported programs name this class. JAX shows its `repr` where it refuses an effect."""

    __module__ = "pyffiops"

    def __repr__(self) -> str:
        return "a PFO_RANDOM op, whose draw cannot be replayed: call it outside, and pass it in"


_DRAWS = frozenset([RandomEffect()] if internals.allow_effect(RandomEffect) else [])


@dataclasses.dataclass(frozen=True, repr=False)
class Call:
    """A checked call, less its arrays."""

    op: Op
    encoded: bytes
    results: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]
    """The shape and dtype of each output array, and then of each `Mut` one."""
    declared_operands: tuple[ArrayType, ...]
    declared_results: tuple[ArrayType, ...]

    def __repr__(self) -> str:
        return self.op.full_name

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


def _custom_call(*operands: Any, call: Call) -> list[Any]:
    placement = {}
    if operands and (first := jax.typeof(operands[0])).mat.varying:
        # Under `shard_map`, a result varies between devices as the operands do.
        sharding = jax.NamedSharding(first.sharding.mesh, _jax.P())
        placement = {"sharding": sharding, "manual_axis_type": first.mat}
    types = [_jax.ShapeDtypeStruct(*result, **placement) for result in call.results]
    written = [index for index, array in enumerate(call.declared_operands) if array.mutable]
    operands = tuple(  # so that XLA need neither keep nor compute the elements of a Shape
        jnp.zeros((0, *operand.shape), operand.dtype) if array.shape_only else operand
        for array, operand in zip(call.declared_operands, operands, strict=True)
    )
    function = jax.ffi.ffi_call(
        TARGET,
        types,
        has_side_effect=call.has_effect,
        input_layouts=_layouts(call.declared_operands, operands),
        output_layouts=_layouts(call.declared_results, types),
        input_output_aliases={
            index: at for at, index in enumerate(written, len(types) - len(written))
        },
    )
    return list(function(*operands, call=np.frombuffer(call.encoded, np.int64)))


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
    return internals.lower_fun(_custom_call)(context, *operands, call=call)


def _batch(axis: Any, operands: Any, dims: Any, *, call: Call) -> tuple[list[Any], list[Any]]:
    # Items with equal arguments share a result, but never a draw.
    if all(dim is None for dim in dims) and not call.is_random:
        return bind(call, operands), [None] * len(call.results)
    has_room = all(len(shape) < MAX_AXES for shape, _ in call.results)
    if has_room and not call.is_random and not internals.sharded_over(axis):
        declared = call.declared_operands, call.declared_results
        if joined := batching.join(call.op, *declared, operands, dims, axis.size):
            grown = tuple(
                ((*shape[:dim], axis.size, *shape[dim:]), dtype)
                for (shape, dtype), dim in zip(call.results, joined.dims, strict=True)
            )
            return bind(dataclasses.replace(call, results=grown), joined.operands), joined.dims
    return _each_item(axis, operands, dims, call)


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


_primitive = internals.Primitive(TARGET)
_primitive.multiple_results = True
_primitive.def_impl(_custom_call)
_primitive.def_effectful_abstract_eval(_abstract_eval)
internals.register_lowering(_primitive, _lower)
internals.batching_rules[_primitive] = _batch
