"""Compares an op's gradient op and tangent op with finite differences of the op."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from pyffiops.calling.op import Op
from pyffiops.loading import derivatives
from pyffiops.loading.derivatives import FORWARD, REVERSE, Mode
from pyffiops.signature import Parameter
from pyffiops.testing import cases
from pyffiops.testing.cases import Array, Case
from pyffiops.testing.comparing import Results, element, epsilon, widen
from pyffiops.testing.running import FaultError, Runner

_MAX_ELEMENTS = 2048  # in larger arrays, rounding drowns the effect of one element
_STEPS = {
    "float64": (2**-20, 2**-9),
    "float32": (2**-8, 2**-11),
    "float16": (2**-5, 2**-4),
    "bfloat16": (2**-4, 2**-3),
}
"""A gradient is wrong only if it disagrees at both steps, since one may cross a kink."""


class _UncheckedError(Exception):
    """Says which derivatives could not be compared."""


def check(runner: Runner, results: Results) -> str | None:
    """Raise `FaultError` for a wrong derivative. Return what could not be checked, if anything."""
    description, skipped = runner.op.description, []
    modes = [mode for mode in (REVERSE, FORWARD) if description.derivative(mode.macro)[0]]
    if "straight_through" in description.traits:  # its two modes must still agree
        steps = [_compare_modes] if len(modes) == 2 else []
    else:
        steps = [_check_gradient if mode is REVERSE else _check_tangent for mode in modes]
    for step in steps:
        try:
            step(runner, results)
        except _UncheckedError as error:
            skipped.append(str(error))
    return " and ".join(skipped) or None


class _Derivative:
    """Runs the gradient op or the tangent op for one call, whose arrays go by their labels."""

    def __init__(self, runner: Runner, results: Results, mode: Mode) -> None:
        self.runner, self.mode, self.arrays = runner, mode, {**runner.inputs, **results}
        op, noun = runner.op, mode.noun
        self.op: Op = getattr(op.library, op.description.derivative(mode.macro)[0] or "")
        if any(values.dtype.kind == "c" for values in self.arrays.values()):
            raise _UncheckedError(f"complex {noun}s, which have two conventions")
        if self.op.description.refusal:
            raise _UncheckedError(f"{noun} ops that need a newer pyffiops")
        if any(output.class_name for output in runner.signature.outputs):
            raise _UncheckedError(f"{noun}s of ops that make objects")
        self.takes, self.gives = derivatives.match(op.description, self.op.description, mode)
        self.seeds = {
            label: cases.sample(it.shape, it.dtype, runner.case.seed, mode.prefix + label)
            for label, it in (results if mode is REVERSE else runner.inputs).items()
            if mode.prefix + _name(label) in self.takes.values()
        }
        """A random gradient for each output, or a random tangent for each input."""
        self.case = self._case()
        constant = {p.name for p in runner.signature.parameters if p.array and p.array.no_grad}
        self.inputs = [
            label
            for label, values in runner.inputs.items()
            if values.dtype.name in _STEPS and values.size and _name(label) not in constant
        ]
        if not self.inputs or max(it.size for it in self.arrays.values()) > _MAX_ELEMENTS:
            raise _UncheckedError(
                f"{noun}s that have no call with 1 to {_MAX_ELEMENTS} floats in an array"
            )

    def _given(self, label: str, seeds: Results) -> Array:
        """Return the array for one of its own labels."""
        source = self.takes[_name(label)] + label.removeprefix(_name(label))
        return self.arrays[source] if source in self.arrays else seeds[source[2:]]

    def _case(self) -> Case:
        runner, arrays, outputs = self.runner, self.arrays, self.runner.signature.outputs
        offered = runner.shapes | {
            o.name: arrays[o.name].shape for o in outputs if o.kind == "array" and o.name in arrays
        }
        for output in (o for o in outputs if f"len({o.name})" in arrays):
            count = range(int(arrays[f"len({output.name})"]))
            offered[output.name] = [arrays[f"{output.name}[{item}]"].shape for item in count]
        offered |= {o.name: _as_attribute(o, arrays[o.name]) for o in outputs if not o.array}
        for slot in self.mode.ends(runner.signature)[0]:
            value: Any = offered[slot.name]
            zero = type(value)(0) if cases.is_number(slot, value) else value
            offered.setdefault(self.mode.prefix + slot.name, zero)
        arguments: dict[str, Any] = {}
        dtypes = {}
        for p in self.op.description.signature.parameters:
            value = arguments[p.name] = offered.get(self.takes.get(p.name, ""), p.default)
            if p.variable and value:
                dtypes[p.variable] = value
            for label, _ in cases.items(p, value):
                if p.array and p.array.is_generic and not p.array.derived:
                    dtypes[p.array.dtype] = self._given(label, self.seeds).dtype.name
        device = runner.case.device
        for kernel in self.op.description.kernels:
            if kernel.device == device and dtypes.items() <= kernel.dtypes.items():
                return Case(self.op.__name__, device, kernel.dtypes, arguments, runner.case.seed)
        raise _UncheckedError(f"{self.mode.noun}s that have no {device} kernel for some dtypes")

    def run(self, seeds: Results) -> Results:
        """Return the derivatives, widened, by the labels of their arrays."""
        noun, description = self.mode.noun, self.op.description
        try:
            labels = cases.input_shapes(description.signature, self.case)
            given = {label: self._given(label, seeds) for label in labels}
            made = Runner(self.op, self.case, self.runner.announce, given).run()
        except (FaultError, TypeError, ValueError) as error:
            raise FaultError(f"wrong {noun}", f"its {noun} op fails: {error}") from None
        is_broadcast = self.runner.op.description.is_elementwise or description.is_elementwise
        found = {}
        for label, values in self.arrays.items():
            own = self.gives.get(_name(label), "") + label.removeprefix(_name(label))
            if own not in made or values.dtype.name not in _STEPS or not values.size:
                continue
            found[label] = widen(made[own])
            if is_broadcast and made[own].shape != values.shape:
                fit = _summed_back if self.mode is REVERSE else _spread
                found[label] = fit(found[label], values.shape)
            if (shape := found[label].shape) != values.shape:
                subject = self.mode.prefix + label
                message = f"{subject} has the shape {shape}, but {label} has {values.shape}"
                raise FaultError(f"wrong {noun}", message)
        return found


def _name(label: str) -> str:
    return label.partition("[")[0]


def _check_gradient(runner: Runner, results: Results) -> None:
    backward = _Derivative(runner, results, REVERSE)
    found = backward.run(backward.seeds)
    for label in (it for it in backward.inputs if it in found):

        def claim(at: int, label: str = label) -> tuple[float, str]:
            slope = float(found[label].flat[at])
            return slope, f"{element(f'd_{label}', found[label], at)} is {slope:.6g}"

        _check_input(runner, results, backward.seeds, label, claim, "wrong gradient")


def _check_tangent(runner: Runner, results: Results) -> None:
    forward = _Derivative(runner, results, FORWARD)
    zeros = {label: np.zeros_like(values) for label, values in forward.seeds.items()}
    weights = {
        label: cases.sample(results[label].shape, results[label].dtype, runner.case.seed, label)
        for label in forward.run(zeros)
    }
    for label in (it for it in forward.inputs if it in zeros):

        def claim(at: int, label: str = label) -> tuple[float, str]:
            seed = zeros[label].copy()
            seed.flat[at] = -2  # a tangent of 1 would hide an op that is not linear in it
            slope = _product(weights, forward.run(zeros | {label: seed}))[0] / -2
            where = element(f"t_{label}", seed, at)
            return slope, f"{where} gives a weighted sum of the outputs the slope {slope:.6g}"

        _check_input(runner, results, weights, label, claim, "wrong tangent")


def _compare_modes(runner: Runner, results: Results) -> None:
    """Both modes apply one Jacobian J, so `d_y . (J t_x)` equals `(J' d_y) . t_x`."""
    backward, forward = (_Derivative(runner, results, mode) for mode in (REVERSE, FORWARD))
    gradients = backward.run(backward.seeds)
    shared = gradients.keys() & forward.inputs
    tangents = {k: it if k in shared else np.zeros_like(it) for k, it in forward.seeds.items()}
    (one, size), (other, other_size) = (
        _product(backward.seeds, forward.run(tangents)),
        _product(tangents, gradients),
    )
    rounding = max(epsilon(runner.inputs[label].dtype) for label in forward.inputs)
    if abs(one - other) > 2 * rounding**0.5 * (size + other_size + 1):  # never true of NaN
        raise FaultError(
            "wrong tangent",
            f"its tangent op gives a weighted sum of the outputs the slope {one:.6g}, but its "
            f"gradient op gives {other:.6g}",
        )


def _product(weights: Results, arrays: Results) -> tuple[float, float]:
    """Return the weighted sum of the arrays, and that of the terms' magnitudes."""
    terms = [widen(weights[label]) * arrays[label] for label in arrays if label in weights]
    return float(sum(map(np.sum, terms))), float(sum(np.sum(np.abs(it)) for it in terms))


