// Kernels that make a missing wait between streams show.
#include <cuda_bf16.h>
#include <pyffiops.hpp>

using pfo::Array, pfo::Context;
template <class T> using In = Array<const T>;

static __device__ void delay(int64_t milliseconds) {
    for (int64_t i = 0; i < milliseconds * 10; ++i) __nanosleep(100000);
}

template <class T>
static __global__ void reverse_kernel(In<T> x, Array<T> y, int64_t milliseconds) {
    delay(milliseconds);
    for (int64_t i = threadIdx.x; i < x.size(); i += blockDim.x) y[i] = x[x.size() - 1 - i];
}

PFO_OP(reverse, "(x: T[*S], delay: int = 0) -> (y: T[*S])");
template <class T> static void reverse(Context context, In<T> x, int64_t delay, Array<T> y) {
    reverse_kernel<<<1, 256, 0, context.stream()>>>(x, y, delay);
}
PFO_KERNELS(reverse, cuda, reverse<uint8_t>, reverse<int16_t>, reverse<__nv_bfloat16>,
            reverse<float>, reverse<double>, reverse<float2>, reverse<double2>);

static __global__ void add_kernel(In<float> x, In<float> y, Array<float> z, int64_t milliseconds) {
    delay(milliseconds);
    for (int64_t i = threadIdx.x; i < x.size(); i += blockDim.x) z[i] = x[i] + y[i];
}

PFO_OP(add, "(x: float32[*S], y: float32[*S], delay: int = 0) -> (z: float32[*S])");
static void add(Context context, In<float> x, In<float> y, int64_t delay, Array<float> z) {
    add_kernel<<<1, 256, 0, context.stream()>>>(x, y, z, delay);
}
PFO_KERNELS(add, cuda, add);

static __global__ void fill_kernel(Array<float> x, float value, int64_t milliseconds) {
    delay(milliseconds);
    for (int64_t i = threadIdx.x; i < x.size(); i += blockDim.x) x[i] = value;
}

PFO_OP(fill_, "(x: Mut[float32[...]], value: float, delay: int = 0)");
static void fill(Context context, Array<float> x, double value, int64_t delay) {
    fill_kernel<<<1, 256, 0, context.stream()>>>(x, static_cast<float>(value), delay);
}
PFO_KERNELS(fill_, cuda, fill);

PFO_OP(empty, "(size: int) -> (x: uint8[size])");
static void empty(int64_t, Array<uint8_t>) {}
PFO_KERNELS(empty, cuda, empty);

PFO_OP(scratch_copy, "(x: float32[N], extra: int = 0) -> (y: float32[N])");
static void scratch_copy(Context context, In<float> x, int64_t extra, Array<float> y) {
    size_t bytes = x.size() * sizeof(float);
    void *work = context.scratch(bytes + extra);
    cudaMemcpyAsync(work, x.data(), bytes, cudaMemcpyDeviceToDevice, context.stream());
    cudaMemcpyAsync(y.data(), work, bytes, cudaMemcpyDeviceToDevice, context.stream());
}
PFO_KERNELS(scratch_copy, cuda, scratch_copy);

PFO_OP(empty_launch, "(x: Mut[float32[...]])");
static void empty_launch(Context context, Array<float> x) {
    fill_kernel<<<0, 256, 0, context.stream()>>>(x, 0, 0);
}
PFO_KERNELS(empty_launch, cuda, empty_launch);

// Adds the host's values to every row of a column-major matrix, and the seed to its first element.
PFO_OP(shift, "(x: Fortran[float32[M, N]], by: Host[float32[N]], *, seed: Seed) -> (y: "
              "Zeros[Fortran[float32[M, N]]], total: Host[float32[()]])");
static __global__ void add_column(const float *x, float by, const int64_t *seed, float *y) {
    y[threadIdx.x] += x[threadIdx.x] + by + (seed && threadIdx.x == 0 ? *seed % 1000 : 0);
}
static void shift(pfo::Context context, pfo::Array<const float> x, pfo::Array<const float> by,
                  pfo::Array<const int64_t> seed, pfo::Array<float> y, pfo::Array<float> total) {
    total[0] = 0;
    for (int64_t j = 0, rows = x.dim(0); j < by.size(); total[0] += by[j++])
        add_column<<<1, unsigned(rows), 0, context.stream()>>>(
            &x[j * rows], by[j], j ? nullptr : seed.data(), &y[j * rows]);
}
PFO_KERNELS(shift, cuda, shift);

struct Kept {
    float *data;
    int64_t count;
    ~Kept() { cudaFreeAsync(data, cudaStreamPerThread); }
};
PFO_CLASS(Kept);

PFO_OP(keep, "(x: float32[N]) -> (kept: Kept)");
static void keep(pfo::Context context, pfo::Array<const float> x, pfo::New<Kept> made) {
    Kept &kept = made.emplace(nullptr, x.size());
    cudaMallocAsync(&kept.data, 4 * x.size(), context.stream());
    cudaMemcpyAsync(kept.data, x.data(), 4 * x.size(), cudaMemcpyDeviceToDevice, context.stream());
}
PFO_KERNELS(keep, cuda, keep);

PFO_OP(fetch, "(kept: Kept) -> (x: Dynamic[float32[K]])");
static void fetch(pfo::Context context, const Kept &kept, pfo::Dynamic<float> x) {
    cudaMemcpyAsync(x.allocate({kept.count}).data(), kept.data, 4 * kept.count,
                    cudaMemcpyDeviceToDevice, context.stream());
}
PFO_KERNELS(fetch, cuda, fetch);
