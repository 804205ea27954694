"""Draws seeds, and refuses a draw that a program or a backward pass would get wrong."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointPolicy

from pyffiops.arrays.views import CPU, CUDA, ROCM
from pyffiops.calling import seeds
from pyffiops.calling.op import Op
from pyffiops.core import native
from pyffiops.frameworks import replay
from pyffiops.frameworks.torch import PLAIN_TYPES, private

SEED_LIMIT = 2**63 - 1
_HAS_GPUS = bool(torch.version.cuda or torch.version.hip)


def make_seed(given: Any, like: Any) -> torch.Tensor | None:
    if not (given is None or isinstance(given, (int, torch.Generator))):
        return None
    if isinstance(like, torch.Tensor):
        return seed_on(like.device, given)
    kind, index = like.__dlpack_device__() if hasattr(like, "__dlpack_device__") else (CPU, 0)
    return seed_on(torch.device("cuda", index) if kind in (CUDA, ROCM) else "cpu", given)


def seed_on(device: torch.device | str, given: Any) -> torch.Tensor:
    """Return the seed for None, an int, a tensor or one of torch's generators."""
    if given is None:
        return torch.randint(0, SEED_LIMIT, (1,), dtype=torch.int64, device=device)
    if isinstance(given, torch.Generator):
        options: Any = {"generator": given, "dtype": torch.int64, "device": given.device}
        return torch.randint(0, SEED_LIMIT, (1,), **options).to(device)
    if not isinstance(given, torch.Tensor):
        return torch.full((1,), given, dtype=torch.int64, device=device)
    if not _is_one_integer(given):
        return given  # for the call to refuse
    if (given.ndim, given.dtype, given.device) == (1, torch.int64, torch.device(device)):
        return given
    return given.to(device, torch.int64).reshape(1)


def _is_one_integer(tensor: torch.Tensor) -> bool:
    is_other = tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool
    return tuple(tensor.shape) in ((), (1,)) and not is_other


def seed_number(given: Any, subject: str) -> int | None:
    if isinstance(given, torch.Generator):
        with private.without_transforms(), private.without_dispatch_modes():
            return int(seed_on("cpu", given))
    is_plain = type(given) in PLAIN_TYPES and not (given.is_meta or private.is_transformed(given))
    return seeds.as_number(given.item(), subject) if is_plain and _is_one_integer(given) else None


def draw_seed(subject: str, generator: Any, like: torch.Tensor) -> torch.Tensor:
    return draw(subject, generator, like.device)


def draw(subject: str, generator: Any, device: torch.device) -> torch.Tensor:
    """Return a seed from any library's generator, as `vmap` and checkpointing expect it."""
    is_own = isinstance(generator, torch.Generator)
    if is_own and private.is_recording() and not torch.compiler.is_compiling():
        return seed_on(device, generator)  # make_fx and jit.trace keep the generator
    if is_own and generator.device.type != "cpu" and _is_capturing():
        return seed_on(device, generator)  # torch advances it at each replay, or refuses it
    if private.is_recording():
        raise TypeError(
            f"{subject} would be drawn only once, while torch traces, since a program cannot hold "
            "this generator. Leave it out, or pass a tensor."
        )
    _refuse_capture(subject)
    seed = repeatable(subject, generator, functools.partial(_next, subject, generator))
    if not private.in_vmap():
        return seed_on(device, seed)
    # The stream of a generator that torch knows is what obeys vmap's `randomness=`.
    spread = seed_on(device, torch.Generator().manual_seed(int(seed)))
    return spread ^ int(seed)


def repeatable(subject: str, generator: Any, draw: Callable[[], Any]) -> Any:
    running, recomputed = private.checkpoints()
    backward_pass = None if recomputed is None else private.backward_pass_id()
    return replay.repeatable(subject, generator, draw, running, recomputed, backward_pass)


def _next(subject: str, generator: Any) -> int | torch.Tensor:
    if isinstance(generator, torch.Generator) and generator.device.type != "cpu":
        with private.without_transforms(), private.without_dispatch_modes():
            return seed_on(generator.device, generator)  # reading it would wait for the GPU
    return seeds.require_number(generator, subject)


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]


def before_host_draw(subject: str) -> None:
    may_record = private.dispatch_modes() or private.function_modes() or private.is_jit_tracing()
    if may_record and private.is_recording():
        raise native.Reroute("torch", f"{subject} is drawn while torch traces")
    if _HAS_GPUS:
        _refuse_capture(subject)


def _refuse_capture(subject: str) -> None:
    if _is_capturing():
        raise RuntimeError(
            f"{subject} would be drawn only once, and repeated at each replay of the CUDA graph. "
            "A graph draws anew only for a Seed that is left out, on torch's CUDA tensors."
        )


def before_draw(op: Op) -> None:
    if private.backward_pass_id() >= 0:
        replay.refuse_to_draw_again(op, private.RECOMPUTING_FUNCTIONS, private.BACKWARD_FUNCTIONS)


def always_save(library: Any, overload: Any) -> None:
    """Have compiled checkpointing save an operator's outputs, whatever its policy."""
    for mode in (private.CachingMode, private.CachedMode):
        torch.library.register_torch_dispatch(overload, mode, _under_saving_policy, lib=library)


def _under_saving_policy(mode: Any, *call: Any) -> Any:
    policy = mode.policy_fn
    if private.tracing_context() is not None:
        mode.policy_fn = lambda *args, **kwargs: CheckpointPolicy.MUST_SAVE
    try:
        return mode.__torch_dispatch__(*call)
    finally:
        mode.policy_fn = policy


def mark_saved() -> None:
    """The same for torch 2.10, which has by now marked the node that is being traced."""
    if "recompute" in torch.fx.traceback.current_meta:
        torch.fx.traceback.current_meta["recompute"] = CheckpointPolicy.MUST_SAVE


def leave_room_to_save(*, is_stateful: bool = False) -> None:
    """With a memory budget of exactly 0, torch recomputes even what must be saved.

    With any below 1, it may recompute an op from `Mut` arrays that have since been written.
    """
    if private.is_recording():
        notes = getattr(private.tracing_context(), "__dict__", {})
        least = max(1.0 if is_stateful else math.ulp(1.0), notes.get("pyffiops_budget", 0.0))
        notes["pyffiops_budget"] = least
        if private.compiler_options.activation_memory_budget < least:
            private.set_memory_budget(least)
