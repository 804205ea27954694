"""The functions of an exported library, with their types in C and in Rust."""

from __future__ import annotations

import re
import zlib
from typing import NamedTuple

from pyffiops.export import text
from pyffiops.export.parts import FORMAT, Job
from pyffiops.frameworks.torch_schemas import is_factory
from pyffiops.loading.description import OpDescription
from pyffiops.signature import Parameter, compatibility


class Type(NamedTuple):
    c: str
    rust: str

    def pointer(self, *, is_const: bool) -> Type:
        c = f"{self.c}*" if self.c.endswith("*") else f"{self.c} *"
        return Type("const " * is_const + c, f"*{'const' if is_const else 'mut'} {self.rust}")


class Argument(NamedTuple):
    name: str
    type: Type
    is_pointer: bool = True
    """Whether the value itself is what `call_from_c` takes, and not its address."""


class Function(NamedTuple):
    name: str
    doc: str
    arguments: list[Argument]
    result: Type | None
    body: str
    """C, which calls the arguments `a0`, `a1` and so on."""
    version: str = f"PYFFIOPS_FORMAT_{FORMAT}"


def _named(name: str) -> Type:
    return Type(name, name)


_STATUS, _VOID, _CHAR = Type("int", "c_int"), Type("void", "c_void"), Type("char", "c_char")
_TENSOR, _ADDRESS = _named("DLTensor"), _VOID.pointer(is_const=False)
VALUES = {
    "array": _TENSOR,
    "int": Type("int64_t", "i64"),
    "float": Type("double", "f64"),
    "bool": _named("bool"),
    "complex": _named("PfoComplex"),
    "str": _CHAR,
    "bytes": _named("PfoBytes"),
    "type": _named("DLDataType"),
    "list[array]": _named("PfoTensors"),
    "list[int]": _named("PfoInts"),
    "list[float]": _named("PfoFloats"),
    "list[str]": _named("PfoStrings"),
}
"""The type of each kind of parameter, except objects."""
OUTPUTS = {kind: each for kind, each in VALUES.items() if kind not in ("complex", "type")}
OUTPUTS |= {"array": _TENSOR.pointer(is_const=False), "str": VALUES["bytes"]}

_KEYWORDS = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char co_await co_return co_yield
    compl concept const const_cast consteval constexpr constinit decltype default delete do double
    dynamic_cast enum explicit export extern false float friend goto inline int long mutable
    namespace new noexcept not_eq nullptr operator or_eq private protected public register
    reinterpret_cast requires restrict short signed sizeof static static_assert static_cast struct
    switch template this thread_local throw true typedef typeid typename typeof typeof_unqual union
    unsigned using virtual void volatile xor xor_eq
    abstract become box crate dyn final fn gen impl let loop macro match mod move mut override priv
    pub ref self super trait type unsafe unsized use where
    complex errno imaginary linux noreturn signals slots emit stderr stdin stdout unix i386
