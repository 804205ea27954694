"""What Dynamo traces in place of a plain op, whose own call is C and so hidden from it.

`call` never runs for real, and keeps to the Python that Dynamo understands.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from pyffiops.calling.op import Op
from pyffiops.frameworks.for_torch import operators, plain, schema
from pyffiops.loading import registry


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator, no-untyped-call, unused-ignore]
def _prepare(identity: str) -> bool:
    """Dynamo runs this rather than tracing it, and can give it only constants."""
    for library in registry.loaded_libraries():
        for op in vars(library).values():
            if isinstance(op, Op) and op._identity == identity:
                signature = op.description.signature
                op._for_dynamo = (
                    operators.overload_of(op),
                    tuple(p.name for p in signature.parameters),
                    tuple(p.name for p in signature.parameters if p.variable),
                    schema.is_factory(signature),
                    op._result_type if len(signature.outputs) > 1 else None,
                    op.full_name,
                )
    return True


def call(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    _prepare(op._identity)
    overload, names, dtype_names, is_factory, result_type, full_name = op._for_dynamo
    out, like = kwargs.get("out"), kwargs.get("like")
    tensors = [value for value in (*args, *kwargs.values()) if _has_tensor(value)]
    if not tensors or kwargs.get("stream") is not None:
        torch._dynamo.graph_break(
            "a pyffiops op is compiled only if it is given tensors and no stream=. "
            "Use pyffiops.to_torch(op), which always returns tensors."
        )
        return op(*args, **kwargs)
    positional = [
        _dtype(args[i]) if i < len(names) and names[i] in dtype_names else args[i]
        for i in range(len(args))
    ]
    keywords = {
        name: _dtype(value) if name in dtype_names else value
        for name, value in kwargs.items()
        if name not in ("out", "stream", "like")
    }
    if is_factory and like is not None:
        keywords["device"] = like.device
    result = overload(*positional, **keywords)
    if result_type is not None:
        return result_type(*(result if out is None else plain.copy_out(full_name, result, out)))
    return result if out is None else plain.copy_out(full_name, (result,), out)[0]


def _has_tensor(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return len(value) > 0 and isinstance(value[0], torch.Tensor)
    return isinstance(value, torch.Tensor)


def _dtype(given: Any) -> Any:
    if isinstance(given, torch.dtype):
        return given
    if isinstance(given, np.dtype):
        return getattr(torch, given.name)
    return getattr(torch, given if isinstance(given, str) else given.__name__)
