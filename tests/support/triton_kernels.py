"""Triton kernels for the tests, which Triton can read only from a file."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, result, n, BLOCK: tl.constexpr = 256):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(result + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.jit
def affine(x, bias, factor, y, stride, SIZE: tl.constexpr, NEGATE: tl.constexpr, SUM: tl.constexpr):
    i = tl.arange(0, SIZE)
    values = tl.load(x + i * stride).to(SUM) * factor
    if bias is not None:
        values += tl.load(bias + i)
    tl.store(y + i, -values if NEGATE else values)


@triton.jit
def by_descriptor(x, y, rows, ROWS: tl.constexpr):
    source = tl.make_tensor_descriptor(x, [rows, 64], [64, 1], [ROWS, 64])
    target = tl.make_tensor_descriptor(y, [rows, 64], [64, 1], [ROWS, 64])
    target.store([tl.program_id(0) * ROWS, 0], source.load([tl.program_id(0) * ROWS, 0]) + 1)


@triton.jit
def faulty(y):
    tl.store(y + tl.arange(0, 3), 0)


@triton.jit
def doubled(value):
    return 2 * value


@triton.jit(do_not_specialize=["count"])
def annotated(
    x: tl.const,
    y,
    count,
    wide: tl.int64,
    half: tl.float16,
    flag,
    F: tl.constexpr,
    SUM: tl.constexpr,
    extra=3,
):
    value = F(tl.load(x).to(SUM)) + count + wide + half + extra
    tl.store(y, value, flag)


@triton.jit
def accumulate(x, y, n, ATOMIC: tl.constexpr):
    i = tl.arange(0, 256)
    if ATOMIC:
        tl.atomic_add(y + i, tl.load(x + i, i < n), i < n)
    else:
        tl.store(y + i, tl.load(y + i, i < n) + tl.load(x + i, i < n), i < n)


@triton.jit
def count_warps(y, one, flag, num_warps: tl.constexpr):
    tl.store(y, tl.where(~flag, one, num_warps))


@triton.jit
def ignoring(y, STORE: tl.constexpr):
    if STORE:
        tl.store(y, 1)


@triton.jit
def corner(x, y, rows, columns):
    source = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [8, 8])
    tl.store(y, tl.sum(source.load([0, 0])))


@triton.jit
def mixed(y, a, b, c, d):
    tl.store(y, a * a + b * b + c * c + d * d)


@triton.jit
def heads(x, y, count, size, LOADED: tl.constexpr):
    stride = tl.load(x).to(tl.int32) if LOADED else count * size
    source = tl.make_tensor_descriptor(x, [8, 8], [stride, 1], [8, 8])
    tl.store(y, tl.sum(source.load([0, 0])))


@triton.jit
def plain_warps(y, num_warps):
    tl.store(y, num_warps)
