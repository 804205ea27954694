"""What a parsed signature is made of.

These are named tuples because every program that registers a plugin defines them, and a frozen
dataclass takes five times as long to define.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pyffiops.dtypes import COUNTERPARTS, DTYPES
from pyffiops.errors import LoadError

MAX_AXES = 32
MAX_SLOTS = 64
MAX_BYTES = 8192
MAX_NESTING = 32
MAX_FORMS = 8

CALL_KEYWORDS = ("out", "stream", "like")
"""What a call takes besides the op's own parameters."""

RUN_OPERATORS = frozenset({"run", "drop", "replace", "broadcast", "slice", "tuple", "shape", "..."})
ROUNDINGS = ("round", "floor", "ceil")


class SignatureError(LoadError):
    """A fault in a signature. Its message shows the text, with a caret under the fault."""

    def __init__(self, reason: str, text: str = "", position: int = 0) -> None:
        start = max(0, position - 100)
        shown = "".join(c if c.isprintable() else " " for c in text[start : position + 100])
        caret = " " * (position - start) + "^"
        super().__init__(f"{reason}\n    {shown}\n    {caret}" if text else reason)


class Expr(NamedTuple):
    """An integer, a run of axes or a comparison.

    | operator                        | operands                  | gives      |
    |---------------------------------|---------------------------|------------|
    | `const`                         | none; `value` is the int  | an integer |
    | `axis`                          | none; `value` is the name of an axis or `int` parameter |
    | `count`                         | none; `value` names a list of arrays | its length |
    | `_`                             | none: the shape function sets it | an integer |
    | `+ - * // % ** & cdiv min max`  | two integers              | an integer |
    | `+ - * /`                       | two numbers: a float among them, or for `/` any | a float |
    | `round`, `floor`, `ceil`        | a float                   | an integer |
    | `stride`                        | an axis; `value` names an array | an integer |
    | `prod`, `len`                   | a run                     | an integer |
    | `index`                         | a run, an integer         | an integer |
    | `run`                           | none; `value` names a run or `list[int]` parameter |
    | `...`                           | none: unnamed and free    | a run      |
    | `tuple`                         | integers and runs         | a run      |
    | `drop`                          | a run, an integer or run  | a run      |
    | `replace`                       | a run, an axis and its new size | a run |
    | `shape`                         | none; `value` names an array | a run   |
    | `slice`                         | a run, two integers       | a run      |
    | `broadcast`                     | two runs                  | a run      |
    | `dynamic`                       | none; `value` names an axis that the kernel sets |
    | `size`                          | none: the axis that a `Solution` inverts | an integer |
    | `if`                            | a truth, then two integers or two runs | one of those |
    | `number`, `text`                | none; `value` is the float or the string |
    | `float`, `str`, `bool`          | none; `value` names such a parameter |
    | `item`                          | an index; `value` names a `list[float]` | a float |
    | `== != < <= > >=`               | two integers, floats, runs or strings | a truth |
    | `and`, `or`, `not`              | truths                    | a truth    |
    | `present`                       | none; `value` names a parameter that may be None | a truth |
    """

    operator: str
    operands: tuple["Expr", ...] = ()
    value: Any = None
    text: str = ""
    position: int = 0

    @property
    def is_run(self) -> bool:
        return self.operands[1].is_run if self.operator == "if" else self.operator in RUN_OPERATORS

    @property
    def is_float(self) -> bool:
        if self.operator in ("+", "-", "*"):
            return self.operands[0].is_float or self.operands[1].is_float
        if self.operator == "if":  # only in a launch
            return self.operands[1].is_float
        return self.operator in ("float", "number", "item", "/")

    def leaves(self) -> Iterator["Expr"]:
        """Yield each use of an axis, a run or an integer parameter."""
        if self.operator in ("axis", "run"):
            yield self
        for operand in self.operands:
            yield from operand.leaves()

    def walk(self, *, conditional: bool = True) -> Iterator["Expr"]:
        """Yield itself and all its parts; maybe not those under `if`."""
        yield self
        for operand in self.operands if conditional or self.operator != "if" else ():
            yield from operand.walk(conditional=conditional)

    def bare(self) -> "Expr":
        """Return it less its spelling and position, so that `==` compares meanings."""
        return Expr(self.operator, tuple(each.bare() for each in self.operands), self.value)

    def binder(self) -> tuple[str, int] | None:
        """Return the name and its factor if this is `N`, `32*G` or `G*32`, which can bind."""
        if self.operator == "axis":
            return self.value, 1
        if self.operator == "*":
            for factor, name in (self.operands, self.operands[::-1]):
                if factor.operator == "const" and factor.value > 0 and name.operator == "axis":
                    return name.value, factor.value
        return None


Form = tuple[Expr | None, tuple[Expr, ...]]
"""One of several shapes that an array may have: the condition for it, if any, and its axes."""


def fits_rank(axes: tuple[Expr, ...], rank: int) -> bool:
    fixed = sum(not axis.is_run for axis in axes)
    return rank == fixed or (rank > fixed and fixed < len(axes))


