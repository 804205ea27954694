"""Matches the names of a gradient op or a tangent op with those of the op that declares it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from pyffiops.errors import LoadError
from pyffiops.signature import Parameter, Signature

if TYPE_CHECKING:
    from pyffiops.loading.description import OpDescription

_WIDER = {"int": "float", "list[int]": "list[float]"}


class Mode(NamedTuple):
    macro: str
    noun: str
    prefix: str

    def ends(self, forward: Signature) -> tuple[tuple[Parameter, ...], tuple[Parameter, ...]]:
        """Return the slots whose derivatives its op is given, and those whose it returns."""
        if self is REVERSE:
            return forward.outputs, forward.parameters
        return forward.parameters, forward.outputs


REVERSE, FORWARD = Mode("PFO_GRAD", "gradient", "d_"), Mode("PFO_JVP", "tangent", "t_")


class Names(NamedTuple):
    takes: dict[str, str]
    """For each parameter that is given something, what: such as `x`, `y` or `d_y`."""
    gives: dict[str, str]
    """For each array whose derivative it returns, the output that has it."""


def match(op: OpDescription, other: OpDescription, mode: Mode) -> Names:
    """Raise `LoadError` unless `other` can be called for the op."""
    forward, derivative = op.signature, other.signature
    subject, renames = f"its {mode.noun} op {other.name}", op.derivative(mode.macro)[1]
    given, returned = mode.ends(forward)
    seeds = {mode.prefix + each.name: each for each in given if each.array}
    own = {each.name: each for each in (*forward.parameters, *forward.outputs)}
    wanted = {mode.prefix + each.name: each for each in returned if each.array}
    takes, gives = _read(renames, mode, derivative, seeds | own, wanted)
    for each in derivative.parameters:
        if each.name in seeds | own:
            takes.setdefault(each.name, each.name)
    _check_parameters(derivative, takes, seeds, own, subject, mode)

    renamed = set(gives.values())
    for output in (each for each in derivative.outputs if each.name not in renamed):
        # A plain gradient op may leave the prefix out.
        name = output.name
        if mode is REVERSE and not (renames or name.startswith("d_")):
            name = f"d_{name}"
        if name in wanted:
            gives.setdefault(name, output.name)
        elif output.name.startswith(mode.prefix) and name[2:] not in own and not renames:
            raise _wrong_output(subject, output, wanted)
    # Beside a derivative, it may return arrays that nothing uses, such as a workspace.
    outputs = {each.name: each for each in derivative.outputs}
    for name, output_name in gives.items():
        if outputs[output_name].kind != wanted[name].kind:
            raise _wrong_output(subject, outputs[output_name], wanted)
    if outputs and not gives:
        raise _wrong_output(subject, derivative.outputs[0], wanted)
    if (renames or mode is FORWARD) and seeds.keys().isdisjoint(takes.values()):
        raise LoadError(f"{subject} is given none of {', '.join(seeds)}.")
    return Names(takes, {name[2:]: output for name, output in gives.items()})


def _read(
    renames: str,
    mode: Mode,
    derivative: Signature,
    offered: Mapping[str, Parameter],
    wanted: Mapping[str, Parameter],
) -> tuple[dict[str, str], dict[str, str]]:
    parameters = [each.name for each in derivative.parameters]
    outputs = [each.name for each in derivative.outputs]
    takes: dict[str, str] = {}
    gives: dict[str, str] = {}
    for pair in renames.split(",") if renames.strip() else ():
        left, _, right = (part.strip() for part in pair.partition("="))
        is_argument = left in parameters and right in offered
        is_result = left in wanted and right in outputs
        subject = f"{mode.macro} has the rename {pair.strip()!r}"
        if is_argument and is_result:
            raise LoadError(f"{subject}, which fits both a parameter and an output. Rename one.")
        if not (is_argument or is_result):
            raise LoadError(
                f"{subject}. Write {'|'.join(parameters)}={'|'.join(offered)} for a parameter, "
                f"or {'|'.join(wanted)}={'|'.join(outputs)} for an output."
            )
        if left in (found := takes if is_argument else gives):
            raise LoadError(f"{mode.macro} renames {left} twice.")
        found[left] = right
    return takes, gives


def _check_parameters(
    derivative: Signature,
    takes: Mapping[str, str],
    seeds: Mapping[str, Parameter],
    own: Mapping[str, Parameter],
    subject: str,
    mode: Mode,
) -> None:
    offered = {**seeds, **own}
    for each in derivative.parameters:
        name = takes.get(each.name)
        if name is None:
            # An optional array that is never given may be a misspelt derivative.
            is_doubtful = seeds.keys().isdisjoint(takes.values())
            if not each.has_default or (each.array and (is_doubtful or each.array.seed)):
                raise LoadError(
                    f"{subject} takes {each.name}, which is none of {', '.join(offered)}."
                )
            continue
        source = offered[name]
        if name in seeds and name in own:
            raise LoadError(
                f"{name}, which {subject} takes, names both one of the op's own arrays and the "
                f"{mode.noun} of {name[2:]}. Rename {name[2:]}."
            )
        if each.kind not in (source.kind, _WIDER.get(source.kind)):
            raise LoadError(f"{subject} takes {each.name} as {each.kind}, not as {source.kind}.")
        if source.number and each.number != source.number:
            raise LoadError(f"{subject} must take {each.name} as {source.annotation}, like the op.")
        if reads_elements(each) and source.array and source.array.shape_only:
            raise LoadError(f"{subject} reads {name}, but the op has only its Shape.")
        if mode is FORWARD and (is_written(each) or is_written(source)):
            if each.array and not reads_elements(each):
                continue
            raise LoadError(
                f"{subject} takes {name}, which is Mut. A tangent op writes only its outputs, and "
                "reads nothing that the op overwrites: have the op return what it needs."
            )


def reads_elements(parameter: Parameter) -> bool:
    return bool(parameter.array and not parameter.array.shape_only)


def is_written(parameter: Parameter) -> bool:
    return parameter.mutable_object or bool(parameter.array and parameter.array.mutable)


def _wrong_output(subject: str, output: Parameter, wanted: Mapping[str, Parameter]) -> LoadError:
    choices = ", ".join(f"the {each.kind} {name}" for name, each in wanted.items())
    return LoadError(
        f"{subject} returns the {output.kind} {output.name}, which is none of {choices}."
    )


def check(op: OpDescription, ops: Mapping[str, OpDescription]) -> None:
    names = {}
    for mode in (REVERSE, FORWARD):
        if (other := op.derivative(mode.macro)[0]) is None:
            continue
        if other not in ops:
            raise LoadError(f"{mode.macro} names {other}, but no PFO_OP declares that.")
        if not ops[other].refusal:
            names[mode] = match(op, ops[other], mode)
    if FORWARD in names and (REVERSE in names or op.gradient is None):
        _check_tangents(op, names[FORWARD], names.get(REVERSE))


def _check_tangents(op: OpDescription, tangent: Names, gradient: Names | None) -> None:
    """An output is differentiable in both modes or in neither, so that no tangent is lost."""
    subject = f"its tangent op {op.tangent}"
    for output in op.signature.outputs:
        if not (array := output.array) or array.no_grad:
            continue
        name = output.name
        is_float = any(is_inexact(array.dtype_in(kernel.dtypes)) for kernel in op.kernels)
        has_gradient = gradient is None or f"d_{name}" in gradient.takes.values()
        if is_float and has_gradient and name not in tangent.gives:
            raise LoadError(
                f"{subject} returns no t_{name}. If {name} counts as a constant, declare it NoGrad."
            )
        if name in tangent.gives and not has_gradient:
            raise LoadError(
                f"{subject} returns t_{name}, but its gradient op {op.gradient} takes no d_{name}, "
                f"so {name} is not differentiable."
            )


def is_inexact(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat", "complex"))
