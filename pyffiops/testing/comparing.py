"""Decides whether two sets of results differ by more than rounding."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pyffiops.dtypes import DTYPES
from pyffiops.testing.cases import Array
from pyffiops.testing.running import Runner

Results = Mapping[str, Array]


@functools.cache
def epsilon(dtype: np.dtype[Any]) -> float:
    """Return the gap between 1 and the next number, or 0 for an exact dtype."""
    return float(limits(dtype).eps) if DTYPES[dtype.name].is_inexact else 0.0


def limits(dtype: np.dtype[Any]) -> Any:
    if dtype.kind in "fc" and dtype.type.__module__ == "numpy":
        return np.finfo(dtype)
    import ml_dtypes

    finfo: Any = ml_dtypes.finfo
    return finfo(dtype)


def widen(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def bytes_of(values: Array) -> Array:
    """Return a row of bytes for each element."""
    return np.frombuffer(values.tobytes(), np.uint8).reshape(values.size, values.itemsize)


def element(label: str, values: Array, position: int) -> str:
    index = ", ".join(map(str, np.unravel_index(position, values.shape)))
    return f"{label}[{index}]" if index else label


def first_changed(one: Results, other: Results) -> str | None:
    """Name the first element whose bits differ."""
    for label, values in one.items():
        if values.shape != other[label].shape:
            return f"the shape of {label}"
        if values.tobytes() != other[label].tobytes():
            changed = (bytes_of(values) != bytes_of(other[label])).any(axis=1)
            return element(label, values, int(changed.argmax()))
    return None


def disagreement(runner: Runner, expected: Results, found: Results) -> tuple[str, Any, Any] | None:
    """Return an element, and its two values, where rounding cannot explain the difference.

    Rounding explains as much as nudging the inputs' last bits does. That allows for long sums that
    cancel, and for a value on the edge between two integers.
    """
    for label, wanted in expected.items():
        if label not in found:  # of a list whose length rounding has changed
            continue
        if wanted.shape != found[label].shape:
            return f"the shape of {label}", wanted.shape, found[label].shape
        if wanted.tobytes() == found[label].tobytes():
            continue
        excess = distance(wanted, found[label]) - _tolerance(wanted)
        excess[_overflowed(wanted.ravel(), found[label].ravel())] = 0
        if (excess > 0).any():
            others = [each[label] for each in _nudged(runner) if label in each]
            nudged = [distance(wanted, other) for other in others if other.shape == wanted.shape]
            excess = np.where(excess <= 4 * np.max(nudged, axis=0, initial=0), 0, excess)
        if (excess > 0).any():
            at = int(excess.argmax())
            return element(label, wanted, at), wanted.flat[at], found[label].flat[at]
    return None


def distance(one: Array, other: Array) -> Array:
    """Return the gap between each two elements. A NaN is infinitely far from any number."""
    one, other = one.ravel(), other.ravel()
    a, b = widen(one), widen(other)
    gap = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    is_equal = a == b
    if one.dtype.kind in "iub" and other.dtype.kind in "iub":
        gap, is_equal = np.maximum(gap, 1), one == other  # float64 cannot tell large ones apart
    return np.where(is_equal | (np.isnan(a) & np.isnan(b)), 0, gap)


def _overflowed(one: Array, other: Array) -> Array:
    """Near float16's limit, where a kernel rounds decides which of its results stay finite."""
    if one.dtype != np.float16 or not (np.fmin(abs(one), abs(other)) > 2**12).any():
        return np.zeros(one.shape, bool)
    return np.asarray(~(np.isfinite(one) & np.isfinite(other)))


def _tolerance(values: Array) -> Array:
    gap = epsilon(values.dtype)
    relative = gap if values.itemsize <= 2 else gap**0.5 / 4
    sizes: Array = np.nan_to_num(np.abs(widen(values.ravel())), nan=0, posinf=0)
    return relative * (sizes + max(1.0, float(np.median(sizes))))


def _nudged(runner: Runner) -> Iterator[Results]:
    inputs = runner.inputs
    steps = {k: 2 * epsilon(v.dtype) for k, v in inputs.items() if v.itemsize > 1}
    return (runner.run(inputs=moved) for moved in nudged_inputs(inputs, steps, runner.case.seed))


def nudged_inputs(inputs: Results, steps: Mapping[str, float], seed: int) -> Iterator[Results]:
    """Yield the inputs that have a relative step, with each element moved up or down by that."""
    generator = np.random.default_rng(seed)
    floats = {label: inputs[label] for label, step in steps.items() if step}
    # Random signs may all agree over a short sum, so some trials alternate in runs.
    for run in (0, 0, 0, 0, 1, 2, 4):
        signs = {
            k: np.resize(np.repeat((-1, 1), run), v.shape)
            if run
            else generator.choice((-1, 1), v.shape)
            for k, v in floats.items()
        }
        for sign in (1, -1):
            yield {
                k: np.asarray(widen(v) * (1 + sign * signs[k] * steps[k])).astype(v.dtype)
                for k, v in floats.items()
            }
