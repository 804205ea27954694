"""Generates text with each step of the model replayed from a CUDA graph."""

import copy
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only
from transformers.cache_utils import StaticCache, StaticLayer

from pyffiops.quant.offloading import is_offloaded

_capturing = threading.Lock()  # torch captures one graph at a time
_CACHE_OPTIONS = ("past_key_values", "cache", "cache_params")


def generate(model: Any, /, *arguments: Any, **options: Any) -> Any:
    """Call `model.generate`, with the step for each token replayed from a CUDA graph.

    That saves the time that Python takes to launch a model's kernels, and compiles nothing. On a
    CPU, it is just `model.generate`. It falls back to that, with a warning, if the model or the
    options do not allow a graph.

    Args:
        model: A transformers model, quantized or not.
        *arguments: As for `model.generate`.
        **options: As for `model.generate`.
    """
    if not isinstance(model, transformers.GenerationMixin):
        raise TypeError(
            f"{type(model).__name__} is not a transformers model that can generate. "
            "For PEFT's LoRA, pass model.get_base_model(), which holds the adapters too."
        )
    original: Any = model
    if original.device.type != "cuda":
        return original.generate(*arguments, **options)
    if reason := _unsuitable_model(model) or _unsuitable_options(model, arguments, options):
        warnings.warn(f"generating without a CUDA graph, because {reason}", stacklevel=2)
        return original.generate(*arguments, **options)
    # The copy shares the layers. With a static cache, transformers asks it for a compiled step.
    stand_in, step = copy.copy(original), _GraphedStep(original)
    stand_in.get_compiled_call = lambda _: step
    with torch.cuda.device(original.device):
        return stand_in.generate(*arguments, **options | {"cache_implementation": "static"})


def _unsuitable_model(model: Any) -> str:
    """A replay repeats the kernels alone, so nothing else may change from step to step."""
    config, name = model.config.get_text_config(decoder=True), type(model).__name__
    if not model._can_compile_fullgraph or model.config.is_encoder_decoder:
        return f"{name} does not take the same steps for every token"
    if config._attn_implementation not in ("sdpa", "eager"):
        return f"the attention is {config._attn_implementation}, not sdpa or eager"
    if any(type(layer) is not StaticLayer for layer in StaticCache(config, 1).layers):
        return f"{name} has layers with a sliding window or a recurrent state"
    if not getattr(getattr(model, "hf_quantizer", None), "is_compileable", True):
        return "transformers does not allow it for this kind of quantization"
    if len({parameter.device for parameter in model.parameters()}) > 1:
        return "the model is not on one GPU"
    for path, module in model.named_modules():
        rope = str(getattr(module, "rope_type", ""))
        if "dynamic" in rope or "longrope" in rope:
            return f"{path} changes with the length of the text"
        if path.endswith("experts"):
            return f"{name} chooses among experts"
        if is_offloaded(module):
            return f"{path} is offloaded"
        for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values()):
            if not getattr(hook, "__module__", "").startswith("transformers."):
                return f"{path or name} has a hook, which a replay would not call"
    return ""


def _unsuitable_options(model: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> str:
    given = arguments[1] if len(arguments) > 1 else options.get("generation_config")

    def setting(name: str) -> Any:
        stored = (getattr(each, name, None) for each in (given, model.generation_config))
        return options.get(name, next((each for each in stored if each is not None), None))

    if any(options.get(name) is not None for name in _CACHE_OPTIONS):
        return "it was given a cache"
    if setting("use_cache") is False or setting("cache_implementation") not in (None, "static"):
        return "it needs a static cache"
    if setting("disable_compile"):
        return "disable_compile is set"
    if (setting("num_beams") or 1) > 1:
        return "it searches with beams"
    for name in ("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit"):
        if setting(name) is not None:
            return f"{name} is set"
    return ""


class _GraphedStep:
    """The model's call. The second in a row with the same shapes is captured, then replayed.

    It lasts for one text, so it never outlives the weights and the cache that the graph points to.
    """

    def __init__(self, model: Callable[..., Any]) -> None:
        self.model = model
        self.signature: Any = None
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, **inputs: Any) -> Any:
        leaves, structure = tree_flatten(inputs)
        signature = structure, [_describe(leaf) for leaf in leaves]
        if signature != self.signature:
            self.signature, self.graph = signature, None
            return self.model(**inputs)  # which also lets each library prepare its kernels
        if self.graph is None:
            self.graph = self._capture(inputs)
        for held, leaf in zip(self.inputs, leaves, strict=True):
            if isinstance(leaf, Tensor):
                held.copy_(leaf)
        self.graph.replay()
        return tree_map_only(Tensor, Tensor.clone, self.outputs)

    def _capture(self, inputs: dict[str, Any]) -> torch.cuda.CUDAGraph:
        inputs = tree_map_only(Tensor, Tensor.clone, inputs)
        graph, self.inputs = torch.cuda.CUDAGraph(), tree_flatten(inputs)[0]
        with _capturing, torch.cuda.graph(graph, capture_error_mode="thread_local"):
            self.outputs = self.model(**inputs)
        return graph


def _describe(value: Any) -> Any:
    """What a graph takes as fixed."""
    return (value.shape, value.dtype, value.device) if isinstance(value, Tensor) else value
