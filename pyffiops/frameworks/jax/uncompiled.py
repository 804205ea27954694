"""Lets an op that XLA cannot express run under `grad` and `vmap`, which need not compile it."""

from __future__ import annotations

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from pyffiops.calling.op import Op
from pyffiops.frameworks.arguments import Values, arrays, map_arrays, with_arrays
from pyffiops.frameworks.inference import SCALAR_DTYPES
from pyffiops.frameworks.jax import batching, eager, internals, lowering, operands, results


class _Call:
    """A call, less its arrays. Only running it tells which of its results are present."""

    def __init__(self, op: Op, values: Values, out: tuple[Any, ...] | None) -> None:
        self.op, self.out, self.parameters = op, out, op.description.signature.parameters
        self.values = map_arrays(self.parameters, values, lambda _: True)
        self.structure: Any = None

    def run(self, given: list[Any]) -> list[Any]:
        given = [array if hasattr(array, "shape") else jnp.asarray(array) for array in given]
        values = with_arrays(self.parameters, self.values, given)
        made = eager.call(self.op, values, self.out, operands.device_of(given))
        for output in results.scalars(self.op):
            if made[output.name] is not None:
                dtype = jax.dtypes.canonicalize_dtype(SCALAR_DTYPES[output.kind])
                made[output.name] = jnp.asarray(np.array(made[output.name], dtype))
        leaves, self.structure = jax.tree.flatten(made)
        return leaves


def emit(op: Op, values: Values, out: tuple[Any, ...] | None) -> Values:
    """As `lowering.emit`."""
    call = _Call(op, values, out)
    leaves = _primitive.bind(*(array for _, array in arrays(call.parameters, values)), call=call)
    found: Values = jax.tree.unflatten(call.structure, leaves)
    return found


def require_only_arrays(op: Op) -> None:
    """A transformation can follow values into arrays, but not into objects or text."""
    signature = op.description.signature
    lost = [output for output in signature.outputs if not results.as_array(output).array]
    lost += [p for p in signature.parameters if p.mutable_object]
    if lost:
        raise TypeError(
            f"{op.full_name}(): JAX cannot trace it, because it writes {lost[0].name}: "
            f"{lost[0].annotation}, which is not an array. Call it outside jit, grad and vmap. "
            "Under grad alone, it is enough to pass its arrays through jax.lax.stop_gradient."
        )


def _refuse_to_compile(*_: Any, call: _Call) -> NoReturn:
    raise TypeError(lowering.obstacle(call.op))


def _batch(axis: Any, given: Any, dims: Any, *, call: _Call) -> tuple[list[Any], list[Any]]:
    op, is_random = call.op, "random" in call.op.description.traits
    if all(dim is None for dim in dims) and not is_random:
        found = _primitive.bind(*given, call=call)
        return found, [None] * len(found)
    declared = lowering.declared_arrays(call.parameters, call.values)
    may_join = op.description.is_elementwise and not is_random
    if may_join and (joined := batching.join(op, declared, (), given, dims, axis.size)):
        found = _primitive.bind(*joined.operands, call=call)
        return found, [0] * len(found)
    if not axis.size:
        raise ValueError(f"{op.full_name}(): it runs for each item of a vmap, and there are none.")
    pairs = list(zip(given, dims, strict=True))
    items = [
        _primitive.bind(*(a if dim is None else jnp.take(a, i, dim) for a, dim in pairs), call=call)
        for i in range(axis.size)
    ]
    if len({tuple(array.shape for array in item) for item in items}) > 1:
        raise ValueError(f"{op.full_name}(): vmap cannot stack its results, whose shapes differ.")
    return [jnp.stack(column) for column in zip(*items, strict=True)], [0] * len(items[0])


_primitive = internals.Primitive("pyffiops_uncompiled_call")
_primitive.multiple_results = True
_primitive.def_impl(lambda *given, call: call.run(list(given)))
_primitive.def_abstract_eval(_refuse_to_compile)
internals.batching_rules[_primitive] = _batch
