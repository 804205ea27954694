"""Whole models on libquant. `pip install 'pyffiops[models]'` brings what this package needs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyffiops.quant.files.tensors import CheckpointError
    from pyffiops.quant.generation import generate
    from pyffiops.quant.layers import Embedding, Linear
    from pyffiops.quant.pretrained import from_pretrained
    from pyffiops.quant.replacing import dequantize_, quantize_

__all__ = [
    "CheckpointError",
    "Embedding",
    "Linear",
    "dequantize_",
    "from_pretrained",
    "generate",
    "quantize_",
]

# Imported on first use, so that quantizing a GGUF file needs no torch.
_HOMES = {
    "CheckpointError": "files.tensors",
    "Embedding": "layers",
    "Linear": "layers",
    "dequantize_": "replacing",
    "from_pretrained": "pretrained",
    "generate": "generation",
    "quantize_": "replacing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
