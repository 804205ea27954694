"""Runs tree-sitter, and returns its tree as plain values.

Importing tree-sitter would turn the GIL on for good. So without a GIL, this file runs as a script.
"""

from __future__ import annotations

import functools
import importlib
import os
import pickle
import subprocess
import sys
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import tree_sitter

Tree: TypeAlias = "tuple[str, str, int, int, list[Tree]]"
"""A node's kind, its field in its parent, its start and end, and its children."""


def parse(text: str, language: str) -> tuple[Tree, int | None]:
    """Return the tree of ASCII text in "c" or "cpp", and the position of its first error."""
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        return _parse_here(text, language)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-W", "ignore", __file__, language]
    output = subprocess.check_output(command, input=text.encode("ascii"), env=environment)
    found: tuple[Tree, int | None] = pickle.loads(output)
    return found


@functools.cache
def _language(name: str) -> tree_sitter.Language:
    import tree_sitter

    return tree_sitter.Language(importlib.import_module(f"tree_sitter_{name}").language())


def _parse_here(text: str, language: str) -> tuple[Tree, int | None]:
    import tree_sitter

    root = tree_sitter.Parser(_language(language)).parse(text.encode("ascii")).root_node
    return _plain(root, ""), _first_error(root) if root.has_error else None


def _plain(node: tree_sitter.Node, field: str) -> Tree:
    fields = [node.field_name_for_child(index) or "" for index in range(node.child_count)]
    children = [
        _plain(child, name)
        for child, name in zip(node.children, fields, strict=True)
        if (child.is_named or name == "operator") and not child.is_missing
    ]
    return node.type, field, node.start_byte, node.end_byte, children


def _first_error(node: tree_sitter.Node) -> int:
    if node.is_missing:
        return node.start_byte - 1
    inner = next((child for child in node.children if child.has_error), None)
    return node.start_byte if inner is None else _first_error(inner)


if __name__ == "__main__":
    pickle.dump(_parse_here(sys.stdin.buffer.read().decode(), sys.argv[1]), sys.stdout.buffer)
