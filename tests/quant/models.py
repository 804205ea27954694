"""Tiny models with random weights, as transformers and llama.cpp store them."""

import gguf
import numpy as np
import torch
import transformers
from quant.commands import finish

TOKENS = torch.arange(40).reshape(2, 20) * 7 % 96
SIZES = {"vocab_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"bos_token_id": 1, "eos_token_id": 2}
LLAMA = SIZES | {"hidden_size": 256, "intermediate_size": 192, "num_key_value_heads": 2}
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 32}
CONFIGS = {
    "llama": LLAMA | {"tie_word_embeddings": True},
    "qwen2": LLAMA,
    "qwen3": LLAMA | {"head_dim": 32},
    "qwen2_moe": LLAMA | EXPERTS | {"shared_expert_intermediate_size": 96},
    "gpt2": SIZES | {"n_embd": 64, "n_positions": 32},
}


def tiny(kind, dtype=torch.float32, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:  # or else a lost bias or norm would go unseen
            parameter.data += torch.randn_like(parameter) / 20
        elif "q_proj" in name or "k_proj" in name:  # and so would attention to the wrong tokens
            parameter.data *= 5
    return model


def logits(model):
    with torch.no_grad():
        return model(TOKENS.to(model.device)).logits.float().cpu()


def distance(ours, theirs):
    return float((ours - theirs).norm() / theirs.norm())


def save_gguf(model, path, keys=None, **extra):
    """Write a model as convert_hf_to_gguf.py does, in float32 and without a real tokenizer.

    `keys` adds metadata, where {} stands for the architecture, and `extra` adds tensors.
    """
    config, kind = model.config, model.config.model_type
    writer, heads = gguf.GGUFWriter(path, kind), config.num_attention_heads
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(heads)
    writer.add_token_list([f"token{i}" for i in range(config.vocab_size)])
    if kind == "gpt2":
        writer.add_feed_forward_length(config.n_inner or 4 * config.n_embd)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
        writer.add_key_length(model.model.layers[0].self_attn.head_dim)
        writer.add_value_length(model.model.layers[0].self_attn.head_dim)
    for key, value in (keys or {}).items():
        writer.kv_data[0].pop(key.format(kind), None)
        if value is not None:
            value_type = gguf.GGUFValueType.get_type(value)
            is_count = value_type == gguf.GGUFValueType.INT32
            writer.add_key_value(
                key.format(kind), value, gguf.GGUFValueType.UINT32 if is_count else value_type
            )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        if not parameter.any():  # a bias that the test has zeroed stands for one that is absent
            continue
        array = parameter.detach().numpy()
        if kind == "gpt2" and ".c_" in name:
            array = array.T
        if kind == "llama" and ("q_proj" in name or "k_proj" in name):
            halves = array.reshape(-1, 2, config.head_dim // 2, *array.shape[1:])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), np.ascontiguousarray(array))
    for name, array in extra.items():
        writer.add_tensor(f"{name}.weight", array)
    finish(writer)
    return path
