"""Elementwise ops beside their peers: `python elementwise.py [cpu|gpu]`.

On the CPU the peer is NumPy's ufunc, on one thread. On the GPU, which needs torch, the peers are
torch's own op and a device copy that reads and writes as many bytes.
"""

import functools
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import pyffiops
from pyffiops.testing import bench

SOURCE = Path(__file__).with_suffix(".cpp")
Work = Callable[[], object]


def cases(make: Callable[..., Any], n: int) -> Iterator[tuple[str, str, tuple[Any, ...], Any]]:
    """Yield each case's name, op, inputs and output. `n` is the side of a square."""
    a, b, out = make(n, n), make(n, n), make(n, n)
    yield "-x", "negative", (a,), out
    yield "dense", "add", (a, b), out
    yield "dense, of odd length", "add", (a.ravel()[:-1], b.ravel()[:-1]), out.ravel()[:-1]
    yield "in place", "add", (a, b), a
    yield "with a number", "add", (a, 0.5), out
    yield "with a row", "add", (a, make(n)), out
    yield "with a column", "add", (a, make(n, 1)), out
    yield "rows of odd length", "add", (make(n, n - 1), make(n - 1)), make(n, n - 1)
    yield "rows of 3", "add", (make(n * n // 3, 3), make(3)), make(n * n // 3, 3)
    maps = (n * n // (64 * 49), 64, 7, 7)
    yield "7 x 7 maps with a bias", "add", (make(*maps), make(64, 1, 1)), make(*maps)
    images = [make(n * n // 4096, 8, 8, 64).swapaxes(1, 3).swapaxes(2, 3) for _ in range(2)]
    yield "channels-last with a bias", "add", (images[0], make(64, 1, 1)), images[1]
    yield "every other column", "add", (a[:, ::2], b[:, ::2]), make(n, n // 2)
    yield "one input transposed", "add", (a, b.T), out


def on_cpu() -> None:
    def compare(contenders: list[Work], number: int) -> str:
        timers = [timeit.Timer(work, timer=time.thread_time) for work in contenders]
        times: list[list[float]] = [[], []]
        for turn in (0, 1, 1, 0) * 15:  # whichever runs second finds more in the caches
            times[turn].append(timers[turn].timeit(number) / number)
        ours, numpy = map(statistics.median, times)
        return f"{ours * 1e6:10.2f} µs {numpy / ours:6.2f} x"

    ops = pyffiops.load("elementwise", [SOURCE])
    pyffiops.set_num_threads(1)
    random = np.random.default_rng(0)

    def make(dtype: str, *shape: int) -> Any:
        return random.random(shape, "float32").astype(dtype)

    for dtype, n in [("float32", 256), ("float32", 3000), ("float64", 3000), ("float16", 256)]:
        print(f"{dtype}, {n} x {n}: our time, and NumPy's over ours")
        for name, op, inputs, out in cases(functools.partial(make, dtype), n):
            both: list[Work] = [
                functools.partial(getattr(module, op), *inputs, out=out) for module in (ops, np)
            ]
            print(f"  {name:28}{compare(both, max(1, 2**20 // n**2))}")
    x = make("float32", 8)
    print("float32, 8 elements, allocating")
    for name, other in [("dense", x), ("with a number", 0.5)]:
        both = [functools.partial(module.add, x, other) for module in (ops, np)]
        print(f"  {name:28}{compare(both, 5000)}")


def on_gpu() -> None:
    import torch

    ops = pyffiops.load_inline("elementwise", cuda=SOURCE.read_text())
    print(torch.cuda.get_device_name())
    for dtype in (torch.float32, torch.bfloat16):
        print(f"{dtype}, 16384 x 16384: our rate, its share of a copy's, torch's time over ours")
        make = functools.partial(torch.rand, dtype=dtype, device="cuda")
        for name, op, inputs, out in cases(make, 16384):
            timed = bench(getattr(ops, op), *inputs, out=out, reference=getattr(torch, op))
            rate = timed.bandwidth / 1e9
            print(f"  {name:28}{rate:6.0f} GB/s {timed.share:5.0%} {timed.speedup:6.2f} x")


if __name__ == "__main__":
    {"cpu": on_cpu, "gpu": on_gpu}[sys.argv[1] if len(sys.argv) > 1 else "cpu"]()
