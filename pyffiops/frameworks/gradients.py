"""What `PFO_GRAD` and `PFO_JVP` mean in any framework: what is saved and what is differentiated."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Container, Sequence
from typing import Any

from pyffiops.calling.op import Op
from pyffiops.frameworks import inference
from pyffiops.frameworks.arguments import Place, Values, is_mutable, map_arrays, markable
from pyffiops.loading import derivatives
from pyffiops.loading.derivatives import FORWARD, REVERSE, Mode, Names
from pyffiops.signature import Parameter


class NoGradientError(TypeError):
    """An input requires grad, and its op cannot give it one."""


@dataclasses.dataclass(frozen=True, eq=False)
class Derivative:
    """How an op is differentiated: by its gradient op, or by its tangent op."""

    mode: Mode
    op: Op
    takes: dict[str, str]
    """What each of its parameters is given, such as `x`, `y` or `d_y`. Others have defaults."""
    gives: dict[str, str]
    """For each array whose derivative it returns, the output that has it."""
    saved: tuple[Parameter, ...]
    """The parameters and outputs of the forward op that it takes."""
    shapes: frozenset[str]
    """Those of `saved` of which it takes only the `Shape`."""
    inputs: frozenset[str]
    """The inputs that are differentiable."""
    outputs: tuple[Parameter, ...]
    """The outputs that are differentiable."""
    constants: tuple[Parameter, ...]
    """The other outputs."""
    no_second_derivative: str | None
    """Why its results cannot be differentiated in reverse mode, if they cannot."""
    no_tangent: str | None
    """The same for forward mode, where its own op would not notice."""
    needs_link: bool
    """Whether it depends on some input in a way that nothing saved would show to autograd."""
    ambiguous: str | None
    """A `Mut` array that it reads, without saying whether it means the old value or the new."""
    needed_later: frozenset[str]
    """Its outputs without which its own derivatives cannot be called."""

    def out_for(self, needed: Container[str], *, is_last: bool = True) -> tuple[Any, ...] | None:
        """Return the `out` that leaves out every gradient but those of these inputs, if any.

        Unless this derivative `is_last`, what a further one may need stays.
        """
        unused = {*self.gives.values()} - {it for name, it in self.gives.items() if name in needed}
        unused -= set() if is_last else self.needed_later
        outputs = self.op.description.signature.outputs
        out = [False if o.optional and not o.switch and o.name in unused else None for o in outputs]
        return tuple(out) if False in out else None

    def arguments(self, saved: Values, seeds: Values) -> Values:
        """Return its op's arguments. `seeds` has outputs' gradients, or inputs' tangents."""
        offered = {**saved, **{self.mode.prefix + name: value for name, value in seeds.items()}}
        given = {}
        for p in self.op.description.signature.parameters:
            source = self.takes.get(p.name)
            given[p.name] = p.default if source is None else offered[source]
            if is_mutable(p) and source not in saved:  # other ops may be given the same gradient
                given |= map_arrays([p], given, lambda array: array * 1)
        return given

    def named(self, results: Values) -> Values:
        """Return its op's outputs under the names of the arrays whose derivatives they are."""
        return {name: results[output] for name, output in self.gives.items()}

    @property
    def seeded(self) -> frozenset[str]:
        """The arrays whose derivatives its op is given."""
        return frozenset(it.name for it in self.outputs) if self.mode is REVERSE else self.inputs

    @property
    def origins(self) -> dict[str, str]:
        """For each parameter and output of its op, the forward op's that has the same shape."""
        own = {slot.name for slot in self.saved}
        found = {name: it if it in own else it[2:] for name, it in self.takes.items()}
        return found | {output: name for name, output in self.gives.items()}

    def keeps(self, name: str) -> bool:
        """Whether the backward pass needs more of this slot than its shape."""
        return name in self.takes.values() and name not in self.shapes


def summed(gradient: Any, shape: Sequence[int]) -> Any:
    """Sum an elementwise op's gradient over the axes along which its input was broadcast."""
    if gradient is None:
        return None
    extra = len(gradient.shape) - len(shape)
    spread = [size == 1 and gradient.shape[extra + axis] != 1 for axis, size in enumerate(shape)]
    axes = (*range(extra), *(extra + axis for axis, is_spread in enumerate(spread) if is_spread))
    if not axes:
        return gradient
    total = gradient.sum(axes)
    return total[tuple(None if it else slice(None) for it in spread)] if any(spread) else total


