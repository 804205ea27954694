"""A checkpoint as transformers is to load it."""

import dataclasses
from typing import Any

import numpy as np
import torch

from pyffiops.quant.files.tensors import Array, CheckpointError
from pyffiops.quant.files.transformers_weights import as_torch
from pyffiops.quant.layers import is_transposed


@dataclasses.dataclass
class Contents:
    skeleton: Any
    state: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)
    layers: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """Each packed module's shape, and the keywords for its constructor."""

    def add_packed(
        self, name: str, shape: tuple[int, ...], weight: Array, scales: Array | None, **options: Any
    ) -> None:
        """`shape` is that of the decoded matrix, with a row for each output."""
        dense = self.skeleton.get_submodule(name)
        expected = tuple(dense.weight.T.shape if is_transposed(dense) else dense.weight.shape)
        if shape != expected:
            raise CheckpointError(
                f"{name} is {shape}, but its model's configuration says {expected}"
            )
        self.layers[name] = options | {"shape": shape}
        self.state[f"{name}.weight"] = as_torch(weight.view(np.uint8))
        self.state[f"{name}.is_{options['format']}"] = torch.empty(0)
        if scales is not None:
            self.state[f"{name}.scales"] = as_torch(scales.astype(np.float32, copy=False))
