"""Gives a custom call its op's derivatives."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pyffiops.calling.op import Op
from pyffiops.frameworks import gradients, inference, saving, splitting, tangents
from pyffiops.frameworks.arguments import Place, Values, arrays, map_arrays, with_arrays
from pyffiops.frameworks.gradients import Derivative
from pyffiops.frameworks.jax import internals, linear, lowering, results, uncompiled
from pyffiops.loading.derivatives import FORWARD
from pyffiops.signature import Parameter

_FIX = "Pass it through jax.lax.stop_gradient."
_Zero = jax.custom_derivatives.SymbolicZero


class _Caller(NamedTuple):
    """What the op whose derivative a call computes says of differentiating that call."""

    reverse: str | None = None
    forward: str | None = None
    """Each is the reason why that mode is refused, if it is."""
    held: frozenset[str] = frozenset()
    """The parameters that follow from the caller's inputs, but count as constants."""
    source: splitting.Source | None = None


_USER = _Caller()


def apply(
    op: Op, values: Values, out: tuple[Any, ...] | None = None, caller: _Caller = _USER
) -> Values:
    """Return an op's results."""
    parameters = op.description.signature.parameters
    if lowering.obstacle(op):
        uncompiled.require_only_arrays(op)
    values = _with_dtypes(op, _stop(filter(_is_no_grad, parameters), values))
    operands = [array for _, array in arrays(parameters, values)]
    # The rule may outlive this trace, so it must not hold its tracers.
    attributes = map_arrays(parameters, values, lambda array: array.shape)
    versions = {each: saving.object_versions(op, each, values) for each in _derivatives(op)}

    @jax.custom_jvp
    def call(*operands: Any) -> Values:
        inputs = with_arrays(parameters, attributes, operands)
        if lowering.obstacle(op):
            return uncompiled.emit(op, inputs, out)
        return lowering.emit(op, inputs, out, caller.source, rule)

    def rule(primals: Any, changes: Any) -> tuple[Values, Values]:
        operands = list(map(_as_array, primals))
        made, inputs = call(*operands), with_arrays(parameters, attributes, operands)
        moving = {
            place: change
            for (place, operand), change in zip(arrays(parameters, inputs), changes, strict=True)
            if not isinstance(change, (_Zero, internals.Zero)) and tangents.is_inexact(operand)
        }
        return made, _linearize(op, inputs, made, moving, caller, versions)

    call.defjvp(rule, symbolic_zeros=True)
    axes = _varying_axes(op, operands)
    made = call(*(_vary(operand, axes) for operand in operands))
    if not operands:
        made = map_arrays(results.traced(op), made, lambda result: _vary(result, axes))
    return _hold_constants(op, made)


def _derivatives(op: Op) -> list[Derivative]:
    return [*filter(None, (gradients.gradient_of(op), gradients.tangent_of(op)))]


def _linearize(
    op: Op,
    inputs: Values,
    made: Values,
    moving: dict[Place, Any],
    caller: _Caller,
    versions: dict[Derivative, dict[str, int]],
) -> Values:
    """Return the results' tangents, as a linear map that JAX may evaluate or transpose."""
    signature, returned = op.description.signature, results.traced(op)
    kinds = {at: jax.typeof(it).to_tangent_aval() for at, it in arrays(returned, made)}
    floats = {at: kinds[at] for at, it in arrays(returned, made) if tangents.is_inexact(it)}
    found = {}
    if moving and floats:
        known = made | inputs  # which has the old value of a Mut array
        slots = (*signature.parameters, *map(results.as_array, signature.outputs))
        kept = [p for p in slots if any(each.keeps(p.name) for each in versions)]
        residuals = dict(arrays(kept, known))
        types = map_arrays(slots, known, jax.typeof)
        call = _Linearized(op, types, [*residuals], [*moving], floats, caller, versions)
        function = linear.Map(op.full_name, call.forward, call.backward, [*floats.values()])
        values = linear.bind(function, [*residuals.values()], [*moving.values()])
        found = dict(zip(floats, values, strict=True))
    items = [found[at] if at in found else _Zero(kind) for at, kind in kinds.items()]
    return with_arrays(returned, made, items)


