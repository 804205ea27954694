"""Checks shapes against a signature, and works out those of its outputs.

Calls do the same in C, and come here for the wording when they fail. Frameworks come here with
symbolic sizes, so nothing in this file turns a size into a Python `int`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pyffiops.signature.arithmetic import (
    COMPARISONS,
    UNKNOWN,
    Arithmetic,
    Shape,
    Size,
    UndecidedError,
    is_unknown,
    position,
)
from pyffiops.signature.model import MAX_AXES, ROUNDINGS, Expr, Parameter, Signature, fits_rank

__all__ = ["Arithmetic", "Bindings", "Shape", "Size", "output_shapes"]

_ATTRIBUTES = ("float", "str", "bool", "item")


class _UnboundError(ValueError):
    """An expression needs a name whose arrays are absent."""


def output_shapes(
    signature: Signature, arguments: Mapping[str, Any], arithmetic: Arithmetic | None = None
) -> list[Any]:
    """Return each output's shape, or list of shapes, with `None` for an axis that only the plugin
    can know. An output that is no array, is switched off, or is a list whose length the kernel
    chooses, is `None` itself.

    `arguments` gives every parameter by name: an array as its shape (`None` if it is absent), a
    list of arrays as a list of shapes, and attributes as they are. Raises `ValueError`.
    """
    return Bindings(signature, arguments, arithmetic).output_shapes()


class Bindings:
    """The sizes that one call gives to a signature's names. Creating it checks the inputs.

    `strides` has those that the kernel will see, in elements, or None for an array whose layout is
    not known yet. Other arrays are dense.
    """

    def __init__(
        self,
        signature: Signature,
        arguments: Mapping[str, Any],
        arithmetic: Arithmetic | None = None,
        strides: Mapping[str, Shape | None] | None = None,
    ) -> None:
        self.signature, self.arguments, self._strides = signature, arguments, strides or {}
        self.arithmetic = arithmetic or Arithmetic()
        self._same_length, self._item_runs = dict(signature.same_length), dict(signature.item_runs)
        self._bound: dict[tuple[str, int | None], tuple[Any, str]] = {}
        for parameter in signature.parameters:
            value = arguments[parameter.name] if parameter.kind != "type" else None
            is_integer = (parameter.number or parameter.kind) == "int" and not _is_shape(value)
            if value is not None and (is_integer or parameter.kind == "list[int]"):
                self._bound[parameter.name, None] = tuple(value) if parameter.is_list else value, ""
        self._forms = {p.name: self._input_form(p, shape) for p, _, shape in self._arrays()}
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
            self._output_list(output)
            if output.kind == "list[array]"
            else self._output_shape(output, None)
            for output in self.signature.outputs
        ]

    def _output_list(self, output: Parameter) -> list[Shape | None] | None:
        if output.name in self._same_length:
            return [self._output_shape(output, item) for item in range(self._length(output.name))]
        self._output_shape(output, None)
        return None

    def is_switched_off(self, output: Parameter) -> bool:
        try:
            return bool(output.switch and not self._decide(output.switch, None))
        except _UnboundError:
            return True

    def output_axes(self, output: Parameter, item: int | None = None) -> tuple[Expr, ...]:
        """Return the axes of the form that an output has in this call."""
        assert output.array
        for condition, axes in output.array.forms[:-1]:
            if condition and self._decide(condition, item):
                return axes
        return output.array.shapes[-1]

    def _input_form(self, parameter: Parameter, shape: Shape) -> int:
        if not (parameter.array and (forms := parameter.array.forms)):
            return 0
        try:
            allowed = [
                number
                for number, (condition, _) in enumerate(forms)
                if condition is None or self._decide(condition, None)
            ]
        except _UnboundError as unbound:
            reason = f"its form depends on {unbound}, which this call does not give"
            raise _mismatch(parameter, None, shape, reason) from None
        for number in allowed:
            if fits_rank(forms[number][1], len(shape)):
                return number
        ranks = " or ".join(_rank_of(forms[number][1]) for number in allowed)
        condition = forms[allowed[0]][0]
        because = self._because(condition, None) if condition else ""
        raise _mismatch(parameter, None, shape, f"it must have {ranks}{because}")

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
            elif parameter.kind == "array" and _is_shape(self.arguments[parameter.name]):
                yield parameter, None, tuple(self.arguments[parameter.name])

    def _pair(
        self, parameter: Parameter, item: int | None, shape: Shape
    ) -> Iterator[tuple[Expr, Any]]:
        """Yield each axis with its size, and a run with its sizes."""
        assert parameter.array
        axes = parameter.array.shapes[self._forms[parameter.name]]
        if not fits_rank(axes, len(shape)):
            raise _mismatch(parameter, item, shape, f"it must have {_rank_of(axes)}")
        start, fixed = 0, sum(not axis.is_run for axis in axes)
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
        if factor != 1 and size is not UNKNOWN:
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
        except (_UnboundError, UndecidedError):
            return
        if not self._equal(size, wanted):
            reason = f"{size} should be {wanted}{self._because(axis, item)}"
            raise _mismatch(parameter, item, shape, reason)

    def _solve(self, name: str, source: str, form: int, place: int, inverse: Expr) -> None:
        parameter = next(p for p in self.signature.parameters if p.name == source)
        if self._forms.get(source) != form or (name, None) in self._bound:
            return
        shape = tuple(self.arguments[parameter.name])
        axis, self._size = list(self._pair(parameter, None, shape))[place]
        try:
            value = self.evaluate(inverse)
        except _UnboundError:
            return
        if not self._may_be_size(value):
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
            except (_UnboundError, UndecidedError):
                continue
            detail = ""
            if condition.operator in COMPARISONS:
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

    def _decide(self, truth: Expr, item: int | None) -> bool:
        try:
            return self._truth(truth, item)
        except UndecidedError:
            raise UndecidedError(
                f"a graph must know whether {truth.text}, but that depends on a size or a number "
                "that is known only when it runs. Give the graph a fixed one."
            ) from None

    def _truth(self, truth: Expr, item: int | None, decide: Callable[[Any], bool] = bool) -> bool:
        """Only a comparison that a valid call must meet may be assumed, so only it is `decide`d."""
        name, operands = truth.operator, truth.operands
        if name in ("and", "or"):
            return (all if name == "and" else any)(self._truth(each, item) for each in operands)
        if name == "not":
            return not self._truth(operands[0], item)
        if name == "present":
            return self.arguments[truth.value] is not None
        sides = [self.evaluate(side, item) for side in operands or [truth]]
        if isinstance(sides[0], tuple) and name == "==":
            equal = self._equal if decide is not bool else self._surely_equal
            return len(sides[0]) == len(sides[1]) and all(map(equal, *sides))
        if is_unknown(*sides):
            raise UndecidedError
        if name == "bool":
            return bool(sides[0])
        if any(side.is_float for side in operands):
            sides = [side * 1.0 for side in sides]
        return decide(COMPARISONS[name](*sides))

    @staticmethod
    def _surely_equal(left: Size, right: Size) -> bool:
        if is_unknown(left, right):
            raise UndecidedError
        return bool(left == right)

    def _may_be_size(self, value: Size) -> bool:
        return value is UNKNOWN or self.arithmetic.holds(value >= 0)

    def _output_shape(self, output: Parameter, item: int | None) -> Shape | None:
        if not output.array or self.is_switched_off(output):
            return None
        try:
            axes = self.output_axes(output, item)
            values = [
                None if axis.operator in ("_", "dynamic") else self.evaluate(axis, item)
                for axis in axes
            ]
        except _UnboundError as unbound:
            if output.optional:
                return None
            raise ValueError(
                f"the output {output.name} needs {unbound}, which an empty list, a number or None "
                "cannot give."
            ) from None
        shape: list[Size] = []
        for axis, value in zip(axes, values, strict=True):
            sizes: Any = value if axis.is_run else (value,)
            if value is not None and not all(map(self._may_be_size, sizes)):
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
        return is_unknown(left, right) or self.arithmetic.holds(left == right)

    def _because(self, expression: Expr, item: int | None) -> str:
        facts = []
        for name in dict.fromkeys(leaf.value for leaf in expression.leaves()):
            if bound := self._bound.get(self._key(name, item)):
                facts.append(f"{name} = {bound[0]}" + (f" from {bound[1]}" if bound[1] else ""))
        for name in dict.fromkeys(e.value for e in expression.walk() if e.operator in _ATTRIBUTES):
            facts.append(f"{name} = {self.arguments[name]!r}")
        return f", given {' and '.join(facts)}" if facts else ""

    def evaluate(self, expression: Expr, item: int | None = None) -> Any:
        """Return a number, or a tuple for a run. `item` selects the runs that vary by item."""
        name = expression.operator
        if name in ("const", "number", "text"):
            return expression.value
        if name == "size":
            return self._size
        if name == "if":
            return self._choose(expression, item)
        if name in ("axis", "run"):
            bound = self._bound.get(self._key(expression.value, item))
            if bound is None:
                raise _UnboundError(expression.value)
            return bound[0]
        try:
            if expression.value is not None:
                return self._of_parameter(expression, item)
            if name in ROUNDINGS:
                return self._rounded(name, expression.operands[0], item)
            operands = [self.evaluate(operand, item) for operand in expression.operands]
            if expression.is_float:
                return self.arithmetic.on_floats(name, *operands)
            return self.arithmetic.apply(name, *operands)
        except ArithmeticError as fault:
            raise ValueError(
                f"{expression.text} {fault}{self._because(expression, item)}."
            ) from None

    def _choose(self, choice: Expr, item: int | None) -> Any:
        truth, then, otherwise = choice.operands
        try:
            return self.evaluate(then if self._decide(truth, item) else otherwise, item)
        except UndecidedError:
            if not then.is_run:
                return UNKNOWN
            ranks = {len(self.evaluate(each, item)) for each in (then, otherwise)}
            if len(ranks) > 1:
                raise
            return (UNKNOWN,) * ranks.pop()

    def _of_parameter(self, expression: Expr, item: int | None) -> Any:
        name, value = expression.operator, self.arguments[expression.value]
        if name == "count":
            return len(value or ())
        if value is None or _is_shape(value) != (name in ("shape", "stride", "item")):
            raise _UnboundError(expression.value)
        if name == "stride":
            value = self._strides_of(expression.value, tuple(value))
        if not expression.operands:
            return tuple(value) if name == "shape" else value
        index = self.evaluate(expression.operands[0], item)
        return index if index is UNKNOWN else value[position(value, index)]

    def _strides_of(self, name: str, shape: Shape) -> Shape:
        """An empty array has no layout to speak of."""
        if self._strides.get(name, ()) is None or is_unknown(shape) or 0 in shape:
            raise _UnboundError(name)
        dense = (self.arithmetic.apply("prod", shape[axis + 1 :]) for axis in range(len(shape)))
        return self._strides.get(name) or tuple(dense)

    def _rounded(self, rounding: str, inner: Expr, item: int | None) -> Size:
        if inner.operator not in ("*", "/"):
            return self.arithmetic.apply(rounding, self.evaluate(inner, item))
        sides = [self.evaluate(side, item) for side in inner.operands]
        place = inner.operator == "*" and inner.operands[0].is_float
        if not inner.operands[place].is_float:
            size = self.arithmetic.scaled(rounding, sides[place], inner.operator, sides[not place])
            if size is not None:
                return size
        return self.arithmetic.apply(rounding, self.arithmetic.on_floats(inner.operator, *sides))


def _is_shape(value: object) -> bool:
    return isinstance(value, (tuple, list))


def _rank_of(axes: tuple[Expr, ...]) -> str:
    fixed = sum(not axis.is_run for axis in axes)
    return "at least " * (fixed < len(axes)) + ("1 axis" if fixed == 1 else f"{fixed} axes")


def _label(parameter: Parameter, item: int | None) -> str:
    return parameter.name if item is None else f"{parameter.name}[{item}]"


def _mismatch(parameter: Parameter, item: int | None, shape: Shape, reason: str) -> ValueError:
    return ValueError(
        f"{_label(parameter, item)} has shape {shape}, which does not fit "
        f"{parameter.annotation}: {reason}."
    )
