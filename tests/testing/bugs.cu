// Typical bugs on a GPU, one in each op. The line that is wrong ends with its op's name.
#include <pyffiops.hpp>

using In = pfo::Array<const float>;
using Out = pfo::Array<float>;

constexpr int BLOCK = 128;

#define EACH(i, count) for (int64_t i = threadIdx.x; i < (count); i += BLOCK)
#define OP(name, signature, ...)                                                                   \
    PFO_OP(name, signature);                                                                       \
    PFO_KERNELS(name, cuda, __VA_ARGS__)
#define UNARY(name, ...) OP(name, "(x: float32[N]) -> (y: float32[N])", __VA_ARGS__)

template <auto Kernel, class X = In, class Y = Out>
static void launch(pfo::Context context, X x, Y y) {
    Kernel<<<1, BLOCK, BLOCK, context.stream()>>>(x, y);
}

using InMatrix = pfo::View<const float, 2>;
using OutMatrix = pfo::View<float, 2>;
#define MATRIX(name)                                                                               \
    OP(name, "(x: float32[M, N]) -> (y: float32[N, M])", launch<name, InMatrix, OutMatrix>)

static __global__ void off_by_one(In x, Out y) {
    EACH(i, x.size()) y[i] = x[i + 1] - x[i]; // off_by_one
}
UNARY(off_by_one, launch<off_by_one>);

static __global__ void swapped_index(InMatrix x, OutMatrix y) {
    EACH(i, x.dim(0))
    for (int64_t j = 0; j < x.dim(1); ++j) y(i, j) = x(i, j); // swapped_index
}
MATRIX(swapped_index);

static __global__ void wrong_axis(InMatrix x, OutMatrix y) {
    EACH(i, x.dim(0))
    for (int64_t j = 0; j < x.dim(2); ++j) y(j, i) = x(i, j); // wrong_axis
}
MATRIX(wrong_axis);

static __global__ void through(In x, float *work, Out y) {
    EACH(i, x.size()) work[i] = x[i]; // small_scratch, use_after_free
    EACH(i, x.size()) y[i] = work[i];
}

static void small_scratch(pfo::Context context, In x, Out y) {
    float *work = static_cast<float *>(context.scratch(x.size()));
    through<<<1, BLOCK, 0, context.stream()>>>(x, work, y);
}
UNARY(small_scratch, small_scratch);

static void use_after_free(pfo::Context context, In x, Out y) {
    // It is so large that no later allocation takes the place of its end.
    float *work;
    cudaMalloc(&work, sizeof(float) << 26);
    cudaFree(work);
    through<<<1, BLOCK, 0, context.stream()>>>(x, work + (1 << 25), y);
}
UNARY(use_after_free, use_after_free);

static __global__ void no_bounds_test(In x, Out y) {
    for (int64_t start = 0; start < x.size(); start += BLOCK)
        y.data()[start + threadIdx.x] = 1; // no_bounds_test
}
UNARY(no_bounds_test, launch<no_bounds_test>);

static __global__ void missing_barrier(In x, Out y) {
    __shared__ float tile[BLOCK];
    tile[threadIdx.x] = threadIdx.x < x.size() ? x[threadIdx.x] : 0; // missing_barrier
    EACH(i, x.size()) y[i] = tile[BLOCK - 1 - threadIdx.x];
}
UNARY(missing_barrier, launch<missing_barrier>);

// The launch gives it a byte for each thread, and not a float.
static __global__ void small_shared(In x, Out y) {
    extern __shared__ float tile[];
    tile[threadIdx.x] = 1; // small_shared
    __syncthreads();
    EACH(i, x.size()) y[i] = x[i] * tile[0];
}
UNARY(small_shared, launch<small_shared>);

static __global__ void misaligned(In x, Out y) {
    EACH(i, x.size()) y[i] = x[i];
    if (threadIdx.x == 0 && x.size() > 2) {
        float2 pair = *reinterpret_cast<const float2 *>(x.data() + 1); // misaligned
        y[0] = pair.x + pair.y;
    }
}
UNARY(misaligned, launch<misaligned>);

static __global__ void one_block(In x, Out y) {
    if (threadIdx.x < x.size()) y[threadIdx.x] = x[threadIdx.x];
}
UNARY(one_block, launch<one_block>);

static __global__ void sound(In x, Out y) {
    __shared__ float first;
    if (threadIdx.x == 0 && x.size()) first = x[0];
    __syncthreads();
    EACH(i, x.size()) y[i] = x[i] - first;
}
UNARY(sound, launch<sound>);
