"""Ordinary Triton kernels. Only the build imports this file."""

import triton
import triton.language as tl


@triton.jit
def softmax(x, y, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places = tl.program_id(0).to(tl.int64) * n + columns
    row = tl.load(x + places, columns < n, other=-float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(y + places, powers / tl.sum(powers), columns < n)


@triton.jit
def matmul(a, b, c, m, n, k, a_0, a_1, b_0, b_1, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    steps = tl.arange(0, STEP)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, STEP):
        across, down = start + steps[None, :], start + steps[:, None]
        left = tl.load(a + rows * a_0 + across * a_1, (rows < m) & (across < k), other=0)
        right = tl.load(b + down * b_0 + columns * b_1, (down < k) & (columns < n), other=0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))
