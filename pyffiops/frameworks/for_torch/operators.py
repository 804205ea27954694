"""Defines one `torch.library` operator for each op, named by its plugin's content."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.arguments import Values
from pyffiops.frameworks.for_torch import autograd, fakes, schema

_C: Any = torch._C
_UNWATCHED = _C.DispatchKeySet(_C.DispatchKey.BackendSelect).add(_C.DispatchKey.ADInplaceOrView)

_lock = threading.RLock()
_by_op: dict[Op, Any] = {}
_by_name: dict[tuple[str, str], Any] = {}
_libraries: dict[str, Any] = {}
"""Kept for good: torch forgets an operator when its library is collected."""


class DispatchKernel(Op):
    """A copy of an op that the dispatcher calls directly, with no Python frame in between.

    An op already knows whether it can run on its tensors' memory. Where it cannot, it asks for
    torch, and the request comes to `otherwise` rather than going round the dispatcher again.
    """

    def __init__(self, op: Op, otherwise: Callable[[str, Values], Any]) -> None:
        super().__init__(op.library, op.description, op._code)
        self.otherwise = otherwise


def overload_of(op: Op) -> Any:
    """Return the op's operator, defining it on first use."""
    if op not in _by_op:
        library = op.library
        namespace = f"pyffiops_{_ascii(library.__name__)}_{library.__image__.digest[:16]}"
        with _lock:
            if (namespace, op.__name__) not in _by_name:
                _by_name[namespace, op.__name__] = _define(op, namespace)
            _by_op[op] = _by_name[namespace, op.__name__]
    return _by_op[op]


def dispatch(op: Op, values: Values) -> Values:
    """Call an op's operator, and return its outputs."""
    args, kwargs = schema.spell(op, values)
    return arguments.from_result(op, overload_of(op)(*args, **kwargs))


def is_for_autograd_alone(reason: str) -> bool:
    """An op gives this reason last, once it has found that no mode or transform is watching."""
    return reason.endswith("requires grad")


def _ascii(name: str) -> str:
    return re.sub(r"\W", lambda found: f"u{ord(found[0]):x}", name, flags=re.ASCII)


def _define(op: Op, namespace: str) -> Any:
    signature = op.description.signature
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "FRAGMENT")  # type: ignore[no-untyped-call]
    library, scope = _libraries[namespace], getattr(torch.ops, namespace)
    name = _ascii(op.__name__)
    while hasattr(scope, name):  # such as `name`, which every namespace has
        name += "_op"
    tags = [torch.Tag.pt2_compliant_tag]
    if "random" in op.description.traits:
        tags.append(torch.Tag.nondeterministic_seeded)
    library.define(name + schema.write(signature), tags=tags)
    overload = getattr(scope, name).default
    kernels = _Kernels(op)
    library.impl(name, kernels.entry(kernels.backend), "CompositeExplicitAutograd")
    library.impl(name, kernels.entry(kernels.autograd), "Autograd")
    torch.library.register_fake(overload, kernels.fake, lib=library)
    if not signature.outputs and not overload._schema.is_mutable:  # or it would be dead code
        library._register_effectful_op(overload._name, torch._library.effects.EffectType.ORDERED)
    # torch admits no rule for keyword-only tensors, and falls back on a loop of its own.
    if not any(p.array and (p.array.mutable or p.keyword_only) for p in signature.parameters):
        torch.library.register_vmap(overload, kernels.vmap, lib=library)
    return overload


def _refuse(reason: str, values: Values) -> Any:
    raise TypeError(f"{reason}, and has no rule for this operator. Pass a plain tensor.")


class _Kernels:
    """What one operator does at each dispatch key."""

    def __init__(self, op: Op) -> None:
        self.op, self.signature = op, op.description.signature
        self._final = DispatchKernel(op, _refuse)

    def entry(self, kernel: Callable[[str, Values], Any]) -> Callable[..., Any]:
        """Return what the dispatcher calls: the op itself, wherever it can read the arguments."""
        parameters = self.signature.parameters
        first = parameters[0] if parameters else None
        # The op must meet a tensor before any symbolic integer, and no None in place of a default.
        is_direct = first and first.kind == "array" and first.array and not first.array.optional
        if is_direct and not any(schema.has_stand_in(p) and not p.keyword_only for p in parameters):
            return DispatchKernel(self.op, kernel)
        return lambda *args, **kwargs: kernel("", schema.read(self.op, args, kwargs))

    def autograd(self, reason: str, values: Values) -> Any:
        route = None if is_for_autograd_alone(reason) else dispatch
        return self._result(autograd.run(self.op, values, route))

    def backend(self, reason: str, values: Values) -> Any:
        """Run the kernel. Autograd, modes and transforms have all had their turn."""
        device = values.pop("device", None)
        with _C._ForceDispatchKeyGuard(_UNWATCHED, _C._dispatch_tls_local_exclude_set()):
            if device is not None and torch.device(device).type == "meta":
                return self._result(fakes.outputs(self.op, {**values, "device": device}))
            if device is not None or not any(arguments.arrays(self.signature.parameters, values)):
                values["like"] = torch.empty(0, device=device or "cpu")
            with torch.no_grad():
                return self._final(**values)

    def fake(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._result(fakes.outputs(self.op, schema.read(self.op, args, kwargs)))

    def vmap(self, info: Any, axes: tuple[Any, ...], /, *args: Any, **kwargs: Any) -> Any:
        """Call the op for each item: `*S` does not promise that items are independent."""

        def select(value: Any, axis: Any, index: int) -> Any:
            if isinstance(axis, (list, tuple)):
                return [select(*pair, index) for pair in zip(value, axis, strict=True)]
            if axis is None:
                return value
            if info.batch_size == 0:  # one item of zeros gives the shapes
                return value.new_zeros(value.shape[:axis] + value.shape[axis + 1 :])
            return value.select(axis, index)

        def stack(*items: torch.Tensor) -> torch.Tensor:
            return torch.stack(items)[: info.batch_size]

        overload = overload_of(self.op)
        indices = range(max(info.batch_size, 1))
        results = [overload(*select(args, axes, index), **kwargs) for index in indices]
        if not self.signature.outputs:
            return None, None
        return torch.utils._pytree.tree_map(stack, *results), 0

    @staticmethod
    def _result(outputs: Values) -> Any:
        return tuple(outputs.values()) if len(outputs) > 1 else next(iter(outputs.values()), None)
