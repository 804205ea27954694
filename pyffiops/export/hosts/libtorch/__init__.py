"""libtorch and AOTInductor: the operators that `to_torch` defines, through torch's C interface."""

from __future__ import annotations

import math

from pyffiops.dtypes import DTYPES
from pyffiops.export import text
from pyffiops.export.parts import Job, Parts
from pyffiops.frameworks import torch_schemas as schemas
from pyffiops.frameworks.arguments import is_mutable
from pyffiops.loading.description import OpDescription
from pyffiops.signature import Parameter, compatibility

_IN_BOX, _NO_GRADIENT = 1, 2  # operators.h's
_OUTPUTS = ("array", "list[array]", "int", "float", "bool")


def refusal(op: OpDescription) -> str | None:
    signature = op.signature
    if any(slot.class_name for slot in signature.slots):
        return "an operator cannot take or return an object"
    for output in signature.outputs:
        if output.kind not in _OUTPUTS or signature.is_open_list(output):
            return f"an operator cannot return {output.annotation}"
    if not any(kernel.device in ("cpu", "cuda") for kernel in op.kernels):
        return "it has no kernel for the CPU or for CUDA"
    return None


def generate(job: Job, ops: list[OpDescription]) -> Parts:
    defaults = {body: f"give_default_{i}" for i, body in enumerate(map(_defaults, ops)) if body}
    rows: list[str] = []
    for op in ops:
        for is_functional in (False, True)[: 1 + any(map(is_mutable, op.signature.parameters))]:
            fields = [*_fields(job, op, is_functional), defaults.get(_defaults(op), "NULL")]
            rows.append(f"    {{{', '.join(fields)}, {_absent_names(op)}, kernel_{len(rows)}}},")
    needs_checks = any(schemas.may_overlap(op.signature) for op in ops)
    lines = [
        "#include <hosts/libtorch/operators.h>",
        "#include <math.h>",
        f"const bool is_namespace_chosen = {job.namespace is not None:d};",
        f"const bool needs_overlap_checks = {needs_checks:d};",
        *(f"static void {name}(Call *call, int index) {body}" for body, name in defaults.items()),
        *(
            f"static void kernel_{index}(Slot *stack, UNUSED uint64_t in, UNUSED uint64_t out) "
            f"{{ run_operator(&operators[{index}], stack); }}"
            for index in range(len(rows))
        ),
        "const Operator operators[] = {",
        *rows,
        "    {0}};\n",
    ]
    return Parts(sources={"operators.c": "\n".join(lines)})


def _fields(job: Job, op: OpDescription, is_functional: bool) -> list[str]:
    signature, description = op.signature, job.description
    name = schemas.operator_name(op.name, [*description.ops, *description.classes])
    schema = schemas.write(signature, tensor_floats=False, functional=is_functional)
    own = [schemas.by_content(description.name, job.digest)]
    if job.module:
        own.append(schemas.by_calls(description.name, job.module, compatibility.key(signature)))
    namespaces = "".join(f"{each} " for each in ([job.namespace] if job.namespace else own))
    forms = bytes(
        ord("0")
        + _IN_BOX * schemas.takes_none(signature, p)
        + _NO_GRADIENT * bool(p.array and p.array.no_grad)
        for p in signature.parameters
    )
    flags = {
        "TAKES_DEVICE": schemas.is_factory(signature),
        "IS_RANDOM": "random" in op.traits,
        "WRITES": any(map(is_mutable, signature.parameters)) and not is_functional,
        "IS_FUNCTIONAL": is_functional,
    }
    return [
        job.plan(op),
        text.string(name + schemas.FUNCTIONAL * is_functional + schema),
        text.string(namespaces),
        text.string(forms),
        " | ".join(flag for flag, is_set in flags.items() if is_set) or "0",
    ]


def _absent_names(op: OpDescription) -> str:
    every = (*op.signature.parameters, *op.signature.outputs)
    names = "".join(f"{schemas.identifier(each.name)} " for each in every)
    return text.string(names) if schemas.takes_absent(op.signature) else "NULL"


def _defaults(op: OpDescription) -> str:
    """Return the body of an operator's `give_default`, if it needs one."""
    cases = "".join(
        f"    case {index}: {_give(p)}; break;\n"
        for index, p in enumerate(op.signature.parameters)
        if schemas.takes_none(op.signature, p)
        and not (p.may_lack_array or p.default_variable or p.default is None)
    )
    return cases and f"{{ switch (index) {{\n{cases}    default: give_none(call, index);\n}} }}"


def _give(parameter: Parameter) -> str:
    kind, default = parameter.item_kind, parameter.default
    if parameter.is_list:
        c_type = {"int": "int64_t", "float": "double", "str": "char *"}[kind]
        items = "".join(f"{_literal(kind, item)}, " for item in default)
        return f"give_{kind}s(call, index, (const {c_type}[]){{{items}0}}, {len(default)})"
    return f"give_{'dtype' if kind == 'type' else kind}(call, index, {_literal(kind, default)})"


def _literal(kind: str, value: object) -> str:
    if kind == "type":
        return str(DTYPES[str(value)].code)
    if isinstance(value, (str, bytes)):
        return text.string(value) + f", {len(value)}" * (kind == "bytes")
    assert isinstance(value, (int, float, complex))
    if kind == "complex":
        return f"{_literal('float', value.real)}, {_literal('float', value.imag)}"
    if kind == "int":
        return f"(int64_t){int(value.real) % 2**64}u"
    number = float(value.real)
    return (
        number.hex() if math.isfinite(number) else repr(number).replace("inf", "INFINITY").upper()
    )
