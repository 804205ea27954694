// Kernels that are right unless `error` says otherwise, with the roundings that real ones have.
#include <cmath>
#include <pyffiops.hpp>

using pfo::Accumulator, pfo::Array, pfo::View;

#define FLOATS(name)                                                                               \
    PFO_KERNELS(name, cpu, name<float>, name<double>, name<pfo::float16>, name<pfo::bfloat16>)

PFO_OP(scale, "(x: T[N], factor: float = 1.0, *, error: float = 0.0) -> (y: T[N])");
template <class T> static void scale(Array<const T> x, double factor, double error, Array<T> y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = T(x[i] * factor * (1 + error));
}
FLOATS(scale);

PFO_OP(matmul, "(a: T[M, K], b: T[K, N]) -> (c: T[M, N])");
template <class T> static void matmul(View<const T, 2> a, View<const T, 2> b, View<T, 2> c) {
    for (int64_t i = 0; i < c.dim(0); ++i)
        for (int64_t j = 0; j < c.dim(1); ++j) {
            Accumulator<T> sum = 0;
            for (int64_t k = 0; k < a.dim(1); ++k) sum += a(i, k) * b(k, j);
            c(i, j) = sum;
        }
}
FLOATS(matmul);

PFO_OP(softmax, "(x: T[N]) -> (y: T[N], total: float, largest: int)");
template <class T> static void softmax(Array<const T> x, Array<T> y, double &total, int64_t &at) {
    Accumulator<T> sum = 0;
    for (Accumulator<T> value : x) sum += std::exp(value);
    for (int64_t i = 0; i < x.size(); ++i) {
        y[i] = std::exp(Accumulator<T>(x[i])) / sum;
        at = x[i] > x[at] ? i : at;
    }
    total = sum;
}
FLOATS(softmax);

PFO_OP(versine, "(x: T[N]) -> (y: T[N])");
template <class T> static void versine(Array<const T> x, Array<T> y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = 1 - std::cos(Accumulator<T>(x[i]));
}
FLOATS(versine);

PFO_OP(narrow_sum, "(x: T[N]) -> (sum: T[()])");
template <class T> static void narrow_sum(Array<const T> x, Array<T> sum) {
    sum[0] = 0;
    for (T value : x) sum[0] = sum[0] + value;
}
PFO_KERNELS(narrow_sum, cpu, narrow_sum<float>, narrow_sum<pfo::float16>);

PFO_OP(log, "(x: float32[N]) -> (y: float32[N])");
static void logarithm(Array<const float> x, Array<float> y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = std::log(x[i]);
}
PFO_KERNELS(log, cpu, logarithm);

PFO_OP(subtract, "(y: Mut[int64[N]], x: int64[N])");
static void subtract(Array<int64_t> y, Array<const int64_t> x) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] -= x[i];
}
PFO_KERNELS(subtract, cpu, subtract);
