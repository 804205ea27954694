"""llama.cpp judges what GGUF files mean. `scripts/test-on models` sets it up and runs these."""

import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from quant.commands import finish, quantized

from pyffiops import quant

pytest.importorskip("transformers")
from quant.models import TOKENS, distance, logits, save_gguf, tiny
from quant.test_gguf_loading import ROPES, scaling

PROGRAM = shutil.which("llama-quantize")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PROGRAM, reason="needs llama.cpp's programs on PATH"),
]
NO_TOKENIZER = {"tokenizer.ggml.model": "no_vocab", "{}.vocab_size": 96}
DIVISORS = {"rope_freqs": np.linspace(1, 9, 32, dtype="f4")}


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, errors="replace")
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.fixture(scope="module")
def llama_logits(tmp_path_factory):
    prefix, program = Path(PROGRAM).parents[1], tmp_path_factory.mktemp("llama") / "logits"
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lllama"]
    run("cc", Path(__file__).with_name("llama_logits.c"), "-o", program, *flags)

    def compute(path):
        run(program, path, path.with_name("logits"), *TOKENS[0].tolist())
        return torch.tensor(np.fromfile(path.with_name("logits"), "f4")).view(-1, 96)

    return compute


@pytest.mark.parametrize(
    ("kind", "changes", "keys", "tensors"),
    [
        *[("llama", {}, keys, {}) for keys, _ in ROPES],
        ("llama", {}, {}, DIVISORS),
        ("llama", {}, scaling(factor=2.0, attn_factor=0.8), DIVISORS),
        ("llama", {}, scaling(type="yarn", factor=8.0), {}),
        ("llama", {"mlp_bias": True, "attention_bias": True, "head_dim": 16}, {}, {}),
        ("qwen2", {}, {"{}.rope.freq_base": None}, {}),
        ("qwen3", {}, scaling(type="yarn", factor=4.0, original_context_length=32), {}),
        ("gpt2", {"n_inner": 96}, {}, {}),
    ],
)
def test_a_file_gives_llama_cpps_logits(llama_logits, tmp_path, kind, changes, keys, tensors):
    path = save_gguf(tiny(kind, **changes), tmp_path / "m.gguf", NO_TOKENIZER | keys, **tensors)
    assert distance(logits(quant.from_pretrained(path))[0], llama_logits(path)) < 1e-3


def save_shapes(path, layers, key_heads, experts):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers), writer.add_context_length(64), writer.add_vocab_size(4)
    writer.add_embedding_length(256), writer.add_feed_forward_length(256)
    writer.add_head_count(4), writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    shapes = {"token_embd": (4, 256), **({"output": (4, 256)} if experts else {})}
    if experts:
        writer.add_expert_count(experts), writer.add_expert_used_count(2)
    for layer in range(layers):
        for name in ("attn_q", "attn_k", "attn_v", "attn_output"):
            shapes[f"blk.{layer}.{name}"] = (2, 256)
        for name, columns in {"ffn_up": 96, "ffn_down": 256}.items():
            stacked = ("_exps", experts) if experts else ("",)
            shapes[f"blk.{layer}.{name}{stacked[0]}"] = (*stacked[1:], 2, columns)
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", rng.standard_normal(shape, np.float32))
    finish(writer)
    return path


@pytest.mark.parametrize("sizes", [(16, 2, 0), (8, 2, 8), (8, 2, 4), (80, 2, 0), (80, 4, 0)])
def test_each_format_is_llama_quantizes_mix(tmp_path, sizes):
    source = save_shapes(tmp_path / "f32.gguf", *sizes)
    for name in ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k_m", "q5_k_m", "q6_k", "mxfp4"]:
        paths = tmp_path / f"ours-{name}.gguf", tmp_path / f"theirs-{name}.gguf"
        quantized(source, name, paths[0])
        run(PROGRAM, source, paths[1], name.replace("mxfp4", "mxfp4_moe"), 1)
        ours, theirs = (
            {tensor.name: tensor.tensor_type for tensor in reader.tensors}
            | {"type": reader.fields["general.file_type"].contents()}
            for reader in map(gguf.GGUFReader, paths)
        )
        assert ours == theirs, name
