// GPU kernels that access whatever their arguments say, in bounds or not.
#include <pyffiops.hpp>

using pfo::Array, pfo::View;

// The threads that stay in bounds wait at a barrier for those that do not.
static __global__ void mark_kernel(View<float, 2> y, Array<float> z, int64_t row, int64_t shift,
                                   int axis) {
    y(row, threadIdx.x) = static_cast<float>(y.dim(axis)); // view
    __syncthreads();
    z[threadIdx.x + shift] = y[0][threadIdx.x]; // array
}

PFO_OP(mark, "(y: Mut[float32[M, N]], row: int, shift: int = 0, axis: int = 0) -> (z: float32[N])");
static void mark(pfo::Context context, View<float, 2> y, int64_t row, int64_t shift, int64_t axis,
                 Array<float> z) {
    mark_kernel<<<1, static_cast<unsigned>(y.dim(1)), 0, context.stream()>>>(
        y, z, row, shift, static_cast<int>(axis));
}
PFO_KERNELS(mark, cuda, mark);

static __global__ void store_kernel(float *work, int64_t i) { work[i] = 1; }

PFO_OP(workspace, "(x: float32[N], i: int)");
static void workspace(pfo::Context context, Array<const float> x, int64_t i) {
    store_kernel<<<1, 1, 0, context.stream()>>>(context.scratch<float>(x.size()), i);
}
PFO_KERNELS(workspace, cuda, workspace);
