"""Checks conversions in C++, where the compiler is probed for each parameter's type.

`include/pyffiops/wrapped/checks.hpp` says how a probe works.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from pyffiops.build.shim import built_ins, references
from pyffiops.build.shim.code import Code, Dialect, Passed, Target, code, listed
from pyffiops.build.shim.expressions import OPERATORS
from pyffiops.build.shim.in_c import NAMED_ELEMENTS
from pyffiops.build.shim.syntax import Node
from pyffiops.build.shim.text import literal
from pyffiops.devices.gpus import gpus

_NO_NUMBERS = {"lambda_expression", "initializer_list", "initializer_pair", "new_expression"}
_NO_NUMBERS |= {"string_literal", "concatenated_string", "raw_string_literal", "true", "false"}
_PRIMITIVE = ("primitive_type", "sized_type_specifier")
_CASTS = ("static_cast", "reinterpret_cast", "const_cast", "dynamic_cast")
_PROBED = "static_cast<decltype(pfo_probed)>(pfo_probed)"


class Cxx(Dialect):
    is_cxx = True

    def apply(self, macro: str, values: Sequence[Code], *others: str) -> Code:
        return code(
            f"{macro}(", listed([*(code("(", value, ")") for value in values), *others]), ")"
        )

    def settled(self, value: Code, node: Node) -> Code:
        return code(f"(pfo_::Settle{{{literal(node.written)}}}, (", value, "))")

    def branches(self, node: Node, values: Sequence[Code]) -> list[Code]:
        nodes = node.part("consequence").bare, node.part("alternative").bare
        if any(each.kind == "throw_expression" or self._is_no_number(each) for each in nodes):
            return list(map(self.translator.settled, values, nodes))
        types = ", ".join(f"decltype(({value.type}))" for value in values)
        check = f"{self.temporary(f'typedef pfo_::Branch<{types}>')}{{{literal(node.written)}}}"
        return [code(f"({check}, (", value, "))") for value in values]

    def subscript(self, node: Node) -> Code:
        array = self.translator.visit(node.part("argument"))
        name = f"{node.part('argument').written}[]"
        return code(array, self._arguments(array, node.part("indices"), name)[0])

    def _is_no_number(self, node: Node) -> bool:
        """Such an expression is left alone, since not all of them can go through a function."""
        translator, inner = self.translator, node.bare
        name = translator.own(inner)
        return (
            inner.kind in _NO_NUMBERS
            or translator.is_null(inner)
            or bool(translator.pointer(inner) or (name and not self.scope.is_number(name)))
            or (inner.kind == "pointer_expression" and inner.operator == "&")
            or self._may_be_overloaded(inner)
        )

    def _may_be_overloaded(self, node: Node) -> bool:
        """The name of several functions has no type until it is known what takes it."""
        if node.kind not in ("identifier", "qualified_identifier", "template_function"):
            return False
        name = node.text.partition("<")[0].rpartition(":")[2].strip()
        if not name.isidentifier() or name in self.translator.locals:
            return False
        variable = self.declared.type_of(name) if self.declared.is_called(name) else None
        return self.declared.is_called(name) and not (variable and variable.kind == "other")

    def give(self, node: Node, target: Target) -> Code:
        if built_ins.name_of(self.translator, node.bare) == "scratch":  # as C converts it
            return code("PfoAnyPointer_{", self.translator.exact(node), "}")
        if self._is_no_number(node):
            return self.translator.visit(node)
        return self._converted(self.translator.exact(node), node.written, target)

    def _converted(self, value: Code, what: str, target: Target) -> Code:
        words = literal(what), literal(f"which does not fit {target.name}")
        macro = "PFO_PASS_" if target.is_argument else "PFO_STORE_"
        return self.apply(macro, [value], f"({target.like})", *words)

    def assign(self, place: Code, left: Node, right: Node) -> Code:
        value = self.translator.give(right, Target(place.type, left.written))
        plain = code("(", place, " = ", value, ")")
        if (
            left.bare.kind != "field_expression"
            or self._is_no_number(right)
            or self.translator.has_effects(left)
        ):
            return plain
        words = f"{literal(right.written)}, {literal(f'which does not fit {left.written}')}"
        store = (  # no type has the width of a bit-field, so a member is compared afterwards
            f"[&](auto &&pfo_probed) {{ {place.run} = {_PROBED}; "
            f"pfo_::was_kept({place.run}, pfo_probed, {words}); }}"
        )
        return Code(f"({self.temporary('auto', store)}({value.run}), {place.run})", plain.type)

    def update(self, place: Code, node: Node) -> Code:
        name, right = OPERATORS[node.operator[:-1]], node.part("right")
        if right.kind == "initializer_list":
            return self.translator.rebuilt(node)
        words = literal(node.written), literal(f"which does not fit {node.part('left').written}")
        value = code("pfo_::take((", self.translator.exact(right), "))")
        head = f"pfo_::update<pfo_::{name}, {self.translator.literals(node)}>("
        return code(head, listed([code("pfo_::Operands{", value, ", (", place, ")}"), *words]), ")")

    def initializer(self, declaration: Node, declarator: Node, value: Node) -> Code:
        translator, kind = self.translator, declaration.part("type")
        name = next((each.text for each in declarator.walk() if each.kind == "identifier"), "")
        is_list = value.kind in ("initializer_list", "argument_list")
        if declarator.kind == "reference_declarator" and (own := translator.own(value)):
            self.scope.writes[own].append("1")
        if re.search(r"\bauto\b", kind.text):
            return translator.visit(value)
        if not is_list:
            is_macro = (
                value.kind == "identifier" and value.text.isupper() and kind.kind not in _PRIMITIVE
            )
            return (
                translator.visit(value) if is_macro else translator.give(value, Target(name, name))
            )
        if kind.kind in _PRIMITIVE or declarator.kind != "identifier" or self._is_own_type(kind):
            element = kind.text if "*" not in declarator.text else "void *"
            return self._items(value, Target(f"std::declval<{element}>()", name))
        return self._arguments(code(kind.text), value, kind.written)[0]

    def _items(self, node: Node, target: Target) -> Code:
        def translate(item: Node) -> Code:
            is_list = item.kind == "initializer_list"
            return self._items(item, target) if is_list else self.translator.give(item, target)

        return self.translator.rebuilt(node, translate)

    def _designated(self, whole: str, node: Node) -> Code:
        def translate(pair: Node) -> Code:
            if pair.kind != "initializer_pair":
                return self.translator.visit(pair)
            value, path = (
                pair.part("value"),
                "".join(each.text for each in pair.parts("designator")),
            )
            is_list = value.kind == "initializer_list"
            item = (
                self._designated(whole + path, value)
                if is_list
                else self.translator.give(value, Target(whole + path, path))
            )
            return code(pair.source[pair.start : value.start], item)

        return self.translator.rebuilt(node, translate)

    def _is_own_type(self, node: Node) -> bool:
        return node.written in self.scope.kernel.dtypes

    def compound_literal(self, node: Node) -> Code:
        kind, items = node.part("type"), node.part("value")
        head = node.source[node.start : items.start]
        if kind.kind in _PRIMITIVE or self._is_own_type(kind):
            return code(head, self._items(items, Target(f"{kind.text}()", kind.written)))
        return code(head, self._arguments(code(head), items, kind.written)[0])

    # Calls

    def call(self, node: Node) -> Code:
        translator, arguments = self.translator, node.part("arguments")
        callee = node.optional("function") or node.part("type")
        name = callee.written.partition("<")[0].strip()
        is_cast = callee.kind in _PRIMITIVE or name in _CASTS or self._is_own_type(callee)

        if node.kind == "new_expression" and is_cast:
            target = Target(f"std::declval<{callee.text}>()", callee.written)
            return code(node.source[node.start : arguments.start], self._items(arguments, target))
        if is_cast or name in built_ins.STANDARD_MACROS or name.startswith("__builtin_"):
            return code(node.source[node.start : arguments.start], translator.rebuilt(arguments))
        if node.kind == "new_expression":
            head = probed = code(node.source[node.start : arguments.start])
        elif callee.kind == "call_expression" and callee.part("arguments").text.startswith("<<<"):
            probed, name = code(callee.part("function").text), callee.part("function").written
            head = code(probed, self._launch(callee.part("arguments")))
        else:
            head = probed = translator.exact(callee)
        text, passed = self._arguments(probed, arguments, name)
        call = code(head, text)
        after = [each.after for each in passed if each.after]
        if after:
            steps = f"({call.run}, pfo_::Nothing{{}}), ({', '.join(after)}, 0)"
            call = Code(f"pfo_::Before{{{steps}}}.value", call.type)
        return Code(
            f"({', '.join((*(each.before for each in passed if each.before), call.run))})",
            call.type,
        )

    def _launch(self, node: Node) -> Code:
        likes = iter([("0u", "a grid"), ("0u", "a block"), ("(size_t)0", "shared memory")])

        def translate(size: Node) -> Code:
            target = next(likes, None)
            return (
                self.translator.give(size, Target(*target, True))
                if target
                else self.translator.visit(size)
            )

        return self.translator.rebuilt(node, translate)

    def _probe(self, callee: Code, brackets: str, texts: Sequence[str]) -> str:
        call = f"{callee.type}{brackets[0]}{', '.join(texts)}{brackets[1]}"
        # Braces hold a pack, since nvcc sees no failure of substitution in `ns::f({value})`.
        parameter = f"auto &&{'...' * any(f'{_PROBED}...' in text for text in texts)}pfo_probed"
        probe = self.temporary("auto", f"[&]({parameter}) -> decltype(void({call})) {{}}")
        return f"decltype({probe})"

    def _arguments(self, callee: Code, node: Node, name: str) -> tuple[Code, list[Passed]]:
        """Return a list of arguments with its brackets, which may be braces."""
        translator, arguments = self.translator, node.children
        brackets = node.text[0] + node.text[-1]
        if any(each.kind == "initializer_pair" for each in arguments):
            return self._designated(f"std::declval<{callee.type} &>()", node), []
        if translator.is_certain and not translator.uses_locals(f"{callee.type} {node.text}"):
            early = [
                i
                for i, a in enumerate(arguments)
                if translator.is_known_early(translator.referred(a) or a)
                and not self._is_no_number(translator.referred(a) or a)
            ]

            def check() -> str:
                passed = self._arguments(callee, node, name)[1]
                return ", ".join(f"(void)({passed[i].before or passed[i].code.run})" for i in early)

            translator.early += [check] if early and "pfo_value_" not in callee.type else []
        values = [self._plain(each) for each in arguments]
        stand_in = "pfo_::in_braces(({}))" if brackets == "{}" else '(pfo_::Settle{{""}}, ({}))'
        texts = [
            value.type if self._is_no_number(each) else stand_in.format(value.type)
            for each, value in zip(arguments, values, strict=True)
        ]

        def probe(index: int, hole: str = f"{{{_PROBED}...}}") -> str:
            hole = f"{_PROBED}..." if brackets == "{}" and hole.startswith("{") else hole
            return self._probe(callee, brackets, [*texts[:index], hole, *texts[index + 1 :]])

        self._alias_pointers(arguments, values, texts, probe)
        passed = []
        for index, (each, value) in enumerate(zip(arguments, values, strict=True)):
            place = f"argument {index + 1} of {name}"
            if referred := self._referred(each):
                passed.append(self._by_reference(referred, probe(index), place))
                texts[index] = passed[-1].code.type
            elif self._is_no_number(each):
                passed.append(Passed(value))
            else:
                if own := translator.own(each):  # the parameter may be a reference
                    self.scope.writes[own].append("1")
                kind = "pfo_::Braced" if brackets == "{}" else "pfo_::Unbraced"
                kind += f"<{probe(index)}>"
                words = f"{{{literal(each.written)}, {literal(place)}}}"
                passed.append(Passed(code(f"({kind}{words}, (", value, "))")))
        return code(brackets[0], listed([each.code for each in passed]), brackets[1]), passed

    def _referred(self, node: Node) -> Node | None:
        referred = self.translator.referred(node)
        return None if referred and referred.kind == "subscript_expression" else referred

    def _plain(self, node: Node) -> Code:
        if referred := self.translator.referred(node):
            return (
                code("nullptr")
                if self._referred(node)
                else references.address_in_run(self.translator, referred)
            )
        if built_ins.name_of(self.translator, node.bare) == "scratch":
            return self.translator.exact(node)
        return (
            self.translator.visit(node) if self._is_no_number(node) else self.translator.exact(node)
        )

    def _alias_pointers(
        self,
        arguments: Sequence[Node],
        values: list[Code],
        texts: list[str],
        probe: Callable[[int, str], str],
    ) -> None:
        """Let arrays go to other types of the same layout, if the call is not valid otherwise."""
        is_valid = ""
        for index, each in enumerate(arguments):
            pointer = self.translator.pointer(each)
            if pointer is None or pointer.dtype in ("bool", "float32", "float64"):
                continue
            others = [
                n
                for n, its in NAMED_ELEMENTS.items()
                if its == pointer.dtype and self.declared.is_type(n)
            ]
            if part := {"complex64": "float", "complex128": "double"}.get(pointer.dtype):
                others += [f"{part}[2]", *[f"{part} _Complex"] * self.declared.mentions("_Complex")]
            is_valid = is_valid or probe(index, f"(pfo_probed, {texts[index]})")
            values[index] = code(
                f"pfo_::alias<{', '.join((is_valid, *others))}>(", values[index], ")"
            )
            texts[index] = values[index].type

    def _by_reference(self, node: Node, probe: str, place: str) -> Passed:
        translator, name = self.translator, self.translator.own(node)
        if name and not self.scope.is_number(name):
            raise node.error(f"{name} is a pointer already. Leave out the &.")
        with translator.uncertain():
            own = f"pfo_::Bare<decltype({translator.visit(node).type})>"
            message = f"&{node.written} points to a number, but {place} does not. Use a variable."
            self.require(f"pfo_::is_referable<{probe}, {own}>", message)
            copy = self.temporary(f"typedef pfo_::Referred<{probe}, {own}>")
            target = Target(f"{copy}()", f"the type to which {place} points", True)
            return references.through_copy(translator, node, copy, target, place, is_const=False)

    def status(self, value: Code, node: Node) -> Code:
        known = [it for it in gpus().values() if self.declared.mentions(f"{it.language}Error_t")]
        words, gpu = "(const char *)nullptr", gpus().get(self.scope.kernel.device)
        gpu = gpu or next(iter(known), None)
        if error := self.scope.op.error:
            words = f"{error}(pfo_status)"
        elif gpu and gpu in known:
            is_gpu_error = f"pfo_::is<decltype(pfo_status), {gpu.language}Error_t>"
            words = f"{is_gpu_error} ? pfo_{gpu.name}_words_(int(pfo_status)) : nullptr"
        describe = self.temporary(
            "auto", f"[](auto pfo_status) {{ return (void)pfo_status, {words}; }}"
        )
        what = literal(
            node.part("function").written if node.kind == "call_expression" else "the call"
        )
        status = f"({value.run}, pfo_::Nothing{{}})"
        return Code(f"pfo_::require_success(pfo_call, {status}, {what}, {describe})", "(void)0")

    def set_text(self, slot: int, is_str: bool, node: Node) -> Code:
        head = f"pfo_::set_text<{str(is_str).lower()}>(pfo_call, {slot}, ("
        return code(head, self.translator.only_read(node), f"), {literal(node.written)})")
