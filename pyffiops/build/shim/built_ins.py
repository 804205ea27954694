"""The functions that every wrapped call has: `prod`, `dim`, `allocate` and the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyffiops.build.shim import strings
from pyffiops.build.shim.code import Code, Target, code
from pyffiops.build.shim.scope import NUMBERS
from pyffiops.build.shim.syntax import Node
from pyffiops.build.shim.text import OWN, literal
from pyffiops.signature import Parameter

if TYPE_CHECKING:
    from pyffiops.build.shim.expressions import Expressions
    from pyffiops.build.shim.reading import Reader

OF_NUMBERS = {"min": 2, "max": 2, "cdiv": 2, "pfo_floor": 2, "real": 1, "imag": 1}
OF_LAYOUT = {"len": 1, "prod": 1, "size": 1, "ndim": 1, "present": 1, "dim": 2, "stride": 2}
OF_PARAMETERS = {"is_array": 1, "number": 1, "append": 2}
"""These are ours only if their first argument is one that they are for."""
COUNTS = {**OF_NUMBERS, **OF_LAYOUT, "scratch": 1, "allocate": None, "fail": None}
"""Each name, with its number of arguments if that is fixed."""
WIDE = ("min", "max", "cdiv", "pfo_floor", "prod")
_EXACT = "PFO_EXACT_((PfoWide_)0)"

OF_HOST_MEMORY = ("memcpy", "memmove", "memset", "strcpy", "strncpy", "strcat", "strncat")
"""They write through their first argument, and return it."""
STANDARD_MACROS = {"assert", "offsetof", "fpclassify", "signbit", "isnan", "isinf", "isfinite"}
STANDARD_MACROS |= {"isnormal", "isunordered", "isgreater", "isless", "CMPLX", "CMPLXF"}
"""They take any type, and expand to what only their own compiler reads."""


def name_of(reader: Reader, node: Node) -> str | None:
    """Return the function that a call names, if it is one of these and no C function hides it."""
    name = node.part("function").text if node.kind == "call_expression" else ""
    if name in OF_PARAMETERS and (arguments := node.part("arguments").children):
        each = reader.scope.parameters.get(reader.own(arguments[0]) or "")
        is_ours = each and (reader.scope.is_appended(each) if name == "append" else each.number)
        return name if is_ours else None
    if name not in COUNTS:
        return None
    is_hidden = not reader.is_cxx and reader.declared.function(name)
    return None if is_hidden or name in reader.locals else name


def translate(translator: Expressions, name: str, node: Node) -> Code:
    arguments = node.part("arguments").children
    if (count := (COUNTS | OF_PARAMETERS)[name]) not in (None, len(arguments)):
        raise node.error(f"{name} takes {count} arguments, but is given {len(arguments)}.")
    if name in OF_PARAMETERS:
        each = translator.scope.parameters[translator.own(arguments[0]) or ""]
        return (
            _append(translator, each, arguments[1])
            if name == "append"
            else _of_union(translator, name, each)
        )
    if name == "fail":
        return strings.failure(translator, node, arguments)
    if name in ("scratch", "allocate"):
        if translator.scope.kernel.is_elementwise:
            raise node.error(f"each= works on single elements, and so cannot {name}.")
        return (_scratch if name == "scratch" else _allocate)(translator, node, arguments)
    return (_of_numbers if name in OF_NUMBERS else _of_layout)(translator, name, node, arguments)


def _of_numbers(translator: Expressions, name: str, node: Node, arguments: Sequence[Node]) -> Code:
    dialect, what = translator.dialect, literal(node.written)
    values = [translator.exact(each) for each in arguments]
    if name in ("real", "imag"):
        return dialect.apply(f"PFO_{name.upper()}_PART_", values)
    if name in ("min", "max"):
        order = ("less", "<") if name == "min" else ("greater", ">")
        return dialect.apply("PFO_EXTREME_", values, *order, what)
    a, b = dialect.temporary("PfoWide_"), dialect.temporary("PfoWide_")
    first, second = (dialect.apply("PFO_WIDE_INTEGER_", [value], what).run for value in values)
    checks = f"PFO_UNLESS_({b}, PFO_BY_ZERO_, {what}), "
    checks += f"PFO_UNLESS_(pfo_is_exact_({a}, '/', {b}), PFO_TOO_LARGE_, {what})"
    rounding = f"+ ({a} % {b} && ({a} < 0) == ({b} < 0))"
    if name == "pfo_floor":
        rounding = f"- ({a} % {b} && ({a} < 0) != ({b} < 0))"
    return Code(
        f"PFO_EXACT_(({a} = {first}, {b} = {second}, {checks}, {a} / {b} {rounding}))", _EXACT
    )


def _of_union(translator: Expressions, name: str, each: Parameter) -> Code:
    slot = translator.scope.slots[each.name]
    is_array, value = f"pfo_is_array(pfo_call, {slot})", f"pfo_{each.number}(pfo_call, {slot})"
    if name == "is_array":
        return code(is_array)
    message = literal(f"{each.name} is no number, but the call uses number({each.name})")
    is_number = f"pfo_present(pfo_call, {slot}) && !{is_array}"
    return Code(f'(PFO_UNLESS_({is_number}, "%s", {message}), {value})', value)


def _append(translator: Expressions, each: Parameter, value: Node) -> Code:
    if each.array:
        raise value.error(f"add each item of {each.name} with allocate({each.name}, sizes...).")
    slot, kind = translator.scope.slots[each.name], each.item_kind
    translator.scope.writes[each.name].append("1")
    if kind == "str":
        status = translator.dialect.set_text(slot, True, value).run
    else:
        item = translator.give(
            value, Target(f"({NUMBERS[kind]})0", f"an item of {each.name}", True)
        )
        status = f"pfo_append_{kind}(pfo_call, {slot}, {item.run})"
    return Code(f"({status} ? PFO_LEAVE_(PFO_RUNTIME_ERROR) : (void)0)", "(void)0")


def _of_layout(translator: Expressions, name: str, node: Node, arguments: Sequence[Node]) -> Code:
    scope, subject = translator.scope, translator.own(arguments[0]) or ""
    each, written = scope.parameters.get(subject), arguments[0].written
    if name == "present":
        if each is None:
            raise node.error(f"present takes a parameter or an output, not {written}.")
        return code(scope.present(each))
    if name == "len" and each and each.kind == "str":
        return code(f"((int64_t)pfo_length_({OWN}{subject}))")
    if name == "len" and (subject in scope.runs or (each and each.kind == "bytes")):
        return code(f"(+pfo_count_{subject})")
    if name in ("len", "prod"):
        if subject not in scope.runs or (each and each.kind != "list[int]"):
            raise node.error(f"{name} takes variadic axes or a list of ints, not {written}.")
        product = translator.dialect.temporary("PfoWide_")
        is_exact = f"pfo_product_({OWN}{subject}, pfo_count_{subject}, &{product})"
        check = f"PFO_UNLESS_({is_exact}, PFO_TOO_LARGE_, {literal(node.written)})"
        return Code(f"PFO_EXACT_(({check}, +{product}))", _EXACT)
    if each is None or each.kind != "array" or scope.kernel.is_elementwise:
        raise node.error(f"{name} takes an array, not {written}.")
    if subject not in scope.slots or (scope.is_allocated(each) and name == "size"):
        if name != "size":
            raise node.error(f"of the scratch array {subject}, only size() is known.")
        return code(f"(+pfo_count_{subject})")
    value = scope.value(subject)
    if each.number:
        value = f"((void){scope.given(subject)}, {value})"
    if name in ("size", "ndim"):
        return code(f"((int64_t){value}->{'count' if name == 'size' else 'ndim'})")
    if name == "stride":
        axis = arguments[1].written
        scope.strides[subject].add(int(axis) if axis.removeprefix("-").isdecimal() else None)
    index, setting = translator.as_int64(arguments[1], "an axis")
    position = translator.position(index, "0", f"{value}->ndim", node, from_end=True)
    items = f"{value}->{'shape' if name == 'dim' else 'strides'}"
    return Code(f"(+{items}[({setting}, {position})])", "((int64_t)0)")


def workspace(translator: Expressions, size: str) -> str:
    memory = translator.dialect.temporary("void *")
    return f"({memory} = pfo_scratch(pfo_call, (size_t){size}), {_or_leave(memory)}, {memory})"


def _or_leave(pointer: str) -> str:
    return f"{pointer} ? (void)0 : PFO_LEAVE_(PFO_MEMORY_ERROR)"


def size_of(translator: Expressions, node: Node, name: str) -> tuple[str, str]:
    """Return a variable, and the code that sets it to a size that is not negative."""
    size, setting = translator.as_int64(node, name)
    message = f'"%s is %lld, which no array can have", {literal(name)}, (long long){size}'
    return size, f"{setting}, PFO_UNLESS_({size} >= 0, {message})"


def _scratch(translator: Expressions, node: Node, arguments: Sequence[Node]) -> Code:
    size, setting = size_of(translator, arguments[0], f"the size in {node.written}")
    return Code(f"({setting}, {workspace(translator, size)})", "((void *)0)")


def _allocate(translator: Expressions, node: Node, arguments: Sequence[Node]) -> Code:
    scope = translator.scope
    each = scope.parameters.get(translator.own(arguments[0]) or "") if arguments else None
    if each is None or not scope.is_allocated(each):
        raise node.error("allocate takes an output that is Dynamic, str or bytes, and its sizes.")
    name, slot, sizes = each.name, scope.slots[each.name], arguments[1:]
    if each.array is None or not any(axis.is_run for axis in each.array.axes):
        count = len(each.array.axes) if each.array else 1
        if len(sizes) != count:
            raise node.error(f"{name} has {count} axes, but allocate is given {len(sizes)} sizes.")
    scope.writes[name].append("1")
    shape = translator.dialect.temporary("PfoShape_")
    steps = [f"{shape}.ndim = 0"]
    for size in sizes:
        if (run := translator.own(size)) in scope.runs:
            steps.append(f"pfo_extend_(&{shape}, {OWN}{run}, pfo_count_{run})")
        else:
            variable, setting = size_of(translator, size, f"an axis of {name}")
            steps += [setting, f"pfo_extend_(&{shape}, &{variable}, 1)"]
    memory = f"pfo_allocate(pfo_call, {slot}, {shape}.ndim, {shape}.sizes)"
    pointer = f"{scope.element(scope.dtype(each))} *"
    if each.is_list:
        item = translator.dialect.temporary("void *")
        steps += [f"{item} = {memory}", _or_leave(item), f"({pointer}){item}"]
        return Code(f"({', '.join(steps)})", f"(({pointer})0)")
    steps += [f"{OWN}{name} = ({pointer}){memory}", _or_leave(OWN + name)]
    total = f"{shape}.sizes[0]" if each.is_text else f"pfo_size(pfo_call, {slot})"
    steps += [f"pfo_count_{name} = {total}", f"({pointer}){OWN}{name}"]
    return Code(f"({', '.join(steps)})", f"(({pointer})0)")
