"""Chooses the layers of a transformers model to quantize in a folder, and names those left."""

import collections
import dataclasses
import re
from typing import Any

from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION, get_keys_to_not_convert
from transformers.quantizers.quantizers_utils import should_convert_module

from pyffiops.quant import architectures, weight_readers
from pyffiops.quant.files.tensors import CheckpointError, Tensor
from pyffiops.quant.layers import held_elsewhere, is_dense_linear, is_transposed
from pyffiops.quant.plans import Request

HEADS = ["classifier", "lm_head", "pre_classifier", "qa_outputs", "score"]
"""The layers that transformers' task classes put on a base model, and that users train."""


@dataclasses.dataclass(frozen=True)
class Choice:
    layers: dict[str, Any]
    """The layer of each tensor to be quantized."""
    reasons: dict[str, str]
    """Why each other tensor is kept."""
    left: list[str]
    """The modules that transformers must be told to build in floats."""


def choose(request: Request, model: Any, scale_ending: str) -> Choice:
    """`scale_ending` turns the name of a weight into that of its scales."""
    tensors, names = request.checkpoint.tensors, architectures.Names(model)
    _check(request, model, names)
    names.state |= {key + scale_ending: True for key in names.state}
    modules = dict(model.named_modules(remove_duplicate=False))
    spared = _spared(model, modules)
    chosen, reasons = {}, {}
    for tensor in tensors:
        key, converter = names.rename(tensor.name)
        name = key.removesuffix(".weight")
        layer = modules.get(name) if name != key else None
        if reason := _reason_to_keep(request, tensor, layer, converter) or spared.get(name):
            reasons[tensor.name] = reason
        elif names.rename(tensor.name + scale_ending) != (key + scale_ending, None):
            reasons[tensor.name] = "transformers renames it, but would not rename its scales"
        elif request.format == "nf4" and re.search(r"weight\b", name):
            reasons[tensor.name] = "transformers would take part of its name for the weight's"
        else:
            chosen[tensor.name] = name

    linear = [name for name, layer in modules.items() if _looks_linear(layer)]
    prefix = f"{model.base_model_prefix}."
    while True:
        left = sorted({*linear} - {*chosen.values()})
        if request.format != "nf4":
            break
        unclear = [key for key, name in chosen.items() if not should_convert_module(name, left)]
        if not unclear:
            break
        for key in unclear:
            del chosen[key]
            reasons[key] = "transformers cannot tell its name from a kept layer's"

    # The folder may be loaded as another class: with another head, or with none and no prefix.
    is_base = model.base_model is model
    others = {prefix + name if is_base else name.removeprefix(prefix) for name in left} | {*HEADS}
    for other in sorted(others - {*left}):
        if all(should_convert_module(name, [other]) for name in chosen.values()):
            left.append(other)
    return Choice({key: modules[name] for key, name in chosen.items()}, reasons, left)


def _check(request: Request, model: Any, names: architectures.Names) -> None:
    for layer in model.modules():
        if (kind := type(layer).__name__) in MODULES_TO_PATCH_FOR_QUANTIZATION:
            raise CheckpointError(f"{kind} is not supported: transformers splits it when it loads")
    for converter in names.converters if request.format == "fp8" else ():
        sources, targets = converter.source_patterns, converter.target_patterns
        if len(sources) == 1 < len(targets) and sources[0].endswith(".weight"):
            raise CheckpointError(
                f"transformers cannot load a {type(model).__name__} in fp8, because it has a rule "
                "that splits a weight in loading; use nf4"
            )
    extra = architectures.extra_tensors(model.config, request.checkpoint.folder())
    if missing := names.missing(tensor.name for tensor in request.checkpoint.tensors + extra):
        raise CheckpointError(
            f"{request.checkpoint.source} lacks {len(missing)} tensors of a "
            f"{type(model).__name__}, such as {missing[0]}"
        )


def _looks_linear(layer: Any) -> bool:
    """compressed-tensors takes a class by its name or a base's."""
    return is_transposed(layer) or any(kind.__name__ == "Linear" for kind in type(layer).__mro__)


def _spared(model: Any, modules: dict[str, Any]) -> dict[str, str]:
    """Return why each of some modules must stay in floats, whatever the format."""
    precise = [*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())]
    outputs, read = get_keys_to_not_convert(model), weight_readers.read_layers(model)
    counts, reasons = collections.Counter([*modules.values(), *held_elsewhere(model)]), {}
    for name, layer in modules.items():
        if not is_dense_linear(layer):
            continue
        if name.partition(".")[0] in HEADS or not should_convert_module(name, outputs):
            reasons[name] = "an output layer, or one that is tied to another"
        elif not should_convert_module(name, precise):
            reasons[name] = "transformers keeps it in float32"
        elif counts[layer] > 1:
            reasons[name] = "the model holds it in several places"
        elif layer in read:
            reasons[name] = "the model's code uses its weight directly"
    return reasons


def _reason_to_keep(request: Request, tensor: Tensor, layer: Any, converter: str | None) -> str:
    if len(tensor.shape) > 1 and "experts" in tensor.name and layer is None:
        return f"transformers stacks its experts, and {request.format} has no layout for those"
    if reason := request.reason_to_keep(tensor):
        return reason
    if converter:
        return "transformers splits, joins or reorders it when it loads"
    if not is_dense_linear(layer):
        subclass = f"{type(layer).__name__} is a subclass of nn.Linear"
        return subclass if _looks_linear(layer) else "not a linear layer's weight"
    if tensor.shape != layer.weight.shape:
        raise CheckpointError(f"{tensor.name} is {tensor.shape}, which config.json contradicts")
    if request.format == "fp8" and is_transposed(layer):
        return "compressed-tensors has no layout for a Conv1D, but nf4 has"
    if request.format == "nf4" and tensor.shape[0 if is_transposed(layer) else 1] % 64:
        return "rows are not whole blocks of 64, which bitsandbytes decodes wrongly on some CPUs"
    return ""
