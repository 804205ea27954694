"""Quantizes each layer when the text reaches it, and passes the quantized layer's output on.

Later layers are thus fitted to the inputs that they will get in the quantized model.
"""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
import transformers

from pyffiops.quant import architectures, nf4
from pyffiops.quant.calibration import rounding, text
from pyffiops.quant.calibration.streaming import StreamedModel
from pyffiops.quant.files import companions
from pyffiops.quant.files.tensors import Array, CheckpointError
from pyffiops.quant.packed import is_transposed, ops
from pyffiops.quant.plans import Request, not_finite


class Calibration:
    """`names` are those of the tensors to quantize. Making one checks the text and the model."""

    def __init__(
        self,
        request: Request,
        skeleton: Any,
        names: Collection[str],
        sample: text.Text,
        double_quant: bool,
    ) -> None:
        self.request, self.double_quant = request, double_quant
        self.tokens = torch.from_numpy(_windows(request, skeleton, sample))
        self.on_gpu = request.encoders.on_gpu and torch.cuda.is_available()
        if request.encoders.needs_gpu and not self.on_gpu:
            raise CheckpointError("--device cuda: --calibrate needs a build of torch with CUDA")
        tensors = request.checkpoint.tensors
        self.streamed = StreamedModel(skeleton, tensors, "cuda" if self.on_gpu else "cpu")
        self.waiting = {tensor.name: tensor for tensor in tensors if tensor.name in names}
        self.known = architectures.modules_of(skeleton, names)
        self.last: tuple[torch.Tensor, int, rounding.Inputs] | None = None

    def __call__(self, write: Callable[[str, list[Array]], None]) -> str:
        """Write each tensor that the text reaches, and return lines for the summary."""
        for name, path in self.known.items():
            layer = self.streamed.model.get_submodule(path)
            layer.register_forward_pre_hook(partial(self._on_call, name, write))
        try:
            self.streamed.run(self.tokens)
        except (RuntimeError, TypeError, ValueError, LookupError, AttributeError) as error:
            hint = " Lower --calibration-tokens." if "memory" in str(error) else ""
            raise CheckpointError(
                f"--calibrate cannot run the model on text: {type(error).__name__}: {error}{hint}"
            ) from error
        if len(self.waiting) == len(self.known):
            raise CheckpointError("--calibrate: text reaches none of the model's linear layers")
        where = "GPU" if self.on_gpu else "CPU"
        lines = [f"text   calibrated on {self.tokens.numel():,} tokens, on the {where}"]
        if self.waiting:
            lines.append(
                f"other  {len(self.waiting)} matrices, such as {min(self.waiting)}, are rounded "
                "without calibration, since the text does not pass through them"
            )
        return "\n".join(lines)

    def _on_call(
        self, name: str, write: Callable[[str, list[Array]], None], layer: Any, arguments: Any
    ) -> None:
        if name not in self.waiting or not arguments or not arguments[0].any():
            return
        weight = (layer.weight.T if is_transposed(layer) else layer.weight).contiguous()
        if not weight.isfinite().all():
            raise not_finite(name, weight.cpu().numpy())
        inputs, encoders = self._inputs(name, arguments[0]), self.request.encoders
        absmax = rounding.choose_scales(weight, inputs).cpu().numpy()
        stored = nf4.Scales.of(absmax, self.double_quant, encoders)
        scales = torch.from_numpy(stored.decoded(encoders)).to(weight.device)
        levels = torch.from_numpy(nf4.code_books(ops)[0]).to(weight.device)
        packed, shape = rounding.pack(weight, scales, levels, inputs), list(weight.shape)
        write(name, stored.arrays(packed.cpu().numpy(), self.waiting.pop(name).kind, shape, ops))
        rounded = ops.dequantize_nf4(packed, scales, shape)
        layer.weight.data = rounded.T if is_transposed(layer) else rounded

    def _inputs(self, name: str, x: torch.Tensor) -> rounding.Inputs:
        """Neighbouring layers often take the same tensor, as queries, keys and values do."""
        if self.last is None or self.last[0] is not x or self.last[1] != x._version:
            self.last = None
            if not x.isfinite().all():
                raise CheckpointError(f"the text gives {name} an input of NaN or infinity")
            self.last = x, x._version, rounding.Inputs.of(x.reshape(-1, x.shape[-1]))
        return self.last[2]


def _windows(request: Request, skeleton: Any, sample: text.Text) -> Array:
    checkpoint = request.checkpoint
    if skeleton.main_input_name != "input_ids":
        raise CheckpointError(
            f"--calibrate needs a model that reads text, but a {type(skeleton).__name__} takes "
            f"{skeleton.main_input_name}"
        )
    companions.find(checkpoint)  # which downloads the tokenizer
    problem = f"--calibrate needs the tokenizer of {checkpoint.source}"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.folder(), trust_remote_code=False
        )
    except Exception as error:  # each kind of tokenizer fails in its own way
        reason = str(error).strip().partition("\n")[0]
        raise CheckpointError(f"{problem}, which transformers cannot load: {reason}") from error
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # as transformers makes it up
        raise CheckpointError(f"{problem}, which has none")
    config = skeleton.config.get_text_config()
    limit = getattr(config, "max_position_embeddings", None) or 0
    positions = min(tokenizer.model_max_length, limit if limit > 0 else text.WINDOW)
    tokens = text.windows(sample, tokenizer, positions)
    if tokens.max() >= getattr(config, "vocab_size", math.inf):
        raise CheckpointError(
            f"the tokenizer of {checkpoint.source} has more tokens than its model"
        )
    return tokens
