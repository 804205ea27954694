"""Compares an op's gradient op with finite differences of the op."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from pyffiops.calling.op import Op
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


def check(runner: Runner, results: Results) -> str | None:
    """Raise `FaultError` for a wrong gradient. Return what could not be checked, if anything."""
    arrays = {**runner.inputs, **results}
    if any(values.dtype.kind == "c" for values in arrays.values()):
        return "complex gradients, which have two conventions"
    differentiable = [k for k, v in runner.inputs.items() if v.dtype.name in _STEPS and v.size]
    backward: Op = getattr(runner.op.library, runner.op.description.gradient or "")
    if backward.description.refusal:
        return "gradient ops that need a newer pyffiops"
    if any(output.class_name for output in runner.signature.outputs):
        return "gradients of ops that make objects"
    taken = {parameter.name for parameter in backward.description.signature.parameters}
    weights = {
        label: cases.sample(values.shape, values.dtype, runner.case.seed, f"d_{label}")
        for label, values in results.items()
        if f"d_{label.partition('[')[0]}" in taken
    }
    arrays |= {f"d_{label}": values for label, values in weights.items()}
    case = _backward_case(runner, backward, arrays)
    if case is None:
        return f"gradients that have no {runner.case.device} kernel for some dtypes"
    if not differentiable or max(values.size for values in arrays.values()) > _MAX_ELEMENTS:
        return f"gradients that have no call with 1 to {_MAX_ELEMENTS} floats in an array"
    try:
        labels = cases.input_shapes(backward.description.signature, case)
        gradients = Runner(backward, case, runner.announce, {k: arrays[k] for k in labels}).run()
    except (FaultError, TypeError, ValueError) as error:
        raise FaultError("wrong gradient", f"its gradient op fails: {error}") from None
    is_broadcast = runner.op.description.is_elementwise or backward.description.is_elementwise
    for label in differentiable:
        if (gradient := gradients.get(f"d_{label}")) is None:
            continue
        shape = runner.inputs[label].shape
        if is_broadcast and gradient.shape != shape:
            gradient = _summed_back(widen(gradient), shape)
        _check_input(runner, results, weights, label, gradient)
    return None


def _backward_case(runner: Runner, backward: Op, arrays: dict[str, Array]) -> Case | None:
    """Return the gradient op's call, or None if it has no kernel for it."""
    outputs = runner.signature.outputs
    offered = runner.shapes | {
        o.name: arrays[o.name].shape for o in outputs if o.kind == "array" and o.name in arrays
    }
    for output in (o for o in outputs if f"len({o.name})" in arrays):
        count = range(int(arrays[f"len({output.name})"]))
        offered[output.name] = [arrays[f"{output.name}[{item}]"].shape for item in count]
    offered |= {o.name: _as_attribute(o, arrays[o.name]) for o in outputs if not o.array}
    offered |= {f"d_{o.name}": offered[o.name] for o in outputs}
    arguments: dict[str, Any] = {}
    dtypes = {}
    for parameter in backward.description.signature.parameters:
        value = arguments[parameter.name] = offered.get(parameter.name, parameter.default)
        if parameter.variable and value:
            dtypes[parameter.variable] = value
        for label, _ in cases.items(parameter, value):
            if parameter.array and parameter.array.is_generic and not parameter.array.derived:
                dtypes[parameter.array.dtype] = arrays[label].dtype.name
    for kernel in backward.description.kernels:
        if kernel.device == runner.case.device and dtypes.items() <= kernel.dtypes.items():
            return Case(
                backward.__name__, kernel.device, kernel.dtypes, arguments, runner.case.seed
            )
    return None


def _as_attribute(output: Parameter, value: Array) -> Any:
    if output.is_list:
        return json.loads(value.tobytes()) if output.kind == "list[str]" else value.tolist()
    if output.kind == "str":
        return value.tobytes().decode()
    return value.tobytes() if output.kind == "bytes" else value.item()


def _check_input(
    runner: Runner, results: Results, weights: Results, label: str, gradient: Array
) -> None:
    values = runner.inputs[label]
    if gradient.shape != values.shape:
        message = f"d_{label} has the shape {gradient.shape}, but {label} has {values.shape}"
        raise FaultError("wrong gradient", message)
    for at in sorted({0, values.size - 1, runner.case.seed % values.size}):
        claimed, slopes = float(gradient.flat[at]), []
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
            raise FaultError(
                "wrong gradient",
                f"{element(f'd_{label}', values, at)} is {claimed:.6g}, but finite differences "
                f"give {slopes[0]:.6g}",
            )


def _summed_back(gradient: Array, shape: tuple[int, ...]) -> Array:
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    total = gradient.sum(
        tuple(axis for axis, size in enumerate(padded) if size == 1), keepdims=True
    )
    return total.reshape(shape) if total.shape == padded else gradient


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
