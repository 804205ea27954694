"""Tells transformers which modules of a model to build packed."""

from typing import Any

import torch
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from pyffiops.quant import replacing, saving
from pyffiops.quant.layers import Embedding, Linear, conv1d_class
from pyffiops.quant.packed import Packed, is_transposed


@register_quantization_config(saving.METHOD)
class PackedConfig(QuantizationConfigMixin):
    """`layers` maps each packed module's name to its `shape` and its constructor's keywords."""

    def __init__(self, layers: dict[str, dict[str, Any]], **_: Any) -> None:
        self.quant_method: Any = saving.METHOD
        self.layers = layers


@register_quantizer(saving.METHOD)
class PackedQuantizer(HfQuantizer):
    """Puts packed modules into the empty model, for transformers to fill and place."""

    quantization_config: PackedConfig
    is_trainable = True
    is_compileable = True

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return False

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        """Otherwise transformers would compare the bytes' shape with the decoded matrix's."""
        module, name = param_name.rpartition(".")[::2]
        return name == "weight" and isinstance(model.get_submodule(module), Packed)

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        modules = dict(model.named_modules(remove_duplicate=False))
        made: dict[torch.nn.Module, Packed] = {}
        for name, layer in self.quantization_config.layers.items():
            options = dict(layer)
            (rows, columns), dense = options.pop("shape"), modules.get(name)
            # The caller's options may have removed or resized it, which transformers reports.
            if dense is None:
                continue
            if (dense.weight.T if is_transposed(dense) else dense.weight).shape != (rows, columns):
                continue
            packed: Packed
            place = "meta", dense.weight.dtype
            if isinstance(dense, torch.nn.Embedding):
                packed = Embedding(rows, columns, *place, format=options["format"])
            else:
                kind = conv1d_class() if is_transposed(dense) else Linear
                packed = kind(columns, rows, False, *place, **options)
            packed.packed._is_hf_initialized = True  # even if it stays on disk
            replacing.take_over(packed, dense)
            model.set_submodule(name, made.setdefault(dense, packed))

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        replacing.mark_quantized(model)

    def _dequantize(self, model: Any, dtype: Any = None) -> Any:
        return replacing.dequantize_(model).to(dtype)