"""
"""Those of C, C++ and Rust that Python lacks, and common macros in lower case."""


def _is_taken(name: str) -> bool:
    """A capital may begin a macro's or a type's name, as in I, NULL and DLTensor."""
    return name in _KEYWORDS.split() or bool(re.fullmatch(r"[A-Z](\w*[^_])?|\w+_t", name))


def _argument(name: str, each: Parameter, is_output: bool, classes: dict[str, str]) -> Argument:
    if each.class_name:
        is_const = not (is_output or each.mutable_object)
        handle = _named(classes[each.class_name]).pointer(is_const=is_const)
        return Argument(name, handle.pointer(is_const=False) if is_output else handle)
    if is_output:
        return Argument(name, OUTPUTS[each.kind].pointer(is_const=False))
    if each.kind in ("array", "str") or each.optional or each.default_variable:
        is_written = bool(each.kind == "array" and each.array and each.array.mutable)
        return Argument(name, VALUES[each.kind].pointer(is_const=not is_written))
    return Argument(name, VALUES[each.kind], is_pointer=False)


def _of_op(job: Job, op: OpDescription, name: str, classes: dict[str, str]) -> Function:
    signature = op.signature
    every = [(p, False) for p in signature.parameters] + [(o, True) for o in signature.outputs]
    taken = {*classes.values()}
    names = text.distinct((p.name for p, _ in every), lambda n: _is_taken(n) or n in taken)
    arguments: list[Argument] = []
    places = []
    for p, is_output in every:
        arguments.append(_argument(names[p.name], p, is_output, classes))
        places.append(f"(void *){'&' * (not arguments[-1].is_pointer)}a{len(arguments) - 1}")
        if p.number:  # no parameter's own name begins with an underscore
            number = VALUES[p.number].pointer(is_const=True)
            places[-1] = f"&(ArrayOrNumber){{{places[-1]}, (void *)a{len(arguments)}}}"
            arguments.append(Argument(f"_or_{names[p.name]}", number))
    device = "NULL"
    if is_factory(signature):
        device = f"a{len(arguments)}"
        arguments.append(Argument("device", _named("DLDevice").pointer(is_const=True)))
    body = (
        "static Memos memos; "
        f"return call_from_c({job.plan(op)}, &memos, (void *[]){{{', '.join(places) or 'NULL'}}}, "
        f"{device}, a{len(arguments)});"
    )
    arguments.append(Argument("stream", _ADDRESS))
    doc = "\n\n".join(filter(None, (op.doc, op.declaration)))
    return Function(name, doc, arguments, _STATUS, body, _version(op, arguments))


def _version(op: OpDescription, arguments: list[Argument]) -> str:
    """A program that was built for another op, or other arguments or outputs, must fail to start.

    C's types show neither an output's dtype and shape, nor that a list is written. The key does.
    """
    without_defaults = (
        p._replace(has_default=False, default=None) for p in op.signature.parameters
    )
    key = compatibility.key(op.signature._replace(parameters=tuple(without_defaults)))
    facts = ",".join([op.name, key, *(f"{each.type.c} {each.name}" for each in arguments)])
    return f"PYFFIOPS_FORMAT_{FORMAT}_ARGUMENTS_{zlib.crc32(facts.encode()):08x}"


_STREAM = Argument("stream", _ADDRESS)
_COMMON = (
    Function(
        "error",
        "The message of this thread's latest failure, until its next one.",
        [],
        _CHAR.pointer(is_const=True),
        "return last_error();",
    ),
    Function(
        "free_tensor",
        "Frees an output that an op allocated; on a GPU, after the work now queued on `stream`.",
        [Argument("tensor", _TENSOR.pointer(is_const=False)), _STREAM],
        None,
        "free_tensor(a0, a1);",
    ),
    Function(
        "free_items",
        "Frees the `items` of a list, a str or bytes that an op allocated. Free a list's tensors "
        "first.",
        [Argument("items", _VOID.pointer(is_const=True))],
        None,
        "free((void *)a0);",
    ),
    Function(
        "free_object",
        "Waits for the calls and the GPU work that use an object, and destroys it.",
        [Argument("object", _ADDRESS)],
        None,
        "if (a0) instance_free(a0);",
    ),
    Function(
        "set_num_threads",
        "Sets the most threads that one kernel uses, counting the caller's.",
        [Argument("count", _STATUS)],
        _STATUS,
        "return set_num_threads(a0);",
    ),
    Function(
        "assume_private_memory",
        "Promises that no call is given two mappings of the same memory, which saves looking.",
        [Argument("is_private", VALUES["bool"])],
        None,
        "assumes_private_memory = a0;",
    ),
    Function(
        "format",
        "The version of the calling convention that the library was exported with.",
        [],
        _STATUS,
        f"return {FORMAT};",
    ),
)


class Interface(NamedTuple):
    functions: list[Function]
    classes: dict[str, str]
    """The documentation of each, by its type's name."""


def interface(job: Job, ops: list[OpDescription]) -> Interface:
    """An op's name does not depend on which others are exported."""
    prefix, description = f"{job.name}_ops_", job.description
    common = {function.name for function in _COMMON}
    names = text.distinct((*description.ops, *description.classes), common.__contains__)
    classes = {name: prefix + names[name] for name in description.classes}
    functions = [function._replace(name=prefix + function.name) for function in _COMMON]
    functions += [_of_op(job, op, prefix + names[op.name], classes) for op in ops]
    docs = {classes[name]: record.strings[0] for name, record in description.classes.items()}
    return Interface(functions, docs)
