"""torch modules whose weights stay packed."""

import abc
import functools
import types
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor, nn

from pyffiops.quant.formats import GGUF_DECODED, GGUF_ENCODED
from pyffiops.quant.guarded import plain
from pyffiops.quant.offloading import is_offloaded
from pyffiops.quant.packed import Packed, decode, is_transposed, ops

__all__ = ["FORMATS", "Embedding", "Linear", "is_dense_linear", "is_transposed"]
FORMATS = [*GGUF_ENCODED, "nf4", "fp8"]


def is_dense_linear(layer: nn.Module) -> bool:
    """A subclass does not count, since it or its parent may use the weight in its own way."""
    return type(layer) is nn.Linear or (is_transposed(layer) and not isinstance(layer, Packed))


def held_elsewhere(model: nn.Module) -> set[nn.Module]:
    """Return the layers that a module also holds in a plain list, dict or bound method.

    Mask2Former calls its layers from a list, so it would go on using one that had been replaced.
    """
    found = set()
    for module in model.modules():
        values = [value for name, value in vars(module).items() if name != "_modules"]
        for value in values:
            items = value.values() if isinstance(value, dict) else value
            for item in items if isinstance(value, dict | list | tuple | set) else [value]:
                owner = item.__self__ if isinstance(item, types.MethodType) else item
                if owner is not module and isinstance(owner, nn.Module):
                    found.add(owner)
    return found


def check_format(format: str, activations: str | None, formats: list[str]) -> None:
    if format not in formats:
        raise ValueError(f"format is {format!r}, but must be one of {', '.join(formats)}")
    if activations not in (None, "int8"):
        raise ValueError(f"activations is {activations!r}, but must be None or 'int8'")
    if activations and format not in GGUF_ENCODED:
        raise ValueError(f"int8 activations need one of {', '.join(GGUF_ENCODED)}, not {format}")


class PackedLinear(Packed):
    """What the packed forms of `nn.Linear` and of GPT-2's `Conv1D` share."""

    bias: Any

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        format: str,
        activations: str | None = None,
        block: int = 64,
    ) -> None:
        nn.Module.__init__(self)
        check_format(format, activations, [*GGUF_DECODED, "nf4", "fp8"])
        self.in_features, self.out_features = in_features, out_features
        self.activations, self.block = activations, block
        # The bias comes first, since some models take their dtype from their first parameter.
        zeros = torch.zeros(out_features, device=device, dtype=dtype)
        self.register_parameter("bias", nn.Parameter(zeros) if bias else None)
        self._allocate(format, device=device, dtype=dtype)

    def _shape(self) -> tuple[int, int]:
        return self.out_features, self.in_features

    def forward(self, input: Tensor) -> Any:
        # nn.Module's __getattr__ takes as long as a small op, so the dicts are read directly.
        parameters: dict[str, Any] = self._parameters
        try:
            bias, packed = parameters["bias"], parameters["packed"]
        except KeyError:  # pruning and DataParallel make them plain attributes
            bias, packed = self.bias, self.packed
        format, device = self.format, "cuda" if input.is_cuda else "cpu"
        if torch.is_autocast_enabled(device) and input.is_floating_point():
            input = input.to(torch.get_autocast_dtype(device))
        if bias is not None and bias.dtype != input.dtype:
            bias = bias.to(input.dtype)
        shape = input.shape
        if not shape or shape[-1] != self.in_features:
            raise ValueError(f"the input is {tuple(shape)}, not (..., {self.in_features})")
        if format == "fp8":
            codes = packed.view(torch.float8_e4m3fn).view(self.out_features, self.in_features)
            return ops.linear_fp8(input, codes, self._buffers["scales"], bias)
        packed = plain(packed)
        if format == "nf4":
            scales, features = self._buffers["scales"], self.out_features
            return ops.linear_nf4_rounded(input, packed, scales, features, bias, block=self.block)
        if format in GGUF_ENCODED:
            op = f"linear_{format}_int8" if self.activations else f"linear_{format}"
            return getattr(ops, op)(input, packed, bias)
        output = _DecodedProduct.apply(input, packed, format)  # type: ignore[no-untyped-call]
        return output if bias is None else output + bias

    def extra_repr(self) -> str:
        activations = f", activations={self.activations}" if self.activations else ""
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, format={self.format}{activations}"


