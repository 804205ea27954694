"""`quant.from_pretrained` applies what a GGUF file says, or refuses it by name."""

import math
import re

import numpy as np
import pytest
from quant.commands import quantized

from pyffiops import quant

transformers = pytest.importorskip("transformers")
from quant.models import distance, logits, save_gguf, tiny  # noqa: E402

LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LINEAR = {"rope_type": "linear", "factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
YARN_KEYS = {"type": "yarn", "factor": 4.0, "original_context_length": 64}


def scaling(**keys):
    return {f"{{}}.rope.scaling.{name}": value for name, value in keys.items()}


ROPES = [
    ({"{}.rope.scale_linear": 4.0}, LINEAR),
    (scaling(factor=4.0), LINEAR),
    (scaling(type="linear", factor=4.0, finetuned=True) | {"{}.rope.scale_linear": 2.0}, LINEAR),
    (scaling(type="none", factor=4.0), {}),
    (scaling(factor=0.0), {}),
    (scaling(**YARN_KEYS, yarn_beta_fast=32.0), YARN),
    (scaling(**YARN_KEYS, attn_factor=1.5), YARN | {"attention_factor": 1.5 + 0.15 * math.log(4)}),
    (scaling(attn_factor=1.5), YARN | {"factor": 1.0, "attention_factor": 1.5}),
]
"""Metadata, and what it means to llama.cpp in transformers' terms."""


def with_rope(kind, rope):
    return tiny(kind, rope_parameters={"rope_type": "default", "rope_theta": 1e4} | rope)


def assert_loads_as(original, path):
    """And stays so when it is saved for transformers."""
    model = quant.from_pretrained(path)
    assert distance(logits(model), logits(original)) < 1e-4
    quant.dequantize_(model).save_pretrained(path.with_name("saved"))
    again = transformers.AutoModelForCausalLM.from_pretrained(path.with_name("saved"))
    assert distance(logits(again), logits(original)) < 1e-4
    return model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f32.gguf"


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "gpt2"])
def test_a_gguf_model_stays_packed(path, kind):
    original, output = tiny(kind), path.with_name("out.gguf")
    quantized(save_gguf(original, path), "q8_0", output)
    model = quant.from_pretrained(output)
    formats = [layer.format for layer in model.modules() if isinstance(layer, quant.Linear)]
    assert formats == ["q8_0"] * (9 if kind == "gpt2" else 15)
    assert isinstance(model.get_input_embeddings(), quant.Embedding)
    is_tied = model.get_input_embeddings().weight is model.lm_head.weight
    assert is_tied == original.config.tie_word_embeddings
    assert distance(logits(model), logits(original)) < 0.03
    assert distance(logits(model), logits(quant.dequantize_(model))) < 1e-4
    assert distance(logits(quant.from_pretrained(path)), logits(original)) < 1e-5


@pytest.mark.parametrize(("keys", "rope"), ROPES)
def test_rope_scaling_is_applied(path, keys, rope):
    original = with_rope("qwen2", rope)
    assert not rope or distance(logits(tiny("qwen2")), logits(original)) > 0.01
    assert_loads_as(original, save_gguf(original, path, keys))


@pytest.mark.parametrize(("context", "named"), [(8192, "llama3"), (16, "longrope")])
def test_a_divisor_for_each_frequency_is_applied(path, context, named):
    original = with_rope("llama", LLAMA_3 | {"original_max_position_embeddings": context})
    frequencies = original.model.rotary_emb.inv_freq
    divisors = tiny("llama").model.rotary_emb.inv_freq / frequencies
    model = assert_loads_as(original, save_gguf(original, path, rope_freqs=divisors.numpy()))
    assert model.config.rope_parameters["rope_type"] == named
    np.testing.assert_allclose(model.model.rotary_emb.inv_freq, frequencies, rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "changes", "absent"),
    [
        ("llama", {"mlp_bias": True}, ()),
        ("llama", {"mlp_bias": True, "attention_bias": True}, ("o_proj.bias", "up_proj.bias")),
        ("llama", {"head_dim": 16}, ()),
        ("qwen2", {}, ("_proj.bias",)),
        ("qwen3", {"attention_bias": True}, ("o_proj.bias",)),
        ("gpt2", {"n_inner": 96, "tie_word_embeddings": False, "layer_norm_epsilon": 0.01}, ()),
    ],
)
def test_optional_biases_and_sizes(path, kind, changes, absent):
    original = tiny(kind, **changes)
    for name, parameter in original.named_parameters():
        if name.endswith(absent):
            parameter.data.zero_()
    assert_loads_as(original, save_gguf(original, path))


def test_harmless_keys_change_nothing(path):
    keys = {"general.name": "mistral", "quantize.imatrix.file": "x", "{}.expert_count": 0}
    keys |= {"{}.attention.causal": True, "{}.attention.head_count_kv": [2, 2]}
    keys |= {"{}.attention.sliding_window": 1 << 20, "tokenizer.ggml.eos_token_id": 5}
    model = assert_loads_as(tiny("llama"), save_gguf(tiny("llama"), path, keys))
    assert type(model) is transformers.LlamaForCausalLM
    assert model.generation_config.eos_token_id == 5


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("llama", {"{}.attention.causal": False}),
        ("llama", {"{}.attention.scale": 0.5}),
        ("llama", {"{}.attention.sliding_window": 8}),
        ("llama", {"{}.attention.head_count_kv": [2, 4]}),
        ("llama", {"{}.attention.value_length": 8}),
        ("llama", {"{}.attention.layer_norm_rms_epsilon": None}),
        ("llama", {"{}.expert_count": 8}),
        ("llama", {"{}.block_count": "two"}),
        ("llama", {"{}.rope.freq_base": math.nan}),
        ("llama", {"prism.hadamard.version": 1}),
        ("llama", {"general.type": "adapter"}),
        ("llama", scaling(type="longrope")),
        ("llama", scaling(**YARN_KEYS, yarn_beta_fast=16.0)),
        ("llama", scaling(**YARN_KEYS, yarn_log_multiplier=0.1)),
        ("qwen2", {"{}.rope.dimension_count": 32}),
        ("qwen3", {"{}.pooling_type": 4}),
        ("gpt2", {"{}.attention.head_count_kv": 2}),
        ("gpt2", {"{}.rope.freq_base": 1e4}),
    ],
)
def test_any_other_key_is_refused_by_name(path, kind, keys):
    with pytest.raises(quant.CheckpointError, match=re.escape([*keys][-1].format(kind))):
        quant.from_pretrained(save_gguf(tiny(kind), path, keys))


@pytest.mark.parametrize(
    ("kind", "name", "array"),
    [
        ("llama", "blk.0.attn_q_norm", np.ones(64, "f4")),
        ("llama", "blk.2.attn_norm", np.ones(256, "f4")),
        ("llama", "rope_factors_long", np.ones(32, "f4")),
        ("llama", "rope_freqs", np.ones(1, "f4")),
        ("llama", "rope_freqs", np.zeros(32, "f4")),
        ("llama", "output", np.ones((96, 256), "i1")),
        ("gpt2", "rope_freqs", np.ones(8, "f4")),
    ],
)
def test_any_other_tensor_is_refused_by_name(path, kind, name, array):
    with pytest.raises(quant.CheckpointError, match=name):
        quant.from_pretrained(save_gguf(tiny(kind), path, **{name: array}))
