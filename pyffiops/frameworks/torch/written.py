"""What autograd must know of the `Mut` arrays of a call that it records.

Their new values follow from the inputs, but the gradient op says nothing of them. So that their
share of a gradient is an error rather than zero, they are marked: they require grad, through a node
that raises, until the call's backward pass has freed its graph.
"""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments, recurrence, saving
from pyffiops.frameworks.arguments import Place, Values, markable
from pyffiops.frameworks.gradients import Derivative
from pyffiops.frameworks.recurrence import Origin
from pyffiops.frameworks.torch import PLAIN_TYPES, is_ordinary, private
from pyffiops.signature import Parameter

_READERS = {
    "numpy": torch.Tensor.numpy,
    "__dlpack__": torch.Tensor.__dlpack__,
    "__deepcopy__": copy.deepcopy,
    "__reduce_ex__": torch.Tensor.__reduce_ex__,
}
"""Methods that no gradient passes through, but that refuse or pass on `requires_grad`."""


class _Written(private.function_base()):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, origin: Origin, *sources: Any) -> torch.Tensor:
        ctx.pyffiops_origin = origin
        ctx.mark_dirty(tensor)
        ctx.set_materialize_grads(False)
        return tensor

    @staticmethod
    def backward(ctx: Any, given: torch.Tensor | None) -> tuple[None, ...]:
        if given is not None:
            raise TypeError(recurrence.refusal(ctx.pyffiops_origin))
        return (None,) * len(ctx.needs_input_grad)


class _Follows(private.function_base()):  # type: ignore[misc]
    """Gives an output that was computed from marked tensors its place after them."""

    @staticmethod
    def forward(ctx: Any, output: torch.Tensor, *marked: torch.Tensor) -> torch.Tensor:
        ctx.layouts = [(it.shape, it.dtype, it.device) for it in marked]
        ctx.mark_dirty(output)
        ctx.set_materialize_grads(False)
        return output

    @staticmethod
    def backward(ctx: Any, given: torch.Tensor | None) -> tuple[Any, ...]:
        if given is None:
            return (None,) * len(ctx.needs_input_grad)
        return given, *(torch.zeros(s, dtype=t, device=d) for s, t, d in ctx.layouts)


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if (base := private.view_base(tensor)) is None else base


def _ends(nodes: Iterable[Any]) -> Iterator[Origin | None]:
    """Yield where gradients from these nodes stop: a mark's origin, or None for a leaf."""
    pending, seen = list(nodes), set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if (origin := getattr(node, "pyffiops_origin", None)) or not node.next_functions:
            yield origin
        else:
            pending += [earlier for earlier, _ in node.next_functions]


def is_marked(tensor: torch.Tensor) -> bool:
    """Whether it requires grad for no other reason, even after torch has copied or changed it."""
    if not (base := base_of(tensor)).requires_grad:
        return not tensor.is_leaf  # a view may outlast the mark of its base
    node = base.grad_fn
    return hasattr(node, "pyffiops_origin") or (node is not None and all(_ends([node])))


def origin_of(tensor: torch.Tensor) -> Origin | None:
    node = base_of(tensor).grad_fn
    return getattr(node, "pyffiops_origin", None) or next(_ends([node]), None)


@functools.cache
def _mutable(op: Op) -> tuple[Parameter, ...]:
    return tuple(filter(arguments.is_mutable, op.description.signature.parameters))


def prepare(op: Op, gradient: Derivative, values: Values) -> Values:
    """Return the arguments to record: none is marked, and none that is saved gets overwritten."""
    values = saving.copy_overwritten(op, gradient, values, _may_overlap, torch.clone)
    return values | arguments.map_arrays(
        _mutable(op), values, lambda it: it.detach() if it.requires_grad else it
    )


def _may_overlap(one: torch.Tensor, other: torch.Tensor) -> bool:
    pair = [torch.func.debug_unwrap(one), torch.func.debug_unwrap(other)]
    if all(map(_is_real, pair)):
        return storages_meet(*pair)
    if any(hasattr(it, "__tensor_flatten__") for it in pair):  # its memory is elsewhere
        return True
    return private.storage_id(pair[0]) == private.storage_id(pair[1])


def storages_meet(one: torch.Tensor, other: torch.Tensor) -> bool:
    first, second = one.untyped_storage(), other.untyped_storage()
    return -second.nbytes() < second.data_ptr() - first.data_ptr() < first.nbytes()