class _Linearized(NamedTuple):
    """A call, less its arrays. What a mode lacks is an error only once that mode is used."""

    op: Op
    types: Values
    """The arguments and outputs, with a type for each array."""
    residuals: list[Place]
    moving: list[Place]
    """The inputs that are being differentiated."""
    floats: dict[Place, Any]
    """The results that have tangents, with the types of those."""
    caller: _Caller
    versions: dict[Derivative, dict[str, int]]

    def forward(self, residuals: list[Any], changes: list[Any]) -> list[Any]:
        op, layouts = self.op, self._layouts()
        if self.caller.forward:
            raise TypeError(self.caller.forward)
        given = {
            at: _as_array(change)
            for at, change in zip(self.moving, changes, strict=True)
            if at.name not in self.caller.held and gradients.require_tangent(op, at, _FIX, layouts)
        }
        for output in results.scalars(op):
            if Place(output.name, None) in self.floats:
                raise TypeError(
                    f"{op.full_name}(): {output.name} would need a tangent, but a float output has "
                    "none. Declare it as an array with no axes."
                )
        found = {}
        if given and (tangent := gradients.tangent_of(op)):
            framework = tangents.Framework(
                lambda arguments: self._derive(tangent, arguments, tangent.mode is FORWARD),
                linear.zeros,
                jnp.broadcast_to,
                jnp.astype,
            )
            saved = self._saved(tangent, residuals)
            found = tangents.push(op, tangent, saved, self.types, given, framework)
        return [
            _placed(found[at], kind) if at in found else linear.zeros(kind)
            for at, kind in self.floats.items()
        ]

    def backward(self, residuals: list[Any], cotangents: list[Any]) -> list[Any]:
        op, layouts = self.op, self._layouts()
        if self.caller.reverse:
            raise TypeError(self.caller.reverse)
        needed = {
            at.name
            for at in self.moving
            if at.name not in self.caller.held
            and gradients.require_gradient(op, at, "is being differentiated", _FIX, layouts)
        }
        given = {at: it for at, it in zip(self.floats, cotangents, strict=True) if it is not None}
        _refuse_lost_cotangents(op, given)
        gradient = gradients.gradient_of(op)
        if gradient is None or not needed:
            return [None] * len(self.moving)
        dense = [
            _conjugate(_as_array(given[at])) if at in given else linear.zeros(kind)
            for at, kind in arrays(gradient.outputs, self.types)
        ]
        seeds = with_arrays(gradient.outputs, self.types, dense)
        arguments = gradient.arguments(self._saved(gradient, residuals), seeds)
        out = gradient.out_for(needed, is_last=False)
        found = gradient.named(self._derive(gradient, arguments, True, out))
        return [
            self._as_cotangent(gradient, at, at.get(found))
            if at.name in needed and found[at.name] is not None
            else None
            for at in self.moving
        ]

    def _layouts(self) -> Values:
        return lowering.layouts(self.op, self.types)

    def _saved(self, derivative: Derivative, residuals: list[Any]) -> Values:
        """XLA never computes the zeros that stand for a `Shape`."""
        for output in results.scalars(self.op):
            if output in derivative.saved:
                raise TypeError(
                    f"{self.op.full_name}(): its {derivative.mode.noun} op takes {output.name}, "
                    "which JAX traces, but only arrays can be traced. Declare it in both as an "
                    "array with no axes."
                )
        known = dict(zip(self.residuals, map(_as_array, residuals), strict=True))
        items = [
            known[at] if derivative.keeps(at.name) else linear.zeros(kind)
            for at, kind in arrays(derivative.saved, self.types)
        ]
        return with_arrays(derivative.saved, self.types, items)

    def _derive(
        self,
        derivative: Derivative,
        given: Values,
        has_shapes: bool,
        out: tuple[Any, ...] | None = None,
    ) -> Values:
        """Call the gradient op or the tangent op. With `has_shapes`, its arrays have the op's."""
        op, noun = derivative.op, derivative.mode.noun
        for place, array in arrays(op.description.signature.parameters, given):
            if array is None:
                raise TypeError(
                    f"{op.full_name}(): {place} is absent from this call, but this {noun} op needs "
                    "it. Declare it with `| None`."
                )
        sources = {slot.name for slot in derivative.saved}
        for written in results.updated(op):
            if derivative.takes.get(written.name) in sources and given[written.name] is not None:
                raise ValueError(
                    f"{op.full_name}(): this gradient op writes {written.name}, but JAX arrays are "
                    "immutable, and a gradient cannot return it. Write it in an op of its own."
                )
        constants = {output.name for output in derivative.constants}
        held = frozenset(name for name, it in derivative.takes.items() if it in constants)
        source = splitting.Source(self.op, self._layouts(), derivative.origins)
        refusals = derivative.no_second_derivative, derivative.no_tangent
        caller = _Caller(*refusals, held, source if has_shapes else None)
        with saving.objects_unchanged(self.op, derivative, self.types, self.versions[derivative]):
            return apply(op, given, out, caller)

    def _as_cotangent(self, gradient: Derivative, place: Place, array: Any) -> Any:
        kind = place.get(self.types)
        if self.op.description.is_elementwise or gradient.op.description.is_elementwise:
            array = gradients.summed(array, kind.shape)
        if (array.shape, array.dtype) != (kind.shape, kind.dtype):
            raise TypeError(
                f"{self.op.full_name}(): {place} has the shape and dtype {kind.shape, kind.dtype}, "
                f"but {gradient.op.__name__} gives it a gradient with {array.shape, array.dtype}."
            )
        return _conjugate(_placed(array, kind))


