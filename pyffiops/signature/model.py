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

CALL_KEYWORDS = ("out", "stream", "like")
"""What a call takes besides the op's own parameters."""

RUN_OPERATORS = frozenset({"run", "drop", "broadcast", "slice", "tuple", "..."})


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
    | `+ - * // % cdiv min max`       | two integers              | an integer |
    | `prod`, `len`                   | a run                     | an integer |
    | `index`                         | a run, an integer         | an integer |
    | `run`                           | none; `value` names a run or `list[int]` parameter |
    | `...`                           | none: unnamed and free    | a run      |
    | `tuple`                         | integers and runs         | a run      |
    | `drop`                          | a run, an integer or run  | a run      |
    | `slice`                         | a run, two integers       | a run      |
    | `broadcast`                     | two runs                  | a run      |
    | `dynamic`                       | none; `value` names an axis that the kernel sets |
    | `size`                          | none: the axis that a `Solution` inverts | an integer |
    | `if`                            | a truth, then two integers or two runs | one of those |
    | `number`, `text`                | none; `value` is the float or the string |
    | `float`, `str`, `bool`          | none; `value` names such a parameter |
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
    def compares_floats(self) -> bool:
        return any(side.operator in ("float", "number") for side in self.operands)

    def leaves(self, *, conditional: bool = True) -> Iterator["Expr"]:
        """Yield each use of an axis, a run or an integer parameter; maybe not those under `if`."""
        if self.operator in ("axis", "run"):
            yield self
        for operand in self.operands if conditional or self.operator != "if" else ():
            yield from operand.leaves(conditional=conditional)

    def walk(self) -> Iterator["Expr"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def binder(self) -> tuple[str, int] | None:
        """Return the name and its factor if this is `N`, `32*G` or `G*32`, which can bind."""
        if self.operator == "axis":
            return self.value, 1
        if self.operator == "*":
            for factor, name in (self.operands, self.operands[::-1]):
                if factor.operator == "const" and factor.value > 0 and name.operator == "axis":
                    return name.value, factor.value
        return None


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
    switch: str | None = None
    """The `bool` parameter that says whether an output is there."""
    choices: tuple[str, ...] = ()
    """The values of a `Literal`, whose kind is `str`."""
    length: int | None = None
    """The length of a `tuple[int, int]`, whose kind is a list's."""
    default_variable: str | None = None
    """The variable whose dtype a `type[Q]` parameter takes when it is None."""
    class_name: str | None = None
    mutable_object: bool = False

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


Solution = tuple[str, str, int, Expr]
"""How an input's axis, such as `M + 1`, gives a name that no axis states outright: that name, the
parameter, the axis's place between the brackets, and the name's value in terms of `size`."""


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
    """Each list of arrays, with the input list whose length it has: itself if it is free."""
    solutions: tuple[Solution, ...] = ()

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
        return any(a.operator == "_" for o in self.outputs if o.array for a in o.array.axes)
