"""Sends every call on a JAX array through XLA."""

import functools
from typing import Any

import jax
import numpy as np

from pyffiops.core import native


def view(array: Any, subject: str, role: str, stream: int | None) -> None:
    if not isinstance(array, (jax.Array, jax.core.Tracer)):
        return
    if role == "write":
        raise ValueError(
            f"{subject} is written, but JAX arrays are immutable. pyffiops.to_jax(op) returns an "
            "op's outputs and the new values of its Mut arrays."
        )
    raise native.Reroute("jax", f"{subject} is a JAX array")


def before_host_draw(subject: str) -> None:
    if (tracing := _tracing()) and tracing.stands_for_many():
        raise native.Reroute("jax", f"{subject} is drawn while JAX traces")


@functools.cache
def _tracing() -> Any:
    """A JAX that is not supported must not stop calls on other arrays."""
    try:
        from pyffiops.frameworks.jax import tracing
    except ImportError:
        return None
    return tracing


def seed_number(given: Any, subject: str) -> int | None:
    """A key that is traced has no number yet, and sends its call to JAX."""
    if not isinstance(given, jax.Array) or isinstance(given, jax.core.Tracer):
        return None
    from pyffiops.frameworks.jax import seeds

    with jax.ensure_compile_time_eval():
        return int(np.array(seeds.of_array(given, subject)).view(np.int64)[0])