def _as_array(operand: Any) -> Any:
    """Outside `jit`, what is differentiated may be a Python number."""
    return operand if hasattr(operand, "shape") else jnp.asarray(operand)


def _with_dtypes(op: Op, values: Values) -> Values:
    """Settle each `type[Q] = T`, which the gradient op may take."""
    parameters = op.description.signature.parameters
    open_ = [p for p in parameters if p.default_variable and values[p.name] is None]
    kernels = inference.fitting_kernels(op, lowering.layouts(op, values)) if open_ else []
    return values | {p.name: k.dtypes[p.variable] for k in kernels[:1] for p in open_ if p.variable}


def _refuse_lost_cotangents(op: Op, cotangents: Iterable[Place]) -> None:
    """A traced `float` output and a `Mut` array's new value would get a silent zero otherwise."""
    for result in (*results.scalars(op), *results.updated(op)):
        for place in (at for at in cotangents if at.name == result.name):
            what = "the new value of a Mut array" if result.array else "a float output"
            raise TypeError(
                f"{op.full_name}(): {place} is being differentiated, but {what} has no gradient. "
                f"{_FIX}"
            )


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
    constants = next((each.constants for each in _derivatives(op)), ())
    return _stop([p for p in results.returned(op) if p in constants or _is_no_grad(p)], made)


def _placed(array: Any, kind: Any) -> Any:
    """Give a derivative the sharding of its array, if the mesh's axes are explicit."""
    specs = (*kind.sharding.spec, *jax.typeof(array).sharding.spec)
    if any(axes is not None for axes in specs):
        array = jax.reshard(array, kind.sharding)  # type: ignore[no-untyped-call]
    return _vary(array, kind.mat.varying)


def _conjugate(array: Any) -> Any:
    """Gradient ops follow torch's convention for complex numbers, the conjugate of JAX's."""
    return jnp.conj(array) if jnp.iscomplexobj(array) else array
