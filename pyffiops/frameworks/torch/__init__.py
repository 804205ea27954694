"""Ops in torch. This file tells the kinds of call apart, so that what only some of them need, such
as writing or drawing, is imported on use."""

import sys
from collections.abc import Iterable
from typing import Any

import torch

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
"""A call is plain if its tensors are of no subclass, and nothing but autograd is watching."""


class RequiresGrad(str):
    """The reason for a call that only autograd must see: no mode or transform is active."""


class Unheard(str):
    """The reason for a call that began before checkpointing was watched, and must begin again."""


class Overridden(str):
    """The reason for a call that a subclass's `__torch_function__` must see."""


def is_ordinary(given: object) -> bool:
    """Whether it is a tensor whose operators run on its own memory, even if it is of a subclass."""
    return type(given) in PLAIN_TYPES or (
        isinstance(given, torch.Tensor)
        and type(given).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )


def overrides_functions(given: object) -> bool:
    """False inside the subclass's own `__torch_function__`, once that has passed the call on."""
    return (
        type(given) not in PLAIN_TYPES
        and isinstance(given, torch.Tensor)
        and torch.overrides.has_torch_function_unary(given)
    )


def autocast_is_on() -> bool:
    return torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")


def dtensor_type() -> Any:
    """Return `DTensor`, or None if the program has not imported it, which takes a second."""
    return getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)


def has_dtensor(arguments: Iterable[Any]) -> bool:
    """Whether a call is on DTensors. Under `torch.func`, that waits until all are unwrapped."""
    if (kind := dtensor_type()) is None:
        return False
    for given in arguments:
        for item in given if isinstance(given, (list, tuple)) else (given,):
            if isinstance(item, kind) or (isinstance(item, list) and has_dtensor(item)):
                from pyffiops.frameworks.torch import private

                return not private.transforms_are_active()
    return False


def exports_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()
