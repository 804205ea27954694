"""The classes that plugins declare. pyffiops/native/call/objects.c holds their pointers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any, NoReturn, Self

from pyffiops.calling.op import numba_type
from pyffiops.core import native


class Object(native.Object):  # type: ignore[misc]
    """The base of the classes that plugins declare, such as an index or a plan.

    Ops make the objects, and an op whose first parameter is of a class is a method of that class.
    An object is destroyed by `close()`, at the end of a `with` block, or with its last reference,
    once the calls that use it are done. It can be neither pickled nor copied.

    Attributes:
        closed: Whether it has been closed. Giving an op a closed object is a `ValueError`.
    """

    __module__ = "pyffiops"
    __slots__ = ("__weakref__",)

    closed: bool
    _version: int

    def __new__(cls, *_: object, **__: object) -> Self:
        raise TypeError(f"a {cls.__name__} is made by an op that returns one.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"<{'closed ' * self.closed}{self.__module__}.{type(self).__name__} at {id(self):#x}>"
        )

    @property
    def _numba_type_(self) -> Any:
        return numba_type(self)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} holds a pointer, so it can be neither pickled nor copied. "
            "Make it again from its inputs."
        )


class _Method:
    """An op, bound to the object that it is found on."""

    def __init__(self, op: Callable[..., Any]) -> None:
        self.op, self.__doc__ = op, op.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self.op if instance is None else MethodType(self.op, instance)


def make_class(plugin: str, name: str, doc: str, ops: Mapping[str, Any]) -> type[Object]:
    """Return a class whose methods are `ops`, less those whose names every object has."""
    methods = {key: _Method(op) for key, op in ops.items() if not hasattr(Object, key)}
    return type(name, (Object,), {"__module__": plugin, "__doc__": doc, "__slots__": (), **methods})


def wrong_class(prefix: str, name: str, wanted: type, given: object) -> NoReturn:
    found = type(given)
    is_namesake = isinstance(given, Object) and found.__name__ == wanted.__name__
    actual = "one of another build or plugin" if is_namesake else found.__name__
    raise TypeError(
        f"{prefix}{name} must be a {wanted.__module__}.{wanted.__name__}, not {actual}."
    )
