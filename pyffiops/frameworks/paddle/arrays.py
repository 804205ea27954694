"""Decides what a call does with a Paddle tensor, and allocates the outputs of `to_paddle`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from pyffiops.arrays import kinds, protocols
from pyffiops.arrays.views import View
from pyffiops.calling import seeds
from pyffiops.dtypes import NAMES_BY_CODE
from pyffiops.frameworks import replay
from pyffiops.frameworks.paddle import private

_HAS_GPUS = paddle.is_compiled_with_cuda() or paddle.is_compiled_with_rocm()


class Placement(paddle.Tensor):  # type: ignore[misc]
    """Given as `like=`, it has Paddle allocate the outputs, on its device."""


def reader(kind: type) -> str | None:
    if not (issubclass(kind, paddle.Tensor) and private.fast_methods()):
        return None
    return "paddle_place" if kind is Placement else "paddle"


def parts() -> tuple[Any, ...]:
    """Return what pyffiops/native/frameworks/paddle.c calls."""
    has_storage, bump_version = private.fast_methods() or (None, None)
    return (
        getattr(paddle.Tensor, "__dlpack_c_exchange_api__", None),
        paddle.Tensor.is_dense,
        has_storage,
        operator.attrgetter("stop_gradient"),
        paddle.is_grad_enabled,
        bump_version,
        _empty,
    )


def view(tensor: Any, subject: str, role: str, stream: int | None) -> View | None:
    """Describe a tensor that C has declined, or refuse it."""
    if not isinstance(tensor, paddle.Tensor):
        if isinstance(tensor, paddle.pir.Value):
            raise TypeError(f"{subject} is in a static graph. Call pyffiops.to_paddle(op) there.")
        return None
    if tensor.is_dist() or tensor.is_sparse() or tensor.is_selected_rows():
        raise TypeError(f"{subject} is a sparse or distributed tensor. Pass a dense, local one.")
    if not private.has_storage(tensor) and not (tensor.is_dense() and 0 in tensor.shape):
        raise ValueError(f"{subject} has no storage.")
    if role != "like" and not tensor.stop_gradient and paddle.is_grad_enabled():
        raise TypeError(
            f"{subject} requires grad, which a plain call cannot follow. "
            + ("Call pyffiops.to_paddle(op), or" if role == "read" else "It is written, so")
            + " make the call under paddle.no_grad()."
        )
    found = protocols.view(tensor.detach(), subject, role, stream)
    return found._replace(kind=reader(type(tensor)) or "foreign", on_write=private.bump_version)


def before_draw(op: Any) -> None:
    replay.refuse_to_draw_again(op, private.RECOMPUTING_FUNCTIONS, private.BACKWARD_FUNCTIONS)


def repeatable(subject: str, generator: Any, draw: Callable[[], Any]) -> Any:
    return replay.repeatable(subject, generator, draw, *private.checkpoints())


def before_host_draw(subject: str) -> None:
    if private.is_building_graph():
        raise TypeError(
            f"{subject} would be drawn only once, while Paddle builds a static graph. Call "
            "pyffiops.to_paddle(op) there."
        )


def make_seed(given: Any, like: Any) -> Any:
    """Draw from Paddle's generator, whose state `recompute` restores, or place a number."""
    if given is not None and not isinstance(given, int):
        return None
    if given is not None:
        seed = paddle.to_tensor(np.array([given], np.int64))
    elif paddle.in_dynamic_mode():
        seed = paddle.randint(0, 2**31 - 1, [2], "int32").view("int64")
    else:  # the same number, as a graph has no views
        halves = paddle.randint(0, 2**31 - 1, [2], "int32").astype("int64")
        seed = (halves * paddle.assign(np.array([1, 2**32], np.int64))).sum(keepdim=True)
    is_placed = like is not None and paddle.in_dynamic_mode()
    return seed.to(like.place) if is_placed else seed


def draw_seed(subject: str, generator: Any, like: Any) -> Any:
    kinds.before_host_draw(subject)
    seed = repeatable(subject, generator, lambda: seeds.require_number(generator, subject))
    return make_seed(int(seed), like)


def seed_number(given: Any, subject: str) -> int | None:
    if isinstance(given, private.Generator):
        return seeds.as_number(given.random(), subject)
    return seeds.as_number(given.numpy(), subject) if isinstance(given, paddle.Tensor) else None


def is_out_of_memory(error: BaseException, like: paddle.Tensor) -> bool:
    """The host's allocator raises a bare `RuntimeError`, and a GPU's a `MemoryError`."""
    return type(error) is RuntimeError and like.place.is_cpu_place()


def placement(tensor: paddle.Tensor) -> Placement:
    """The call refuses a tensor that has no storage, or is on some other device."""
    if _HAS_GPUS and tensor.is_dense() and (place := tensor.place).is_gpu_place():
        return _placement(place.gpu_device_id())
    return _placement(-1)


@functools.cache
def _placement(gpu: int) -> Placement:
    return Placement(value=np.zeros(1, np.float32), place=_place(gpu))


@functools.cache
def _place(gpu: int) -> Any:
    return paddle.CPUPlace() if gpu < 0 else paddle.CUDAPlace(gpu)


@functools.cache
def dtype(name: str) -> Any:
    found = getattr(paddle, name, None)
    if not isinstance(found, paddle.dtype):
        raise TypeError(f"Paddle has no {name}.")
    return found


def _empty(shape: tuple[int, ...], code: int, gpu: int) -> Any:
    return private.empty(shape, dtype(NAMES_BY_CODE[code]), _place(gpu))
