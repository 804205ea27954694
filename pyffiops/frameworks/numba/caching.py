"""Keeps `cache=True` from loading code that was compiled for other ops.

Numba notices only changes to a function's own file. So an entry that calls ops records which ops
the function's globals led to, and counts as a miss unless they lead to the very same builds.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc

import pyffiops
from pyffiops.calling.op import Op
from pyffiops.frameworks.numba import private, symbols
from pyffiops.loading.library import Library

COMPILED_BY = (pyffiops.__version__, 1)
"""Raise the number with each change to what compiled code expects of pyffiops."""

_HOLD_NO_OPS = ("numba", "numpy", "scipy")
Found = Iterator[tuple[str, Op]]


class StaleEntry(OSError):
    """Numba takes an `OSError` in reading an entry for a miss, and compiles the function again."""


class _Deferred(NamedTuple):
    """Unpickles as the result of a call."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def _names(code: types.CodeType) -> list[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return sorted(set(code.co_names).union(*inner))


def _ops_in_scope(scope: Mapping[str, Any], names: list[str], path: str, seen: set[Any]) -> Found:
    if (id(scope), *names) not in seen:
        seen.add((id(scope), *names))
        for name in names:
            yield from _ops_in(scope.get(name), names, f"{path}.{name}", seen)


def _ops_in(value: Any, names: list[str], path: str, seen: set[Any]) -> Found:
    """Yield each op that code with these names can reach from a value, and the way to it."""
    if isinstance(value, Op):
        yield path, value
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _ops_in(item, names, f"{path}[{index}]", seen)
    elif isinstance(value, types.ModuleType):
        yield from _ops_in_scope(vars(value), names, path, seen)
    elif isinstance(value, (Dispatcher, DUFunc)):
        yield from _ops_in(getattr(value, "__wrapped__", None), names, path, seen)
    elif isinstance(value, types.FunctionType) and value not in seen:
        seen.add(value)
        if str(value.__module__).partition(".")[0] not in _HOLD_NO_OPS:
            own = _names(value.__code__)
            yield from _ops_in_scope(value.__globals__, own, path, seen)
            yield from _ops_in(tuple(map(_content, value.__closure__ or ())), own, path, seen)


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def check(compiled_by: Any, *record: Any) -> None:
    """Bind the ops that an entry calls, or raise. Entries name this function and the next."""
    if compiled_by != COMPILED_BY:
        raise StaleEntry
    keys, module, names, recorded = record
    scope = vars(sys.modules[module]) if module in sys.modules else {}
    reached = dict(_ops_in_scope(scope, names, "", set()))
    if {path: symbols.key_of(op) for path, op in reached.items()} != recorded:
        raise StaleEntry
    # Ops that came another way, as arguments do, must be of the newest plugin with their name.
    newest = [each for each in vars(pyffiops.ops).values() if isinstance(each, Library)]
    ops = list(reached.values())
    if not set(keys) <= set(recorded.values()):
        ops += [getattr(each, name) for each in newest for name in each.__description__.ops]
    known = {symbols.key_of(op): op for op in ops}
    if not set(keys) <= known.keys():
        raise StaleEntry
    for key in keys:
        symbols.bind(known[key])


def checked(_: None, payload: Any) -> Any:
    return payload


@private.wraps("saving to the cache")
def _save(save: Callable[..., None], cache: Any, signature: Any, data: Any) -> None:
    keys = symbols.keys_in(getattr(data, "library", data))
    if not keys:
        return save(cache, signature, data)

    def guard(function: types.FunctionType, payload: Any) -> Any:
        names = _names(function.__code__)
        reached = _ops_in_scope(function.__globals__, names, "", set())
        recorded = {path: symbols.key_of(op) for path, op in reached}
        record = COMPILED_BY, keys, function.__globals__.get("__name__"), names, recorded
        return _Deferred(checked, (_Deferred(check, record), payload))

    private.save_changed(save, cache, signature, data, change=guard)
