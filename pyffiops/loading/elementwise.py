"""Checks an elementwise op's signature, and its scalar functions against it."""

from __future__ import annotations

from collections.abc import Mapping

from pyffiops.dtypes import DTYPES, NAMES_BY_CODE
from pyffiops.errors import LoadError
from pyffiops.loading.kernels import in_cpp, type_prefix
from pyffiops.signature import Expr, Parameter, Signature

MAX_OPERANDS = 16
_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    "int": ("int64",),
    "float": ("float64", "float32"),
    "bool": ("bool",),
}
_C_TYPES = {62: "bytes", 63: "a struct"}  # PfoCType
_READ, _WRITTEN = 1, 2
_C_MACROS = {_READ: "PFO_IN", _WRITTEN: "PFO_OUT", _READ | _WRITTEN: "PFO_INOUT"}


def adapt(signature: Signature) -> Signature:
    """Return the signature with every array `Strided`, or say why no loop could run it."""
    slots = signature.slots
    if len(slots) > MAX_OPERANDS:
        raise LoadError(f"an elementwise op has at most {MAX_OPERANDS} parameters and outputs.")
    for slot in slots:
        _check_kind(slot, signature)
        if slot.switch and any(part.is_run for part in slot.switch.walk()):
            raise LoadError(
                f"an elementwise op may run on parts of its arrays, so whether it has {slot.name} "
                "cannot depend on their shapes. Use a bool parameter."
            )
    runs = {slot.name: _runs(slot, slot.array.axes) for slot in slots if slot.array}
    written = [slot for slot in slots if _is_written(slot, signature)]
    if not written:
        raise LoadError("an elementwise op needs an output, or a Mut array.")
    every = sorted(set().union(*runs.values()))
    for slot in written:
        if _with_equal_runs(runs[slot.name], signature.conditions).issuperset(every):
            continue
        full = f"broadcast({', '.join(every)})"
        fix = f"its shape must be [*{full}]"
        if slot not in signature.outputs and len(runs[slot.name]) == 1:
            fix = f"it needs `where {min(runs[slot.name])} == {full}`"
        raise LoadError(
            f"an elementwise op writes {slot.name} for each element of all its arrays, so {fix}."
        )
    return signature._replace(
        parameters=tuple(map(_strided, signature.parameters)),
        outputs=tuple(map(_strided, signature.outputs)),
    )


def read_types(signature: Signature, text: str) -> tuple[str, ...]:
    """Return the dtype of each variable, given a record's `"float32,float64,float32&"`."""
    types, slots = text.split(","), signature.slots
    if len(types) != len(slots):
        raise LoadError(
            f"a scalar function has {len(types)} parameters, counting its result, but the "
            f"signature gives it {len(slots)}: {', '.join(slot.name for slot in slots)}."
        )
    given: dict[str, str] = {}
    for slot, actual in zip(slots, types, strict=True):
        if slot.array and (actual == "str" or "object " in actual):
            raise LoadError(f"a scalar function has the array {slot.name} as {in_cpp(actual)}.")
        if slot.array and slot.array.is_generic and not slot.array.derived:
            given.setdefault(slot.array.dtype, actual.removesuffix("&"))
    for slot, actual in zip(slots, types, strict=True):
        if _is_in_call(slot):
            if actual != (wanted := type_prefix(slot, is_output=False)):
                raise LoadError(
                    f"a scalar function has {slot.name} as {in_cpp(actual)}, but {slot.name}: "
                    f"{slot.annotation} needs {in_cpp(wanted)}."
                )
            continue
        dtype, is_written = actual.removesuffix("&"), _is_written(slot, signature)
        if is_written != (dtype != actual):
            way = "by reference, or as its result" if is_written else "by value"
            raise LoadError(f"a scalar function must take {slot.name}: {slot.annotation} {way}.")
        allowed = (slot.array.dtype_in(given),) if slot.array else _ATTRIBUTES[slot.kind]
        if dtype not in allowed:
            raise LoadError(
                f"a scalar function has {slot.name} as {dtype}, but {slot.name}: "
                f"{slot.annotation} needs {' or '.join(allowed)}."
            )
    for variable in signature.variables:
        if variable not in given:
            raise LoadError(f"no array has the dtype {variable}, so no function can bind it.")
    return tuple(given[variable] for variable in signature.variables)


