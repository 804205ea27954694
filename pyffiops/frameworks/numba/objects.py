"""A plugin's objects in compiled code, which holds a reference to the Python object."""

from __future__ import annotations

from typing import Any

from numba import extending
from numba.core import cgutils, imputils, types

from pyffiops.calling.objects import Object
from pyffiops.frameworks.numba import symbols
from pyffiops.loading import registry
from pyffiops.loading.library import Library

_frozen: list[Object] = []
"""The objects that functions have as globals."""


class ObjectType(types.Type):  # type: ignore[misc]
    """The instances of one class of one build of a plugin."""

    def __init__(self, library: Library, name: str) -> None:
        self.library_key, self.class_name = symbols.library_key(library), name
        super().__init__(f"{library.__name__}.{name}")

    @property
    def key(self) -> tuple[str, str]:
        return self.library_key, self.class_name

    @property
    def mangling_args(self) -> tuple[str, tuple[str, str]]:
        return "PyffiopsObject", self.key

    @property
    def python_class(self) -> Any:
        libraries = (it for it in registry.loaded_libraries() if hasattr(it, self.class_name))
        found = next(it for it in libraries if symbols.library_key(it) == self.library_key)
        return getattr(found, self.class_name)


def type_of_class(kind: type) -> ObjectType:
    name = kind.__name__
    library = next(it for it in registry.loaded_libraries() if getattr(it, name, None) is kind)
    return ObjectType(library, name)


@extending.register_model(ObjectType)
class ObjectModel(extending.models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        members = [("meminfo", types.MemInfoPointer(types.voidptr)), ("object", types.pyobject)]
        super().__init__(manager, kind, members)


def _unbox(kind: ObjectType, python_object: Any, c: Any) -> Any:
    native = c.context.make_helper(c.builder, kind)
    native.object = python_object
    native.meminfo = c.pyapi.nrt_meminfo_new_from_pyobject(cgutils.voidptr_t(None), python_object)
    return extending.NativeValue(native._getvalue())


def _box(kind: ObjectType, value: Any, c: Any) -> Any:
    python_object = c.context.make_helper(c.builder, kind, value).object
    c.pyapi.incref(python_object)
    c.context.nrt.decref(c.builder, kind, value)
    return python_object


def _constant(context: Any, builder: Any, kind: ObjectType, value: Object) -> Any:
    _frozen.append(value)
    native = context.make_helper(builder, kind)
    native.object = context.add_dynamic_addr(builder, id(value), info=str(kind))
    return native._getvalue()


extending.unbox(ObjectType)(_unbox)
extending.box(ObjectType)(_box)
imputils.lower_constant(ObjectType)(_constant)