def _is_real(tensor: torch.Tensor) -> bool:
    return is_ordinary(tensor) and not (tensor.is_meta or private.is_functional(tensor))


def carried(op: Op, values: Values) -> list[torch.Tensor]:
    """Return the marked `Mut` arrays from which the outputs of a coming call will follow."""
    if not (op.description.signature.outputs and torch.is_grad_enabled()):
        return []
    return [
        base_of(tensor)
        for place, tensor in arguments.arrays(markable(op), values)
        if tensor.requires_grad and (origin := origin_of(tensor))
        if carries_gradient(op, values, place, origin[0])
    ]


def carries_gradient(op: Op, values: Values, place: Place, writer: recurrence.Mode) -> bool:
    return recurrence.carries_gradient(op, values, place, writer, _trial)


def _trial(op: Op, values: Values, name: str) -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():  # type: ignore[no-untyped-call]
        return
    with private.outside_all_modes():
        values = {key: _as_number(value) for key, value in values.items() if key != "device"}
        values |= arguments.map_arrays(op.description.signature.parameters, values, _stand_in)
        recurrence.try_out(op, values, name, lambda it: arguments.from_result(op, op(**it)), _equal)


def _as_number(value: Any) -> Any:
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return private.example_of(value)
    return value


def _stand_in(tensor: Any) -> Any:
    """Return a plain tensor for one that is transformed or has no values."""
    if not isinstance(tensor, torch.Tensor) or (
        _is_real(tensor) and not private.is_transformed(tensor)
    ):
        return tensor
    device = "cpu" if tensor.is_meta else tensor.device
    shape, is_inexact = list(map(_as_number, tensor.shape)), _is_inexact(tensor)
    ramp = torch.linspace(0.25, 0.75, torch.Size(shape).numel(), device=device) * is_inexact
    return ramp.reshape(shape).to(tensor.dtype)


def _equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.shape == other.shape and bool(((one == other) | (one.isnan() & other.isnan())).all())


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def follow(outputs: Iterable[Any], marked: Sequence[torch.Tensor]) -> None:
    """Have the gradients of these outputs reach the marks. Call it before those are replaced."""
    for output in outputs if marked else ():
        if isinstance(output, torch.Tensor) and _is_inexact(output):
            with private.keeping_version(output), private.single_level_functions():
                _Follows.apply(output, *marked)


def mark(
    op: Op, gradient: Derivative, values: Values, results: Iterable[Any]
) -> list[torch.Tensor]:
    """Mark the `Mut` arrays of a call that has just been recorded, and return their bases."""
    if not markable(op):
        return []
    parameters, mode = op.description.signature.parameters, recurrence.mode_of(op, values)
    inputs = arguments.arrays((p for p in parameters if p.name in gradient.inputs), values)
    written = [(tensor, (mode, place)) for place, tensor in arguments.arrays(markable(op), values)]
    return mark_all(written, [tensor for _, tensor in inputs if tensor.requires_grad], results)


def mark_all(
    written: Iterable[tuple[torch.Tensor, Origin]],
    sources: Sequence[torch.Tensor],
    results: Iterable[Any],
) -> list[torch.Tensor]:
    bases = []
    for tensor, origin in written:
        base = base_of(tensor)
        if base.is_inference() or not _is_inexact(base):
            continue
        if base.requires_grad and is_marked(base) and not private.is_transformed(base):
            base.detach_()  # or calls without a backward pass would keep each other's graphs alive
        with private.single_level_functions():
            _mark(base, origin, sources)
        bases.append(base)
    _unmark_later(bases, results)
    return bases


def _mark(base: torch.Tensor, origin: Origin, sources: Sequence[torch.Tensor]) -> None:
    version = private.version_of(base)
    _Written.apply(base, origin, *sources)
    private.set_versions((base,), (version,))
    attributes = base.__dict__
    if "numpy" not in attributes and type(base) in PLAIN_TYPES and _is_real(base):
        reference = weakref.ref(base)
        for name, method in _READERS.items():
            attributes[name] = functools.partial(_read, method, reference)


def _unmark_later(bases: list[torch.Tensor], results: Iterable[Any]) -> None:
    for result in results if bases else ():
        if node := getattr(result, "grad_fn", None):
            after = functools.partial(_after_backward, list(map(weakref.ref, bases)))
            if (
                getattr(node, "after_backward", True) is None
            ):  # direct.py's, and cheaper than a hook
                node.after_backward = after
            else:
                node.register_hook(after)
            return


