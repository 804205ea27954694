"""Rewrites an expression so that each conversion and each step of arithmetic is checked."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator

from pyffiops.build.shim import built_ins, strings
from pyffiops.build.shim.code import Code, Dialect, Target, code
from pyffiops.build.shim.declarations import Declarations
from pyffiops.build.shim.reading import OPERATIONS, Reader, index_of
from pyffiops.build.shim.scope import Scope
from pyffiops.build.shim.syntax import Node
from pyffiops.build.shim.text import OWN, literal

ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "%": "modulo"}
SHIFTS = {"<<": "shift_left", ">>": "shift_right"}
BITWISE = {"&": "bit_and", "|": "bit_or", "^": "bit_xor"}
OPERATORS = ARITHMETIC | SHIFTS | BITWISE
COMPARISONS = {"<": "less", ">": "greater", "<=": "at_most", ">=": "at_least"}
COMPARISONS |= {"==": "equal", "!=": "unequal"}
INT64 = "(int64_t)0"

_NOT_VALUES = re.compile(r"type|template_|_specifier|sizeof|alignof|offsetof|qualified_identifier")
_NUMBER_TYPE = re.compile(r"((un)?signed|char|short|int|long|float|double|size_t|u?int\d+_t|\s)+")


class Expressions(Reader):
    def __init__(self, scope: Scope, declared: Declarations, dialect: type[Dialect]) -> None:
        super().__init__(scope, declared, dialect.is_cxx)
        self.dialect = dialect(self)
        self.is_certain = True
        """Whether what is being translated runs in every call."""
        self.early: list[Callable[[], str]] = []
        """Each writes a check that can be made before anything runs."""
        self.checks_indices = True

    # When it runs

    @contextlib.contextmanager
    def uncertain(self) -> Iterator[None]:
        before, self.is_certain = self.is_certain, False
        yield
        self.is_certain = before

    def checked_early(self, node: Node, write: Callable[[], Code], like: str = "") -> Code:
        """Write a check, and note it for the start of the call too if it can be made there."""
        if not (self.is_certain and self.is_known_early(node)) or self.uses_locals(like):
            return write()
        self.early.append(lambda: f"(void)({write().run})")
        with self.uncertain():
            return write()

    # Translating

    def visit(self, node: Node) -> Code:
        """Return an expression whose type any function or template can take."""
        return self.settled(self.exact(node), node)

    def settled(self, value: Code, node: Node) -> Code:
        inner = node.bare
        may_be_wide = inner.kind in OPERATIONS or built_ins.name_of(self, inner) in built_ins.WIDE
        may_be_wide |= built_ins.name_of(self, inner) in ("real", "imag")
        return self.dialect.settled(value, node) if may_be_wide else value

    def exact(self, node: Node) -> Code:
        """Return an expression that may be an integer of more than 64 bits."""
        if re.match(r"sizeof\b", node.text) and node.kind in ("identifier", "sizeof_expression"):
            return Code(f"({node.text})", "((size_t)0)")  # it may name what is being declared
        if handler := getattr(self, f"_{node.kind}", None):
            translated: Code = handler(node)
            return translated
        return code(node.text) if _NOT_VALUES.search(node.kind) else self.rebuilt(node)

    def rebuilt(self, node: Node, translate: Callable[[Node], Code] | None = None) -> Code:
        pieces: list[str | Code] = []
        end = node.start
        for child in node.children:
            if child.field != "operator":
                pieces += [node.source[end : child.start], (translate or self.visit)(child)]
                end = child.end
        return code(*pieces, node.source[end : node.end])

    def give(self, node: Node, target: Target) -> Code:
        return self.checked_early(node, lambda: self.dialect.give(node, target), target.like)

    def as_int64(self, node: Node, name: str) -> tuple[str, str]:
        """Return a variable, and the code that sets it."""
        variable = self.dialect.temporary("int64_t")
        return variable, f"{variable} = {self.give(node, Target(INT64, name, True)).run}"

    def discarded(self, node: Node) -> Code:
        """Return an expression whose value nothing uses. It may be void."""
        if node.kind in ("parenthesized_expression", "comma_expression"):
            return self.rebuilt(node, self.discarded)
        if node.kind == "conditional_expression" and node.optional("consequence"):
            return self.choice(node, self.discarded)
        return self.exact(node)

    def _identifier(self, node: Node) -> Code:
        name = self.own(node)
        if name is None or name in self.scope.kernel.dtypes:
            return code(node.text)
        if (each := self.scope.parameters.get(name)) and each.array and each.array.shape_only:
            raise node.error(
                f"{name} is {each.annotation}, which has no elements. Use size({name}), "
                f"ndim({name}) or dim({name}, axis)."
            )
        if each and self.scope.is_appended(each):
            how = f"allocate({name}, sizes...)" if each.array else f"append({name}, value)"
            raise node.error(f"{name} is a list that the call makes. Add each item with {how}.")
        if name in self.scope.op.signature.occasional:
            raise node.error(
                f"only some forms of an array bind {name}. Write it with ndim(x) and dim(x, axis)."
            )
        self.scope.reads.add(name)
        if name in self.scope.pointers:
            self.scope.writes[name].append("1")  # through whatever it is given to
            return code(node.text)
        if name in self.scope.made:
            return code(f"(*{node.text})")
        return Code(self.scope.given(name) if self.scope.is_number(name) else node.text, node.text)

    def only_read(self, node: Node) -> Code:
        """Return an expression that, if it is a pointer of the op's, nothing writes through."""
        pointer = self.pointer(node)
        if pointer is None or built_ins.name_of(self, node.bare):
            return self.exact(node)
        writes = self.scope.writes[pointer.name]
        count, value = len(writes), self.exact(node)
        del writes[count:]
        return value

    def operand(self, node: Node) -> Code:
        """A member may be a bit-field, to which C++ binds no reference."""
        value = self.only_read(node)
        return code("PFO_MEMBER_((", value, "))") if node.bare.kind == "field_expression" else value

    def _parenthesized_expression(self, node: Node) -> Code:
        return self.rebuilt(node, self.exact)

    def _cast_expression(self, node: Node) -> Code:
        value = node.part("value")
        kind = node.source[node.start : value.start].strip()[1:-1].strip()
        if kind == "void":
            return code("(void)(", self.discarded(value), ")")
        operand = self.exact(value) if _NUMBER_TYPE.fullmatch(kind) else self.visit(value)
        return code(node.source[node.start : value.start], "(", operand, ")")

    def _compound_literal_expression(self, node: Node) -> Code:
        return self.dialect.compound_literal(node)

    def _concatenated_string(self, node: Node) -> Code:
        return code(node.text)

    def _call_expression(self, node: Node) -> Code:
        if name := built_ins.name_of(self, node):
            return self.checked_early(node, lambda: built_ins.translate(self, name, node))
        callee, arguments = node.part("function"), node.part("arguments").children
        if callee.text in built_ins.OF_HOST_MEMORY:
            for argument in arguments:
                self._require_on_host(argument)
        return self.dialect.call(node)

    def _new_expression(self, node: Node) -> Code:
        return self.dialect.call(node) if node.optional("arguments") else self.rebuilt(node)

    def _conditional_expression(self, node: Node) -> Code:
        if not node.optional("consequence"):
            return self.rebuilt(node)
        condition = self.only_read(node.part("condition"))
        with self.uncertain():
            values = [self.exact(node.part(each)) for each in ("consequence", "alternative")]
        first, second = self.dialect.branches(node, values)
        return code("((", condition, ") ? (", first, ") : (", second, "))")

    def choice(self, node: Node, translate: Callable[[Node], Code]) -> Code:
        """Return a `?:` whose value nothing uses."""
        condition = self.only_read(node.part("condition"))
        with self.uncertain():
            first, second = (translate(node.part(each)) for each in ("consequence", "alternative"))
        return code("((", condition, ") ? (void)(", first, ") : (void)(", second, "))")

    def _unary_expression(self, node: Node) -> Code:
        argument = node.part("argument")
        if node.operator in ("*", "&"):  # after a cast, where the parser was shown a `!`
            return self._pointer_expression(node)
        if node.operator in ("~", "compl"):
            return self.dialect.apply("PFO_INVERT_", [self.operand(argument)])
        if node.operator != "-":
            value = self.visit(argument) if node.operator == "+" else self.only_read(argument)
            return code(node.operator, " (", value, ")")
        what = literal(node.written)
        return self.checked_early(
            node, lambda: self.dialect.apply("PFO_NEGATE_", [self.operand(argument)], what)
        )

    def _binary_expression(self, node: Node) -> Code:
        left, sign, right = node.part("left"), node.operator, node.part("right")
        if sign in COMPARISONS:
            return self._comparison(node)
        if sign in OPERATORS and not any(map(self._is_no_number, (left, right))):
            second = self.exact if sign == ">>" else self.operand  # which a stream may read into
            return self.checked_early(
                node, lambda: self.arithmetic(self.operand(left), second(right), sign, node)
            )
        if sign in OPERATORS:
            return code("((", self.visit(left), f") {sign} (", self.visit(right), "))")
        first = self.only_read(left)
        with self.uncertain():
            return code("((", first, f") {sign} (", self.only_read(right), "))")

    def _is_no_number(self, node: Node) -> bool:
        is_overloaded = node.bare.kind == "qualified_identifier" and node.bare.text.startswith(
            "std::"
        )
        return is_overloaded or "string" in node.bare.kind or bool(self.pointer(node))

    def literals(self, node: Node) -> str:
        return str(self.is_literal(node.part("left")) + 2 * self.is_literal(node.part("right")))

    def arithmetic(self, left: Code, right: Code, sign: str, node: Node) -> Code:
        macro = "SHIFT" if sign in SHIFTS else "BITWISE" if sign in BITWISE else "ARITHMETIC"
        others = OPERATORS[sign], sign, self.literals(node), literal(node.written)
        return self.dialect.apply(f"PFO_{macro}_", [left, right], *others)

    def _comparison(self, node: Node) -> Code:
        left, sign, right = node.part("left"), node.operator, node.part("right")
        if by_content := strings.comparison(self, node):
            return by_content
        values = [self.operand(left), self.operand(right)]
        if sign in ("==", "!=") and any(map(self.is_null, (left, right))):
            first, second = (
                self.settled(value, side) for value, side in zip(values, (left, right), strict=True)
            )
            return code("((", first, f") {sign} (", second, "))")
        for side, other in zip((left, right), reversed(values), strict=True):
            if sign in ("==", "!=") and re.fullmatch(r"-\s*[1-9]\d*[lL]*", side.bare.text):
                self.dialect.require(
                    f"!PFO_IS_UNSIGNED_WORD_(({other.type}))",
                    f"in {node.written}, an unsigned number is never negative. "
                    f"Cast {side.written} to its type.",
                )
        return self.dialect.apply("PFO_COMPARE_", values, COMPARISONS[sign], sign)

    # Memory

    def _pointer_expression(self, node: Node) -> Code:
        argument = node.part("argument")
        if node.operator == "*":
            return self._element(argument, None, node)
        if self.referred(node._replace(kind="pointer_expression")):
            raise node.error(
                f"{node.written} must be a whole argument of a function, with no cast."
            )
        if argument.bare.kind == "subscript_expression" and self.pointer(node):  # it reads nothing
            array, index = argument.bare.part("argument"), index_of(argument.bare)
            return code("(", self.exact(array), " + (", self.visit(index), "))")
        if name := self.own(argument):
            self.scope.writes[name].append("1")
        return code("&", self.exact(argument))

    def _subscript_expression(self, node: Node) -> Code:
        array = node.part("argument")
        if self.own(array) or self.pointer(array):
            return self._element(array, index_of(node), node)
        return self.dialect.subscript(node)

    def _element(self, array: Node, index: Node | None, whole: Node) -> Code:
        name, pointer = self.own(array), self.pointer(array)
        if name and self.scope.is_number(name):
            raise whole.error(f"{name} is a number here, not a pointer. Write just its name.")
        self._require_on_host(array)
        base = self.only_read(array)
        if not (name and pointer and self.checks_indices):
            return (
                code("(", base, ")[", self.visit(index), "]") if index else code("(*(", base, "))")
            )
        variable, setting = self.as_int64(index, "an index") if index else ("0", "(void)0")
        position = self.position(variable, *pointer.bounds, whole, from_end=name in self.scope.runs)
        given = self.scope.given(name)
        return Code(f"{OWN}{name}[((void){given}, {setting}, {position})]", f"{OWN}{name}[0]")

    def position(self, index: str, low: str, high: str, whole: Node, *, from_end: bool) -> str:
        """Return an index, after a check of its bounds."""
        low = f"-{high}" if from_end else low
        message = f'"%s: index %lld is outside %lld items", {literal(whole.written)}'
        numbers = f"(long long){index}, (long long)({high} - {0 if from_end else low})"
        check = f"PFO_UNLESS_({index} >= {low} && {index} < {high}, {message}, {numbers})"
        return (
            f"{check}, {index} < 0 ? {index} + {high} : {index}"
            if from_end
            else f"{check}, {index}"
        )

    def _require_on_host(self, node: Node) -> None:
        if (pointer := self.pointer(node)) and pointer.is_on_device:
            raise node.error(f"{pointer.name} is in GPU memory, so the call cannot read or set it.")

    def place(self, node: Node) -> Code:
        """Return an expression that is about to be assigned."""
        inner, name = node.bare, self.own(node)
        each = self.scope.parameters.get(name or "")
        is_read_only = each is None or self.scope.is_read_only(each)
        if inner.kind in ("subscript_expression", "pointer_expression"):
            pointer = self.pointer(inner.part("argument"))
            name, is_read_only = (pointer.name, pointer.is_read_only) if pointer else (None, False)
        elif name in self.scope.pointers and not is_read_only:
            raise node.error(
                f"{name} is a pointer here. Assign its elements, as in {name}[0] = ..."
            )
        if name and is_read_only:
            raise node.error(f"{name} is an input, which must not be written.")
        if name:
            self.scope.writes[name].append("1")
        return self.exact(node)

    def _assignment_expression(self, node: Node) -> Code:
        if node.operator == "=":
            return self.assignment(node.part("left"), node.part("right"))
        return self.dialect.update(self.place(node.part("left")), node)

    def assignment(self, left: Node, right: Node) -> Code:
        each = self.scope.parameters.get(self.own(left) or "")
        if each and each.is_text and each in self.scope.outputs:
            return strings.assignment(self, each, right)
        given = self.scope.parameters.get(self.own(right) or "")
        if each and each.class_name and given and given.class_name:
            raise right.error(
                f"{given.name} would be destroyed twice, as itself and as {each.name}."
            )
        return self.dialect.assign(self.place(left), left, right)

    def _update_expression(self, node: Node) -> Code:
        argument = node.part("argument")
        place = self.place(argument)
        is_prefix = argument.start > node.start
        step = (
            code(node.operator, "(", place, ")")
            if is_prefix
            else code("(", place, ")", node.operator)
        )
        if self.has_effects(argument):
            return step
        by = "1" if node.operator == "++" else "-1"
        check = self.dialect.apply("PFO_CAN_STEP_", [place], by, literal(node.written))
        if argument.bare.kind == "field_expression" and not self.dialect.is_cxx:
            check = self.dialect.apply(
                "PFO_CAN_STEP_MEMBER_", [place], f"({place.run})", by, literal(node.written)
            )
        return Code(f"({check.run}, {step.run})", step.type)
