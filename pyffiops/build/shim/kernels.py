"""Makes a kernel of a translated call: its function, and the declaration that registers it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pyffiops.build.shim.scope import NUMBERS, Scope
from pyffiops.build.shim.statements import Body
from pyffiops.dtypes import DTYPES
from pyffiops.loading.kernels import write_binding
from pyffiops.signature import Parameter

_CALL = "const PfoCall *pfo_call"
_ELEMENTS = "void *const *pfo_elements"
_LOOP = """
    int pfo_status = PFO_OK;
    for (int64_t pfo_at = 0; pfo_at < pfo_count && !pfo_status; pfo_at++)
        pfo_status = {}(pfo_call, pfo_elements, pfo_at);
    return pfo_status;
"""
# However the call ends, the host gets what it made, and destroys that if the call failed.
_MAKING = """
static int {name}({call}) {{
    void *pfo_made[{count}] = {{NULL}};
    static const int pfo_slots[] = {{{slots}}};
    int pfo_status = PFO_GUARDED_(pfo_call, {inner}(pfo_call, pfo_made));
    for (int i = 0; i < {count}; i++)
        if (pfo_made[i] && ({is_given}))
            pfo_status = pfo_fail(pfo_call, PFO_RUNTIME_ERROR, "the call gave one of its "
                                  "arguments as a new object, which would be destroyed twice");
        else if (pfo_made[i])
            pfo_set_object(pfo_call, pfo_slots[i], pfo_made[i]);
    return pfo_status;
}}"""


class Definition(NamedTuple):
    text: str
    heads: Sequence[str]
    """The prototypes of what it exports."""
    declaration: str
    """It may be compiled apart from the rest, as C++."""


def define(
    name: str, number: int, scope: Scope, body: Body, *, is_left_out: bool, is_exported: bool
) -> Definition:
    """nvcc allows a `__device__` lambda only in a function that `is_exported`."""
    kernel, binding = scope.kernel, f'"{write_binding(scope.kernel.dtypes)}"'
    inner, check, outer = (f"pfo_{role}_{name}_{number}" for role in ("call", "check", "shim"))
    parameters = [_CALL, *["void **pfo_made"] * bool(scope.made)]
    parameters += [_ELEMENTS, "int64_t pfo_at"] * kernel.is_elementwise
    head = f"int {inner}({', '.join(parameters)})"
    linkage = (
        "PFO_INLINE_ "
        if is_left_out
        else ""
        if is_exported or not kernel.is_elementwise
        else "static "
    )
    checking = f"if ({check}(pfo_call)) return PFO_VALUE_ERROR; " if body.precheck else ""
    heads = [head] * (not linkage) + [f"int {check}({_CALL})"] * bool(body.precheck)
    text = f"{linkage}int {check}({_CALL}) {{ {body.precheck} }}\n" if body.precheck else ""
    text += f"{linkage}{head} {{ (void)pfo_call; {checking}{body.text} }}"
    if is_left_out:
        return Definition(text, [], "")
    if kernel.is_elementwise:
        head = f"int {outer}({_CALL}, int64_t pfo_count, {_ELEMENTS})"
        operands = ", ".join(_operand(each, scope) for each in scope.op.signature.slots)
        declaration = f"PFO_ELEMENTWISE_LOOP({name}, {binding}, {outer}, {operands});"
        return Definition(f"{text}\n{head} {{{_LOOP.format(inner)}}}", [head], declaration)
    lines = []
    if scope.made:
        # A C library may count references, and so hand out one pointer twice.
        given = [
            f"pfo_made[i] == pfo_data(pfo_call, {scope.slots[each.name]})"
            for each in scope.op.signature.parameters
            if each.class_name and scope.classes[each.class_name].destroy == "delete"
        ]
        slots = ", ".join(str(scope.slots[each]) for each in scope.made)
        lines.append(
            _MAKING.format(
                name=outer,
                call=_CALL,
                count=len(scope.made),
                slots=slots,
                inner=inner,
                is_given=" || ".join(given) or "0",
            )
        )
        inner = outer
    if kernel.device != "cpu" and not body.uses_stream:
        fenced = f"pfo_fenced_{name}_{number}"
        waits = f"pfo_{kernel.device}_wait_, pfo_{kernel.device}_wait_all_"
        lines.append(f"PFO_EXTERN_ int {fenced}({_CALL})")
        lines.append(f"{{ return pfo_fenced_(pfo_call, {inner}, {waits}); }}")
        inner = fenced
    lines.append(f"PFO_KERNEL({name}, {kernel.device}, {binding}, {inner});")
    if body.precheck and any(each.array and each.array.zeros for each in scope.outputs):
        lines.append(f"PFO_PRECHECK_({name}, {kernel.device}, {binding}, {check});")
    return Definition(text, heads, "\n".join(lines))


def _operand(each: Parameter, scope: Scope) -> str:
    """Describe a slot of an elementwise loop, by a type of its size that C and C++ both have."""
    if each.array is None:
        return f"PFO_IN({NUMBERS[each.kind]})" if each.kind in NUMBERS else "PFO_IN_CALL"
    use = "IN" if scope.is_read_only(each) else "OUT" if each in scope.outputs else "INOUT"
    return f"PFO_{use}(char[{DTYPES[scope.dtype(each)].itemsize}])"
