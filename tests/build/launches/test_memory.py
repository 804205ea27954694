"""A launch does not build if its kernel would read memory that nothing has prepared."""

import pytest
from support import launches
from support.launches import needs_nvrtc, plugin_of

from pyffiops import BuildError

pytestmark = needs_nvrtc

SIGNATURE = "(x: float32[N]) -> (y: float32[N])"
LAUNCH = "k<<<1, N>>>(x, y, N)"


def source(body, before=""):
    return f"""{before}
    __global__ void k(const float *x, float *y, int n) {{ int i = threadIdx.x; {body} }}
    __global__ void copy(const float *x, float *y) {{ y[threadIdx.x] = x[threadIdx.x]; }}
    """


@pytest.mark.parametrize(
    "body",
    [
        "atomicAdd(y, x[i]);",
        "atomicMax((int *)y, n);",
        "if (i < n) y[i] += x[i];",
        "y[i] = x[i] + n * y[i];",
    ],
)
def test_adding_into_an_array_needs_a_first_value(body):
    with pytest.raises(BuildError, match="k updates y, which is still uninitialised.* Zeros"):
        plugin_of(source(body), SIGNATURE, LAUNCH).load()
    plugin_of(source(body), "(x: float32[N]) -> (y: Zeros[float32[N]])", LAUNCH).load()


def test_launches_fill_arrays_in_order():
    text, scratch = source("y[i] += x[i];"), {"work": "float32[N]"}
    steps = "copy<<<1, N>>>(x, work)", "k<<<1, N>>>(x, work, N)", "copy<<<1, N>>>(work, y)"
    plugin_of(text, SIGNATURE, ";".join(steps), scratch).load()
    for order, complaint in (((1, 0, 2), "k updates work"), ((2, 0, 1), "copy reads work")):
        with pytest.raises(BuildError, match=f"{complaint}, which is still uninitialised"):
            plugin_of(text, SIGNATURE, ";".join(steps[i] for i in order), scratch).load()


def test_kernels_that_fill_what_they_read_are_built():
    bodies = [
        "if (i == 0) *y = 0; __syncthreads(); atomicAdd(y, x[i]);",
        "for (int j = 0; j < n; ++j) y[j] = x[j] + (j ? y[j - 1] : 0);",
        "float sum = 0; if (n > 9) sum = y[i]; y[i] = sum + x[i];",
        "atomicExch(y + i, 1); atomicAdd(y + i, x[i]);",
        "clear(y); y[i] += x[i];",
        "__shared__ float *volatile p; p = y; p[i] = 0; __syncthreads(); y[i] += x[i];",
    ]
    text = "__noinline__ __device__ void clear(float *y) { y[threadIdx.x] = 0; }" + "".join(
        f"__global__ void k{i}(const float *x, float *y, int n) {{ int i = threadIdx.x; {body} }}"
        for i, body in enumerate(bodies)
    )
    outputs = ", ".join(f"y{i}: float32[N]" for i in range(len(bodies)))
    launch = ";".join(f"k{i}<<<1, N>>>(x, y{i}, N)" for i in range(len(bodies)))
    for flags in ([], ["-G"]):
        plugin_of(text, f"(x: float32[N]) -> ({outputs})", launch, extra_cuda_cflags=flags).load()


@pytest.mark.parametrize(
    "declaration",
    [
        "__constant__ float taps[9];",
        "__device__ __align__(16) float taps[3 * (2 + 1)], other;",
        "namespace filters { __constant__ float taps[9]; } using namespace filters;",
    ],
)
def test_a_variable_that_host_code_would_have_set(declaration):
    with pytest.raises(BuildError, match="k reads the variable taps, which nothing sets"):
        plugin_of(source("y[i] = taps[n];", declaration), SIGNATURE, LAUNCH).load()


def test_variables_that_have_values_are_built():
    before = """
    __constant__ float unused[2], *unread;
    __constant__ float given[2] = {1, 2};
    __constant__ float zeros[2] = {};
    __device__ float table[2];
    __device__ unsigned count;
    __global__ void set() { table[threadIdx.x] = 1; }
    """
    text = source("y[i] = given[n] + zeros[n] + table[n] + atomicInc(&count, 9);", before)
    plugin_of(text, SIGNATURE, LAUNCH).load()


def test_dynamic_shared_memory_needs_a_size():
    text = source("extern __shared__ float s[]; s[i] = x[i]; __syncthreads(); y[i] = s[n - 1 - i];")
    with pytest.raises(BuildError, match="k uses extern __shared__ memory. Give its size"):
        plugin_of(text, SIGNATURE, LAUNCH).load()
    plugin_of(text, SIGNATURE, "copy<<<1, N>>>(x, y); k<<<1, N, 4 * N>>>(x, y, N)").load()


def test_ptx_is_checked_as_source_is(tmp_path):
    text = source("y[i] = taps[n];", "__constant__ float taps[9];")
    text += "__global__ void total(const float *x, float *y) { atomicAdd(y, x[threadIdx.x]); }"
    ptx = launches.precompile(tmp_path, text)[0]
    for launch, complaint in ((LAUNCH, "variable taps"), ("total<<<1, N>>>(x, y)", "updates y")):
        with pytest.raises(BuildError, match=complaint):
            plugin_of(ptx, SIGNATURE, launch).load()


def test_the_last_stride_alone_does_not_tell_the_layout():
    signature = "(x: Strided[float32[M, N]]) -> (y: float32[N])"
    with pytest.raises(BuildError, match=r"several layouts.*where stride\(x, 0\) == 1"):
        plugin_of(source("y[i] = x[i * n];"), signature, "k<<<1, N>>>(x, y, stride(x, 1))").load()
