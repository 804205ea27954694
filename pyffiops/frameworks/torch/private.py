"""Every private name of torch that pyffiops uses, under the feature that needs it.

Each is looked up on first use, so a torch that lacks one loses only that feature. A plain eager
call needs none.
"""

from __future__ import annotations

import contextlib
import functools
import pkgutil
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
import torch.utils.checkpoint

OLDEST, NEWEST = "2.10", "2.14"

FEATURES = {
    # Each of these has a slower way round it.
    "speed": {
        "TensorBase": "_C:TensorBase",
        "library_file": "_C:__file__",
        "impl_of": ":Tensor._cdata.__get__",
        "set_conjugated": "_C:_set_conj",
        "set_negated": "_C:_set_neg",
        "include_key": "_C:_IncludeDispatchKeyGuard",
        "keys_of": "_C:_dispatch_keys",
        "DispatchKey": "_C:DispatchKey",
        "is_zero": ":Tensor._is_zerotensor",
        "empty_on_host": "_C._dynamo.guards:_empty_strided_cpu",
        "bump_versions": "_C:_increment_version",
        "_saving_hooks": "_C._autograd:_top_saved_tensors_default_hooks",
        "_forward_mode_is_on": "_C:_is_fwd_grad_enabled",
    },
    # Any call that torch must see. The features below need these too.
    "operators": {
        "KeySet": "_C:DispatchKeySet",
        "parse_key": "_C:_dispatch_key_parse",
        "included_keys": "_C:_dispatch_tls_local_include_set",
        "excluded_keys": "_C:_dispatch_tls_local_exclude_set",
        "exclude_keys": "_C:_ExcludeDispatchKeyGuard",
        "force_keys": "_C:_ForceDispatchKeyGuard",
        "below_autograd": "_C:_AutoDispatchBelowAutograd",
        "without_dispatch_modes": "_C:_DisableTorchDispatch",
        "without_function_modes": "_C:DisableTorchFunction",
        "without_transforms": "_C:_DisableFuncTorch",
        "transforms_are_active": "_C:_are_functorch_transforms_active",
        "_transforms": "_C._functorch:get_interpreter_stack",
        "is_transformed": "_C._functorch:is_functorch_wrapped_tensor",
        "is_functional": ":_is_functional_tensor",
        "OpOverloadPacket": "_ops:OpOverloadPacket",
        "ORDERED": "_library.effects:EffectType.ORDERED",
        "register_effect": "library:Library._register_effectful_op",
        "pytree": "utils._pytree:",
        "register_namedtuple": "utils._pytree:_register_namedtuple",
        "FunctionalTensorMode": "_subclasses.functional_tensor:FunctionalTensorMode",
        "CachingMode": "utils.checkpoint:_CachingTorchDispatchMode",
        "CachedMode": "utils.checkpoint:_CachedTorchDispatchMode",
        "active_fake_mode": "_guards:active_fake_mode",
        "tracing_context": "_guards:TracingContext.try_get",
        "_proxy_mode": "fx.experimental.proxy_tensor:get_proxy_mode",
        "assert_at_run_time": ":_assert_async",
    },
    "autograd": {
        "SingleLevelFunction": "autograd.function:_SingleLevelFunction",
        "single_level_functions": "_functorch.utils:enable_single_level_autograd_function",
        "set_forward_mode": "autograd.forward_ad:_set_fwd_grad_enabled",
        "_unpack_dual": ":_unpack_dual",
        "view_base": ":Tensor._base.__get__",
        "version_of": ":Tensor._version.__get__",
        "backward_keeps_graph": "_C._autograd:_get_current_graph_task_keep_graph",
        "after_backward_pass": "autograd:Variable._execution_engine.queue_callback",
        "keeping_version": "autograd.grad_mode:_unsafe_preserve_version_counter",
        "set_versions": "_C._autograd:_unsafe_set_version_counter",
    },
    "random ops": {
        "backward_pass_id": "_C:_current_graph_task_id",
        "dispatch_modes": "_C:_len_torch_dispatch_stack",
        "function_modes": "_C:_len_torch_function_stack",
        "is_jit_tracing": "_C:_is_tracing",
    },
    "DTensor's implicit_replication": {
        "dtensor_dispatcher": "distributed.tensor:DTensor._op_dispatcher",
    },
    "the profiler": {
        "ProfilerRange": "_C._profiler:_RecordFunctionFast",
        "_profiler": "autograd.profiler:",
    },
    "vmap": {
        "current_transform": "_functorch.pyfunctorch:retrieve_current_functorch_interpreter",
        "is_batched": "_C._functorch:is_batchedtensor",
        "unwrap_level": "_C._functorch:get_unwrapped",
        "add_batch_axis": "_C._functorch:_add_batch_dim",
        "split_batch_axis": "_C._functorch:_unwrap_batched",
        "is_legacy_batched": "_C._functorch:is_legacy_batchedtensor",
        "add_legacy_batch_axis": ":_add_batch_dim",
        "remove_legacy_batch_axis": ":_remove_batch_dim",
    },
    "torch.onnx.export": {
        "onnx_exporter": "onnx._internal.exporter._core:",
        "translate_onnx_node": (
            "onnx._internal.exporter._core:_handle_call_function_node_with_lowering"
        ),
        "translate_onnx_program": "onnx._internal.exporter._core:_exported_program_to_onnx_program",
        "remove_effect_tokens": "export._remove_effect_tokens_pass:_remove_effect_tokens",
    },
    "torch.compile": {
        "base_of": "_higher_order_ops.auto_functionalize:get_base",
        "compiler_options": "_functorch.config:",
        "graph_break": "_dynamo:graph_break",
        "current_node": "_dynamo.utils:get_current_node",
        "trace_id": "_guards:CompileContext.current_trace_id",
        "forget_fixed_floats": "_dynamo.symbolic_convert:TensorifyState.clear",
        "_current_translator": "_dynamo.symbolic_convert:InstructionTranslator.current_tx",
        "_Codegen": "_dynamo.codegen:PyCodegen",
        "_build_tuple": "_dynamo.bytecode_transformation:create_build_tuple",
        "_guards": "_dynamo.guards:",
        "_sources": "_dynamo.source:",
    },
}

