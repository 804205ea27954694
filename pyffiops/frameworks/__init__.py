"""Ops as operators of torch, JAX and Paddle. None is imported before it is used."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from pyffiops.calling.op import Op
from pyffiops.loading.library import Library


def to_torch(source: Op | Library, namespace: str | None = None) -> Any:
    """Return an op as a `torch.library` operator, or a library as a module of such operators.

    A plain op already works on tensors, in autograd and in `torch.compile`. Use this where the
    operator itself is needed, as by `torch.library.opcheck`. Its schema, fake kernel and gradient
    all come from what the plugin declares.

    Args:
        source: An op or a library.
        namespace: Puts the operators in `torch.ops.<namespace>`, so that an exported program finds
            them under the same name after the plugin is rebuilt.
    """
    if namespace is None:
        return _convert("torch", source)
    if not (isinstance(namespace, str) and namespace.isascii() and namespace.isidentifier()):
        raise ValueError(f"namespace must be an ASCII identifier, not {namespace!r}.")
    return _convert("torch", source, namespace)


def to_jax(source: Op | Library) -> Any:
    """Return an op as a JAX function, or a library as a module of such functions.

    They run through XLA's FFI, eagerly and under `jit`, `grad` and `vmap`. A plain op takes JAX
    arrays too, but these return JAX arrays whatever they are given, and return the new value of
    each `Mut` array after the outputs.
    """
    return _convert("jax", source)


def to_paddle(source: Op | Library) -> Any:
    """Return an op as a function on Paddle's tensors, or a library as a module of such functions.

    They use Paddle's allocator, stream and autograd, and work in `paddle.jit.to_static`.
    """
    return _convert("paddle", source)


class _Converted(ModuleType):
    """A library's ops in one framework. It pickles as the library does."""

    def __init__(self, framework: str, library: Library, *options: Any) -> None:
        super().__init__(library.__name__, f"The ops of {library.__name__}, for {framework}.")
        self.__all__ = list(library.__description__.ops)
        self.__origin__ = globals()[f"to_{framework}"], (library, *options)
        convert = _adapter(framework).convert
        for name in self.__all__:
            op = getattr(library, name)  # one that cannot be used stays, and says why when called
            vars(self)[name] = op if op.description.refusal else convert(op, *options)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__origin__


_DISTRIBUTIONS = {"paddle": "paddlepaddle"}
_adapters: dict[str, Any] = {}
_modules: dict[tuple[Any, ...], _Converted] = {}


def _adapter(framework: str) -> Any:
    if framework not in _adapters:
        try:
            _adapters[framework] = importlib.import_module(f"{__name__}.{framework}.adapter")
        except ModuleNotFoundError as error:
            if error.name != framework:
                raise
            raise ModuleNotFoundError(
                f"to_{framework} needs {framework}, which is not installed: "
                f"pip install {_DISTRIBUTIONS.get(framework, framework)}",
                name=framework,
            ) from None
    return _adapters[framework]


def _convert(framework: str, source: object, *options: Any) -> Any:
    if isinstance(source, Op):
        return _adapter(framework).convert(source, *options)
    if not isinstance(source, Library):
        raise TypeError(
            f"to_{framework} takes an op or a library, not {type(source).__name__}. "
            "pyffiops.register returns a library."
        )
    key = framework, source, *options
    if key not in _modules:
        _modules[key] = _Converted(framework, source, *options)
    return _modules[key]
