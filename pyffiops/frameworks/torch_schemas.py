"""The names and schemas of torch's operators, as text. Nothing here needs torch."""

from __future__ import annotations

from pyffiops.signature import Parameter, Signature


def is_placed(parameter: Parameter) -> bool:
    return bool(parameter.array and not (parameter.array.host or parameter.array.seed))


def is_factory(signature: Signature) -> bool:
    """Whether a call may have no tensor to take its device from, and so takes `device=`."""
    return not any(
        p.kind == "array" and is_placed(p) and not p.optional for p in signature.parameters
    )
