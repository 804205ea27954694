"""Checks that a gradient op fits the op that names it."""

from __future__ import annotations

from pyffiops.errors import LoadError
from pyffiops.signature import Signature


def check(forward: Signature, backward: Signature, name: str) -> None:
    """Raise `LoadError` unless `backward`, of the op `name`, can be called for `forward`."""
    if any(p.array and p.array.mutable for p in (*forward.parameters, *backward.parameters)):
        raise LoadError("an op with a Mut parameter can neither have a gradient nor be one.")
    offered = {f"d_{output.name}": output.kind for output in forward.outputs}
    cotangents = set(offered)
    for parameter in (*forward.parameters, *forward.outputs):
        if parameter.name in cotangents and any(
            parameter.name == taken.name for taken in backward.parameters
        ):
            raise LoadError(
                f"{parameter.name}, which its gradient op {name} takes, names both one of the op's "
                "own arrays and the gradient of an output. Rename the output."
            )
        offered[parameter.name] = parameter.kind
    for parameter in backward.parameters:
        kind = offered.get(parameter.name)
        if kind is None and not parameter.has_default:
            raise LoadError(
                f"its gradient op {name} takes {parameter.name}, which is none of "
                f"{', '.join(offered)}."
            )
        if kind not in (None, parameter.kind):
            raise LoadError(
                f"its gradient op {name} takes {parameter.name} as {parameter.kind}, not as {kind}."
            )
    wanted = {f"d_{p.name}": p.kind for p in forward.parameters if p.array}
    for output in backward.outputs:
        if wanted.get(output.name) != output.kind:
            raise LoadError(
                f"its gradient op {name} returns the {output.kind} {output.name}, which is none of "
                + ", ".join(f"the {kind} {gradient}" for gradient, kind in wanted.items())
                + "."
            )
