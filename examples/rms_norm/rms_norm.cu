// RMS normalisation of each row, and its gradient. There is no host code: norms.py launches these.
#include <pyffiops/kernel.cuh>

// Gives every thread the sum over its block, whose size is a multiple of 32.
__device__ float block_sum(float value) {
    __shared__ float of_warps[32];
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    __syncthreads(); // an earlier sum may still be being read
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    float sum = 0;
    for (int warp = 0; warp < blockDim.x / 32; ++warp) sum += of_warps[warp];
    return sum;
}

// Copies a row into shared memory, so that it is read only once. Returns 1 over its RMS.
template <class T> __device__ float load_row(const T *x, float *row, int n, float eps) {
    float squares = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        row[i] = x[i];
        squares += row[i] * row[i];
    }
    return rsqrtf(block_sum(squares) / n + eps);
}

extern __shared__ float row[];

// One block for each row.
template <class T> __global__ void forward(const T *x, const T *weight, float eps, T *y, int n) {
    int64_t start = int64_t{blockIdx.x} * n;
    float scale = load_row(x + start, row, n, eps);
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[start + i] = row[i] * scale * weight[i];
}

template <class T>
__global__ void backward_rows(const T *x, const T *weight, float eps, const T *d_y, T *d_x,
                              float *scales, int n) {
    int64_t start = int64_t{blockIdx.x} * n;
    float scale = load_row(x + start, row, n, eps), along_x = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x)
        along_x += row[i] * weight[i] * d_y[start + i];
    along_x = block_sum(along_x) * scale * scale / n;
    for (int i = threadIdx.x; i < n; i += blockDim.x)
        d_x[start + i] = scale * (weight[i] * d_y[start + i] - row[i] * along_x);
    if (threadIdx.x == 0) scales[blockIdx.x] = scale;
}

// A block of 32 by 32 threads adds up 32 columns, in a fixed order.
template <class T>
__global__ void backward_columns(const T *x, const T *d_y, const float *scales, T *d_weight,
                                 int64_t rows, int n) {
    __shared__ float parts[32][33];
    int column = blockIdx.x * 32 + threadIdx.x;
    float sum = 0;
    for (int64_t i = threadIdx.y; i < rows && column < n; i += 32)
        sum += scales[i] * x[i * n + column] * d_y[i * n + column];
    parts[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y > 0 || column >= n) return;
    for (int part = 1; part < 32; ++part) sum += parts[part][threadIdx.x];
    d_weight[column] = sum;
}
