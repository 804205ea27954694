"""A transformers model's folder, in bitsandbytes' NF4 or compressed-tensors' FP8."""

import json
from functools import partial
from typing import Any

import numpy as np

from pyffiops.quant import architectures, nf4
from pyffiops.quant.calibration.layers import Calibration
from pyffiops.quant.calibration.text import Text
from pyffiops.quant.files import safetensors_format
from pyffiops.quant.files.tensors import Array, CheckpointError, Entry, Tensor, read_json
from pyffiops.quant.layers import is_transposed
from pyffiops.quant.layouts import folder_layers
from pyffiops.quant.plans import Plan, Request, Step, kept, not_finite

_ENDINGS = {"nf4": ".absmax", "fp8": "_scale"}


def plan(request: Request, double_quant: bool, text: Text | None = None) -> Plan:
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
    header = partial(safetensors_format.header, metadata={"format": "pt"})
    calibrate = Calibration(request, model, choice.layers, text, double_quant) if text else None
    return Plan(steps, header, "", files, calibrate=calibrate)


def _nf4(request: Request, tensor: Tensor, transposed: bool, double_quant: bool) -> Step:
    def encode(x: Array) -> list[Array]:
        x = np.ascontiguousarray(x.T) if transposed else x
        packed, absmax = request.encoders("quantize_nf4", x)
        if not np.isfinite(absmax).all():
            raise not_finite(tensor.name, x)
        scales = nf4.Scales.of(absmax, double_quant, request.encoders)
        return scales.arrays(packed, tensor.kind, x.shape, request.encoders.library)

    return Step(tensor, nf4.entries(tensor, double_quant), encode)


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
