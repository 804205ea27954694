"""Reads what a launch needs to know from PTX."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pyffiops.errors import BuildError

_COMMENT = r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*[\s\S]*?\*/'
_ENTRY = r"\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?[^{};]*(?:\.pragma[^;]*;[^{};]*)*\{"
_PARAMETER = r"\.([bsuf])(8|16|32|64|128)\b[^\[]*?([\w$]+)\s*(?:\[\s*(\d+)\s*\])?\s*$"
_INSTRUCTION = r"(?<![\w.$%])(ld|st|atom|red|mov|add|sub|mad|selp|cvta)((?:\.[\w:]+)+)\s+([^;]*);"


class Parameter(NamedTuple):
    name: str
    size: int
    kind: str
    """`f` for a float, `s` or `u` for an integer or a pointer, and `b` for anything."""


class Entry(NamedTuple):
    parameters: list[Parameter]
    body: str

    @property
    def is_cooperative(self) -> bool:
        """Whether it waits for its whole grid. Only such a launch sets this register."""
        return "%envreg1" in self.body

    def pointers(self) -> set[int]:
        """Return the parameters that are surely addresses."""
        converted = set(re.findall(r"\bcvta\.to\.global\.u64\s+\S+\s*,\s*([%\w$]+)", self.body))
        loads = re.findall(r"\bld\.param\.[bu]64\s+([%\w$]+)\s*,\s*\[([\w$]+)\]", self.body)
        # A register that is set again, as in code written by hand, may hold something else by then.
        once = {n for r, n in loads if r in converted and self._times_set(r) == 1}
        return {
            number
            for number, each in enumerate(self.parameters)
            if each.name in once and each.size == 8
        }

    def _times_set(self, register: str) -> int:
        return len(re.findall(rf"\.\w+\s+{re.escape(register)}\s*,", self.body))

    def stores(self) -> set[frozenset[int]]:
        """Return, for each store to global memory, the parameters that its address is made of."""
        uses, addresses = collections.defaultdict(list), set()
        for action, suffixes, operands in re.findall(_INSTRUCTION, self.body):
            target, *sources = re.findall(r"[%\w$]+", operands) or [""]
            if action in ("st", "atom", "red"):
                if not re.search("shared|local|param", suffixes):
                    addresses.update(re.findall(r"\[\s*([%\w$]+)", operands)[:1])
            elif action != "ld" or suffixes.startswith(".param"):
                for source in {"sub": sources[:1], "mad": sources[-1:]}.get(action, sources):
                    uses[source].append(target)
        return origins(addresses, [each.name for each in self.parameters], uses)


def origins(
    values: Iterable[str], parameters: Sequence[str], uses: Mapping[str, list[str]]
) -> set[frozenset[int]]:
    """Return the parameters that each value is made of. `uses` has what is made of each name."""
    reached = [set(reachable([name], uses)) for name in parameters]
    return {frozenset(i for i, each in enumerate(reached) if value in each) for value in values}


def reachable(starts: Sequence[str], uses: Mapping[str, list[str]]) -> Iterator[str]:
    seen, pending = set(starts), list(starts)
    while pending:
        yield (register := pending.pop())
        pending += (fresh := set(uses.get(register, ())) - seen)
        seen |= fresh


class Module(NamedTuple):
    architecture: str
    """Such as `90a`."""
    entries: dict[str, Entry]


def read(text: str, name: str) -> Module:
    text = re.sub(_COMMENT, lambda found: '""' if found[1] else " ", text)
    target = re.match(r"\s*\.version\s+\S+\s+\.target\s+[\w, ]*?(?:sm|compute)_(\d+[af]?)", text)
    if target is None or "\0" in text.rstrip("\0"):
        raise BuildError(f"{name} is not PTX, which is text that begins with .version and .target.")
    if text.count("{") != text.count("}") or not text.rstrip("\0 \t\r\n").endswith(("}", ";", '"')):
        raise BuildError(f"{name} is truncated: it ends in the middle of its code.")
    entries = {}
    for found in re.finditer(_ENTRY, text):
        listed = found[2].split(",") if found[2] and found[2].strip() else []
        parameters = [_parameter(each, found[1], name) for each in listed]
        entries[found[1]] = Entry(parameters, _body(text, found.end()))
    return Module(target[1], entries)


def _parameter(text: str, kernel: str, name: str) -> Parameter:
    found = re.search(_PARAMETER, text)
    if found is None:
        raise BuildError(f"{name}: {kernel} has a parameter of no known type: {text.strip()}")
    kind, bits, own, count = found.groups()
    return Parameter(own, int(bits) // 8 * int(count or 1), "b" if count else kind)


def _body(text: str, start: int) -> str:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[start : brace.start()]
    return text[start:]


def variable(text: str, name: str) -> bytes:
    """Return the first content of an array of bytes, which the compiler may write in part."""
    found = re.search(rf"\.b8\s+{name}\[(\d+)\]\s*=\s*\{{([^}}]*)\}}", text)
    if found is None:
        raise BuildError(f"the compiler left {name} out of its PTX.")
    return bytes(map(int, found[2].split(","))).ljust(int(found[1]), b"\0")
