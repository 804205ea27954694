#include <cstdint>
#include <cuda_runtime_api.h>

cudaError_t launch_scale(const float *x, float *y, int64_t n, float s, cudaStream_t stream);
