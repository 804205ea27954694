"""Opens stored programs: finds the op behind each name that `torch_schemas` has given."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from pyffiops.calling.op import Op, result_type
from pyffiops.errors import LoadError
from pyffiops.forking import setup_lock
from pyffiops.frameworks import torch_schemas
from pyffiops.frameworks.torch import private
from pyffiops.frameworks.torch_schemas import FUNCTIONAL, PREFIX, identifier
from pyffiops.loading import registry, search
from pyffiops.loading.library import Library
from pyffiops.signature import Signature, compatibility

_OWN_OPERATORS = {
    "require_disjoint": "aliasing",
    "require_disjoint_views": "aliasing",
    "exact_float": "precision",
    "last_derivative": "guards",
}
"""Those in `torch.ops.pyffiops` that a program may hold, each with the module that defines it."""


def namespaces(op: Op) -> Iterator[str]:
    """Yield the op's namespace, and then those to use if another build has taken it."""
    library = op.library
    if library.__image__.module:
        yield _by_calls(library, compatibility.key(op.description.signature))
    yield _by_content(library)
    yield f"{_by_content(library)}_exact"


def _find(namespace: str, name: str) -> Op | None:
    """Return the registered op behind a name in a stored program."""
    ops = [
        op for op in _usable_ops() if identifier(op.__name__) in (name, name.removesuffix("_op"))
    ]
    for op in ops:
        if namespace.removesuffix("_exact") == _by_content(op.library):
            return op
    for op in ops:
        library, signature = op.library, op.description.signature
        if library.__image__.module and any(
            namespace == _by_calls(library, key) for key in compatibility.earlier(signature)
        ):
            return op
        # Each build of a bundled plugin has its own hash, and takes every call that 0.1.0's did.
        by_any_hash = f"{PREFIX}{library.__name__}_[0-9a-f]{{16}}"
        if search.is_bundled(library.__image__.module) and re.fullmatch(by_any_hash, namespace):
            return op
    return None


def _usable_ops() -> list[Op]:
    ops = [
        getattr(it, name) for it in registry.loaded_libraries() for name in it.__description__.ops
    ]
    return [op for op in ops if not op.description.refusal]


def digest(library: Library) -> str:
    try:
        return library.__image__.digest[:16]
    except LoadError:  # an installed plugin that has since been replaced
        return f"{id(library):x}"


def _by_content(library: Library) -> str:
    return torch_schemas.by_content(library.__name__, digest(library))


def _by_calls(library: Library, key: str) -> str:
    return torch_schemas.by_calls(library.__name__, library.__image__.module or "", key)


def prepare(signature: Signature) -> None:
    """Define what a program may hold beside an op's operator. TorchScript would not ask for it."""
    if torch_schemas.may_overlap(signature):
        _define_own("require_disjoint")
    if any(output.kind == "float" for output in signature.outputs):
        _define_own("exact_float")
    if len(signature.outputs) > 1:
        _name_outputs(tuple(output.name for output in signature.outputs))


def _define_own(name: str) -> None:
    importlib.import_module(f"{__package__}.{_OWN_OPERATORS[name]}")


@functools.cache
def _name_outputs(fields: tuple[str, ...]) -> None:
    name = f"pyffiops.Outputs({','.join(fields)})"
    private.register_namedtuple(result_type(fields), serialized_type_name=name)


def install(define: Callable[[Op, str], None]) -> None:
    """Have `torch.ops` call `define(op, namespace)` for a name that a registered plugin has."""
    earlier_hook = vars(torch.ops).get("__getattr__")

    def find_operator(namespace: str, name: str) -> Any:
        if namespace != "pyffiops":
            with setup_lock:
                if op := _find(namespace, name.removesuffix(FUNCTIONAL)):
                    define(op, namespace)
        elif name in _OWN_OPERATORS:
            _define_own(name)
        raise AttributeError(name)  # torch then looks for itself

    def find_namespace(name: str) -> Any:
        if _is_ours(name):
            scope = vars(torch.ops).get(name) or type(torch.ops).__getattr__(torch.ops, name)
            vars(scope)["__getattr__"] = functools.partial(find_operator, name)
            return scope
        if earlier_hook:
            return earlier_hook(name)
        raise AttributeError(name)

    vars(torch.ops)["__getattr__"] = find_namespace  # a module asks this before its class
    for name in list(filter(_is_ours, vars(torch.ops))):
        find_namespace(name)


def _is_ours(namespace: str) -> bool:
    return namespace == "pyffiops" or namespace.startswith(PREFIX)
