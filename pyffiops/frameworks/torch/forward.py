"""Forward mode: finds the tangents among a call's inputs, and gives its outputs theirs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from pyffiops.calling.op import Op
from pyffiops.frameworks import gradients, tangents
from pyffiops.frameworks.arguments import Values, arrays, map_arrays
from pyffiops.frameworks.gradients import Derivative
from pyffiops.frameworks.torch import private

_FIX = "Pass a detached tensor."


def _has_tangent(tensor: torch.Tensor) -> bool:
    return private.unpack_dual(tensor)[1] is not None


def prepare(op: Op, values: Values) -> tuple[Derivative | None, Values]:
    """Return what gives this call tangents, if it needs any. Raise if one would be lost.

    The arguments that it returns have none that the op is declared to ignore.
    """
    parameters, tangent, ignored = op.description.signature.parameters, None, set()
    for place, tensor in arrays(parameters, values):
        if not _has_tangent(tensor):
            continue
        if found := gradients.require_tangent(op, place, _FIX, values):
            tangent = found
        else:
            ignored.add(place.name)
    if tangent:
        _keep_level(op)
        ignored |= {p.name for p in parameters if p.array and p.array.no_grad}
    constants = [p for p in parameters if p.name in ignored and p.array and not p.array.mutable]
    return tangent, values | map_arrays(constants, values, lambda tensor: tensor.detach())


def _keep_level(op: Op) -> None:
    """A graph enters forward mode without telling Python, which is where an op looks for it."""
    if torch.compiler.is_exporting() and not private.transforms_are_active():
        raise TypeError(
            f"{op.full_name}(): an exported program would lose the tangents of forward_ad. Use "
            "torch.func.jvp."
        )
    if private.dynamo_node() and _announce_levels not in (steps := private.graph_finalizers()):
        steps.append(_announce_levels)


def _announce_levels(module: Any) -> None:
    public = {private.ENTER_LEVEL: forward_ad.enter_dual_level, private.EXIT_LEVEL: _exit_level}
    for each in module.modules():
        if isinstance(each, torch.fx.GraphModule):
            for node in each.graph.nodes:
                if (name := getattr(node.target, "__name__", None)) in public:
                    node.target = public[name]
            each.recompile()


def _exit_level(level: int) -> None:
    forward_ad.exit_dual_level(level=level)  # type: ignore[no-untyped-call]


class Push:
    """One call's `jvp`. Autograd holds the tensors for it, and only until it has run."""

    def __init__(self, op: Op, tangent: Derivative, values: Values) -> None:
        self.op, self.tangent, self.values = op, tangent, values

    def save(self, ctx: Any, outputs: Values) -> None:
        tensors: list[torch.Tensor] = []

        def index(tensor: torch.Tensor) -> int:
            tensors.append(tensor)
            return len(tensors) - 1

        self.values = map_arrays(self._slots(), self.values | outputs, index)
        ctx.save_for_forward(*tensors)

    def _slots(self) -> tuple[Any, ...]:
        signature = self.op.description.signature
        return *signature.parameters, *signature.outputs

    def run(
        self,
        tensors: Sequence[torch.Tensor],
        given: Sequence[torch.Tensor | None],
        call: Callable[[Derivative, Values], Values],
    ) -> list[torch.Tensor | None]:
        """Return the tangent of each output tensor, or None if it is not differentiable."""
        signature, tangent = self.op.description.signature, self.tangent
        framework = tangents.Framework(
            lambda arguments: call(tangent, arguments),
            lambda like: torch.zeros(like.shape, dtype=like.dtype, device=like.device),
            torch.broadcast_to,
            lambda tensor, dtype: tensor.to(dtype),
        )
        # torch has turned forward mode off, which would hide this from an outer `jvp`.
        with private.set_forward_mode(True):
            primals = [private.unpack_dual(it)[0] if _has_tangent(it) else it for it in tensors]
            known = map_arrays(self._slots(), self.values, primals.__getitem__)
            pairs = zip(arrays(signature.parameters, known), given, strict=True)
            # torch lets a tangent's dtype differ from its primal's, and makes such ones itself.
            moving = {at: it.to(primal.dtype) for (at, primal), it in pairs if it is not None}
            saved = {slot.name: known[slot.name] for slot in tangent.saved}
            found = tangents.push(self.op, tangent, saved, known, moving, framework)
        return [found.get(place) for place, _ in arrays(signature.outputs, known)]
