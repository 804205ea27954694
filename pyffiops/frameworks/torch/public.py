"""Asks torch's dispatcher what private names would tell sooner, in a torch that lacks them.

Each question is an operator that is true under some dispatch keys, the tensor's or the thread's.
"""

from __future__ import annotations

from typing import Any

import torch

from pyffiops.frameworks.torch.private import TRACING_KEYS

_library: Any = torch.library.Library("pyffiops", "FRAGMENT")  # type: ignore[no-untyped-call]


def _question(name: str, *keys: str) -> Any:
    _library.define(f"{name}(Tensor tensor) -> bool")
    _library.impl(name, lambda _: False, "CompositeExplicitAutograd")
    for key in keys:
        _library.impl(name, lambda _: True, key)
    for key in {"Autograd", "Negative", "Conjugate", "ZeroTensor"}.difference(keys):
        _library.impl(name, torch.library.fallthrough_kernel, key)
    return getattr(torch.ops.pyffiops, name).default


is_zero = _question("is_zero", "ZeroTensor")
_is_watched = _question(
    "is_watched", *TRACING_KEYS, "FuncTorchBatched", "FuncTorchGradWrapper", "Batched"
)


def is_watched(tensor: torch.Tensor) -> bool:
    """Whether a subclass, mode, tracer or transform must see each operator on this tensor."""
    handles_operators = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return handles_operators or _is_watched(tensor)
