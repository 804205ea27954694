"""Turns DTensors into local tensors and back, in a way that autograd follows to any order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor, Replicate

Placements = tuple[Any, ...]


class Spec(NamedTuple):
    """How an array and its gradient lie on the mesh."""

    mesh: Any
    shape: tuple[Any, ...]
    placements: Placements
    gradient: Placements

    def of_gradient(self) -> Spec:
        return self._replace(placements=self.gradient, gradient=self.placements)


def moved(tensor: Any, spec: Spec) -> Any:
    is_there = tensor.placements == spec.placements
    return tensor if is_there else tensor.redistribute(placements=spec.placements)


def waited(tensor: Any) -> Any:
    return tensor.wait() if type(tensor).__name__ == "AsyncCollectiveTensor" else tensor


def _strides(shape: Sequence[Any]) -> tuple[Any, ...]:
    strides = [1]
    for size in reversed(shape[1:]):
        strides.insert(0, strides[0] * torch.sym_max(size, 1))  # type: ignore[no-untyped-call]
    return tuple(strides[: len(shape)])


class _Unwrap(torch.autograd.Function):
    """`redistribute` and `to_local`, whose own derivatives may take partial sums for whole ones."""

    @staticmethod
    def forward(ctx: Any, spec: Spec, tensor: Any) -> Any:
        ctx.spec, ctx.source = spec, tensor.placements
        ctx.set_materialize_grads(False)
        return waited(moved(tensor, spec).to_local()).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        if gradient is None:
            return None, None
        (gradient,) = wrap([ctx.spec.of_gradient()], [], [False], gradient)
        if ctx.source != ctx.spec.placements:
            back = tuple(Replicate() if each.is_partial() else each for each in ctx.source)
            spec = ctx.spec._replace(placements=back, gradient=back)
            (gradient,) = wrap([spec], [], [False], unwrap(spec, gradient))
        return None, gradient


class _Wrap(torch.autograd.Function):
    """`from_local`. Writing to a DTensor leaves the version of its local tensor as it was, so this
    saves the DTensors whose local tensors the op has saved: `watched`, and the results in `kept`.
    """

    @staticmethod
    def forward(ctx: Any, specs: list[Spec], watched: Any, kept: Any, *tensors: Any) -> Any:
        results = [
            DTensor.from_local(
                tensor.detach().contiguous(),
                spec.mesh,
                spec.placements,
                run_check=False,
                shape=torch.Size(spec.shape),
                stride=_strides(spec.shape),
            )
            for spec, tensor in zip(specs, tensors, strict=True)
        ]
        ctx.specs = specs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*watched, *(it for i, it in enumerate(results) if kept[i]))
        constants = (it for i, it in enumerate(results) if not tensors[i].requires_grad)
        ctx.mark_non_differentiable(*constants)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Any) -> Any:
        ctx.saved_tensors  # noqa: B018, which raises if one has been written
        specs = [spec.of_gradient() for spec in ctx.specs]
        found = (
            None if it is None else unwrap(spec, it) for spec, it in zip(specs, given, strict=True)
        )
        return None, None, None, *found


unwrap: Any = _Unwrap.apply
wrap: Any = _Wrap.apply
