// Ops that may be split between devices or chunks, and ops that look as if they might.
#include <cmath>
#include <pyffiops.hpp>
#include <variant>

using In = pfo::Array<const double>;
using Out = pfo::Array<double>;

// Elementwise

PFO_OP(times, "(a: T[*A], b: T[*B]) -> (y: T[*broadcast(A, B)])");
template <class T> static T times(T a, T b) { return a * b; }
PFO_ELEMENTWISE(times, cpu, times<float>, times<double>, times<int64_t>);

PFO_OP(times_backward, "(d_y: T[*S], a: T[*A], b: T[*B]) -> "
                       "(d_a: T[*broadcast(S, A, B)], d_b: T[*broadcast(S, A, B)])");
template <class T> static void times_backward(T d_y, T a, T b, T &d_a, T &d_b) {
    d_a = d_y * b, d_b = d_y * a;
}
PFO_ELEMENTWISE(times_backward, cpu, times_backward<float>, times_backward<double>);
PFO_GRAD(times, times_backward);

PFO_OP(times_second,
       "(d_d_a: T[*S], d_d_b: T[*S], d_y: T[*Y], a: T[*A], b: T[*B]) -> (d_d_y: T[*broadcast(S, Y, "
       "A, B)], d_a: T[*broadcast(S, Y, A, B)], d_b: T[*broadcast(S, Y, A, B)])");
static void times_second(double d_d_a, double d_d_b, double d_y, double a, double b, double &d_d_y,
                         double &d_a, double &d_b) {
    d_d_y = d_d_a * b + d_d_b * a, d_a = d_d_b * d_y, d_b = d_d_a * d_y;
}
PFO_ELEMENTWISE(times_second, cpu, times_second);
PFO_GRAD(times_backward, times_second);

// It has the name of a ufunc, and does something else.
PFO_OP(add, "(a: T[*A], b: T[*B], factor: float = 10) -> (y: T[*broadcast(A, B)])");
template <class T> static T add(T a, T b, T factor) { return a + factor * b; }
PFO_ELEMENTWISE(add, cpu, add<float>, add<double>);

PFO_OP(parts, "(x: float64[*S]) -> (whole: int64[*S], rest: float64[*S] | None)");
static void parts(double x, int64_t &whole, double &rest) {
    whole = x == x ? int64_t(x) : 0, rest = x - double(whole);
}
PFO_ELEMENTWISE(parts, cpu, parts);

PFO_OP(scale_, "(x: Mut[float64[*S]], by: float64[*B]) where S == broadcast(S, B)");
static void scale_(double &x, double by) { x *= by; }
PFO_ELEMENTWISE(scale_, cpu, scale_);

PFO_OP(negate_many, "(x: float64[*S]) -> (y: float64[*S]) where prod(S) >= 24");
static double negate(double x) { return -x; }
PFO_ELEMENTWISE(negate_many, cpu, negate);

struct Factor {
    double value;
};
PFO_CLASS(Factor);
PFO_OP(factor, "(value: float) -> (made: Factor)");
static void factor(double value, pfo::New<Factor> made) { made.emplace(value); }
PFO_KERNELS(factor, cpu, factor);
PFO_OP(change, "(factor: Mut[Factor], value: float)");
static void change(Factor &factor, double value) { factor.value = value; }
PFO_KERNELS(change, cpu, change);
PFO_OP(apply, "(factor: Factor, x: float64[*S]) -> (y: float64[*S])");
static double apply(const Factor &factor, double x) { return factor.value * x; }
PFO_ELEMENTWISE(apply, cpu, apply);

// Batched

PFO_OP(dense, "(x: float64[*B, K], w: float64[N, K], bias: float64[N] | None = None) -> "
              "(y: float64[*B, N])");
