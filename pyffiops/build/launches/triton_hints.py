"""Chooses what to assume in each compiled form of a Triton kernel.

Triton's JIT compiles a kernel for each call that it meets: for which pointers are aligned to 16
bytes, which integers are 1 or multiples of 16, and which need 64 bits. A plugin cannot hold every
combination. So it holds those that decide the speed, and one that assumes nothing.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyffiops.build.launches.sites import Site, Value

_MOST_COMBINED = 3
"""With more integers than this that may be large, only one at a time may be."""


class Hints(NamedTuple):
    is_aligned: bool = False
    multiples: frozenset[str] = frozenset()
    """The arguments that are multiples of 16."""
    ones: frozenset[str] = frozenset()
    is_wide: bool = False
    """Whether the arrays' sizes and strides have 64 bits."""
    large: frozenset[str] = frozenset()
    """The other integers that need 64 bits, such as a seed."""


class _Axis(NamedTuple):
    """What a `stride(x, i)` or a `shape(x)[i]` is about."""

    array: str
    depth: int
    """How many axes are faster in memory, by default; -1 if that is not known."""


def _axis(site: Site, text: str, form: str) -> _Axis | None:
    found = re.fullmatch(form, text)
    array = found and site.slots[found[1]].array
    if not found or not array:
        return None
    index, is_variadic = int(found[2]), any(axis.is_run for axis in array.axes)
    if is_variadic and (index < 0) == array.fortran:
        return _Axis(found[1], -1)
    if not is_variadic and not -len(array.axes) <= index < len(array.axes):
        return None
    index = index if is_variadic else index % len(array.axes)
    return _Axis(
        found[1], index if array.fortran else ~index if index < 0 else len(array.axes) + ~index
    )


def _row_length(site: Site, name: str) -> str:
    """Return the text of an array's fastest axis."""
    array = site.slots[name].array
    assert array
    return array.axes[0 if array.fortran else -1].text if array.axes else ""


def is_size(site: Site, text: str) -> bool:
    """Return whether an integer follows from the layouts of arrays alone."""
    nodes = list(ast.walk(ast.parse(text)))
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in functions}
    return bool(names) and all(site.slots[name].array for name in names & site.slots.keys())


def variants(
    site: Site, values: Sequence[Value], untyped: set[str]
) -> tuple[list[Hints], frozenset[str], Hints]:
    """Return the hints from the fastest on, the ones that are always 1, and the plainest hints.

    `untyped` are the integers whose parameters have no annotation.
    """
    integers = [each.text for each in values if each.kind == "int"]
    strides = {t: axis for t in integers if (axis := _axis(site, t, r"stride\((\w+), (-?\d+)\)"))}
    is_strided = {t: site.slots[a.array].array.strided for t, a in strides.items()}  # type: ignore[union-attr]
    units = {text for text, axis in strides.items() if axis.depth == 0} | {"1"} & {*integers}
    certain = frozenset(text for text in units if not is_strided.get(text))
    fixed = frozenset(text for text in integers if text.isdecimal() and int(text) % 16 == 0)
    varying = frozenset(text for text in integers if not text.isdecimal())

    # Only rows that begin and end at multiples of 16 can be read with wide loads.
    rows = {_row_length(site, each.text) for each in values if each.kind == "array"}
    groups: dict[str, set[str]] = {}
    for text in varying - units:
        size = strides.get(text) or _axis(site, text, r"shape\((\w+)\)\[(-?\d+)\]")
        if size and (text in strides or size.depth <= 0):
            groups.setdefault(_row_length(site, size.array), set()).add(text)
        elif text in rows or re.search(r"prod\(|\[-1\]| \* ", text):
            groups.setdefault(text, set()).add(text)
    inner = frozenset().union(*groups.values())

    ones = frozenset(units)
    found = []
    for layout in _layouts(site, strides, ones, certain):
        found.append(Hints(True, varying - layout | fixed, layout))
        found.append(Hints(True, (inner | ones) - layout - certain | fixed, layout))
    if len(groups) == 2:
        found += [Hints(True, fixed | groups[key], ones) for key in sorted(groups)]
    plainest = Hints(False, fixed, certain)
    found += [Hints(True, fixed, ones), Hints(False, fixed, ones), plainest]
    general = [Hints(True, inner | fixed, ones), plainest]
    sizes = {text for text in untyped if is_size(site, text)}
    others = sorted(text for text in untyped - sizes if not text.lstrip("-").isdecimal())
    found += [each._replace(large=frozenset([text])) for text in others for each in general]
    for count in range(2, len(others) + 1) if len(others) <= _MOST_COMBINED else ():
        subsets = itertools.combinations(others, count)
        found += [plainest._replace(large=frozenset(each)) for each in subsets]
    if sizes:
        found += [each._replace(is_wide=True) for each in general]
        found += [plainest._replace(is_wide=True, large=frozenset([text])) for text in others]
    return list(dict.fromkeys(found)), certain, plainest


def _layouts(
    site: Site, strides: dict[str, _Axis], ones: frozenset[str], certain: frozenset[str]
) -> Iterator[frozenset[str]]:
    """Yield the strides that are 1, as each of two Strided matrices is transposed or not."""
    swaps = []
    for name in dict.fromkeys(strides[text].array for text in strides if text in ones - certain):
        own = {
            text for text, axis in strides.items() if axis.array == name and axis.depth in (0, 1)
        }
        if own - ones and site.is_read_only(name):
            swaps.append((frozenset[str](), frozenset(own)))
    for chosen in itertools.product(*swaps[:2]):
        yield ones ^ frozenset().union(*chosen)
