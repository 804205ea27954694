"""The table of array kinds: which framework an object is of, and so who reads it.

A framework's `pyffiops/frameworks/NAME/arrays.py` is imported when its first object is seen. It may
define any of these:

| function                             | does                                                     |
|--------------------------------------|----------------------------------------------------------|
| `reader(type)`                       | names the C reader that takes a type, or gives None      |
| `view(array, subject, role, stream)` | gives a `View`, or None for the standard protocols       |
| `check_attribute(given, subject)`    | raises `Reroute` for a symbolic number                   |
| `is_out_of_memory(error, array)`     | judges an error in allocating like `array`               |
| `before_draw(op)`                    | hears of a `PFO_RANDOM` call, and may refuse it          |
| `before_host_draw(subject)`          | raises if its trace would keep this one draw for good    |
| `repeatable(subject, given, draw)`   | gives `draw()`, or its first result in a recomputation   |
| `before_autocast(op)`                | hears of a `PFO_AUTOCAST` call, and may raise `Reroute`  |
| `make_seed(given, array)`            | an `int64[1]` like `array`, of None, int or generator    |
| `draw_seed(subject, given, array)`   | the same, of any generator, if its transforms must know  |
| `seed_number(given, subject)`        | gives the 64 bits of its own kind of seed, or None       |
| `trace(op, args, kwargs)`            | takes a call that its compiler sees; or `NotImplemented` |
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pyffiops.core import native
from pyffiops.signature.model import MAX_AXES

if TYPE_CHECKING:
    from pyffiops.arrays.views import View

FRAMEWORKS = {name: name for name in ("cupy", "dask", "jax", "paddle", "torch")} | {"jaxlib": "jax"}
"""Each package whose types belong to a framework, with that framework's folder."""

IMMUTABLE = frozenset({"mlx", "pyarrow", "tensorflow"})
"""Packages whose arrays are values that may share memory, but do not say so through DLPack."""

TRACERS = ("torch",)
"""The frameworks whose compilers read Python's bytecode, and so never reach C."""

WATCHERS = ("cupy", "jax", "paddle", "torch")
"""The frameworks that hear of every draw once they are imported, whatever the call's arrays."""


def __getattr__(name: str) -> Any:
    """A compiler follows an attribute, where it can follow neither an import nor `sys.modules`."""
    if name != "imported_tracers":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = tuple(_arrays_of(each) for each in TRACERS if sys.modules.get(each) is not None)
    if len(found) == len(TRACERS):
        globals()[name] = found
    return found


@functools.cache
def _arrays_of(framework: str) -> Any:
    return importlib.import_module(f"pyffiops.frameworks.{framework}.arrays")


def packages_of(kind: type) -> list[str]:
    return [str(base.__module__).partition(".")[0] for base in kind.__mro__]


@functools.lru_cache(maxsize=256)
def framework_of(kind: Any) -> str | None:
    return next((FRAMEWORKS[name] for name in packages_of(kind) if name in FRAMEWORKS), None)


def hook(kind: Any, name: str) -> Any:
    """Return a function of the framework that a type belongs to, or one that returns None."""
    framework = framework_of(kind)
    return getattr(framework and _arrays_of(framework), name, lambda *_: None)


_hook = functools.lru_cache(maxsize=256)(hook)


def announce(kind: type, event: str, op: object) -> None:
    _hook(kind, event)(op)


def before_host_draw(subject: str) -> bool:
    """Let the watchers refuse or take over a draw. Return whether any of them is imported."""
    watchers = _watchers(len(sys.modules))
    for watcher in watchers:
        watcher(subject)
    return bool(watchers)


def draw_on_host(subject: str, generator: Any, draw: Callable[[], Any]) -> Any:
    """Return `draw()`, which the watchers may refuse, or replace to recompute a checkpoint."""
    before_host_draw(subject)
    for repeatable in _repeaters(len(sys.modules)):
        draw = functools.partial(repeatable, subject, generator, draw)
    return draw()


