// The GPU's kernels for views.cpp, with a thread for each element of the output.
#include <pyffiops.hpp>

using pfo::Array, pfo::Context;
using In = pfo::View<const float, 2>;
using Out = pfo::View<float, 2>;
using Row = pfo::View<const float, 1>;

#define ELEMENT(columns)                                                                           \
    int64_t i = blockIdx.y, j = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;                    \
    if (j >= (columns)) return
#define LAUNCH(kernel, y)                                                                          \
    kernel<<<dim3(unsigned(y.dim(1) + 255) / 256, unsigned(y.dim(0))), 256, 0, context.stream()>>>
#define BOTH(name)                                                                                 \
    PFO_KERNELS(name##_view, cuda, name##_view);                                                   \
    PFO_KERNELS(name##_raw, cuda, name##_raw)

static __global__ void bias_on_views(In x, Row b, Out y) {
    ELEMENT(y.dim(1));
    y(i, j) = x(i, j) + b(j);
}
static __global__ void bias_on_pointers(const float *x, const float *b, float *y, int64_t n) {
    ELEMENT(n);
    y[i * n + j] = x[i * n + j] + b[j];
}
static void bias_view(Context context, In x, Row b, Out y) { LAUNCH(bias_on_views, y)(x, b, y); }
static void bias_raw(Context context, Array<const float> x, Array<const float> b, Array<float> y) {
    LAUNCH(bias_on_pointers, y)(x.data(), b.data(), y.data(), y.dim(1));
}
BOTH(bias);

static __global__ void stencil_on_views(In x, Out y) {
    ELEMENT(y.dim(1));
    y[i][j] = x[i][j + 1] + x[i + 1][j] + x[i + 1][j + 2] + x[i + 2][j + 1];
}
static __global__ void stencil_on_pointers(const float *x, float *y, int64_t n, int64_t w) {
    ELEMENT(n);
    y[i * n + j] =
        x[i * w + j + 1] + x[(i + 1) * w + j] + x[(i + 1) * w + j + 2] + x[(i + 2) * w + j + 1];
}
static void stencil_view(Context context, In x, Out y) { LAUNCH(stencil_on_views, y)(x, y); }
static void stencil_raw(Context context, Array<const float> x, Array<float> y) {
    LAUNCH(stencil_on_pointers, y)(x.data(), y.data(), y.dim(1), x.dim(1));
}
BOTH(stencil);

static __global__ void matmul_on_views(In a, In b, Out c) {
    ELEMENT(c.dim(1));
    float sum = 0;
    for (int64_t k = 0; k < a.dim(1); ++k) sum += a(i, k) * b(k, j);
    c(i, j) = sum;
}
static __global__ void matmul_on_pointers(const float *a, const float *b, float *c, int64_t n,
                                          int64_t depth) {
    ELEMENT(n);
    float sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += a[i * depth + k] * b[k * n + j];
    c[i * n + j] = sum;
}
static void matmul_view(Context context, In a, In b, Out c) { LAUNCH(matmul_on_views, c)(a, b, c); }
static void matmul_raw(Context context, Array<const float> a, Array<const float> b,
                       Array<float> c) {
    LAUNCH(matmul_on_pointers, c)(a.data(), b.data(), c.data(), c.dim(1), a.dim(1));
}
BOTH(matmul);
