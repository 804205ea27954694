"""The choices that make up a call of one signature, and how to make them satisfy it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pyffiops.signature import Expr, Parameter, Signature
from pyffiops.signature.model import MAX_AXES
from pyffiops.signature.shapes import Bindings, output_shapes
from pyffiops.testing.cases import MAX_ELEMENTS, items

MAX_ITEMS = 3
_TYPES: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (int, float),
    "bool": (bool,),
    "str": (str,),
}
_TYPES |= {"bytes": (bytes,), "complex": (int, float, complex)}

Choices = dict[str, Any]
"""An axis is an int, a run a tuple, an attribute itself, an optional array a bool and a list of
arrays its length. A run that varies by list item has a key such as `S#0` for each. `x|` picks
among the forms that an array may have, and `k?` says whether a `k: int | int32[B]` is an array."""


class Space:
    """The calls that a signature allows. `given` holds the only values that some names may take."""

    def __init__(self, signature: Signature, given: Mapping[str, Sequence[Any]]) -> None:
        self.signature = signature
        self.arrays = {p: self._forms(p) for p in signature.parameters if p.array}
        self.attributes = [p for p in signature.parameters if p.number or p.item_kind in _TYPES]
        self.same_length = dict(signature.same_length)
        self.item_runs = dict(signature.item_runs)
        self.item_runs |= {f"...{name}": name for name in self.same_length}
        declared = {p.name for p in signature.parameters}
        leaves = [leaf for forms in self.arrays.values() for f in forms for leaf in f[1].leaves()]
        kinds = {leaf.value: leaf.operator for leaf in leaves if leaf.value not in declared}
        self.axes = [name for name, kind in kinds.items() if kind == "axis"]
        self.runs = [
            key for name, kind in kinds.items() if kind == "run" for key in self._keys(name)
        ]
        settable = {*self.axes, *self.runs, *(p.name for p in self.attributes)}
        self.given = {name: values for name, values in given.items() if name in settable}
        roots = (*signature.shaping, *signature.conditions)
        self.nodes = [node for root in roots for node in root.walk()]
        self._reads_shapes = any(node.operator in ("shape", "stride") for node in self.nodes)
        # Declaring every name a parameter lets `Bindings` evaluate expressions before arrays exist.
        kinds |= {p.name: "axis" for p in self.attributes if (p.number or p.kind) == "int"}
        kinds |= {p.name: "run" for p in self.attributes if p.kind == "list[int]"}
        names = (
            Parameter(n, "int" if k == "axis" else "list[int]", "", 0) for n, k in kinds.items()
        )
        self._names = Signature("", tuple(names), (), ())
        self._goals = [
            (condition, item)
            for condition in signature.conditions
            for item in range(MAX_ITEMS)
            if not item or any(leaf.value in self.item_runs for leaf in condition.leaves())
        ]

    @staticmethod
    def _forms(parameter: Parameter) -> list[tuple[Expr | None, Expr]]:
        """Return each shape that it may have, after its condition."""
        assert parameter.array
        free = Expr("run", value=f"...{parameter.name}")
        return [
            (condition, Expr("tuple", tuple(free if a.operator == "..." else a for a in axes)))
            for condition, axes in parameter.array.forms or [(None, parameter.array.axes)]
        ]

    def names_in(self, parameter: Parameter, form: int) -> set[str]:
        return {leaf.value for leaf in self.arrays[parameter][form][1].leaves()}

    def unused(self, choices: Choices) -> set[str]:
        """Return the names that only absent arrays, and forms that were not picked, have."""
        named, used = set(), set()
        for parameter, forms in self.arrays.items():
            is_there = parameter.is_list or self._has_array(parameter, choices)
            for index, (condition, _) in enumerate(forms):
                named |= self.names_in(parameter, index)
                is_picked = index == choices.get(f"{parameter.name}|", 0)
                if is_there and (is_picked or condition or any(c for c, _ in forms)):
                    used |= self.names_in(parameter, index)
        return named - used

    def accepts(self, name: str, value: object) -> bool:
        """Return whether a value that the user gave for a name is of its type."""
        parameter = {p.name: p for p in (*self._names.parameters, *self.attributes)}[name]
        types = _TYPES[parameter.number or parameter.item_kind]
        if value is None or not parameter.is_list:
            return parameter.optional if value is None else type(value) in types
        return isinstance(value, (list, tuple)) and all(type(each) in types for each in value)

    def _keys(self, name: str) -> list[str]:
        return list(dict.fromkeys(self._key(name, item) for item in range(MAX_ITEMS)))

    def _key(self, name: str, item: int) -> str:
        return f"{name}#{item}" if name in self.item_runs else name

    def _bindings(self, choices: Choices, item: int) -> Bindings:
        values: dict[str, Any] = dict.fromkeys(p.name for p in self.signature.parameters)
        values |= {p.name: choices.get(p.name, True) or None for p in self.arrays}
        values |= {p.name: choices[p.name] for p in self.attributes}
        values |= {p.name: choices[self._key(p.name, item)] for p in self._names.parameters}
        values |= {name: range(choices[first]) for name, first in self.same_length.items()}
        values |= {p.name: () for p in self.attributes if choices.get(f"{p.name}?")}
        bindings = Bindings(self._names, values)
        arrays = [p for p in self.arrays if self._has_array(p, choices)]
        for parameter in arrays * 2 if self._reads_shapes else ():  # one may need a later one
            with contextlib.suppress(ValueError):
                values[parameter.name] = self._shape(parameter, choices, bindings)
        return bindings

    @staticmethod
    def _has_array(parameter: Parameter, choices: Choices) -> bool:
        key = f"{parameter.name}?" if parameter.number else parameter.name
        return parameter.kind == "array" and choices.get(key, True)

    def _shape(self, parameter: Parameter, choices: Choices, bindings: Bindings) -> Any:
        shapes = [shape for c, shape in self.arrays[parameter] if not c or bindings.holds(c)]
        return bindings.evaluate(shapes[choices.get(f"{parameter.name}|", 0) % len(shapes)])

    def arguments(
        self, choices: Choices, dtypes: Mapping[str, str], most: float = MAX_ELEMENTS
    ) -> dict[str, Any]:
        """Return the arguments, with arrays as shapes.

        Raises `ValueError` if they are invalid, or an array would have more than `most` elements.
        """
        found = {p.name: choices.get(p.name) for p in self.signature.parameters}
        found |= {p.name: dtypes[p.variable] for p in self.signature.parameters if p.variable}
        for parameter in self.arrays:
            if parameter.kind == "list[array]":
                count = range(choices[self.same_length[parameter.name]])
                each = (self._bindings(choices, item) for item in count)
                found[parameter.name] = [self._shape(parameter, choices, it) for it in each]
            elif self._has_array(parameter, choices):
                found[parameter.name] = self._shape(parameter, choices, self._bindings(choices, 0))
            elif not parameter.number:
                found[parameter.name] = None
        values = [*(found[p.name] for p in self.arrays), *output_shapes(self.signature, found)]
        for parameter, value in zip((*self.arrays, *self.signature.outputs), values, strict=True):
            for label, shape in items(parameter, value):
                sizes = [size for size in shape if size]
                if min(sizes, default=0) < 0 or math.prod(sizes) > most:
                    raise ValueError(f"{label} would have the shape {shape}, which is not tried.")
        return found

    def repair(self, choices: Choices, kept: str | None, *, search: bool = True) -> None:
        """Change choices other than `kept` so that the `where` conditions hold, if that is easy."""
        fixed = {kept, *self.given}
        for _ in range(2):  # one repair may undo another
            for goal in self._goals:
                if self._holds(*goal, choices):
                    continue
                met = [other for other in self._goals if self._holds(*other, choices)]
                best: Choices = {}
                for key, value in self._repairs(*goal, choices, search):
                    changed = choices | {key: value}
                    if key not in fixed and self._holds(*goal, changed):
                        if all(self._holds(*other, changed) for other in met):
                            best = changed
                            break
                        best = best or changed
                choices |= best

    def _sides(self, condition: Expr, choices: Choices, item: int) -> list[Any]:
        bindings = self._bindings(choices, item)
        try:
            return [bindings.evaluate(side) for side in condition.operands]
        except ValueError:
            return []

    def _holds(self, condition: Expr, item: int, choices: Choices) -> bool:
        try:
            return self._bindings(choices, item).holds(condition)
        except ValueError:
            return False

    def _repairs(
        self, condition: Expr, item: int, choices: Choices, search: bool
    ) -> Iterator[tuple[str, Any]]:
        """Yield changes that might satisfy a condition: first its solutions, then guesses."""
        if condition.operator in ("and", "or"):
            for part in condition.operands:
                yield from self._repairs(part, item, choices, search)
        if len(condition.operands) != 2 or condition.operator in ("and", "or"):
            return
        sides = self._sides(condition, choices, item)
        if any(isinstance(side, (float, str)) for side in sides):  # those are drawn until they fit
            return
        constants = [node.value for node in condition.walk() if node.operator == "const"]
        # A window as large as a large image would take minutes, and pass for a hang.
        limit = MAX_ELEMENTS if condition.operator == "==" else max([128, *constants]) + 1
        for side, other in zip(condition.operands, reversed(sides), strict=False):
            if side.operator == "run":
                yield self._key(side.value, item), other
            elif side.operator == "len" and side.operands[0].operator == "run":
                key = self._key(side.operands[0].value, item)
                for rank in (other, other + 1, other - 1):
                    if 0 <= rank <= MAX_AXES:
                        yield key, (*choices[key], *(1,) * rank)[:rank]
            elif binder := side.binder():
                solved = (other // binder[1] + step for step in (0, 1, -1))
                yield from ((binder[0], n) for n in solved if 0 <= n <= limit)
        if not search:
            return
        landmarks = [*constants, *(side for side in sides if isinstance(side, int))]
        guesses = [n + step for n in landmarks for step in (0, 1, -1)]
        for key in dict.fromkeys(self._key(leaf.value, item) for leaf in condition.leaves()):
            value: Any = () if choices[key] is None else choices[key]
            is_run = not isinstance(value, int)
            for index, size in enumerate(value if is_run else [value]):
                rounded = [(size // n + 1) * n for n in landmarks if n > 1]
                for new in dict.fromkeys([*rounded, *guesses, *range(size, size + 40), *range(9)]):
                    if 0 < new <= limit:
                        yield key, (*value[:index], new, *value[index + 1 :]) if is_run else new
