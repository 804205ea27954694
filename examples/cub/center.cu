#include "center.hpp"

#include <algorithm>
#include <cuda_fp16.h>

namespace stats {
namespace {

constexpr int threads = 256;

int blocks_for(int n) { return std::min(n / threads + 1, 128); }

// Gives every thread of a block the sum of their values.
__device__ double block_sum(double value) {
    __shared__ double values[threads];
    values[threadIdx.x] = value;
    for (int half = threads / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) values[threadIdx.x] += values[threadIdx.x + half];
    }
    __syncthreads();
    return values[0];
}

template <class T> __global__ void add_up(const T *x, int n, double *sums) {
    double sum = 0;
    for (int64_t i = blockIdx.x * threads + threadIdx.x; i < n; i += gridDim.x * threads)
        sum += double(x[i]);
    sum = block_sum(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

template <class T> __global__ void subtract(const T *x, T *y, int n, const double *sums) {
    double mean = block_sum(threadIdx.x < gridDim.x ? sums[threadIdx.x] : 0) / n;
    for (int64_t i = blockIdx.x * threads + threadIdx.x; i < n; i += gridDim.x * threads)
        y[i] = T(double(x[i]) - mean);
}

} // namespace

size_t workspace_bytes(int n) { return blocks_for(n) * sizeof(double); }

template <class T> cudaError_t center(const T *x, T *y, int n, void *work, cudaStream_t stream) {
    double *sums = static_cast<double *>(work);
    add_up<<<blocks_for(n), threads, 0, stream>>>(x, n, sums);
    subtract<<<blocks_for(n), threads, 0, stream>>>(x, y, n, sums);
    return cudaGetLastError();
}

template cudaError_t center(const float *, float *, int, void *, cudaStream_t);
template cudaError_t center(const double *, double *, int, void *, cudaStream_t);
template cudaError_t center(const __half *, __half *, int, void *, cudaStream_t);

} // namespace stats
