"""What `PFO_GRAD` means, for any framework: what is saved, and what has a gradient."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from pyffiops.calling.op import Op
from pyffiops.frameworks import inference
from pyffiops.frameworks.arguments import Place, Values, is_mutable
from pyffiops.signature import Parameter


class Gradient(NamedTuple):
    """How an op is differentiated."""

    op: Op
    """The gradient op."""
    saved: tuple[Parameter, ...]
    """The parameters and outputs of the forward op that it takes."""
    outputs: tuple[Parameter, ...]
    """The outputs that are differentiable."""
    constants: tuple[Parameter, ...]
    """The other outputs."""
    inputs: frozenset[str]
    """The inputs that it gives a gradient for."""
    needs_link: bool
    """Whether a second derivative is an error, but nothing saved leads back to some such input."""
    no_second_derivative: str | None
    """Why there is no second derivative, if there is none."""
    ambiguous: str | None
    """A `Mut` array that it reads, without saying whether it means the old value or the new."""
    optional: tuple[str | None, ...]
    """For each output of the gradient op that may be left out, its input. Empty if none may."""

    def out_for(self, needed: Container[str]) -> tuple[Any, ...] | None:
        """Return the `out` that leaves out every gradient but those of these inputs, if any.

        Use it only where the gradient op is not differentiated, as that may need them all.
        """
        out = tuple(None if name is None or name in needed else False for name in self.optional)
        return out if False in out else None

    def arguments(self, saved: Values, cotangents: Values) -> Values:
        """Return the gradient op's arguments. `cotangents` goes by the outputs' names."""
        offered = {**saved, **{f"d_{name}": value for name, value in cotangents.items()}}
        parameters = self.op.description.signature.parameters
        for p in parameters:  # other ops may be given the same cotangent, so one writes a copy
            if p.array and p.array.mutable and p.name not in saved:
                if (value := offered.get(p.name)) is None:
                    continue
                offered[p.name] = [item * 1 for item in value] if p.is_list else value * 1
        return {p.name: offered.get(p.name, p.default) for p in parameters}


def by_input(results: Values) -> Values:
    """Return a gradient op's outputs under the names of the inputs that they belong to."""
    return {name.removeprefix("d_"): value for name, value in results.items()}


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
def gradient_of(op: Op) -> Gradient | None:
    backward = _gradient_op(op)
    if backward is None:
        return None
    signature = op.description.signature
    taken = {parameter.name for parameter in backward.description.signature.parameters}
    outputs = tuple(
        output for output in signature.outputs if output.array and f"d_{output.name}" in taken
    )
    constants = tuple(output for output in signature.outputs if output not in outputs)
    inputs = _differentiated(backward) & {
        p.name for p in signature.parameters if p.array and not (p.array.mutable or p.array.no_grad)
    }
    optional = tuple(
        o.name.removeprefix("d_") if o.optional and not o.switch and o.name[:2] == "d_" else None
        for o in backward.description.signature.outputs
    )
    read = {p.name for p in backward.description.signature.parameters if not is_mutable(p)}
    refusal = _why_no_second_derivative(
        op, backward, [output.name for output in constants if output.name in taken]
    )
    return Gradient(
        backward,
        tuple(p for p in (*signature.parameters, *signature.outputs) if p.name in taken),
        outputs,
        constants,
        inputs,
        bool(refusal) and not (inputs <= taken or any(it.name in taken for it in outputs)),
        refusal,
        next((p.name for p in signature.parameters if is_mutable(p) and p.name in read), None),
        optional if any(optional) else (),
    )


def _gradient_op(op: Op) -> Op | None:
    name = op.description.gradient
    return None if name is None or _refusal(op) else getattr(op.library, name)


def _refusal(op: Op) -> str | None:
    """Return why the gradient op cannot be used, if there is one and it cannot."""
    name = op.description.gradient
    return op.library.__description__.ops[name].refusal if name else None


def _differentiated(backward: Op) -> frozenset[str]:
    outputs = backward.description.signature.outputs
    return frozenset(output.name.removeprefix("d_") for output in outputs)


def _why_no_second_derivative(op: Op, backward: Op, constants: list[str]) -> str | None:
    claim = f"{op.full_name}(): it has no second derivative, because"
    second = _gradient_op(backward)
    if second is None:
        lack = f"its gradient op {backward.__name__} has no PFO_GRAD."
        return f"{claim} {_refusal(backward) or lack}"
    for name in constants:
        if name in _differentiated(second):
            return (
                f"{claim} {second.__name__} returns d_{name}, which {backward.__name__} does not "
                "take, so that term would be lost."
            )
    return None


def require_gradient(
    op: Op, place: Place, state: str, fix: str, values: Values | None = None
) -> Gradient | None:
    """Return the op's gradient for an input that wants one, or raise if that would be lost.

    None means that nothing is lost: the input is `NoGrad`, or the call writes no floats. Without
    its `values`, that must hold of every call.
    """
    gradient = gradient_of(op)
    if gradient and place.name in gradient.inputs:
        if name := gradient.ambiguous:
            raise TypeError(
                f"{op.full_name}(): {place} {state}, but the gradient op {gradient.op.__name__} "
                f"reads {name}, which the op overwrites. Have the op return what its gradient "
                f"needs of {name} as an output, and the gradient op take that."
            )
        return gradient
    array = next(p.array for p in op.description.signature.parameters if p.name == place.name)
    assert array
    if not array.mutable and (array.no_grad or not _writes_floats(op, values)):
        return None
    if refusal := _refusal(op):
        raise TypeError(f"{op.full_name}(): {place} {state}, but its gradient op {refusal}")
    lack = "the op has no gradient (PFO_GRAD)"
    if gradient:
        lack = f"the gradient op {gradient.op.__name__} returns no d_{place.name}"
    if array.mutable:
        lack = "is written, and a Mut array gets no gradient"
    raise TypeError(f"{op.full_name}(): {place} {state}, but {lack}. {fix}")


def _writes_floats(op: Op, values: Values | None) -> bool:
    signature = op.description.signature
    written = [*filter(is_mutable, signature.parameters), *signature.outputs]
    if values is not None:
        absent = inference.switched_off(op, values)
        written = [each for each in written if each.name not in absent]
    kernels = op.description.kernels if values is None else inference.fitting_kernels(op, values)
    return any(
        each.array.dtype_in(kernel.dtypes).startswith(("float", "bfloat", "complex"))
        for each in written
        if each.array and not each.array.no_grad
        for kernel in kernels
    )
