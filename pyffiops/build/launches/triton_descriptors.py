"""Reads from Triton's intermediate code what its PTX hides: how it uses tensor descriptors."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator

from pyffiops.devices.cuda import ptx

_MADE_OF = r"(%\w+) = (?:tt\.addptr|tt\.make_tensor_descriptor|arith\.extsi) (%\w+)"
_DESCRIPTOR = r"tt\.make_tensor_descriptor (%\w+), \[.*?\], \[(.*?)\].*?: [^<]*<[a-z]+(\d+)"
_ALIGNMENT = 16


def _parameters_of(values: list[str], code: str) -> set[frozenset[int]]:
    header = re.search(r"tt\.func public .*", code)
    uses = collections.defaultdict(list)
    for made, source in re.findall(_MADE_OF, code):
        uses[source].append(made)
    return ptx.origins(values, re.findall(r"(%\w+):", header[0] if header else ""), uses)


def stores(code: str) -> set[frozenset[int]]:
    """Return what `ptx.Entry.stores` cannot see."""
    written = re.findall(r"tt\.descriptor_(?:store|scatter|reduce \w+,) (%\w+)", code)
    return _parameters_of(written, code)


def multiples(code: str) -> Iterator[tuple[int, int]]:
    """Yield the parameters that are addresses or strides, and what each must be a multiple of.

    The GPU drops the low bits of a stride, and so would silently read other elements.
    """
    for address, strides, bits in re.findall(_DESCRIPTOR, code):
        elements = _ALIGNMENT // max(int(bits) // 8, 1)
        for values, multiple in (([address], _ALIGNMENT), (strides.split(", ")[:-1], elements)):
            for numbers in _parameters_of(values, code):
                yield from ((number, multiple) for number in numbers)
