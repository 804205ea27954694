"""Wrapped calls in CUDA C++: launches, Thrust, and what is left out without the toolkit."""

import numpy as np
import pytest

import pyffiops
from pyffiops import BuildError, KernelError
from pyffiops.build import Plugin

KERNELS = """
template <class T> __global__ void add(const T *x, T *y, short by, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = T(float(x[i]) + by);
}
template <class Function>
__global__ void fill(float *y, Function f) { y[threadIdx.x] = f(threadIdx.x); }
inline int narrow(signed char n) { return n; }
"""


def launching(project):
    plugin = Plugin("launching")
    plugin.include(project.write("kernels.cuh", KERNELS))
    add = "add<T><<<cdiv(N, block), block, 0, stream>>>(x, y, by, N)"
    plugin.op(
        "add", "(x: T[N], by: int, block: int = 64) -> (y: T[N])", cuda={"float32|bfloat16": add}
    )
    plugin.op(
        "ramp",
        "(x: float32[N], step: float) -> (y: float32[N])",
        cuda="fill<<<1, N>>>(y, [=] __device__ (int i) { return x[i] + i * step; })",
    )
    plugin.op("failing", "(x: float32[N])", cuda="cudaSetDevice(-1)")
    plugin.op("narrow", "(n: int) -> (r: int)", cpu="narrow(n - 1)")
    return plugin


def test_nvcc_finds_the_types_of_parameters(project, nvcc):
    ops = launching(project).load()
    assert ops.narrow(128) == 127
    with pytest.raises(ValueError, match="n - 1 is 128, which does not fit int8_t"):
        ops.narrow(129)


def test_nvcc_s_errors_quote_the_line(project, nvcc):
    plugin = launching(project)
    plugin.op("f", "(x: float32[N]) -> (y: float64[N])", cuda="{\nadd<<<1, 1>>>(x, y, 0, N);\n}")
    with pytest.raises(BuildError, match=r"(?s)^op f, cuda call: .*add.*\n    add<<<1, 1>>>"):
        plugin.load()


def test_headers_that_need_the_toolkit_are_left_out_with_its_calls(project, no_cuda):
    plugin = Plugin("partly")
    plugin.include(project.write("kernels.cuh", KERNELS))
    plugin.include(project.write("launch.h", "#include <cuda_nowhere.h>\nint launch(void);"))
    plugin.include("limits.h")
    plugin.op("f", "() -> (r: int)", cpu="SHRT_MAX", cuda="launch()")
    with pytest.warns(UserWarning, match="leaving out kernels.cuh, the cuda call of f"):
        assert plugin.load().f() == 2**15 - 1


@pytest.mark.gpu
def test_launches(project, nvcc):
    torch, ops = pytest.importorskip("torch"), launching(project).load()
    x = torch.arange(200, dtype=torch.float32, device="cuda")
    assert torch.equal(ops.add(x, 3), x + 3) and torch.equal(
        ops.add(x.bfloat16(), -3), (x - 3).bfloat16()
    )
    assert ops.ramp(pyffiops.to_device(np.ones(3, "float32")), 0.5).numpy().tolist() == [1, 1.5, 2]
    for call, kind, complaint in (
        (lambda: ops.add(x, 2**15), ValueError, "by is 32768, which does not fit int16_t"),
        (lambda: ops.add(x, 1, 2**32 + 64), ValueError, "does not fit a block"),
        (lambda: ops.add(x, 1, 5000), KernelError, "the launch failed"),
        (lambda: ops.failing(x), KernelError, "cudaSetDevice returned 101: invalid device ordinal"),
    ):
        with pytest.raises(kind, match=complaint):
            call()


@pytest.mark.parametrize("suffix", ["h", "hpp"])
def test_a_host_call_gets_the_words_for_a_cuda_error(project, nvcc, suffix):
    body = "static inline cudaError_t grow(void) { return cudaErrorMemoryAllocation; }"
    project.write(f"grow.{suffix}", f"#include <cuda_runtime_api.h>\n{body}\n")
    plugin = Plugin("m", with_cuda=True, cuda_archs="8.0")
    plugin.include(f"grow.{suffix}")
    plugin.op("grow", "()", cpu="grow()")
    with pytest.raises(pyffiops.KernelError, match="grow returned 2: out of memory"):
        plugin.load().grow()
