"""Every private name of Paddle that pyffiops uses."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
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


# A plain call cannot set it, so `to_static` must leave all of our files alone. It may be
# translating even now, and so this calls no Python.
if hasattr(paddle.base.core, "eval_frame_skip_file_prefix"):
    paddle.base.core.eval_frame_skip_file_prefix((__file__.rsplit(os.sep, 3)[0] + os.sep,))


def is_first_run() -> bool:
    """Whether the caller is in a `recompute`, which has yet to run it again."""
    frame: Any = sys._getframe(2)
    while frame and frame.f_code.co_qualname not in FIRST_RUNS:
        frame = frame.f_back
    return frame is not None


def checkpoints() -> tuple[list[Any], Any]:
    """Return an object for each `recompute` that the caller is in.

    Those that run for the first time are in the list. The other is being recomputed, or is None.
    """
    running: list[Any] = []
    frame: Any = sys._getframe()
    while frame and (name := frame.f_code.co_qualname) not in BACKWARD_FUNCTIONS:
        if name in LATER_RUNS:
            return running, frame.f_locals[LATER_RUNS[name]]
        if name in FIRST_RUNS:
            running.append(frame.f_locals[FIRST_RUNS[name]])
        frame = frame.f_back
    return running, None


def reentrant_inputs() -> list[Any]:
    """Return what the outermost reentrant `recompute` in its first run is differentiated for."""
    given: Any = ()
    frame: Any = sys._getframe()
    while frame and (name := frame.f_code.co_qualname) not in _ENDS_OF_FIRST_RUNS:
        given = frame.f_locals.get("args", ()) if FIRST_RUNS.get(name) == "ctx" else given
        frame = frame.f_back
    return [it for it in given if isinstance(it, paddle.Tensor) and not it.stop_gradient]


def replace_recomputed(kind: Any) -> list[Any]:
    """Have each `recompute` that is in its first run later call `kind(function, saved)` instead.

    Return those. `saved` will hold the tensors that it saves, or is None if it is reentrant.
    """
    found = []
    frame: Any = sys._getframe()
    while frame and (name := frame.f_code.co_qualname) not in _ENDS_OF_FIRST_RUNS:
        if name in FIRST_RUNS:
            shared = frame.f_locals[FIRST_RUNS[name]]
            if FIRST_RUNS[name] == "ctx":
                owner, attribute, saved = shared, "run_function", None
            else:
                unpack = frame.f_locals["unpack"]
                owner = unpack.__closure__[unpack.__code__.co_freevars.index("function")]
                attribute, saved = "cell_contents", shared
            if not isinstance(function := getattr(owner, attribute), kind):
                setattr(owner, attribute, function := kind(function, saved))
            found.append(function)
        frame = frame.f_back
    return found


_ENDS_OF_FIRST_RUNS = frozenset((*RECOMPUTING_FUNCTIONS, *BACKWARD_FUNCTIONS))


def surround_graphs(before: Callable[[Any], None], after: Callable[..., None]) -> None:
    """Call `before(function)` and `after(function, program, inputs, outputs)` round a full graph.

    The last two pair the graph's values with their tensors.
    """
    static = paddle.jit.dy2static.program_translator.ASTStaticFunction
    layer = paddle.jit.dy2static.pir_partial_program.PartialProgramLayer
    perform, run = static._perform_call, layer.__call__

    def pairs(values: Any, tensors: Any) -> list[Any]:
        given = [it for it in paddle.utils.flatten(tensors) if hasattr(it, "__array__")]
        wanted = [it for it in paddle.utils.flatten(values) if isinstance(it, paddle.pir.Value)]
        return [(a, b) for a, b in zip(wanted, given, strict=False) if isinstance(b, paddle.Tensor)]

    @functools.wraps(perform)
    def perform_call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "pyffiops_marked" in vars(self):
            before(self)
        return perform(self, *args, **kwargs)

    @functools.wraps(run)
    def call(self: Any, inputs: Any) -> Any:
        outputs, program = run(self, inputs), self._origin_main_program
        function = sys._getframe(1).f_locals.get("self")
        if hasattr(program, "pyffiops_writes") or "pyffiops_arriving" in getattr(
            function, "__dict__", ()
        ):
            given = pairs(self._inputs._raw_input, inputs) + pairs(self._param_values, self._params)
            after(function, program, given, pairs(self._outputs._raw_input, outputs))
        return outputs

    static._perform_call, layer.__call__ = perform_call, call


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
