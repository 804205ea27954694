"""All that is used of Numba's compiler beyond its API for extensions."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.core import caching, codegen, ir, lowering
from numba.np.ufunc import parallel
from numba.parfors import parfor_lowering

_WRAPPED = {
    "saving to the cache": (caching.Cache, "_save_overload"),
    "launching threads": (parallel, "build_gufunc_kernel"),
    "lowering a prange": (parfor_lowering, "_lower_parfor_parallel"),
}

for _owner, _name in _WRAPPED.values():
    if not hasattr(_owner, _name):
        raise ImportError(
            f"pyffiops cannot call ops in Numba {numba.__version__}, which has no "
            f"{_owner.__name__}.{_name}. Upgrade pyffiops, or install Numba 0.68."
        )


def wraps(step: str) -> Callable[[Callable[..., Any]], None]:
    """Put a function in the place of one of Numba's, which it gets as its first argument."""

    def install(wrapper: Callable[..., Any]) -> None:
        owner, name = _WRAPPED[step]
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(lambda *args: wrapper(original, *args)))

    return install


def global_names(library: Any) -> list[str]:
    """Name the variables of a code library, and of all that it calls. A GPU's counts as empty."""
    if not isinstance(library, codegen.CPUCodeLibrary):
        return []
    return [variable.name for variable in library._get_module_for_linking().global_variables]


def save_changed(
    save: Callable[..., None], cache: Any, *arguments: Any, change: Callable[[Any, Any], Any]
) -> None:
    """Have a cache store `change(function, payload)` in place of its payload."""
    reduce = cache._impl.reduce
    cache._impl.reduce = lambda data: change(cache._py_func, reduce(data))
    try:
        save(cache, *arguments)
    finally:
        del cache._impl.reduce


def _statement(builder: Any) -> tuple[Any, Any] | None:
    """Return what lowers the function that `builder` writes, and the statement that it is at."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_name == "lower_inst":
            lower = frame.f_locals.get("self")
            if isinstance(lower, lowering.Lower) and lower.builder is builder:
                return lower, frame.f_locals["inst"]
    return None


def location(builder: Any) -> tuple[str, str, int] | None:
    """Return the function, file and line that a traceback should show."""
    if not (found := _statement(builder)):
        return None
    lower, statement = found
    return lower.func_ir.func_id.func_name, statement.loc.filename, statement.loc.line or 0


def live_variables(builder: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the type and value of each variable that the function holds at this statement."""
    found = _statement(builder)
    if not found or found[0].func_ir.func_id.is_generator:  # whose state owns its variables
        return
    lower, statement = found
    typemap = lower.fndesc.typemap
    for name, slot in lower.varmap.items():  # a slot is zero while its variable is dead
        if name in typemap:
            yield typemap[name], builder.load(slot)
    in_registers = {}
    for earlier in lower._cur_ir_block.body:
        if earlier is statement:
            break
        if isinstance(earlier, ir.Assign) and earlier.target.name in lower._blk_local_varmap:
            in_registers[earlier.target.name] = lower._blk_local_varmap[earlier.target.name]
        elif isinstance(earlier, ir.Del):
            in_registers.pop(earlier.value, None)
    for name, value in in_registers.items():
        yield typemap[name], value
