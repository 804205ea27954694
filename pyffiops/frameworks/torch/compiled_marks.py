"""Carries the marks of written.py into and out of a compiled graph, which must not see them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.recurrence import Origin
from pyffiops.frameworks.torch import private, written


class Marks:
    """Those of one of Dynamo's graphs."""

    def __init__(self) -> None:
        self.made: list[torch.Tensor] = []
        self.arriving: dict[int, bool] = {}
        """By the storage of each marked `Mut` input, whether outputs follow from it."""

    def admit(self, op: Op, values: Values) -> None:
        """Have the graph take a call's `Mut` inputs for constants, if the real ones are marked."""
        mutable = filter(arguments.is_mutable, op.description.signature.parameters)
        for place, tensor in arguments.arrays(mutable, values):
            if not tensor.requires_grad or written.is_marked(tensor):
                continue
            base, storage = written.base_of(tensor), private.storage_id(tensor)
            for each in private.graph_inputs():
                if written.base_of(each.fake) is base and written.is_marked(each.real):
                    origin = written.origin_of(each.real)
                    self.arriving[storage] = bool(
                        origin
                        and any(p.name == place.name for p in arguments.markable(op))
                        and written.carries_gradient(op, values, place, origin[0])
                    )
                    base.detach_()

    def finish(self, module: Any) -> None:
        if not (self.made or self.arriving):
            return
        inputs = _examples(module.graph.find_nodes(op="placeholder"))
        outputs = _examples(private.pytree.tree_leaves(module.graph.output_node().args))
        storages = [_storage(it) for it in (*inputs, *outputs)]
        origins = {private.storage_id(it): written.origin_of(it) for it in self.made}
        leaving = {storages.index(s): it for s, it in origins.items() if it and s in storages}
        arriving = {
            i: self.arriving[s] for i, s in enumerate(storages[: len(inputs)]) if s in self.arriving
        }
        written.refuse_gradients(filter(torch.is_tensor, outputs), self.made)
        if (leaving or arriving) and not torch.compiler.is_exporting():
            private.wrap_backend(lambda backend: _Backend(backend, leaving, arriving))


def _examples(nodes: Any) -> list[Any]:
    return [it.meta.get("example_value") if isinstance(it, torch.fx.Node) else it for it in nodes]


def _storage(value: Any) -> int | None:
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return private.storage_id(value) if is_dense and not private.is_transformed(value) else None


class _Backend:
    """`leaving` goes by the index among inputs and then outputs, and `arriving` among inputs."""

    def __init__(self, backend: Any, leaving: dict[int, Origin], arriving: dict[int, bool]) -> None:
        self.backend, self.leaving, self.arriving = backend, leaving, arriving

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend, name)

    def __call__(self, module: Any, examples: list[Any]) -> Callable[..., Any]:
        examples = list(examples)
        for index in self.arriving:
            examples[index] = private.detached_example(examples[index])
        compiled = self.backend(module, examples)
        return lambda *inputs: self._run(compiled, inputs)

    def _run(self, compiled: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
        given = list(inputs)
        for index in self.arriving:
            if not written.is_marked(inputs[index]):
                raise TypeError(
                    "an op writes an input of the compiled function that requires grad, and a Mut "
                    "array gets no gradient. Pass a detached tensor."
                )
            given[index] = inputs[index].detach()
        outputs = compiled(*given)
        if carried := [inputs[index] for index, follows in self.arriving.items() if follows]:
            outputs = [it.clone() if _storage(it) and it.requires_grad else it for it in outputs]
            written.follow((it for it in outputs if _storage(it) and it.requires_grad), carried)
        tensors = (*inputs, *outputs)
        if sources := [it for it in given if isinstance(it, torch.Tensor) and it.requires_grad]:
            leaving = [(tensors[index], origin) for index, origin in self.leaving.items()]
            written.mark_all(leaving, sources, outputs)
        return outputs