def before_random_call(op: Any) -> bool:
    watchers, subject = _watchers(len(sys.modules)), _result_of(op)
    for watcher in watchers:
        watcher(subject)
    return bool(watchers)


@functools.lru_cache(maxsize=1)
def _watchers(_modules: int) -> list[Any]:
    imported = [each for each in WATCHERS if sys.modules.get(each) is not None]
    return [_arrays_of(framework).before_host_draw for framework in imported]


@functools.lru_cache(maxsize=1)
def _repeaters(_modules: int) -> list[Any]:
    imported = [_arrays_of(each) for each in WATCHERS if sys.modules.get(each) is not None]
    return [arrays.repeatable for arrays in imported if hasattr(arrays, "repeatable")]


@functools.lru_cache(maxsize=256)
def _result_of(op: Any) -> str:
    return f"{op.full_name}(): its result"


def before_first_call() -> None:
    # Paddle's `to_static` translates all Python that runs, until its adapter has excluded ours.
    if sys.modules.get("paddle") is not None:
        importlib.import_module("pyffiops.frameworks.paddle.private")
    # torch's profiler also shows calls on other arrays. At exit, nothing can be imported.
    if hasattr(sys.modules.get("torch"), "profiler") and sys.meta_path:
        importlib.import_module("pyffiops.frameworks.torch.profiling")


def permuted(array: Any, axes: tuple[int, ...]) -> Any:
    """Reorder the axes of a new output. Autograd must not take it for a view of another."""
    if isinstance(array, native.DeviceArray):
        return array._permute(axes)
    return array.permute(axes).detach() if hasattr(array, "detach") else array.transpose(axes)


def reader_of(kind: type) -> str:
    """Name the kind in pyffiops/native/arrays/kinds.h that reads objects of a type."""
    if issubclass(kind, np.ndarray) and not (_is_masked(kind) or overrides_ufuncs(kind)):
        return "numpy"
    if issubclass(kind, native.DeviceArray):
        return "device_array"
    return hook(kind, "reader")(kind) or "foreign"


def _is_masked(kind: type) -> bool:
    return any(base.__name__ in ("MaskedArray", "MaskedNDArray") for base in kind.__mro__)


def overrides_ufuncs(kind: type) -> bool:
    """Whether a type is more than its memory, and says itself what an elementwise op does to it."""
    if getattr(kind, "__array_ufunc__", None) in (None, np.ndarray.__array_ufunc__):
        return False
    protocols = "__dlpack__", "__cuda_array_interface__", "__buffer__"
    return issubclass(kind, np.ndarray) or not any(hasattr(kind, name) for name in protocols)


def view(
    array: Any, prefix: str, label: str, role: str, stream: int | None, is_elementwise: int = 0
) -> View:
    """Describe an array whose role is `read`, `write` or `like`, or raise.

    `stream` is the call's, if that is settled.
    """
    subject, kind = prefix + label, type(array)
    if _is_masked(kind):
        raise TypeError(
            f"{subject} is a masked array, and a kernel would ignore its mask. "
            f"Choose what the masked elements hold: {label}.filled(value)."
        )
    if role == "write" and (packages := IMMUTABLE.intersection(packages_of(kind))):
        raise ValueError(
            f"{subject} is written, but arrays of {min(packages)} are immutable. "
            "Write to a NumPy array, or let the op allocate its output."
        )
    found: View | None = hook(kind, "view")(array, subject, role, stream)
    if found is None and is_elementwise and role == "read" and overrides_ufuncs(kind):
        raise native.Reroute("ufuncs", f"{subject} is a {kind.__name__}")
    if found is None:
        from pyffiops.arrays import protocols

        found = protocols.view(array, subject, role, stream)
    if len(found.shape) > MAX_AXES:
        raise ValueError(f"{subject} has {len(found.shape)} axes, and the limit is {MAX_AXES}.")
    return found
