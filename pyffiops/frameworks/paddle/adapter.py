"""Ops as functions on Paddle's tensors."""

from __future__ import annotations

import functools
from typing import Any

import paddle

from pyffiops.calling.op import Op
from pyffiops.frameworks import arguments
from pyffiops.frameworks.paddle import eager, operands, private, rewinding, static
from pyffiops.frameworks.paddle.arrays import placement

_ATTRIBUTES = frozenset({int, float, bool, str, type(None)})


@functools.cache
def convert(op: Op) -> Any:
    private.require_supported_version()
    is_seeded = bool(arguments.seeds(op.description.signature))
    has_state = arguments.has_state(op)

    def function(*args: Any, **kwargs: Any) -> Any:
        hook = private.set_frame_hook(None)  # or `to_static` would translate our own functions
        try:
            first = _first_plain_tensor((*args, *kwargs.values()) if kwargs else args)
            if first is None or is_seeded or "like" in kwargs or "stream" in kwargs:
                return _call(op, args, kwargs)
            if has_state and private.is_first_run():
                return _call(op, args, kwargs)
            return op(*args, like=placement(first), **kwargs)
        finally:
            private.set_frame_hook(hook)

    functools.update_wrapper(function, op, updated=())
    function.__signature__ = op.__signature__  # type: ignore[attr-defined]
    del function.__wrapped__  # type: ignore[attr-defined]
    # `to_static` calls it between two graphs, or with `full_graph=True` to add a node to one.
    return paddle.jit.marker.force_dynamic(paddle.jit.marker.unified(function))


def _first_plain_tensor(given: tuple[Any, ...]) -> Any:
    """Return None unless the op can be called at once, which saves naming its arguments."""
    first = None
    for value in given:
        if isinstance(value, paddle.Tensor):
            if not value.stop_gradient and paddle.is_grad_enabled():
                return None
            first = value if first is None else first
        elif type(value) not in _ATTRIBUTES:
            return None
    return first if paddle.in_dynamic_mode() else None


def _require_plain_signature(op: Op) -> None:
    """A static graph's node has a fixed list of dense, row-major tensors."""
    signature = op.description.signature
    for each in signature.slots:
        is_output, array = each in signature.outputs, each.array
        is_fixed = array and not (array.dynamic or array.fortran or each.optional)
        if each.class_name or (is_output and not is_fixed) or (array and array.host):
            raise TypeError(
                f"{op.full_name}(): a static graph cannot hold {each.name}: {each.annotation}. "
                "Use to_static without full_graph=True, which calls the op between two graphs."
            )


def _call(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    out, like = kwargs.pop("out", None), kwargs.pop("like", None)
    if kwargs.pop("stream", None) is not None:
        raise TypeError(
            f"{op.full_name}(): Paddle chooses the stream. Replace stream= by "
            "`with paddle.device.stream_guard`."
        )
    if like is not None and not isinstance(like, operands.TENSORS):
        raise TypeError(f"{op.full_name}(): like must be a tensor, not {type(like).__name__}.")
    values = operands.convert(op, arguments.match(op, args, kwargs), like)
    if out is not None and (not paddle.in_dynamic_mode() or eager.gradient_for(op, values)):
        raise TypeError(
            f"{op.full_name}(): neither autograd nor a static graph can follow a write to out=. "
            "Leave it out."
        )
    if paddle.in_dynamic_mode():
        if arguments.has_state(op):
            rewinding.note(op, values)
        return arguments.as_result(op, eager.run(op, {**values, "out": out, "like": like}))
    _require_plain_signature(op)
    values = arguments.check_attributes(op, values, (paddle.pir.Value,))
    return arguments.as_result(op, static.run(op, values))