class ArrayType(NamedTuple):
    """An array, or each item of a list of arrays."""

    dtype: str
    """A dtype's name or a dtype variable."""
    axes: tuple[Expr, ...]
    mutable: bool = False
    strided: bool = False
    optional: bool = False
    derived: str = ""
    """`real` or `complex`, if its dtype is that counterpart of the variable's."""
    fortran: bool = False
    host: bool = False
    no_grad: bool = False
    zeros: bool = False
    dynamic: bool = False
    seed: bool = False
    shape_only: bool = False
    """Whether it is `Shape[X]`, whose elements no kernel sees. It is then `no_grad` too."""
    forms: tuple[Form, ...] = ()
    """Those of `X | Y` or `X if CONDITION else Y`. `axes` is then one run that chooses among them.

    An array has the form whose condition holds and, for an input, whose rank fits.
    """

    @property
    def shapes(self) -> list[tuple[Expr, ...]]:
        """The axes of each of its forms."""
        return [axes for _, axes in self.forms] if self.forms else [self.axes]

    @property
    def is_generic(self) -> bool:
        return self.dtype not in DTYPES

    def dtype_in(self, dtypes: Mapping[str, str]) -> str:
        """Return the dtype's name in a kernel that gives these dtypes to the variables."""
        name = dtypes.get(self.dtype, self.dtype)
        return COUNTERPARTS[self.derived].get(name, name) if self.derived else name


class Parameter(NamedTuple):
    """A parameter or an output."""

    name: str
    kind: str
    """`array`, `list[array]`, `int`, `float`, `bool`, `str`, `bytes`, `complex`, `list[int]`,
    `list[float]`, `list[str]`, `type` or `object`."""
    annotation: str
    """The type as it was written."""
    position: int
    array: ArrayType | None = None
    variable: str | None = None
    """The dtype variable of a `type[Q]` parameter."""
    keyword_only: bool = False
    has_default: bool = False
    default: Any = None
    """A dtype is given by its name, and a list as a tuple."""
    optional: bool = False
    """Whether it may be None. An output is None if `switch` is false, or if `out=` gives False."""
    switch: Expr | None = None
    """The condition under which an output is there."""
    choices: tuple[str, ...] = ()
    """The values of a `Literal`, whose kind is `str`."""
    length: int | None = None
    """The length of a `tuple[int, int]`, whose kind is a list's."""
    default_variable: str | None = None
    """The variable whose dtype a `type[Q]` parameter takes when it is None."""
    class_name: str | None = None
    mutable_object: bool = False
    number: str | None = None
    """`int`, `float` or `bool`, if such a number may be given in place of its array."""

    @property
    def may_lack_array(self) -> bool:
        return self.optional or bool(self.number)

    @property
    def is_list(self) -> bool:
        return self.kind.startswith("list[")

    @property
    def is_text(self) -> bool:
        """Whether it is a `str` or `bytes`. As an output, no framework can trace it."""
        return self.kind in ("str", "bytes")

    @property
    def item_kind(self) -> str:
        """The kind of a list's items, and otherwise its own."""
        return self.kind.removeprefix("list[").removesuffix("]")


Solution = tuple[str, str, int, int, Expr]
"""How an input's axis, such as `M + 1`, gives a name that no axis states outright: that name, the
parameter, the number of its form, the axis's place between the brackets, and the name's value in
terms of `size`."""


class Signature(NamedTuple):
    """A checked signature."""

    text: str
    parameters: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    conditions: tuple[Expr, ...]
    """The truths that `and` joins after `where`."""
    variables: tuple[str, ...] = ()
    """The dtype variables, in order of appearance."""
    item_runs: tuple[tuple[str, str], ...] = ()
    """Each run that varies by list item, with the first list that binds it."""
    same_length: tuple[tuple[str, str], ...] = ()
    """Each list of arrays, with the input list whose length it has: itself if it is free.

    A `Dynamic` list is not among them if there is no input list.
    """
    solutions: tuple[Solution, ...] = ()
    occasional: tuple[str, ...] = ()
    """The names that only some forms of an array bind."""
    orders_outputs: bool = True
    """False before ABI 3. Stored programs count on such a plugin's outputs being row-major."""

    def __str__(self) -> str:
        return self.text

    @property
    def slots(self) -> tuple[Parameter, ...]:
        """What a kernel receives, in order."""
        return (*(p for p in self.parameters if p.kind != "type"), *self.outputs)

    @property
    def call_keywords(self) -> tuple[str, ...]:
        return tuple(name for name in CALL_KEYWORDS if self.outputs or name != "out")

    @property
    def needs_shape_function(self) -> bool:
        shapes = (axes for output in self.outputs if output.array for axes in output.array.shapes)
        return any(axis.operator == "_" for axes in shapes for axis in axes)

    @property
    def shaping(self) -> tuple[Expr, ...]:
        """All that decides the arrays' shapes, and which outputs are there."""
        axes = (axis for slot in self.slots if slot.array for axis in slot.array.axes)
        return (*axes, *(output.switch for output in self.outputs if output.switch))

    @property
    def reads_strides(self) -> bool:
        return any(part.operator == "stride" for whole in self.conditions for part in whole.walk())

    def is_open_list(self, output: Parameter) -> bool:
        """Return whether an output is a list whose length the kernel chooses."""
        return output.is_list and all(name != output.name for name, _ in self.same_length)

    def ordered_like(self, output: Parameter) -> Parameter | None:
        """Return the input whose order of axes in memory a `Strided` output takes."""
        if not (self.orders_outputs and output.array and output.array.strided):
            return None
        axes = [axis.bare() for axis in output.array.axes]
        for each in self.parameters:
            if each.array and each.array.strided and each.kind == output.kind:
                own = [axis.bare() for axis in each.array.axes], [Expr("shape", (), each.name)]
                lengths = dict(self.same_length)
                if axes in own and lengths.get(each.name) == lengths.get(output.name):
                    return each
        return None
