"""Keeps a compiled op's writes right when the inputs of its graph overlap, or come to.

torch orders reads and writes for the overlap that it saw while compiling, but does not guard on it.
"""

from __future__ import annotations

import collections
import functools
import itertools
import json
import operator
from collections.abc import Sequence
from typing import Any

import torch

from pyffiops.frameworks.torch import compiled_marks, exports_onnx, is_ordinary, overlap, private

Pair = tuple[int, int]

check = overlap.check
"""The operator that refuses overlap, whose rules for tracing are here."""


class _Writes:
    """What the ops in one of Dynamo's graphs write. It is called when the graph is complete."""

    def __init__(self) -> None:
        self.labels: dict[int, str] = {}
        self.checked: list[set[Any]] = []
        self.marks = compiled_marks.Marks()

    def __call__(self, module: Any) -> None:
        self.marks.finish(module)
        _guard(module, self.labels, self.checked)


def writes() -> _Writes:
    finalizers = private.graph_finalizers()
    if not any(isinstance(it, _Writes) for it in finalizers):
        finalizers.append(_Writes())
    return next(it for it in finalizers if isinstance(it, _Writes))


def _guard(module: Any, labels: dict[int, str], checked: list[set[Any]]) -> None:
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
    if not is_ordinary(tensor) or tensor.layout != torch.strided:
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


def watch_inputs(op_name: str, written: dict[str, torch.Tensor]) -> None:
    """A graph is reused for inputs that lie elsewhere, and may work on copies of them."""
    by_storage = collections.defaultdict(list)
    for source, fake, *_ in private.graph_inputs():
        if fake.layout == torch.strided:
            by_storage[private.storage_id(fake)].append((source, fake))
    labels: dict[Any, str] = {}
    for label, tensor in written.items():
        writes().labels.setdefault(private.storage_id(tensor), f"{op_name}(): {label}")
        sharing = by_storage[private.storage_id(tensor)]
        itself = [source for source, fake in sharing if fake is tensor]
        if itself or len(sharing) == 1:
            labels.setdefault(itself[0] if itself else sharing[0][0], label)
        for source, fake in [] if itself else sharing:
            if not _has_offset(fake):
                private.guard_storage_offset(source)
    if len(labels) > 1:
        writes().checked.append(set(labels))
        text = json.dumps([op_name, " ".join(labels.values())])
        private.call_before_graph(__name__, "check_inputs", text, list(labels))


def _check_inputs(text: str, inputs: tuple[torch.Tensor, ...]) -> None:
    if private.transforms_are_active():
        inputs = tuple(map(torch.func.debug_unwrap, inputs))
    if not _lie_apart(inputs):
        op_name, labels = json.loads(text)
        overlap.require_disjoint(op_name, labels, inputs)


def _lie_apart(tensors: tuple[torch.Tensor, ...]) -> bool:
    """Pass dense tensors at a tenth of the full check's cost, since this precedes every run."""
    if not all(is_ordinary(it) and it.is_contiguous() for it in tensors):
        return False
    spans = sorted([(it.data_ptr(), it.nbytes) for it in tensors])
    return all(start + size <= after for (start, size), (after, _) in itertools.pairwise(spans))


def __getattr__(name: str) -> Any:
    """`check_inputs` must be hidden from Dynamo, which is too slow to import beforehand."""
    if name != "check_inputs":
        raise AttributeError(name)
    globals()[name] = torch.compiler.disable(_check_inputs)  # type: ignore[no-untyped-call]
    return globals()[name]


def _has_offset(tensor: torch.Tensor) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return not statically_known_true(tensor.storage_offset() == 0)


def can_write_in_place(written: dict[str, torch.Tensor]) -> bool:
    """torch writes to the wrong elements if it must copy or slice a base that has an offset."""
    if exports_onnx():  # whose exporter cannot translate such a write
        return False
    bases = [it if (base := private.base_of(it)) is None else base for it in written.values()]
    return bool(bases) and not any(map(_has_offset, bases))


def _fake_check(op_name: str, labels: str, written: list[torch.Tensor], _: object) -> None:
    overlap.require_disjoint(op_name, labels, written)  # of meta tensors
    if private.dynamo_node():
        watch_inputs(op_name, dict(zip(labels.split(), written, strict=True)))


def _functionalize_check(mode: Any, _: Any, types: Any, args: Any, kwargs: Any) -> None:
    op_name, labels, tensors, _ = args
    written = dict(zip(labels.split(), tensors, strict=True))
    # Inductor fails on some views whose offsets are symbols.
    if can_write_in_place(written) and all(type(it.storage_offset()) is int for it in tensors):
        mode.__torch_dispatch__(check, types, args, kwargs)
    else:
        with mode:
            overlap.check_views(op_name, written)


torch.library.register_torch_dispatch(
    check, private.FunctionalTensorMode, _functionalize_check, lib=overlap.library
)
torch.library.register_fake(check, _fake_check, lib=overlap.library)
