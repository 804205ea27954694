"""Gives a custom call its op's gradient."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pyffiops.calling.op import Op
from pyffiops.frameworks import gradients, inference, saving, splitting
from pyffiops.frameworks.arguments import Place, Values, arrays, map_arrays, with_arrays
from pyffiops.frameworks.gradients import Gradient
from pyffiops.frameworks.jax import lowering, results, uncompiled
from pyffiops.signature import Parameter

_FIX = "Pass it through jax.lax.stop_gradient."
_Zero = jax.custom_derivatives.SymbolicZero


def apply(
    op: Op,
    values: Values,
    refusal: str | None = None,
    out: tuple[Any, ...] | None = None,
    source: splitting.Source | None = None,
) -> Values:
    """Return an op's results. With a `refusal`, differentiating them raises it."""
    signature, gradient = op.description.signature, gradients.gradient_of(op)
    emit: Any = functools.partial(lowering.emit, source=source)
    if lowering.obstacle(op):
        uncompiled.require_only_arrays(op)
        emit = uncompiled.emit
    values = _with_dtypes(op, _stop([p for p in signature.parameters if _is_no_grad(p)], values))
    places = [place for place, _ in arrays(signature.parameters, values)]
    operands = [place.get(values) for place in places]
    types = [jax.typeof(operand) for operand in operands]
    # The rules below may outlive this trace, so they must not hold its tracers.
    attributes = map_arrays(signature.parameters, values, lambda array: array.shape)
    described = lowering.layouts(op, values)
    versions = saving.object_versions(op, gradient, values) if gradient else {}

    # JAX remembers one structure of residuals for a traced call, whichever inputs later passes
    # differentiate, and loses it if `forward` raises. So each pass leaves its findings here, and
    # gives their index to `backward` as the shape of an empty array.
    findings: list[set[str] | str] = []

    @jax.custom_vjp
    def call(*operands: Any) -> Values:
        return emit(op, with_arrays(signature.parameters, attributes, operands), out)

    def forward(*primals: Any) -> tuple[Values, tuple[Values, Any]]:
        operands = [_as_array(primal.value) for primal in primals]
        inputs = with_arrays(signature.parameters, attributes, operands)
        perturbed = [at for at, primal in zip(places, primals, strict=True) if primal.perturbed]
        findings.append(finding := _needed(op, inputs, perturbed, refusal))
        made, saved = call(*operands), {}
        if gradient:
            # A second derivative that does not exist must reach the gradient op, which refuses it.
            known = inputs | (made if gradient.no_second_derivative else _hold_constants(op, made))
            saved = {p.name: known[p.name] for p in gradient.saved if p.array}
        return made, (saved, np.empty((0, findings.index(finding)), np.bool_))

    def backward(residuals: tuple[Values, Any], cotangents: Values) -> tuple[Any, ...]:
        saved, needed = residuals[0], findings[residuals[1].shape[-1]]
        if all(isinstance(cotangent, _Zero) for cotangent in jax.tree.leaves(cotangents)):
            return (None,) * len(places)
        if isinstance(needed, str):
            raise TypeError(needed)
        _refuse_lost_cotangents(op, cotangents)
        if gradient is None or not needed:
            return (None,) * len(places)
        _refuse_saved_scalars(op, gradient)
        dense = map_arrays(gradient.outputs, cotangents, _as_gradient)
        with saving.objects_unchanged(op, gradient, attributes, versions):
            origin = splitting.Source(op, described, splitting.shapes_from(op))
            found = _by_input(gradient, attributes | saved, dense, needed, origin)
        is_broadcast = op.description.is_elementwise or gradient.op.description.is_elementwise
        return tuple(
            _as_cotangent(place.get(found), kind, is_broadcast) if place.name in found else None
            for place, kind in zip(places, types, strict=True)
        )

    call.defvjp(forward, backward, symbolic_zeros=True)
    axes = _varying_axes(op, operands)
    made = call(*(_vary(operand, axes) for operand in operands))
    if not operands:
        made = map_arrays(results.traced(op), made, lambda result: _vary(result, axes))
    return _hold_constants(op, made)


def _as_array(operand: Any) -> Any:
    """Outside `jit`, what is differentiated may be a Python number."""
    return operand if hasattr(operand, "shape") else jnp.asarray(operand)


def _needed(op: Op, inputs: Values, perturbed: list[Place], refusal: str | None) -> set[str] | str:
    """Name the inputs whose gradients are needed, or return why one of them cannot be had."""
    places = [at for at in perturbed if jnp.issubdtype(at.get(inputs).dtype, jnp.inexact)]
    if places and refusal:
        return refusal
    state, layouts = "is being differentiated", lowering.layouts(op, inputs)
    try:
        return {
            at.name for at in places if gradients.require_gradient(op, at, state, _FIX, layouts)
        }
    except TypeError as error:
        return str(error)


