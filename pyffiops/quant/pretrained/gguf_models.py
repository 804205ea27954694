"""Reads the tensors of GGUF models into the layers that transformers has for them."""

import collections
from typing import Any

import gguf
import torch

from pyffiops.quant import architectures
from pyffiops.quant.files.checkpoints import Checkpoint
from pyffiops.quant.files.tensors import BLOCKS, Array, CheckpointError, Tensor
from pyffiops.quant.files.transformers_weights import as_torch
from pyffiops.quant.formats import GGUF_DECODED
from pyffiops.quant.layers import is_dense_linear, is_transposed
from pyffiops.quant.packed import ops
from pyffiops.quant.pretrained import gguf_config
from pyffiops.quant.pretrained.contents import Contents


def read(checkpoint: Checkpoint) -> Contents:
    path, tensors = checkpoint.files[0], {tensor.name: tensor for tensor in checkpoint.tensors}
    config = gguf_config.read(checkpoint.metadata or {}, tensors, path)
    if config.model_type != "gpt2":
        tensors.pop(gguf_config.ROPE_DIVISORS, None)  # which the configuration now holds
    contents = Contents(architectures.skeleton(config))
    model = contents.skeleton
    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers
    )
    keys = {names.get_name(key, (".weight", ".bias")): key for key in model.state_dict()}
    if unknown := [name for name in tensors if name not in keys]:
        raise CheckpointError(f"{path} has {unknown[0]}, which {type(model).__name__} has not")
    holders = collections.defaultdict(list)  # a tied output layer gets the embedding's bytes
    for key, parameter in model.named_parameters(remove_duplicate=False):
        holders[parameter].append(key.rpartition(".")[0])
    for name, key in keys.items():
        if name in tensors:
            array = _in_transformers_order(tensors[name], config)
            _add(contents, key, tensors[name], array, holders[model.get_parameter(key)])
        elif key.endswith("_proj.bias"):  # llama.cpp takes any of a group, and transformers all
            contents.state[key] = torch.zeros(model.get_parameter(key).shape)
    return contents


def _in_transformers_order(tensor: Tensor, config: Any) -> Array:
    """RoPE turns neighbouring rows in llama.cpp's Llama, but rows half a head apart here."""
    array = tensor.read()
    if config.model_type != "llama" or not (".attn_q." in tensor.name or ".attn_k." in tensor.name):
        return array
    if config.head_dim % 2 or not array.size or not array.ndim or len(array) % config.head_dim:
        raise CheckpointError(f"{tensor.name} is {tensor.shape}, which is not whole heads")
    pairs = array.reshape(-1, config.head_dim // 2, 2, *array.shape[1:])
    return pairs.swapaxes(1, 2).reshape(array.shape)


def _add(contents: Contents, key: str, tensor: Tensor, array: Array, holders: list[str]) -> None:
    model, name = contents.skeleton, key.rpartition(".")[0]
    module = model.get_submodule(name)
    if tensor.kind in BLOCKS:
        if tensor.kind not in GGUF_DECODED:
            raise CheckpointError(f"{tensor.name} is {tensor.kind}, which libquant does not decode")
        if is_dense_linear(module) or type(module) is torch.nn.Embedding:
            for holder in holders:
                contents.add_packed(holder, tensor.shape, array, None, format=tensor.kind)
            return
        array = getattr(ops, f"dequantize_{tensor.kind}")(array)
    elif "float" not in tensor.kind:
        raise CheckpointError(f"{tensor.name} is {tensor.kind}, which is not a type for weights")
    array = array.T if is_transposed(module) else array
    if array.shape != (expected := tuple(model.get_parameter(key).shape)):
        raise CheckpointError(f"{tensor.name} is {array.shape}, but the metadata says {expected}")
    contents.state[key] = as_torch(array)
