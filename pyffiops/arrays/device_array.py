"""`DeviceArray`: an array on a device, with no framework."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from pyffiops.arrays import dtype_names, kinds, views
from pyffiops.core import native
from pyffiops.devices import runtime
from pyffiops.dtypes import DTYPES, NAMES_BY_CODE
from pyffiops.signature.model import MAX_AXES

if TYPE_CHECKING:
    from numpy.typing import NDArray


class DeviceArray(native.DeviceArray):  # type: ignore[misc]
    """A dense array on a GPU or a custom device, for programs that use no framework.

    Make one with `pyffiops.to_device` or `DeviceArray.from_pointer`. An op that is given one
    returns more of them. Work on it is ordered across streams, and its memory is freed only after
    that work. torch and CuPy take it without a copy, through their `from_dlpack`.

    Attributes:
        shape: The size of each axis.
        device: The device's number.
        address: Where its memory is. On some custom devices this is a handle.
        offset: The number of bytes between `address` and the first element.
        nbytes: The number of bytes that its elements take.
    """

    __module__ = "pyffiops"

    shape: tuple[int, ...]
    device: int
    address: int
    offset: int
    nbytes: int

    @classmethod
    def from_pointer(
        cls,
        address: int,
        shape: Iterable[int],
        dtype: Any,
        device: int | str = 0,
        owner: object = None,
        *,
        offset: int = 0,
    ) -> DeviceArray:
        """Wrap dense device memory that something else allocated, without a copy.

        The array never frees the memory. Earlier writes to it must have used the default stream.

        Args:
            address: The memory's address, or on some custom devices its handle.
            shape: The size of each axis, in row-major order.
            dtype: The type of the elements, such as `"float32"`.
            device: A CUDA GPU's number, or a name such as `"opencl:0"`.
            owner: An object to keep alive until the work on the array is done.
            offset: The number of bytes between `address` and the first element.
        """
        name = dtype_names.name_of(dtype)
        if name is None:
            raise TypeError(f"from_pointer(): {dtype!r} is not a dtype that pyffiops knows.")
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        kind, index = runtime.find(device)
        view = views.View(operator.index(address), sizes, None, DTYPES[name].code, kind.type)
        return _wrap(
            view.moved(operator.index(offset))._replace(owner=owner), index, "from_pointer(): "
        )

    @property
    def device_name(self) -> str:
        """The kind and number of its device, as in `"cuda:0"`."""
        return f"{runtime.BY_TYPE[self._device_type].name}:{self.device}"

    @property
    def _device_argument(self) -> int | str:
        return self.device if self._device_type == views.CUDA else self.device_name

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return dtype_names.numpy_dtype(self._dtype_code)

    @property
    def strides(self) -> tuple[int, ...] | None:
        """Its strides in bytes, or None if it is row-major, as most are."""
        return self._steps and tuple(step * self.dtype.itemsize for step in self._steps)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def numpy(self) -> NDArray[Any]:
        """Wait for the work on the array, and return a copy of it on the host."""
        result = np.empty(self.shape, self.dtype)
        if self.strides and self.size:
            result = np.ndarray(self.shape, self.dtype, result.view(np.uint8), strides=self.strides)
        self._copy(result.__array_interface__["data"][0], False)
        return result

    def __repr__(self) -> str:
        dtype = NAMES_BY_CODE[self._dtype_code]
        return f"DeviceArray(shape={self.shape}, dtype={dtype}, device={self._device_argument!r})"

    def __array__(self, dtype: object = None, copy: object = None) -> Any:
        raise TypeError(f"this array is on {self.device_name}. Copy it to the host with .numpy().")

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.numpy(), self._device_argument)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device_type, self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] != views.CPU or copy is False:
                raise BufferError(f"this array is on {self.device_name}, not {dl_device}.")
            options = {"max_version": max_version} if max_version else {}
            return self.numpy().__dlpack__(**options)  # type: ignore[arg-type]
        array = to_device(self.numpy(), self.device_name) if copy else self
        default = views.DLPACK_DEFAULT_STREAMS.get(self._device_type)
        if default is None:  # the consumer's queue is none that we know
            array._wait()
            array._share(None)
        else:
            stream = default if stream is None else operator.index(stream)
            if stream < -1 or (stream == 0 and default):
                raise ValueError(
                    f"stream {stream} is not allowed: the default stream is {default}."
                )
            array._share(None if stream < 0 else stream)
        versioned = max_version is not None and max_version[0] >= 1
        return array._capsule(versioned, views.DLPACK_COPIED if copy else 0)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        name = NAMES_BY_CODE[self._dtype_code]
        if DTYPES[name].needs_ml_dtypes or self._device_type != views.CUDA:
            raise AttributeError(
                f"__cuda_array_interface__ cannot name {name} on {self.device_name}. Use DLPack."
            )
        stream = views.DLPACK_DEFAULT_STREAMS[views.CUDA]
        self._share(stream)
        self._share(None)  # the consumer may move to any stream
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address, False),
            "strides": self.strides,
            "stream": stream,
        }


def to_device(array: Any, device: int | str = 0) -> DeviceArray:
    """Copy a host array to a device. A dense array that is there already is wrapped instead.

    Args:
        array: The array to copy, such as one of NumPy's.
        device: A CUDA GPU's number, or a name such as `"cuda:1"` or `"opencl:0"`.

    Example:
        x = pyffiops.to_device(np.ones(4, "float32"))
        q = quant.quantize(x, 0.5).numpy()
    """
    (kind, index), prefix = runtime.find(device), "to_device(): "
    if isinstance(array, DeviceArray):
        if array.__dlpack_device__() == (kind.type, index):
            return array
        array = array.numpy()
    view = _view(array, prefix)
    if view.device == views.CPU:
        host = _dense_on_host(view)
        result: DeviceArray = DeviceArray._create(view.dtype, view.shape, kind.type, index)
        result._copy(host.__array_interface__["data"][0], True)
        return result
    is_plain = not view.flags & (views.READ_ONLY | views.SWAPPED) and _is_dense(view)
    if view.device != kind.type or view.device_index not in (index, -1) or not is_plain:
        raise ValueError(
            f"{prefix}a device's array must be dense, writable and on {kind.name}:{index} to be "
            "wrapped."
        )
    return _wrap(view, index, prefix)


to_device.__module__ = "pyffiops"  # the name by which pickles know it


def public_type() -> type:
    return DeviceArray


def _view(array: Any, prefix: str) -> views.View:
    try:
        return kinds.view(array, prefix, "array", "read", None)
    except native.Reroute as request:
        raise TypeError(f"{request.args[1]}. Pass a plain array.") from None


def _is_dense(view: views.View) -> bool:
    return not all(view.shape) or bool(view.as_numpy().flags.c_contiguous)


def _dense_on_host(view: views.View) -> NDArray[Any]:
    if not all(view.shape):
        return np.empty(0)
    array = view.as_numpy()
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def _wrap(view: views.View, index: int, prefix: str) -> DeviceArray:
    address, shape, offset = view.address, view.shape, view.offset or 0
    extent = math.prod(size or 1 for size in shape) * view.itemsize
    if len(shape) > MAX_AXES or any(size < 0 for size in shape) or extent >= 2**63:
        raise ValueError(f"{prefix}{shape} is not a possible shape of at most {MAX_AXES} axes.")
    if not 0 <= address < 2**64 - extent or not 0 <= offset < 2**61:
        raise ValueError(f"{prefix}{address + offset} is not an address.")
    for place in (address, address + extent - 1) if all(shape) and view.offset is None else ():
        found = runtime.locate(view.device, place, index)
        if found != index:
            fault = "is unknown to the driver" if found is None else f"is on GPU {found}"
            raise ValueError(f"{prefix}the address {place:#x} {fault}; GPU {index} was asked for.")
    result: DeviceArray = DeviceArray._create(
        view.dtype, shape, view.device, index, address, offset, view.owner, view.stream
    )
    return result
