"""What JAX is doing with the code that is running now."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import jax

from pyffiops.frameworks.jax import internals

_increment = jax.jit(lambda number: number + 1)


def is_traced(arrays: Iterable[Any]) -> bool:
    """Whether a call on these arrays is transformed. `jit` records even one on constants."""
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        return True
    return internals.innermost_trace() == "DynamicJaxprTrace" and _is_recording()


def stands_for_many() -> bool:
    """Whether this one run of the code stands for many, as under `jit`, `scan` and `vmap`."""
    trace = internals.innermost_trace()
    return _is_recording() if trace == "DynamicJaxprTrace" else trace is not None


def _is_recording() -> bool:
    """It is not under `jax.ensure_compile_time_eval`."""
    return isinstance(_increment(0), jax.core.Tracer)
