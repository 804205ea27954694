"""Tells tensor subclasses apart, and hands a plain op's call to their `__torch_function__`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks.torch import PLAIN_TYPES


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


def among(given: Iterable[Any]) -> Iterator[torch.Tensor]:
    for it in given:
        if isinstance(it, (list, tuple)):
            yield from among(it)
        elif overrides_functions(it):
            yield it


def call(
    op: Op, tensors: tuple[torch.Tensor, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    has_several = len(op.description.signature.outputs) > 1
    function = _with_plain_tuple(op) if has_several else op
    result = torch.overrides.handle_torch_function(function, tensors, *args, **kwargs)
    return op._result_type(*result) if has_several and isinstance(result, (list, tuple)) else result


@functools.cache
def _with_plain_tuple(op: Op) -> Callable[..., tuple[Any, ...]]:
    """torch's default `__torch_function__` cannot rebuild a named tuple."""
    return functools.wraps(op, updated=())(lambda *args, **kwargs: tuple(op(*args, **kwargs)))
