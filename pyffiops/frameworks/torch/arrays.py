"""Decides what a call does with a torch tensor, through torch's Python API.

This is imported only once a tensor has been given, so torch is already loaded.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from pyffiops.arrays import kinds
from pyffiops.arrays.dtype_names import name_of
from pyffiops.arrays.views import CPU, CUDA, HAS_STREAM, ROCM, View
from pyffiops.calling import seeds
from pyffiops.calling.op import reroute
from pyffiops.core import native
from pyffiops.dtypes import DTYPES, NAMES_BY_CODE
from pyffiops.frameworks.torch import (
    PLAIN_TYPES,
    Overridden,
    RequiresGrad,
    Unheard,
    autocast_is_on,
    overrides_functions,
    private,
    probe,
    profiling,  # noqa: F401
    watching,
)

forward_ad: Any = torch.autograd.forward_ad
_GPU = ROCM if torch.version.hip else CUDA
_RANDOM_HOOKS = {
    "before_draw",
    "before_host_draw",
    "draw_seed",
    "make_seed",
    "repeatable",
    "seed_number",
}


def __getattr__(name: str) -> Any:
    if name not in _RANDOM_HOOKS:
        raise AttributeError(name)
    from pyffiops.frameworks.torch import randomness

    return globals().setdefault(name, getattr(randomness, name))


def reader(kind: type) -> str | None:
    return "torch" if kind in PLAIN_TYPES and probe.connect() else None


def check_attribute(given: object, subject: str) -> None:
    if isinstance(given, (torch.SymInt, torch.SymFloat, torch.SymBool, torch.fx.Proxy)):
        raise native.Reroute("torch", f"{subject} is symbolic")


def before_autocast(op: Any) -> None:
    if autocast_is_on() and not hasattr(op, "otherwise"):  # or the dispatcher has had its turn
        raise native.Reroute("torch", f"{op.full_name}(): autocast is on")


def trace(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        return NotImplemented
    from pyffiops.frameworks.torch import tracing

    return tracing.call(op, args, kwargs)


def view(tensor: Any, subject: str, role: str, stream: int | None) -> View | None:
    """Describe a tensor, hand the call over to torch, or refuse it."""
    if isinstance(tensor, torch.fx.Proxy):
        raise native.Reroute("torch", f"{subject} is being traced")
    if not isinstance(tensor, torch.Tensor):
        return None
    _refuse_other_layouts(tensor, subject)
    if reason := _needs_operator(tensor):
        raise native.Reroute("torch", f"{subject} {reason}")
    if watching.missed_calls and watching.missed_calls.pop():
        raise native.Reroute("torch", Unheard())
    if overrides_functions(tensor):
        raise native.Reroute("torch", Overridden(f"{subject} is a {type(tensor).__name__}"))
    if role != "like":
        _consult_autograd(tensor, subject, role)
    if tensor.device.type not in ("cpu", "cuda"):
        raise TypeError(f"{subject} is on {tensor.device}, but kernels run on cpu, cuda and rocm.")
    name = name_of(tensor.dtype)
    if name is None:
        raise TypeError(f"{subject} has the dtype {tensor.dtype}, which no kernel can take.")
    is_lazy = tensor.is_neg() or tensor.is_conj() or _is_zero(tensor)
    if is_lazy and role == "write":
        raise ValueError(
            f"{subject} is written, but is a lazy negated, conjugated or zero view. "
            "Write to a plain tensor."
        )
    # On ROCm only torch can copy a strided array. Then no state may count as plain.
    is_rocm = tensor.is_cuda and _GPU == ROCM
    if role == "read" and (is_lazy or (is_rocm and not tensor.is_contiguous())):
        tensor = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
    _check_storage(tensor, subject)
    if not (is_lazy or is_rocm) and reader(type(tensor)):
        native.remember_plain_tensor(tensor, not tensor.is_inference())
    on_gpu = tensor.is_cuda
    return View(
        tensor.data_ptr(),
        tuple(tensor.shape),
        tuple(stride * tensor.element_size() for stride in tensor.stride()),
        DTYPES[name].code,
        _GPU if on_gpu else CPU,
        tensor.device.index if on_gpu else 0,
        "torch",
        HAS_STREAM if on_gpu else 0,
        torch.cuda.current_stream(tensor.device).cuda_stream if on_gpu else 0,
        tensor,
        torch.autograd.graph.increment_version,
    )


def _refuse_other_layouts(tensor: torch.Tensor, subject: str) -> None:
    if type(tensor).__name__ == "MaskedTensor":
        raise TypeError(f"{subject} is a masked tensor, and a kernel would ignore its mask.")
    if tensor.is_nested:
        raise TypeError(f"{subject} is a nested tensor. Pad it, or pass its items one by one.")
    if tensor.layout != torch.strided:
        raise TypeError(
            f"{subject} is a sparse or opaque tensor ({tensor.layout}). Convert it: .to_dense()."
        )
    if tensor.is_quantized:
        raise TypeError(f"{subject} is a quantized tensor. Pass .int_repr() or .dequantize().")


def _needs_operator(tensor: torch.Tensor) -> str | None:
    """Say why torch must see this call, where its memory is not the whole of the tensor."""
    if tensor.is_meta:
        return "is a meta tensor"
    try:
        if private.keys_of(tensor).has(private.DispatchKey.Python):
            return f"is a {type(tensor).__name__}, which handles its own operators"
        if private.is_transformed(tensor) or private.is_functional(tensor):
            return "is inside a torch.func transform"
        if private.is_legacy_batched(tensor):
            return "is batched"
        is_traced = private.included_keys().raw_repr() & private.tracing_keys()
    except ImportError:
        from pyffiops.frameworks.torch import public

        is_traced = public.is_watched(tensor)
    return "is being traced" if is_traced else None


def _is_zero(tensor: torch.Tensor) -> Any:
    try:
        return private.is_zero(tensor)
    except ImportError:
        from pyffiops.frameworks.torch import public

        return public.is_zero(tensor)


def _has_tangent(tensor: torch.Tensor) -> bool:
    with contextlib.suppress(ImportError):  # below autograd, which has seen to it, asking fails
        if private.excluded_keys().has(private.DispatchKey.AutogradFunctionality):
            return False
    return forward_ad.unpack_dual(tensor).tangent is not None


def _consult_autograd(tensor: torch.Tensor, subject: str, role: str) -> None:
    if private.in_forward_mode() and _has_tangent(tensor):
        if role == "write":
            raise TypeError(
                f"{subject} is written, but has a tangent, and forward mode cannot follow that. "
                "Pass a detached tensor."
            )
        raise native.Reroute("torch", RequiresGrad(f"{subject} has a tangent"))
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return
    if role == "write" and not _written().is_marked(tensor):
        raise TypeError(
            f"{subject} is written, but requires grad, and autograd cannot follow that. "
            "Make the call under torch.no_grad(), or pass a detached tensor."
        )
    raise native.Reroute("torch", RequiresGrad(f"{subject} requires grad"))


@functools.cache
def _written() -> Any:
    from pyffiops.frameworks.torch import written

    return written


def _check_storage(tensor: torch.Tensor, subject: str) -> None:
    if tensor.numel() and not _is_zero(tensor) and tensor.untyped_storage().nbytes() == 0:
        raise ValueError(f"{subject} has elements, but its storage has been freed.")


def is_out_of_memory(error: BaseException, like: torch.Tensor) -> bool:
    """The host's allocator raises a bare `RuntimeError`, and a GPU's a class of its own."""
    return isinstance(error, torch.OutOfMemoryError) or (
        type(error) is RuntimeError and like.is_cpu
    )


def allocator(device: int, index: int, code: int) -> Callable[..., torch.Tensor]:
    name = NAMES_BY_CODE[code]
    if not hasattr(torch, name):
        raise TypeError(f"torch has no {name}.")
    place = torch.device("cpu") if device == CPU else torch.device("cuda", index)
    # A bound method has no keywords to parse, which makes it quicker than torch.empty.
    return torch.empty(0, dtype=getattr(torch, name), device=place).new_empty


# C calls these, also where a compiled function has left its graph to make a plain call.
private.hide_from_dynamo(reroute, seeds.as_array, allocator, kinds.permuted, kinds.reader_of)
private.hide_from_dynamo(kinds.view, kinds.announce, kinds.before_random_call)
