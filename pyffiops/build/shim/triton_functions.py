"""Recognises Triton's functions, and tells when what they would compile to has changed."""

from __future__ import annotations

import ast
import enum
import inspect
import os
import sys
from collections.abc import Iterator
from typing import Any

from pyffiops.build.cache.store import key_of
from pyffiops.errors import BuildError
from pyffiops.toolchains.discovery import program_stamp

_VARIABLES = ("TRITON_", "DISABLE_", "PTXAS_", "LLVM_", "NVPTX_")


def name_of(function: Any) -> str:
    """Return the name by which launches call it, or refuse what a plugin cannot hold."""
    kinds = {kind.__name__ for kind in type(function).__mro__}
    if kinds & {"Autotuner", "Heuristics"}:
        raise BuildError(
            "triton.autotune and triton.heuristics run Python on each call, which a plugin does "
            "not. Give the triton.jit function inside, which is their `.fn`, and put the choice in "
            "the launch, as in BLOCK=128 if N < 4096 else 1024."
        )
    if "InterpretedFunction" in kinds:
        raise BuildError("Triton's interpreter compiles nothing. Unset TRITON_INTERPRET.")
    if "JITFunction" not in kinds:
        raise TypeError(f"kernels takes a triton.jit function, not {type(function).__name__}.")
    if getattr(function, "is_gluon", bool)() or function.pre_run_hooks:
        raise BuildError(f"{function.__name__} is written in Gluon, or has hooks that run Python.")
    return str(function.__name__)


def fingerprint(function: Any) -> str:
    """Return a digest of a function, all that it refers to, and Triton.

    Triton's own `cache_key` is worked out once, so it misses a helper or a constant that is
    defined again. It also misses a constant that is reached through a module.
    """
    triton = sys.modules["triton"]
    settings = sorted(pair for pair in os.environ.items() if pair[0].startswith(_VARIABLES))
    compiler = triton.__version__, program_stamp(triton.__file__ or ""), settings
    return key_of(compiler, _described(function, []))


def _described(value: Any, seen: list[object]) -> object:
    if value is None or isinstance(value, (bool, int, float, str, bytes, enum.Enum)):
        return repr(value)
    if known := [place for place, each in enumerate(seen) if each is value]:
        return known[0]
    seen.append(value)
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, (tuple, list)):
        return [_described(each, seen) for each in value]
    if isinstance(value, type) and not value.__module__.startswith("triton"):
        return _described(
            {name: vars(value)[name] for name in vars(value) if name != "__dict__"}, seen
        )
    if not type(value).__module__.startswith("triton"):
        return _described(getattr(value, "hash_attrs", None), seen), type(value).__name__
    if type(value).__name__ == "constexpr":
        inner = value.value  # which may be of any class, such as a NumPy number or a dataclass
        has_fields = hasattr(inner, "__dict__") and not callable(inner)
        details = vars(inner) if has_fields else None if callable(inner) else repr(inner)
        return "constexpr", _described([inner, details], seen)
    if not hasattr(value, "src"):
        return repr(value)  # such as a dtype
    settings = ("debug", "noinline", "do_not_specialize", "do_not_specialize_on_alignment")
    parts = [value.src, *(getattr(value, name, None) for name in settings), *_referred_to(value)]
    parameters = value.signature.parameters.values()
    return _described([*parts, [(each.default, str(each.annotation)) for each in parameters]], seen)


def _referred_to(function: Any) -> Iterator[object]:
    scope = function.fn.__globals__ | dict(inspect.getclosurevars(function.fn).nonlocals)
    for node in ast.walk(ast.parse(function.src)):
        if isinstance(node, (ast.Name, ast.Attribute)):
            first, *attributes = ast.unparse(node).split(".")
            value = scope.get(first)
            for name in attributes:
                value = getattr(value, name, None) if value is not None else None
            yield getattr(value, "__name__", value) if inspect.isroutine(value) else value
