"""What each operator of an expression computes, on numbers and on a framework's symbolic sizes.

pyffiops/native/check/expressions.c gives the same results for numbers. A fault, such as an
overflow, is an `ArithmeticError` whose message follows the expression's text.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

Size = Any
"""An `int`, a framework's symbolic integer, or `UNKNOWN`."""
Shape = tuple[Size, ...]

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "cdiv": lambda a, b: -(-a // b) if isinstance(b, int) and b < 0 else (a + b - 1) // b,
}
_ROUNDINGS: dict[str, Callable[[float], int]] = {
    "round": round,
    "floor": math.floor,
    "ceil": math.ceil,
}
_MAX_RATIO = 2**16


class _Unknown:
    def __repr__(self) -> str:
        return "?"


UNKNOWN: Any = _Unknown()
"""A number that only the running program will know. So is whatever is computed from it."""


class UndecidedError(TypeError):
    """How many axes an array has, or whether it is there, depends on what is `UNKNOWN`."""


def is_unknown(*values: Any) -> bool:
    return any(is_unknown(*v) if isinstance(v, tuple) else v is UNKNOWN for v in values)


class Arithmetic:
    """A framework overrides the public methods that would fix a symbolic size to one value."""

    def holds(self, condition: Any) -> bool:
        """Return whether a condition that a valid call must meet is met."""
        return bool(condition)

    def is_one(self, size: Size) -> bool:
        return bool(size == 1)

    def broadcast(self, a: Size, b: Size) -> Size:
        a_spreads = self.is_one(a)
        if not (a_spreads or self.is_one(b) or self.holds(a == b)):
            raise ArithmeticError(f"cannot broadcast {a} with {b}")
        return b if a_spreads else a

    def minimum(self, a: Size, b: Size) -> Size:
        return min(a, b)

    def maximum(self, a: Size, b: Size) -> Size:
        return max(a, b)

    def value_of(self, size: Size) -> Any:
        """Return a plain number or `UNKNOWN`, for a step that symbols might get wrong."""
        return size if isinstance(size, (int, float)) else UNKNOWN

    def on_floats(self, sign: str, a: Any, b: Any) -> Any:
        """Each integer becomes the nearest float first, as in C."""
        a, b = self.value_of(a), self.value_of(b)
        if is_unknown(a, b):
            return UNKNOWN
        if sign == "/" and b == 0:
            raise ArithmeticError("divides by zero")
        return _OPERATORS[sign](float(a), float(b))

    def scaled(self, rounding: str, size: Size, sign: str, factor: Any) -> Size | None:
        """Round a symbolic `size * 1.5` with integers alone. Return None unless that is exact."""
        if size is UNKNOWN or isinstance(size, (int, float)):
            return None
        if not (isinstance(factor, (int, float)) and 0 < factor < _MAX_RATIO):
            return None
        times, parts = factor.as_integer_ratio()[:: 1 if sign == "*" else -1]
        if max(times, parts) > _MAX_RATIO:
            return None
        whole = size * times
        if rounding == "floor" or parts == 1:
            return whole // parts
        if rounding == "ceil":
            return (whole + parts - 1) // parts
        return (2 * whole + parts - 1 + whole // parts % 2) // (2 * parts)

    def apply(self, name: str, *operands: Any) -> Any:
        """Return an integer or a run."""
        if name == "tuple":
            return tuple(x for o in operands for x in (o if isinstance(o, tuple) else (o,)))
        if isinstance(operands[0], tuple):
            return self._on_run(name, *operands)
        if is_unknown(*operands):
            return UNKNOWN
        if name in _ROUNDINGS:
            number = self.value_of(operands[0])
            if number is not UNKNOWN and not math.isfinite(number):
                raise ArithmeticError(f"cannot make an integer of {number}")
            return number if number is UNKNOWN else _fitting(_ROUNDINGS[name](number))
        return _fitting(self._on_integers(name, *operands))

    def _on_integers(self, name: str, left: Size, right: Size) -> Size:
        if name in ("min", "max"):
            return (self.minimum if name == "min" else self.maximum)(left, right)
        if name == "**":
            return self._power(left, self.value_of(right))
        if name == "&":
            return self._bits(*((right, left) if isinstance(left, int) else (left, right)))
        if name in ("//", "%", "cdiv") and not self.holds(right != 0):
            raise ArithmeticError("divides by zero")
        return _OPERATORS[name](left, right)

    def _power(self, base: Size, exponent: Size) -> Size:
        if exponent is UNKNOWN:
            return UNKNOWN
        if exponent < 0:
            raise ArithmeticError("has a negative exponent")
        # Beyond 64, only 0, 1 and -1 do not overflow, and their powers repeat.
        return _product((base,) * min(exponent, 64 + exponent % 2))

    def _bits(self, size: Size, mask: Size) -> Size:
        """A mask of low bits or of high bits needs only `%`, which symbols have."""
        if isinstance(mask, int) and mask >= 0 and mask & (mask + 1) == 0:
            return size % (mask + 1)
        if isinstance(mask, int) and mask < 0 and -mask & ~mask == 0:
            return size - size % -mask
        size, mask = self.value_of(size), self.value_of(mask)
        return UNKNOWN if is_unknown(size, mask) else size & mask

    def _on_run(self, name: str, run: Shape, *others: Any) -> Any:
        if name == "len":
            return len(run)
        if name == "prod":
            return UNKNOWN if is_unknown(run) else _product(run)
        if name == "broadcast":
            extra = len(run) - len(others[0])
            return tuple(map(self._spread, (1,) * -extra + run, (1,) * extra + others[0]))
        if name == "slice":
            if is_unknown(*others):
                raise UndecidedError("takes a number of axes that is not known yet")
            return run[others[0] : others[1]]
        axes = others[0] if isinstance(others[0], tuple) else (others[0],)
        if is_unknown(axes):
            count = len(run) - len(axes) * (name == "drop")
            return UNKNOWN if name == "index" else (UNKNOWN,) * count
        places = {position(run, axis) for axis in axes}
        if name == "index":
            return run[places.pop()]
        if name == "replace":
            return tuple(others[1] if at in places else size for at, size in enumerate(run))
        if len(places) != len(axes):
            raise ArithmeticError("drops an axis twice")
        return tuple(size for at, size in enumerate(run) if at not in places)

    def _spread(self, a: Size, b: Size) -> Size:
        if not is_unknown(a, b):
            return self.broadcast(a, b)
        return next((size for size in (a, b) if isinstance(size, int) and size != 1), UNKNOWN)


def position(items: tuple[Any, ...], index: Size) -> int:
    if not -len(items) <= index < len(items):
        raise ArithmeticError(f"asks for axis {index} of {len(items)}, which is out of range")
    return operator.index(index) % len(items)


def _fitting(value: Any) -> Any:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ArithmeticError("overflows 64 bits")
    return value


def _product(run: Shape) -> Size:
    return functools.reduce(lambda product, size: _fitting(product * size), run, 1)
