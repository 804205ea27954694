"""Finds the linear layers whose weights a model's own code uses, rather than only calling them.

bitsandbytes and compressed-tensors leave raw codes in `layer.weight`, so a folder must keep such
layers in floats. The search goes by attribute names in the source, and errs towards keeping.
"""

import ast
import collections
import functools
import inspect
import sys
from typing import Any

from torch import nn

# These run on the empty model, or know about quantized weights.
_SET_UP = ("__init__", "_init_weights", "reset_parameters")


def read_layers(model: nn.Module) -> set[nn.Module]:
    found: set[nn.Module] = set()
    for owner in model.modules():
        uses = {use for kind in type(owner).__mro__ for use in _uses_by(kind)}
        for name, module in owner.named_modules(remove_duplicate=False) if uses else ():
            attribute = next((it for it in reversed(name.split(".")) if not it.isdigit()), "")
            if (attribute, "weight") in uses:
                found.add(module)
            if (attribute or "self", "parameters") in uses:  # next(module.parameters()).dtype
                first = next(module.named_parameters(), ("",))[0]
                found.add(module.get_submodule(first.rpartition(".")[0]))
    return found


def _uses_by(kind: type) -> set[tuple[str, str]]:
    if not kind.__module__.startswith("transformers.models."):
        return set()
    uses = _uses_in(kind.__module__)
    return uses[kind.__name__] | uses[""]


@functools.cache
def _uses_in(module: str) -> dict[str, set[tuple[str, str]]]:
    """Map each class, and "" for the functions, to pairs such as ("dt_proj", "weight")."""
    uses: dict[str, set[tuple[str, str]]] = collections.defaultdict(set)
    functions, helpers = [], set()
    for top in ast.parse(inspect.getsource(sys.modules[module])).body:
        owner, members = (top.name, top.body) if isinstance(top, ast.ClassDef) else ("", [top])
        for function in members:
            if isinstance(function, ast.FunctionDef) and not _sets_up(function.name):
                functions.append((owner, function))
                uses[owner] |= (found := _uses_within(function))
                parameters = {each.arg for each in function.args.args} - {"self"}
                if any((name, "weight") in found for name in parameters):
                    helpers.add(function.name)
    for owner, function in functions if helpers else ():
        uses[owner] |= {(name, "weight") for name in _passed_to(helpers, function)}
    return uses


def _passed_to(helpers: set[str], function: ast.FunctionDef) -> set[str]:
    """Return the attributes that a function hands to those that read an argument's weight."""
    nodes, names = list(ast.walk(function)), set()
    for call in nodes:
        if isinstance(call, ast.Call) and _names_of(call.func, []) & helpers:
            for argument in [*call.args, *(each.value for each in call.keywords)]:
                names |= _names_of(argument, nodes)
    return names


def _sets_up(name: str) -> bool:
    return name in _SET_UP or any(word in name for word in ("resize", "tie_", "weight_norm"))


def _uses_within(function: ast.FunctionDef) -> set[tuple[str, str]]:
    nodes: list[Any] = list(ast.walk(function))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    harmless = [node.value for node in attributes if node.attr == "device"]
    uses = set()
    for node in attributes:
        if node.attr == "weight" and node not in harmless:
            uses |= {(name, "weight") for name in _names_of(node.value, nodes)}
        elif node.attr == "dtype":
            for call in ast.walk(node.value):
                if isinstance(call, ast.Attribute) and call.attr == "parameters":
                    uses |= {(name, "parameters") for name in _names_of(call.value, nodes)}
    return uses


def _names_of(value: ast.expr, nodes: list[Any]) -> set[str]:
    """Return the attributes that an expression may stand for, through local variables too."""
    while isinstance(value, ast.Subscript):
        value = value.value
    if isinstance(value, ast.Attribute):
        return {value.attr}
    if not isinstance(value, ast.Name):
        return set()
    names = {value.id}
    for node in nodes:
        if isinstance(node, ast.Assign):
            target, source = node.targets[0], node.value
        elif isinstance(node, ast.For | ast.comprehension):
            target, source = node.target, node.iter
        else:
            continue
        if any(isinstance(it, ast.Name) and it.id == value.id for it in ast.walk(target)):
            names |= {it.attr for it in ast.walk(source) if isinstance(it, ast.Attribute)}
    return names
