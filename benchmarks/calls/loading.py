"""Start-up time, and how registering and calling grow with the number of ops and list items."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import pyffiops

START = """
import time, numpy
x = numpy.ones(4, "float32")
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
CONTENDERS = {
    "import, register libquant, first call": (
        "import pyffiops; pyffiops.register('libquant.so').quantize(x, 0.1)"
    ),
    "import tvm_ffi": "import tvm_ffi",
}


def milliseconds_in_new_process(code: str, runs: int, before: str = "") -> float:
    command = [sys.executable, "-c", before + START.format(code)]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(runs)) * 1e3


def build_plugin(folder: str, count: int) -> str:
    """Every op has a signature of its own, so that none is parsed for free."""
    lines = ["#include <pyffiops.h>", "static int run(const PfoCall *call) { return !call; }"]
    for i in range(count):
        lines.append(f'PFO_OP(op{i}, "(x: T[*S], a{i}: float = 1.0) -> (y: T[*S])");')
        lines.append(f'PFO_KERNEL(op{i}, cpu, "T=float32", run);')
    source, target = Path(folder, "ops.c"), f"{folder}/lib{count}.so"
    source.write_text("\n".join(lines))
    flags = ["-shared", "-fPIC", "-I", pyffiops.get_include()]
    subprocess.run(["cc", *flags, source, "-o", target], check=True)
    return target


def main() -> None:
    compileall.compile_dir(Path(pyffiops.__file__).parent, quiet=1)  # as an installation does
    for (name, code), runs in zip(CONTENDERS.items(), (21, 3), strict=True):
        print(f"{name:40}{milliseconds_in_new_process(code, runs):8.1f} ms on top of NumPy")
    with tempfile.TemporaryDirectory() as folder:
        for count in (100, 1000, 10_000):
            code = f"register({build_plugin(folder, count)!r})"
            time = milliseconds_in_new_process(code, 3, "from pyffiops import register")
            print(f"register {count:6} ops {time / count * 1e3:10.0f} us an op")
    unscale = pyffiops.register("libquant.so").unscale_
    one, found = np.ones(1, "float32"), np.zeros(1, "float32")
    for count in (100, 1000, 10_000):
        items = list(np.random.default_rng(0).permutation(count))
        memory = np.ones((count, 4), "float32")
        scope = {"unscale": unscale, "one": one, "found": found, "xs": [memory[i] for i in items]}
        best = min(timeit.repeat("unscale(xs, one, found)", globals=scope, number=5, repeat=20)) / 5
        print(f"write {count:6} shuffled list items {best / count * 1e9:6.0f} ns an item")


if __name__ == "__main__":
    main()
