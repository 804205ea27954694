"""Reads the folders of bitsandbytes and of compressed-tensors."""

import json
from pathlib import Path
from typing import Any

import numpy as np

import pyffiops
from pyffiops.quant import architectures, nf4
from pyffiops.quant.files.checkpoints import Checkpoint
from pyffiops.quant.files.tensors import CheckpointError, Tensor
from pyffiops.quant.files.transformers_weights import as_torch
from pyffiops.quant.layers import is_dense_linear
from pyffiops.quant.pretrained import adapters
from pyffiops.quant.pretrained.contents import Contents

_PRESETS = {"FP8": ("float", 8, "tensor"), "FP8_DYNAMIC": ("float", 8, "channel")}
"""The type, the bits and the scaling of the weights in compressed-tensors' preset schemes."""


def read(checkpoint: Checkpoint, adapter: Path | None = None) -> Contents:
    config = architectures.read_config(checkpoint.folder())
    settings = getattr(config, "quantization_config", None)
    if not settings:
        raise CheckpointError(
            f"{checkpoint.source} is not quantized. Run `pyffiops quantize` on it, or load it with "
            "transformers and call quant.quantize_."
        )
    method = settings.get("quant_method")
    if method == "bitsandbytes" and settings.get("bnb_4bit_quant_type") == "nf4":
        add, companion = _add_nf4, nf4.STATE
    elif method == "compressed-tensors" and _is_plain_fp8(settings):
        add, companion = _add_fp8, "_scale"
    else:
        raise CheckpointError(
            f"{checkpoint.source} is quantized by {method} in a way that libquant does not run. It "
            "runs bitsandbytes' NF4, and compressed-tensors' FP8 scaled by row or by matrix."
        )

    trained_as = adapters.class_of(adapter, config) if adapter else None
    if trained_as:
        config.architectures = [trained_as]
    contents = Contents(architectures.skeleton(config))
    extra = architectures.extra_tensors(config, checkpoint.folder())
    unread = {tensor.name: tensor for tensor in checkpoint.tensors + extra}
    packed = [name for name in unread if name + companion in unread]
    if trained_as:  # which may have no use for some layers, such as a pooler
        names = architectures.Names(contents.skeleton)
        spare = tuple(name for name in packed if names.rename(name)[0] not in names.state)
        packed = [name for name in packed if name not in spare]
        unread = {name: it for name, it in unread.items() if not name.startswith(spare)}
    modules = architectures.modules_of(contents.skeleton, packed)
    for name in packed:
        if name not in modules or not is_dense_linear(
            contents.skeleton.get_submodule(modules[name])
        ):
            raise CheckpointError(f"{name} is quantized, but is not one linear layer's weight")
        try:
            add(contents, modules[name], unread.pop(name), unread)
        except (KeyError, ValueError, TypeError) as error:
            raise CheckpointError(f"{name} is damaged or incomplete: {error!r}") from error
    for name, tensor in unread.items():
        if name.endswith(".weight") and tensor.kind in ("uint8", "int8", "float8_e4m3fn"):
            raise CheckpointError(f"{name} is {tensor.kind}, but there is no {name}{companion}")
        if not name.endswith(".input_scale"):  # activations are not quantized here
            contents.state[name] = as_torch(tensor.read())
    return contents


def _is_plain_fp8(settings: dict[str, Any]) -> bool:
    kinds = set()
    for name, group in (settings.get("config_groups") or {}).items():
        if not isinstance(group, dict):  # a list of targets, under the name of a preset scheme
            kinds.add(_PRESETS.get(name.upper()))
        elif weights := group.get("weights"):
            kinds.add((weights.get("type"), weights.get("num_bits"), weights.get("strategy")))
    is_plain = kinds <= set(_PRESETS.values())
    return is_plain and not settings.get("transform_config") and not settings.get("sparsity_config")


def _add_nf4(contents: Contents, module: str, weight: Tensor, unread: dict[str, Tensor]) -> None:
    def part(suffix: str) -> Any:
        return unread.pop(weight.name + suffix).read()

    quant: Any = pyffiops.register("libquant.so")
    state, absmax = json.loads(part(nf4.STATE).tobytes()), part(".absmax")
    books = [part(".quant_map")]
    if "nested_offset" in state:
        if state["nested_blocksize"] != 256:
            raise ValueError("its scales are not quantized in blocks of 256")
        absmax = quant.dequantize_absmax(absmax, part(".nested_absmax"), state["nested_offset"])
        books.append(part(".nested_quant_map"))
    for theirs, ours in zip(books, nf4.code_books(quant), strict=False):
        if not np.allclose(theirs.astype(np.float32), ours, rtol=1e-6, atol=0):
            raise ValueError("its levels are not bitsandbytes' own")
    packed, block = weight.read().reshape(-1).view(np.uint8), state["blocksize"]
    size = state["shape"][0] * state["shape"][1]
    if (packed.size, absmax.shape, absmax.dtype) != (
        -(-size // 2),
        (-(-size // block),),
        "float32",
    ):
        raise ValueError(f"its parts do not fit the shape {state['shape']}")
    contents.add_packed(module, tuple(state["shape"]), packed, absmax, format="nf4", block=block)


def _add_fp8(contents: Contents, module: str, weight: Tensor, unread: dict[str, Tensor]) -> None:
    codes, scales = weight.read(), unread.pop(f"{weight.name}_scale").read().reshape(-1)
    if weight.kind != "float8_e4m3fn":
        raise TypeError(f"it is {weight.kind}, not float8_e4m3fn")
    if (zero := unread.pop(f"{weight.name}_zero_point", None)) and zero.read().any():
        raise CheckpointError(f"{zero.name} is not zero, but libquant's fp8 is symmetric")
    scales = np.broadcast_to(scales, len(codes)).copy()
    contents.add_packed(module, codes.shape, codes.reshape(-1), scales, format="fp8")
