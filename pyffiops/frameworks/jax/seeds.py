"""Turns each spelling of a `Seed` into its 64 bits, as two halves that need no `jax_enable_x64`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pyffiops.calling import seeds
from pyffiops.frameworks.jax import tracing

_RAW_KEYS = {(2,): "threefry2x32", (4,): "rbg"}
"""The kind of key that a `uint32` array of each shape is, unless JAX's default has that shape."""


def as_halves(given: Any, subject: str, name: str) -> Any:
    if isinstance(given, (jax.Array, np.ndarray)):
        return of_array(given, subject)
    if seeds.is_generator(given) and tracing.stands_for_many():
        raise TypeError(
            f"{subject} would be drawn only once, while JAX traces. Pass a key, as in "
            f"{name}=jax.random.key(0)."
        )
    number = seeds.require_number(np.random if given is None else given, subject)
    return np.array([number], np.int64).view(np.uint32)


def of_array(given: Any, subject: str) -> Any:
    if given.dtype == np.uint32 and given.shape in _RAW_KEYS:
        return _of_raw_key(given)
    is_key = jnp.issubdtype(given.dtype, jax.dtypes.prng_key)
    if given.shape not in ((), (1,)) or not (is_key or jnp.issubdtype(given.dtype, np.integer)):
        raise TypeError(
            f"{subject} must be one key or one integer, not {given.dtype}{list(given.shape)}. "
            "Map over several with jax.vmap."
        )
    if is_key:
        return _of_key(given)
    if isinstance(given, np.ndarray):
        return given.astype(np.int64).reshape(1).view(np.uint32)
    if given.dtype.itemsize == 8:
        return given.reshape(1).view(np.uint32)
    low, high = given.reshape(()), -(given.reshape(()) < 0).astype(np.int32)
    return jnp.stack([low.astype(np.uint32), high.astype(np.uint32)])


@jax.jit
def _of_key(key: Any) -> Any:
    def bits(key: Any) -> Any:
        return jax.random.bits(key.reshape(()), (2,), np.uint32)

    # Under `vmap`, rbg draws for every item from the first item's key.
    if "rbg" in str(jax.random.key_impl(key)):
        return jax.custom_batching.sequential_vmap(bits)(key)  # type: ignore[no-untyped-call]
    return bits(key)


@jax.jit
def _of_raw_key(data: Any) -> Any:
    is_default = data.shape == jax.eval_shape(jax.random.PRNGKey, 0).shape
    kind = None if is_default else _RAW_KEYS[data.shape]
    return _of_key(jax.random.wrap_key_data(data, impl=kind))