def _as_attribute(output: Parameter, value: Array) -> Any:
    if output.is_list:
        return json.loads(value.tobytes()) if output.kind == "list[str]" else value.tolist()
    if output.kind == "str":
        return value.tobytes().decode()
    return value.tobytes() if output.kind == "bytes" else value.item()


def _check_input(
    runner: Runner,
    results: Results,
    weights: Results,
    label: str,
    claim: Callable[[int], tuple[float, str]],
    fault: str,
) -> None:
    """`claim` gives the slope of the weighted outputs for an element, and that in words."""
    values = runner.inputs[label]
    for at in sorted({0, values.size - 1, runner.case.seed % values.size}):
        (claimed, words), slopes = claim(at), []
        for step in _STEPS[values.dtype.name]:
            (left, right), noise = zip(
                *(_slope(runner, results, weights, label, at, side) for side in (-step, step)),
                strict=True,
            )
            # The derivative lies between the two one-sided slopes, even at a kink.
            middle = (left + right) / 2
            slack = abs(right - left) / 2 + max(noise) + (step + 1e-4) * abs(middle) + step**2
            if not np.isfinite(slack) or abs(claimed - middle) <= slack:
                break
            slopes.append(middle)
        else:
            raise FaultError(fault, f"{words}, but finite differences give {slopes[0]:.6g}")


