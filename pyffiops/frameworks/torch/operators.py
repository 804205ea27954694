"""Defines a `torch.library` operator for each op."""

from __future__ import annotations

from typing import Any

import torch

from pyffiops.calling.op import Op
from pyffiops.forking import setup_lock
from pyffiops.frameworks import gradients, torch_schemas
from pyffiops.frameworks.arguments import Values, has_objects, is_mutable, is_number
from pyffiops.frameworks.torch import exports_onnx, private, schema, stored
from pyffiops.frameworks.torch.kernels import Kernels
from pyffiops.signature import Signature

_TENSOR_FLOATS = "__tensor_floats"
_HELD = (torch.Tensor, schema.TensorFloat)

_by_op: dict[tuple[Op, str | None, bool], Kernels] = {}
_by_name: dict[tuple[str, str, bool], Kernels] = {}
_defining: set[str] = set()
_libraries: dict[str, Any] = {}
"""Kept for good: torch forgets an operator when its library is collected."""


def kernels_of(op: Op, namespace: str | None = None, *, tensor_floats: bool = False) -> Kernels:
    """Return the op's operator, defining it on first use. See `schema.write` for the last."""
    tensor_floats = tensor_floats and bool(schema.floats(op.description.signature))
    key = op, namespace, tensor_floats
    if key not in _by_op:
        private.require_supported_version()
        private.require("CachingMode", "CachedMode", "register_namedtuple")
        with setup_lock:
            _by_op[key] = _claim(op, namespace, tensor_floats)
            for other in gradients.family(op)[1:]:  # a graph from torch's cache may name these
                if not has_objects(other.description.signature):
                    kernels_of(other, tensor_floats=tensor_floats)
    return _by_op[key]


def dispatch(op: Op, values: Values) -> Values:
    """Call an op's operator, and return its outputs."""
    signature = op.description.signature
    in_tensors = schema.floats(signature)
    values = values | {  # a gradient op may take a scalar output, which is a tensor here
        p.name: schema.map_held(p, values[p.name], lambda it: it.item())
        for p in signature.parameters
        if isinstance(values[p.name], _HELD) and p not in in_tensors
    }
    floats = [values[p.name] for p in in_tensors if not p.array or is_number(p, values[p.name])]
    varying = (*_HELD, torch.SymFloat, torch.SymInt) if exports_onnx() else _HELD
    has_tensors = any(isinstance(it, varying) for it in private.pytree.tree_leaves(floats))
    if has_tensors:  # a gradient op may have floats of its own, which take their defaults
        values |= {p.name: schema.float_in_tensors(p, values[p.name]) for p in in_tensors}
    if torch.compiler.is_exporting():
        from pyffiops.frameworks.torch import constants

        constants.refuse_floats_from_data(op, values)
        if not exports_onnx():  # whose models check their sizes, and so need not fix them
            constants.fix_sizes_behind_bools(values)
    return kernels_of(op, tensor_floats=has_tensors).call(values)


def _claim(op: Op, chosen: str | None, tensor_floats: bool) -> Kernels:
    for namespace in [chosen] if chosen else stored.namespaces(op):
        key = namespace, op.__name__, tensor_floats
        if key not in _by_name:
            _defining.add(namespace)
            try:
                _by_name[key] = _define(op, namespace, tensor_floats)
            except ValueError:  # an exported library may have the name
                if chosen or namespace.endswith("_exact"):
                    raise
                continue
            finally:
                _defining.remove(namespace)
        owner = _by_name[key].op.library
        if owner is op.library or stored.digest(owner) == stored.digest(op.library):
            return _by_name[key]
    raise ValueError(
        f"torch.ops.{namespace}.{op.__name__} already belongs to {owner.__file__}, and torch "
        "cannot redefine an operator. Choose another namespace, or use a new process."
    )


def _define(op: Op, namespace: str, tensor_floats: bool) -> Kernels:
    signature = op.description.signature
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "FRAGMENT")  # type: ignore[no-untyped-call]
    library, scope = _libraries[namespace], getattr(torch.ops, namespace)
    name = (
        torch_schemas.operator_name(op.__name__, op.library.__all__)
        + _TENSOR_FLOATS * tensor_floats
    )
    is_random, writes = (
        "random" in op.description.traits,
        any(map(is_mutable, signature.parameters)),
    )
    tags = [torch.Tag.pt2_compliant_tag]
    tags += [torch.Tag.nondeterministic_seeded] * is_random
    tags += [torch.Tag.cudagraph_unsafe] * (is_random or tensor_floats or _uses_host(signature))

    def define(name: str, *, functional: bool, has_effect: bool) -> Any:
        text = schema.write(signature, tensor_floats=tensor_floats, functional=functional)
        try:  # TorchScript takes a conservative operator to have side effects
            library.define(name + text, "CONSERVATIVE" if has_effect else "", tags=tags)
        except RuntimeError as error:
            raise ValueError(f"{op.full_name} cannot be {namespace}::{name}: {error}") from None
        if has_effect:  # so that it is never dropped, merged, moved or recomputed
            private.register_effect(library, f"{namespace}::{name}", private.ORDERED)
        return getattr(scope, name).default

    has_effect = not writes and (is_random or not signature.outputs)
    kernels = Kernels(op, define(name, functional=False, has_effect=has_effect), dispatch)
    kernels.register(library, name, tensor_floats=tensor_floats)
    if writes:
        functional = define(name + torch_schemas.FUNCTIONAL, functional=True, has_effect=is_random)
        kernels.register_functional(library, name + torch_schemas.FUNCTIONAL, functional)
    if op.description.is_elementwise or schema.differs(signature):
        from pyffiops.frameworks.torch import operands

        private.translate_calls(kernels.overload, operands.translator(op))
    stored.prepare(signature)
    return kernels


def _uses_host(signature: Signature) -> bool:
    """Whether a call reads or writes values on the host, which a replayed graph would not."""
    return any(not output.array for output in signature.outputs) or any(
        slot.array and (slot.array.host or slot.array.dynamic) for slot in signature.slots
    )


def _define_stored(op: Op, namespace: str) -> None:
    if namespace not in _defining and not has_objects(op.description.signature):
        kernels_of(op, namespace)


stored.install(_define_stored)
