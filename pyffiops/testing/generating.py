"""Draws calls at random, and proposes smaller ones."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

from pyffiops.signature import Parameter
from pyffiops.testing.space import MAX_ITEMS, Choices, Space

_WIDTHS = (8, 16, 32, 64, 128, 256, 1024)
SIZES = (1, 0, 2, 3, 4, 5, *(width + step for width in _WIDTHS for step in (-1, 0, 1)), 4099, 66001)
"""Empty, tiny, on each side of the usual vector and block widths, and enough for many threads."""

_OTHER_SIZES = (1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 7, 8, 9, 16, 17)
_INTS = (1, 1, 1, 2, 2, 2, 3, 3, 0, 0, -1, 4, 5, 8, 16, 32, 64, 128)
_POSITIONS = (0, 0, -1, -1, 1, 1, -2, 2, -3)
_FLOATS = (1.0, 0.5, 2.0, 0.1, 0.75, 0.03, 3.0, 0.0, -1.5)


class Focus(NamedTuple):
    """The size that one call is meant to try."""

    size: int
    name: str | None = None
    """The axis, run or attribute that gets it. By default, any."""
    alone: bool = False
    """Whether the other axes are 1, so that a whole array has this size."""


class Generator:
    """Draws the choices for one op. Most satisfy its signature, but not all."""

    def __init__(self, space: Space, doc: str, random: Random) -> None:
        self.space, self.random = space, random
        self.words = re.findall(r"""["'`]([\w.+-]+)["'`]""", doc) or ["", "a", "text"]
        self.broadcasts = any(node.operator == "broadcast" for node in space.nodes)
        self.positions = {
            leaf.value
            for node in space.nodes
            if node.operator in ("index", "drop", "slice", "replace")
            for operand in node.operands[1 : 2 if node.operator == "replace" else None]
            for leaf in operand.leaves()
        }
        self.in_shapes = {leaf.value for node in space.nodes for leaf in node.leaves()}
        shaping = [p.name for p in space.attributes if p.name in self.in_shapes - self.positions]
        self.sized = [*space.axes, *space.runs, *shaping]

    def plan(self) -> Iterator[Focus]:
        """Yield sizes without end. Early on, each axis in turn is the one that is empty."""
        empty = (Focus(0, name) for name in self.sized)
        others = self.random.sample(SIZES[2:], len(SIZES) - 2)
        for lap in itertools.count():
            for index, size in enumerate((1, *others)):
                yield Focus(size, alone=index % 2 == lap % 2)
                yield from itertools.islice(empty, 1)
            yield Focus(0)

    def draw(self, focus: Focus | None) -> Choices:
        space, random = self.space, self.random
        others = (1,) if focus and focus.alone else _OTHER_SIZES
        choices: Choices = {name: random.choice(others) for name in space.axes}
        shared = self._run(others)
        for name in space.runs:
            choices[name] = self._part_of(shared) if self.broadcasts else self._run(others)
        for parameter in space.arrays:
            if parameter.kind == "list[array]":
                choices[parameter.name] = random.choice((0, 1, 2, 2, MAX_ITEMS, MAX_ITEMS))
            elif parameter.number:
                choices[f"{parameter.name}?"] = (
                    parameter.name not in space.given and random.random() < 0.5
                )
            elif parameter.optional:
                choices[parameter.name] = random.random() < 0.6
            if (count := len(space.arrays[parameter])) > 1:
                choices[f"{parameter.name}|"] = random.randrange(count)
        choices |= {p.name: self._attribute(p, others) for p in space.attributes}
        chosen = self._place(focus, choices) if focus and self.sized else None
        choices |= {name: random.choice(values) for name, values in space.given.items()}
        space.repair(choices, chosen)
        return choices

    def _place(self, focus: Focus, choices: Choices) -> str:
        size, name = focus.size, focus.name or self.random.choice(self.sized)
        if choices[name] is None:
            return name
        if isinstance(choices[name], int):
            choices[name] = size
        else:
            run = list(choices[name]) or [size]
            run[self.random.choice((-1, self.random.randrange(len(run))))] = size
            choices[name] = tuple(run)
        return name

    def _run(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        rank = self.random.choice((0, 0, 1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5))
        return tuple(self.random.choices(sizes if rank < 3 else sizes[:8], k=rank))

    def _part_of(self, run: tuple[int, ...]) -> tuple[int, ...]:
        """Return a run that broadcasts to `run`."""
        start = self.random.choice((0, self.random.randint(0, len(run))))
        return tuple(self.random.choice((size, size, 1)) for size in run[start:])

    def _attribute(self, parameter: Parameter, sizes: tuple[int, ...]) -> Any:
        random = self.random
        if parameter.has_default and random.random() < 0.5:
            return parameter.default
        if parameter.optional and random.random() < 0.3:
            return None
        ints = _POSITIONS if parameter.name in self.positions else _INTS
        pools: dict[str, Any] = {"int": ints, "float": _FLOATS, "bool": (False, True)}
        pools |= {"complex": (1j, 0.5 - 2j, 1.0), "bytes": (b"", b"a\0b", bytes(range(256)))}
        pool = parameter.choices or pools.get(parameter.number or parameter.item_kind, self.words)
        if parameter.length is not None:
            return tuple(random.choices(pool, k=parameter.length))
        if not parameter.is_list:
            return random.choice(pool)
        if parameter.name in self.in_shapes - self.positions:
            return self._run(sizes)
        return tuple(random.choices(pool, k=random.randint(0, 3)))


def growing(space: Space, choices: Choices) -> Iterator[tuple[int, Choices]]:
    """Yield a limit that doubles, with the choices cut down to it, until it would cut nothing."""
    free = {name: value for name, value in choices.items() if name not in space.given}
    for limit in (8 << power for power in range(16)):
        changed = choices | {name: _capped(value, limit) for name, value in free.items()}
        if changed == choices:
            return
        space.repair(changed, None, search=False)
        yield limit, changed


def _capped(value: Any, limit: int) -> Any:
    if isinstance(value, tuple):
        return tuple(_capped(item, limit) for item in value)
    return min(value, limit) if type(value) is int else value


def smaller(space: Space, choices: Choices) -> Iterator[Choices]:
    """Yield choices that are simpler than these in one respect, the boldest first."""
    defaults = {p.name: p.default for p in space.attributes if p.has_default}
    for name, value in choices.items():
        if name in space.given or (name in defaults and value == defaults[name]):
            continue
        for simpler in (*([defaults[name]] if name in defaults else ()), *_simpler(value)):
            changed = choices | {name: simpler}
            space.repair(changed, name, search=False)
            yield changed


def _simpler(value: Any) -> Iterator[Any]:
    if isinstance(value, bool):
        yield from [False] if value else []
    elif isinstance(value, int):
        near = (value // 2, value * 3 // 4, value * 7 // 8, value * 15 // 16, value - 1)
        yield from sorted(n for n in {*range(10), *SIZES, *near} if 0 <= n < abs(value))
    elif isinstance(value, float):
        yield from [] if value == 1.0 else [1.0]
    elif isinstance(value, tuple):
        yield from (value[:index] + value[index + 1 :] for index in range(len(value)))
        for index, item in enumerate(value):
            yield from ((*value[:index], new, *value[index + 1 :]) for new in _simpler(item))
