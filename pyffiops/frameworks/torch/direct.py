"""A shortcut into autograd for the usual call: plain tensors, and no list of them.

It records what autograd.py would, but works out once for each op where every argument goes.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from pyffiops.calling.op import Op
from pyffiops.frameworks import gradients, recurrence, saving
from pyffiops.frameworks.arguments import Place, frozen, is_mutable, markable
from pyffiops.frameworks.torch import PLAIN_TYPES, autocast_is_on, autograd, private, written

Items = tuple[Any, ...]


def shortcut(op: Op) -> Callable[[Items, dict[str, Any]], Any]:
    """Return what makes a call whose arguments C has matched, or gives NotImplemented."""
    gradient = gradients.gradient_of(op)
    if gradient and not gradient.ambiguous:
        forward, backward = op.description.signature, gradient.op.description.signature
        slots = (*forward.parameters, *forward.outputs, *backward.outputs)
        if not (
            any(slot.kind == "list[array]" for slot in slots)
            or any(map(is_mutable, backward.parameters))
        ):
            has_objects = any(slot.class_name for slot in gradient.saved)
            kind = _WithObjects if has_objects else _Function
            return kind(op, gradient).call
    return lambda args, kwargs: NotImplemented


def _picker(names: Sequence[str], among: Sequence[str]) -> Callable[[Items], Items]:
    """Return what takes the named items out of a tuple that is in the order of `among`."""
    places = [among.index(name) for name in names]
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _by_position(op: Op) -> Callable[..., Any]:
    parameters = op.description.signature.parameters
    names = [p.name for p in parameters]
    if not any(p.keyword_only for p in parameters):
        return op
    return lambda *given, **more: op(**dict(zip(names, given, strict=True)), **more)


class _Function:
    def __init__(self, op: Op, gradient: gradients.Gradient) -> None:
        signature, backward = op.description.signature, gradient.op.description.signature
        self.op, self.gradient, self.several = op, gradient, len(signature.outputs) > 1
        self.run, self.run_backward = _by_position(op), _by_position(gradient.op)
        self.names = [p.name for p in signature.parameters]
        self.defaults = tuple(p.default for p in signature.parameters)
        self.arrays = [
            (index, p.optional, p.name in gradient.inputs)
            for index, p in enumerate(signature.parameters)
            if p.array
        ]
        outputs = [output.name for output in signature.outputs]
        self.differentiable = [outputs.index(output.name) for output in gradient.outputs]
        self.constants = _picker([it.name for it in gradient.constants if it.array], outputs)

        tensors = [slot.name for slot in gradient.saved if slot.array]
        attributes = [slot.name for slot in gradient.saved if not slot.array]
        self.tensors = _picker(tensors, self.names + outputs)
        self.attributes = _picker(attributes, self.names + outputs)
        self.freezes = any(slot.is_list or slot.kind == "bytes" for slot in gradient.saved)
        cotangents = [f"d_{name}" for name in outputs]
        extra = [""] * gradient.needs_link
        taken = [p.name for p in backward.parameters]
        self.arguments = _picker(taken, cotangents + extra + tensors + extra + attributes + taken)
        self.backward_defaults = tuple(p.default for p in backward.parameters)

        self.made = [output.name for output in backward.outputs]
        self.routes = functools.cache(self.route)
        self.record = autograd.make_apply(op, self.forward, self.backward)
        self.mutable = [index for index, p in enumerate(signature.parameters) if is_mutable(p)]
        self.saved_inputs = [
            index
            for index, p in enumerate(signature.parameters)
            if p.name in tensors and index not in self.mutable
        ]
        self.markable = {self.names.index(p.name): Place(p.name, None) for p in markable(op)}
        self.sources = [index for index, _, has_gradient in self.arrays if has_gradient]
        self.apply = self.apply_and_mark if self.mutable else self.record

    def call(self, args: Items, kwargs: dict[str, Any]) -> Any:
        count = len(args)
        if not kwargs:
            args += self.defaults[count:]
        elif kwargs.keys() <= set(self.names):
            args += tuple(map(kwargs.get, self.names[count:], self.defaults[count:]))
        else:
            return NotImplemented
        for index, is_optional, has_gradient in self.arrays:
            tensor = args[index]
            if type(tensor) not in PLAIN_TYPES:
                if not (tensor is None and is_optional):
                    return NotImplemented
            elif (
                not has_gradient
                and tensor.requires_grad
                and not (index in self.markable and written.is_marked(tensor))
            ):
                return NotImplemented
        if self.op.description.autocast and autocast_is_on():
            return NotImplemented
        results = self.apply(*args)
        if self.several:
            return self.op._result_type(*results[: len(results) - self.gradient.needs_link])
        return results[0]

    def apply_and_mark(self, *args: Any) -> Items:
        given = list(args)
        for index in self.saved_inputs:
            for at in self.mutable if args[index] is not None else ():
                if args[at] is not None and written.storages_meet(args[index], args[at]):
                    given[index] = args[index].clone()
        if not self.markable:
            return self.record(*given)  # type: ignore[no-any-return]
        values, carried, tensors = dict(zip(self.names, args, strict=True)), [], []
        mode = recurrence.mode_of(self.op, values)
        for index, place in self.markable.items():
            if (tensor := args[index]) is None:
                continue
            tensors.append((tensor, (mode, place)))
            if tensor.requires_grad:
                given[index], origin = tensor.detach(), written.origin_of(tensor)
                if origin and written.carries_gradient(self.op, values, place, origin[0]):
                    carried.append(written.base_of(tensor))
        results: Items = self.record(*given)
        if carried:
            written.follow([results[index] for index in self.differentiable], carried)
        sources = [args[i] for i in self.sources if args[i] is not None and args[i].requires_grad]
        if sources:
            written.mark_all(tensors, sources, results)
        return results

    def forward(self, ctx: Any, *given: Any) -> Items:
        results: Items = tuple(self.run(*given)) if self.several else (self.run(*given),)
        slots = given + results
        saved, attributes = self.tensors(slots), self.attributes(slots)
        ctx.attributes = tuple(map(frozen, attributes)) if self.freezes else attributes
        if self.several or self.gradient.needs_link:  # or torch would make zeros for all of them
            ctx.set_materialize_grads(False)
            ctx.layouts = {
                index: (it.shape, it.dtype, it.device)
                for index in self.differentiable
                if (it := results[index]) is not None
            }
            ctx.mark_non_differentiable(*[it for it in self.constants(results) if it is not None])
        if self.gradient.needs_link:
            link = (autograd.make_link(next(it for it in given if type(it) in PLAIN_TYPES)),)
            results, saved = results + link, saved + link
        ctx.save_for_backward(*saved)
        return results

    def backward(self, ctx: Any, *given: Any) -> Items:
        if len(given) > 1:
            given = tuple(
                autograd.zeros(*ctx.layouts[index]) if it is None and index in ctx.layouts else it
                for index, it in enumerate(given)
            )
        tensors, needed = given + ctx.saved_tensors, ctx.needs_input_grad
        arguments = self.arguments(tensors + ctx.attributes + self.backward_defaults)
        out, by_input = self.routes(needed)

        def find(is_last: bool) -> Items:
            if out and is_last and not private.transforms_are_active():
                found = self.run_backward(*arguments, out=out)
            else:
                found = self.run_backward(*arguments)
            return by_input((*found, None) if len(self.made) > 1 else (found, None))

        return autograd.differentiate(self.gradient, find, tensors)

    def route(self, needed: Sequence[bool]) -> tuple[Items | None, Callable[[Items], Items]]:
        """Return the `out` that skips the other gradients, and what puts these in their places."""
        names = self.gradient.inputs.intersection(itertools.compress(self.names, needed))
        places = [f"d_{name}" if name in names else "" for name in self.names]
        return self.gradient.out_for(names), _picker(places, [*self.made, ""])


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
