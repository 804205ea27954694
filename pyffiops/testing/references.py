"""Compares a kernel's results with those of its author's NumPy function, inside the worker."""

from __future__ import annotations

import functools
import inspect
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from pyffiops.signature import Signature
from pyffiops.testing import comparing
from pyffiops.testing.cases import Array, Fault
from pyffiops.testing.comparing import Results, distance, element, epsilon, widen
from pyffiops.testing.running import FaultError, Runner, labelled

Reference = Callable[..., Any]

FAILED = "reference error"
"""The kind of fault that is the reference's own."""

_ROUNDINGS = 64  # what a short formula may lose, in units of its last place
_FLOAT32 = float(np.finfo(np.float32).eps)


def bind(
    reference: Reference, signature: Signature, arguments: Mapping[str, Any]
) -> Callable[[], Any]:
    """Pass an op's arguments by name if the function has all their names, and else in order."""
    try:
        declared = inspect.signature(reference).parameters.values()
        names = {each.name for each in declared if each.kind != each.POSITIONAL_ONLY}
    except ValueError:
        names = set()
    by_name = {p.name for p in signature.parameters if p.keyword_only or names >= set(arguments)}
    return functools.partial(
        reference,
        *(arguments[p.name] for p in signature.parameters if p.name not in by_name),
        **{name: arguments[name] for name in by_name},
    )


def check(runner: Runner, results: Results) -> bool:
    """Raise `FaultError` if they differ. Return whether any number was compared."""
    try:
        expected = _evaluate(runner, runner.inputs)
    except Exception as error:
        if not all(values.size for values in runner.inputs.values()):
            return False  # NumPy refuses much that a kernel may define, such as an empty maximum
        raise FaultError(FAILED, f"{type(error).__name__}: {error}") from None
    for label in (each for each in expected.keys() & results.keys() if each.startswith("len(")):
        if results[label] != expected[label]:
            message = f"{label} is {results[label]}, but the reference gives {expected[label]}"
            raise FaultError("wrong result", message)
    if expected.keys() != results.keys():
        given, wanted = (", ".join(each) or "nothing" for each in (expected, results))
        raise FaultError(FAILED, f"the reference gives {given}, but the op gives {wanted}")
    for label, found in results.items():
        if found.shape != expected[label].shape:
            message = f"{label} has the shape {found.shape}, but the reference gives"
            raise FaultError("wrong result", f"{message} {expected[label].shape}")
    comparison = _Comparison(runner, expected)
    for label, found in results.items():
        comparison.require_close(label, found)
    return any(np.isfinite(widen(values)).any() for values in expected.values())


def _evaluate(runner: Runner, inputs: Results) -> dict[str, Array]:
    """Call the reference on copies, which it may write. Return what the kernel should give."""
    runner.announce(Fault(FAILED, ""))
    signature, copies = runner.signature, {label: v.copy() for label, v in inputs.items()}
    arguments = runner.arguments(copies)
    returned = bind(_unpickled(runner.case.reference), signature, arguments)()
    written = [p for p in signature.parameters if p.array and p.array.mutable]
    values = {p.name: arguments[p.name] for p in written}
    values |= _by_name(returned, [each.name for each in signature.outputs or written])
    expected: dict[str, Array] = {}
    for slot in signature.slots:
        expected |= labelled(slot, values.get(slot.name))
    for label in (label for label, array in expected.items() if array.dtype.kind in "OSUMm"):
        raise TypeError(f"it must return numbers for {label}.")
    return expected


@functools.lru_cache(maxsize=1)
def _unpickled(reference: bytes) -> Any:
    return pickle.loads(reference)


def _by_name(returned: Any, names: list[str]) -> Mapping[str, Any]:
    if returned is None or isinstance(returned, Mapping):
        return returned or {}
    if len(names) == 1:
        return {names[0]: returned}
    if not isinstance(returned, (tuple, list)) or len(returned) != len(names):
        raise TypeError(f"it must return a tuple of ({', '.join(names)}), or a dict.")
    return dict(zip(names, returned, strict=True))


def _is_round(values: Array) -> bool:
    """Return whether wide floats use only a few of their bits."""
    return values.itemsize > 2 and not (np.frexp(abs(widen(values)))[0] * 2**12 % 1 > 0).any()


