"""The `weight` of a packed layer: a tensor that reads as the decoded matrix but stores nothing."""

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn, Protocol, Self

import torch
from torch import Tensor, nn

from pyffiops.frameworks.torch import private


class Source(Protocol):
    def floats(self) -> Tensor | None:
        """Return the layer's ordinary parameter, if it has been unpacked."""

    def decode(self) -> Tensor:
        """Return a temporary copy of the matrix."""

    def unpack(self) -> Tensor:
        """Turn the layer back into floats, and return its parameter."""


@dataclasses.dataclass(frozen=True)
class _View:
    """A call that returns a view of its first argument, or several of which `index` picks one."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    index: int | None = None

    def __call__(self, base: Tensor) -> Any:
        result = self.op(base, *self.args, **self.kwargs)
        return result if self.index is None else result[self.index]


class DecodedWeight(Tensor):
    """Each read decodes the matrix anew. A write, even through a view, unpacks the layer first."""

    _source: Source
    _device: torch.device
    _views: tuple[_View, ...] = ()
    _has_own_gradient = False

    @classmethod
    def of(cls, source: Source, shape: tuple[int, int], dtype: torch.dtype, device: Any) -> Any:
        # To torch's C++ it is a meta tensor, so that `dense.data = weight` raises. That takes the
        # storage without asking, and there is none.
        keys = private.key_set("AutocastCUDA" if device.type == "cuda" else "AutocastCPU")
        with torch.inference_mode(False):
            self = Tensor._make_wrapper_subclass(
                cls,
                shape,
                dtype=dtype,
                device=torch.device("meta"),
                dispatch_device=True,
                _extra_dispatch_keys=keys,
            )
        vars(self).update(_source=source, _device=device)
        vars(self)["_is_param"] = True  # which makes it an instance of nn.Parameter
        return self

    def whole_source(self) -> Source | None:
        """Return what it is decoded from, unless it is a view of that."""
        return None if self._views else self._source

    def _within(self, matrix: Tensor) -> Tensor:
        for view in self._views:
            matrix = view(matrix)
        return matrix

    def unpacked(self) -> Tensor:
        return self._within(self._source.unpack())

    def _if_unpacked(self) -> Tensor:
        return self if self._has_own_gradient or self._source.floats() is None else self.unpacked()

    def _read(self) -> Tensor:
        floats = self._source.floats()
        return self._within(self._source.decode() if floats is None else floats)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Autograd must see the real parameter, once there is one.
        args, kwargs = _map(cls._if_unpacked, (args, kwargs or {}))
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs)
        return result._if_unpacked() if isinstance(result, cls) else result

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if op is torch.ops.prim.device.default:
            return args[0]._device
        if op.is_view and isinstance(args[0], cls):
            # In inference mode, ops that only sometimes return a view arrive whole, such as `to`.
            if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                return result
            return args[0]._viewed(_View(op, _map(cls._read, args[1:]), kwargs))
        parameters = op._schema.arguments
        given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
        written = [given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write]
        if torch.Tag.inplace_view in op.tags and isinstance(args[0], cls):
            raise RuntimeError(f"{op} cannot reshape a quantized weight: call quant.dequantize_")
        _map(cls.unpacked, written)
        args, kwargs = _map(cls._read, (args, kwargs))
        return op(*args, **kwargs)

    def _viewed(self, view: _View) -> Any:
        """A view holds floats for `dense.data = weight.data` to take, but never reads them."""

        def wrap(floats: Tensor, view: _View) -> Tensor:
            wrapped = Tensor._make_subclass(DecodedWeight, floats)
            vars(wrapped).update(_source=self._source, _views=(*self._views, view))
            return wrapped

        with torch.inference_mode(False), torch.no_grad():  # or torch cannot record it as a view
            result = view(self._read())
            if isinstance(result, Tensor):
                return wrap(result, view)
            return [wrap(it, dataclasses.replace(view, index=i)) for i, it in enumerate(result)]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data":
            self.unpacked().data = _map(DecodedWeight._read, value).detach()
        elif name == "requires_grad":
            self.requires_grad_(value)
        else:
            super().__setattr__(name, value)

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        if self._views:  # as in nn.Parameter(layer.weight.T), which shares only the values
            self._has_own_gradient |= requires_grad
            with torch._C.DisableTorchFunctionSubclass():
                return super().requires_grad_(requires_grad)
        if not requires_grad and self._source.floats() is None:
            return self
        return self.unpacked().requires_grad_(requires_grad)

    def data_ptr(self) -> int:
        if self._source.floats() is None:
            raise NotImplementedError("a quantized weight has no floats in memory: clone() it")
        return self.unpacked().data_ptr()

    def numpy(self, *, force: bool = False) -> Any:
        array = self._read().numpy(force=force)
        array.flags.writeable = self._source.floats() is not None
        return array

    def tolist(self) -> Any:
        return self._read().tolist()

    def __dlpack__(self, **_: Any) -> NoReturn:
        raise BufferError("a quantized weight has no floats in memory: clone() it")

    def _copy(self) -> Any:
        copy = self._read().detach().clone()
        return nn.Parameter(copy, False) if isinstance(self, nn.Parameter) else copy

    def __deepcopy__(self, memo: Any) -> Any:
        return self._copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._copy().__reduce_ex__(protocol)

    def __format__(self, spec: str) -> str:
        return format(self._read(), spec)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._read())


def _map(function: Callable[[DecodedWeight], Tensor], values: Any) -> Any:
    return private.pytree.tree_map_only(DecodedWeight, function, values)


def _unpack_when_shared(module: nn.Module, name: str, parameter: Any) -> Any:
    """A dense module can share only a real parameter, or optimizers would see two."""
    is_whole = isinstance(parameter, DecodedWeight) and parameter.whole_source()
    return parameter.unpacked() if is_whole else None


nn.modules.module.register_module_parameter_registration_hook(_unpack_when_shared)

_VIEWS = {Tensor.__getitem__, Tensor.detach, Tensor.narrow, Tensor.select, Tensor.t, Tensor.view}
_IN_PLACE = [name for name in dir(Tensor) if name.endswith("_") and not name.startswith("_")]
_IN_PLACE += ["__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"]
_WRITES = {getattr(Tensor, name) for name in _IN_PLACE}


class TracedWeight(Tensor):
    """The decoded matrix under torch.compile, where a write would only change a temporary."""

    @classmethod
    def of(cls, matrix: Tensor) -> Self:
        return matrix.as_subclass(cls)

    @property
    def data(self) -> Tensor:  # type: ignore[override]
        return self.detach()

    @property
    def T(self) -> Tensor:  # type: ignore[override]
        return self.t()

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_ours = len(args) > 0 and isinstance(args[0], cls)
        if (is_ours and func in _WRITES) or isinstance(kwargs.get("out"), cls):
            raise RuntimeError("compiled code cannot change a quantized weight")
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs)
        return cls.of(result) if is_ours and func in _VIEWS else result