static void dense(In x, In w, std::optional<In> bias, Out y) {
    int64_t N = w.dim(0), K = w.dim(1);
    for (int64_t i = 0; i < y.size(); ++i) {
        double sum = bias ? (*bias)[i % N] : 0;
        for (int64_t k = 0; k < K; ++k) sum += x[i / N * K + k] * w[i % N * K + k];
        y[i] = std::tanh(sum);
    }
}
PFO_KERNELS(dense, cpu, dense);
PFO_BATCHED(dense, B);

PFO_OP(dense_backward,
       "(d_y: float64[*B, N], y: float64[*B, N], x: float64[*B, K], w: float64[N, K]) -> (d_x: "
       "Zeros[float64[*B, K]] | None, d_w: Zeros[float64[N, K]], d_bias: Zeros[float64[N]])");
static void dense_backward(In d_y, In y, In x, In w, std::optional<Out> d_x, Out d_w, Out d_bias) {
    int64_t N = w.dim(0), K = w.dim(1);
    for (int64_t i = 0; i < y.size(); ++i) {
        double d = d_y[i] * (1 - y[i] * y[i]);
        d_bias[i % N] += d;
        for (int64_t k = 0; k < K; ++k) {
            if (d_x) (*d_x)[i / N * K + k] += d * w[i % N * K + k];
            d_w[i % N * K + k] += d * x[i / N * K + k];
        }
    }
}
PFO_KERNELS(dense_backward, cpu, dense_backward);
PFO_GRAD(dense, dense_backward);

// The batch comes last, and has outputs of two ranks.
PFO_OP(running, "(x: float64[K, *B]) -> (sums: float64[K, *B], total: float64[*B])");
static void running(In x, Out sums, Out total) {
    int64_t n = total.size();
    for (int64_t i = 0; i < n; ++i) total[i] = 0;
    for (int64_t i = 0; i < x.size(); ++i) sums[i] = total[i % n] += x[i];
}
PFO_KERNELS(running, cpu, running);
PFO_BATCHED(running, B);

PFO_OP(flip, "(x: Fortran[float64[*B, K]]) -> (y: Fortran[float64[*B, K]])");
static void flip(In x, Out y) {
    int64_t K = x.dim(x.ndim() - 1), n = K ? x.size() / K : 0;
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[(K - 1 - i / n) * n + i % n];
}
PFO_KERNELS(flip, cpu, flip);
PFO_BATCHED(flip, B);

// One axis is the batch, and both kernels ask for its size by name.
PFO_OP(shift, "(x: float64[K, N], by: float64[K]) -> (y: float64[K, N])");
static int shift(const PfoCall *call) {
    const double *x = (double *)pfo_data(call, 0), *by = (double *)pfo_data(call, 1);
    for (int64_t n = pfo_axis(call, "N"), i = 0; i < pfo_size(call, 0); ++i)
        ((double *)pfo_data(call, 2))[i] = x[i] + by[i / n];
    return PFO_OK;
}
PFO_KERNEL(shift, cpu, "", shift);
PFO_BATCH_AXIS(shift, N);

PFO_OP(shift_backward, "(d_y: float64[K, M], x: Shape[float64[K, M]]) -> "
                       "(d_x: float64[K, M], d_by: Zeros[float64[K]])");
static int shift_backward(const PfoCall *call) {
    const double *d_y = (double *)pfo_data(call, 0);
    double *d_x = (double *)pfo_data(call, 2), *d_by = (double *)pfo_data(call, 3);
    for (int64_t n = pfo_axis(call, "M"), i = 0; i < pfo_size(call, 1); ++i)
        d_by[i / n] += d_x[i] = d_y[i];
    return PFO_OK;
}
PFO_KERNEL(shift_backward, cpu, "", shift_backward);
PFO_GRAD(shift, shift_backward);

PFO_OP(pick, "(plus: float64[*B] | None, minus: float64[*B] | None, by: float | float64[*B]) -> "
             "(y: float64[*B] | None)");
