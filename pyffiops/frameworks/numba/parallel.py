"""Carries an op's failure out of `prange` and parallel ufuncs.

Numba drops an exception that is raised on one of its worker threads, and returns as if all had gone
well. So each part of a loop that calls ops reports to the thread that launched it, which raises.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from pyffiops.frameworks.numba import failures, private, symbols

_SIZES = cgutils.intp_t.as_pointer()
_LOOP = ir.FunctionType(
    ir.VoidType(), [cgutils.voidptr_t.as_pointer(), _SIZES, _SIZES, cgutils.voidptr_t]
)
"""NumPy's inner loop: arguments, sizes, steps, and a pointer that Numba only hands on."""

_built = 0
"""How many loops that call ops have been built. Numba compiles on one thread at a time."""


def _around(context: Any, loop: Any, runner: str, *, raises: bool) -> Any:
    """Return a loop that has one of the core's functions run `loop`."""
    library = context.codegen().create_library(runner)
    module = library.create_ir_module(runner)
    function = ir.Function(module, _LOOP, f"{loop.name}.{runner}")
    builder = ir.IRBuilder(function.append_basic_block())
    inner = ir.Function(module, _LOOP, loop.name)
    has_failed = symbols.call_core(builder, runner, inner, *function.args)
    if raises:
        with builder.if_then(has_failed, likely=False):
            python = context.get_python_api(builder)
            gil = python.gil_ensure()
            python.err_clear()
            python.raise_object(python.unserialize(python.serialize_object(failures.Failure)))
            python.gil_release(gil)
    builder.ret_void()
    library.add_ir_module(module)
    library.add_linking_library(loop.library)
    return loop._replace(library=library, name=function.name)


@private.wraps("launching threads")
def _launch(build: Callable[..., Any], library: Any, context: Any, loop: Any, *rest: Any) -> Any:
    if not symbols.keys_in(loop.library):
        return build(library, context, loop, *rest)
    global _built
    _built += 1
    part = _around(context, loop, "run_part", raises=False)
    return _around(context, build(library, context, part, *rest), "run_parts", raises=True)


@private.wraps("lowering a prange")
def _lower(lower: Callable[..., Any], lowerer: Any, loop: Any) -> None:
    before = _built
    lower(lowerer, loop)
    if _built == before:
        return
    context, builder = lowerer.context, lowerer.builder
    with builder.if_then(symbols.call_core(builder, "has_raised"), likely=False):
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        python.err_clear()  # it is raised again, in the way that a `try` can catch
        python.gil_release(gil)
        failures.raise_in(context, builder)
