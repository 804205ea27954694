"""Reads foreign arrays through DLPack, `__cuda_array_interface__` and the buffer protocol."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pyffiops.arrays import views
from pyffiops.arrays.dtype_names import code_of_numpy
from pyffiops.arrays.views import CPU, CUDA, HAS_STREAM, READ_ONLY, SWAPPED, View
from pyffiops.core import lib, native
from pyffiops.devices import runtime
from pyffiops.dtypes import DTYPES, NAMES_BY_CODE

# Pinned host memory (3, 11) is the CPU's, and managed memory (13) the GPU's.
_ALIASES = {3: CPU, 11: CPU, 13: CUDA}


def view(array: Any, subject: str, role: str, stream: int | None) -> View:
    """Describe an array by the first protocol that it speaks."""
    if isinstance(array, views.Described):
        return array.view
    if isinstance(array, type):
        raise TypeError(f"{subject} must be an array, not the class {array.__name__}.")
    if getattr(array, "requires_grad", False) is True and role != "like":
        raise TypeError(f"{subject} requires grad, which cannot pass through DLPack. Detach it.")
    if isinstance(array, np.ndarray):
        return _from_numpy(array, subject)
    refusal = None
    try:
        found = _from_exchange(array, subject, role) or _from_dlpack(array, subject, role, stream)
        if found:
            return found
    except BufferError as error:  # as for a layout that DLPack cannot state, but others may
        refusal = error
    if found := _from_cuda_interface(array, subject) or _from_buffer(array, subject):
        return found
    if refusal:
        raise TypeError(f"{subject} cannot be exported through DLPack: {refusal}") from refusal
    raise TypeError(f"{subject} must be an array, not {_kind(array)}")


def _kind(array: Any) -> str:
    name = "None" if array is None else type(array).__name__
    if hasattr(array, "toarray"):
        return f"the sparse {name}. Make it dense first, with .toarray()."
    if type(array).__module__.startswith("xarray."):
        return f"{name}. Only an elementwise op keeps labels by itself: use xarray.apply_ufunc."
    if isinstance(array, (list, tuple, range, int, float, complex)) or hasattr(array, "__array__"):
        return f"{name}. Convert it first, with np.asarray(..., dtype=...)."
    return f"{name}."


def _from_exchange(array: Any, subject: str, role: str) -> View | None:
    api = getattr(type(array), "__dlpack_c_exchange_api__", None)
    if api is None:
        return None
    taken = _take(subject, native.take_exchanged, api, array)
    return _from_tensor(taken[0], array, subject, role, taken[1]) if taken else None


def _take(subject: str, function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except ValueError as error:
        raise ValueError(f"{subject} cannot be read: {error}.") from None


def _device(subject: str, device_type: int) -> int:
    device = _ALIASES.get(device_type, int(device_type))
    if device not in runtime.BY_TYPE:
        raise TypeError(
            f"{subject} is on DLPack device type {device}, but kernels run on "
            f"{', '.join(runtime.KINDS)}. Register a plugin that brings that device."
        )
    return device


def _from_dlpack(array: Any, subject: str, role: str, stream: int | None) -> View | None:
    if not hasattr(array, "__dlpack__"):
        return None
    options = {}
    if hasattr(array, "__dlpack_device__"):
        device = _device(subject, array.__dlpack_device__()[0])
        if device in views.DLPACK_DEFAULT_STREAMS:
            options["stream"] = stream or views.DLPACK_DEFAULT_STREAMS[device]
    try:
        capsule = array.__dlpack__(max_version=(1, 1), **options)
    except TypeError:
        capsule = array.__dlpack__(**options)
    # Its producer's stream is unknown, so the results are ordered onto the default one.
    return _from_tensor(_take(subject, native.take_capsule, capsule), array, subject, role, 0)


def _from_tensor(fields: Any, array: Any, subject: str, role: str, stream: int) -> View:
    memory, shape, strides, (dtype, code, bits, lanes), device_type, index, flags, owner = fields
    if not dtype:
        raise TypeError(
            f"{subject} has a dtype that no kernel can take: DLPack code {code}, with {bits} bits "
            f"and {lanes} lanes."
        )
    if role == "write" and flags & views.DLPACK_COPIED:
        raise ValueError(f"{subject} is written, but its producer gave a copy of it.")
    device = _device(subject, device_type)
    if device != CPU and index < 0:
        raise ValueError(f"{subject} says that it is on device {index}.")
    if strides is not None:
        strides = _checked(subject, (s * DTYPES[NAMES_BY_CODE[dtype]].itemsize for s in strides))
    flags = READ_ONLY if flags & views.DLPACK_READ_ONLY else 0
    index, flags = (0, flags) if device == CPU else (index, flags | HAS_STREAM)
    if device != CPU and device not in views.DLPACK_DEFAULT_STREAMS:
        flags |= lib.UNORDERED
    found = View(
        memory[0], shape, strides, dtype, device, index, "foreign", flags, stream, (owner, array)
    )
    return found.moved(memory[1])


def _checked(subject: str, sizes: Any) -> tuple[int, ...]:
    found = tuple(map(operator.index, sizes))
    if not all(-(2**63) <= size < 2**63 for size in found):
        raise ValueError(f"{subject} has sizes or strides that overflow 64 bits.")
    return found


def _code(subject: str, dtype: np.dtype[Any]) -> int:
    if code := code_of_numpy(dtype):
        return code
    raise TypeError(f"{subject} has the dtype {dtype}, which no kernel can take.")


def _from_cuda_interface(array: Any, subject: str) -> View | None:
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    try:
        address, read_only = interface["data"]
        address, dtype = operator.index(address or 0), np.dtype(interface["typestr"])
        shape, strides = _checked(subject, interface["shape"]), interface.get("strides")
        strides = None if strides is None else _checked(subject, strides)
        stream = interface.get("stream")
        if stream is not None and not 0 < operator.index(stream) < 2**64:
            raise ValueError(f"its stream is {stream}")
        if not 0 <= address < 2**64 or (strides is not None and len(strides) != len(shape)):
            raise ValueError("its address or its strides are impossible")
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"{subject} has a malformed __cuda_array_interface__: {error!r}."
        ) from None
    if interface.get("mask") is not None:
        raise TypeError(f"{subject} is a masked array, and a kernel would ignore its mask.")
    flags = READ_ONLY * bool(read_only) | SWAPPED * (not dtype.isnative) | HAS_STREAM * bool(stream)
    # An address that CUDA does not know is refused once the call has a kernel and a GPU.
    index = runtime.locate(CUDA, address) if address and all(shape) else None
    return View(
        address,
        shape,
        strides,
        _code(subject, dtype),
        CUDA,
        -1 if index is None else index,
        flags=flags,
        stream=stream or 0,
        owner=array,
    )


def _from_buffer(array: Any, subject: str) -> View | None:
    if isinstance(array, np.generic):  # a scalar, maybe one of ml_dtypes, which has no buffer
        return _from_numpy(np.broadcast_to(array, ()), subject)
    try:
        buffer = memoryview(array)
    except TypeError:
        return None
    except (BufferError, ValueError) as error:
        raise TypeError(f"{subject} cannot export its buffer: {error}.") from None
    # ctypes misstates the formats of structures, which NumPy would warn of.
    is_record = "{" in buffer.format or (buffer.format == "B" and buffer.itemsize > 1)
    try:
        wrapped = None if is_record else np.asarray(buffer)
    except (BufferError, ValueError, RuntimeError, NotImplementedError):
        wrapped = None
    if wrapped is None or wrapped.dtype == object:
        raise TypeError(
            f"{subject} is a buffer of format {buffer.format!r}, which no kernel takes."
        )
    return _from_numpy(wrapped, subject)


def _from_numpy(array: Any, subject: str) -> View:
    flags = READ_ONLY * (not array.flags.writeable) | SWAPPED * (not array.dtype.isnative)
    address, code = array.__array_interface__["data"][0], _code(subject, array.dtype)
    return View(address, array.shape, array.strides, code, flags=flags, owner=array)
