"""A module whose weight is stored as bytes, and how it turns back into a dense one."""

import dataclasses
import types
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor, nn

import pyffiops
from pyffiops.quant import saving
from pyffiops.quant.decoded import DecodedWeight, TracedWeight
from pyffiops.quant.files.tensors import BLOCKS
from pyffiops.quant.guarded import Bytes, BytesParameter, guarded, plain
from pyffiops.quant.offloading import is_offloaded, rename_offloaded

ops: Any = pyffiops.register("libquant.so")


def is_transposed(layer: nn.Module) -> bool:
    """Whether it is GPT-2's Conv1D, dense or packed, whose weight has a column for each output."""
    kind = layer._dense if isinstance(layer, Packed) else type(layer)
    return (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D")


def decode(
    format: str, weight: Tensor, scales: Any, shape: list[int], block: int, dtype: torch.dtype
) -> Tensor:
    weight = plain(weight)
    if format == "nf4":
        decoded = ops.dequantize_nf4(weight, scales, shape, block=block, dtype=dtype)
    elif format == "fp8":
        codes = weight.view(torch.float8_e4m3fn).view(shape)
        decoded = ops.dequantize_rows(codes, scales, dtype=dtype)
    else:
        decoded = getattr(ops, f"dequantize_{format}")(weight, dtype=dtype)
    return cast(Tensor, decoded)


class Packed(nn.Module):
    """A matrix as the bytes `packed`, with float32 `scales` for nf4 and fp8.

    The `state_dict` calls the bytes `weight`, so that a dense layer refuses them by their shape.
    """

    packed: Any
    scales: Tensor | None
    format: str
    block = 0
    _dense: ClassVar[type[nn.Module]]
    """The class that it has in floats."""

    def _allocate(self, format: str, **place: Any) -> None:
        (rows, columns), scales = self._shape(), None
        if format == "nf4":
            size, scales = [-(-rows * columns // 2)], -(-rows * columns // self.block)
        elif format == "fp8":
            size, scales = [rows * columns], rows
        elif columns % BLOCKS[format][0]:
            raise ValueError(
                f"{format} needs rows of a multiple of {BLOCKS[format][0]} values, not {columns}"
            )
        else:
            size = [rows, columns // BLOCKS[format][0] * BLOCKS[format][1]]
        self.format, device = format, place["device"]
        self.packed = nn.Parameter(torch.zeros(size, dtype=torch.uint8, device=device), False)
        floats = None if scales is None else torch.zeros(scales, dtype=torch.float32, device=device)
        self.register_buffer("scales", floats)
        # Several formats have the same size, so this key stops one's state from loading as
        # another's. Its dtype is the one that the module was last moved to.
        self.register_buffer(f"is_{format}", torch.empty(0, **place))
        _layers.add(self)

    def _shape(self) -> tuple[int, int]:
        """Of the matrix that is packed."""
        raise NotImplementedError

    @property
    def dtype(self) -> torch.dtype:
        """What the weights decode to, unless the input decides."""
        bias = self._parameters.get("bias")
        marker: Tensor = getattr(self, f"is_{self.format}") if bias is None else bias
        return marker.dtype

    def dequantize(self, dtype: torch.dtype | None = None) -> Tensor:
        """Return the weight as a matrix of floats, with a row for each output or token."""
        shape, dtype = list(self._shape()), dtype or self.dtype
        return decode(self.format, self.packed, self.scales, shape, self.block, dtype)

    @property
    def weight(self) -> Any:
        """The dense layer's weight. Changing it, or making it trainable, unpacks the layer."""
        if torch.compiler.is_compiling() or type(self.packed) not in (_Held, nn.Parameter):
            matrix = self.dequantize().T if is_transposed(self) else self.dequantize()
            return TracedWeight.of(matrix) if torch.compiler.is_dynamo_compiling() else matrix
        source = _Matrix.of(self)
        weight = _weights.get(source.identity())
        if weight is None:
            shape = source.shape[::-1] if source.is_transposed else source.shape
            weight = DecodedWeight.of(source, shape, source.dtype, self.packed.device)
            _weights[source.identity()] = weight
        if getattr(self.packed, "_is_hf_initialized", False):
            vars(weight)["_is_hf_initialized"] = True
        vars(self)["_weight"] = weight  # so that it keeps its id, as a parameter would
        return weight

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            self._set_weight(value)
            return
        if name == "_hf_hook":
            rename_offloaded(value)
            vars(self).pop("_weight", None)
        super().__setattr__(name, value)
        if name == "packed":
            self._watch()

    def _set_weight(self, value: Any) -> None:
        if isinstance(value, DecodedWeight):
            source = value.whole_source()
            if isinstance(source, _Matrix) and source.fits(self):
                self.packed, self.scales = source.packed, source.buffers["scales"]
                return
        if isinstance(value, Tensor) and value.dtype == torch.uint8:
            if value.shape != self.packed.shape:
                raise ValueError(f"the bytes are {value.shape}, not {self.packed.shape}")
            self.packed = value if isinstance(value, nn.Parameter) else _Held(value)
        elif isinstance(value, nn.Parameter) and value.is_floating_point():
            self._check_not_offloaded()
            self._become_dense(_as_floats(value))
        else:
            raise TypeError(f"weight must be an nn.Parameter of floats, not {type(value).__name__}")

    def _watch(self) -> None:
        """The parameter changes its class in place, so that ties and optimizers still hold it."""
        vars(self).pop("_weight", None)
        if type(self.packed) is nn.Parameter:
            self.packed.__class__ = _Held

    def _check_not_offloaded(self) -> None:
        if is_offloaded(self):
            raise RuntimeError("the weight of an offloaded, quantized layer cannot be changed")

    def _become_dense(self, weight: Tensor) -> None:
        state, marker, forward = vars(self), f"is_{self.format}", type(self).forward
        # New dicts, since the caller may be looping over the old ones.
        others = {name: it for name, it in self._parameters.items() if name != "packed"}
        state["_parameters"] = {"weight": weight, **others}
        state["_buffers"] = {k: v for k, v in self._buffers.items() if k not in ("scales", marker)}
        for name in ("format", "activations", "block", "_weight"):
            state.pop(name, None)
        _layers.discard(self)
        self.__class__ = self._dense  # type: ignore[assignment]
        for name in ("forward", "_old_forward"):  # accelerate stores the method on the instance
            if getattr(state.get(name), "__func__", None) is forward:
                state[name] = types.MethodType(type(self).forward, self)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        stored = self.packed, self.scales

        def convert(tensor: Tensor) -> Tensor:
            """The bytes and the scales follow the module to a device, but keep their dtypes."""
            result = fn(tensor)
            if result.dtype != tensor.dtype and any(tensor is each for each in stored):
                return tensor.to(result.device)
            return result

        super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        self._watch()
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}weight"] = guarded(destination.pop(f"{prefix}packed"))

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *rest: Any
    ) -> None:
        stored, own = f"{prefix}weight", f"{prefix}packed"
        if isinstance(given := state.get(stored), Tensor) and given.dtype != torch.uint8:
            errors = rest[1]
            errors.append(
                f"{stored} is {given.dtype}, but the layer holds {self.format} bytes, which cannot "
                "be averaged or cast. To load floats, first call quant.dequantize_."
            )
            return
        if stored in state:
            del state[stored]
            state[own] = plain(given) if type(given) is Bytes else given
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)
        self._watch()
        if own in missing:
            missing[missing.index(own)] = stored

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        state.pop("_weight", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "weight" in self._parameters:  # as pickles from 0.1.0 name the bytes
            self._parameters["packed"] = self._parameters.pop("weight")
        self._watch()
        _layers.add(self)


_layers: weakref.WeakSet[Packed] = weakref.WeakSet()
"""Every packed layer, to find those that share a weight."""
_weights: weakref.WeakValueDictionary[Any, DecodedWeight] = weakref.WeakValueDictionary()
saving.guard(Packed)


@dataclasses.dataclass(frozen=True, eq=False)
class _Matrix:
    """What a layer's weight is decoded from. Holding the layer itself would make a cycle."""

    packed: Tensor
    buffers: dict[str, Any]
    format: str
    shape: tuple[int, int]
    block: int
    dtype: torch.dtype
    is_transposed: bool

    @classmethod
    def of(cls, layer: Packed) -> Self:
        layout = layer.format, layer._shape(), layer.block, layer.dtype, is_transposed(layer)
        return cls(layer.packed, layer._buffers, *layout)

    def identity(self) -> Any:
        return id(self.packed), self.packed.device, self.dtype, self.is_transposed

    def fits(self, layer: Packed) -> bool:
        """Whether the layer could share these bytes."""
        ours = self.format, self.shape, self.is_transposed
        same_blocks = self.format != "nf4" or self.block == layer.block
        theirs = layer.format, layer._shape(), is_transposed(layer)
        return ours == theirs and same_blocks and self.floats() is None

    def floats(self) -> Tensor | None:
        return self.packed if self.packed.is_floating_point() else None

    def decode(self) -> Tensor:
        scales, shape = self.buffers["scales"], list(self.shape)
        if scales is not None and self.packed.is_meta:  # offloading leaves buffers behind
            scales = scales.to("meta")
        matrix = decode(self.format, self.packed, scales, shape, self.block, self.dtype)
        return matrix.T.contiguous() if self.is_transposed else matrix

    def unpack(self) -> Tensor:
        """The parameter stays the same object, so that ties and optimizers still hold it."""
        if self.floats() is None:
            layers = _holders(self.packed)
            for layer in layers:
                layer._check_not_offloaded()
            with torch.inference_mode(self.packed.is_inference()):
                floats = self.decode()
                self.packed.__class__ = nn.Parameter
                self.packed.data = floats
            for layer in layers:
                layer._become_dense(self.packed)
        return self.packed


def _as_floats(weight: Tensor) -> Tensor:
    if not isinstance(weight, DecodedWeight):
        return weight
    floats = weight.unpacked()
    return floats if weight.whole_source() else nn.Parameter(floats, weight.requires_grad)


def _holders(packed: Tensor) -> list[Packed]:
    return [layer for layer in list(_layers) if layer._parameters.get("packed") is packed]


class _Held(BytesParameter):
    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Unfreezing the bytes unpacks them, which is how PEFT makes a module trainable."""
        if requires_grad and (layers := _holders(self)):
            unpack(layers[0])
        return Tensor.requires_grad_(self, requires_grad)


def unpack(layer: Packed) -> None:
    """Turn a layer, and those that share its weight, back into dense ones in place."""
    _Matrix.of(layer).unpack()
