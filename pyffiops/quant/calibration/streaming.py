"""Runs a transformers model with only one of its blocks in memory at a time."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from pyffiops.quant import architectures
from pyffiops.quant.files.tensors import CheckpointError, Tensor
from pyffiops.quant.files.transformers_weights import as_torch


class StreamedModel:
    """A model in float32, each of whose blocks reads its weights when it is called."""

    def __init__(self, skeleton: Any, tensors: Iterable[Tensor], device: str) -> None:
        self.device, self.model = device, _without_weights(skeleton)
        names = architectures.Names(skeleton)
        self.sources: dict[str, Tensor] = {}
        for tensor in tensors:
            key, converter = names.rename(tensor.name)
            if converter:
                raise CheckpointError(
                    f"--calibrate cannot run a {type(skeleton).__name__}, because transformers "
                    f"splits, joins or reorders {tensor.name} when it loads"
                )
            self.sources[key] = tensor
        for pair in skeleton.all_tied_weights_keys.items():
            for key, other in (pair, pair[::-1]):
                if other in self.sources:
                    self.sources.setdefault(key, self.sources[other])

    def run(self, tokens: torch.Tensor) -> None:
        """Pass all the rows together through the model's body, or through its encoder."""
        for name, buffer in list(self.model.named_buffers(remove_duplicate=False)):
            owner, _, leaf = name.rpartition(".")
            values = self._read(name) if name in self.sources else buffer.to(self.device)
            self.model.get_submodule(owner)._buffers[leaf] = values
        # Plain text says too little of what a decoder will be given, such as a translation.
        has_encoder = self.model.config.is_encoder_decoder
        body = self.model.get_encoder() if has_encoder else self.model.base_model
        prefix = next(name for name, module in self.model.named_modules() if module is body)
        blocks = dict(_blocks(body, prefix))
        for name, block in blocks.items():
            self._load_on_call(name, block)
        inside = tuple(f"{name}." for name in blocks)
        for name, module in body.named_modules(prefix=prefix, remove_duplicate=False):
            if not f"{name}.".startswith(inside):
                self._load(name, module)
        with torch.no_grad():
            body(input_ids=tokens.to(self.device))

    def _read(self, key: str) -> torch.Tensor:
        if key not in self.sources:
            raise CheckpointError(f"--calibrate cannot run the model without {key}")
        values = as_torch(self.sources[key].read()).to(self.device)
        return values.float() if values.is_floating_point() else values

    def _load(self, path: str, module: nn.Module) -> None:
        for name, _ in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            values = self._read(f"{path}.{name}".removeprefix("."))
            module._parameters[name] = nn.Parameter(values, False)

    def _load_on_call(self, path: str, block: nn.Module) -> None:
        def load(*_: Any) -> None:
            for name, module in block.named_modules(prefix=path):
                self._load(name, module)

        def release(*_: Any) -> None:
            for module in block.modules():
                for name, parameter in list(module.named_parameters(recurse=False)):
                    module._parameters[name] = nn.Parameter(parameter.to("meta"), False)

        block.register_forward_pre_hook(load, prepend=True)
        block.register_forward_hook(release)


def _without_weights(skeleton: Any) -> Any:
    """Build the model again, with real buffers, since files lack those such as RoPE's."""
    config = copy.deepcopy(skeleton.config)
    config.use_cache = config.get_text_config().use_cache = False
    with torch.device("meta"):
        model = type(skeleton)(config).eval()
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            module._buffers[name] = torch.zeros_like(buffer, device="cpu")
    model.initialize_weights()  # which is how from_pretrained fills them
    return model


def _blocks(module: nn.Module, path: str) -> Iterator[tuple[str, nn.Module]]:
    """Yield the items of the outermost lists of modules."""
    for name, child in module.named_children():
        name = f"{path}.{name}".removeprefix(".")
        if isinstance(module, nn.ModuleList) and not isinstance(child, nn.ModuleList):
            yield name, child
        else:
            yield from _blocks(child, name)
