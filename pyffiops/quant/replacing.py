"""Swaps the layers of a model, in place, for quantized ones and back."""

import collections
import warnings
import weakref
from collections.abc import Iterable
from typing import Any, TypeVar

from torch import nn

from pyffiops.quant import saving
from pyffiops.quant.files.tensors import BLOCKS
from pyffiops.quant.formats import NARROWER
from pyffiops.quant.layers import (
    FORMATS,
    Embedding,
    Linear,
    check_format,
    held_elsewhere,
    is_dense_linear,
)
from pyffiops.quant.offloading import is_offloaded
from pyffiops.quant.packed import Packed, is_transposed, unpack

Model = TypeVar("Model", bound=nn.Module)

RESCALED = {"RwkvSelfAttention": "output", "RwkvFeedForward": "value"}
"""The layer whose weight each of these modules' models changes as it runs."""


def quantize_(
    model: Model, format: str, skip: Iterable[str] = (), activations: str | None = None
) -> Model:
    """Quantize the model's `nn.Linear` and `Conv1D` layers in place, and return it.

    A warning names the matrices that were left in floats, and says why.

    Args:
        model: Any torch model.
        format: How the weights are stored, such as `"q4_0"`, `"nf4"` or `"fp8"`.
        skip: Modules to leave alone, by their names or any parts of them between dots, such as
            `"lm_head"`, `"layers.0"` or `"mlp"`.
        activations: `"int8"` quantizes each layer's input too, for GGUF formats.
    """
    check_format(format, activations, FORMATS)
    if is_dense_linear(model):
        raise TypeError("a lone layer cannot be replaced in place: use quant.Linear.from_linear")
    skip = [skip] if isinstance(skip, str) else list(skip)
    for part in skip:
        if not _matches([part], dict(model.named_modules(remove_duplicate=False))):
            raise ValueError(f"skip names {part!r}, but the model has no such module")
    chosen, left = _choose(model, format, skip)
    if not chosen:
        _check_not_quantized_otherwise(model, format, skip)
    for names, kind in chosen:
        _replace(model, names, kind, activations)
    if left:
        warnings.warn(f"quantize_ left in floats: {_summary(left)}", stacklevel=2)
    for module in model.modules():  # their fused paths would decode each weight at every call
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
    mark_quantized(model)
    return model


def _check_not_quantized_otherwise(model: nn.Module, format: str, skip: list[str]) -> None:
    """A loop over formats would otherwise measure the first of them each time."""
    formats = {
        layer.format
        for name, layer in model.named_modules()
        if isinstance(layer, Packed) and not _matches(skip, [name])
    }
    if formats and not formats & {format, NARROWER.get(format)}:
        raise ValueError(
            f"the model is already quantized, as {', '.join(sorted(formats))}. For {format}, start "
            "from a copy in floats."
        )


def mark_quantized(model: nn.Module) -> None:
    """PEFT's prepare_model_for_kbit_training turns checkpointing on only if it finds a flag.

    This one has the fewest other effects: with `is_loaded_in_4bit`, counting the parameters needs
    bitsandbytes.
    """
    for module in model.modules():
        if hasattr(type(module), "num_parameters") and _has_packed(module):
            vars(module)["is_loaded_in_8bit"] = True


def _has_packed(model: nn.Module) -> bool:
    return any(isinstance(layer, Packed) for layer in model.modules())


def _matches(parts: Iterable[str], names: Iterable[str]) -> bool:
    return any(f".{part}." in f".{name}." for part in parts for name in names)


def _choose(
    model: nn.Module, format: str, skip: list[str]
) -> tuple[list[tuple[list[str], str]], dict[str, list[str]]]:
    """Return the groups of modules that share a weight, with its format, and what is left and why.

    They are only names, so that each weight is freed as soon as it has been replaced.
    """
    groups = collections.defaultdict(list)
    for key, parameter in model.named_parameters(remove_duplicate=False):
        if parameter.ndim > 1 and parameter.is_floating_point():
            groups[id(parameter)].append(key)
    spared, offloaded = _spared(model), any(map(is_offloaded, model.modules()))
    chosen, left = [], collections.defaultdict(list)
    for keys in groups.values():
        names = [key.rpartition(".")[0] for key in keys]
        if _matches(skip, names):
            continue
        layers: dict[str, Any] = {key: model.get_submodule(key.rpartition(".")[0]) for key in keys}
        linear = next((it for key, it in layers.items() if _is_weight(key, it)), None)
        if linear is None:
            if reason := _why_not_linear(keys[0], layers[keys[0]]):
                left[reason].append(keys[0].removesuffix(".weight"))
            continue
        columns = linear.weight.shape[0 if is_transposed(linear) else 1]
        kind = NARROWER.get(format, format) if columns % 256 else format
        if reason := next(filter(None, (spared.get(id(it)) for it in layers.values())), ""):
            left[reason].append(names[0])
        elif type(linear.weight) is not nn.Parameter or linear.weight.element_size() < 2:
            left["another library has quantized or sharded it"].append(names[0])
        elif kind in BLOCKS and columns % 32:
            left["its rows are not whole blocks"].append(names[0])
        elif not all(_can_share(key, layer, linear, kind) for key, layer in layers.items()):
            left[f"it shares its weight with {names[0] or 'the model'}"].append(names[-1])
        elif offloaded and linear.weight.is_meta:
            raise ValueError(
                f"{names[0]} is offloaded, so its weight is not in memory. Skip it, or run "
                "`pyffiops quantize` on its folder and load the result with quant.from_pretrained."
            )
        else:
            chosen.append((names, kind))
    return chosen, left