class Marker:
    """Does the above round `record`, for a call of plain tensors that are all given by position."""

    def __init__(self, op: Op, gradient: Derivative, record: Callable[..., Any]) -> None:
        signature = op.description.signature
        self.op, self.record, self.several = op, record, len(signature.outputs) > 1
        self.names = [p.name for p in signature.parameters]
        mutable = [self.names.index(p.name) for p in _mutable(op)]
        self.pairs = [
            (index, at)
            for index, p in enumerate(signature.parameters)
            if p.array and gradient.keeps(p.name) and index not in mutable
            for at in mutable
        ]
        """Each saved input, with each array that might overwrite it."""
        self.markable = [(self.names.index(p.name), Place(p.name, None)) for p in markable(op)]
        self.sources = [index for index, name in enumerate(self.names) if name in gradient.inputs]
        self.differentiable = [signature.outputs.index(it) for it in gradient.outputs]

    def apply(self, *args: Any) -> Any:
        given = list(args)
        for index, at in self.pairs:
            one, other = args[index], args[at]
            if one is not None and other is not None and storages_meet(one, other):
                given[index] = one.clone()
        if not self.markable:
            return self.record(*given)
        values, carried, bases = dict(zip(self.names, args)), [], []  # noqa: B905
        mode = recurrence.mode_of(self.op, values)
        for index, place in self.markable:
            if (tensor := args[index]) is None:
                continue
            base = base_of(tensor)
            if tensor.requires_grad:
                origin = getattr(base.grad_fn, "pyffiops_origin", None)
                if not origin:
                    if not is_marked(tensor):
                        return NotImplemented
                    origin = origin_of(tensor)
                given[index] = tensor.detach()
                if origin and recurrence.carries_gradient(
                    self.op, values, place, origin[0], _trial
                ):
                    carried.append(base)
            if _is_inexact(base) and not base.is_inference():
                bases.append((base, (mode, place), tensor.requires_grad))
        result = self.record(*given)
        results = result if self.several else (result,)
        if carried:
            follow([results[index] for index in self.differentiable], carried)
        sources = [args[i] for i in self.sources if args[i] is not None and args[i].requires_grad]
        for base, origin, was_marked in bases:
            if was_marked or (base.requires_grad and is_marked(base)):
                base.detach_()
            _mark(base, origin, sources)
        _unmark_later([base for base, _, _ in bases], results)
        return result


private.hide_from_dynamo(Marker.apply)


def _read(method: Any, reference: Any, /, *args: Any, **kwargs: Any) -> Any:
    tensor = reference()
    plain = tensor.detach()
    if type(tensor) is torch.nn.Parameter:
        plain = torch.nn.Parameter(plain, requires_grad=False)
    vars(plain).update({name: it for name, it in vars(tensor).items() if name not in _READERS})
    if method is torch.Tensor.__reduce_ex__:
        return plain.__reduce_ex__(*args)
    return method(plain, *args, **kwargs)


def _after_backward(bases: list[weakref.ref[torch.Tensor]], *_: Any) -> None:
    def unmark_all() -> None:
        for reference in bases:
            if (base := reference()) is not None:
                unmark(base)

    if torch.compiler.is_dynamo_compiling():  # compiled autograd traces hooks
        torch.compiler.disable(_after_backward)(bases)  # type: ignore[no-untyped-call]
    elif private.backward_keeps_graph():
        return
    elif private.in_compiled_autograd():  # which calls nothing after its pass
        unmark_all()
    else:  # checkpointing may yet mark them again in this pass
        private.after_backward_pass(unmark_all)


def unmark(base: torch.Tensor) -> None:
    if base.requires_grad and is_marked(base) and not private.is_transformed(base):
        base.detach_()
    for name in _READERS:
        vars(base).pop(name, None)


def refuse_gradients(outputs: Iterable[torch.Tensor], marked: Sequence[torch.Tensor]) -> None:
    """Raise if a gradient of these outputs would reach a mark, and remove the marks.

    A compiler needs this, since it differentiates every output beforehand, used or not.
    """
    nodes = [it.grad_fn for it in outputs if not any(base_of(it) is base for base in marked)]
    for base in marked:
        unmark(base)
    if origin := next(filter(None, _ends(nodes)), None):
        raise TypeError(recurrence.refusal(origin))
