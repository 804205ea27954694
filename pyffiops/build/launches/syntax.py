"""Splits the text of launches into Python syntax trees, which are never evaluated."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pyffiops.dtypes import DTYPES
from pyffiops.errors import BuildError
from pyffiops.signature.model import MAX_BYTES

_STRING = r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_LAUNCH = r"(?s)((?:::)?[A-Za-z_][\w$]*(?:::\w+)*)\s*(?:<(.*?)>\s*)?<<<(.*?)>>>\s*\((.*)\)"
_POINTER = r"([A-Za-z_:][\w:<>, ]*\*)\s*"
_FLOAT = r"(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][-+]?\d+)?"
_WORDS = {"NULL": "None", "nullptr": "None", "true": "True", "false": "False", "dim3": ""}
_SIZES = {"char": 1, "short": 2, "int": 4, "unsigned": 4, "long long": 8, "size_t": 8}
_SIZES |= {"half": 2, "__half": 2, "__nv_bfloat16": 2, "float": 4, "double": 8}
_SIZES |= {"half2": 4, "float2": 8, "float4": 16}
_MEANINGS = {"dim": "shape({})[{}]", "size": "prod(shape({}))", "present": "({} is not None)"}
CAST = "_cast"
"""`(float *)x` becomes a call of this name, with the type as a string and then the array."""


class Launch(NamedTuple):
    text: str
    name: str
    template: list[str] | None
    """Its template arguments, as they were written."""
    configuration: list[ast.expr]
    arguments: list[ast.expr]
    keywords: dict[str, ast.expr]


def split(call: str) -> list[str]:
    parts = re.findall(rf"((?:{_STRING}|[^;])+)", call) if ";" in call else [(call, "")]
    return [text.strip() for text, _ in parts if text.strip()]


def parse(text: str, dtypes: Mapping[str, str]) -> Launch:
    """Read one launch. `dtypes` has those of the variables, for `sizeof`."""
    found = re.fullmatch(_LAUNCH, text) if len(text) <= MAX_BYTES else None
    if found is None:
        raise BuildError("a launch reads name<<<grid, block, shared_bytes>>>(arguments).")
    name, template, configuration, arguments = found.groups()
    sizes, call = _call(configuration, dtypes), _call(arguments, dtypes)
    if sizes.keywords or not 1 <= len(sizes.args) <= 3:
        raise BuildError(
            "between <<< and >>> stand the grid, the block and maybe the bytes of shared memory. "
            "Leave out the stream, which pyffiops adds."
        )
    keywords = {each.arg or "**": each.value for each in call.keywords}
    if len(keywords) < len(call.keywords):
        raise BuildError("an argument is given twice.")
    listed = None if template is None else template_arguments(template)
    return Launch(text, name.removeprefix("::"), listed, sizes.args, call.args, keywords)


def expression(text: str, dtypes: Mapping[str, str]) -> ast.expr:
    arguments = _call(text, dtypes).args
    if len(arguments) != 1:
        raise BuildError(f"{text!r} is not one expression.")
    return arguments[0]


def template_arguments(text: str) -> list[str]:
    """Split at the commas outside brackets. Within round ones, < and > compare."""
    parts, round_depth, angle_depth = [""], 0, 0
    for letter in text:
        round_depth += (letter in "([") - (letter in ")]")
        angle_depth += 0 if round_depth else (letter == "<") - (letter == ">")
        if letter == "," and not round_depth and not angle_depth:
            parts.append("")
        else:
            parts[-1] += letter
    return [" ".join(part.split()) for part in parts] if text.strip() else []


def _call(text: str, dtypes: Mapping[str, str]) -> ast.Call:
    try:
        call = ast.parse(f"f({_as_python(text, dtypes)})", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            return ast.Call(call.func, *_with_meanings(call))
        reason = "its brackets do not match"
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", "it cannot be read")
    raise BuildError(
        f"{reason} in ({text.strip()}). Sizes and arguments are written as in a signature: with "
        "`and`, `or`, `not` and `a if c else b`, and with no casts of numbers. Join launches "
        "by `;`."
    )


def _as_python(text: str, dtypes: Mapping[str, str]) -> str:
    def replace(hint: str, pattern: str, by: Callable[[re.Match[str]], object]) -> None:
        """Group 1 is a string, which stays. Looking for the hint saves compiling the pattern."""
        nonlocal text
        if hint in text:
            text = re.sub(f"{_STRING}|{pattern}", lambda found: found[1] or str(by(found)), text)

    replace("sizeof", r"\bsizeof\s*\(([^()]*)\)", lambda found: _size_of(found[2].strip(), dtypes))
    replace("*", rf"\(\s*{_POINTER}\)\s*(\w+)", lambda found: f"{CAST}({found[2]!r}, {found[3]})")
    replace("_cast", rf"\b\w+_cast\s*<\s*{_POINTER}>\s*\(", lambda found: f"{CAST}({found[2]!r}, ")
    replace("f", rf"(?<![\w.])({_FLOAT})f\b", lambda found: found[2])
    for word in _WORDS:
        replace(word, rf"\b({word})\b", lambda found: _WORDS[found[2]])
    return text


def _size_of(name: str, dtypes: Mapping[str, str]) -> int:
    if inner := re.fullmatch(r"pfo::Accumulator<\s*(\w+)\s*>", name):
        dtype = DTYPES.get(dtypes.get(inner[1], inner[1]))
        if dtype:
            return max(dtype.itemsize, 4) if dtype.is_inexact else dtype.itemsize
    dtype = DTYPES.get(dtypes.get(name, name.removeprefix("pfo::").removesuffix("_t")))
    if dtype is None and name not in _SIZES:
        raise BuildError(f"sizeof takes a dtype variable or a plain type, not {name}.")
    return dtype.itemsize if dtype else _SIZES[name]


class _Meanings(ast.NodeTransformer):
    """Says in a signature's own words what wrapped calls have functions for."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        form = _MEANINGS.get(getattr(node.func, "id", ""))
        if form is None or node.keywords or len(node.args) != form.count("{}"):
            return node
        return ast.parse(form.format(*map(ast.unparse, node.args)), mode="eval").body


def _with_meanings(call: ast.Call) -> tuple[list[ast.expr], list[ast.keyword]]:
    visit = _Meanings().visit
    return list(map(visit, call.args)), list(map(visit, call.keywords))
