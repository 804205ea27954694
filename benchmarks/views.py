"""Loops over a dense pfo::View beside the same over raw pointers: `python views.py [cpu|cuda]`.

The last column is the cost of debug mode.
"""

import sys
from pathlib import Path

import numpy as np

import pyffiops
from pyffiops.testing import bench

# Each op with its dtype, and the sides of its square arrays.
CASES = {
    "cpu": [
        ("bias", "float32", [128, 512, 2048]),
        ("stencil", "float32", [128, 512, 2048]),
        ("next", "uint8", [1024]),
        ("next", "int64", [512]),
        ("matmul", "float32", [256]),
    ],
    "cuda": [
        ("bias", "float32", [8192]),
        ("stencil", "float32", [8192]),
        ("matmul", "float32", [1024]),
    ],
}


def main(device: str = "cpu") -> None:
    sources = [Path(__file__).with_suffix(each) for each in [".cpp", *[".cu"] * (device == "cuda")]]
    # Otherwise, where a short loop happens to lie changes its time by up to 40%, either way.
    flags = ["-falign-loops=64"]
    ops, debug = (
        pyffiops.load("views", sources, extra_cflags=flags, debug=d) for d in (False, True)
    )
    pyffiops.set_num_threads(1)
    print(f"{'':22}{'views':>13}{'pointers':>13}{'ratio':>8}{'debug':>8}")
    for name, dtype, sides in CASES[device]:
        for n in sides:
            x = np.ones((n, n), dtype)
            arrays = [x, *{"bias": [x[0].copy()], "matmul": [x.copy()]}.get(name, [])]
            given = arrays if device == "cpu" else list(map(pyffiops.to_device, arrays))
            both = [getattr(ops, f"{name}_{kind}") for kind in ("view", "raw")]
            out = both[0](*given)
            rounds = [[bench(op, *given, out=out).seconds for op in both] for _ in range(3)]
            view, raw = map(min, zip(*rounds, strict=True))
            checked = bench(getattr(debug, f"{name}_view"), *given, out=out).seconds
            times = f"{view * 1e6:10.1f} µs{raw * 1e6:10.1f} µs"
            print(f"{name:8}{dtype:8}{n:6}{times}{view / raw:8.3f}{checked / view:8.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
