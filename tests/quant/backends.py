"""Runs libquant's ops on NumPy arrays through one of its code paths."""

import functools

import ml_dtypes
import numpy as np

GUARD_BYTES = 256
GUARD = 0xA5


class Host:
    """`backend.quantize(x, 0.1)` takes and returns NumPy arrays, wherever the op runs."""

    def __init__(self, library, held_to=None):
        self.library = library
        self.held_to = held_to  # the instruction set, if one was named

    def __getattr__(self, name):
        return functools.partial(self.call, name)

    def upload(self, raw):
        return raw

    def download(self, array):
        return array

    def view(self, raw, like):
        return raw.view(like.dtype).reshape(like.shape)

    def place(self, array, offset, guarded):
        """Copy an array to `offset` elements past an aligned address, between guard bytes."""
        start = GUARD_BYTES + offset * array.itemsize
        padded = np.empty(start + array.nbytes + GUARD_BYTES + 64, np.uint8)
        raw = padded[-padded.ctypes.data % 64 :][:-64]
        raw[:] = GUARD
        stop = start + array.nbytes
        raw[start:stop] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        raw = self.upload(raw)
        guarded.append((raw, start, stop))
        return self.view(raw[start:stop], array)

    def call(self, name, *args, offset=0, like=None, **kwargs):
        """Call an op, and check the guards. With `like`, outputs of those shapes are given too."""
        guarded = []

        def place(value):
            if isinstance(value, list):
                return [place(item) for item in value]
            return self.place(value, offset, guarded) if isinstance(value, np.ndarray) else value

        placed = [place(value) for value in args]
        if like is not None and name != "unscale_":
            poisoned = [np.full(a.nbytes, GUARD, np.uint8).view(a.dtype) for a in like]
            outs = tuple(place(p.reshape(a.shape)) for p, a in zip(poisoned, like, strict=True))
            kwargs["out"] = outs if len(outs) > 1 else outs[0]
        result = getattr(self.library, name)(*placed, **kwargs)
        for raw, start, stop in guarded:
            assert (self.download(raw[:start]) == GUARD).all(), f"{name} wrote before an array"
            assert (self.download(raw[stop:]) == GUARD).all(), f"{name} wrote past an array"
        if name == "unscale_":
            result = (*placed[0], placed[2])
        if isinstance(result, tuple):
            return tuple(item if item is None else self.download(item) for item in result)
        return self.download(result)


class Cuda(Host):
    def upload(self, raw):
        import torch

        return torch.from_numpy(raw).cuda()

    def download(self, tensor):
        import torch

        dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
        if tensor.numel() == 0:
            return np.empty(tuple(tensor.shape), dtype)
        raw = tensor.reshape(-1).view(torch.uint8).cpu().numpy()
        return raw.view(dtype).reshape(tuple(tensor.shape))

    def view(self, raw, like):
        import torch

        return raw.view(getattr(torch, like.dtype.name)).reshape(like.shape)


def assert_same_bits(actual, expected):
    """Equal to the bit, signed zeros included. Any NaN equals any other, except in float8."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    unsigned = f"u{actual.itemsize}"
    differ = actual.view(unsigned) != expected.view(unsigned)
    if actual.itemsize > 1 and "float" in actual.dtype.name:
        differ &= ~(np.isnan(actual) & np.isnan(expected))
    assert not differ.any(), (
        f"{differ.sum()} of {differ.size} differ, first at {np.argwhere(differ)[:3].tolist()}: "
        f"{actual[differ][:3]} for {expected[differ][:3]}"
    )


def assert_rounded(actual, exact, size, error=2e-6):
    """Within the output's own rounding, plus `error` times the size of the terms summed."""
    assert actual.shape == exact.shape
    limits = ml_dtypes.finfo(actual.dtype)
    allowed = float(limits.eps) / 2 * abs(exact) + error * size + float(limits.smallest_subnormal)
    excess = abs(actual.astype(np.float64) - exact) / allowed
    assert (excess <= 1).all(), f"{np.max(excess):.3g} times the allowed error"