class Linear(PackedLinear, nn.Linear, metaclass=abc.ABCMeta):  # type: ignore[override]
    """An `nn.Linear` with frozen, quantized weights. Gradients reach its input and its bias.

    `from_linear` quantizes an existing layer. The constructor gives weights of zero, for
    `load_state_dict` to fill, and takes these arguments besides those of `nn.Linear`.

    Args:
        format: How the weights are stored, such as `"q4_0"`, `"nf4"` or `"fp8"`.
        activations: `"int8"` quantizes the input too, for GGUF formats.
        block: For NF4, the number of weights that share a scale.

    Attributes:
        packed: The quantized weights.
    """

    _dense = nn.Linear
    # PEFT looks these names up among the input embedding's parameters, to find what is tied to it.
    _tied_weights_keys: ClassVar[dict[str, str]] = {"packed": "packed"}

    @classmethod
    def from_linear(cls, linear: nn.Module, format: str, activations: str | None = None) -> Self:
        """Quantize an `nn.Linear` or a `Conv1D` on its own device. The bias is shared with it."""
        check_format(format, activations, FORMATS)
        source: Any = linear
        if isinstance(linear, Packed):
            raise TypeError(f"the layer is already quantized, as {linear.format}")
        if not (isinstance(linear, nn.Linear) or is_transposed(linear)):
            raise TypeError(f"{type(linear).__name__} is not an nn.Linear or a Conv1D")
        if not source.weight.is_floating_point() or source.weight.element_size() < 2:
            raise TypeError(f"the layer is already quantized: its weight is {source.weight.dtype}")
        if is_offloaded(linear):
            raise ValueError("the layer is offloaded, so its weight is not in memory")
        weight = source.weight.detach().T if is_transposed(linear) else source.weight.detach()
        options: dict[str, Any] = {"format": format, "activations": activations}
        kind = conv1d_class() if is_transposed(linear) else cls
        layer = kind(weight.shape[1], len(weight), False, weight.device, weight.dtype, **options)
        weight = weight.float() if weight.dtype == torch.float64 else weight
        if format == "nf4":
            packed, layer.scales = ops.quantize_nf4(weight)
        elif format == "fp8":
            codes, layer.scales = ops.quantize_rows(weight, dtype=torch.float8_e4m3fn)
            packed = codes.view(torch.uint8).reshape(-1)
        else:
            packed = getattr(ops, f"quantize_{format}")(weight)
        layer.packed = nn.Parameter(packed, False)
        layer.bias = source.bias
        if not weight.is_meta and not layer.dequantize(weight.dtype).isfinite().all():
            raise ValueError(f"the weight holds NaN, infinity or values too large for {format}")
        return cast(Self, layer.train(linear.training))


@functools.cache
def conv1d_class() -> type[PackedLinear]:
    """Return the packed `Conv1D`, which is defined late because it needs transformers.

    It counts as a `quant.Linear` but not as an `nn.Linear`, since its `weight` is transposed and
    PEFT tells that by the class.
    """
    from transformers import pytorch_utils

    class Conv1D(PackedLinear, pytorch_utils.Conv1D):  # type: ignore[override]
        __qualname__ = "Conv1D"
        _dense = pytorch_utils.Conv1D

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.nf, self.nx = self.out_features, self.in_features

        def __repr__(self) -> str:
            return f"Conv1D({self.extra_repr()})"

    return Linear.register(Conv1D)


def __getattr__(name: str) -> Any:
    if name == "Conv1D":  # for pickle
        return conv1d_class()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class _DecodedProduct(torch.autograd.Function):
    """For formats with no product kernel. It decodes again for the gradient, to keep no floats."""

    @staticmethod
    def forward(x: Tensor, packed: Tensor, format: str) -> Tensor:
        return nn.functional.linear(x, decode(format, packed, None, [], 0, x.dtype))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(inputs[1])
        ctx.format = inputs[2]

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> Any:
        (packed,) = ctx.saved_tensors
        return d_y @ decode(ctx.format, packed, None, [], 0, d_y.dtype), None, None


class Embedding(Packed, nn.Embedding):  # type: ignore[override]
    """An `nn.Embedding` in GGUF blocks, which decodes only the rows that are looked up."""

    _dense = nn.Embedding

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        format: str,
    ) -> None:
        check_format(format, None, GGUF_DECODED)
        vars(self).update(vars(nn.Embedding(num_embeddings, embedding_dim, device="meta")))
        del self._parameters["weight"]
        self._allocate(format, device=device, dtype=dtype)

    def _shape(self) -> tuple[int, int]:
        return self.num_embeddings, self.embedding_dim

    def forward(self, input: Tensor) -> Tensor:
        rows = nn.functional.embedding(input, self.packed)
        return decode(self.format, rows, None, [], 0, self.dtype)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.format}"
