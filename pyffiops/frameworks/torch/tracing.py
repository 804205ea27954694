"""What Dynamo traces in place of a plain op, whose own call is C and so hidden from it.

`call` never runs for real, and keeps to the Python that Dynamo understands. A call that the
operator might read differently leaves the graph, so that the op itself runs or refuses it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false, has_static_value

from pyffiops.arrays import dtype_names
from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.torch import autocast_is_on, operators, private, schema
from pyffiops.loading import registry
from pyffiops.signature import Parameter
from pyffiops.signature.model import CALL_KEYWORDS

_constant: Any = torch.compiler.assume_constant_result
"""Dynamo runs such a function rather than tracing it, and can give it only constants."""
_graph_break = private.graph_break

_TYPES: dict[str, Any] = {
    "array": torch.Tensor,
    "array or number": (torch.Tensor, int, float, complex),
    "array or int": (torch.Tensor, int),
    "array or float": (torch.Tensor, int, float),
    "array or bool": torch.Tensor,
    "seed": (torch.Tensor, int),
    "int": int,
    "float": (int, float),
    "varying float": (int, float),
    "complex": (int, float, complex),
    "bool": bool,
    "str": str,
    "bytes": bytes,
}


class _Prepared(NamedTuple):
    """What `call` needs of an op, in forms that Dynamo can read."""

    overload: Any
    with_tensor_floats: Any
    kinds: dict[str, tuple[str, bool, bool]]
    """The key in `_TYPES`, whether it is a list, and whether it may be None."""
    keywords: dict[str, str]
    number_keywords: dict[str, str]
    """For each `float | T[N]` whose number may be given as a tensor."""
    defaults: dict[str, Any]
    is_factory: bool
    needs_tensor: bool
    result_type: Any
    full_name: str
    scalars: tuple[bool, ...]


@_constant  # type: ignore[untyped-decorator]
def _prepare(identity: str) -> tuple[bool, bool, bool]:
    """Return whether it has an operator, may be given floats as tensors, and is recompiled."""
    ops = (op for library in registry.loaded_libraries() for op in vars(library).values())
    op = next(op for op in ops if isinstance(op, Op) and op._identity == identity)
    signature = op.description.signature
    if arguments.has_objects(signature):
        return False, False, False
    if not hasattr(op, "_for_dynamo"):
        op._for_dynamo = _Prepared(
            operators.kernels_of(op).overload,
            # A shape function needs the floats' values while tracing.
            operators.kernels_of(op, tensor_floats=not signature.needs_shape_function).overload,
            {p.name: _kind(op, p) for p in signature.parameters},
            {p.name: schema.identifier(p.name) for p in signature.parameters},
            {p.name: schema.number_keyword(p) for p in schema.floats(signature) if p.number},
            {p.name: p.default for p in signature.parameters if p.has_default},
            schema.is_factory(signature),
            not all(output.is_list for output in signature.outputs),  # or it returns NumPy's
            op._result_type if len(signature.outputs) > 1 else None,
            op.full_name,
            tuple(not output.array for output in signature.outputs),
        )
    trace = private.trace_id()
    is_repeat = bool(trace and trace.compile_id.frame_compile_id)
    if is_repeat and trace.attempt == 0:  # or a float that was once a constant would stay one
        private.forget_fixed_floats()
    return True, not (torch.compiler.is_exporting() or signature.needs_shape_function), is_repeat


def _kind(op: Op, parameter: Parameter) -> tuple[str, bool, bool]:
    kind, array = parameter.item_kind, parameter.array
    if array and array.seed:
        kind = "seed"
    elif parameter.number:
        kind = f"array or {parameter.number}"
    elif array and op.description.is_elementwise and not array.mutable:
        kind = "array or number"
    elif parameter in schema.floats(op.description.signature):
        kind = "varying float"
    may_be_none = parameter.optional or kind == "seed" or bool(parameter.default_variable)
    return kind, parameter.is_list, may_be_none


@_constant  # type: ignore[untyped-decorator]
def _dtype_name(given: object) -> str:
    return dtype_names.name_of(given) or ""


def call(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    has_operator, floats_may_vary, is_repeat = _prepare(op._identity)
    if not has_operator:
        _graph_break(
            "a graph cannot hold a pyffiops object, nor text or a list of any length that an op "
            "returns. Call the op outside the graph."
        )
        return op(*args, **kwargs)
    prepared: _Prepared = op._for_dynamo
    kinds, names = prepared.kinds, list(prepared.kinds)
    out, like = kwargs.get("out"), kwargs.get("like")
    given = [(names[i] if i < len(names) else "", args[i]) for i in range(len(args))]
    given += [(name, value) for name, value in kwargs.items() if name not in CALL_KEYWORDS]
    if not (
        (not prepared.needs_tensor or any(map(_has_tensor, (*args, *kwargs.values()))))
        and all(name in kinds and _fits(value, *kinds[name]) for name, value in given)
        and _fits(like, "array", False, True)
        and kwargs.get("stream") is None
    ):
        _graph_break(
            "a pyffiops op is compiled only if it is given tensors, Python values of its "
            "parameters' types, and no stream=. Without any tensor, use pyffiops.to_torch(op)."
        )
        return op(*args, **kwargs)
    given = [(name, _from_numpy(value, given)) for name, value in given]
    if out is not None and op.description.autocast and autocast_is_on():
        return _cast_for_out(op, {**prepared.defaults, **dict(given)}, out, like)
    floats_vary = floats_may_vary and any(
        (kinds[name][0] == "varying float" or _is_number(prepared, name, value))
        and _varies(value, is_repeat)
        for name, value in given
    )
    numbers = {}
    if floats_vary:
        given += [pair for pair in prepared.defaults.items() if pair[0] not in dict(given)]
        numbers = {name: it for name, it in given if _is_number(prepared, name, it)}
        given = [(name, None if name in numbers else it) for name, it in given]
    spelled = [_spell(value, kinds[name][0], floats_vary) for name, value in given]
    keywords = {prepared.keywords[given[i][0]]: spelled[i] for i in range(len(args), len(given))}
    for name, number in numbers.items():
        keywords[prepared.number_keywords[name]] = schema.as_tensors(number)
    if prepared.is_factory and like is not None:
        keywords["device"] = like.device
    overload = prepared.with_tensor_floats if floats_vary else prepared.overload
    result = overload(*spelled[: len(args)], **keywords)
    results = (result,) if prepared.result_type is None else result
    if out is not None:
        from pyffiops.frameworks.torch import outputs

        mutated = arguments.mutated(op, {**prepared.defaults, **dict(given)})
        results = outputs.copy_out(prepared.full_name, results, out, mutated)
    if any(prepared.scalars):
        results = [it.item() if prepared.scalars[i] else it for i, it in enumerate(results)]
    return results[0] if prepared.result_type is None else prepared.result_type(*results)


def _is_number(prepared: _Prepared, name: str, value: Any) -> bool:
    return name in prepared.number_keywords and isinstance(value, (int, float))


def _cast_for_out(op: Op, values: dict[str, Any], out: Any, like: Any) -> Any:
    """The operator would cast without knowing of `out=`."""
    from pyffiops.frameworks.torch import autocast

    values = autocast.cast(op, values, out)
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        return call(op, (), {**values, "out": out, "like": like})


def _from_numpy(value: Any, given: list[tuple[str, Any]]) -> Any:
    """Dynamo shows a NumPy scalar as an array with no axes."""
    if not isinstance(value, np.ndarray):
        return value
    devices = [it.device for _, it in given if isinstance(it, torch.Tensor)]
    return torch.from_numpy(value).to(devices[0] if devices else "cpu")


def _spell(value: Any, kind: str, floats_vary: bool) -> Any:
    if value is None:
        return None
    if kind == "type":
        return getattr(torch, _dtype_name(value))
    if kind == "bytes":  # which a graph cannot hold
        return list(value)
    return schema.as_tensors(value) if kind == "varying float" and floats_vary else value


def _varies(value: Any, is_repeat: bool) -> bool:
    """At first a float is taken as a constant, unless it comes from data and has no value yet."""
    if isinstance(value, (list, tuple)):
        return any(_varies(item, is_repeat) for item in value)
    if value is None or has_static_value(value):
        return False
    return is_repeat or not (guard_or_false(value > 0) or guard_or_false(value <= 0))


def _has_tensor(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return len(value) > 0 and isinstance(value[0], torch.Tensor)
    return isinstance(value, torch.Tensor)


def _fits(value: Any, kind: str, is_list: bool = False, may_be_none: bool = False) -> bool:
    if value is None:
        return may_be_none
    if is_list:
        return isinstance(value, (list, tuple)) and all(_fits(item, kind) for item in value)
    if kind == "type":
        return hasattr(torch, _dtype_name(value))
    if isinstance(value, np.ndarray):
        return kind == "seed" or (kind == "array or number" and value.ndim == 0)
    if isinstance(value, bool):
        return kind in ("bool", "array or bool", "array or number")
    return isinstance(value, _TYPES[kind])
