"""A GGUF model from a GGUF model, with the mixes of formats that llama-quantize makes."""

import dataclasses
import re
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from pyffiops.quant.files import gguf_format, importance
from pyffiops.quant.files.tensors import BLOCKS, Array, CheckpointError, Entry, Tensor
from pyffiops.quant.formats import NARROWER
from pyffiops.quant.plans import Plan, Request, Step, kept, not_finite

FILE_TYPES = {
    **{name: name for name in ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k_m", "q5_k_m", "q6_k")},
    "q4_k": "q4_k_m",
    "q5_k": "q5_k_m",
    "mxfp4": "mxfp4_moe",
}
FORMATS = list(FILE_TYPES)

# llama.cpp needs floats in some other matrices, and each new architecture adds to those.
_QUANTIZABLE = re.compile(
    r"(?:(?:enc\.|dec\.)?blk\.(?P<layer>\d+)\.)?(?P<role>output|(?:per_layer_)?token_embd"
    r"|(?:cross_)?attn_(?:[qkvo]|qkv|output|gate|q_a|[qkv]_b|kv_a_mqa|kv_b)"
    r"|ffn_(?:up|down|gate|gate_up)(?:_exps|_shexp)?|ssm_(?:in|out|x|dt)|shortconv\.(?:in|out)_proj"
    r"|(?:time|channel)_mix_(?:key|value|receptance|gate|output))\.weight"
)
_VALUE_ROLES = ("attn_v", "attn_qkv", "attn_kv_b")


@dataclasses.dataclass(frozen=True)
class _Mix:
    base: str
    has_importance: bool
    output: str
    """The role of the matrix that gives the logits."""
    layers: int
    value_layers: list[int]
    experts: int
    shares_heads: bool

    def format(self, role: str, layer: int, columns: int) -> str:
        base, is_medium = self.base, self.base in ("q4_k", "q5_k")
        if base == "mxfp4":  # too coarse for the layers that every token passes through
            return base if role.endswith("_exps") else "q8_0"
        if role == self.output:
            return "q8_0" if base == "q8_0" or columns % 256 else "q6_k"
        if self.experts == 8 and role in ("attn_k", *_VALUE_ROLES):
            return "q8_0"
        if self.experts == 8 and role == "attn_output" and base == "q4_k":
            return "q5_k"
        if role in _VALUE_ROLES and is_medium:
            if _is_sensitive(self.value_layers.index(layer), len(self.value_layers)):
                return "q6_k"
            is_70b = self.layers == 80 and self.shares_heads  # whose values are narrow
            return "q5_k" if is_70b else base
        if role.startswith("ffn_down"):
            if is_medium and _is_sensitive(layer, self.layers):
                return "q6_k"
            if base in ("q4_0", "q5_0") and self.has_importance and layer < self.layers // 8:
                return base.replace("_0", "_1")
        return base


def _is_sensitive(layer: int, layers: int) -> bool:
    """The first and last eighths of a model, and every third layer between them."""
    return not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2


def plan(request: Request, imatrix: Path | None) -> Plan:
    tensors, source = request.checkpoint.tensors, request.checkpoint.metadata or {}
    weights = importance.read(imatrix) if imatrix else {}
    if imatrix and not any(tensor.name in weights for tensor in tensors):
        raise CheckpointError(f"{imatrix} names no tensor of {request.checkpoint.name}")
    matches = [_QUANTIZABLE.fullmatch(tensor.name) for tensor in tensors]
    places = [(match["role"], int(match["layer"] or 0)) if match else None for match in matches]
    architecture = gguf_format.value(source, "general.architecture")
    heads = gguf_format.value(source, f"{architecture}.attention.head_count")
    mix = _Mix(
        base=request.format.removesuffix("_m"),
        has_importance=bool(weights),
        output="output" if ("output", 0) in places else "token_embd",
        layers=gguf_format.value(source, f"{architecture}.block_count", 0),
        value_layers=sorted(place[1] for place in places if place and place[0] in _VALUE_ROLES),
        experts=gguf_format.value(source, f"{architecture}.expert_count", 0),
        shares_heads=gguf_format.value(source, f"{architecture}.attention.head_count_kv", heads)
        != heads,
    )
    steps = [
        _step(request, tensor, mix, place, weights.get(tensor.name))
        for tensor, place in zip(tensors, places, strict=True)
    ]
    fields: dict[str, int | str] = {
        "general.quantization_version": gguf.GGML_QUANT_VERSION,
        "general.file_type": gguf.LlamaFileType[f"MOSTLY_{FILE_TYPES[request.format].upper()}"],
    }
    if imatrix:
        fields["quantize.imatrix.file"] = imatrix.name
        fields["quantize.imatrix.entries_count"] = len(weights)
    metadata = {key: item for key, item in source.items() if not key.startswith("split.")}
    metadata |= {key: gguf_format.encode(field) for key, field in fields.items()}
    return Plan(steps, partial(gguf_format.header, metadata=metadata), ".gguf")


def _step(
    request: Request, tensor: Tensor, mix: _Mix, place: tuple[str, int] | None, sums: Array | None
) -> Step:
    if reason := request.reason_to_keep(tensor, ranks=(2, 3)):
        return kept(tensor, reason)
    if not place:
        return kept(tensor, "not a layer that llama.cpp is known to run quantized")
    columns, remark = tensor.shape[-1], ""
    if columns % 32:
        return kept(tensor, "rows are not whole blocks of 32")
    kind = mix.format(*place, columns)
    if mix.base == "mxfp4" and kind != "mxfp4":
        remark = f"{kind}, as llama.cpp's MXFP4_MOE has mxfp4 only in experts"
    if columns % BLOCKS[kind][0]:
        kind, remark = NARROWER[kind], f"{NARROWER[kind]}, as rows are not whole blocks of 256"
    if sums is not None and sums.size != (wanted := tensor.size // tensor.shape[-2]):
        if place[0] != "token_embd":
            raise CheckpointError(
                f"the importance matrix is another model's: it has {sums.size} columns for "
                f"{tensor.name}, which has {wanted}"
            )
        sums = None
    encode = partial(_encode, request, tensor.name, kind, sums)
    return Step(tensor, [Entry(tensor.name, kind, tensor.shape)], encode, remark)


def _encode(request: Request, name: str, kind: str, sums: Array | None, x: Array) -> list[Array]:
    if sums is None or kind in ("q8_0", "mxfp4"):
        (blocks,) = request.encoders(f"quantize_{kind}", x)
    else:
        op = f"quantize_{kind}" if kind in NARROWER else f"quantize_{kind}_weighted"
        experts = zip(x.reshape(-1, *x.shape[-2:]), sums.reshape(-1, x.shape[-1]), strict=True)
        blocks = np.stack([request.encoders(op, *expert)[0] for expert in experts])
    if not _are_finite(blocks.reshape(-1, BLOCKS[kind][1]), kind):
        raise not_finite(name, x)
    return [blocks]


def _are_finite(blocks: Array, kind: str) -> bool:
    """Look only at the exponents of the scales, which is much quicker than decoding."""
    if kind == "mxfp4":
        return bool(blocks[:, 0].max() < 255)
    top_bytes = {"q8_0": [1], "q4_0": [1], "q5_0": [1], "q6_k": [209]}.get(kind, [1, 3])
    return all((blocks[:, at] & 0x7C).max() < 0x7C for at in top_bytes)
