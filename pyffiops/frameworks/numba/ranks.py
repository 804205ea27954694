"""Works out which outputs a call has, and how many axes each has, from its arguments' types."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

from numba.core import types

from pyffiops.signature import Expr, Parameter, Signature
from pyffiops.signature.arithmetic import COMPARISONS
from pyffiops.signature.model import fits_rank

_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "min": min,
    "max": max,
    **COMPARISONS,
    "not": operator.not_,
}


def present(kind: Any) -> Any:
    """Return the type that a value has when it is not None."""
    return kind.type if isinstance(kind, types.Optional) else kind


def items_of(kind: Any) -> list[Any]:
    """Return the types in a tuple, or the one type in a list."""
    if isinstance(kind, types.BaseTuple):
        return list(kind)
    return [kind.dtype] if isinstance(kind, (types.List, types.ListType)) else []


class Ranks:
    """What the types say of a call that passes its checks. Whatever they leave open is None."""

    def __init__(self, signature: Signature, arguments: Mapping[str, Any]) -> None:
        self._arguments, self._item_runs = arguments, dict(signature.item_runs)
        self._lengths: dict[tuple[str, int | None], int | None] = {}
        self._bound: dict[str, bool] = {}
        """The names that a call may bind, and whether it surely does."""
        given = [p for p in signature.parameters if arguments[p.name] != types.none]
        for parameter in sorted(given, key=lambda p: bool(p.array)):
            kind = present(arguments[parameter.name])
            is_sure = not isinstance(arguments[parameter.name], types.Optional)
            if not parameter.array:
                self._bound[parameter.name] = is_sure
                self._lengths[parameter.name, None] = _length(kind)
            elif parameter.is_list:
                for item, each in enumerate(items_of(kind)):
                    self._bind(parameter, item, each, is_sure and _length(kind) is not None)
            elif isinstance(kind, types.Array) or not parameter.number:
                self._bind(parameter, None, kind, is_sure)
        for name, source, *_ in signature.solutions:
            if arguments[source] != types.none:
                self._bound.setdefault(name, False)

    def _bind(self, parameter: Parameter, item: int | None, kind: Any, is_sure: bool) -> None:
        assert parameter.array
        rank = getattr(kind, "ndim", 0)
        self._bound[parameter.name] = is_sure
        self._lengths[parameter.name, item] = rank
        forms = [
            axes
            for condition, axes in parameter.array.forms
            if fits_rank(axes, rank)
            and (not condition or self._value(condition, item) is not False)
        ] or parameter.array.shapes[:1]
        for axis, fixed in ((axis, len(axes) - 1) for axes in forms for axis in axes):
            name = axis.value if axis.operator == "run" else (axis.binder() or ("", 1))[0]
            self._bound[name] = (is_sure and len(forms) == 1) or self._bound.get(name, False)
            key, length = self._key(name, item), max(rank - fixed, 0)
            if axis.operator == "run" and len(forms) > 1:
                self._lengths[key] = length if self._lengths.get(key, length) == length else None
            elif axis.operator == "run" and self._lengths.get(key) is None:
                self._lengths[key] = length

    def _key(self, name: str, item: int | None) -> tuple[str, int | None]:
        return name, item if name in self._item_runs else None

    def has(self, output: Parameter) -> bool | None:
        """Return whether the call has an output."""
        if not output.optional:
            return True
        is_on = self._value(output.switch, None) if output.switch else True
        whole = Expr("tuple", output.array.axes if output.array else ())
        if is_on is False or not _names(whole, conditional=False) <= self._bound.keys():
            return False
        is_sure = all(map(self._bound.get, _names(whole, conditional=True)))
        return True if is_on and is_sure else None

    def rank(self, output: Parameter, item: int | None) -> int | None:
        assert output.array
        rank = self._count(Expr("tuple", output.array.axes), item)
        return rank and max(rank, 0)

    def _count(self, part: Expr, item: int | None) -> int | None:
        """Return how many axes an expression stands for."""
        name = part.operator
        if not part.is_run:
            return 1
        if name == "run":  # a call that leaves it unbound fails, whatever its outputs' types
            return self._lengths.get(self._key(part.value, item), 0)
        if name == "shape":
            return self._lengths.get((part.value, None), self._lengths.get((part.value, item), 0))
        counts: list[Any] = [self._count(operand, item) for operand in part.operands]
        if name == "if":
            truth = self._value(part.operands[0], item)
            options = set(counts[1:] if truth is None else [counts[1 if truth else 2]])
            return options.pop() if len(options) == 1 else None
        if None in counts:
            return None
        if name == "slice":
            start, stop = (self._value(bound, item) for bound in part.operands[1:])
            return None if None in (start, stop) else len(range(counts[0])[start:stop])
        rules: dict[str, Callable[[], int | None]] = {
            "tuple": lambda: sum(counts),
            "broadcast": lambda: max(counts),
            "drop": lambda: counts[0] - counts[1],
            "replace": lambda: counts[0],
        }
        return rules.get(name, lambda: None)()

    def _value(self, part: Expr, item: int | None) -> Any:
        name = part.operator
        if name in ("const", "number", "text"):
            return part.value
        if name in ("axis", "bool", "str"):
            return getattr(self._arguments.get(part.value), "literal_value", None)
        if name == "present":
            given = self._arguments[part.value]
            return None if isinstance(given, types.Optional) else given != types.none
        if name == "count":
            return _length(self._arguments[part.value])
        if name == "len":
            return self._count(part.operands[0], item)
        values = [self._value(operand, item) for operand in part.operands]
        if name in ("and", "or"):
            decisive = name == "or"
            return decisive if decisive in values else None if None in values else not decisive
        return _OPERATORS[name](*values) if name in _OPERATORS and None not in values else None


def _names(whole: Expr, *, conditional: bool) -> set[str]:
    parts = whole.walk(conditional=conditional)
    return {part.value for part in parts if part.operator in ("axis", "run", "shape")}


def _length(kind: Any) -> int | None:
    return len(kind) if isinstance(kind, types.BaseTuple) else None
