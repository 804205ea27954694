// The one kernel that every contender launches.
#include <cstdint>

static __global__ void axpy_kernel(const float *x, const float *y, float alpha, float *result,
                                   int64_t size) {
    int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
    if (i < size) result[i] = alpha * x[i] + y[i];
}

static void launch(const void *x, const void *y, double alpha, void *result, int64_t size,
                   void *stream) {
    axpy_kernel<<<(size + 255) / 256, 256, 0, static_cast<cudaStream_t>(stream)>>>(
        static_cast<const float *>(x), static_cast<const float *>(y), static_cast<float>(alpha),
        static_cast<float *>(result), size);
}