def check_c_types(signature: Signature, dtypes: Mapping[str, str], text: str) -> None:
    """Compare the types that a C kernel lists, as <pyffiops/abi.h> encodes them, with its slots."""
    numbers, slots = [ord(letter) - ord("0") for letter in text], signature.slots
    if len(numbers) != 3 * len(slots):
        raise LoadError(
            f"an elementwise kernel lists {len(numbers) // 3} types, but the signature gives it "
            f"{len(slots)}: {', '.join(slot.name for slot in slots)}."
        )
    for index, slot in enumerate(slots):
        access, size, code = numbers[3 * index : 3 * index + 3]
        subject = f"{slot.name}: {slot.annotation}"
        if _is_in_call(slot):
            if (access, size) != (_READ, 0):
                raise LoadError(f"an elementwise kernel must list {subject} as PFO_IN_CALL.")
            continue
        wanted = _WRITTEN if slot in signature.outputs else _READ
        wanted |= _WRITTEN * _is_written(slot, signature)
        if not size or access not in (wanted, wanted | _READ):
            raise LoadError(f"an elementwise kernel must list {subject} with {_C_MACROS[wanted]}.")
        listed = NAMES_BY_CODE.get(code) or _C_TYPES.get(code, "a number")
        allowed = (slot.array.dtype_in(dtypes),) if slot.array else _ATTRIBUTES[slot.kind]
        if listed == "bytes" and not slot.array:
            allowed = allowed[:1]  # four bytes would not say whether they are meant as a float
        if not any(_holds(listed, size, dtype) for dtype in allowed):
            found = listed if listed in DTYPES else f"{listed} of size {size}"
            raise LoadError(
                f"an elementwise kernel has {slot.name} as {found}, but {subject} needs "
                f"{' or '.join(allowed)}."
            )


def _holds(listed: str, size: int, dtype: str) -> bool:
    """Whether a C type may stand for a dtype. Standard C has no type for some of them."""
    if size != DTYPES[dtype].itemsize:
        return False
    if dtype == "bool":
        return listed in ("bool", "bytes", "int8", "uint8")
    if "float" in dtype and size <= 2:
        return listed in (dtype, "bytes", "a struct", "uint8", "uint16")
    return listed in (dtype, "bytes") or (listed == "a struct" and "complex" in dtype)


def _is_in_call(slot: Parameter) -> bool:
    """Whether a loop reads it from the call, since it has no elements."""
    return slot.is_text or slot.kind == "object"


def _is_written(slot: Parameter, signature: Signature) -> bool:
    return slot in signature.outputs or bool(slot.array and slot.array.mutable)


def _check_kind(slot: Parameter, signature: Signature) -> None:
    is_output = slot in signature.outputs
    if array := slot.array:
        is_special = array.fortran or array.host or array.zeros or array.dynamic or array.seed
        is_plain = slot.kind == "array" and not (is_special or array.shape_only)
        is_plain &= is_output or not slot.may_lack_array
    elif _is_in_call(slot):
        is_plain = not (is_output or slot.mutable_object or (slot.optional and slot.is_text))
    else:
        is_plain = slot.kind in _ATTRIBUTES and not (is_output or slot.optional)
    if not is_plain:
        raise LoadError(
            f"an elementwise op cannot have {slot.name}: {slot.annotation}. It takes plain and Mut "
            "arrays, int, float, bool, str, bytes, type[Q] and objects that are not Mut, and "
            "returns plain arrays."
        )


def _runs(slot: Parameter, axes: tuple[Expr, ...]) -> set[str]:
    """Return the runs whose broadcast a shape is."""
    runs = _broadcast_runs(axes[0]) if len(axes) == 1 else set()
    if not runs:
        raise LoadError(
            f"the shape of {slot.name}: {slot.annotation} must be variadic axes alone, such as "
            "[*S] or [*broadcast(A, B)], since the op is elementwise."
        )
    return runs


def _broadcast_runs(expression: Expr) -> set[str]:
    """Return nothing unless the expression is a run, or a broadcast of runs."""
    if any(part.operator not in ("run", "broadcast") for part in expression.walk()):
        return set()
    return {leaf.value for leaf in expression.leaves()}


def _with_equal_runs(runs: set[str], conditions: tuple[Expr, ...]) -> set[str]:
    """Add the runs that cannot enlarge the broadcast of these, as B if `S == broadcast(S, B)`."""
    equal = [list(map(_broadcast_runs, c.operands)) for c in conditions if c.operator == "=="]
    for _ in equal:
        runs = runs.union(*(a | b for a, b in equal if a and b and (a <= runs or b <= runs)))
    return runs


def _strided(each: Parameter) -> Parameter:
    return each._replace(array=each.array._replace(strided=True)) if each.array else each
