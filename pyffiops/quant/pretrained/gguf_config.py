"""Turns a GGUF file's metadata into a transformers configuration that computes as llama.cpp does.

Every key is either used here or known to leave the arithmetic alone. Any other is refused.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from pyffiops.quant.files import gguf_format
from pyffiops.quant.files.tensors import FLOATS, Array, CheckpointError, Tensor

# Those whose matrices llama.cpp stores with at most their rows reordered, which packed rows allow.
ARCHITECTURES = ["llama", "qwen2", "qwen3", "gpt2"]
ROPE_DIVISORS = "rope_freqs.weight"

# These describe the file, its tokenizer or its making. The last is a large publisher's stamp.
_HARMLESS_GROUPS = ("general", "tokenizer", "split", "quantize", "training", "mradermacher")
_HARMLESS = (
    "vocab_size",  # the embedding's shape says it too
    "tensor_data_layout",
    "rope.scaling.finetuned",
    "attention.layer_norm_epsilon",  # each architecture uses one of these two
    "attention.layer_norm_rms_epsilon",
)
_NEUTRAL = {
    "attention.causal": (True,),
    "pooling_type": (0, 1, 2, 3),  # for embeddings, and applied after the model; 4 needs a head
    "expert_count": (0,),
    "expert_used_count": (0,),
    "expert_group_count": (0,),
    "expert_group_used_count": (0,),
    "nextn_predict_layers": (0,),
}
# llama.cpp's converter writes these, but llama.cpp then ignores them, so only its values are sure.
_NEUTRAL_IN_YARN = {"beta_fast": (32,), "beta_slow": (1,), "ext_factor": (1,), "truncate": (True,)}
_TOKEN_IDS = {"bos": "bos_token_id", "eos": "eos_token_id", "padding": "pad_token_id"}


class _Keys:
    """The keys that are not yet accounted for. Methods take names without the architecture."""

    def __init__(self, metadata: gguf_format.Metadata, architecture: str, path: Path) -> None:
        self.path, self.prefix = path, f"{architecture}."
        self.unread = {
            key: gguf_format.values(metadata, key)
            for key in metadata
            if key.partition(".")[0] not in _HARMLESS_GROUPS
        }

    def refusal(self, name: str, value: Any, reason: str) -> CheckpointError:
        return CheckpointError(f"{self.path} has {self.prefix}{name} = {value!r}, {reason}")

    def take(self, name: str, default: Any = None) -> Any:
        if (values := self.unread.pop(self.prefix + name, None)) is None:
            if default is None:
                raise CheckpointError(f"{self.path} lacks {self.prefix}{name}")
            return default
        if len(set(values)) != 1:
            raise self.refusal(name, values, "but transformers needs one value for all layers")
        return values[0]

    def count(self, name: str, default: int | None = None) -> int:
        if type(value := self.take(name, default)) is not int or value <= 0:
            raise self.refusal(name, value, "which is not a positive integer")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        value = self.take(name, default)
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise self.refusal(name, value, "which is not a finite number of at least 0")
        return float(value)

    def expect(self, name: str, *allowed: Any) -> None:
        if (value := self.take(name, allowed[0])) not in allowed:
            raise self.refusal(name, value, f"but only {allowed[0]!r} can be applied")

    def finish(self) -> None:
        for name in _HARMLESS:
            self.unread.pop(self.prefix + name, None)
        if self.unread:
            raise CheckpointError(
                f"{self.path} has {', '.join(self.unread)}, which may change the model's results "
                "and cannot be applied. If you know that a key is harmless, remove it with "
                "`gguf-new-metadata --remove-metadata KEY`."
            )


def read(metadata: gguf_format.Metadata, tensors: dict[str, Tensor], path: Path) -> Any:
    architecture = gguf_format.value(metadata, "general.architecture")
    if architecture not in ARCHITECTURES:
        raise CheckpointError(
            f"{path} has the architecture {architecture}, but those that stay packed are "
            f"{', '.join(ARCHITECTURES)}"
        )
    if (kind := gguf_format.value(metadata, "general.type", "model")) != "model":
        raise CheckpointError(f"{path} is not a model: its general.type is {kind!r}")
    keys = _Keys(metadata, architecture, path)
    for name, allowed in _NEUTRAL.items():
        keys.expect(name, *allowed)
    settings: dict[str, Any] = {
        "vocab_size": _rows(tensors, "token_embd.weight", path),
        "hidden_size": keys.count("embedding_length"),
        "num_hidden_layers": keys.count("block_count"),
        "num_attention_heads": keys.count("attention.head_count"),
        "max_position_embeddings": keys.count("context_length"),
        "tie_word_embeddings": "output.weight" not in tensors,
    }
    if settings["num_hidden_layers"] > len(tensors):
        raise keys.refusal("block_count", settings["num_hidden_layers"], "but fewer tensors")
    if (
        0
        < (window := keys.number("attention.sliding_window", 0))
        < settings["max_position_embeddings"]
    ):
        raise keys.refusal("attention.sliding_window", int(window), "which cannot be applied")
    for token, name in _TOKEN_IDS.items():
        found = gguf_format.value(metadata, f"tokenizer.ggml.{token}_token_id")
        if found in range(settings["vocab_size"]):
            settings[name] = found
    settings |= (_gpt2 if architecture == "gpt2" else _llama)(keys, settings, tensors)
    keys.finish()
    try:
        return transformers.AutoConfig.for_model(architecture, dtype="float32", **settings)
    except Exception as error:  # its validation has exceptions of its own
        raise CheckpointError(f"transformers cannot build the model in {path}: {error}") from error


def _rows(tensors: dict[str, Tensor], name: str, path: Path) -> int:
    if name not in tensors or len(tensors[name].shape) != 2:
        raise CheckpointError(f"{path} lacks the matrix {name}")
    return tensors[name].shape[0]


def _gpt2(keys: _Keys, common: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    heads, width = common["num_attention_heads"], common["hidden_size"]
    if width % heads:
        raise keys.refusal("attention.head_count", heads, f"which does not divide {width}")
    keys.expect("attention.head_count_kv", heads)
    for name in ("attention.key_length", "attention.value_length"):
        keys.expect(name, width // heads)
    keys.take("feed_forward_length", 0)  # the converter writes four times the width, whatever it is
    return {
        "n_inner": _rows(tensors, "blk.0.ffn_up.weight", keys.path),
        "max_position_embeddings": _rows(tensors, "position_embd.weight", keys.path),
        "layer_norm_epsilon": keys.number("attention.layer_norm_epsilon"),
    }


def _llama(keys: _Keys, common: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The Qwen models have the same keys."""
    heads = common["num_attention_heads"]
    head_size = keys.count("attention.key_length", common["hidden_size"] // heads)
    for name in ("attention.value_length", "rope.dimension_count"):
        keys.expect(name, head_size)
    context = common["max_position_embeddings"]
    settings = {
        "head_dim": head_size,
        "intermediate_size": keys.count("feed_forward_length"),
        "num_key_value_heads": keys.count("attention.head_count_kv", heads),
        "rms_norm_eps": keys.number("attention.layer_norm_rms_epsilon"),
        "rope_parameters": _rope(keys, context, head_size, tensors.get(ROPE_DIVISORS)),
    }
    biases = [name for name in tensors if name.endswith(".bias")]
    if keys.prefix != "qwen2.":
        settings["attention_bias"] = any(".attn_" in name for name in biases)
    if keys.prefix == "llama.":
        settings["mlp_bias"] = any(".ffn_" in name for name in biases)
    return settings


def _rope(keys: _Keys, context: int, head_size: int, stored: Tensor | None) -> dict[str, Any]:
    if not (base := keys.number("rope.freq_base", 10000)):
        raise keys.refusal("rope.freq_base", base, "which is not positive")
    kind = keys.take("rope.scaling.type", "linear")
    factor = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0)) or 1.0
    magnitude = keys.number("rope.scaling.attn_factor", 1)
    original = keys.count("rope.scaling.original_context_length", context)
    if kind == "yarn" and not stored:
        for name, allowed in _NEUTRAL_IN_YARN.items():
            keys.expect(f"rope.scaling.yarn_{name}", *allowed)
        return {
            "rope_type": "yarn",
            "rope_theta": base,
            "factor": factor,
            "original_max_position_embeddings": original,
            "attention_factor": magnitude * (1 + 0.1 * math.log(factor)),
        }
    if kind not in ("none", "linear"):
        reason = f"which cannot be applied{f' with {ROPE_DIVISORS}' if stored else ''}"
        raise keys.refusal("rope.scaling.type", kind, reason)
    divisors = _divisors(stored, head_size) * (factor if kind == "linear" else 1)
    return {"rope_theta": base} | _dividing_by(divisors, magnitude, base, context)


