"""What autograd must know of the `Mut` arrays of a call that it records.

Their new values follow from the inputs, but the gradient op says nothing of them. So that their
share of a gradient is an error rather than zero, they are marked: they require grad, through a node
that raises, until the call's backward pass has freed its graph.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments, saving
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.gradients import Gradient
from pyffiops.frameworks.torch import private
from pyffiops.frameworks.torch.plain import PLAIN_TYPES

_ever_marked: Any = WeakIdKeyDictionary()


class _Written(private.SingleLevelFunction):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, refusal: str, *sources: Any) -> torch.Tensor:
        ctx.pyffiops_refusal = refusal
        ctx.mark_dirty(tensor)
        ctx.set_materialize_grads(False)
        return tensor

    @staticmethod
    def backward(ctx: Any, given: torch.Tensor | None) -> tuple[None, ...]:
        if given is not None:
            raise TypeError(ctx.pyffiops_refusal)
        return (None,) * len(ctx.needs_input_grad)


def _base(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if (base := private.view_base(tensor)) is None else base


def is_marked(tensor: torch.Tensor) -> bool:
    """Whether it requires grad for no other reason. A view may outlast the mark of its base."""
    base = _base(tensor)
    if base.requires_grad:
        return hasattr(base.grad_fn, "pyffiops_refusal")
    return base in _ever_marked and not tensor.is_leaf


def prepare(op: Op, gradient: Gradient, values: Values) -> Values:
    """Return the arguments to record: none is marked, and none that is saved gets overwritten."""
    written = filter(arguments.is_mutable, op.description.signature.parameters)
    values = saving.copy_overwritten(op, gradient, values, _may_overlap, torch.clone)
    return values | arguments.map_arrays(
        written, values, lambda it: it.detach() if it.requires_grad else it
    )


def _may_overlap(one: torch.Tensor, other: torch.Tensor) -> bool:
    pair = [torch.func.debug_unwrap(one), torch.func.debug_unwrap(other)]
    if all(
        type(it) in PLAIN_TYPES and not (it.is_meta or private.is_functional(it)) for it in pair
    ):
        first, second = sorted((it.data_ptr(), it.nbytes()) for it in map(_storage, pair))
        return bool(first[0] + first[1] > second[0])
    if any(hasattr(it, "__tensor_flatten__") for it in pair):  # its memory is elsewhere
        return True
    return private.storage_id(pair[0]) == private.storage_id(pair[1])


_storage = torch.Tensor.untyped_storage


def mark(op: Op, gradient: Gradient, values: Values, results: Iterable[Any]) -> list[torch.Tensor]:
    """Mark the `Mut` arrays of a call that has just been recorded, and return their bases."""
    parameters = op.description.signature.parameters
    inputs = arguments.arrays((p for p in parameters if p.name in gradient.inputs), values)
    sources = [tensor for _, tensor in inputs if tensor.requires_grad]
    written = (p for p in parameters if p.array and p.array.mutable and not p.array.no_grad)
    bases = []
    for place, tensor in arguments.arrays(written, values):
        base = _base(tensor)
        if base.is_inference() or not (base.is_floating_point() or base.is_complex()):
            continue
        _unmark(base)  # or calls without a backward pass would keep each other's graphs alive
        refusal = (
            f"{op.full_name}(): the new value of {place} is being differentiated, but a Mut array "
            f"has no gradient. Pass {place}.detach() to the op, or declare it NoGrad."
        )
        with private.keeping_version(base), private.single_level_functions():
            _Written.apply(base, refusal, *sources)
        _ever_marked[base] = True
        bases.append(base)
    nodes = (it.grad_fn for it in results if isinstance(it, torch.Tensor) and it.requires_grad)
    if bases and (node := next(nodes, None)) is not None:
        node.register_hook(functools.partial(_after_backward, list(map(weakref.ref, bases))))
    return bases


def _after_backward(bases: list[weakref.ref[torch.Tensor]], *_: Any) -> None:
    def unmark_all() -> None:
        for reference in bases:
            if (base := reference()) is not None:
                _unmark(base)

    if not private.backward_keeps_graph():  # checkpointing may yet mark them again in this pass
        private.after_backward_pass(unmark_all)


def _unmark(base: torch.Tensor) -> None:
    if base.requires_grad and is_marked(base) and not private.is_transformed(base):
        base.detach_()


def refuse_gradients(outputs: Iterable[torch.Tensor], marked: Iterable[torch.Tensor]) -> None:
    """Raise if a gradient of these outputs would reach a mark, and remove the marks.

    A compiler needs this, since it differentiates every output beforehand, used or not.
    """
    pending = [it.grad_fn for it in outputs if it.requires_grad and not is_marked(it)]
    for base in marked:
        _unmark(base)
    seen = set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        if hasattr(node, "pyffiops_refusal"):
            raise TypeError(node.pyffiops_refusal)
        seen.add(node)
        pending += [earlier for earlier, _ in node.next_functions]