@functools.cache
def gradient_of(op: Op) -> Derivative | None:
    return _derivative(op, REVERSE)


@functools.cache
def tangent_of(op: Op) -> Derivative | None:
    """Return what gives an op forward mode. For an elementwise op, that may be its gradient."""
    return gradient_of(op) if _uses_gradient(op) else _derivative(op, FORWARD)


def family(op: Op) -> list[Op]:
    """Return the op, and every op that differentiating it may call."""
    found = [op]
    for member in found:
        for mode in (REVERSE, FORWARD):
            if (declared := _declared(member, mode)) and declared[0] not in found:
                found.append(declared[0])
    return found


@functools.cache
def _declared(op: Op, mode: Mode) -> tuple[Op, Names] | None:
    name = op.description.derivative(mode.macro)[0]
    if name is None or _refusal(op, mode):
        return None
    other: Op = getattr(op.library, name)
    return other, derivatives.match(op.description, other.description, mode)


def _refusal(op: Op, mode: Mode) -> str | None:
    """Return why the op that it declares cannot be used, if there is one and it cannot."""
    name = op.description.derivative(mode.macro)[0]
    return op.library.__description__.ops[name].refusal if name else None


def _uses_gradient(op: Op) -> bool:
    """A gradient op that adds to some state must run only in a backward pass."""
    if op.description.tangent or not op.description.is_elementwise:
        return False
    if (declared := _declared(op, REVERSE)) is None:
        return False
    other, names = declared
    own = {slot.name for slot in op.description.signature.slots}
    parameters = other.description.signature.parameters
    return not any(names.takes.get(p.name) in own for p in parameters if derivatives.is_written(p))


def _inputs(op: Op, mode: Mode) -> frozenset[str] | None:
    """Name the inputs that are differentiable in a mode, if the op has that mode."""
    mode = REVERSE if _uses_gradient(op) else mode
    if (declared := _declared(op, mode)) is None:
        return None
    takes, gives = declared[1]
    return frozenset(
        p.name
        for p in op.description.signature.parameters
        if p.array and not (p.array.mutable or p.array.no_grad)
        if (p.name in gives if mode is REVERSE else f"t_{p.name}" in takes.values())
    )


def _derivative(op: Op, mode: Mode) -> Derivative | None:
    if (declared := _declared(op, mode)) is None:
        return None
    other, (takes, gives) = declared
    signature, inputs = op.description.signature, _inputs(op, mode) or frozenset()
    taking = [p for p in other.description.signature.parameters if p.name in takes]
    kept = {takes[p.name] for p in taking if not (p.array and p.array.shape_only)}
    read = {takes[p.name] for p in taking if derivatives.reads_elements(p) and not is_mutable(p)}
    saved = [p for p in (*signature.parameters, *signature.outputs) if p.name in takes.values()]
    outputs = tuple(
        it
        for it in signature.outputs
        if it.array and (f"d_{it.name}" in takes.values() if mode is REVERSE else it.name in gives)
        if mode is REVERSE or not it.array.no_grad
    )
    constants = tuple(output for output in signature.outputs if output not in outputs)
    # These follow from the inputs, but pass for constants.
    hidden = kept & {p.name for p in saved if p in constants or derivatives.is_written(p)}
    held = {name: source for name, source in takes.items() if source in hidden}
    reverse = _why_not_again(op, mode, other, held, REVERSE)
    forward = _why_not_again(op, mode, other, held, FORWARD) if hidden else None
    leads_back = inputs <= kept or any(it.name in kept for it in outputs)
    return Derivative(
        mode,
        other,
        takes,
        gives,
        tuple(saved),
        frozenset(p.name for p in saved if p.name not in kept),
        inputs,
        outputs,
        constants,
        reverse,
        forward,
        bool(mode is REVERSE and hidden and (reverse or forward) and not leads_back),
        next((p.name for p in signature.parameters if is_mutable(p) and p.name in read), None),
        _needed_by_derivatives(other),
    )


def _why_not_again(op: Op, first: Mode, other: Op, held: dict[str, str], mode: Mode) -> str | None:
    """`held` has the parameters of `other` that are given what passes for a constant."""
    claim = f"{op.full_name}(): it has no second derivative, because"
    inputs = _inputs(other, mode)
    if inputs is None:
        lack = f"its {first.noun} op {other.__name__} has no {mode.macro}."
        return f"{claim} {_refusal(other, mode) or lack}"
    for name in (name for name in held if name in inputs):
        return (
            f"{claim} {other.__name__} is differentiated for {name}, but the op's {held[name]} is "
            "not differentiable, so that term would be lost."
        )
    return None


