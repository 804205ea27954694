// gating.c, with a kernel for CUDA too.
#include <pyffiops.hpp>

#include "gating.c"

static __global__ void gate_kernel(const float *x, float leak, float *y, int64_t half,
                                   int64_t size) {
    int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
    const float *pair = x + i / half * half + i;
    if (i < size) y[i] = pair[0] * (pair[half] > 0 ? pair[half] : leak * pair[half]);
}

static void gate_on_gpu(pfo::Context context, pfo::Array<const float> x, double leak,
                        pfo::Array<float> y) {
    if (y.size())
        gate_kernel<<<unsigned((y.size() + 255) / 256), 256, 0, context.stream()>>>(
            x.data(), float(leak), y.data(), y.dim(-1), y.size());
}
PFO_KERNELS(gate, cuda, gate_on_gpu);
