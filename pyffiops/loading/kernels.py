"""Works out which dtypes a kernel is for, and checks it against its op's signature."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pyffiops.dtypes import DTYPES
from pyffiops.errors import LoadError
from pyffiops.signature import ArrayType, Parameter, Signature
from pyffiops.signature.model import fits_rank

_CPP_SCALARS = {"int": "int64_t", "float": "double", "str": "std::string_view"}
_CPP_SCALARS["complex"] = "std::complex<double>"


def read_binding(signature: Signature, text: str, lacking: str = "(?!)") -> tuple[str, ...]:
    """Return the dtype that `"F=float32,Q=int8"` gives to each of the signature's variables.

    A name that matches the pattern `lacking` is returned too, as that of a dtype that we lack.
    """
    given = {}
    for item in text.split(",") if text.strip() else ():
        variable, _, dtype = (part.strip() for part in item.partition("="))
        if variable not in signature.variables:
            raise LoadError(
                f'the kernel for "{text}" binds {variable}, which is not a dtype variable of '
                f"{signature.text}"
            )
        if dtype not in DTYPES and not re.fullmatch(lacking, dtype):
            raise LoadError(f'the kernel for "{text}" names {dtype!r}, which is not a dtype.')
        if variable in given:
            raise LoadError(f'the kernel for "{text}" binds {variable} twice.')
        given[variable] = dtype
    for variable in signature.variables:
        if variable not in given:
            raise LoadError(f'the kernel for "{text}" must bind {variable}: "{variable}=float32".')
    return tuple(given[variable] for variable in signature.variables)


def write_binding(dtypes: Mapping[str, str]) -> str:
    return ",".join(f"{variable}={dtype}" for variable, dtype in dtypes.items())


class TypedKernelReader:
    """Matches the parameter types of C++ kernels with one signature."""

    def __init__(self, signature: Signature) -> None:
        self._signature, self._slots = signature, signature.slots
        first_output = len(self._slots) - len(signature.outputs)
        self._prefixes = [
            type_prefix(slot, i >= first_output) for i, slot in enumerate(self._slots)
        ]

    def read(self, text: str) -> tuple[str, ...]:
        """Return the dtype of each variable, given a record's list of parameter types."""
        types = text.split(",") if text else []
        if len(types) != len(self._slots):
            raise LoadError(
                f"a kernel takes {len(types)} parameters, but the signature gives it "
                f"{len(self._slots)}: {', '.join(slot.name for slot in self._slots)}."
            )
        given: dict[str, str] = {}
        rows = zip(self._slots, self._prefixes, types, strict=True)
        for slot, expected, actual in sorted(rows, key=lambda row: _is_derived(row[0])):
            if array := slot.array:
                if view := _as_view(actual):
                    _check_rank(slot, array, view[1])
                    actual = view[0] + "[]"
                found = actual[actual.rfind(" ") + 1 : -2]
                if (
                    array.is_generic
                    and not array.derived
                    and actual.endswith("[]")
                    and found.isidentifier()
                ):
                    given.setdefault(array.dtype, found)
                expected += array.dtype_in(given) + "[]"
            if actual != expected:
                raise LoadError(
                    f"a kernel takes {slot.name} as {in_cpp(actual)}, but {slot.name}: "
                    f"{slot.annotation} needs {in_cpp(expected)}."
                )
        for variable in self._signature.variables:
            if variable not in given:
                raise LoadError(f"no array has the dtype {variable}, so use PFO_KERNEL to bind it.")
        return tuple(given[variable] for variable in self._signature.variables)


def _as_view(spelling: str) -> tuple[str, int] | None:
    """Return the element's type and the rank, if the spelling is like `const float32[2]`."""
    element, _, rank = spelling.removesuffix("]").rpartition("[")
    return (element, int(rank)) if element and rank.isdecimal() and len(rank) < 3 else None


def _check_rank(slot: Parameter, array: ArrayType, rank: int) -> None:
    if not any(fits_rank(axes, rank) for axes in array.shapes):
        raise LoadError(
            f"a kernel takes {slot.name} as a pfo::View of rank {rank}, but {slot.name}: "
            f"{slot.annotation} never has that many axes."
        )


def _is_derived(slot: Parameter) -> bool:
    return bool(slot.array and slot.array.derived)


def type_prefix(slot: Parameter, is_output: bool) -> str:
    """Spell a slot's type as a record does, up to an array's dtype."""
    words = ["optional"] * slot.optional + ["list"] * slot.is_list
    if slot.array:
        is_const = not (is_output or slot.array.mutable or slot.array.shape_only)
        words += [slot.number, "or"] if slot.number else []
        words += ["shape"] * slot.array.shape_only
        words += [*["dynamic"] * slot.array.dynamic, *["const"] * is_const, ""]
    elif slot.class_name:
        words += ["out"] if is_output else [] if slot.mutable_object else ["const"]
        words += ["object", slot.class_name]
    else:
        words += [*["out"] * is_output, "str" if slot.kind == "bytes" else slot.item_kind]
    return " ".join(words)


def in_cpp(spelling: str) -> str:
    if spelling == "out str":
        return "std::string &"
    if spelling.startswith("list out "):
        return f"std::vector<{in_cpp(spelling[5:]).removesuffix(' &')}> &"
    wrapper, _, inner = spelling.partition(" ")
    if "object " in spelling:
        name = spelling.rpartition(" ")[2]
        reference = (
            "const " * ("const " in spelling) + name + (" *" if wrapper == "optional" else " &")
        )
        return f"pfo::New<{name}>" if wrapper == "out" else reference
    if inner.startswith("or "):
        return f"std::variant<{in_cpp(wrapper)}, {in_cpp(inner[3:])}>"
    if wrapper in ("dynamic", "shape"):
        return f"pfo::{wrapper.title()}<{inner[:-2]}>"
    if template := {"list": "pfo::List<{}>", "optional": "std::optional<{}>", "out": "{} &"}.get(
        wrapper
    ):
        return template.format(in_cpp(inner))
    if view := _as_view(spelling):
        return f"pfo::View<{view[0]}, {view[1]}>"
    if spelling.endswith("[]"):
        return f"pfo::Array<{spelling[:-2]}>"
    return _CPP_SCALARS.get(spelling, spelling)
