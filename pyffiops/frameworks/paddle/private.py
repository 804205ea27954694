"""Every private name of Paddle that pyffiops uses."""

from __future__ import annotations

from typing import Any

import paddle

OLDEST = "3.3"

FIRST_RUNS = {
    "RecomputeFunction.forward": "ctx",
    "_HPRecomputeFunction.forward": "ctx",
    "_recompute_without_reentrant": "storage",
}
LATER_RUNS = {
    "RecomputeFunction.backward": "ctx",
    "_HPRecomputeFunction.backward": "ctx",
    "_recompute_without_reentrant.<locals>.unpack": "storage",
}
"""The functions of `recompute` that call the user's, each with a variable that both runs share."""

RECOMPUTING_FUNCTIONS = tuple(LATER_RUNS)
BACKWARD_FUNCTIONS = ("PyLayerBackward.backward", "monkey_patch_tensor.<locals>.backward")


Generator: Any = paddle.base.core.Generator
"""What `paddle.seed` returns."""


def bump_version(tensor: paddle.Tensor) -> None:
    tensor._bump_inplace_version()


def has_storage(tensor: paddle.Tensor) -> bool:
    return bool(tensor._is_initialized())


def fast_methods() -> tuple[Any, Any] | None:
    """Return `has_storage` and `bump_version` as C calls them, if this Paddle has a fast path."""
    try:
        return paddle.Tensor._is_initialized, paddle.Tensor._bump_inplace_version
    except AttributeError:
        return None


empty: Any = getattr(paddle._C_ops, "empty", None) or (
    lambda shape, dtype, place: paddle.empty(shape, dtype, device=place)
)
"""Takes a shape, a dtype and a place, in a third of the time of `paddle.empty`."""


set_frame_hook: Any = getattr(paddle.base.core, "set_eval_frame", lambda hook: None)
"""Sets what `to_static` has Python call for each new frame, and returns the one before."""


def is_building_graph() -> bool:
    """Whether `to_static` is running a function once, for all of its later calls."""
    return not paddle.in_dynamic_mode() and bool(paddle.base.dygraph.base.in_to_static_mode())


def new_static_context() -> Any:
    """Return what carries saved values from a static layer's forward block to its backward."""
    return paddle.jit.dy2static.py_layer.StaticPyLayerContext()


def require_supported_version() -> None:
    if not (hasattr(paddle._C_ops, "_run_python_op") and fast_methods()):
        raise ImportError(
            f"to_paddle needs paddlepaddle {OLDEST} or later, and knows {OLDEST}, but paddlepaddle "
            f"{paddle.__version__} lacks a part that it uses. Install {OLDEST} or a newer pyffiops."
        )


def python_op(name: str, run: Any, infer: Any, inputs: list[Any], output_count: int) -> list[Any]:
    """Add a function to the static graph. `paddle.static.register_op` cannot take a list."""

    def run_eagerly(*tensors: Any) -> Any:
        with paddle.base.dygraph.guard(), paddle.no_grad():
            return run(*tensors)

    outputs: list[Any] = paddle._C_ops._run_python_op(
        *inputs,
        name=name,
        input_names=[f"x{index}" for index in range(len(inputs))],
        output_names=[f"y{index}" for index in range(output_count)],
        attrs={"infer_meta_fn_ptr": infer, "fn_ptr": run_eagerly},
        inplace_map={},
    )
    return outputs
