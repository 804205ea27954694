"""Write docs/reference from the docstrings, the headers, the command's parser and libquant.

Run it after changing any of those, with pyffiops installed. A test fails while a page is stale.
"""

import argparse
import ast
import importlib
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

from reference_headers import header_section

import pyffiops
import pyffiops.cli

ROOT = Path(__file__).resolve().parents[1]

MODULES = ["pyffiops", "pyffiops.build", "pyffiops.testing", "pyffiops.quant"]
C_HEADERS = {
    "Declarations": "pyffiops.h",
    "Inside a kernel": "pyffiops/call.h",
    "Elementwise kernels": "pyffiops/elementwise.h",
    "Custom devices": "pyffiops/device.h",
    "Types and constants": "pyffiops/abi.h",
}
CPP_HEADERS = {
    "Declarations": "pyffiops.hpp",
    "Parameters of kernels": "pyffiops/views.hpp",
    "Arrays of a known rank": "pyffiops/view.hpp",
    "Floats of 16 and 8 bits": "pyffiops/floats.hpp",
    "Functions of those floats": "pyffiops/limits.hpp",
    "Other element types": "pyffiops/typed.hpp",
}
# Constants can have no docstring.
CONSTANTS = {
    "CUDA_HOME": "The folder of the CUDA toolkit that builds would use, or None if there is none.",
    "IS_WINDOWS": "Whether this is Windows.",
}
SWITCHES = """\
## Macros on the compiler's command line

| macro | meaning |
|---|---|
| `PFO_WITH_CUDA`, `PFO_WITH_ROCM` | pyffiops' builder defines these when it uses that toolkit |
| `PFO_DEBUG` | checks indices, as `debug=True` does; define it in all of a plugin's files or none |
| `PFO_NO_DISPATCH` | compiles elementwise loops once, and not for each instruction set |
| `PFO_UNALIGNED_MOVES` | tells the headers that MinGW has `-Wa,-muse-unaligned-vector-move` |
| `PFO_NO_RETAIN` | keeps declarations from the linker's removal without the `retain` attribute |"""
Function = ast.FunctionDef


def fenced(language: str, code: str) -> str:
    return f"```{language}\n{code}\n```"


def call_form(name: str, parameters: list[str], ending: str = "") -> str:
    """Return a declaration on one line if it fits, and otherwise with a line for each parameter."""
    line = f"{name}({', '.join(parameters)}){ending}"
    if len(line) <= 84:
        return line
    return "\n".join([f"{name}(", *(f"    {each}," for each in parameters), f"){ending}"])


