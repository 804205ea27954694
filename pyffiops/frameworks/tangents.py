"""Computes the tangents of a call's outputs, in any framework."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from pyffiops.calling.op import Op
from pyffiops.frameworks.arguments import Place, Values, arrays, is_number, map_arrays, with_arrays
from pyffiops.frameworks.gradients import Derivative
from pyffiops.loading.derivatives import FORWARD


class Framework(NamedTuple):
    """A layout is whatever has an array's `shape` and `dtype`, and tells where it lies."""

    run: Callable[[Values], Values]
    """Calls the derivative's op."""
    zeros: Callable[[Any], Any]
    """Of a layout."""
    broadcast: Callable[[Any, Any], Any]
    """An array, to a shape."""
    cast: Callable[[Any, Any], Any]
    """An array, to a dtype."""


def push(
    op: Op,
    tangent: Derivative,
    saved: Values,
    layouts: Values,
    given: dict[Place, Any],
    framework: Framework,
) -> dict[Place, Any]:
    """Return the tangent of each differentiable output. `given` leaves out those that are zero.

    `layouts` has the call's arguments and outputs, and `saved` those that `tangent` takes.
    """
    outputs = {at: it for at, it in arrays(tangent.outputs, layouts) if is_inexact(it)}
    if tangent.mode is not FORWARD:
        return {
            at: _from_gradient(op, tangent, saved, layouts, at, given, framework) for at in outputs
        }
    seeds: Values = {}
    for p in op.description.signature.parameters:
        if p.array and f"t_{p.name}" in tangent.takes.values():
            items = [
                given[at] if at in given else framework.zeros(it) for at, it in arrays([p], layouts)
            ]
            seeds |= with_arrays([p], layouts, items)
            if is_number(p, seeds[p.name]):
                seeds[p.name] = {"int": 0, "float": 0.0, "bool": False}[str(p.number)]
    found = tangent.named(framework.run(tangent.arguments(saved, seeds)))
    is_broadcast = op.description.is_elementwise or tangent.op.description.is_elementwise
    for at, layout in outputs.items():
        array = found[at.name] and at.get(found) if at.item is not None else found[at.name]
        if is_broadcast and array is not None:
            array = framework.broadcast(array, layout.shape)
        outputs[at] = _checked(op, tangent, f"t_{at}", array, layout.shape, layout.dtype)
    return outputs


def is_inexact(layout: Any) -> bool:
    return "complex" in (name := str(layout.dtype)) or "float" in name


def _checked(op: Op, tangent: Derivative, label: str, array: Any, shape: Any, dtype: Any) -> Any:
    found = None if array is None else (tuple(array.shape), array.dtype)
    if found != (tuple(shape), dtype):
        raise TypeError(
            f"{op.full_name}(): forward mode needs {label} to have the shape and dtype "
            f"{tuple(shape), dtype}, but {tangent.op.__name__} returns {found}."
        )
    return array


def _from_gradient(
    op: Op,
    gradient: Derivative,
    saved: Values,
    layouts: Values,
    output: Place,
    given: dict[Place, Any],
    framework: Framework,
) -> Any:
    """Each element is a function of its own, whose slopes are the gradients for a seed of 1.

    For complex numbers, that gives the tangent's real part, and a seed of i the imaginary one.
    """
    layout = output.get(layouts)
    if not gradient.op.description.is_elementwise:  # which would sum over what was broadcast
        saved = map_arrays(gradient.saved, saved, lambda it: framework.broadcast(it, layout.shape))

    def part(seed: complex) -> Any:
        seeds = map_arrays(gradient.outputs, layouts, framework.zeros)
        seeds[output.name] = seeds[output.name] + seed
        slopes, terms = gradient.named(framework.run(gradient.arguments(saved, seeds))), []
        for at, tangent in given.items():
            slope = _checked(op, gradient, f"d_{at}", slopes[at.name], layout.shape, tangent.dtype)
            is_complex = "complex" in str(slope.dtype)
            terms.append((slope.conj() * tangent).real if is_complex else slope * tangent)
        return framework.cast(sum(terms[1:], terms[0]), layout.dtype)

    return part(1) + 1j * part(1j) if "complex" in str(layout.dtype) else part(1)
