"""Loops over a dense pfo::View beside the same over raw pointers: `python views.py [cpu|cuda]`."""

import sys
from pathlib import Path

import numpy as np

import pyffiops
from pyffiops.testing import bench

# The side of each square: on the CPU one that fits in its caches, and one that does not.
SIDES = {
    "cpu": {"bias": [128, 2048], "stencil": [128, 2048], "matmul": [128]},
    "cuda": {"bias": [8192], "stencil": [8192], "matmul": [1024]},
}


def main(device: str = "cpu") -> None:
    suffixes = [".cpp", *[".cu"] * (device == "cuda")]
    ops = pyffiops.load("views", [Path(__file__).with_suffix(each) for each in suffixes])
    print("the time on views, the time on raw pointers, and the first over the second")
    for name, sides in SIDES[device].items():
        for n in sides:
            x = np.random.default_rng(0).random((n, n), "float32")
            arrays = {"bias": [x, x[0].copy()], "stencil": [x], "matmul": [x, x.copy()]}[name]
            given = arrays if device == "cpu" else list(map(pyffiops.to_device, arrays))
            both = [getattr(ops, f"{name}_{kind}") for kind in ("view", "raw")]
            out = both[0](*given)
            rounds = [[bench(op, *given, out=out).seconds for op in both] for _ in range(3)]
            view, raw = map(min, zip(*rounds, strict=True))
            print(f"  {name:8}{n:6}{view * 1e6:10.1f} µs{raw * 1e6:10.1f} µs{view / raw:7.3f} x")


if __name__ == "__main__":
    main(*sys.argv[1:])
