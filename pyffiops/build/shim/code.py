"""A piece of generated code, and what C's and C++'s ways of checking it have in common."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from pyffiops.build.shim.text import literal

if TYPE_CHECKING:
    from pyffiops.build.shim.expressions import Expressions
    from pyffiops.build.shim.syntax import Node


class Code(NamedTuple):
    run: str
    type: str
    """An expression of the same type, for `__typeof__` and `decltype`. It is never evaluated."""


def code(*pieces: str | Code) -> Code:
    pairs = [(piece, piece) if isinstance(piece, str) else piece for piece in pieces]
    return Code("".join(pair[0] for pair in pairs), "".join(pair[1] for pair in pairs))


def listed(items: Sequence[str | Code]) -> Code:
    return code(*[piece for item in items for piece in (", ", item)][1:])


class Target(NamedTuple):
    """What receives a value."""

    like: str
    """An expression of its type."""
    name: str
    """It completes "which does not fit ..."."""
    is_argument: bool = False


class Passed(NamedTuple):
    """An argument."""

    code: Code
    before: str = ""
    """For one that is passed by reference, what fills the copy that it points to."""
    after: str = ""


class Dialect(abc.ABC):
    """Writes the checks that need the compiler's types, with `include/pyffiops/wrapped/`."""

    is_cxx: ClassVar[bool]

    def __init__(self, translator: Expressions) -> None:
        self.translator, self.scope = translator, translator.scope
        self.declared = translator.declared
        self.pending: list[str] = []
        """Declarations that must come before the statement that is being written."""
        self._count = 0

    def temporary(self, c_type: str, value: str = "") -> str:
        self._count += 1
        name = f"pfo_value_{self._count}"
        self.pending.append(f"{c_type} {name}{value and ' = '}{value};")
        return name

    def require(self, condition: str, message: str) -> None:
        """Have the compiler refuse the current statement, unless a condition holds."""
        keyword = "static_assert" if self.is_cxx else "_Static_assert"
        self.pending.append(f"{keyword}({condition}, {literal(message)});")

    @abc.abstractmethod
    def apply(self, macro: str, values: Sequence[Code], *others: str) -> Code:
        """Use a macro, evaluating each of `values` once."""

    @abc.abstractmethod
    def settled(self, value: Code, node: Node) -> Code:
        """Give a result of arithmetic, which may be wider than 64 bits, a type that others know."""

    @abc.abstractmethod
    def branches(self, node: Node, values: Sequence[Code]) -> list[Code]:
        """Keep `?:` from making a signed branch unsigned."""

    @abc.abstractmethod
    def subscript(self, node: Node) -> Code:
        """Index something that is not one of the op's arrays."""

    @abc.abstractmethod
    def give(self, node: Node, target: Target) -> Code:
        """Convert an expression."""

    @abc.abstractmethod
    def assign(self, place: Code, left: Node, right: Node) -> Code: ...

    @abc.abstractmethod
    def update(self, place: Code, node: Node) -> Code:
        """Write an assignment such as `+=`."""

    @abc.abstractmethod
    def call(self, node: Node) -> Code: ...

    @abc.abstractmethod
    def initializer(self, declaration: Node, declarator: Node, value: Node) -> Code: ...

    @abc.abstractmethod
    def compound_literal(self, node: Node) -> Code: ...

    @abc.abstractmethod
    def status(self, value: Code, node: Node) -> Code:
        """Fail the call unless a value is void or 0."""

    @abc.abstractmethod
    def set_text(self, slot: int, is_str: bool, node: Node) -> Code:
        """Give a `str` or `bytes` output its value. The result is a status."""
