"""C, C++ and Rust: a function for each op, on DLPack's tensors."""

from __future__ import annotations

import textwrap
from pathlib import Path

from pyffiops.dtypes import DTYPES
from pyffiops.export import text
from pyffiops.export.hosts.c import functions
from pyffiops.export.hosts.c.functions import Function, Interface
from pyffiops.export.parts import FORMAT, Job, Parts
from pyffiops.loading.description import OpDescription

_HERE = Path(__file__).parent
_USAGE = """\
The ops of the plugin {title}, written by `pyffiops export`. Link to lib{stem}.so.

An op returns PFO_STATUS_OK, or another status with a message in {stem}_error(). It takes all its \
parameters, then a place for each output, then a stream, which is NULL on the CPU and for a GPU's \
default stream. NULL also stands for None.

The place of an array output is a DLTensor pointer. If that is NULL, the op allocates the output, \
and you free it with {stem}_free_tensor. Otherwise the op writes to the tensor that it points to.
"""


def refusal(op: OpDescription) -> str | None:
    signature = op.signature
    unknown = [p for p in signature.parameters if p.kind not in functions.VALUES]
    unknown += [o for o in signature.outputs if o.kind not in functions.OUTPUTS]
    return next((f"C has no form for {p.annotation}" for p in unknown if not p.class_name), None)


def generate(job: Job, ops: list[OpDescription]) -> Parts:
    interface, stem = functions.interface(job, ops), f"{job.name}_ops"
    title = f"{job.description.name} {job.description.version}".strip()
    usage = _USAGE.format(title=title, stem=stem)
    return Parts(
        sources={"functions.c": _definitions(interface)},
        files={
            f"{stem}.h": _header(stem, usage, interface),
            f"{stem}.rs": _rust(stem, usage, interface),
        },
        symbols=[f"{each.name}@{each.version}" for each in interface.functions],
    )


def _declare(c_type: str, name: str) -> str:
    return c_type + name if c_type.endswith("*") else f"{c_type} {name}"


def _prototype(function: Function, names: list[str]) -> str:
    start = _declare(function.result.c if function.result else "void", f"{function.name}(")
    arguments = [
        _declare(a.type.c, name) for a, name in zip(function.arguments, names, strict=True)
    ]
    unbroken = ", ".join(each.replace(" ", "\0") for each in arguments) or "void"
    lines = textwrap.wrap(
        f"{unbroken})", 99, initial_indent=start, subsequent_indent="    ", break_long_words=False
    )
    return "\n".join(lines).replace("\0", " ")


def _comment(doc: str) -> str:
    lines = "\n".join(f" * {line}".rstrip() for line in text.comment_lines(doc))
    return f"/*{lines[2:]} */\n" if doc.strip() else ""


def _header(stem: str, usage: str, interface: Interface) -> str:
    guard = f"PYFFIOPS_EXPORTED_{stem}_H"
    blocks = [
        f"{_comment(usage)}#ifndef {guard}\n#define {guard}",
        f"#define {stem.upper()}_FORMAT {FORMAT}",
        (_HERE / "types.h").read_text().strip(),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *(f"{_comment(doc)}typedef struct {n} {n};" for n, doc in interface.classes.items()),
        *(
            f"{_comment(each.doc)}{_prototype(each, [a.name for a in each.arguments])};"
            for each in interface.functions
        ),
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(blocks)


def _rust(stem: str, usage: str, interface: Interface) -> str:
    def comment(doc: str, indent: str = "") -> str:
        """A plain comment, since rustdoc would run what looks like code in any other."""
        return "".join(f"{indent}// {line}".rstrip() + "\n" for line in text.comment_lines(doc))

    def declare(function: Function) -> str:
        arguments = ", ".join(f"{each.name}: {each.type.rust}" for each in function.arguments)
        result = f" -> {function.result.rust}" if function.result else ""
        return f"{comment(function.doc, '    ')}    pub fn {function.name}({arguments}){result};"

    blocks = [
        comment(usage) + (_HERE / "types.rs").read_text().strip(),
        *(
            f"{comment(doc)}#[repr(C)]\npub struct {name} {{\n    _private: [u8; 0],\n}}"
            for name, doc in interface.classes.items()
        ),
        f'#[link(name = "{stem}")]\nunsafe extern "C" {{\n'
        + "\n\n".join(map(declare, interface.functions))
        + "\n}\n",
    ]
    return "\n\n".join(blocks)


def _definitions(interface: Interface) -> str:
    dtypes = DTYPES.values()
    types = (
        f"[{d.code}] = {{{d.dlpack_code}, {8 * d.itemsize // d.lanes}, {d.lanes}}}" for d in dtypes
    )
    codes = (f"[{d.dlpack_code}][{d.itemsize}] = {d.code}" for d in dtypes)
    lines = [
        "#include <hosts/c/host.h>",
        f"const DLDataType dlpack_types[] = {{{', '.join(types)}}};",
        f"const uint8_t dtypes_by_dlpack[][LARGEST_ELEMENT + 1] = {{{', '.join(codes)}}};",
        *(f"typedef struct {name} {name};" for name in interface.classes),
    ]
    for each in interface.functions:
        names = [f"a{index}" for index in range(len(each.arguments))]
        lines.append(f"EXPORTED {_prototype(each, names)} {{ {each.body} }}\n")
    return "\n".join(lines)