def _is_weight(key: str, layer: nn.Module) -> bool:
    return key.endswith(".weight") and is_dense_linear(layer)


def _why_not_linear(key: str, layer: nn.Module) -> str:
    """Return why a matrix is left, if its user might have expected it to be quantized."""
    if isinstance(layer, nn.MultiheadAttention | nn.RNNBase | nn.RNNCellBase):
        return f"{type(layer).__name__} multiplies by it itself"
    if is_dense_linear(layer) or ".parametrizations." in key:
        return "its weight is computed from other tensors"
    if isinstance(layer, nn.Linear):
        return f"{type(layer).__name__} is a subclass of nn.Linear"
    if "expert" in f"{key} {type(layer).__name__}".lower():
        return "its experts are stacked in one tensor"
    is_matrix = layer.get_parameter(key.rpartition(".")[2]).ndim == 2
    if is_matrix and key.endswith(".weight") and "Embedding" not in str(type(layer).__mro__):
        return f"{type(layer).__name__} is not a linear layer"
    return ""


def _spared(model: nn.Module) -> dict[int, str]:
    """Return why each of some layers must stay as it is, by its id."""
    reasons = dict.fromkeys(map(id, held_elsewhere(model)), "the model also holds it elsewhere")
    for module in model.modules():
        kind = type(module)
        precise = [
            part
            for name in ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict")
            for part in (hasattr(kind, name) and getattr(module, name)) or ()
        ]
        for name, layer in module.named_modules() if precise else ():
            if _matches(precise, [name]):
                reasons[id(layer)] = "transformers keeps it in float32"
        for name in getattr(kind, "adapter_layer_names", ()):
            if isinstance(adapters := getattr(module, name, None), nn.Module):
                reasons |= dict.fromkeys(map(id, adapters.modules()), "it belongs to an adapter")
        if kind.__name__ in RESCALED:
            reasons[id(getattr(module, RESCALED[kind.__name__]))] = "the model rescales it"
        forward = vars(module).get("_old_forward", vars(module).get("forward"))
        if forward and getattr(forward, "__func__", None) is not kind.forward:
            reasons[id(module)] = "its forward has been replaced"
    return reasons


def _can_share(key: str, layer: nn.Module, linear: nn.Module, format: str) -> bool:
    if not key.endswith(".weight"):
        return False
    if type(layer) is nn.Embedding:
        return format in BLOCKS and layer.max_norm is None and not is_transposed(linear)
    return type(layer) is type(linear)


def _summary(left: dict[str, list[str]]) -> str:
    return ", ".join(
        f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''} ({reason})"
        for reason, names in left.items()
    )


def _replace(model: nn.Module, names: list[str], format: str, activations: str | None) -> None:
    layers: dict[str, Any] = {name: model.get_submodule(name) for name in names}
    linear = next(filter(is_dense_linear, layers.values()))
    try:
        first = Linear.from_linear(linear, format, activations)
    except ValueError as error:
        raise ValueError(f"{names[0]}: {error}") from None
    first.packed._is_hf_initialized = getattr(linear.weight, "_is_hf_initialized", False)
    shape, place = (first.out_features, first.in_features), (first.packed.device, first.dtype)
    made: dict[nn.Module, Packed] = {}
    for layer in dict.fromkeys(layers.values()):
        new: Packed
        if type(layer) is nn.Embedding:
            new = Embedding(*shape, *place, format=format)
        else:
            new = type(first)(*shape[::-1], False, "meta", format=format, activations=activations)
        new._buffers.update(first._buffers)
        new.packed = first.packed
        take_over(new, layer)
        made[layer] = new
    for name, layer in layers.items():
        model.set_submodule(name, made[layer])


def take_over(new: Packed, old: nn.Module) -> None:
    """Give a new layer all that the old one has but its weight: mode, hooks, bias, attributes."""
    new._parameters.update({name: it for name, it in old._parameters.items() if name != "weight"})
    new._buffers.update(old._buffers | new._buffers)
    own = ("_parameters", "_buffers", "format", "activations", "block")
    sizes = ("in_features", "out_features", "num_embeddings", "embedding_dim")  # as the weight's
    bound = ("forward", "_old_forward", "_hf_hook", "_compiled_call_impl")
    vars(new).update(
        {name: it for name, it in vars(old).items() if name not in own + sizes + bound}
    )
    for hook in new._load_state_dict_pre_hooks.values():
        if getattr(hook, "with_module", False):
            vars(hook)["module"] = weakref.ref(new)
    if "_hf_hook" in vars(old):
        from accelerate.hooks import add_hook_to_module  # type: ignore[import-untyped]

        add_hook_to_module(new, old._hf_hook)


def dequantize_(model: Model) -> Model:
    """Turn quantized layers back into the dense ones that they were, in place; return the model."""
    offloaded = any(map(is_offloaded, model.modules()))
    for name, layer in model.named_modules():
        if isinstance(layer, Packed) and offloaded and layer.packed.is_meta:
            raise ValueError(f"{name} is offloaded, so its weight is not in memory")
    modules: list[Any] = list(model.modules())
    for module in modules:
        if isinstance(module, Packed):
            unpack(module)
    for module in modules:
        quantizer = vars(module).get("hf_quantizer")
        if quantizer and quantizer.quantization_config.quant_method == saving.METHOD:
            quantizer.remove_quantization_config(module)
        elif quantizer:
            continue
        vars(module).pop("is_loaded_in_8bit", None)
    return model
