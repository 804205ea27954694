"""Keeps what a gradient op reads from changing, unseen, between a call and its backward pass."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from pyffiops.calling.objects import Object
from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.gradients import Derivative

_writes_by_gradients: weakref.WeakKeyDictionary[Object, int] = weakref.WeakKeyDictionary()
"""A gradient op may add to an object that the gradients of earlier calls have yet to use."""


def copy_overwritten(
    op: Op,
    gradient: Derivative,
    values: Values,
    may_overlap: Callable[[Any, Any], bool],
    copy: Callable[[Any], Any],
) -> Values:
    """Return the values, with a copy of each saved input that a `Mut` array may overwrite.

    Call it before autograd records the call, with a `copy` that autograd follows.
    """
    written = arguments.mutated(op, values).values()
    if not written:
        return values

    def keep(array: Any) -> Any:
        return copy(array) if any(may_overlap(array, other) for other in written) else array

    parameters = op.description.signature.parameters
    inputs = [p for p in parameters if gradient.keeps(p.name) and not arguments.is_mutable(p)]
    return values | arguments.map_arrays(inputs, values, keep)


def object_versions(op: Op, gradient: Derivative, values: Values) -> dict[str, int]:
    """Return the version that each saved object has after a call.

    Ask before the call: afterwards, another thread may already have written the object.
    """
    versions = {}
    for slot in gradient.saved:
        if slot.class_name and slot.name not in values:
            versions[slot.name] = 0  # the call makes it
        elif slot.class_name and isinstance(given := values[slot.name], Object):
            versions[slot.name] = version_of(given) + slot.mutable_object
    return versions


@contextlib.contextmanager
def objects_unchanged(
    op: Op, gradient: Derivative, saved: Values, versions: dict[str, int]
) -> Iterator[None]:
    """Surround a call of the gradient op, whose `saved` values go by the op's names."""
    objects = {name: saved[name] for name in versions if saved[name] is not None}

    def check() -> None:
        for name, each in objects.items():
            if version_of(each) != versions[name]:
                raise RuntimeError(
                    f"{op.full_name}(): its gradient needs {name}, which an op has changed since "
                    "the call. Change it after the backward pass, or use another object."
                )

    check()
    yield
    for parameter in gradient.op.description.signature.parameters:
        if parameter.mutable_object and (name := gradient.takes.get(parameter.name)) in objects:
            each = objects[name]
            _writes_by_gradients[each] = _writes_by_gradients.get(each, 0) + 1
    check()  # another thread may have come first


def version_of(given: Object) -> int:
    return given._version - _writes_by_gradients.get(given, 0)
