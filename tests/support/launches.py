"""What the tests of launches share."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.building import run_tool

import pyffiops
from pyffiops.build import Plugin
from pyffiops.devices.cuda import nvrtc

needs_nvrtc = pytest.mark.skipif(not nvrtc.locate(), reason="needs NVRTC")
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="see scripts/test-on launches")

AXPY = """
template <class T> __global__ void axpy(const T *x, const T *y, float alpha, T *result, int64_t n) {
    int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
    if (i < n) result[i] = alpha * x[i] + y[i];
}
"""
AXPY_SIGNATURE = "(x: T[*S], y: T[*S], alpha: float = 1.0) -> (result: T[*S])"
AXPY_LAUNCH = "axpy<T><<<cdiv(prod(S), 256), 256>>>(x, y, alpha, result, prod(S))"

SCALE = """
extern "C" __global__ void scale(const float *x, float factor, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = factor * x[i];
}
"""
SCALE_SIGNATURE = "(x: float32[N], factor: float = 2.0) -> (y: float32[N])"
SCALE_LAUNCH = "scale<<<cdiv(N, 128), 128>>>(x, factor, y, N)"


def plugin_of(kernels, signature, launch, scratch=None, name="mine", **options):
    """Return a plugin whose one op is `op`."""
    plugin = Plugin(name, **options)
    plugin.kernels(*(kernels if isinstance(kernels, list) else [kernels]))
    plugin.op("op", signature, cuda=launch, scratch=scratch)
    return plugin


def precompile(folder, text, architecture="90"):
    """Return the paths of a source as PTX, a cubin and a fatbin, which nvcc makes."""
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    source, ptx, cubin, fatbin = (
        Path(folder, f"sm{architecture}.{end}") for end in ("cu", "ptx", "cubin", "fatbin")
    )
    source.write_text(text)
    include = f"-I{pyffiops.get_include()}"
    run_tool(
        "nvcc", "-std=c++17", include, "-ptx", f"-arch=compute_{architecture}", source, "-o", ptx
    )
    run_tool("nvcc", "-cubin", f"-arch=sm_{architecture}", ptx, "-o", cubin)
    run_tool("nvcc", "-fatbin", f"-arch=sm_{architecture}", ptx, "-o", fatbin)
    return ptx, cubin, fatbin