def _summed_back(gradient: Array, shape: tuple[int, ...]) -> Array:
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    total = gradient.sum(
        tuple(axis for axis, size in enumerate(padded) if size == 1), keepdims=True
    )
    return total.reshape(shape) if total.shape == padded else gradient


def _spread(tangent: Array, shape: tuple[int, ...]) -> Array:
    try:
        return np.broadcast_to(tangent, shape)
    except ValueError:
        return tangent


def _slope(
    runner: Runner, results: Results, weights: Results, label: str, at: int, step: float
) -> tuple[float, float]:
    """Return the slope of the weighted sum of the outputs, and a bound on its rounding error."""
    values = runner.inputs[label]
    moved = values.copy()
    moved.flat[at] = float(values.flat[at]) + step
    step = float(moved.flat[at]) - float(values.flat[at])
    try:
        after = runner.run(inputs={label: moved})
    except ValueError:  # the step left the op's domain
        return np.nan, np.nan
    change = noise = 0.0
    for name, weight in weights.items():
        old, new = widen(results[name]), widen(after.get(name, weight))
        if (
            old.shape != new.shape or after.keys() != results.keys()
        ):  # the step changed a Dynamic output's size
            return np.nan, np.nan
        change += float(np.sum(widen(weight) * (new - old)))
        # Wide types round at every operation, and narrow ones only as they store the result.
        rounding = epsilon(weight.dtype) * (1 if weight.itemsize <= 2 else 8)
        errors = rounding * np.abs(widen(weight)) * (np.abs(old) + 1)
        noise += float(np.sqrt(np.sum(errors**2)))
    return change / step, noise / abs(step)
