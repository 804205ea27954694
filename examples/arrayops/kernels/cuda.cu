// The CUDA back end: how to run a loop, and how to reach cuBLAS.
#include <pyffiops.hpp>

#include <algorithm>

#ifdef WITH_CUBLAS
#include <cublas_v2.h>
#include <map>
#include <mutex>
#endif

#define DEVICE cuda
#define ON_DEVICE __device__

template <class Body> static __global__ void loop(int64_t count, Body body) {
    int64_t step = int64_t(gridDim.x) * blockDim.x;
    for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += step) body(i);
}

template <class Body> static void for_each(pfo::Context context, int64_t count, Body body) {
    if (count == 0) return; // CUDA refuses an empty launch
    unsigned blocks = unsigned(std::min<int64_t>((count + 127) / 128, 1 << 20));
    loop<<<blocks, 128, 0, context.stream()>>>(count, body);
}

#ifdef WITH_CUBLAS
#define HAS_GEMM
static void require(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

template <class T>
static void gemm(pfo::Context context, int m, int n, int k, const T *a, const T *b, T *c) {
    static std::map<int, cublasHandle_t> handles; // one for each GPU, as they are slow to make
    static std::mutex mutex;                      // a handle has one stream at a time
    std::lock_guard<std::mutex> lock(mutex);
    cublasHandle_t &handle = handles[context.device_index()];
    if (!handle) require(cublasCreate(&handle));
    require(cublasSetStream(handle, context.stream()));
    // cuBLAS is column-major, and the transpose of a @ b is b.T @ a.T.
    const T one = 1, zero = 0;
    const cublasOperation_t plain = CUBLAS_OP_N;
    if constexpr (std::is_same_v<T, float>)
        require(cublasSgemm(handle, plain, plain, n, m, k, &one, b, n, a, k, &zero, c, n));
    else
        require(cublasDgemm(handle, plain, plain, n, m, k, &one, b, n, a, k, &zero, c, n));
}
#endif

#include "kernels.hpp"
