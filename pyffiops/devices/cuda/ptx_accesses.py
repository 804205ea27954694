"""Finds how a kernel's PTX uses the memory that its parameters and variables point to.

The answers are grounds for refusing a launch. So an address that cannot be followed, as into a
function or a table, is taken to be written.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyffiops.devices.cuda import ptx

_NAME = re.compile(r"[%a-zA-Z_$][\w$]*")
_STATEMENT = re.compile(
    r"\.loc\b.*|\.[^;]*;|(?P<label>[\w$]+)\s*:|(?:@(?P<guard>!?[%\w$]+)\s+)?"
    r"(?P<action>[a-z]\w*)(?P<suffixes>(?:\.[\w:]+)*)\s*(?P<operands>[^;]*);"
)
_ARITHMETIC = ("add", "sub", "mul", "fma", "mad", "div", "min", "max", "neg", "cvt")
_ACCESSES = ("ld", "ldu", "st", "atom", "red")


class Accesses(NamedTuple):
    """Each is a set of places in the list of names that was asked about."""

    read: set[int]
    """Those that it surely has code to read or to update."""
    filled: set[int]
    """Those that it may write without regard to what they held."""
    updated: set[int]
    """Those that it may change by an atomic, or by a statement such as `+=`."""
    read_first: set[int]
    """Those that it may read before it has any code that fills them."""


class _Statement(NamedTuple):
    action: str
    """Empty for a label."""
    suffixes: str
    guard: str
    targets: list[str]
    address: list[str]
    sources: list[str]


def _statements(body: str) -> Iterator[_Statement]:
    for found in _STATEMENT.finditer(body):
        if found["label"]:
            yield _Statement("", "", "", [], [], [])
        elif action := found["action"]:
            before, _, rest = found["operands"].partition("[")
            address, _, sources = rest.partition("]")
            if not rest:
                before, _, sources = before.partition("}" if before.startswith("{") else ",")
            if action == "ld" and found["suffixes"].startswith(".param"):
                action, address, sources = "parameter", "", address
            names = map(_NAME.findall, (before, address, sources))
            yield _Statement(action, found["suffixes"], found["guard"] or "", *names)


def _uses(statements: Sequence[_Statement]) -> dict[str, list[str]]:
    """Return the registers that are computed from each name."""
    uses: dict[str, list[str]] = collections.defaultdict(list)
    for each in statements:
        for source in each.sources if each.action not in _ACCESSES else ():
            uses[source] += each.targets
    return uses


def _origins(statements: Sequence[_Statement], names: Sequence[str]) -> dict[str, set[int]]:
    """Return the places of the names that each register may be computed from."""
    uses = _uses(statements)
    origins: dict[str, set[int]] = collections.defaultdict(set)
    pending = list(enumerate(names))
    while pending:
        place, name = pending.pop()
        if place not in origins[name]:
            origins[name].add(place)
            pending += [(place, target) for target in uses[name]]
    return origins


def find(entry: ptx.Entry, names: Sequence[str]) -> Accesses:
    """`names` are those of parameters that hold addresses, or of variables."""
    statements = list(_statements(entry.body))
    origins, found = _origins(statements, names), Accesses(set(), set(), set(), set())
    parameters = {each.name for each in entry.parameters}
    times_set = collections.Counter(name for each in statements for name in each.targets)
    # For a register that surely depends on loads: what each one read, and under which guard.
    loaded: dict[str, set[tuple[int, str]]] = {}
    for action, suffixes, guard, targets, address, sources in statements:
        places = set[int]().union(*(origins[name] for name in address))
        inputs = set[tuple[int, str]]().union(*(loaded.get(name, ()) for name in sources))
        takes_address = action != "parameter" and not parameters.isdisjoint(sources)
        if address or action == "call" or takes_address:
            lost = set[int]().union(*(origins[name] for name in sources))
            found.read_first.update(lost - found.filled)
            found.filled.update(lost)
        for name in targets:
            loaded.pop(name, None)
        if not action:  # other paths join here, on which a register may hold something else
            loaded = {name: loads for name, loads in loaded.items() if times_set[name] == 1}
        elif action == "st":
            updated = places & {place for place, when in inputs if when in ("", guard)}
            found.updated.update(updated)
            found.filled.update(places - updated)
        elif action in _ACCESSES and ".exch" not in suffixes:
            found.updated.update(places if action in ("atom", "red") else ())
            found.read_first.update(places - found.filled)
            if len(places) == 1:
                found.read.update(places)
                loaded |= {name: {(min(places), guard)} for name in targets}
        elif address:
            found.filled.update(places)
        elif action in _ARITHMETIC and inputs and not guard:
            loaded |= dict.fromkeys(targets, inputs)
    return found


def stores_products(entry: ptx.Entry, names: Sequence[str]) -> bool:
    """Return whether an integer product of these parameters goes into a value that is stored.

    Addresses do not count, nor comparisons of integers, which are the masks and bounds of loops.
    """
    statements = [e for e in _statements(entry.body) if e.action != "setp" or ".f" in e.suffixes]
    origins = _origins(statements, names)
    products = [
        each.targets[0]
        for each in statements
        if each.action in ("mul", "mad", "shl") and "f" not in each.suffixes
        if any(origins[name] for name in each.sources)
    ]
    made = set(ptx.reachable(products, _uses(statements)))
    writes = (e for e in statements if e.action in _ACCESSES and ".global" in e.suffixes)
    return any(made.intersection(each.sources) for each in writes)
