"""Corrects what `torch.compile` assumes of an operator, where that would give a wrong result."""

from __future__ import annotations

import collections
import itertools
import json
from collections.abc import Container
from typing import Any

import torch

from pyffiops.frameworks.torch import aliasing, compiled_marks, overlap, precision, private
from pyffiops.frameworks.torch.plain import PLAIN_TYPES


class _Writes:
    """What the ops in one of Dynamo's graphs write. It is called when the graph is complete."""

    def __init__(self) -> None:
        self.labels: dict[int, str] = {}
        self.checked: list[set[Any]] = []
        self.marks = compiled_marks.Marks()

    def __call__(self, module: Any) -> None:
        self.marks.finish(module)
        aliasing.guard(module, self.labels, self.checked)


def writes() -> _Writes:
    finalizers = private.graph_finalizers()
    if not any(isinstance(it, _Writes) for it in finalizers):
        finalizers.append(_Writes())
    return next(it for it in finalizers if isinstance(it, _Writes))


def keep_floats() -> None:
    if dynamo_node() and not torch.compiler.is_exporting():
        finalizers = private.graph_finalizers()
        finalizers += [precision.keep_floats] * (precision.keep_floats not in finalizers)


def dynamo_node() -> Any:
    """Return the node that Dynamo is running on fake tensors, if it is."""
    return private.tracing_context() and private.current_node()


def note_call(
    op_name: str, written: dict[str, torch.Tensor], build: str = "", arrays: Container[Any] = ()
) -> None:
    """A fake kernel calls this, as it alone sees every call that Dynamo puts in a graph.

    `arrays` has the positions and keywords at which a float becomes a tensor.
    """
    if not (node := dynamo_node()):
        return
    # The caches know an operator by its name, which a later build of an installed plugin shares.
    if (tag := f" pyffiops:{build}") not in torch.compiler.config.cache_key_tag:
        torch.compiler.config.cache_key_tag += tag

    def fixed(key: Any, value: Any) -> Any:
        return value if key in arrays else torch.fx.node.map_arg(value, _fix_float)

    node.args = tuple(itertools.starmap(fixed, enumerate(node.args)))
    node.kwargs = {key: fixed(key, value) for key, value in node.kwargs.items()}
    if written:
        _watch_inputs(op_name, written)


def _fix_float(node: torch.fx.Node) -> Any:
    """A float reaches the operator as a constant, but AOTAutograd's cache key would miss that."""
    value = node.meta.get("example_value")
    return float(value) if isinstance(value, torch.SymFloat) else node


def _watch_inputs(op_name: str, written: dict[str, torch.Tensor]) -> None:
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
    if not all(type(it) in PLAIN_TYPES and it.is_contiguous() for it in tensors):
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
    bases = [it if (base := private.base_of(it)) is None else base for it in written.values()]
    return bool(bases) and not any(map(_has_offset, bases))


def _fake_check(op_name: str, labels: str, written: list[torch.Tensor], _: object) -> None:
    overlap.require_disjoint(op_name, labels, written)  # of meta tensors
    note_call(op_name, dict(zip(labels.split(), written, strict=True)))


def _functionalize_check(mode: Any, check: Any, types: Any, args: Any, kwargs: Any) -> None:
    op_name, labels, tensors, _ = args
    written = dict(zip(labels.split(), tensors, strict=True))
    # Inductor fails on some views whose offsets are symbols.
    if can_write_in_place(written) and all(type(it.storage_offset()) is int for it in tensors):
        mode.__torch_dispatch__(check, types, args, kwargs)
    else:
        with mode:
            overlap.check_views(op_name, written)


torch.library.register_torch_dispatch(
    overlap.check, private.FunctionalTensorMode, _functionalize_check, lib=overlap.library
)
torch.library.register_fake(overlap.check, _fake_check, lib=overlap.library)
