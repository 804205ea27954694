"""Has `torch.compile` compile again when an input comes to overlap one that an op writes.

torch orders reads and writes for the overlap that it saw while compiling, but does not guard on it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from pyffiops.frameworks.torch import overlap, private
from pyffiops.frameworks.torch.plain import PLAIN_TYPES

Pair = tuple[int, int]


def guard(module: Any, labels: dict[int, str], checked: list[set[Any]]) -> None:
    """Guard Dynamo's finished graph. `labels` names each written storage, by its id.

    The sources in each set of `checked` are already refused if they overlap.
    """
    inputs = [it for it in private.graph_inputs() if _has_memory(it.real) and it.can_be_guarded]
    storages = [private.storage_id(it.fake) for it in inputs]
    written = frozenset(index for index, storage in enumerate(storages) if storage in labels)
    if not written or len(inputs) < 2:
        return
    groups = tuple(
        frozenset(number for number, group in enumerate(checked) if it.source in group)
        for it in inputs
    )
    fixed = tuple(isinstance(it.fake.storage_offset(), int) for it in inputs)
    describe = functools.partial(_describe, written, groups, fixed)
    found = describe([it.real for it in inputs])
    for (one, other), _ in found:
        if storages[one] != storages[other]:
            label = labels.get(storages[one]) or labels[storages[other]]
            _refuse_hidden_overlap(label, inputs[one].real, inputs[other].real)
    private.add_guard(describe, [it.source for it in inputs], found)
    if found:  # torch's caches tell graphs apart by their code, and not by how inputs overlap
        with module.graph.inserting_before(module.graph.output_node()):
            module.graph.call_function(operator.eq, (str(found), ""))
        module.recompile()


def _has_memory(tensor: Any) -> bool:
    if type(tensor) not in PLAIN_TYPES or tensor.layout != torch.strided:
        return False
    return not (tensor.is_meta or tensor.is_nested or private.is_transformed(tensor))


def _refuse_hidden_overlap(label: str, *pair: torch.Tensor) -> None:
    try:
        overlap.require_disjoint("", "one other", pair)
    except ValueError:
        raise ValueError(
            f"{label} is written, and overlaps another input of the compiled function, but torch "
            "cannot see that. Make both views of one tensor, or pass a clone."
        ) from None


def _describe(
    written: frozenset[int],
    groups: Sequence[frozenset[int]],
    fixed: Sequence[bool],
    tensors: Sequence[torch.Tensor],
) -> list[tuple[Pair, Any]]:
    """Return each pair that matters, with the offsets that a graph would take for constants."""

    def placement(pair: Pair) -> Any:
        one, other = (private.storage_id(tensors[index]) for index in pair)
        return one == other, [tensors[index].storage_offset() for index in pair if fixed[index]]

    return [
        (pair, placement(pair))
        for pair in _meeting(tensors)
        if not written.isdisjoint(pair) and groups[pair[0]].isdisjoint(groups[pair[1]])
    ]


def _meeting(tensors: Sequence[torch.Tensor]) -> list[Pair]:
    """Return the pairs whose spans of memory meet. This precedes every run of the graph."""
    spans = sorted([(it.data_ptr(), _extent(it), index) for index, it in enumerate(tensors)])
    pairs: list[Pair] = []
    open_: list[tuple[int, int]] = []
    furthest = 0
    for start, size, index in spans:
        if start >= furthest:
            open_ = []
        elif size:
            pairs += [(min(index, it), max(index, it)) for end, it in open_ if start < end]
        open_.append((start + size, index))
        furthest = max(furthest, start + size)
    return sorted(pairs)


def _extent(tensor: torch.Tensor) -> int:
    if tensor.is_contiguous():
        return tensor.nbytes
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return (1 + sum((size - 1) * stride for size, stride in steps)) * tensor.itemsize
