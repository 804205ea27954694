"""A loaded plugin, as a module."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

from pyffiops.calling.op import Op
from pyffiops.loading.description import Description, OpDescription
from pyffiops.loading.image import Image


class Library(ModuleType):
    """A loaded plugin: a module whose attributes are its ops and classes.

    `pyffiops.register` and `pyffiops.load` make these. Its own data has names with double
    underscores, so that an op can be called anything: `__name__`, `__file__`, `__version__`,
    `__all__`, and `__description__`, which is what `pyffiops.describe` returns.
    """

    __module__ = "pyffiops"

    def __init__(self, description: Description, image: Image, code: dict[int, int]) -> None:
        super().__init__(description.name, f"The ops of the plugin {description.path}.")
        self.__file__ = description.path
        self.__version__ = description.version
        self.__all__ = [*description.ops, *description.classes]
        self.__description__ = description
        self.__image__ = image
        vars(self).update({name: Op(self, op, code) for name, op in description.ops.items()})
        if description.classes:
            vars(self).update({name: _class_of(self, name) for name in description.classes})

    def __repr__(self) -> str:
        return f"<pyffiops.Library {self.__name__!r} from {self.__file__!r}>"

    if TYPE_CHECKING:
        # Defining this for real would slow down finding every op.
        def __getattr__(self, name: str) -> Op: ...


def _class_of(library: Library, name: str) -> type:
    from pyffiops.calling.objects import make_class

    description = library.__description__
    methods = {
        key: getattr(library, key) for key, op in description.ops.items() if op.method_of == name
    }
    return make_class(description.name, name, description.classes[name].strings[0], methods)


def with_ops(library: Library, ops: list[OpDescription]) -> Library:
    """Return a copy of a library, in which these ops, which have no code, take their names."""
    described = dict(sorted({**library.__description__.ops, **{op.name: op for op in ops}}.items()))
    copy = Library(library.__description__.changed(ops=described), library.__image__, {})
    kept = (described.keys() | library.__description__.classes) - {op.name for op in ops}
    vars(copy).update({name: getattr(library, name) for name in kept})
    return copy
