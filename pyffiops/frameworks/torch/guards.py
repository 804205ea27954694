"""Lets a derivative be used, but raises if it is differentiated in a mode that it lacks."""

from __future__ import annotations

from typing import Any

import torch

from pyffiops.frameworks.torch import private


class _Guard(private.function_base()):  # type: ignore[misc]
    """`reverse` and `forward` are the messages for each mode, and empty if it is allowed."""

    @staticmethod
    def forward(ctx: Any, reverse: str, forward: str, value: torch.Tensor, *sources: Any) -> Any:
        ctx.messages = reverse, forward
        ctx.save_for_forward(value, *sources)
        ctx.set_materialize_grads(False)
        if not private.transforms_are_active():
            return value.clone()
        with private.below_autograd(), torch.enable_grad(), private.set_forward_mode(True):
            return _operator(reverse, forward, value, sources)  # for the outer levels

    @staticmethod
    def backward(ctx: Any, given: torch.Tensor | None) -> tuple[Any, ...]:
        if given is not None and ctx.messages[0]:
            raise TypeError(ctx.messages[0])
        return None, None, given, *[None] * (len(ctx.needs_input_grad) - 3)

    @staticmethod
    def jvp(ctx: Any, _: None, __: None, tangent: torch.Tensor | None, *others: Any) -> Any:
        if ctx.messages[1]:
            raise TypeError(ctx.messages[1])
        with private.set_forward_mode(True):
            value, *sources = (private.unpack_dual(it)[0] for it in ctx.saved_tensors)
            sources += [it for it in others if it is not None]
            tangent = torch.zeros_like(value) if tangent is None else tangent
            return guard(ctx.messages[0], "", tangent, sources)


def guard(reverse: str, forward: str, value: torch.Tensor, sources: list[torch.Tensor]) -> Any:
    """Return a copy of `value`, which was computed from `sources`."""
    if private.transforms_are_active() or any(map(private.is_transformed, (value, *sources))):
        return _operator(reverse, forward, value, sources)
    return _Guard.apply(reverse, forward, value, *sources)


def _at_autograd(reverse: str, forward: str, value: torch.Tensor, sources: list[Any]) -> Any:
    with private.single_level_functions():
        return _Guard.apply(reverse, forward, value, *sources)


def _under_vmap(reverse: str, forward: str, value: torch.Tensor, sources: list[Any]) -> Any:
    level = private.current_transform().level()
    with private.exclude_keys(private.key_set("FuncTorchBatched")):
        value, axis = private.split_batch_axis(value, level)
        sources = [private.split_batch_axis(it, level)[0] for it in sources]
        result = _operator(reverse, forward, value, sources)
        return result if axis is None else private.add_batch_axis(result, axis, level)


# An operator, since it is also called from inside the dispatcher, where a Function cannot walk the
# levels of torch.func. Exported programs may name it, so it keeps its schema in every release.
_library: Any = torch.library.Library("pyffiops", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define(
    "last_derivative(str reverse, str forward, Tensor value, Tensor[] sources) -> Tensor"
)
_library.impl("last_derivative", lambda _, __, it, ___: it.clone(), "CompositeExplicitAutograd")
_library.impl("last_derivative", _at_autograd, "Autograd")
_library.impl("last_derivative", _under_vmap, "FuncTorchBatched")
_operator = torch.ops.pyffiops.last_derivative.default
