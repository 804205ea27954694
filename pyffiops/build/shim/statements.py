"""Turns a whole call, an expression or a block, into the body of a function."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, ParamSpec

from pyffiops.build.shim import built_ins, pitfalls, scratch, syntax
from pyffiops.build.shim.code import Code, Dialect, Target, code
from pyffiops.build.shim.declarations import Declarations
from pyffiops.build.shim.expressions import COMPARISONS, Expressions
from pyffiops.build.shim.scope import Scope, own_names
from pyffiops.build.shim.syntax import Node
from pyffiops.build.shim.text import OWN, literal, mark, names_in, unmarked
from pyffiops.signature.model import MAX_AXES

_Given = ParamSpec("_Given")
_STATEMENT = re.compile(r"\w*(_statement|declaration|_definition|_loop)|preproc_\w+")
_CONSTANT = {"constexpr", "typedef", "extern"}
_STRAIGHT = ("expression_statement", "declaration", "compound_statement", "return_statement")
_NOT_DENSE = (
    "axis %d of %s has the stride %lld, but the call does not read stride(%s, %d), and so takes "
    "that axis to be dense"
)


class Body(NamedTuple):
    text: str
    precheck: str
    """A body of the checks that need no data, if they must be made before the other runs."""
    uses_stream: bool


class Translator(Expressions):
    def __init__(
        self,
        scope: Scope,
        declared: Declarations,
        dialect: type[Dialect],
        locate: Callable[[range], str],
    ) -> None:
        """`locate` gives the line that tells the compiler which of the call's lines follow."""
        super().__init__(scope, declared, dialect)
        self._locate = locate
        self._is_block = self._is_in_expression = self._is_in_lambda = False
        self._lambda_result: Target | None = None

    def body(self, root: Node) -> Body:
        scope = self.scope
        self._is_block = root.kind == "compound_statement"
        self.locals = syntax.declared_names(root)
        self.locals |= {
            node.text.rstrip("; ").rpartition(":")[2].strip()
            for node in root.walk()
            if node.kind == "using_declaration"
        }
        pitfalls.refuse(self, root)
        lines = [self._flushed(lambda: " ".join(self._workspace()))]
        steps = list(root.children if self._is_block else _steps(root))
        lines += (
            [self._compound_statement(root).run]
            if self._is_block
            else self._expression(steps, root)
        )
        text = f"{{ {' '.join(lines)} }} pfo_done:; {self._locate(root.lines)}"
        text += self._flushed(self._require_written)
        precheck = self._precheck(len(steps))
        return Body(
            self._function(self._locate(root.lines), text, *scope.epilogue),
            precheck and self._function(self._locate(root.lines), precheck),
            "stream" in scope.reads or f"{OWN}stream" in names_in(root.text),
        )

    def _function(self, *lines: str) -> str:
        text = " ".join(lines)
        return " ".join((*self.scope.declarations(text), "PFO_MAY_LEAVE_", text, "return PFO_OK;"))

    def _flushed(
        self, write: Callable[_Given, str], *given: _Given.args, **named: _Given.kwargs
    ) -> str:
        """Return a statement, after the declarations that its checks need."""
        outer, self.dialect.pending = self.dialect.pending, []
        text = write(*given, **named)
        pending, self.dialect.pending = self.dialect.pending, outer
        return " ".join((*pending, text))

    def _workspace(self) -> Iterator[str]:
        for each in self.scope.op.scratch:
            assert each.array is not None
            name, element = each.name, self.scope.element(self.scope.dtype(each))
            too_large = literal(f"the size of {name} in bytes is too large")
            yield f"pfo_count_{name} = 1;"
            for factor in scratch.sizes(each.array):
                text = unmarked(mark(factor, own_names(self.scope.op), (), built_ins.COUNTS))
                node = syntax.parse_call(text, self.dialect.is_cxx, lambda _: False)
                size, setting = built_ins.size_of(self, node, f"an axis of {name}")
                most = f"INT64_MAX / (int64_t)sizeof({element}) / {size}"
                yield f"{setting};"
                yield f'PFO_UNLESS_(!{size} || pfo_count_{name} <= {most}, "%s", {too_large});'
                yield f"pfo_count_{name} *= {size};"
            memory = built_ins.workspace(self, f"pfo_count_{name} * sizeof({element})")
            yield f"{OWN}{name} = ({element} *){memory};"

    def _expression(self, steps: list[Node], root: Node) -> list[str]:
        """The result goes to the one scalar, string, object or element that is never mentioned."""
        scope, mentioned = self.scope, names_in(root.text)
        unset = [
            each.name
            for each in scope.outputs
            if OWN + each.name not in mentioned
            and not each.is_list
            and (each.kind != "array" or scope.kernel.is_elementwise)
        ]
        if len(unset) > 1:
            raise root.error(_never_set(unset))

        def write(step: Node) -> str:
            if step is not steps[-1] or not unset:
                return f"{self._step(step, is_last=step is steps[-1]).run};"
            output = Node("identifier", "left", 0, len(OWN + unset[0]), OWN + unset[0], ())
            assignment = self.assignment(output, step)
            return f"(void)({assignment.run});"

        return [f"{self._locate(step.lines)}{{ {self._flushed(write, step)} }}" for step in steps]

    def _step(self, node: Node, *, is_last: bool) -> Code:
        """Return code that fails the call if a step gives a status other than 0."""
        node = node.bare
        if node.kind == "comma_expression":
            first = self._step(node.part("left"), is_last=False)
            return code("(", first, ", ", self._step(node.part("right"), is_last=is_last), ")")
        if node.kind == "conditional_expression" and node.optional("consequence"):
            return self.choice(node, lambda branch: self._step(branch, is_last=is_last))
        callee = node.part("function").text if node.kind == "call_expression" else ""
        if built_ins.name_of(self, node) == "fail":
            return code("PFO_LEAVE_(", self.exact(node), ")")
        if (
            node.kind in ("assignment_expression", "update_expression")
            or (node.kind == "cast_expression" and node.part("type").text == "void")
            or callee.removeprefix("std::") in (*built_ins.OF_HOST_MEMORY, "allocate")
            or built_ins.name_of(self, node) == "append"
            or not (is_last or self.has_effects(node))
        ):
            return code("(void)(", self.discarded(node), ")")
        value = self.exact(node)
        if node.optional("operator") and node.operator in (*COMPARISONS, "!", "&&", "||"):
            value = code("(int)(", value, ")")
        return self.dialect.status(value, node)

    def _comma_expression(self, node: Node) -> Code:
        left = node.part("left")
        first = self.discarded(left) if self._is_block else self._step(left, is_last=False)
        return code(first, ", ", self.exact(node.part("right")))

    def _require_written(self) -> str:
        """Assert that each output is written. That follows the compiler's other errors."""
        scope = self.scope
        for name in scope.copied & scope.reads:
            self.dialect.require(
                "0", f"assigning {name} sends a copy, so it cannot be read too. Use a variable."
            )
        for each in scope.outputs:
            conditions, array = scope.writes[each.name], each.array
            if "1" not in conditions and not (array and array.zeros and not array.dynamic):
                self.dialect.require(
                    " || ".join(conditions) or "0", _never_written(each.name, scope)
                )
        return ""

    def _precheck(self, steps: int) -> str:
        """A refusal must come before the host zeroes an output, or an earlier step writes."""
        scope, self.is_certain = self.scope, False
        checks = list(_stride_checks(scope))
        written = [
            e.array for e in scope.op.signature.slots if e.array and not scope.is_read_only(e)
        ]
        if not scope.kernel.is_elementwise and any(each.zeros or steps > 1 for each in written):
            checks += [f"{self._flushed(write)};" for write in self.early]
        return " ".join(checks)

    # Statements

    def exact(self, node: Node) -> Code:
        if not _STATEMENT.fullmatch(node.kind) or node.kind == "parameter_declaration":
            return super().exact(node)
        if node.kind == "compound_statement":
            return self._compound_statement(node)
        return code(f"{{ {self._statement(node)} }}")  # the body of an `if` or a loop

    def _statement(self, node: Node) -> str:
        if node.kind not in _STRAIGHT:
            self.is_certain = False
        inner = [
            each
            for each in node.children
            if _STATEMENT.fullmatch(each.kind) and each.field != "initializer"
        ]
        head = node._replace(end=inner[0].start) if inner and node.kind != "do_statement" else node
        location = "" if self._is_in_expression else self._locate(head.lines)
        handler = getattr(self, f"_{node.kind}", None)
        return location + self._flushed(lambda: handler(node).run if handler else self._other(node))

    def _other(self, node: Node) -> str:
        if node.kind.endswith("_statement"):
            return self.rebuilt(node).run
        return f"{node.text};" if node.kind.endswith("_specifier") else node.text

    def _compound_statement(self, node: Node) -> Code:
        return code("{ ", *(f"{self._jumpable(each)} " for each in node.children), "}")

    def _jumpable(self, node: Node) -> str:
        """C++ lets no `goto` or `case` skip a probe's declaration while that is in scope."""
        text = self._statement(node)
        is_open = node.kind in ("declaration", "case_statement", "labeled_statement")
        is_open |= not node.kind.endswith(("_statement", "_loop")) or self._is_in_expression
        return f"{{ {text} }}" if self.dialect.is_cxx and not is_open else text

    def _case_statement(self, node: Node) -> Code:
        statements = [each for each in node.children if not each.field]
        head = node.source[node.start : statements[0].start] if statements else node.text
        return code(head, "; ", *map(self._jumpable, statements))

    _labeled_statement = _case_statement

    def _expression_statement(self, node: Node) -> Code:
        if node.children and built_ins.name_of(self, node.children[0]) == "fail":
            self.is_certain = False
        return self.rebuilt(node, self.discarded)

    def _return_statement(self, node: Node) -> Code:
        if self._is_in_lambda:
            result = self._lambda_result
            return self.rebuilt(node, (lambda value: self.give(value, result)) if result else None)
        step = self._step(node.children[0], is_last=True) if node.children else ""
        self.is_certain = False
        return code("{ ", step, "; goto pfo_done; }")

    def _for_statement(self, node: Node) -> Code:
        """What it declares comes first, so that the checks of its condition can name that."""
        start, condition, update = map(node.optional, ("initializer", "condition", "update"))
        first = ""
        if start:
            is_declared = start.kind == "declaration"
            first = self._flushed(
                lambda: (
                    (
                        self._declaration(start)
                        if is_declared
                        else code(self.discarded(start), ";")
                    ).run
                )
            )

        def loop() -> str:
            head = code(
                self.visit(condition) if condition else "",
                "; ",
                self.discarded(update) if update else "",
            )
            return f"for (; {head.run}) {self.exact(node.part('body')).run}"

        return code(f"{{ {first} {self._flushed(loop)} }}")

    def _for_range_loop(self, node: Node) -> Code:
        """Each item is converted to the loop's variable in a declaration of its own."""
        variable, items = node.part("declarator"), node.part("right")
        if variable.kind != "identifier" or node.part("type").kind == "placeholder_type_specifier":
            return self.rebuilt(node)
        declaration = node.source[node.children[0].start : variable.end]
        words = map(literal, (f"an item of {items.written}", f"which does not fit {variable.text}"))
        item = code("static_cast<decltype(pfo_item)>(pfo_item)")
        value = self.dialect.apply("PFO_STORE_", [item], variable.text, *words)
        setting = f"{declaration} = {value.run};"
        return code(
            "for (auto &&pfo_item : ",
            self.visit(items),
            f") {{ {setting} ",
            self.exact(node.part("body")),
            " }",
        )

    def _try_statement(self, node: Node) -> Code:
        body = node.part("body")
        rest = node._replace(start=body.end, children=node.children[1:])
        return code(
            "try ",
            self.exact(body),
            " catch (const pfo_::Refusal &) { throw; } ",
            self.rebuilt(rest),
        )

    def _condition_clause(self, node: Node) -> Code:
        def translate(child: Node) -> Code:
            if child.kind == "declaration":
                return self.rebuilt(child, lambda part: self._initialized(child, part, child))
            return (
                self.rebuilt(child, translate)
                if child.kind == "init_statement"
                else self.visit(child)
            )

        return self.rebuilt(node, translate)

    def _declaration(self, node: Node) -> Code:
        words = {
            each.text for each in node.children if each.kind.endswith(("_specifier", "_qualifier"))
        }
        if words & _CONSTANT or ("static" in words and not self.dialect.is_cxx):
            return code(node.text)
        declarators = node.parts("declarator")
        if node.part("type").optional("body"):
            return self.rebuilt(node, lambda part: self._initialized(node, part, part))
        specifiers = node.source[node.start : declarators[0].start]

        def write(each: Node) -> str:
            return f"{specifiers}{self._initialized(node, each, each).run}; "

        # One at a time, since the checks of each may name those before it.
        return code(*(self._flushed(write, each) for each in declarators))

    def _initialized(self, declaration: Node, part: Node, owner: Node) -> Code:
        """Translate a part of a declaration. `owner` has the declarator and its value."""
        if part.kind == "init_declarator":
            return self.rebuilt(part, lambda inner: self._initialized(declaration, inner, part))
        if part.field != "value":
            return code(part.text)
        return self.dialect.initializer(declaration, owner.part("declarator"), part)

    def _parenthesized_expression(self, node: Node) -> Code:
        if node.children[0].kind != "compound_statement":
            return super()._parenthesized_expression(node)
        text = self._nested(node.children[0], self._is_in_lambda)
        return Code(f"({text})", "pfo_::Anything{}" if self.dialect.is_cxx else f"({text})")

    def discarded(self, node: Node) -> Code:
        is_statements = node.bare.kind == "compound_statement"
        return self.exact(node) if is_statements else super().discarded(node)

    def _lambda_expression(self, node: Node) -> Code:
        body, captures = node.part("body"), node.part("captures")
        head = node.source[node.start : body.start]
        names = [name.removeprefix(OWN) for name in names_in(body.text) if name.startswith(OWN)]
        if "__device__" in head:  # no check can fail there
            for name in names:
                each = self.scope.parameters.get(name)
                if each and (
                    each.kind == "str"
                    or (self.scope.is_number(name) and self.scope.is_optional(each))
                ):
                    raise node.error(
                        f"a __device__ lambda cannot use {name}. Put what it needs in a variable."
                    )
                self.scope.reads.add(name)
                self.scope.writes[name].append("1")
            return Code(node.text, "pfo_::Anything{}")
        if re.search(r"\bnoexcept\b", head):
            raise node.error("a check that fails must leave this lambda. Take out noexcept.")
        before = self.checks_indices, self._lambda_result
        returned = head.rpartition("->")[2].strip() if re.search(r"\)[\w\s]*->", head) else "auto"
        is_stated = not re.search(r"\b(auto|void)\b", returned)
        self._lambda_result = (
            Target(f"std::declval<{returned}>()", "the lambda's result") if is_stated else None
        )
        self.checks_indices &= any(
            each.kind == "lambda_default_capture" for each in captures.children
        )
        text = self._nested(body, is_lambda=True)
        self.checks_indices, self._lambda_result = before
        return Code(head + text, "pfo_::Anything{}")

    def _nested(self, block: Node, is_lambda: bool) -> str:
        before = self._is_block, self._is_in_expression, self._is_in_lambda
        self._is_block, self._is_in_expression, self._is_in_lambda = True, True, is_lambda
        with self.uncertain():
            text = self._compound_statement(block).run
        self._is_block, self._is_in_expression, self._is_in_lambda = before
        return text


