"""Finds the checkpoints that a call with state is in, and rewinds its tensors to recompute them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from pyffiops.calling.op import Op
from pyffiops.core import native
from pyffiops.frameworks import arguments, gradients, recurrence, replay
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.torch import is_ordinary, private, written
from pyffiops.signature.model import CALL_KEYWORDS


class _Replay(replay.Replay):
    def __init__(self, function: Any, recomputed: Any) -> None:
        super().__init__(function)
        self.recomputed = recomputed
        """What a recomputation has saved, by backward pass, unless it is reentrant."""
        self.old: Any = WeakIdKeyDictionary()
        """By storage, so that nothing is kept of a tensor that the function makes and drops."""
        self.arrays: dict[int, tuple[Any, Any]] = {}
        """NumPy's, each with its old value."""
        self.bases: Any = WeakIdKeyDictionary()
        self.marked: Any = WeakIdKeyDictionary()
        """The storages that `_mark` has marked."""
        self.refusal: str | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        def without_mark(given: Any) -> Any:
            """torch has made a leaf of each argument that requires grad."""
            is_marked = _has_memory(given) and given.untyped_storage() in self.marked
            return given.detach() if is_marked else given

        return super().__call__(*map(without_mark, args), **kwargs)

    def keep(self, tensor: torch.Tensor) -> None:
        self.bases[written.base_of(tensor)] = None
        places = self.old.setdefault(tensor.untyped_storage(), {})
        place = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
        if place not in places:
            # A selective policy would count the copy, and a subclass might decode it.
            with private.without_dispatch_modes(), private.without_function_modes():
                places[place] = tensor.detach().clone()

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        if self.refusal:
            raise TypeError(self.refusal)
        for base in self.bases:
            written.unmark(base)
        with private.without_dispatch_modes():
            pairs = [
                (old.new_empty(0).set_(storage, *place[:3]), old)
                for storage, places in reversed(list(self.old.items()))
                for place, old in reversed(places.items())
                if storage.nbytes()
            ]
            present = [tensor.clone() for tensor, _ in pairs]
            for tensor, old in pairs:
                tensor.copy_(old)
        arrays = [(array, old, array.copy()) for array, old in reversed(self.arrays.values())]
        for array, old, _ in arrays:
            array[...] = old
        try:
            if self.recomputed is None:  # what it saves must not follow the state forward again
                with torch.autograd.graph.saved_tensors_hooks(self._pack, _unpack):
                    yield
            else:
                yield
        finally:
            for array, _, value in arrays:
                array[...] = value
            with private.without_dispatch_modes():
                for saved in (self.recomputed or {}).values():
                    saved.update({key: self._apart(it) for key, it in saved.items()})
                for (tensor, _), value in zip(pairs, present, strict=True):
                    tensor.copy_(value)

    def _apart(self, tensor: Any) -> Any:
        is_kept = _has_memory(tensor) and tensor.untyped_storage() in self.old
        return tensor.detach().clone() if is_kept else tensor

    def _pack(self, tensor: torch.Tensor) -> tuple[torch.Tensor, int]:
        saved = self._apart(tensor.detach())
        return saved, private.version_of(saved)


def _unpack(packed: tuple[torch.Tensor, int]) -> torch.Tensor:
    """torch leaves this check to the hooks."""
    tensor, version = packed
    if private.version_of(tensor) != version:
        raise RuntimeError(
            "a tensor that a gradient needs has been modified by an inplace operation."
        )
    return tensor


def _has_memory(tensor: Any) -> bool:
    if not is_ordinary(tensor) or tensor.layout != torch.strided or tensor.is_meta:
        return False
    return not (private.is_transformed(tensor) or private.is_functional(tensor))


def _replay_of(checkpoint: Any) -> _Replay | None:
    name = next(filter(vars(checkpoint).__contains__, private.RECOMPUTED_ATTRIBUTES), None)
    if name is None:
        return None
    if not isinstance(function := getattr(checkpoint, name), _Replay):
        function = _Replay(function, getattr(checkpoint, "recomputed", None))
        setattr(checkpoint, name, function)
    return function


def _note(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    running, _ = private.checkpoints()
    if not (running or replay.current()) or private.is_recording() or recurrence.is_trying():
        return
    named = {name: value for name, value in kwargs.items() if name not in CALL_KEYWORDS}
    values, first_runs = arguments.match(op, args, named), [*filter(None, map(_replay_of, running))]
    replay.note_objects(op, values, first_runs)
    for array in arguments.mutated(op, values).values():
        for each in first_runs:
            if _has_memory(array):
                each.keep(array)
            elif isinstance(array, np.ndarray) and array.flags.writeable:
                each.arrays.setdefault(id(array), (array, array.copy()))
    outermost = first_runs[-1] if first_runs else None
    if outermost and outermost.recomputed is None and arguments.markable(op):
        _mark(op, values, outermost, private.reentrant_inputs(running[-1]))


def _mark(op: Op, values: Values, replay: _Replay, sources: list[torch.Tensor]) -> None:
    """A reentrant checkpoint first runs without autograd, which so would not mark `Mut` arrays."""
    tensors = dict(arguments.arrays(arguments.markable(op), values))
    if not (sources and gradients.gradient_of(op) and all(map(_has_memory, tensors.values()))):
        return
    tensors = {
        at: it for at, it in tensors.items() if not it.requires_grad or written.is_marked(it)
    }
    sources = [it for it in sources if not written.is_marked(it)] or sources
    for place, tensor in tensors.items():
        replay.marked[tensor.untyped_storage()] = None
        if (origin := written.origin_of(tensor)) and written.carries_gradient(
            op, values, place, origin[0]
        ):
            replay.refusal = recurrence.refusal(origin)
    mode = recurrence.mode_of(op, values)
    with torch.enable_grad():
        written.mark_all([(it, (mode, place)) for place, it in tensors.items()], sources, ())


def call(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return Op.__call__(op, *args, **kwargs)
    _note(op, args, kwargs)
    return native.Op.__call__(op, *args, **kwargs)


private.hide_from_dynamo(call)
