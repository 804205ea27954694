"""An op as Python sees it. Calling one runs the C in pyffiops/native/call."""

from __future__ import annotations

import collections
import functools
import importlib
import sys
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, cast

from pyffiops.arrays import kinds
from pyffiops.calling import threads
from pyffiops.core import native
from pyffiops.devices import runtime

if TYPE_CHECKING:
    import inspect
    from collections.abc import Callable

    from pyffiops.loading.description import OpDescription
    from pyffiops.loading.library import Library

threads.configure()


class Op(native.Op):  # type: ignore[misc]
    """A plugin's op, which is called like a Python function. `help(op)` shows its signature.

    A call checks the arguments, picks the kernel for their device and dtypes, and allocates the
    outputs, which are the same kind of array as the first input. Several outputs come as a named
    tuple. Besides its own parameters, every op takes three keywords: `out=` (the arrays to write
    the outputs to), `stream=` (the GPU stream to run on) and `like=` (an array whose kind and
    device the outputs get).

    Attributes:
        library: The `Library` that it belongs to.
        description: Its entry in what `pyffiops.describe` returns.
    """

    __module__ = "pyffiops"
    _on_creation: ClassVar[Callable[[Op], None] | None] = None

    def __init__(self, library: Library, description: OpDescription, code: dict[int, int]) -> None:
        self.library, self.description, self._code = library, description, code
        self.__name__ = self.__qualname__ = description.name
        self.__module__ = library.__name__
        self.__doc__ = description.help_text
        self._identity = f"{id(self):x}"
        if "random" in description.traits:
            self._mark_random()
        if Op._on_creation:
            Op._on_creation(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the op. A plain call goes straight to C; only tracing compilers run this method."""
        for framework in kinds.imported_tracers:
            result = framework.trace(self, args, kwargs)
            if result is not NotImplemented:
                return result
        return native.Op.__call__(self, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<pyffiops.Op {self.full_name}>"

    def __get__(self, instance: object, owner: type | None = None) -> Op:
        """Being a descriptor makes `help` and `inspect` treat an op as a function."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.library, self.__name__)

    def __prepare_scriptable__(self) -> NoReturn:
        raise TypeError(
            f"torch.jit.script cannot compile the op {self.full_name}. Use torch.compile or "
            "torch.export, or have the script call pyffiops.to_torch(op).overloadpacket."
        )

    def __copy__(self) -> Op:
        return self

    def __deepcopy__(self, memo: object) -> Op:
        return self

    @property
    def full_name(self) -> str:
        """The library's name and the op's, as in `quant.quantize`."""
        return f"{self.library.__name__}.{self.__name__}"

    @property
    def __signature__(self) -> inspect.Signature:
        """This is all that TorchScript asks of an op that a script calls."""
        asker: Any = sys._getframe(1)
        while asker and asker.f_globals.get("__name__") == "inspect":
            asker = asker.f_back
        if asker and asker.f_globals.get("__name__") == "torch.jit.annotations":
            self.__prepare_scriptable__()
        return self._signature

    @property
    def _numba_type_(self) -> Any:
        return numba_type(self)

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        from pyffiops.calling.introspection import python_signature

        return python_signature(None if self.description.refusal else self.description.signature)

    @property
    def _result_type(self) -> type[Any]:
        """The named tuple in which several outputs are returned."""
        return result_type(tuple(output.name for output in self.description.signature.outputs))

    def _plan(self) -> tuple[int, object]:
        kinds.before_first_call()
        classes = {
            name: (getattr(self.library, name), record.offset)
            for name, record in self.library.__description__.classes.items()
        }
        several = len(self.description.signature.outputs) > 1
        result = self._result_type if several else None
        return _planner()(self.full_name, self.description, self._code, result, classes)

    def _shapes_on(self, device: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Check a call on host stand-ins as if they were on `device`; return the output shapes.

        An axis that the kernel sets is negative, and an output that is no array is None.
        """
        shapes: list[Any] = self._output_shapes(runtime.KINDS[device].type, *args, **kwargs)
        return shapes


def numba_type(value: object) -> Any:
    """Return the type of an op or an object in Numba, whose compiler asks for it."""
    if sys.modules.get("numba") is None:
        raise AttributeError("_numba_type_")
    return importlib.import_module("pyffiops.frameworks.numba.adapter").type_of(value)


@functools.cache
def _planner() -> Callable[..., tuple[int, object]]:
    """Kept, since nothing can be imported when a `__del__` makes an op's first call at exit."""
    from pyffiops.calling import plan

    return plan.make


@functools.cache
def result_type(fields: tuple[str, ...]) -> type[Any]:
    """Return a named tuple type that pickles, though no module holds it by name."""
    factory: Any = collections.namedtuple
    made = factory("Outputs", fields, module="pyffiops")
    made.__reduce__ = lambda outputs: (_restore_outputs, (fields, tuple(outputs)))
    return cast("type[Any]", made)


def _restore_outputs(fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    """Pickles name this function, so it keeps its name and place in every release."""
    return result_type(fields)(*values)


def reroute(op: Op, request: Exception, values: tuple[Any, ...], keywords: Any) -> Any:
    """Make a call again through the framework that one of its arrays asked for."""
    framework, reason = request.args
    if not keywords:
        return _take_over(framework)(reason, op, values, {})
    count = len(values) - len(keywords)
    kwargs = dict(zip(keywords, values[count:], strict=True))
    return _take_over(framework)(reason, op, values[:count], kwargs)


@functools.cache
def _take_over(framework: str) -> Any:
    """`take_over(reason, op, args, kwargs)`. A reason reads like "quant.f(): x requires grad"."""
    return importlib.import_module(f"pyffiops.frameworks.{framework}.adapter").take_over
