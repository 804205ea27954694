"""Turns a public header into Markdown: its comments, and its declarations without their bodies.

It relies on clang-format's layout, in which only a declaration's first line is not indented.
"""

import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

COMMENT = r"/\*.*?\*/\n|(?://[^\n]*\n)+"
CODE_IN_PROSE = (
    r"`[^`]*`|<[\w/.]+\.h(?:pp)?>|<\w+>|\"[^\" ]*\""
    r"|\b(?:PFO_|pfo_|Pfo|pfo::|std::)\w+(?:\([^)]*\))?|\b\w+_t\b|\b\w+\(\)|\b\w+\[\w+\]"
    r"|\b\w+<T>(?:\(\w*\))?|\bvoid \(\*\)\(void \*\)|\bvoid \*|\b__\w+__"
)
# For the declarations that have no comment of their own.
NOTES = {
    "pfo_value": "Everything about one slot. The functions below read its fields.",
    "pfo_dim": "The size of an array's axis. A negative axis counts from the end.",
    "pfo_stride": "The stride of an array's axis, in elements.",
    "PFO_IN": "Say that a slot of a `PFO_ELEMENTWISE_LOOP` is read, written, or both.",
    "PfoCopy": "The direction of a copy.",
    "PfoDeviceTable": "The functions of a device. `PFO_DEVICE` takes one of these tables.",
    "PFO_MAX_AXES": "The most axes of an array, and the most parameters and outputs of an op.",
    "PfoDType": "The dtype of an array: one of the constants in `PFO_DTYPES`.",
    "PfoKind": "What a `PfoValue` holds.",
    "PfoLaunch": "Launches an elementwise GPU kernel on one `PfoPiece`.",
    "PfoBadIndex": "A bad access, as a debug build reports it to the host.",
    "PfoCall": "One call of a kernel. The `pfo_` functions read it.",
    "PFO_RECORD_MAGIC": "The first field of every `PfoRecord`.",
    "PfoRecordKind": "What a `PfoRecord` declares.",
    "bit_cast": "Reinterprets a value's bits as another type of the same size, as C++20's does.",
    "Narrow": "The template behind the types below.",
    "float16": "The elements of arrays whose dtypes have these names.",
    "isnormal": "`std::isnormal` for these types.",
    "nextafter": "`std::nextafter` for these types.",
    "nexttoward": "`std::nexttoward` for these types.",
    "DTypeIs": "The base for a specialisation of `DTypeOf`, as in `DTypeIs<PFO_FLOAT16>`.",
}


def prose(comment: str) -> Iterator[str]:
    """Return a comment's paragraphs. Indented ones are code or tables, and keep their layout."""
    text = re.sub(r"(?m)^(?:/\*|//| \*(?!/)) ?| ?\*/$", "", comment).strip("\n")
    for is_indented, each in itertools.groupby(text.split("\n\n"), lambda p: p.startswith(" ")):
        paragraph = "\n\n".join(each)
        if is_indented:
            yield f"```text\n{textwrap.dedent(paragraph)}\n```"
        else:
            yield re.sub(CODE_IN_PROSE, lambda match: f"`{match[0].strip('`')}`", paragraph)


def without_bodies(code: str) -> str:
    """End each function at its parameters, and each class at its private part."""
    code = re.sub(r"(?s)\n+  private:\n.*(?=\n\};)", "", code)
    code = re.sub(r"(?s)#if [^\n]*\n(.*?)#else\n.*?#endif\n", r"\1", code)
    if "PFO_INLINE_ " in code:
        code = re.sub(r"PFO_PRINTF_\([^)]*\)\n|PFO_INLINE_ |(?<=,\n) {12}", "", code)
    code = re.sub(r"(using Iterator =)[^;]*;", r"\1 /* a random-access iterator */;", code)
    code = re.sub(r"(using \w+ =)\s[^;]*detail::[^;]*;", r"\1 /* a Narrow */;", code)
    while start := re.search(r"(\)(?: const)?)(?:\s+: [^{;]*)? \{", code):
        depth, end = 1, start.end()
        while depth:
            depth += {"{": 1, "}": -1}.get(code[end], 0)
            end += 1
        code = f"{code[: start.end(1)]};{code[end:]}"
    return code


def declared_name(code: str) -> str:
    code = re.sub(r"^template <.*?>\s", "", code)
    after_keyword = r"(?:#define|(?:typedef )?struct|enum|class|using) (\w+)"
    match = re.match(rf"{after_keyword}|.*?\(\*?(\w+)\)\(|.*?(\w+)\(", code, re.DOTALL)
    if not match:
        raise ValueError(f"cannot tell what this declares:\n{code}")
    return match[match.lastindex or 0]


def parts(text: str) -> Iterator[tuple[str, str]]:
    """Split a header into comments, declarations and the gaps between them."""
    private = r"(?ms)^namespace (detail|std) \{\n.*?^\}(?: // namespace \1|(?=\n\nusing))$"
    text = re.sub(private, "", text)
    text = re.sub(r"(?s)#if !defined\(PFO_DEBUG\)\n(.*?)#else\n.*?#endif\n", r"\1", text)
    text = re.sub(r"(?s)#ifdef PFO_DEBUG.*?#endif\n|PFO_(?:BEGIN|END)_ARRAYS_\n", "", text)
    kinds = {
        "comment": COMMENT,
        "gap": r"\n",
        "macro": r"#define (?:[^\n]*\\\n)*[^\n]*\n",
        "other": r"(?:#|(?:inline )?namespace |\} // |_[A-Z])(?:[^\n]*\\\n)*[^\n]*\n",
        "code": r"(?:(?:template <[^\n]*>|PFO_PRINTF_[^\n]*)\n)?[^\n]+\n"
        r"(?:(?:\n|#(?:if|else|endif)[^\n]*\n)* [^\n]*\n)*(?:(?:#endif\n)?\}(?! // )[^\n]*\n)?",
    }
    pattern = "|".join(f"(?P<{kind}>{each})" for kind, each in kinds.items())
    for match in re.finditer(pattern, text, re.DOTALL):
        yield match.lastgroup or "", match[0]


def macro_form(code: str) -> str:
    """A number's value is shown, and so is the table of dtypes."""
    if re.match(r"#define (PFO_DTYPES\b|\w+ \d)", code):
        return re.sub(r" +\\\n", " \\\n", code)
    return re.sub(r"(?s)(#define \w+(?:\([^)]*\))?).*", r"\1", code)


def header_section(path: Path, language: str) -> Iterator[str]:
    """Return the file's opening comment, then each group of declarations under a heading."""
    found = parts(path.read_text("utf-8") + "\n")
    yield from prose(next(found)[1])
    comment, seen = "", {"PFO_NO_DISPATCH"}  # a switch, which the page lists with the others
    group: dict[str, str] = {}
    for kind, text in found:
        if kind in ("comment", "gap"):
            if group:
                scope = "pfo::" if path.suffix == ".hpp" else ""
                names = [name if name.isupper() else scope + name for name in group]
                yield "### " + ", ".join(f"`{name}`" for name in names)
                yield "\n".join([f"```{language}", *group.values(), "```"])
                yield from prose(comment) if comment else [NOTES[next(iter(group))]]
            comment, group = text if kind == "comment" else "", {}
        elif kind != "other":
            code = macro_form(text) if kind == "macro" else without_bodies(text)
            name = declared_name(code)
            is_private = name.startswith(("PYFFIOPS_", "__")) or name.endswith("_")
            is_forward = code == f"typedef struct {name} {name};\n"
            if not is_private and not is_forward and name not in seen:
                seen.add(name)
                group[name] = code.rstrip()