REQUIRES_GRAD = "_ZNK3c1010TensorImpl13requires_gradEv"
BUMP_VERSION = "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE"
THREAD_KEYS = "_ZN3c104impl26raw_local_dispatch_key_setE"
WRAP_TENSOR = "_Z16THPVariable_WrapRKN2at10TensorBaseE"
ENTER_LEVEL, EXIT_LEVEL = "_enter_dual_level", "_exit_dual_level"
SPARE_KEY = "TESTING_ONLY_GenericMode"
AUTOCAST_KEYS = "AutocastCPU", "AutocastCUDA"
TRACING_KEYS = "Python", "PreDispatch", "Tracer", "Functionalize", "FuncTorchDynamicLayerFrontMode"
RECOMPUTING_FUNCTIONS = "CheckpointFunction.backward", ".<locals>.recompute_fn"  # DeepSpeed's too
RECOMPUTED_ATTRIBUTES = "run_function", "recompute_fn"
BACKWARD_FUNCTIONS = ("_engine_run_backward",)

_self = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    for feature, names in FEATURES.items():
        if name in names:
            with _explained(feature):
                globals()[name] = pkgutil.resolve_name(f"torch.{names[name]}".replace(".:", ":"))
            return globals()[name]
    raise AttributeError(name)


def _unsupported(feature: str, cause: str) -> ImportError:
    return ImportError(
        f"pyffiops needs torch {OLDEST} or later for {feature}, and knows those up to {NEWEST}, "
        f"but torch {torch.__version__} {cause}. Install one of those, or a newer pyffiops."
    )


@contextlib.contextmanager
def _explained(feature: str = "torch.compile") -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError) as error:
        raise _unsupported(feature, f"lacks a part that it uses ({error})") from error


def require(*names: str) -> None:
    """Fail now, rather than halfway through a step that cannot be undone."""
    for name in names:
        getattr(_self, name)


@functools.cache
def function_base() -> Any:
    """Return a kind of `SingleLevelFunction`, or a class that fails only once it is applied."""
    try:
        base = _self.SingleLevelFunction
    except ImportError:
        return type("Missing", (), {"apply": lambda *_: _self.SingleLevelFunction})
    hide_from_dynamo(_join_compiled_pass)  # a compiled function may start the backward pass
    return type("Function", (base,), {"_compiled_autograd_key": classmethod(_join_compiled_pass)})


def _join_compiled_pass(function: Any, node: Any) -> tuple[int]:
    """Compiled autograd asks for this key before it traces `backward`, which must run eagerly.

    `torch.compiler.disable` imports Dynamo, so it waits until now.
    """
    if "runs_eagerly" not in vars(function):
        eager = torch.compiler.disable(function.backward)  # type: ignore[no-untyped-call]
        function.backward = staticmethod(eager)
        function.runs_eagerly = True
    with _explained("compiled autograd"):
        return (node._autograd_function_id,)


