"""Made models/, which holds what `pyffiops quantize` of 22bf695 wrote. It is never made again.

It ran on x86-64 Linux with that commit built in RELEASE, torch 2.13 and transformers 5.27:

    PYTHONPATH=RELEASE python tests/released/make_models.py

expected.safetensors holds the logits that transformers, bitsandbytes and compressed-tensors gave
for each model, and the matrix that the bare tensors were made from.
"""

import os
import tempfile
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
import torch
import transformers

from pyffiops import cli

MODELS = Path(__file__).parent.absolute() / "models"
TOKENS = torch.tensor([[1, 5, 9, 3, 14, 7]])
OUTPUTS = {
    "nf4": "source --format nf4",
    "nf4-double": "source --format nf4 --double-quant",
    "fp8": "source --format fp8",
    "q4_k_m.gguf": "source.gguf --format q4_k_m",
    "mxfp4.gguf": "source.gguf --format mxfp4",
    "bare-q8_0.gguf": "matrix.safetensors --bare --format q8_0",
    "bare-nf4.safetensors": "matrix.safetensors --bare --format nf4",
    "bare-uint8.safetensors": "matrix.safetensors --bare --format uint8",
    "bare-int8-rows.safetensors": "matrix.safetensors --bare --format int8-rows",
}


def save_gguf(model, path):
    config, writer = model.config, gguf.GGUFWriter(path, "qwen2")
    writer.add_block_count(1)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_token_list([f"t{i}" for i in range(config.vocab_size)])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, 1)
    for name, parameter in model.named_parameters():
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), parameter.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def logits_in_transformers(name):
    load = transformers.AutoModelForCausalLM.from_pretrained
    if name.endswith(".gguf"):
        model = load(MODELS, gguf_file=name, dtype=torch.float32)
    else:
        model = load(MODELS / name, device_map="cpu")
    if name.startswith("nf4"):
        model.dequantize(torch.float32)
    return model(TOKENS).logits.numpy()


@torch.no_grad()
def main():
    torch.manual_seed(0)
    sizes = {"vocab_size": 16, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    config = transformers.Qwen2Config(
        num_attention_heads=4, num_key_value_heads=1, tie_word_embeddings=True, **sizes
    )
    model = transformers.Qwen2ForCausalLM(config).requires_grad_(False)
    for parameter in model.parameters():
        parameter += torch.randn_like(parameter) / 8
    model.save_pretrained("source")
    save_gguf(model, "source.gguf")
    expected = {"matrix": np.random.default_rng(0).standard_normal((2, 64), np.float32)}
    safetensors.numpy.save_file(expected, "matrix.safetensors")
    MODELS.mkdir()
    for name, command in OUTPUTS.items():
        assert cli.main(["quantize", *command.split(), "-o", str(MODELS / name)]) == 0
        if not name.startswith("bare"):
            expected[name] = logits_in_transformers(name)
    safetensors.numpy.save_file(expected, MODELS / "expected.safetensors")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
