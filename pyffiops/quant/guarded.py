"""Tensors of packed bytes, which refuse to be overwritten with the result of arithmetic.

torch casts whatever is copied into a tensor. A moving average over `parameters()` or a
`state_dict` would thus turn the bytes into noise, without an error.
"""

from typing import Any

from torch import Tensor, nn
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

_DATA: Any = Tensor.data


def plain(tensor: Tensor) -> Tensor:
    """The same memory without the guard. Ops take a slower path for subclasses."""
    return Tensor.detach(tensor)


def guarded(tensor: Tensor) -> Tensor:
    """Guard a new alias of the bytes. torch's tracers and checkers accept only its own types."""
    if type(tensor) is Tensor and not is_in_torch_dispatch_mode():
        tensor.__class__ = Bytes
    return tensor


def _check(value: Any) -> None:
    if isinstance(value, Tensor) and value.is_floating_point():
        raise TypeError(
            f"a quantized layer's bytes cannot be averaged, or set from {value.dtype}. Leave out "
            "the tensors that are not floats, or first call quant.dequantize_."
        )


class Bytes(Tensor):
    """What `data`, `detach` and `state_dict` give. It is saved and copied as a plain tensor."""

    __torch_function__: Any = nn.Parameter.__torch_function__  # so that results are plain

    @property
    def data(self) -> Tensor:
        return guarded(_DATA.__get__(self))

    @data.setter
    def data(self, value: Tensor) -> None:
        _check(value)
        _DATA.__set__(self, value)

    def detach(self) -> Tensor:
        return guarded(plain(self))

    def copy_(self, other: Any, non_blocking: bool = False) -> Tensor:
        _check(other)
        return super().copy_(other, non_blocking)

    def __setitem__(self, index: Any, value: Any) -> None:
        _check(value)
        super().__setitem__(index, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return plain(self).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()


class BytesParameter(nn.Parameter, Bytes):
    """The bytes as a layer holds them."""

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        return super().__new__(cls, plain(data), requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return nn.Parameter(plain(self), False).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def _pass_as_parameters() -> None:
    """AOTInductor gives a model's real parameters to fake mode. In older torches, that refuses
    every subclass, even one that leaves all operators to torch.
    """
    is_foreign = getattr(fake_tensor, "_check_for_subclass_arg", None)
    if is_foreign and is_foreign(Tensor._make_subclass(BytesParameter, Tensor())):
        vars(fake_tensor)["_check_for_subclass_arg"] = lambda x: (
            not isinstance(x, BytesParameter) and is_foreign(x)
        )


_pass_as_parameters()
