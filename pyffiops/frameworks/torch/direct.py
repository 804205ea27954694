"""A shortcut into autograd for the usual call: plain tensors, and no list of them.

It records what autograd.py would, but works out once for each op where every argument goes. The
steps that every call takes are in native/frameworks/torch_recording.c.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.core import native
from pyffiops.frameworks import gradients, saving
from pyffiops.frameworks.arguments import frozen, is_mutable, markable
from pyffiops.frameworks.torch import PLAIN_TYPES, autograd, private
from pyffiops.signature import Parameter
from pyffiops.signature.model import MAX_SLOTS

Items = tuple[Any, ...]

_ARRAY, _OPTIONAL, _DIFFERENTIATED, _MAY_REQUIRE_GRAD, _HAS_DEFAULT = 1, 2, 4, 8, 16


@functools.cache
def recorder(op: Op) -> Callable[..., Any] | None:
    """Return what records a call if it is such a one, and otherwise gives NotImplemented."""
    gradient, signature = gradients.gradient_of(op), op.description.signature
    if not gradient or gradient.ambiguous or len(signature.parameters) > MAX_SLOTS:
        return None
    backward, parameters = gradient.op.description.signature, signature.parameters
    slots = (*parameters, *signature.outputs, *backward.outputs)
    if any(it.kind == "list[array]" for it in slots) or any(map(is_mutable, backward.parameters)):
        return None

    def role(p: Parameter) -> int:
        found = _HAS_DEFAULT * p.has_default
        if p.array:
            is_allowed = p in markable(op) if p.array.mutable else p.array.no_grad
            found |= _ARRAY | _OPTIONAL * p.optional | _MAY_REQUIRE_GRAD * is_allowed
        return found | (_DIFFERENTIATED | _MAY_REQUIRE_GRAD) * (p.name in gradient.inputs)

    kind = _WithObjects if any(slot.class_name for slot in gradient.saved) else _Function
    apply = kind(op, gradient).apply
    if any(map(is_mutable, parameters)):
        from pyffiops.frameworks.torch import written

        apply = written.Marker(op, gradient, apply).apply
    return native.torch_recorder(  # type: ignore[no-any-return]
        apply,
        tuple(p.name for p in parameters),
        tuple(p.default for p in parameters),
        bytes(map(role, parameters)),
        sum(not p.keyword_only for p in parameters),
        bool(op.description.autocast),
    )


def _picker(names: Sequence[str], among: Sequence[str]) -> Callable[[Items], Items]:
    """Return what takes the named items out of a tuple that is in the order of `among`."""
    places = [among.index(name) for name in names]
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _keywords(op: Op) -> tuple[str, ...]:
    return tuple(p.name for p in op.description.signature.parameters if p.keyword_only)


def _by_position(op: Op) -> Callable[..., Any]:
    if not (names := _keywords(op)):
        return op
    count = len(op.description.signature.parameters) - len(names)
    return lambda *given, **more: op(*given[:count], **dict(zip(names, given[count:])), **more)  # noqa: B905


class _Function:
    def __init__(self, op: Op, gradient: gradients.Derivative) -> None:
        signature, backward = op.description.signature, gradient.op.description.signature
        self.op, self.gradient, self.several = op, gradient, len(signature.outputs) > 1
        self.run, self.run_backward = _by_position(op), _by_position(gradient.op)
        self.names = [p.name for p in signature.parameters]
        outputs = [output.name for output in signature.outputs]
        self.differentiable = [outputs.index(output.name) for output in gradient.outputs]
        self.constants = _picker([it.name for it in gradient.constants if it.array], outputs)

        slots, shapes = self.names + outputs, sorted(gradient.shapes)
        tensors = [it.name for it in gradient.saved if it.array and it.name not in shapes]
        attributes = [it.name for it in gradient.saved if not it.array]
        self.tensors, self.attributes = _picker(tensors, slots), _picker(attributes, slots)
        self.shapes = _picker(shapes, slots) if shapes else None
        self.freezes = any(slot.is_list or slot.kind == "bytes" for slot in gradient.saved)

        link = [""] * gradient.needs_link
        cotangents = [f"d_{name}" if name in gradient.seeded else "" for name in outputs]
        defaults = [f"{p.name}=" for p in backward.parameters]
        self.arguments = _picker(
            [gradient.takes.get(p.name, f"{p.name}=") for p in backward.parameters],
            cotangents + link + tensors + link + attributes + defaults + shapes,
        )
        self.defaults = tuple(p.default for p in backward.parameters)
        self.made = [output.name for output in backward.outputs]
        self.routes = functools.cache(self.route)

        self.inputs = self.names
        """The parameters that autograd is given."""

        forward = self.forward
        needs_python = self.several or link or shapes or self.freezes or not gradient.outputs
        is_simple = type(self) is _Function and not needs_python
        if is_simple:
            indices = (bytes(map(slots.index, names)) for names in (tensors, attributes))
            forward = native.torch_forward(op, _keywords(op), *indices)
            self.inputs = [name for name in self.names if name in gradient.inputs]
        function = autograd.make_function(op, forward=forward, backward=self.backward)
        private.shorten_backward(
            function, self.short_backward(is_simple), attributes=(), after_backward=None
        )
        self.record = function.apply
        self.apply: Callable[..., Any] = self.apply_and_unpack
        if is_simple:
            self.apply = native.torch_apply(self.record, bytes(map(slots.index, self.inputs)))

    def short_backward(self, is_simple: bool) -> Callable[..., Any]:
        """Most ops have one gradient, which is all that their gradient op returns."""
        general, pick, run, defaults = (
            self.backward,
            self.arguments,
            self.run_backward,
            self.defaults,
        )
        is_grad_enabled = torch.is_grad_enabled

        def backward(ctx: Any, d_y: Any) -> Any:
            if is_grad_enabled():
                return general(ctx, d_y)
            return run(*pick((d_y, *ctx.saved_tensors, *ctx.attributes, *defaults)))

        has_one = len(self.inputs) == len(self.made) == 1
        if is_simple and has_one and not (self.gradient.no_tangent or markable(self.op)):
            return backward
        return lambda ctx, *given: general(ctx, *given)

    def apply_and_unpack(self, *given: Any) -> Any:
        results = self.record(*given)
        if self.several:
            return self.op._result_type(*results[: len(results) - self.gradient.needs_link])
        return results[0]

    def forward(self, ctx: Any, *given: Any) -> Items:
        results: Items = tuple(self.run(*given)) if self.several else (self.run(*given),)
        slots = given + results
        saved, attributes = self.tensors(slots), self.attributes(slots)
        ctx.attributes = tuple(map(frozen, attributes)) if self.freezes else attributes
        if self.shapes:
            ctx.stand_ins = [_stand_in(it) for it in self.shapes(slots)]
        if self.several or self.gradient.needs_link:  # or torch would make zeros for all of them
            ctx.set_materialize_grads(False)
            ctx.layouts = {
                index: (it.shape, it.dtype, it.device)
                for index in self.differentiable
                if (it := results[index]) is not None
            }
        if constants := self.constants(results):
            ctx.mark_non_differentiable(*[it for it in constants if it is not None])
        if self.gradient.needs_link:
            link = (autograd.make_link(next(it for it in given if type(it) in PLAIN_TYPES)),)
            results, saved = results + link, saved + link
        ctx.save_for_backward(*saved)
        return results

    def backward(self, ctx: Any, *given: Any) -> Items:
        if ctx.after_backward:
            ctx.after_backward()
        if len(given) > 1:
            given = tuple(
                autograd.zeros(*ctx.layouts[index]) if it is None and index in ctx.layouts else it
                for index, it in enumerate(given)
            )
        tensors = given + ctx.saved_tensors
        offered = tensors + ctx.attributes + self.defaults
        if self.shapes:
            offered += tuple(make() for make in ctx.stand_ins)
        arguments = self.arguments(offered)
        out, by_input = self.routes(ctx.needs_input_grad)
        if torch.is_grad_enabled() or private.in_forward_mode() or private.transforms_are_active():
            find = functools.partial(self.find, arguments, out, by_input)
            return autograd.differentiate(self.gradient, find, tensors)
        found = self.run_backward(*arguments, out=out) if out else self.run_backward(*arguments)
        return by_input((*found, None) if len(self.made) > 1 else (found, None))

    def find(self, arguments: Items, out: Items | None, by_input: Any, is_last: bool) -> Any:
        skips = is_last and not private.transforms_are_active()
        found = self.run_backward(*arguments, out=out if skips else None)
        return by_input((*found, None) if len(self.made) > 1 else (found, None))

    def route(self, needed: Sequence[bool]) -> tuple[Items | None, Callable[[Items], Items]]:
        """Return the `out` that skips the other gradients, and what puts these in their places."""
        names = self.gradient.inputs.intersection(itertools.compress(self.inputs, needed))
        places = [self.gradient.gives[name] if name in names else "" for name in self.inputs]
        return self.gradient.out_for(names), _picker(places, [*self.made, ""])


def _stand_in(given: Any) -> Callable[[], Any]:
    return autograd.stand_in(given) if isinstance(given, torch.Tensor) else lambda: given


class _WithObjects(_Function):
    """For a gradient op that takes an object, which must not change before it runs."""

    def forward(self, ctx: Any, *given: Any) -> Items:
        values = dict(zip(self.names, given, strict=True))
        ctx.versions = saving.object_versions(self.op, self.gradient, values)
        return super().forward(ctx, *given)

    def backward(self, ctx: Any, *given: Any) -> Items:
        names = (slot.name for slot in self.gradient.saved if not slot.array)
        saved = dict(zip(names, ctx.attributes, strict=True))
        with saving.objects_unchanged(self.op, self.gradient, saved, ctx.versions):
            return super().backward(ctx, *given)


# C calls these, also where a compiled function has left its graph to make a plain call.
private.hide_from_dynamo(_Function.apply_and_unpack)
