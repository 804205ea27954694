"""A wrapped call's workspace: arrays that are typed as outputs are, and last for one call."""

from __future__ import annotations

from collections.abc import Mapping

from pyffiops.errors import BuildError, LoadError
from pyffiops.signature import Parameter, Signature, parse
from pyffiops.signature.model import ArrayType, Expr

_FORMS = {
    "+": "({} + {})",
    "-": "({} - {})",
    "*": "({} * {})",
    "//": "pfo_floor({}, {})",
    "%": "({0} - pfo_floor({0}, {1}) * {1})",
    "cdiv": "cdiv({}, {})",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "if": "({} ? {} : {})",
    "not": "(!{})",
    **{sign: f"({{}} {sign} {{}})" for sign in ("==", "!=", "<", "<=", ">", ">=")},
}
_OF_RUNS = {"prod": "prod({})", "len": "len({})", "index": "{}[{}]"}


def read(signature: Signature, given: object) -> tuple[Parameter, ...]:
    if given is None:
        return ()
    if not isinstance(given, Mapping) or not all(
        isinstance(text, str) for pair in given.items() for text in pair
    ):
        raise TypeError('scratch= is a dict of array types, such as {"work": "float32[N]"}.')
    return tuple(_array(signature, name, text) for name, text in given.items())


def _array(signature: Signature, name: str, text: str) -> Parameter:
    inputs = ", ".join(f"{each.name}: {each.annotation}" for each in signature.parameters)
    try:
        if any(name == each.name for each in signature.outputs):
            raise BuildError("an output has that name.")
        parsed = parse(f"({inputs and '*, '}{inputs}) -> ({name}: {text})")
        array = parsed.outputs[0].array if len(parsed.outputs) == 1 else None
        if (
            array is None
            or (parsed.outputs[0].name, parsed.outputs[0].kind) != (name, "array")
            or parsed.outputs[0].optional
            or parsed.conditions
            or array != ArrayType(array.dtype, array.axes, derived=array.derived)
            or not set(parsed.variables) <= set(signature.variables)
        ):
            raise BuildError(f"it is a plain array, such as float32[N, N], not {text}.")
        sizes(array)
    except (LoadError, BuildError) as error:
        raise BuildError(f"scratch {name}: {error}") from None
    return parsed.outputs[0]


def sizes(array: ArrayType) -> list[str]:
    """Return factors of the number of elements, written as they would be in a call."""
    return [f"prod({a.value})" if a.operator == "run" else _size(a) for a in array.axes]


def _size(size: Expr) -> str:
    if size.operator in ("const", "axis", "bool"):
        return f"({size.value})"
    if size.operator == "present":
        return f"present({size.value})"
    if size.operator in _FORMS:
        return _FORMS[size.operator].format(*map(_size, size.operands))
    if size.operator in _OF_RUNS and size.operands[0].operator == "run":
        run, *rest = size.operands
        return _OF_RUNS[size.operator].format(run.value, *map(_size, rest))
    raise BuildError(
        "its axes may use names, arithmetic, `if` with one condition, *S, prod(S), len(S) and "
        f"S[i], but not {size.text}."
    )