def _divisors(stored: Tensor | None, head_size: int) -> Array:
    if stored is None:
        return np.ones(max(head_size // 2, 1))
    if stored.kind in FLOATS and stored.shape == (head_size // 2,) and stored.size:
        divisors = stored.read().astype(np.float64)
        if (np.isfinite(divisors) & (divisors > 0)).all():
            return divisors
    raise CheckpointError(f"{stored.name} is not {head_size // 2} positive numbers")


def _dividing_by(divisors: Array, magnitude: float, base: float, context: int) -> dict[str, Any]:
    """Return the simplest of transformers' scalings that divides each frequency so."""
    factor = float(divisors.max())
    if magnitude == 1 and (divisors == factor).all():
        return (
            {"rope_type": "default"} if factor == 1 else {"rope_type": "linear", "factor": factor}
        )
    # Llama 3.1 to 3.3 keep the waves that turn 4 times in 8,192 tokens, and slow those below 1.
    turns = 8192 / (2 * np.pi) * base ** -(np.arange(len(divisors)) / len(divisors))
    share = np.clip((turns - 1) / 3, 0, 1)
    if magnitude == 1 and np.allclose(divisors * (share + (1 - share) / factor), 1, 1e-5, 0):
        return {
            "rope_type": "llama3",
            "factor": factor,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        }
    return {
        "rope_type": "longrope",
        "factor": 1.0,
        "short_factor": divisors.tolist(),
        "long_factor": divisors.tolist(),
        "attention_factor": magnitude,
        "original_max_position_embeddings": context,
    }