def _steps(node: Node) -> Iterator[Node]:
    while (node := node.bare).kind == "comma_expression":
        yield node.part("left")
        node = node.part("right")
    yield node


def _stride_checks(scope: Scope) -> Iterator[str]:
    """Refuse a `Strided` array that is not dense along an axis whose stride is never read."""
    for name in sorted(scope.reads & scope.pointers.keys() & scope.slots.keys()):
        array, read = scope.parameters[name].array, scope.strides[name]
        if not (array and array.strided) or None in read:
            continue
        axes = [axis for axis in read if axis is not None and -MAX_AXES <= axis < MAX_AXES]
        masks = sum(1 << a for a in axes if a >= 0), sum(1 << ~a for a in axes if a < 0)
        value, text = scope.value(name), literal(name)
        yield (
            f"{{ int axis = pfo_unread_stride_({value}, {masks[0]}u, {masks[1]}u); "
            f"PFO_UNLESS_(axis < 0, {literal(_NOT_DENSE)}, axis, {text}, "
            f"(long long){value}->strides[axis], {text}, axis); }}"
        )


def _never_set(names: list[str]) -> str:
    return f"it does not set {' or '.join(names)}. Write `{names[0]} = ...`, or pass &{names[0]}."


def _never_written(name: str, scope: Scope) -> str:
    each = scope.parameters[name]
    if scope.is_appended(each):
        return (
            f"it never adds to {name}. Call {'allocate' if each.array else 'append'}({name}, ...)."
        )
    if name not in scope.pointers:
        return _never_set([name])
    if each.kind == "str":
        return f"it does not set {name}. Write `{name} = ...`, or allocate({name}, size)."
    if scope.is_allocated(each):
        return f"it never makes {name}. Call allocate({name}, sizes...)."
    return f"it never writes {name}, which is an output."