class _Comparison:
    """Each further way to explain a difference is tried only if those before it leave one."""

    def __init__(self, runner: Runner, expected: Results) -> None:
        self.runner, self.expected = runner, expected
        self.floats = {k: v for k, v in runner.inputs.items() if epsilon(v.dtype)}
        # A sum of n terms loses about sqrt(n) units, and none is longer than the largest input.
        self.sum_roundings = max((v.size for v in runner.inputs.values()), default=0) ** 0.5

    def require_close(self, label: str, found: Array) -> None:
        expected = self.expected[label]
        is_wrong = self._excess(found, expected) > 0
        if not is_wrong.any():
            return
        # NumPy may be the less accurate of the two, as it is in a long sum of narrow floats.
        inputs, precise = self._precise
        expected = precise[label]
        excess = np.where(is_wrong, self._excess(found, expected), 0)
        moved = self._moved(inputs, label)
        # Round numbers were chosen to be ties or edges, so a jump there is not chance.
        are_round = all(map(_is_round, self.floats.values()))
        most = np.minimum(1e-3 * (1 + abs(widen(expected.ravel()))), 0.5) if are_round else np.inf
        while (excess > 0).any() and (other := next(moved, None)) is not None:
            excess = np.where(excess <= np.minimum(distance(expected, other), most), 0, excess)
        if (wrong := np.flatnonzero(excess > 0)).size:
            at = int(wrong[0])
            raise FaultError(
                "wrong result",
                f"{element(label, found, at)} is {found.flat[at]!s}, but the reference gives "
                f"{self.expected[label].flat[at]!s} ({wrong.size} of {found.size} elements differ)",
            )

    @functools.cached_property
    def _precise(self) -> tuple[Results, Results]:
        """The inputs in double precision and their results, if the reference takes those."""
        inputs = self.runner.inputs | {k: widen(v) for k, v in self.floats.items()}
        results = self._try(inputs)
        return (inputs, results) if results else (self.runner.inputs, self.expected)

    def _try(self, inputs: Results) -> Results | None:
        try:
            results = _evaluate(self.runner, inputs)
        except Exception:
            return None
        shapes = ({k: v.shape for k, v in each.items()} for each in (results, self.expected))
        return results if next(shapes) == next(shapes) else None

    def _moved(self, inputs: Results, label: str) -> Iterator[Array]:
        """Yield the results for inputs that differ by rounding, which shows the conditioning.

        These are the reference's: a wrong kernel could be so erratic as to excuse itself.
        """
        steps = {
            k: epsilon(v.dtype) * (1 if v.itemsize == 2 else 8 + self.sum_roundings)
            for k, v in self.floats.items()
            if v.itemsize > 1
        }
        for moved in comparing.nudged_inputs(inputs, steps, self.runner.case.seed):
            if results := self._try({**inputs, **moved}):
                yield results[label]

    def _excess(self, found: Array, expected: Array) -> Array:
        """Return how much further apart each two elements are than rounding explains."""
        if not epsilon(found.dtype):
            is_integer = expected.dtype.kind in "iub"  # which wraps around, as it does in C
            return distance(found, expected.astype(found.dtype) if is_integer else expected)
        gap = distance(found, expected)
        if (found.dtype.kind == "c") == (expected.dtype.kind == "c"):
            gap = np.minimum(gap, distance(found, expected.astype(found.dtype)))  # it may overflow
        return np.asarray(gap - self._tolerance(found.dtype, expected))

    def _tolerance(self, dtype: np.dtype[Any], expected: Array) -> Array:
        sizes = np.nan_to_num(np.abs(widen(expected.ravel())), nan=0, posinf=0)
        scale = sizes + (np.median(sizes) if sizes.size else 0)
        # Narrow floats are computed in float32, and rounded when they are stored.
        dtypes = (dtype, *(values.dtype for values in self.floats.values()))
        unit = max(min(epsilon(each), _FLOAT32) for each in dtypes)
        stored = epsilon(dtype) * (scale if dtype.itemsize == 2 else sizes)
        stored += float(comparing.limits(dtype).smallest_subnormal)
        computed = unit * (_ROUNDINGS + self.sum_roundings) * scale
        # Terms near 1 may cancel, as in 1 - cos(x). That must not excuse a result that is all tiny.
        cancelled = np.minimum(8 * unit, np.where(sizes == 0, np.inf, unit**0.5 * scale))
        chosen = self.runner.case.tolerance * np.where(scale == 0, 1, scale)
        return np.asarray(stored + computed + cancelled + chosen)