def syntax_of(module: str) -> ast.Module:
    """Modules are read and not imported, since some need torch."""
    path = ROOT.joinpath(*module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(path.read_text("utf-8"))


def definition(module: str, name: str) -> ast.ClassDef | Function | ast.Module | None:
    """Follow imports to where a name is defined. A constant gives None."""
    tree = syntax_of(module)
    for node in reversed(tree.body):  # the last of several overloads has the docstring
        if isinstance(node, ast.ClassDef | Function) and node.name == name:
            return node
    for each in ast.walk(tree):
        if isinstance(each, ast.ImportFrom) and name in [alias.name for alias in each.names]:
            if each.module == module:
                return syntax_of(f"{module}.{name}")
            return definition(each.module or "", name)
    return None


def signature_of(name: str, function: Function, is_method: bool) -> str:
    """Defaults are shown and annotations are not, since those name private aliases."""
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    text = ast.unparse(function.args).replace("'", '"')  # ruff also formats the manual's code
    parameters = re.split(r", (?![^()]*\))", text)[is_method:]
    returns = ast.unparse(function.returns) if function.returns else "None"
    ending = "" if returns in ("None", "Any") else f" -> {returns}"
    return fenced("python", call_form(name, [each for each in parameters if each], ending))


def docstring_of(node: ast.ClassDef | Function | ast.Module, name: str) -> Iterator[str]:
    """Turn a docstring with Google's section headings into Markdown."""
    text = ast.get_docstring(node)
    if not text:
        raise ValueError(f"{name} is public, but has no docstring")
    for paragraph in text.split("\n\n"):
        title, _, rest = paragraph.partition(":\n")
        rest = textwrap.dedent(rest)
        if title == "Example":
            yield from ("Example:", fenced("python", rest))
        elif title in ("Args", "Attributes", "Raises"):
            yield "Arguments:" if title == "Args" else f"{title}:"
            yield re.sub(r"(?m)^(\S+): ", r"- `\1`: ", rest)
        elif paragraph.startswith(">>>"):
            yield fenced("pycon", paragraph)
        else:
            yield paragraph


def describe_class(name: str, node: ast.ClassDef) -> Iterator[str]:
    methods = {each.name: each for each in node.body if isinstance(each, Function)}
    bases = [ast.unparse(base) for base in node.bases]
    if any(base.endswith(("Error", "Exception")) for base in bases):
        yield fenced("python", f"class {node.name}({', '.join(bases)})")
    elif node.name not in ("Op", "Library") and (start := constructor(name, node)):
        yield signature_of(node.name, start, is_method=True)
    yield from docstring_of(node, name)
    for method in methods.values():
        # These two are the hooks of setuptools and torch.
        if method.name.startswith(("_", "finalize_options", "forward", "extra_repr")):
            continue
        full_name = f"{node.name}.{method.name}"
        yield f"#### `{full_name}`"
        if "property" not in map(ast.unparse, method.decorator_list):
            yield signature_of(method.name, method, is_method=True)
        yield from docstring_of(method, full_name)


def constructor(name: str, node: ast.ClassDef) -> Function | None:
    if name == "pyffiops.quant.Linear":
        base = definition("pyffiops.quant.layers", ast.unparse(node.bases[0]))
        assert isinstance(base, ast.ClassDef)
        node = base
    functions = (each for each in node.body if isinstance(each, Function))
    return next((each for each in functions if each.name == "__init__"), None)


def python_page() -> Iterator[str]:
    yield "# Python API"
    yield (
        "Every public name, with the text that `help()` shows. Build options are explained in\n"
        "[Building and packaging](../building.md#options)."
    )
    for module in MODULES:
        yield f"## `{module}`"
        yield from docstring_of(syntax_of(module), module)
        for name in sorted(importlib.import_module(module).__all__, key=str.lower):
            full_name, node = f"{module}.{name}", definition(module, name)
            yield f"### `{full_name}`"
            if node is None:
                yield CONSTANTS[name]
            elif isinstance(node, ast.ClassDef):
                yield from describe_class(full_name, node)
            elif module != "pyffiops" and name == "load_inline":
                yield "The same as [`pyffiops.load_inline`](#pyffiopsload_inline)."
            else:
                if isinstance(node, Function):
                    yield signature_of(name, node, is_method=False)
                yield from docstring_of(node, full_name)


def headers_page(title: str, opening: str, language: str, headers: dict[str, str]) -> Iterator[str]:
    yield from (f"# {title}", opening)
    for heading, header in headers.items():
        yield f"## {heading}"
        yield f"From [`{header}`](../../pyffiops/include/{header})."
        yield from header_section(ROOT / "pyffiops" / "include" / header, language)


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield (
        "`pyffiops COMMAND` and `python -m pyffiops COMMAND` are the same. `pyffiops --version`\n"
        "prints the release, and each command takes `--help`. The repository's own scripts are in\n"
        "[Contributing](../../CONTRIBUTING.md)."
    )
    for name, summary in pyffiops.cli._COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"pyffiops.cli.{name}").configure(parser)
        usage, rows = [f"pyffiops {name}"], []
        for action in parser._actions:
            if action.help == argparse.SUPPRESS:
                continue
            choices = [str(each) for each in action.choices or ()]
            value = str(action.metavar or action.dest.upper()) if action.nargs != 0 else ""
            value += "..." * (action.nargs in ("+", "*"))
            forms = [f"{flag} {value}".strip() for flag in action.option_strings] or [value]
            if action.required or not action.option_strings:
                usage.append(f"[{forms[0]}]" if action.nargs in ("?", "*") else forms[0])
            meaning = [plain((action.help or "") % vars(action))]
            meaning += [f"one of {listed(choices)}"] * bool(choices)
            rows.append(f"| {listed(forms)} | {'; '.join(filter(None, meaning))} |")
        usage += ["[OPTIONS]"] * any(a.option_strings and not a.required for a in parser._actions)
        yield f"## `pyffiops {name}`"
        yield f"{summary[0].upper()}{summary[1:]}."
        yield fenced("text", " ".join(usage))
        if rows:
            yield "\n".join(["| argument | meaning |", "|---|---|", *rows])