static void pick(std::optional<In> plus, std::optional<In> minus, std::variant<double, In> by,
                 std::optional<Out> y) {
    for (int64_t i = 0; y && i < y->size(); ++i)
        (*y)[i] = ((plus ? (*plus)[i] : 0) - (minus ? (*minus)[i] : 0)) *
                  (by.index() ? std::get<1>(by)[i] : std::get<0>(by));
}
PFO_KERNELS(pick, cpu, pick);
PFO_BATCHED(pick, B);

// Every item writes `count`, so the items cannot be split.
PFO_OP(counted, "(x: float64[*B], count: Mut[NoGrad[float64[1]]]) -> (y: float64[*B])");
static void counted(In x, Out count, Out y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i], count[0] += 1;
}
PFO_KERNELS(counted, cpu, counted);
PFO_BATCHED(counted, B);

// An axis of its output depends on the size of the batch.
PFO_OP(tiled, "(x: float64[*B]) -> (y: float64[*B, _])");
static int tiled_shape(const PfoCall *call) { return pfo_set_dim(call, 1, -1, pfo_size(call, 0)); }
static void tiled(In x, Out y) {
    for (int64_t i = 0; i < y.size(); ++i) y[i] = x[i / x.size()];
}
PFO_SHAPE(tiled, tiled_shape);
PFO_KERNELS(tiled, cpu, tiled);
PFO_BATCHED(tiled, B);

PFO_OP(dropout, "(x: float64[*B], *, seed: Seed) -> (y: float64[*B])");
static void dropout(In x, pfo::Array<const int64_t> seed, Out y) {
    uint64_t state = uint64_t(seed[0]);
    for (int64_t i = 0; i < x.size(); ++i) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        y[i] = x[i] * double(state >> 11) / 9007199254740992.0;
    }
}
PFO_KERNELS(dropout, cpu, dropout);
PFO_BATCHED(dropout, B);

PFO_OP(noisy, "(x: float64[*B]) -> (y: float64[*B])");
static void noisy(In x, Out y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] + std::rand();
}
PFO_KERNELS(noisy, cpu, noisy);
PFO_BATCHED(noisy, B);
PFO_RANDOM(noisy);

// Neither

PFO_OP(center, "(x: float64[*B]) -> (y: float64[*B])");
static void center(In x, Out y) {
    double sum = 0;
    for (int64_t i = 0; i < x.size(); ++i) sum += x[i];
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] - sum / double(x.size());
}
PFO_KERNELS(center, cpu, center);
PFO_OP(center_backward, "(d_y: float64[*B]) -> (d_x: float64[*B])");
PFO_KERNELS(center_backward, cpu, center);
PFO_GRAD(center, center_backward);

// Its items are independent, but those of its made-up gradient are not.
PFO_OP(balance, "(x: float64[*B]) -> (y: float64[*B])");
static void balance(In x, Out y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i];
}
PFO_KERNELS(balance, cpu, balance);
PFO_BATCHED(balance, B);
PFO_GRAD(balance, center_backward);
PFO_STRAIGHT_THROUGH(balance);

PFO_OP(positive, "(x: float64[*B]) -> (found: Dynamic[float64[M]], count: int)");
static void positive(In x, pfo::Dynamic<double> found, int64_t &count) {
    for (int64_t i = 0; i < x.size(); ++i) count += x[i] > 0;
    Out into = found.allocate({count});
    for (int64_t i = 0, n = 0; i < x.size(); ++i)
        if (x[i] > 0) into[n++] = x[i];
}
PFO_KERNELS(positive, cpu, positive);

PFO_OP(doubled, "(xs: list[float64[*S]]) -> (ys: list[float64[*S]])");
static void doubled(pfo::List<In> xs, pfo::List<Out> ys) {
    for (int64_t item = 0; item < xs.size(); ++item)
        for (int64_t i = 0; i < xs[item].size(); ++i) ys[item][i] = 2 * xs[item][i];
}
PFO_KERNELS(doubled, cpu, doubled);