def _with_dtypes(op: Op, values: Values) -> Values:
    """Settle each `type[Q] = T`, which the gradient op may take."""
    parameters = op.description.signature.parameters
    open_ = [p for p in parameters if p.default_variable and values[p.name] is None]
    kernels = inference.fitting_kernels(op, lowering.layouts(op, values)) if open_ else []
    return values | {p.name: k.dtypes[p.variable] for k in kernels[:1] for p in open_ if p.variable}


def _refuse_saved_scalars(op: Op, gradient: Gradient) -> None:
    for output in results.scalars(op):
        if output in gradient.saved:
            raise TypeError(
                f"{op.full_name}(): its gradient op takes {output.name}, which JAX traces, but "
                "only arrays can be traced. Declare it in both as an array with no axes."
            )


def _refuse_lost_cotangents(op: Op, cotangents: Values) -> None:
    """A traced `float` output and a `Mut` array's new value would get a silent zero otherwise."""
    for result in (*results.scalars(op), *results.updated(op)):
        for place, cotangent in arrays([results.as_array(result)], cotangents):
            is_zero = isinstance(cotangent, (_Zero, type(None)))
            if not is_zero and jnp.issubdtype(cotangent.dtype, jnp.inexact):
                what = "the new value of a Mut array" if result.array else "a float output"
                raise TypeError(
                    f"{op.full_name}(): {place} is being differentiated, but {what} has no "
                    f"gradient. {_FIX}"
                )


def _by_input(
    gradient: Gradient,
    saved: Values,
    cotangents: Values,
    needed: set[str],
    source: splitting.Source,
) -> Values:
    """Run the gradient op, and return the gradients that are needed."""
    op, given = gradient.op, gradient.arguments(saved, cotangents)
    for place, array in arrays(op.description.signature.parameters, given):
        if array is None:
            raise TypeError(
                f"{op.full_name}(): {place} is absent from this call, but this gradient op needs "
                "it. Declare it with `| None`."
            )
    for written in results.updated(op):
        if saved.get(written.name) is not None:
            raise ValueError(
                f"{op.full_name}(): this gradient op writes {written.name}, but JAX arrays are "
                "immutable, and a gradient cannot return it. Write it in an op of its own."
            )
    refusal = gradient.no_second_derivative
    found = apply(op, given, refusal, gradient.out_for(needed) if refusal else None, source)
    outputs = {output.name: found[output.name] for output in op.description.signature.outputs}
    pairs = gradients.by_input(outputs).items()
    return {name: value for name, value in pairs if name in needed and value is not None}


def _varying_axes(op: Op, operands: list[Any]) -> frozenset[Any]:
    """Return the axes of a `shard_map` along which results vary. Each device makes a draw."""
    if "random" in op.description.traits:
        return frozenset(jax.sharding.get_abstract_mesh().manual_axes)
    return frozenset().union(*(jax.typeof(operand).mat.varying for operand in operands))


def _vary(array: Any, axes: frozenset[Any]) -> Any:
    """Cast an array to vary along these axes. JAX then sums its gradient over them."""
    lacking = tuple(sorted(axes - jax.typeof(array).mat.varying, key=str))
    return jax.lax.pcast(array, lacking, to="varying") if lacking else array


def _is_no_grad(parameter: Parameter) -> bool:
    return parameter.array is not None and parameter.array.no_grad


def _stop(parameters: Iterable[Parameter], values: Values) -> Values:
    return values | map_arrays(parameters, values, jax.lax.stop_gradient)


def _hold_constants(op: Op, made: Values) -> Values:
    """Stop the gradients of the results that have none."""
    gradient = gradients.gradient_of(op)
    constants = gradient.constants if gradient else ()
    return _stop([p for p in results.returned(op) if p in constants or _is_no_grad(p)], made)


def _as_gradient(cotangent: Any) -> Any:
    if isinstance(cotangent, _Zero):
        return jnp.zeros(cotangent.shape, cotangent.dtype)
    return _conjugate(_as_array(cotangent))


def _as_cotangent(gradient: Any, kind: Any, is_broadcast: bool) -> Any:
    """Give a gradient its input's shape and, with explicit mesh axes, its sharding."""
    if is_broadcast:
        gradient = gradients.summed(gradient, kind.shape)
    if any(axes is not None for axes in kind.sharding.spec):
        gradient = jax.reshard(gradient, kind.sharding)  # type: ignore[no-untyped-call]
    return _conjugate(gradient)


def _conjugate(array: Any) -> Any:
    """Gradient ops follow torch's convention for complex numbers, the conjugate of JAX's."""
    return jnp.conj(array) if jnp.iscomplexobj(array) else array
