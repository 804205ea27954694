"""Reads from Triton's intermediate code what its PTX hides: how it uses tensor descriptors."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Sequence

from pyffiops.devices.cuda import ptx
from pyffiops.errors import BuildError

_MADE_OF = r"(%\w+) = (?:tt\.addptr|tt\.make_tensor_descriptor) (%\w+)"
_DESCRIPTOR = r"tt\.make_tensor_descriptor (%\w+), \[.*?\], \[(.*?)\].*?: [^<]*<[a-z]+(\d+)"
_OPERATORS = {"muli": "*", "addi": "+", "subi": "-", "divsi": "//"}
ALIGNMENT = 16


def _parameters(code: str) -> list[str]:
    header = re.search(r"tt\.func public .*", code)
    return re.findall(r"(%\w+):", header[0] if header else "")


def _parameters_of(values: list[str], code: str) -> set[frozenset[int]]:
    uses = collections.defaultdict(list)
    for made, source in re.findall(_MADE_OF, code):
        uses[source].append(made)
    return ptx.origins(values, _parameters(code), uses)


def stores(code: str) -> set[frozenset[int]]:
    """Return what `ptx.Entry.stores` cannot see."""
    written = re.findall(r"tt\.descriptor_(?:store|scatter|reduce \w+,) (%\w+)", code)
    return _parameters_of(written, code)


def addresses(code: str) -> set[int]:
    """Return the parameters that descriptors point into."""
    found = [address for address, _, _ in re.findall(_DESCRIPTOR, code)]
    return set[int]().union(*_parameters_of(found, code))


def strides(code: str, arguments: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Yield each stride in terms of the launch's arguments, and what it must be a multiple of.

    The GPU drops the low bits of a stride, and so would silently read other elements.
    """
    given = dict(zip(_parameters(code), arguments, strict=False))
    for found in re.finditer(_DESCRIPTOR, code):
        multiple = ALIGNMENT // max(int(found[3]) // 8, 1)
        for stride in found[2].split(", ")[:-1]:
            if (text := _expression(stride, code[: found.start()], given, is_factor=True)) is None:
                raise BuildError(
                    "the stride of a tensor descriptor does not follow from the arguments, so no "
                    f"call can check that it is a multiple of {multiple}. Pass it as an argument, "
                    f"or write it as `stride // {multiple} * {multiple}` if you know that it is."
                )
            yield text, multiple


def _expression(name: str, before: str, given: dict[str, str], is_factor: bool) -> str | None:
    """Return a value as text, or None. With `is_factor`, a factor of the value will do."""
    if name in given:
        return given[name]
    made = re.findall(rf"{re.escape(name)} = (\S+) ([^:\n]*)", before)
    action, operands = made[-1] if made else ("", "")
    action, operands = action.removeprefix("arith."), re.findall(r"[-%\w#]+", operands)
    if action == "constant":
        return str(operands[0])
    if action in ("extsi", "extui"):
        return _expression(operands[0], before, given, is_factor)
    if action not in _OPERATORS:
        return None
    is_factor &= action == "muli"
    sides = [_expression(each, before, given, is_factor) for each in operands[:2]]
    known = [each if each.isalnum() else f"({each})" for each in sides if each]
    return f" {_OPERATORS[action]} ".join(known) if len(known) >= 2 - is_factor else None