def listed(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def plain(text: str) -> str:
    """Keep Markdown from interpreting text that was not written for it, except for `code`."""
    return re.sub(r"`[^`]*`|[*<]", lambda m: {"*": r"\*", "<": "&lt;"}.get(m[0], m[0]), text)


def libquant_page() -> Iterator[str]:
    yield "# libquant's ops"
    yield (
        'The ops of `pyffiops.register("libquant.so")`. [Signatures](../signatures.md) explains\n'
        "the notation, and [libquant](../libquant.md) the formats and their arithmetic."
    )
    for op in pyffiops.describe("quant").ops.values():
        yield f"## `{op.name}`"
        declaration = f"{op.name}{op.signature}"
        # Break lines only between parameters, and before the outputs and the condition.
        pieces = re.split(r"(?<=,) (?=\w+: |\*,)| (?=-> |where )", declaration)
        lines = pieces[:1]
        for piece in pieces[1:]:
            if len(lines[-1]) + len(piece) < 84:
                lines[-1] += f" {piece}"
            else:
                lines.append(f"    {piece}")
        yield fenced("text", "\n".join(lines))
        yield plain(op.doc)
        bindings = {tuple(each.dtypes.items()) for each in op.kernels if each.device == "cpu"}
        dtypes = sorted(set(itertools.chain(*bindings)))
        facts = [
            f"`{variable}` may be {listed(dtype for _, dtype in group)}."
            for variable, group in itertools.groupby(dtypes, key=lambda pair: pair[0])
        ]
        facts += [f"Its gradient op is [`{op.gradient}`](#{op.gradient})."] * bool(op.gradient)
        facts += [f"Its tangent op is [`{op.tangent}`](#{op.tangent})."] * bool(op.tangent)
        yield "\n".join(facts)


def pages() -> dict[str, str]:
    """Return the text of each page, by its file's name."""
    parts: dict[str, Iterable[str]] = {
        "python.md": python_page(),
        "c.md": [
            *headers_page(
                "C API",
                "Every public name in the C headers, which C++ can use too. Names that end in `_`\n"
                "are private. [Writing ops](../writing-ops.md) shows them in use.",
                "c",
                C_HEADERS,
            ),
            SWITCHES,
        ],
        "cpp.md": headers_page(
            "C++ API",
            "What `<pyffiops.hpp>` adds to the [C API](c.md). `pfo::detail` is private.\n"
            "[Writing ops](../writing-ops.md) shows these in use.",
            "cpp",
            CPP_HEADERS,
        ),
        "commands.md": commands_page(),
        "libquant.md": libquant_page(),
    }
    notice = "<!-- Written by scripts/reference.py. Edit the source, and run that again. -->"
    return {name: "\n\n".join([*filter(None, each), notice]) + "\n" for name, each in parts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "docs" / "reference")
    folder = parser.parse_args().folder
    for name, page in pages().items():
        (folder / name).write_text(page, "utf-8")


if __name__ == "__main__":
    main()
