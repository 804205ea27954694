// Each loop twice: on pfo::View, and on raw pointers as one would write it by hand.
#include <pyffiops.hpp>

using pfo::Array;
using In = pfo::View<const float, 2>;
using Out = pfo::View<float, 2>;
using Row = pfo::View<const float, 1>;

#define BOTH(name, signature)                                                                      \
    PFO_OP(name##_view, signature);                                                                \
    PFO_OP(name##_raw, signature);                                                                 \
    PFO_KERNELS(name##_view, cpu, name##_view);                                                    \
    PFO_KERNELS(name##_raw, cpu, name##_raw)

static void bias_view(In x, Row b, Out y) {
    for (int64_t i = 0; i < x.dim(0); ++i)
        for (int64_t j = 0; j < x.dim(1); ++j) y(i, j) = x(i, j) + b(j);
}
static void bias_raw(Array<const float> xs, Array<const float> bs, Array<float> ys) {
    const float *x = xs.data(), *b = bs.data();
    float *y = ys.data();
    for (int64_t i = 0, m = xs.dim(0), n = xs.dim(1); i < m; ++i)
        for (int64_t j = 0; j < n; ++j) y[i * n + j] = x[i * n + j] + b[j];
}
BOTH(bias, "(x: float32[M, N], b: float32[N]) -> (y: float32[M, N])");

// Integers may alias a view's own sizes, and a lambda's captures.
template <class T>
static void next_view(pfo::Context context, pfo::View<const T, 2> x, pfo::View<T, 2> y) {
    context.parallel_for(x.dim(0), 64, [=](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i)
            for (int64_t j = 0; j < x.dim(1); ++j) y(i, j) = x(i, j) + 1;
    });
}
template <class T> static void next_raw(pfo::Context context, Array<const T> xs, Array<T> ys) {
    context.parallel_for(xs.dim(0), 64, [=](int64_t begin, int64_t end) {
        const T *x = xs.data();
        T *y = ys.data();
        for (int64_t i = begin, n = xs.dim(1); i < end; ++i)
            for (int64_t j = 0; j < n; ++j) y[i * n + j] = x[i * n + j] + 1;
    });
}
PFO_OP(next_view, "(x: T[M, N]) -> (y: T[M, N])");
PFO_OP(next_raw, "(x: T[M, N]) -> (y: T[M, N])");
PFO_KERNELS(next_view, cpu, next_view<uint8_t>, next_view<int64_t>);
PFO_KERNELS(next_raw, cpu, next_raw<uint8_t>, next_raw<int64_t>);

static void stencil_view(In x, Out y) {
    for (int64_t i = 0; i < y.dim(0); ++i)
        for (int64_t j = 0; j < y.dim(1); ++j)
            y[i][j] = x[i][j + 1] + x[i + 1][j] + x[i + 1][j + 2] + x[i + 2][j + 1];
}
static void stencil_raw(Array<const float> xs, Array<float> ys) {
    const float *x = xs.data();
    float *y = ys.data();
    for (int64_t i = 0, m = ys.dim(0), n = ys.dim(1), w = xs.dim(1); i < m; ++i)
        for (int64_t j = 0; j < n; ++j)
            y[i * n + j] = x[i * w + j + 1] + x[(i + 1) * w + j] + x[(i + 1) * w + j + 2] +
                           x[(i + 2) * w + j + 1];
}
BOTH(stencil, "(x: float32[M, N]) -> (y: float32[M - 2, N - 2])");

static void matmul_view(In a, In b, Out c) {
    for (int64_t i = 0; i < c.dim(0); ++i)
        for (int64_t k = 0; k < a.dim(1); ++k) {
            float factor = a(i, k);
            for (int64_t j = 0; j < c.dim(1); ++j) c(i, j) += factor * b(k, j);
        }
}
static void matmul_raw(Array<const float> as, Array<const float> bs, Array<float> cs) {
    const float *a = as.data(), *b = bs.data();
    float *c = cs.data();
    for (int64_t i = 0, m = cs.dim(0), n = cs.dim(1), depth = as.dim(1); i < m; ++i)
        for (int64_t k = 0; k < depth; ++k) {
            float factor = a[i * depth + k];
            for (int64_t j = 0; j < n; ++j) c[i * n + j] += factor * b[k * n + j];
        }
}
BOTH(matmul, "(a: float32[M, K], b: float32[K, N]) -> (c: Zeros[float32[M, N]])");
