"""A transformers model's folder, in bitsandbytes' NF4 or compressed-tensors' FP8."""

import json
from functools import partial
from typing import Any

import numpy as np

from pyffiops.quant import architectures
from pyffiops.quant.files import safetensors_format
from pyffiops.quant.files.tensors import Array, CheckpointError, Entry, Tensor, read_json
from pyffiops.quant.layers import is_transposed
from pyffiops.quant.layouts import folder_layers
from pyffiops.quant.plans import Plan, Request, Step, kept, not_finite

NF4_STATE = ".quant_state.bitsandbytes__nf4"
_STATE_BYTES = 256  # the JSON is padded, since its length must be known before its offset is
_ENDINGS = {"nf4": ".absmax", "fp8": "_scale"}


def plan(request: Request, double_quant: bool) -> Plan:
    folder = request.checkpoint.folder()
    config = read_json(folder / "config.json")
    config.pop("transformers_weights", None)  # the output's have the usual name
    if config.get("quantization_config"):
        raise CheckpointError(f"{folder} is already quantized, as its config.json says")
    model = architectures.skeleton(architectures.read_config(folder))
    choice = folder_layers.choose(request, model, _ENDINGS[request.format])

    steps = []
    for tensor in request.checkpoint.tensors:
        if tensor.name not in choice.layers:
            steps.append(kept(tensor, choice.reasons[tensor.name]))
        elif request.format == "fp8":
            steps.append(_fp8(request, tensor))
        else:
            transposed = is_transposed(choice.layers[tensor.name])
            steps.append(_nf4(request, tensor, transposed, double_quant))

    if request.format == "nf4":
        dtype = next((step.tensor.kind for step in steps if step.encode), "float32")
        config["quantization_config"] = _nf4_config(choice.left, dtype, double_quant)
    else:
        config["quantization_config"] = _fp8_config(choice.left)
    files = {"config.json": json.dumps(config, indent=2).encode() + b"\n"}
    return Plan(steps, partial(safetensors_format.header, metadata={"format": "pt"}), "", files)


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
