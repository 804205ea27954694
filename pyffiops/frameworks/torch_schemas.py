"""The names and schemas of torch's operators, as text. Nothing here needs torch.

Exported programs hold these, so they never change. An installed plugin's namespace is
`pyffiops_<module>_<key of the op's calls>`, which a later build shares. Any other plugin's is
`pyffiops_<plugin>_<content hash>`, as all were in 0.1.0.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Collection

from pyffiops.frameworks.arguments import is_mutable
from pyffiops.loading import search
from pyffiops.signature import Parameter, Signature

PREFIX, FUNCTIONAL = "pyffiops_", "__functional"
_TYPES = {
    "array": "Tensor",
    "int": "SymInt",
    "float": "float",
    "bool": "bool",
    "str": "str",
    "type": "ScalarType",
    "complex": "float[]",  # its two parts
    "bytes": "int[]",
}

ABSENT = "_absent"
"""Names, parted by spaces, the outputs to leave out and the lists of tensors that are None."""


def by_content(plugin: str, digest: str) -> str:
    return f"{PREFIX}{identifier(plugin)}_{digest[:16]}"


def by_calls(plugin: str, module: str, key: str) -> str:
    stem = plugin if search.is_bundled(module) else module.replace(".", "_")
    return f"{PREFIX}{identifier(stem)}_{key}"


def operator_name(op: str, siblings: Collection[str]) -> str:
    """Every namespace in `torch.ops` has the attributes `name` and `_dir` of its own."""
    name = identifier(op)
    while name in ("name", "_dir") or (name != op and name in siblings):
        name += "_op"
    return name


def may_overlap(signature: Signature) -> bool:
    """Whether a program may also hold a check that written tensors are disjoint."""
    written = [*filter(is_mutable, signature.parameters), *signature.outputs]
    return len(written) > 1 or any(each.is_list for each in written)


def number_keyword(parameter: Parameter) -> str:
    """`k: int | int32[B]` is `Tensor? k`, and a keyword that holds the number if that is None."""
    return f"_{identifier(parameter.name)}_number"


@functools.cache
def identifier(name: str) -> str:
    """Spell a name as a schema can hold it."""
    if name in ("Ellipsis", "NoneType"):  # keywords there
        return f"{name}_"
    return re.sub(r"\W", lambda found: f"u{ord(found[0]):x}", name, flags=re.ASCII)


def is_placed(parameter: Parameter) -> bool:
    return bool(parameter.array and not (parameter.array.host or parameter.array.seed))


def is_factory(signature: Signature) -> bool:
    """Whether a call may have no tensor to take its device from, and so takes `device=`."""
    return not any(
        p.kind == "array" and is_placed(p) and not p.may_lack_array for p in signature.parameters
    )


def is_optional_tensors(parameter: Parameter) -> bool:
    """The dispatcher does not look into a `Tensor[]?`, so such a list is empty, and `ABSENT`."""
    return parameter.kind == "list[array]" and parameter.optional


def takes_absent(signature: Signature) -> bool:
    return any(map(is_optional_tensors, signature.parameters)) or any(
        output.optional and not output.switch for output in signature.outputs
    )


def _lacks_defaults(signature: Signature) -> bool:
    """None cannot stand for a default where it has a meaning of its own."""
    return any(
        is_optional_tensors(p) or p.number or (p.optional and has_none_for_default(p))
        for p in signature.parameters
    )


def encodes_arguments(signature: Signature) -> bool:
    """Whether a call as the op takes it may not fit the schema."""
    kinds = {parameter.kind for parameter in signature.parameters}
    return _lacks_defaults(signature) or bool(kinds & {"complex", "bytes"})


def differs(signature: Signature) -> bool:
    """Whether such a call may need its arguments encoded, drawn or renamed."""
    return encodes_arguments(signature) or any(
        _is_seed(p) or identifier(p.name) != p.name for p in signature.parameters
    )


def write(signature: Signature, *, tensor_floats: bool, functional: bool = False) -> str:
    """Return the schema, without the operator's name.

    With `tensor_floats`, each of `floats` is a tensor with no axes, as a scalar output always is.
    A `functional` operator writes nothing: it returns the new values of the `Mut` arrays, as one
    list after its outputs.
    """
    positional: list[str] = []
    keywords: list[str] = []
    in_tensors = floats(signature) if tensor_floats else []
    has_defaults = not (tensor_floats or _lacks_defaults(signature))
    for index, parameter in enumerate(signature.parameters):
        kind = "array" if parameter in in_tensors else parameter.item_kind
        alias = f"(a{index}!)" if is_mutable(parameter) and not functional else ""
        declared, name = _type(parameter, _TYPES[kind] + alias), identifier(parameter.name)
        if parameter.default_variable:
            declared += "?"
        if parameter.has_default and has_defaults and not _is_seed(parameter):
            default = _literal(parameter)
            optional = "?" if default is None else ""
            declared += f"{optional} {name}={default}"
        else:
            declared += f" {name}"
        (keywords if parameter.keyword_only else positional).append(declared)
    numbers = [parameter for parameter in signature.parameters if parameter.number]
    for parameter in numbers:
        kind = "array" if parameter in in_tensors else str(parameter.number)
        keywords.append(f"{_TYPES[kind]}? {number_keyword(parameter)}=None")
    if is_factory(signature):
        keywords.append("Device? device=None")
    if takes_absent(signature):
        keywords.append(f'str {ABSENT}=""')
    declared = ", ".join([*positional, "*", *keywords] if keywords else positional)
    outputs = [_type(output, "Tensor") for output in signature.outputs] + ["Tensor[]"] * functional
    return f"({declared}) -> {outputs[0] if len(outputs) == 1 else '(' + ', '.join(outputs) + ')'}"


def takes_none(signature: Signature, parameter: Parameter) -> bool:
    """Whether its type in the schema ends in `?`. None may then stand for its default."""
    hides_default = has_none_for_default(parameter) and not _lacks_defaults(signature)
    return _type(parameter, "").endswith("?") or bool(parameter.default_variable) or hides_default


def _is_seed(parameter: Parameter) -> bool:
    return bool(parameter.array and parameter.array.seed)


def _type(parameter: Parameter, text: str) -> str:
    is_optional = parameter.may_lack_array and not is_optional_tensors(parameter)
    return text + "[]" * parameter.is_list + "?" * is_optional


def _literal(parameter: Parameter) -> str | None:
    """Spell a default. One that a schema cannot hold is declared as None, which stands for it."""
    kind, default = parameter.kind, parameter.default
    if default is None or kind == "bool" or (kind == "int" and abs(default) < 2**62):
        return repr(default)
    if kind == "float" and math.isfinite(default):
        return repr(float(default))
    if kind == "str" and re.fullmatch(r"[\w .+-]*", default, re.ASCII):
        return f'"{default}"'
    return None


def has_none_for_default(parameter: Parameter) -> bool:
    return parameter.has_default and _literal(parameter) is None


def floats(signature: Signature) -> list[Parameter]:
    """Return the floats that may be given as tensors: a fake kernel does not need their values."""
    candidates = [
        p
        for p in signature.parameters
        if "float" in (p.item_kind, p.number) and not (p.is_list and p.optional)
    ]
    if not candidates:
        return candidates
    needed = {part.value for whole in signature.shaping for part in whole.walk()}
    parts = (part for condition in signature.conditions for part in condition.walk())
    needed |= {part.value for part in parts if part.operator == "present"}
    read = {
        it.value for whole in signature.shaping for it in whole.walk() if it.operator == "float"
    }
    return [p for p in candidates if p.name not in (read if p.number else needed)]
