"""A transformers model's folder, in bitsandbytes' NF4 or compressed-tensors' FP8."""

import json
from functools import partial
from typing import Any

import numpy as np
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION, get_keys_to_not_convert
from transformers.quantizers.quantizers_utils import should_convert_module

from pyffiops.quant import architectures
from pyffiops.quant.files import safetensors_format
from pyffiops.quant.files.tensors import Array, CheckpointError, Entry, Tensor, read_json
from pyffiops.quant.layers import is_dense_linear, is_transposed
from pyffiops.quant.plans import Plan, Request, Step, kept, not_finite

NF4_STATE = ".quant_state.bitsandbytes__nf4"
_STATE_BYTES = 256  # the JSON is padded, since its length must be known before its offset is


def plan(request: Request, double_quant: bool) -> Plan:
    folder = request.checkpoint.folder()
    config = read_json(folder / "config.json")
    if config.get("quantization_config"):
        raise CheckpointError(f"{folder} is already quantized, as its config.json says")
    model = architectures.skeleton(architectures.read_config(folder))
    tensors = request.checkpoint.tensors
    modules = architectures.modules_of(model, [tensor.name for tensor in tensors])
    layers = {name: layer for name, layer in model.named_modules() if is_dense_linear(layer)}
    for layer in model.modules():
        if (kind := type(layer).__name__) in MODULES_TO_PATCH_FOR_QUANTIZATION:
            raise CheckpointError(f"{kind} is not supported: transformers splits it when it loads")

    spared = sorted({*get_keys_to_not_convert(model), *(model._keep_in_fp32_modules or ())})
    reasons = {}
    for tensor in tensors:
        module = modules.get(tensor.name, "")
        reason = _reason_to_keep(request, tensor, layers.get(module))
        if not reason and not should_convert_module(module, spared):
            reason = "an output layer, or one that transformers keeps in floats"
        reasons[tensor.name] = reason
    chosen = {modules[name] for name, reason in reasons.items() if not reason}
    left = [name for name in layers if name not in chosen]

    steps = []
    for tensor in tensors:
        if reason := reasons[tensor.name]:
            steps.append(kept(tensor, reason))
        elif request.format == "fp8":
            steps.append(_fp8(request, tensor))
        elif should_convert_module(module := modules[tensor.name], left):
            steps.append(_nf4(request, tensor, is_transposed(layers[module]), double_quant))
        else:
            steps.append(kept(tensor, "transformers cannot tell its name from a kept layer's"))

    if request.format == "nf4":
        dtype = next((step.tensor.kind for step in steps if step.encode), "float32")
        config["quantization_config"] = _nf4_config(left, dtype, double_quant)
    else:
        config["quantization_config"] = _fp8_config(left)
    files = {"config.json": json.dumps(config, indent=2).encode() + b"\n"}
    return Plan(steps, partial(safetensors_format.header, metadata={"format": "pt"}), "", files)


def _reason_to_keep(request: Request, tensor: Tensor, layer: Any) -> str:
    if len(tensor.shape) > 1 and "experts" in tensor.name and layer is None:
        return f"transformers stacks its experts, and {request.format} has no layout for those"
    if reason := request.reason_to_keep(tensor):
        return reason
    if layer is None:
        return "not a linear layer's weight"
    if tensor.shape != layer.weight.shape:
        raise CheckpointError(f"{tensor.name} is {tensor.shape}, which config.json contradicts")
    if request.format == "fp8" and is_transposed(layer):
        return "compressed-tensors has no layout for a Conv1D, but nf4 has"
    if request.format == "nf4" and tensor.shape[0 if is_transposed(layer) else 1] % 64:
        return "rows are not whole blocks of 64, which bitsandbytes decodes wrongly on some CPUs"
    return ""


def code_books(quant: Any) -> tuple[Array, Array]:
    """Return the levels of NF4 and of its second quantization, by decoding every code."""
    one, codes = np.ones(1, np.float32), np.arange(256, dtype=np.uint8)
    pairs = codes[:16:2] * 16 + codes[1:16:2]
    return quant.dequantize_nf4(pairs, one, [16]), quant.dequantize_absmax(codes, one, 0)


def _nf4(request: Request, tensor: Tensor, transposed: bool, double_quant: bool) -> Step:
    blocks = tensor.size // 64
    parts: list[tuple[str, str, tuple[int, ...]]] = [
        ("", "uint8", (tensor.size // 2, 1)),
        (".absmax", "uint8" if double_quant else "float32", (blocks,)),
        (".quant_map", "float32", (16,)),
        (NF4_STATE, "uint8", (_STATE_BYTES,)),
    ]
    if double_quant:
        parts.append((".nested_absmax", "float32", (-(-blocks // 256),)))
        parts.append((".nested_quant_map", "float32", (256,)))

    def encode(x: Array) -> list[Array]:
        x = np.ascontiguousarray(x.T) if transposed else x
        packed, absmax = request.encoders("quantize_nf4", x)
        if not np.isfinite(absmax).all():
            raise not_finite(tensor.name, x)
        book, nested_book = code_books(request.encoders.library)
        state = {"quant_type": "nf4", "blocksize": 64, "dtype": tensor.kind, "shape": x.shape}
        nested = []
        if double_quant:
            offset = float(np.float32(absmax.mean(dtype=np.float64)))
            absmax, scales = request.encoders("quantize_absmax", absmax, offset)
            state |= {"nested_blocksize": 256, "nested_dtype": "float32", "nested_offset": offset}
            nested = [scales, nested_book]
        text = json.dumps(state).ljust(_STATE_BYTES).encode()
        return [packed, absmax, book, np.frombuffer(text, np.uint8), *nested]

    return Step(
        tensor, [Entry(tensor.name + end, kind, shape) for end, kind, shape in parts], encode
    )


def _nf4_config(left: list[str], dtype: str, double_quant: bool) -> dict[str, Any]:
    return {
        "quant_method": "bitsandbytes",
        "load_in_4bit": True,
        "bnb_4bit_quant_type": "nf4",
        "bnb_4bit_quant_storage": "uint8",
        "bnb_4bit_compute_dtype": dtype,
        "bnb_4bit_use_double_quant": double_quant,
        "llm_int8_skip_modules": left,
    }


def _fp8(request: Request, tensor: Tensor) -> Step:
    def encode(x: Array) -> list[Array]:
        scales = request.encoders("quantize_rows", x, dtype="float8_e4m3fn")[1]
        if not np.isfinite(scales).all():
            raise not_finite(tensor.name, x)
        # transformers rounds the scales to the model's dtype, so the codes are made for those.
        stored = scales.astype(tensor.kind)
        scales = stored.astype(np.float32)
        return [*request.encoders("quantize_per_channel", x, scales, dtype="float8_e4m3fn"), stored]

    scale = Entry(f"{tensor.name}_scale", tensor.kind, (tensor.shape[0], 1))
    return Step(tensor, [Entry(tensor.name, "float8_e4m3fn", tensor.shape), scale], encode)


def _fp8_config(left: list[str]) -> dict[str, Any]:
    weights = {"num_bits": 8, "type": "float", "strategy": "channel", "symmetric": True}
    return {
        "quant_method": "compressed-tensors",
        "format": "naive-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": left,
    }
