"""Finds in the loaded torch what the C fast path needs, and tries each part before it is used.

A tensor's layout is no public part of torch, so nothing is assumed: offsets are found by searching
tensors whose contents are known. If any step fails, or PYFFIOPS_TORCH_FAST_PATH is 0, C calls
torch's getters instead. Failing that too, every tensor goes through arrays.py, which is slower by
some microseconds and otherwise the same.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from typing import Any

import torch

from pyffiops.core import native
from pyffiops.dtypes import DTYPES, NAMES_BY_CODE
from pyffiops.frameworks.torch import RequiresGrad, private

_LARGEST_IMPL = 26 * 8
_POINTERS_IN_STORAGE = 8 * 8
_NO_DTYPE = 127
_FAILURES = AttributeError, ImportError, LookupError, OSError, RuntimeError, TypeError, ValueError


@functools.cache
def connect() -> str | None:
    """Let C read tensors if it can, and return how it does: by `layout` or by `getters`."""
    ways = {"layout": _layout, "getters": _getters}
    if os.environ.get("PYFFIOPS_TORCH_FAST_PATH") == "0" or os.name != "posix":
        del ways["layout"]
    for way, find in ways.items():
        with contextlib.suppress(*_FAILURES):
            if native.connect_torch(
                torch.Tensor.__dlpack_c_exchange_api__,
                torch.is_grad_enabled,
                vars(torch.autograd.forward_ad),
                -1,  # its `_current_level` outside forward-mode differentiation
                ("torch", RequiresGrad("an input requires grad")),
                torch.Tensor,
                torch.nn.Parameter,
                way == "layout",
                find(),
            ):
                return way
    return None


def _getters() -> tuple[Any, ...]:
    tensor, storage = torch.Tensor, torch.UntypedStorage
    return (
        tensor.requires_grad,
        tensor.is_neg,
        tensor.is_conj,
        tensor.storage_offset,
        tensor.untyped_storage,
        storage.resizable,
        storage.is_shared,
        torch.overrides.has_torch_function_unary,
        private.included_keys,  # no public getter tells of modes
        private.KeySet.raw_repr,
        torch.is_autocast_enabled,
        private.bump_versions,  # the public one is Python, where a signal might raise
        private.tracing_keys(),
        private.empty_on_host,
        tuple(vars(torch).get(NAMES_BY_CODE.get(code, "")) for code in range(256)),
    )


def _layout() -> tuple[Any, ...]:
    # The first call may come from inside any mode, which must not see these tensors.
    with (
        private.without_dispatch_modes(),
        private.without_transforms(),
        private.without_function_modes(),
        torch.inference_mode(False),
    ):
        return _probe()


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _offset_of(expected: dict[int, int], size: int) -> int:
    """Return the first offset at which each object, given by its address, has its value."""
    for offset in range(0, size, 8):
        if all(_word(address + offset) == value for address, value in expected.items()):
            return offset
    raise LookupError("torch's layout has changed")


def _probe() -> tuple[Any, ...]:
    plain = torch.empty(1, dtype=torch.complex64, device="cpu")
    leaf = torch.empty(1, dtype=torch.float32, device="cpu", requires_grad=True)
    meta = torch.empty(1, device="meta")
    negated, conjugated = torch.empty_like(plain), torch.empty_like(plain)
    private.set_negated(negated, True)
    private.set_conjugated(conjugated, True)
    tensors: list[Any] = [plain, leaf, meta, negated, conjugated]
    impl_offset = _offset_of(
        {id(t): private.impl_of(t) for t in tensors}, private.TensorBase.__basicsize__
    )
    keys = {private.impl_of(t): private.keys_of(t).raw_repr() for t in tensors}
    keys_offset = _offset_of(keys, _LARGEST_IMPL)
    tails: dict[int, Any] = {start: torch.empty(99, device="cpu")[start:] for start in (37, 61)}
    start_offset = _offset_of(
        {private.impl_of(t): start for start, t in tails.items()}, _LARGEST_IMPL
    )

    # Through torch's own module, whose dependencies are the libraries that it really uses.
    library = ctypes.PyDLL(private.library_file, mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
    requires_grad, bump_version = library[private.REQUIRES_GRAD], library[private.BUMP_VERSION]
    requires_grad.restype, bump_version.restype = ctypes.c_bool, None
    version = private.version_of(plain)
    bump_version(ctypes.byref(ctypes.c_void_p(private.impl_of(plain))))
    answers = [requires_grad(ctypes.c_void_p(private.impl_of(t))) for t in (plain, leaf)]
    if (
        private.version_of(plain) != version + 1
        or answers != [False, True]
        or not _sees_modes(library)
    ):
        raise LookupError("torch's functions have changed")
    return (
        impl_offset,
        keys_offset,
        start_offset,
        _storage_offsets(),
        ctypes.cast(requires_grad, ctypes.c_void_p).value,
        ctypes.cast(bump_version, ctypes.c_void_p).value,
        library._handle,
        private.THREAD_KEYS,
        _autocast_keys(library),
        *_allocation(library),
    )


def _storage_offsets() -> tuple[int, int, int]:
    """Return where a tensor has its storage, and where that has its data and what frees it."""
    own, lent = torch.empty(9, device="cpu"), torch.frombuffer(bytearray(9), dtype=torch.uint8)
    storages = {private.impl_of(t): private.storage_id(t) for t in (own, lent)}
    ours, theirs = storages.values()
    data = _offset_of({ours: own.data_ptr(), theirs: lent.data_ptr()}, _POINTERS_IN_STORAGE)
    after = data + 8
    context = after + _offset_of({ours + after: own.data_ptr()}, _POINTERS_IN_STORAGE - after)
    if _word(theirs + context) == lent.data_ptr():
        raise LookupError("torch's storages have changed")
    return _offset_of(storages, _LARGEST_IMPL), data, context


def _autocast_keys(library: ctypes.PyDLL) -> int:
    """Return the bits of the thread's second word that are set while autocast is on."""
    words, keys = (ctypes.c_uint64 * 2).in_dll(library, private.THREAD_KEYS), 0
    for device in ("cpu", "cuda"):
        was_on = torch.is_autocast_enabled(device)
        torch.set_autocast_enabled(device, False)
        off = words[1]
        torch.set_autocast_enabled(device, True)
        on = words[1]
        torch.set_autocast_enabled(device, was_on)
        if not on & ~off:
            raise LookupError("torch's autocast has changed")
        keys |= on & ~off
    return keys


def _allocation(library: ctypes.PyDLL) -> tuple[int, int, int, bytes]:
    """Return three functions and torch's number for each dtype, or zeros to allocate in Python."""
    names = "aoti_torch_empty_strided", "aoti_torch_delete_tensor_object", private.WRAP_TENSOR
    if not all(hasattr(library, name) for name in names):
        return 0, 0, 0, b""
    numbers = bytearray([_NO_DTYPE] * 256)
    for name, dtype in DTYPES.items():
        if number := getattr(library, f"aoti_torch_dtype_{name}", None):
            numbers[dtype.code] = number()
    empty, delete, wrap = (ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names)
    return empty, delete, wrap, bytes(numbers)


def _sees_modes(library: ctypes.PyDLL) -> bool:
    word = ctypes.c_uint64.in_dll(library, private.THREAD_KEYS)
    before = word.value
    with private.include_key(private.parse_key(private.SPARE_KEY)):
        return word.value != before
