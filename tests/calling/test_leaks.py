import ctypes
import gc
import sys

import numpy as np
import pytest
from support.producers import OnlyDLPack


class MallocInfo(ctypes.Structure):
    _fields_ = tuple((f"field{i}", ctypes.c_size_t) for i in range(10))


def in_use():
    """Python's blocks, and the bytes that malloc has handed out."""
    gc.collect()
    mallinfo = ctypes.CDLL("libc.so.6").mallinfo2
    mallinfo.restype = MallocInfo
    info = mallinfo()
    return np.array([sys.getallocatedblocks(), info.field4 + info.field7])


def test_a_million_calls_grow_neither_memory_nor_reference_counts(language, plain):
    torch = pytest.importorskip("torch")
    x, out, wide = np.ones(4, "float32"), np.ones(4, "float32"), np.ones(8, "float32")
    tensor, written, foreign, alpha = torch.ones(4), torch.ones(4), OnlyDLPack(x), 1.5
    many, word, nan = [x] * 60, "wörd", float("nan")
    common = [
        lambda: language.axpy(x, x, alpha, out=out),
        lambda: language.split(x),
        lambda: language.reverse(wide[::2]),
        lambda: language.reverse(tensor, out=written),
        lambda: plain.spell(word),
    ]
    rare = [
        lambda: language.reverse(out, out=out),
        lambda: language.axpy(foreign, memoryview(x)),
        lambda: language.axpy(tensor, tensor),
        lambda: language.add_each(many, many),
        lambda: language.echo(np.int8(1), s=word, strs=[word]),
        lambda: language.convert(x, dtype=np.int8),
    ]
    failing = [
        lambda: language.axpy(foreign, wide),
        lambda: language.axpy(x, many),
        lambda: language.axpy(x, x, word),
        lambda: language.axpy(x, x, out=wide),
        lambda: language.convert(x, dtype="int64"),
        lambda: language.split(x, out=(out[:2], out[1:3])),
        lambda: language.throws("invalid"),
        lambda: plain.axpy(x, x, nan),
        lambda: plain.spell(""),
    ]

    def run(rounds):
        for _ in range(rounds):
            for call in common * 97 + rare:
                call()
            for call in failing:
                with pytest.raises((TypeError, ValueError, RuntimeError)):
                    call()

    watched = [x, out, wide, tensor, written, foreign, alpha, many, word, x.dtype, language.axpy]
    run(50)
    used, counts = [in_use()], list(map(sys.getrefcount, watched))
    for _ in range(4):
        run(500)  # of 500 calls
        used.append(in_use())
    # A table that is resized grows once. A leak in one call would add 500 blocks to every quarter.
    assert (np.diff(used, axis=0).min(axis=0) < [100, 8000]).all()
    assert list(map(sys.getrefcount, watched)) == counts