def _needed_by_derivatives(op: Op) -> frozenset[str]:
    required = {
        names.takes.get(p.name)
        for other, names in filter(None, (_declared(op, REVERSE), _declared(op, FORWARD)))
        for p in other.description.signature.parameters
        if not p.optional
    }
    outputs = op.description.signature.outputs
    return frozenset(it.name for it in outputs if required & {it.name, f"d_{it.name}"})


def require_gradient(
    op: Op, place: Place, state: str, fix: str, values: Values | None = None
) -> Derivative | None:
    """Return the op's gradient for an input that wants one, or raise if that would be lost.

    None means that nothing is lost: the input is `NoGrad`, or the call writes no floats. Without
    its `values`, that must hold of every call.
    """
    gradient, subject = gradient_of(op), f"{op.full_name}(): {place} {state}"
    if gradient and place.name in gradient.inputs:
        if name := gradient.ambiguous:
            raise NoGradientError(
                f"{subject}, but the gradient op {gradient.op.__name__} reads {name}, which the op "
                f"overwrites. Have the op return what its gradient needs of {name} as an output, "
                "and the gradient op take that."
            )
        return gradient
    lack = "the op has no gradient (PFO_GRAD)"
    if gradient:
        lack = f"the gradient op {gradient.op.__name__} returns no d_{place.name}"
    if reason := _why_lost(op, place, REVERSE, lack, fix, values):
        raise NoGradientError(f"{subject}, but {reason}")
    return None


def require_tangent(
    op: Op, place: Place, fix: str, values: Values | None = None
) -> Derivative | None:
    """The same, for an input that has a tangent."""
    tangent, subject = tangent_of(op), f"{op.full_name}(): {place} has a tangent"
    if tangent and place.name in tangent.inputs:
        written = [p.name for p in markable(op) if _has_floats(op, [p], values)]
        if name := next(iter(written), tangent.ambiguous):
            raise TypeError(
                f"{subject}, but the op writes {name}, whose new value has none. Return that as "
                "an output, or declare it NoGrad if it should count as a constant."
            )
        return tangent
    lack = "the op has no forward-mode derivative (PFO_JVP)"
    if tangent and tangent.mode is FORWARD:
        lack = f"the tangent op {tangent.op.__name__} takes no t_{place.name}"
    elif tangent:
        lack = f"the gradient op {tangent.op.__name__} returns no d_{place.name}"
    if reason := _why_lost(op, place, FORWARD, lack, fix, values):
        raise TypeError(f"{subject}, but {reason}{'' if tangent else _as_derivative(op)}")
    return None


def _as_derivative(op: Op) -> str:
    """Explain an error from an op that the user may never have called, as under `hessian`."""
    for other in op.library.__description__.ops.values():
        for mode in (REVERSE, FORWARD):
            if other.derivative(mode.macro)[0] == op.__name__ != other.name:
                macro = "PFO_GRAD or PFO_JVP" if op.description.is_elementwise else "PFO_JVP"
                return (
                    f" It is the {mode.noun} op of {other.name}, so a second derivative of that op "
                    f"needs {macro} on {op.__name__}."
                )
    return ""


def _why_lost(
    op: Op, place: Place, mode: Mode, lack: str, fix: str, values: Values | None
) -> str | None:
    signature = op.description.signature
    array = next(p.array for p in signature.parameters if p.name == place.name)
    assert array
    if array.mutable:
        return f"is written, and a Mut array gets no {mode.noun}. {fix}"
    if array.no_grad or not _has_floats(op, [*markable(op), *signature.outputs], values):
        return None
    if refusal := _refusal(op, mode):
        return f"its {mode.noun} op {refusal}"
    return f"{lack}. {fix}"


def _has_floats(op: Op, written: Sequence[Parameter], values: Values | None) -> bool:
    if values is not None:
        absent = inference.switched_off(op, values)
        written = [each for each in written if each.name not in absent]
    kernels = op.description.kernels if values is None else inference.fitting_kernels(op, values)
    return any(
        derivatives.is_inexact(each.array.dtype_in(kernel.dtypes))
        for each in written
        if each.array and not each.array.no_grad
        for kernel in kernels
    )