def in_compiled_autograd() -> bool:
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    return getattr(module, "in_compiled_autograd_region", False)


def shorten_backward(function: Any, backward: Callable[..., Any], **defaults: Any) -> None:
    """Have autograd call the function `backward` at once, and give its context these attributes."""
    node = function._backward_cls
    node.apply = backward
    for name, value in defaults.items():
        setattr(node, name, value)


def require_supported_version() -> None:
    if torch.torch_version.TorchVersion(torch.__version__) < f"{OLDEST}.dev0":
        raise _unsupported("operators", "is installed")


def in_forward_mode() -> bool:
    return getattr(torch.autograd.forward_ad, "_current_level", 0) >= 0


def may_have_tangents() -> bool:
    """A graph that holds `torch.func.jvp` does not tell Python that it is in forward mode."""
    return in_forward_mode() or (_self.transforms_are_active() and _is_under("Jvp"))


def unpack_dual(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
    primal, tangent = _self._unpack_dual(tensor, 0)  # torch has only one level
    return primal, tangent


@functools.cache
def key_set(*names: str) -> Any:
    first, *others = map(__getattr__("parse_key"), names)
    return functools.reduce(lambda keys, key: keys.add(key), others, __getattr__("KeySet")(first))


@functools.cache
def tracing_keys() -> int:
    return int(key_set(*TRACING_KEYS).raw_repr())


def is_recording() -> bool:
    """Whether torch is making a program of the operators that are called."""
    if not _self.included_keys().raw_repr() & tracing_keys():
        return False
    return torch.jit.is_tracing() or _self._proxy_mode() is not None  # type: ignore[attr-defined,no-untyped-call]


def in_vmap() -> bool:
    return _is_under("Vmap")


def _is_under(transform: str) -> bool:
    return any(it.key().name == transform for it in _self._transforms() or ())


def _may_be_in_checkpoint() -> bool:
    """One kind of checkpoint has hooks, and the other is an autograd function."""
    try:
        may_be_running = _self._saving_hooks(True) or not _self._forward_mode_is_on()
        return bool(may_be_running or _self.backward_pass_id() >= 0)
    except ImportError:
        return True


def checkpoints() -> tuple[list[Any], Any]:
    """Return an object for each checkpointed function that the caller is in.

    Those that run for the first time are in the list. The other is being recomputed, or is None.
    """
    running: list[Any] = []
    if not _may_be_in_checkpoint():
        return running, None
    frame: types.FrameType | None = sys._getframe()
    while frame:
        code, name = frame.f_code, frame.f_code.co_qualname
        if name.endswith("CheckpointFunction.forward"):
            running.append(frame.f_locals[code.co_varnames[0]])
        elif name.endswith("CheckpointFunction.backward"):
            return running, frame.f_locals[code.co_varnames[0]]
        elif name.endswith(BACKWARD_FUNCTIONS):
            break
        elif frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            if name.endswith(".unpack_hook"):
                return running, frame.f_locals.get("frame", frame)
            steps = getattr(frame.f_locals.get("gen"), "gi_frame", None)
            running += [steps.f_locals["new_frame"]] if steps else []
        frame = frame.f_back
    return running, None


def reentrant_inputs(checkpoint: Any) -> list[torch.Tensor]:
    """Return the inputs that a running reentrant checkpoint is differentiated for."""
    for frame, _ in traceback.walk_stack(sys._getframe()) if checkpoint.next_functions else ():
        is_forward = frame.f_code.co_qualname.endswith("CheckpointFunction.forward")
        if is_forward and frame.f_locals.get("ctx") is checkpoint:
            given = frame.f_locals.get("args", ())
            return [it for it in given if isinstance(it, torch.Tensor) and it.requires_grad]
    return []


def at_first_checkpoint(function: Callable[[], None]) -> None:
    """Both kinds of checkpoint begin by asking for their device."""
    module: Any = torch.utils.checkpoint
    if (original := getattr(module, "_infer_device_type", None)) is None:
        function()  # as a checkpoint would go unnoticed
        return

    def first(*args: Any) -> Any:
        module._infer_device_type = original
        function()
        return original(*args)

    hide_from_dynamo(first)
    module._infer_device_type = first


@contextlib.contextmanager
def outside_all_modes() -> Iterator[None]:
    """Make real calls on real tensors, which nothing records, traces or casts."""
    excluded = key_set(*AUTOCAST_KEYS)
    with (
        _self.force_keys(key_set("BackendSelect", "ADInplaceOrView"), excluded),
        _self.without_dispatch_modes(),
        _self.without_function_modes(),
        torch.no_grad(),
    ):
        yield


@functools.cache
@_explained()
def honour_fallbacks() -> None:
    """Have inductor generate no code for a node that says `fallback_to_eager`, as 2.13 does."""
    if torch.torch_version.TorchVersion(torch.__version__) >= "2.13.dev0":
        return
    lowering = pkgutil.resolve_name("torch._inductor.graph:GraphLowering")
    run_node = lowering.run_node

    def run(graph: Any, node: Any) -> Any:
        if node.meta.get("custom", {}).get("fallback_to_eager"):
            node.meta["should_fallback"] = True
        return run_node(graph, node)

    lowering.run_node = run
    torch.compiler.config.cache_key_tag += " pyffiops:fallbacks"


@_explained()
def real_tensor(fake: Any) -> torch.Tensor | None:
    """Return the tensor that a tracer has made this one of, if it is a fake tensor."""
    if (mode := getattr(fake, "fake_mode", None)) is None:
        return None
    converter = mode.fake_tensor_converter
    numbers = converter.meta_converter.describer.lookup_tensor
    return next((it for it, at in numbers.items() if converter.tensor_memo.get(at) is fake), None)


def dynamo_node() -> Any:
    """Return the node that Dynamo is running on fake tensors, if it is."""
    return _self.tracing_context() and _self.current_node()


def example_of(symbol: Any) -> Any:
    return 1 if symbol.node.hint is None else symbol.node.hint


@_explained()
def wrap_backend(wrap: Callable[[Any], Any]) -> None:
    """Change what compiles the graph that Dynamo is finishing."""
    output = _self._current_translator().output
    output.compiler_fn = wrap(output.compiler_fn)


@_explained()
def detached_example(tensor: torch.Tensor) -> torch.Tensor:
    """Detach a graph's example input, and keep what Dynamo has decided of its sizes."""
    with _self.without_dispatch_modes():
        detached = tensor.detach()
    contexts = _self.tracing_context().tensor_to_context
    if tensor in contexts:
        contexts[detached] = contexts[tensor]
    return detached


@_explained()
def set_memory_budget(budget: float) -> None:
    """Override `activation_memory_budget` for the graph that is being traced."""
    if mode := _self._proxy_mode():
        for node in mode.tracer.graph.find_nodes(op="placeholder"):
            node.meta["memory_budget"] = budget


@_explained()
def translate_calls(overload: Any, translate: Callable[[Any, Any], tuple[Any, Any]]) -> None:
    """Have an operator's arguments and keywords pass through a function, before torch sees them."""
    call = overload._op

    def translated(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = translate(args, kwargs)
        return call(*args, **kwargs)

    hide_from_dynamo(translated)  # it also runs where a graph has been broken
    overload._op = translated


def hide_from_dynamo(*functions: Any) -> None:
    """As `torch.compiler.disable`, with no cost in a call. Without it they are merely traced."""
    with contextlib.suppress(AttributeError):
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, skip)


@_explained("the profiler")
def follow_profiler(listener: Callable[[bool], None]) -> None:
    """Tell `listener` whether the profiler is recording: now, and whenever that changes."""
    profiler = _self._profiler
    original = profiler._set_is_profiler_enabled

    def set_enabled(enable: bool) -> None:
        original(enable)
        listener(enable)

    profiler._set_is_profiler_enabled = set_enabled
    listener(profiler._is_profiler_enabled)


def storage_id(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


@_explained()
def admits_new_sizes(size: torch.SymInt) -> bool:
    return bool(size.node.shape_env.allow_dynamic_output_shape_ops)


@_explained()
def compiles_ahead_of_time() -> bool:
    """Whether AOTInductor is at work."""
    state = getattr(sys.modules.get("torch._inductor.virtualized"), "V", None)
    return state is not None and state.aot_compilation is True


@_explained()
def shape_environment() -> Any:
    """Return what holds the symbolic sizes and guards of the present trace, or None."""
    mode = torch._guards.detect_fake_mode()
    return mode and mode.shape_env


@_explained()
def with_symbols_as(size: int | torch.SymInt, value: int) -> int:
    if isinstance(size, int):
        return size
    expression = size.node.expr
    return int(expression.subs(dict.fromkeys(expression.free_symbols, value)))


class GraphInput(NamedTuple):
    source: Any
    fake: torch.Tensor
    real: torch.Tensor
    can_be_guarded: bool


@_explained()
def graph_inputs() -> list[GraphInput]:
    """Return each tensor that enters the graph that Dynamo builds."""

    def can_be_guarded(argument: Any) -> bool:
        kinds = _self._sources.is_from_local_source, _self._sources.is_from_global_source
        return not argument.pass_arg_as_tensor and any(kind(argument.source) for kind in kinds)

    output = __getattr__("_current_translator")().output
    nodes = [] if output.export else output.root_tracer.graph.find_nodes(op="placeholder")
    inputs = [node.meta["grapharg"] for node in nodes]
    return [
        GraphInput(it.source, it.fake_tensor, it.example, can_be_guarded(it))
        for it in inputs
        if it.fake_tensor is not None
    ]


@_explained()
def order_reads_first(overload: Any, function: Callable[[Any, Any], Iterable[Any]]) -> bool:
    """Have inductor compute all that reads a buffer before this operator writes it.

    `function(args, kwargs)` picks those buffers. Return False if inductor is not yet in use.
    """
    lowering = sys.modules.get("torch._inductor.lowering")
    if lowering is None:
        return False
    constraint = lowering.constrain_to_fake_tensors
    lowering.make_fallback(overload, layout_constraint=constraint, warn=False)
    fallback = lowering.lowerings[overload]

    @functools.wraps(fallback)
    def lower(*args: Any, **kwargs: Any) -> Any:
        for buffer in function(args, kwargs):
            buffer.realize()
            lowering.V.graph.mark_buffer_mutated(buffer.get_name())
        return fallback(*args, **kwargs)

    lowering.lowerings[overload] = lower
    return True


@_explained()
def graph_finalizers() -> list[Any]:
    """Return the list of functions that Dynamo calls on its graph, once that is complete."""
    finalizers: list[Any] = _self._current_translator().output.register_finalizer_fns
    return finalizers


@_explained()
def add_guard(function: Callable[[Any], Any], sources: list[Any], expected: Any) -> None:
    """Have Dynamo use its graph only while `function(inputs) == expected`."""
    test = f"___overlaps([{', '.join(source.name for source in sources)}]) == ___expected"
    names = {"___overlaps": function, "___expected": expected}
    _self._guards.install_guard(
        sources[0].make_guard(functools.partial(_python_guard, test, names))
    )


@_explained()
def guard_spelling(is_chosen: Callable[[Any], bool]) -> None:
    """Have Dynamo use its graph only while each chosen Python value that it read has its `repr`."""
    kinds = _self._guards.GuardBuilder
    for guard in list(_self._current_translator().output.guards):
        if guard.create_fn in (kinds.CONSTANT_MATCH, kinds.EQUALS_MATCH, kinds.TYPE_MATCH):
            create = _spelling_guard(is_chosen)
            _self._guards.install_guard(guard.originating_source.make_guard(create))


@functools.cache  # so that Dynamo knows a guard that it already has
def _spelling_guard(is_chosen: Callable[[Any], bool]) -> Callable[[Any, Any], None]:
    def same_spelling(builder: Any, guard: Any) -> None:
        value = builder.get(guard)
        items = value if type(value) in (tuple, list) else [value]
        if all(type(it) in (int, float, complex) for it in items) and is_chosen(value):
            names = {"___repr": repr, "___expected": repr(value)}
            _python_guard(f"___repr({guard.name}) == ___expected", names, builder, guard)

    return same_spelling


def _python_guard(test: str, names: dict[str, Any], builder: Any, guard: Any) -> None:
    names = {**_self._guards._get_closure_vars(), **names}
    builder.add_python_lambda_leaf_guard_to_root([test], [test], closure_vars=names)


@_explained()
def call_before_graph(module: str, function: str, text: str, sources: list[Any]) -> None:
    """Have each run of Dynamo's graph begin with `function(text, inputs)`, on the real inputs."""
    translator = __getattr__("_current_translator")().output.root_tx
    code = __getattr__("_Codegen")(translator)
    code.add_push_null(lambda: code.load_import_from(module, function))
    code.append_output(code.create_load_const(text))
    code.foreach(sources)
    code.append_output(__getattr__("_build_tuple")(len(sources)))
    code.call_function(2, False)
    code.pop_top()
    translator.output.pregraph_bytecode.extend(code.get_instructions())


@_explained()
def guard_storage_offset(source: Any) -> None:
    guards, sources = __getattr__("_guards"), __getattr__("_sources")
    offset = sources.TensorPropertySource(source, sources.TensorProperty.STORAGE_OFFSET)
    guards.install_guard(offset.make_guard(guards.GuardBuilder.EQUALS_MATCH))
