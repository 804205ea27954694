"""The names by which compiled code reaches ops and the core.

Compiled code holds no address, so Numba can cache it. An op's key comes from its plugin's content,
so no other build of the plugin ever answers to it.
"""

from __future__ import annotations

import functools
import hashlib
import uuid
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils

from pyffiops.calling.op import Op
from pyffiops.core import ffi, lib
from pyffiops.errors import LoadError
from pyffiops.frameworks.numba import private
from pyffiops.loading import registry
from pyffiops.loading.library import Library

_PREFIX = "pyffiops_op_"
_FUNCTIONS = ("call", "call_on_numbers", "run_part", "run_parts", "has_raised")
_ops: dict[str, Op] = {}
_plans: dict[int, Op] = {}

for _name in _FUNCTIONS:
    _address = ffi.cast("uintptr_t", ffi.addressof(lib, f"pfo_numba_{_name}"))
    binding.add_symbol(f"pfo_numba_{_name}", int(_address))


def _digest(library: Library) -> str:
    try:
        return library.__image__.digest
    except LoadError:  # an installed plugin that has since been replaced
        return uuid.uuid4().hex


@functools.cache
def library_key(library: Library) -> str:
    """Copies of one file have their own globals and classes, so they are numbered."""
    digest = _digest(library)
    namesakes = [it for it in registry.loaded_libraries() if it.__name__ == library.__name__]
    copies = [it.__image__ for it in namesakes if _digest(it) == digest]
    return f"{digest}.{copies.index(library.__image__) if library.__image__ in copies else 0}"


def key_of(op: Op) -> str:
    text = f"{library_key(op.library)} {op.__name__} {op.description.signature_text}"
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def bind(op: Op) -> str:
    """Make an op's plan known to the linker for good, and return its key."""
    key = key_of(op)
    if key not in _ops:
        plan = op._lasting_plan()
        binding.add_symbol(_PREFIX + key, plan)
        _ops[key] = _plans[plan] = op
    return key


def op_with_key(key: str) -> Op:
    return _ops[key]


def op_with_plan(address: int) -> Op:
    return _plans[address]


def plan_in(builder: Any, key: str) -> Any:
    """Return the address of an op's plan, as a value in the function that is being built."""
    module, name = builder.module, _PREFIX + key
    return module.globals.get(name) or ir.GlobalVariable(module, ir.IntType(8), name)


def call_core(builder: Any, name: str, *arguments: Any) -> Any:
    """Call a function of pyffiops/native/numba/host.h, and return whether it gave nonzero."""
    signature = ir.FunctionType(cgutils.int32_t, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"pfo_numba_{name}")
    return cgutils.is_not_null(builder, builder.call(function, arguments))


def keys_in(library: Any) -> list[str]:
    """Return the keys of the ops that one of Numba's code libraries calls."""
    names = private.global_names(library)
    return sorted(name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX))
