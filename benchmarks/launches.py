"""Launches with no host code, beside CuPy's RawKernel, cuda.core and Triton. It needs a GPU.

python benchmarks/launches.py [cold] [host] [triton]
"""

import importlib
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import pyffiops
from pyffiops.build import Plugin

EXAMPLE = Path(__file__).parents[1] / "examples" / "triton_tiles"
AXPY = """
extern "C" __global__ void axpy(const float *x, const float *y, float alpha, float *z, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) z[i] = alpha * x[i] + y[i];
}
"""
SIGNATURE = "(x: float32[N], y: float32[N], alpha: float) -> (z: float32[N])"
HOST_CODE = f"""
PFO_OP(axpy, "{SIGNATURE}");
static void run(pfo::Context context, pfo::Array<const float> x, pfo::Array<const float> y,
                double alpha, pfo::Array<float> z) {{
    axpy<<<(z.size() + 255) / 256, 256, 0, context.stream()>>>(x.data(), y.data(), alpha, z.data(),
                                                              z.size());
}}
PFO_KERNELS(axpy, cuda, run);
"""


def launched() -> pyffiops.Op:
    plugin = Plugin("bench")
    plugin.kernels(AXPY)
    plugin.op("axpy", SIGNATURE, cuda="axpy<<<cdiv(N, 256), 256>>>(x, y, alpha, z, N)")
    return plugin.load().axpy


def first_result(way: str) -> None:
    """Print the seconds from text to a result, in a process that has only started CUDA."""
    import cupy

    x, z = cupy.asarray(np.ones(256, "float32")), cupy.empty(256, "float32")
    start = time.perf_counter()
    if way == "CuPy's RawKernel":
        cupy.RawKernel(AXPY, "axpy")((1,), (256,), (x, x, np.float32(2), z, np.int32(256)))
    elif way == "pyffiops":
        launched()(x, x, 2.0, out=z)
    else:
        pyffiops.load_inline("bench", cuda=AXPY + HOST_CODE).axpy(x, x, 2.0, out=z)
    assert z.get()[0] == 3
    print(time.perf_counter() - start)


def cold() -> None:
    times: dict[str, list[float]] = {"pyffiops": [], "CuPy's RawKernel": [], "load_inline": []}
    for way in [*list(times)[:2] * 3, "load_inline"]:
        with tempfile.TemporaryDirectory() as folder:
            caches = dict.fromkeys(
                ("PYFFIOPS_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"), folder
            )
            environment = {**os.environ, **caches, "CCACHE_DISABLE": "1"}
            command = [sys.executable, __file__, "--first", way]
            times[way].append(float(subprocess.check_output(command, env=environment)))
    print("From text to the first result, with empty caches")
    for way, seconds in times.items():
        print(f"  {way:36}{statistics.median(seconds):8.3f} s   (best {min(seconds):.3f})")


def host() -> None:
    import cupy
    import torch

    core = importlib.import_module("cuda.core")
    device = core.Device()
    device.set_current()
    stream = device.create_stream()
    options = core.ProgramOptions(arch=f"sm_{device.arch}")
    kernel = core.Program(AXPY, "c++", options).compile("cubin").get_kernel("axpy")
    configuration = core.LaunchConfig(grid=1, block=256)
    ours, raw, two, n = launched(), cupy.RawKernel(AXPY, "axpy"), np.float32(2), np.int32(256)
    x, z = cupy.ones(256, "float32"), cupy.ones(256, "float32")
    t, u = torch.ones(256, device="cuda"), torch.ones(256, device="cuda")
    softmax, compiled = runpy.run_path(str(EXAMPLE / "tile_kernels.py"))["softmax"], tiles().softmax
    calls: dict[str, Callable[[], object]] = {
        "pyffiops, CuPy arrays": lambda: ours(x, x, 2.0, out=z),
        "pyffiops, torch tensors": lambda: ours(t, t, 2.0, out=u),
        "CuPy's RawKernel": lambda: raw((1,), (256,), (x, x, two, z, n)),
        "cuda.core": lambda: core.launch(
            stream, configuration, kernel, x.data.ptr, x.data.ptr, two, z.data.ptr, n
        ),
        "pyffiops, a Triton kernel": lambda: compiled(t, out=u),
        "Triton's launcher": lambda: softmax[(1,)](t, u, 256, BLOCK=1024, num_warps=8),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(101):
        for name, call in calls.items():
            device.sync()
            start = time.perf_counter()
            for _ in range(200):  # too few to fill the GPU's queue
                call()
            times[name].append((time.perf_counter() - start) / 200 * 1e6)
    print("Host time of a launch")
    for name, samples in times.items():
        print(f"  {name:36}{statistics.median(samples):8.2f} µs  (best {min(samples):.2f})")


def tiles() -> pyffiops.Library:
    """Load the example's plugin, without making its wheel."""
    before = os.getcwd()
    os.chdir(EXAMPLE)
    try:
        plugin: Plugin = runpy.run_path("build_cffi.py")["plugin"]
    finally:
        os.chdir(before)
    return plugin.load()


def on_the_gpu(title: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    torch: Any = importlib.import_module("torch")
    graphs = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
    for graph, call in zip(graphs, (ours, theirs), strict=True):
        call()
        with torch.cuda.graph(graph):
            for _ in range(10):
                call()
    times: list[list[float]] = [[], []]
    for turn in range(62):
        side = (turn + turn // 2) % 2
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graphs[side].replay()
        end.record()
        end.synchronize()
        times[side].append(start.elapsed_time(end) * 100)
    mine, other = map(statistics.median, times)
    print(f"  {title:36}{mine:8.1f} µs  Triton's JIT {other:8.1f}  {mine / other:6.3f} x")


def triton() -> None:
    import torch

    kernels, library = runpy.run_path(str(EXAMPLE / "tile_kernels.py")), tiles()

    def softmax(rows: int, n: int, block: int) -> None:
        x, y = torch.randn(2, rows, n, device="cuda")
        jit = kernels["softmax"][(rows,)]
        on_the_gpu(
            f"softmax {rows} x {n}",
            lambda: library.softmax(x, out=y),
            lambda: jit(x, y, n, BLOCK=block, num_warps=8),
        )

    def matmul(m: int, k: int, n: int, is_transposed: bool = False) -> None:
        a, b, c = (torch.randn(s, device="cuda").half() for s in ((m, k), (k, n), (m, n)))
        b = b.T.contiguous().T if is_transposed else b
        jit = kernels["matmul"][(-(-m // 128), -(-n // 128))]
        on_the_gpu(
            f"matmul {m} x {k} x {n}{', b.T' * is_transposed}",
            lambda: library.matmul(a, b, out=c),
            lambda: jit(a, b, c, m, n, k, *a.stride(), *b.stride(), TILE=128, STEP=32, num_warps=8),
        )

    print("Time on the GPU of a Triton kernel")
    softmax(8192, 4096, 4096)
    softmax(8192, 1001, 1024)
    matmul(4096, 4096, 4096)
    matmul(4096, 4096, 4096, True)
    matmul(1000, 4096, 4096)
    matmul(1000, 4096, 4096, True)
    matmul(1024, 4096, 1001)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--first"]:
        first_result(sys.argv[2])
    else:
        for part in (cold, host, triton):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
