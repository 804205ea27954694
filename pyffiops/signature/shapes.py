"""Checks shapes against a signature, and works out those of its outputs.

Calls do the same in C, and come here for the wording when they fail. Frameworks come here with
symbolic sizes, so nothing in this file turns a size into a Python `int`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pyffiops.signature.model import MAX_AXES, Expr, Parameter, Signature

Size = Any
"""An `int`, or a framework's symbolic integer."""
Shape = tuple[Size, ...]

_OPERATORS: dict[str, Callable[[Size, Size], Size]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "cdiv": lambda a, b: -(-a // b) if isinstance(b, int) and b < 0 else (a + b - 1) // b,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ATTRIBUTES = ("float", "str", "bool")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


class Arithmetic:
    """The steps that would fix a symbolic size to one value. A framework overrides them."""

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


class _UnboundError(ValueError):
    """An expression needs a name whose arrays are absent."""


def output_shapes(
    signature: Signature, arguments: Mapping[str, Any], arithmetic: Arithmetic | None = None
) -> list[Any]:
    """Return each output's shape, or list of shapes, with `None` for an axis that only the plugin
    can know. An output that is no array, or is switched off, is `None` itself.

    `arguments` gives every parameter by name: an array as its shape (`None` if it is absent), a
    list of arrays as a list of shapes, and attributes as they are. Raises `ValueError`.
    """
    return Bindings(signature, arguments, arithmetic).output_shapes()


class Bindings:
    """The sizes that one call gives to a signature's names. Creating it checks the inputs."""

    def __init__(
        self,
        signature: Signature,
        arguments: Mapping[str, Any],
        arithmetic: Arithmetic | None = None,
    ) -> None:
        self.signature, self.arguments = signature, arguments
        self.arithmetic = arithmetic or Arithmetic()
        self._same_length, self._item_runs = dict(signature.same_length), dict(signature.item_runs)
        self._bound: dict[tuple[str, int | None], tuple[Any, str]] = {}
        for parameter in signature.parameters:
            if parameter.kind in ("int", "list[int]") and arguments[parameter.name] is not None:
                value = arguments[parameter.name]
                self._bound[parameter.name, None] = tuple(value) if parameter.is_list else value, ""
        self._check_lengths()
        self._each_axis(self._bind_axis)
        for solution in signature.solutions:
            self._solve(*solution)
        self._each_axis(self._check_axis)
        for condition in signature.conditions:
            self._check_condition(condition)

    def _each_axis(self, check: Callable[[Expr, Any, Parameter, int | None, Shape], None]) -> None:
        for parameter, item, shape in self._arrays():
            for axis, size in self._pair(parameter, item, shape):
                check(axis, size, parameter, item, shape)

    def output_shapes(self) -> list[Any]:
        return [
            [self._output_shape(output, item) for item in range(self._length(output.name))]
            if output.kind == "list[array]"
            else self._output_shape(output, None)
            for output in self.signature.outputs
        ]

    def axis_sizes(self) -> dict[str, int]:
        """Return each name that is bound to one fixed size, which is what `pfo_axis` knows."""
        return {name: size for (name, _), (size, _) in self._bound.items() if isinstance(size, int)}

    def _length(self, name: str) -> int:
        return len(self.arguments[self._same_length[name]] or ())

    def _check_lengths(self) -> None:
        for parameter in self.signature.parameters:
            name = parameter.name
            given = self.arguments[name] if name in self._same_length else None
            if given is not None and len(given) != self._length(name):
                raise ValueError(
                    f"{name} has {len(given)} items, but must have as many as "
                    f"{self._same_length[name]}, which has {self._length(name)}."
                )

    def _arrays(self) -> Iterator[tuple[Parameter, int | None, Shape]]:
        for parameter in self.signature.parameters:
            if parameter.kind == "list[array]":
                for item, shape in enumerate(self.arguments[parameter.name] or ()):
                    yield parameter, item, tuple(shape)
            elif parameter.kind == "array" and self.arguments[parameter.name] is not None:
                yield parameter, None, tuple(self.arguments[parameter.name])

    def _pair(
        self, parameter: Parameter, item: int | None, shape: Shape
    ) -> Iterator[tuple[Expr, Any]]:
        """Yield each axis with its size, and a run with its sizes."""
        assert parameter.array
        axes = parameter.array.axes
        fixed = sum(not axis.is_run for axis in axes)
        if len(shape) < fixed or (fixed == len(axes) and len(shape) > fixed):
            count = "1 axis" if fixed == 1 else f"{fixed} axes"
            wanted = count if fixed == len(axes) else f"at least {count}"
            raise _mismatch(parameter, item, shape, f"it must have {wanted}")
        start = 0
        for axis in axes:
            stop = start + (len(shape) - fixed if axis.is_run else 1)
            yield axis, shape[start:stop] if axis.is_run else shape[start]
            start = stop

    def _key(self, name: str, item: int | None) -> tuple[str, int | None]:
        return name, item if name in self._item_runs else None

    def _bind_axis(
        self, axis: Expr, size: Any, parameter: Parameter, item: int | None, shape: Shape
    ) -> None:
        name, factor = (axis.value, 1) if axis.operator == "run" else axis.binder() or ("", 1)
        if not name or self._key(name, item) in self._bound:
            return
        if factor != 1:
            if not self.arithmetic.holds(size % factor == 0):
                reason = f"{axis.text} is a multiple of {factor}, and {size} is not"
                raise _mismatch(parameter, item, shape, reason)
            size //= factor
        self._bound[self._key(name, item)] = size, _label(parameter, item)

    def _check_axis(
        self, axis: Expr, size: Any, parameter: Parameter, item: int | None, shape: Shape
    ) -> None:
        if axis.operator == "...":
            return
        try:
            wanted = self.evaluate(axis, item)
        except _UnboundError:
            return
        if not self._equal(size, wanted):
            reason = f"{size} should be {wanted}{self._because(axis, item)}"
            raise _mismatch(parameter, item, shape, reason)

    def _solve(self, name: str, source: str, place: int, inverse: Expr) -> None:
        parameter = next(p for p in self.signature.parameters if p.name == source)
        if self.arguments[parameter.name] is None:
            return
        shape = tuple(self.arguments[parameter.name])
        axis, self._size = list(self._pair(parameter, None, shape))[place]
        try:
            value = self.evaluate(inverse)
        except _UnboundError:
            return
        if not self.arithmetic.holds(value >= 0):
            reason = f"{axis.text} cannot be {self._size}, as {name} is a size"
            raise _mismatch(parameter, None, shape, reason)
        self._bound[name, None] = value, parameter.name

    def _check_condition(self, condition: Expr) -> None:
        lists = [self._item_runs[n.value] for n in condition.leaves() if n.value in self._item_runs]
        items: Sequence[int | None] = range(self._length(lists[0])) if lists else [None]
        for item in items:
            try:
                if self._truth(condition, item, self.arithmetic.holds):
                    continue
            except _UnboundError:
                continue
            detail = ""
            if condition.operator in _COMPARISONS:
                left, right = (self.evaluate(side, item) for side in condition.operands)
                detail = f": {left!r} {condition.operator} {right!r} is false"
            raise ValueError(
                f"the condition {condition.text} fails{detail}{self._because(condition, item)}."
            )

    def holds(self, condition: Expr) -> bool:
        """Return whether a condition is met, or is skipped for want of what it needs."""
        try:
            return self._truth(condition, None)
        except _UnboundError:
            return True

    def _truth(self, truth: Expr, item: int | None, decide: Callable[[Any], bool] = bool) -> bool:
        """Only a comparison that a valid call must meet may be assumed, so only it is `decide`d."""
        name, operands = truth.operator, truth.operands
        if name in ("and", "or"):
            return (all if name == "and" else any)(self._truth(each, item) for each in operands)
        if name == "not":
            return not self._truth(operands[0], item)
        if name == "present":
            return self.arguments[truth.value] is not None
        if name == "bool":
            return bool(self.evaluate(truth, item))
        left, right = (self.evaluate(side, item) for side in operands)
        if isinstance(left, tuple) and name == "==":
            return len(left) == len(right) and all(map(decide, map(operator.eq, left, right)))
        if truth.compares_floats:
            left, right = left * 1.0, right * 1.0
        return decide(_OPERATORS[name](left, right))

    def _output_shape(self, output: Parameter, item: int | None) -> Shape | None:
        if not output.array or (output.switch and not self.arguments[output.switch]):
            return None
        shape: list[Size] = []
        for axis in output.array.axes:
            if axis.operator in ("_", "dynamic"):
                shape.append(None)
                continue
            try:
                value = self.evaluate(axis, item)
            except _UnboundError as unbound:
                if output.optional:
                    return None
                raise ValueError(
                    f"the output {output.name} needs {unbound}, which an empty list or None cannot "
                    "give."
                ) from None
            sizes = value if axis.is_run else (value,)
            if not all(self.arithmetic.holds(size >= 0) for size in sizes):
                raise ValueError(
                    f"the output {_label(output, item)} would have a negative size: "
                    f"{axis.text} is {value}{self._because(axis, item)}."
                )
            shape += sizes
        if len(shape) > MAX_AXES:
            raise ValueError(
                f"the output {output.name} would have {len(shape)} axes; the limit is {MAX_AXES}."
            )
        return tuple(shape)

    def _equal(self, left: Any, right: Any) -> bool:
        if isinstance(left, tuple):
            return len(left) == len(right) and all(map(self._equal, left, right))
        return self.arithmetic.holds(left == right)

    def _because(self, expression: Expr, item: int | None) -> str:
        facts = []
        for name in dict.fromkeys(leaf.value for leaf in expression.leaves()):
            if bound := self._bound.get(self._key(name, item)):
                facts.append(f"{name} = {bound[0]}" + (f" from {bound[1]}" if bound[1] else ""))
        for name in dict.fromkeys(e.value for e in expression.walk() if e.operator in _ATTRIBUTES):
            facts.append(f"{name} = {self.arguments[name]!r}")
        return f", given {' and '.join(facts)}" if facts else ""

    def evaluate(self, expression: Expr, item: int | None = None) -> Any:
        """Return an integer, or a tuple for a run. `item` selects the runs that vary by item."""
        if expression.operator in ("const", "number", "text"):
            return expression.value
        if expression.operator == "size":
            return self._size
        if expression.operator == "count":
            return len(self.arguments[expression.value] or ())
        if expression.operator in _ATTRIBUTES:
            if self.arguments[expression.value] is None:
                raise _UnboundError(expression.value)
            return self.arguments[expression.value]
        if expression.operator == "if":
            condition, then, otherwise = expression.operands
            return self.evaluate(then if self._truth(condition, item) else otherwise, item)
        if expression.operator in ("axis", "run"):
            bound = self._bound.get(self._key(expression.value, item))
            if bound is None:
                raise _UnboundError(expression.value)
            return bound[0]
        operands = [self.evaluate(operand, item) for operand in expression.operands]
        try:
            return _fitting(self._apply(expression.operator, *operands))
        except ArithmeticError as fault:
            raise ValueError(
                f"{expression.text} {fault}{self._because(expression, item)}."
            ) from None

    def _apply(self, name: str, *operands: Any) -> Any:
        if name == "tuple":
            return tuple(x for o in operands for x in (o if isinstance(o, tuple) else (o,)))
        if name == "len":
            return len(operands[0])
        if name == "prod":
            return _product(operands[0])
        if name == "slice":
            return operands[0][operands[1] : operands[2]]
        left, right = operands
        if name == "index":
            return left[_position(left, right)]
        if name == "drop":
            return _drop(left, right if isinstance(right, tuple) else (right,))
        if name == "broadcast":
            return self._broadcast(left, right)
        if name == "min":
            return self.arithmetic.minimum(left, right)
        if name == "max":
            return self.arithmetic.maximum(left, right)
        if name in ("//", "%", "cdiv") and not self.arithmetic.holds(right != 0):
            raise ArithmeticError("divides by zero")
        return _OPERATORS[name](left, right)

    def _broadcast(self, left: Shape, right: Shape) -> Shape:
        extra = len(left) - len(right)
        return tuple(map(self.arithmetic.broadcast, (1,) * -extra + left, (1,) * extra + right))


def _fitting(value: Any) -> Any:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ArithmeticError("overflows 64 bits")
    return value


def _product(run: Shape) -> Size:
    product = 1
    for size in run:
        product = _fitting(product * size)
    return product


def _position(run: Shape, index: Size) -> int:
    if not -len(run) <= index < len(run):
        raise ArithmeticError(f"asks for axis {index} of {len(run)}, which is out of range")
    return operator.index(index) % len(run)


def _drop(run: Shape, indices: Shape) -> Shape:
    dropped = {_position(run, index) for index in indices}
    if len(dropped) != len(indices):
        raise ArithmeticError("drops an axis twice")
    return tuple(size for position, size in enumerate(run) if position not in dropped)


def _label(parameter: Parameter, item: int | None) -> str:
    return parameter.name if item is None else f"{parameter.name}[{item}]"


def _mismatch(parameter: Parameter, item: int | None, shape: Shape, reason: str) -> ValueError:
    return ValueError(
        f"{_label(parameter, item)} has shape {shape}, which does not fit "
        f"{parameter.annotation}: {reason}."
    )
