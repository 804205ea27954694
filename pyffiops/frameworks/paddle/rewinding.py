"""Finds the `recompute`s that a call with state is in, and rewinds its tensors for them."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import paddle

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments, gradients, recurrence, replay
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.paddle import private, written


class _Replay(replay.Replay):
    def __init__(self, function: Any, recomputed: Any) -> None:
        super().__init__(function)
        self.recomputed = recomputed
        """What a recomputation has saved, unless it is reentrant."""
        self.old: dict[Any, tuple[Any, Any]] = {}
        self.given: list[weakref.ref[Any]] = []
        self.marked: set[int] = set()
        """The addresses of the tensors that `_mark` has marked."""
        self.refusal: str | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        def without_mark(given: Any) -> Any:
            """Paddle has made a leaf of each argument that requires grad."""
            is_tensor = isinstance(given, paddle.Tensor) and given.is_dense()
            return given.detach() if is_tensor and given.data_ptr() in self.marked else given

        if self.refusal:
            raise TypeError(self.refusal)
        return super().__call__(*map(without_mark, args), **kwargs)

    def keep(self, tensor: Any) -> None:
        if not (tensor.is_dense() and tensor.size and tensor.is_contiguous()):
            return
        self.given.append(weakref.ref(tensor))
        if (place := (tensor.data_ptr(), tuple(tensor.shape), tensor.dtype)) not in self.old:
            self.old[place] = tensor.detach(), tensor.detach().clone()

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        pairs = list(reversed(self.old.values()))
        present = [tensor.clone() for tensor, _ in pairs]
        self._unmark()
        for tensor, old in pairs:
            paddle.assign(old, tensor)
        try:
            yield
        finally:
            for key, saved in list((self.recomputed or {}).items()):
                if saved is not None and any(written.may_overlap(saved, it) for it, _ in pairs):
                    self.recomputed[key] = saved.detach().clone()
            for (tensor, _), value in zip(pairs, present, strict=True):
                if not written.equal(tensor, value):  # a write would spoil what has been saved
                    paddle.assign(value, tensor)
            self._unmark()

    def _unmark(self) -> None:
        for reference in self.given:
            written.unmark(reference())


def note(op: Op, values: Values) -> None:
    first_runs = private.replace_recomputed(_Replay)
    if first_runs or replay.current():
        replay.note_objects(op, values, first_runs)
    for each in first_runs:
        for tensor in arguments.mutated(op, values).values():
            each.keep(tensor)
    if first_runs and first_runs[-1].recomputed is None and gradients.gradient_of(op):
        _mark(op, values, first_runs[-1], private.reentrant_inputs())


def _mark(op: Op, values: Values, outermost: _Replay, sources: list[Any]) -> None:
    """A reentrant `recompute` first runs without autograd, which so would not mark its tensors."""
    sources = [it for it in sources if not written.is_marked(it)]
    for place, tensor in written.without_gradient(op, values).items() if sources else ():
        if written.is_marked(tensor):
            if written.carries_gradient(op, values, place, tensor.pyffiops_origin[0]):
                outermost.refusal = recurrence.refusal(tensor.pyffiops_origin)
        elif not tensor.stop_gradient:
            continue
        with paddle.set_grad_enabled(True):
            written.mark_one(tensor, (recurrence.mode_of(op, values), place), sources)
        outermost.marked.add(tensor.data_ptr())
