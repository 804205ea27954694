"""The forms of signature that allocate, lay out or ignore memory, on a GPU."""

import numpy as np
import pytest
from support.building import compile_cuda

import pyffiops

pytestmark = pytest.mark.gpu

SOURCE = """
#include <pyffiops.hpp>
#include <variant>

__global__ static void fill(float *y, int64_t count, float value, const float *values) {
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) y[i] = values ? values[0] : value;
}

PFO_OP(full, "(x: Shape[float32[N] | float32[M, N]], value: float | float32[1])"
             " -> (y: float32[*shape(x)])");
static void full(pfo::Context context, pfo::Shape<float> x,
                 std::variant<double, pfo::Array<const float>> value, pfo::Array<float> y) {
    auto *array = std::get_if<1>(&value);
    fill<<<1, 64, 0, context.stream()>>>(y.data(), x.size(), array ? 0 : std::get<0>(value),
                                         array ? array->data() : nullptr);
}
PFO_KERNELS(full, cuda, full);

PFO_OP(steps, "(x: float32[N]) ->"
              " (ys: list[Dynamic[float32[K]]], zs: list[Zeros[Dynamic[int8[K]]]])");
static void steps(pfo::Context context, pfo::Array<const float> x,
                  pfo::List<pfo::Dynamic<float>> ys, pfo::List<pfo::Dynamic<int8_t>> zs) {
    for (int64_t i = 0; i < x.size(); ++i) {
        fill<<<1, 64, 0, context.stream()>>>(ys.append({i}).data(), i, 0, x.data() + i);
        zs.append({i});
    }
}
PFO_KERNELS(steps, cuda, steps);

__global__ static void negated(pfo::View<const float, 2> x, pfo::View<float, 2> y) {
    y(blockIdx.x, threadIdx.x) = -x(blockIdx.x, threadIdx.x);
}

PFO_OP(negate, "(x: Strided[float32[M, N]]) -> (y: Strided[float32[M, N]]) where M * N > 0");
static void negate(pfo::Context context, pfo::View<const float, 2> x, pfo::View<float, 2> y) {
    negated<<<x.dim(0), x.dim(1), 0, context.stream()>>>(x, y);
}
PFO_KERNELS(negate, cuda, negate);
"""
X = np.arange(1, 7, dtype="float32")


@pytest.fixture(scope="module")
def ops(built):
    (source := built / "gpu_forms.cu").write_text(SOURCE)
    return pyffiops.register(compile_cuda(built / "libgpu_forms.so", source, "-arch=native"))


@pytest.fixture(params=["device_array", "torch", "cupy", "jax"])
def to_gpu(request):
    if request.param == "device_array":
        return lambda array: pyffiops.to_device(array, "cuda")
    module = pytest.importorskip(request.param)
    if request.param == "torch":
        return lambda array: module.from_numpy(array).cuda()
    if request.param == "jax" and module.default_backend() != "gpu":
        pytest.skip("needs JAX for GPUs")
    return module.device_put if request.param == "jax" else module.asarray


def listed(array):
    return (array if hasattr(array, "tolist") else array.numpy()).tolist()


def test_a_shape_and_a_number_or_an_array(ops, to_gpu):
    for x in (X, X.reshape(2, 3)):
        for value, expected in ((2.0, 2), (to_gpu(X[4:5]), 5)):
            assert listed(ops.full(to_gpu(x), value)) == np.full(x.shape, expected).tolist()


def test_a_list_that_the_kernel_makes(ops, to_gpu):
    ys, zs = ops.steps(to_gpu(X[:4]))
    assert list(map(listed, ys)) == [[], [2], [3, 3], [4, 4, 4]]
    assert list(map(listed, zs)) == [[0] * size for size in range(4)]


def test_a_strided_output(ops, to_gpu):
    x = to_gpu(X.reshape(2, 3))
    x = getattr(x, "T", x)
    y = ops.negate(x)
    assert listed(y) == (-np.array(listed(x))).tolist()
    if hasattr(x, "is_cuda"):
        assert y.stride() == (1, 3)
    elif hasattr(x, "flags"):
        assert y.flags.f_contiguous
