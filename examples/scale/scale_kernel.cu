// Existing CUDA code, which knows nothing of pyffiops.
#include "scale_kernel.hpp"

static __global__ void scale(const float *x, float *y, int64_t n, float s) {
    int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n) y[i] = s * x[i];
}

cudaError_t launch_scale(const float *x, float *y, int64_t n, float s, cudaStream_t stream) {
    if (n == 0) return cudaSuccess; // CUDA refuses an empty launch
    scale<<<unsigned((n + 255) / 256), 256, 0, stream>>>(x, y, n, s);
    return cudaGetLastError();
}
