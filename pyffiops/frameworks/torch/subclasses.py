"""Hands a plain op's call to a tensor subclass's `__torch_function__`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks.torch import overrides_functions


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
