"""Checks conversions in C, where a parameter's type is read from its prototype."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence

from pyffiops.build.shim import built_ins, initializers, references
from pyffiops.build.shim.code import Code, Dialect, Passed, Target, code, listed
from pyffiops.build.shim.declarations import Function, Type, declared
from pyffiops.build.shim.scope import Pointer
from pyffiops.build.shim.syntax import Node
from pyffiops.build.shim.text import literal
from pyffiops.devices.gpus import gpus

_INTEGERS = ("signed char", "short", "int", "long", "long long")
_COMPLEX = {"complex64": "float", "complex128": "double"}
_GPU_STATUSES = {f"{gpu.language}Error_t": gpu.name for gpu in gpus().values()}
NAMED_ELEMENTS = {name: each[0] for gpu in gpus().values() for name, each in gpu.elements.items()}
NAMED_ELEMENTS |= {"_Fcomplex": "complex64", "_Dcomplex": "complex128", "pfo_Float16": "float16"}
"""The dtypes of other libraries' types."""


def like(c_type: Type) -> str:
    return f"((void)0, *(__typeof__({c_type.text}) *)0)"


class C(Dialect):
    is_cxx = False

    def apply(self, macro: str, values: Sequence[Code], *others: str) -> Code:
        """C cannot declare a variable within an expression, so each is declared before it."""
        names, steps = [], []
        for value in values:
            is_variable = value.run in self.translator.locals or re.fullmatch(
                r"(pfo_|\d)[\w.]*", value.run
            )
            names.append(
                value.run if is_variable else self.temporary(f"PFO_TYPEOF_(({value.type}))")
            )
            steps += [] if is_variable else [f"{names[-1]} = ({value.run})"]
        use = f"{macro}({', '.join((*names, *others))})"
        return Code(f"({', '.join((*steps, use))})", "0" if macro == "PFO_COMPARE_" else use)

    def settled(self, value: Code, node: Node) -> Code:
        return value

    def branches(self, node: Node, values: Sequence[Code]) -> list[Code]:
        translator = self.translator

        def widened(branch: Node, value: Code) -> Code:
            is_plain = (
                translator.is_literal(branch)
                or translator.is_null(branch)
                or "string" in branch.kind
            )
            if is_plain or branch.kind == "conditional_expression" or translator.pointer(branch):
                return value
            return code("PFO_WIDEN_((", value, f"), ({value.type}))")

        return list(
            map(widened, (node.part("consequence").bare, node.part("alternative").bare), values)
        )

    def subscript(self, node: Node) -> Code:
        return self.translator.rebuilt(node)

    def give(self, node: Node, target: Target) -> Code:
        translator = self.translator
        if pointer := translator.pointer(node):
            return self._pointer(node, pointer, target)
        if translator.is_null(node) or "string" in node.bare.kind:
            return translator.exact(node)
        return self._converted(translator.exact(node), node.written, target)

    def _converted(self, value: Code, what: str, target: Target, bits: str = "") -> Code:
        macro = "PFO_STORE_BITS_" if bits else "PFO_PASS_" if target.is_argument else "PFO_STORE_"
        words = literal(what), literal(f"which does not fit {target.name}")
        others = (f"({target.like})", *([f"({bits})"] if bits else []), *words)
        return Code(self.apply(macro, [value], *others).run, f"({target.like})")

    def give_as(self, node: Node, wanted: Type, place: str, *, is_argument: bool = False) -> Code:
        """Convert an expression to a type that a declaration spells."""
        translator, resolved = self.translator, self.declared.resolved(wanted)
        resolved = resolved.as_parameter if is_argument else resolved
        name, expected = translator.own(node), f"{place} is {wanted.text}"
        if name == "stream":
            pointee = self.declared.resolved(resolved.inner)
            if resolved.kind != "pointer" or (
                pointee.kind != "struct" and pointee.base.text != "void"
            ):
                raise node.error(f"stream is a stream, but {expected}.")
        elif name and self.scope.is_number(name) and resolved.kind == "pointer":
            raise node.error(f"{name} is a number, but {expected}. By reference, it is &{name}.")
        elif (
            name
            and not self.scope.is_number(name)
            and name not in self.scope.pointers
            and resolved.kind != "pointer"
        ):
            raise node.error(f"{name} is an object, but {expected}.")
        has_variable_size = any(
            layer.size and not layer.size.isdecimal() for layer in resolved.layers
        )
        is_number = resolved.kind == "other"
        if has_variable_size or not (is_number or translator.pointer(node)):
            return translator.exact(node)
        target = Target(like(wanted), f"{wanted.text}, the type of {place}", is_argument)
        if wanted.bits:
            target = target._replace(name=f"the {wanted.bits} bits of {place}")
            return self._converted(translator.exact(node), node.written, target, wanted.bits)
        return translator.give(node, target)

    # Pointers

    def _takes(self, target: str, dtype: str, qualifier: str) -> str:
        """Return the condition that a pointer's type suits a dtype."""
        names = ["void", self.scope.element(dtype)]
        names += [
            name
            for name, its in NAMED_ELEMENTS.items()
            if its == dtype and self.declared.is_type(name)
        ]
        names += ["_Float16"] * (dtype == "float16" and self.declared.mentions("_Float16"))
        names += {"int8": ["char"], "uint8": ["char"], "str": ["unsigned char"]}.get(dtype, [])
        tests = [f"PFO_IS_({target}, {qualifier}{name} *)" for name in names]
        if dtype in _COMPLEX:  # as FFTW spells its complex numbers
            tests.append(f"PFO_IS_({target}, {qualifier}{_COMPLEX[dtype]} (*)[2])")
        if "int" in dtype:  # long and long long may have one size
            for name in _INTEGERS:
                name = f"unsigned {name.removeprefix('signed ')}" if dtype[0] == "u" else name
                tests.append(
                    f"(PFO_IS_({target}, {qualifier}{name} *) && "
                    f"sizeof({name}) == sizeof({dtype}_t))"
                )
        return f"({' || '.join(tests)})"

    def _pointer(self, node: Node, pointer: Pointer, target: Target) -> Code:
        value, name, typed = self.translator.only_read(node), pointer.name, f"({target.like})"
        is_written, is_read = (self._takes(typed, pointer.dtype, each) for each in ("", "const "))
        wrong_dtype = (
            f"{name} is {pointer.description}, which does not fit {target.name}. Correct the "
            "signature; to reinterpret the bytes on purpose, write a cast."
        )
        checks = [f"PFO_ASSERT_({is_written} || {is_read}, {literal(wrong_dtype)})"]
        if pointer.is_read_only:
            not_const = (
                f"{name} is an input, which must not be written, but it is given to {target.name}. "
                "If that writes, declare it Mut[...]. If it only reads, write a cast."
            )
            checks.append(f"PFO_ASSERT_(!{is_written}, {literal(not_const)})")
        self.scope.writes[name].append("1" if self.translator.uses_locals(typed) else is_written)
        return Code(f"({', '.join(checks)}, (void *)({value.run}))", typed)

    # Assignments

    def assign(self, place: Code, left: Node, right: Node) -> Code:
        target = Target(place.type, left.written)
        if (
            left.bare.kind == "field_expression"
            and not self.translator.pointer(right)
            and not self.translator.is_null(right)
        ):
            return self._stored(place, left, self.translator.exact(right), right.written)
        if right.bare.kind == "call_expression" and left.source is not right.source:
            with self.translator.uncertain():
                result = self.translator.exact(right).type
            message = f"it does not set {left.written}, and {right.written:.60} is void."
            self.require(f"!PFO_IS_VOID_({result})", message)
        return self._set(place, self.translator.give(right, target))

    def _set(self, place: Code, value: Code) -> Code:
        return Code(f"({place.run} = {value.run})", f"({place.type})")

    def _stored(self, place: Code, left: Node, value: Code, what: str) -> Code:
        target = Target(place.type, left.written)
        if left.bare.kind != "field_expression":
            return self._set(place, self._converted(value, what, target))
        kept = self.temporary(f"PFO_TYPEOF_(({value.type}))")
        stored = self._set(place, self._converted(code(kept), what, target))
        words = literal(what), literal(f"which does not fit {target.name}")
        checked = self.apply("PFO_WAS_KEPT_", [stored], kept, *words)
        return Code(f"({kept} = ({value.run}), {checked.run})", stored.type)

    def update(self, place: Code, node: Node) -> Code:
        left, first = node.part("left"), ""
        if self.translator.has_effects(left):
            address = self.temporary(f"__typeof__({place.type}) *")
            first, place = f"{address} = &({place.run}), ", code(f"(*{address})")
        right = self.translator.exact(node.part("right"))
        value = self.translator.arithmetic(place, right, node.operator[:-1], node)
        result = self.temporary(f"PFO_TYPEOF_(({value.type}))")  # which the place's checks follow
        stored = self._stored(place, left, code(result), node.written)
        return Code(f"({first}{result} = {value.run}, {stored.run})", stored.type)

    def initializer(self, declaration: Node, declarator: Node, value: Node) -> Code:
        name, wanted = declared(declaration, declarator)
        if wanted.base.text == "__auto_type":
            return self.translator.exact(value)
        if value.kind == "initializer_list":
            return initializers.write(self, wanted, value, name)
        return self.give_as(value, wanted, name)

    def compound_literal(self, node: Node) -> Code:
        descriptor = node.part("type")
        wanted = declared(descriptor, descriptor.optional("declarator"))[1]
        items = initializers.write(
            self, wanted, node.part("value"), f"({descriptor.written}){{...}}"
        )
        return Code(f"(({descriptor.text}){items.run})", f"(({descriptor.text}){{0}})")

    # Calls

    def _function(self, callee: Node) -> Function | None:
        callee = callee.bare
        while callee.kind in ("pointer_expression", "subscript_expression"):
            callee = callee.part("argument").bare
        if callee.kind == "field_expression":
            return self.declared.member_function(callee.part("field").text)
        return self.declared.function(callee.text) if callee.kind == "identifier" else None

    def call(self, node: Node) -> Code:
        translator, callee = self.translator, node.part("function")
        name, arguments = callee.written, node.part("arguments").children
        function = self._function(callee)
        if name in built_ins.STANDARD_MACROS or name.startswith("__builtin_"):
            return translator.rebuilt(node)
        if function is None and name.isidentifier() and not self.declared.may_declare(name):
            raise node.error(self._undeclared(name))
        count = len(function.parameters) if function else 0
        if function and (
            len(arguments) < count or (len(arguments) > count and not function.is_variadic)
        ):
            raise node.error(f"{name} takes {count} arguments, but is given {len(arguments)}.")
        passed = []
        for index, argument in enumerate(arguments):
            place = f"argument {index + 1} of {name}"
            if function is None or index >= count:
                passed.append(
                    Passed(self._untyped(argument, place, is_variadic=function is not None))
                )
            elif referred := translator.referred(argument):
                passed.append(
                    self._by_reference(argument, referred, function.parameters[index], place)
                )
            else:
                wanted = function.parameters[index]
                passed.append(Passed(self.give_as(argument, wanted, place, is_argument=True)))
        # In parentheses, the name is not expanded a second time.
        head = (
            code(f"({name})")
            if function and callee.kind == "identifier"
            else translator.exact(callee)
        )
        return self._sequenced(code(head, "(", listed([each.code for each in passed]), ")"), passed)

    def _undeclared(self, name: str) -> str:
        close = difflib.get_close_matches(
            name, [*self.declared.called_names(), *built_ins.COUNTS], 1, 0.75
        )
        return f"no header or cdef declares a function {name}." + (
            f" Is it {close[0]}?" if close else ""
        )

    def _has_declared_type(self, node: Node) -> bool:
        """Return whether the user chose an expression's type. They did not for the op's names."""
        node = node.bare
        if node.kind in ("binary_expression", "unary_expression", "conditional_expression"):
            return all(
                each.field == "operator" or self._has_declared_type(each) for each in node.children
            )
        return not (self.translator.own(node) or built_ins.name_of(self.translator, node))

    def _untyped(self, node: Node, place: str, *, is_variadic: bool) -> Code:
        """Pass an argument for which no prototype gives a type."""
        translator, kind = self.translator, node.bare.kind
        if kind in ("cast_expression", "number_literal", "char_literal") or "string" in kind:
            return translator.exact(node)
        has_built_ins = any(built_ins.name_of(translator, each) for each in node.walk())
        if is_variadic and self._has_declared_type(node):
            if kind not in ("binary_expression", "unary_expression", "conditional_expression"):
                return translator.exact(node)
            if not has_built_ins and not translator.pointer(node):
                value = self.give(node, Target(node.text, f"its type, as {place}"))
                return code(f"(PFO_TYPEOF_(({node.text})))", value)
        value = translator.exact(node)
        message = f"{place} has no declared type. Give {node.written} the one it needs with a cast."
        self.require(f"!PFO_IS_INTEGER_(((void)0, {value.type}))", message)
        return value

    def _sequenced(self, call: Code, passed: Sequence[Passed]) -> Code:
        before = [each.before for each in passed if each.before]
        after = [each.after for each in passed if each.after]
        if not after:
            return Code(f"({', '.join((*before, call.run))})", call.type)
        result, setting = self._result(call)
        value = f"PFO_IF_(PFO_IS_VOID_({call.type}), (void)0, {result})"
        return Code(f"({', '.join((*before, setting, *after, value))})", call.type)

    def _result(self, value: Code) -> tuple[str, str]:
        """Return a variable, and the code that sets it to a value, or to 0 if that is void."""
        is_void = f"PFO_IS_VOID_(({value.type}))"
        result = self.temporary(f"PFO_TYPEOF_(PFO_IF_({is_void}, 0, ({value.type})))")
        return result, f"{result} = PFO_IF_({is_void}, ((void)({value.run}), 0), ({value.run}))"

    def _by_reference(self, whole: Node, node: Node, wanted: Type, place: str) -> Passed:
        translator, text = self.translator, node.written
        name, resolved = translator.own(node), self.declared.resolved(wanted).as_parameter
        if name and not self.scope.is_number(name):
            raise node.error(f"{text} is a pointer already. Leave out the &.")
        pointee, inner = resolved.inner, self.declared.resolved(resolved.inner)
        run = (
            translator.pointer(node.part("argument"))
            if node.kind == "subscript_expression"
            else None
        )
        if run and (inner.base.text == "void" or inner.text in ("const int64_t", "const double")):
            return Passed(references.address_in_run(translator, node))
        dtype = NAMED_ELEMENTS.get(pointee.base.text, "") if not pointee.layers else ""
        if inner.kind == "array" and inner.layers[0].size == "2" and inner.inner.kind == "other":
            dtype = {"float": "complex64", "double": "complex128"}.get(inner.base.text, "")
        if resolved.kind == "pointer" and dtype in _COMPLEX:
            typed = f"*({self.scope.element(dtype)} *)0"
        elif resolved.kind == "pointer" and inner.kind == "other" and inner.base.text != "void":
            typed = like(pointee)
        else:
            advice = f" Give its type: &(float){{{text}}}." if resolved.kind == "pointer" else ""
            raise node.error(f"&{text} points to a number, but {place} is {wanted.text}.{advice}")
        copy = self.temporary(f"typedef PFO_TYPEOF_({typed})")
        target = Target(typed, f"{pointee.text}, the type to which {place} points", True)
        passed = references.through_copy(
            translator, node, copy, target, place, is_const="const" in inner.qualifiers
        )
        address = passed.code.run
        if run:  # int64_t has other names
            is_direct = self._takes(like(wanted), run.dtype, "const ")
            in_place = references.address_in_run(translator, node).run
            address = f"PFO_IF_({is_direct}, {in_place}, {address})"
        return passed._replace(code=Code(f"(void *){address}", like(wanted)))

    def status(self, value: Code, node: Node) -> Code:
        result, setting = self._result(value)
        callee = node.part("function") if node.kind == "call_expression" else None
        function = self._function(callee) if callee else None
        its_type = (
            function.result
            if function
            else self.declared.type_of(node.text)
            if node.kind == "identifier"
            else None
        )
        words = "NULL"
        if error := self.scope.op.error:
            words = self.apply("PFO_TEXT_", [code(f"{error}(PFO_IF_INTEGER_({result}))")]).run
        elif its_type and (device := _GPU_STATUSES.get(its_type.text)):
            words = f"pfo_{device}_words_((int){result})"
        what = literal(callee.written if callee else "the call")
        return Code(f"({setting}, PFO_STATUS_({result}, {what}, {words}))", "(void)0")

    def set_text(self, slot: int, is_str: bool, node: Node) -> Code:
        text = self.apply("PFO_TEXT_", [self.translator.only_read(node)])
        return code(f"pfo_set_c_string_(pfo_call, {slot}, ", text, f", {literal(node.written)})")
