// Ops that declare their derivatives in each way, and ops that lack some.
#include <cmath>
#include <complex>
#include <pyffiops.hpp>

PFO_PLUGIN(derived, "1.0");

using In = pfo::Array<const double>;
using Out = pfo::Array<double>;
using Index = pfo::Array<const int32_t>;
using Complex = std::complex<double>;

#define V "float64[N]"
#define ALL "float64[*broadcast(A, B)]"
#define EACH(array) for (int64_t i = 0; i < array.size(); i++)
#define OP(name, signature, ...)                                                                   \
    PFO_OP(name, signature);                                                                       \
    static void name __VA_ARGS__;                                                                  \
    PFO_KERNELS(name, cpu, name)
#define EACH_OP(name, signature, ...)                                                              \
    PFO_OP(name, signature);                                                                       \
    static void name __VA_ARGS__;                                                                  \
    PFO_ELEMENTWISE(name, cpu, name)

// clang-format off

// Linear ops, which are their own tangent ops and each other's gradient ops.
OP(gather, "(src: " V ", index: int32[M]) -> (y: float64[M])",
   (In src, Index index, Out y) { EACH(y) y[i] = src[index[i]]; });
OP(scatter, "(src: float64[M], index: int32[M], target: Shape[" V "]) -> (result: Zeros[" V "])",
   (In src, Index index, pfo::Shape<double>, Out result) { EACH(src) result[index[i]] += src[i]; });
PFO_GRAD(gather, scatter, "src=d_y, target=src, d_src=result");
PFO_GRAD(scatter, gather, "src=d_result, d_src=y");
PFO_JVP(gather, gather, "src=t_src, t_y=y");
PFO_JVP(scatter, scatter, "src=t_src, t_result=result");

OP(total, "(x: " V ") -> (y: Zeros[float64[()]])", (In x, Out y) { EACH(x) y[0] += x[i]; });
OP(total_1, "(d_y: float64[()], x: Shape[" V "]) -> (d_x: " V ")",
   (In d_y, pfo::Shape<double>, Out d_x) { EACH(d_x) d_x[i] = d_y[0]; });
PFO_GRAD(total, total_1);

OP(scaled, "(xs: list[float64[*S]], *, by: float = 3.0) -> (ys: list[float64[*S]])",
   (pfo::List<In> xs, double by, pfo::List<Out> ys) {
       for (int64_t k = 0; k < xs.size(); k++) EACH(xs[k]) ys[k][i] = by * xs[k][i];
   });
PFO_GRAD(scaled, scaled, "xs=d_ys, d_xs=ys");
PFO_JVP(scaled, scaled, "xs=t_xs, t_ys=ys");

// Not linear, and mixes its elements: y[i] = a[i] * b[-1 - i]. It has every derivative.
OP(cross, "(a: " V ", b: " V ") -> (y: " V ")",
   (In a, In b, Out y) { EACH(y) y[i] = a[i] * b[y.size() - 1 - i]; });
OP(cross_1, "(d_y: " V ", a: " V ", b: " V ") -> (d_a: " V " | None, d_b: " V ")",
   (In d_y, In a, In b, std::optional<Out> d_a, Out d_b) {
       EACH(a) {
           if (d_a) (*d_a)[i] = d_y[i] * b[a.size() - 1 - i];
           d_b[a.size() - 1 - i] = d_y[i] * a[i];
       }
   });
OP(cross_2, "(d_d_a: " V ", d_d_b: " V ", d_y: " V ", a: " V ", b: " V ") -> "
            "(d_d_y: " V ", d_a: " V ", d_b: " V ")",
   (In u, In v, In d_y, In a, In b, Out d_d_y, Out d_a, Out d_b) {
       EACH(a) {
           int64_t j = a.size() - 1 - i;
           d_d_y[i] = u[i] * b[j] + v[j] * a[i], d_a[i] = v[j] * d_y[i], d_b[j] = u[i] * d_y[i];
       }
   });
OP(cross_1_t, "(t_d_y: " V ", t_a: " V ", t_b: " V ", d_y: " V ", a: " V ", b: " V ") -> "
              "(t_d_a: " V ", t_d_b: " V ")",
   (In w, In u, In v, In d_y, In a, In b, Out t_d_a, Out t_d_b) {
       EACH(a) {
           int64_t j = a.size() - 1 - i;
           t_d_a[i] = w[i] * b[j] + d_y[i] * v[j], t_d_b[j] = w[i] * a[i] + d_y[i] * u[i];
       }
   });
OP(cross_t, "(u: " V ", v: " V ", a: " V ", b: " V ") -> (w: " V ")",
   (In u, In v, In a, In b, Out w) {
       EACH(w) w[i] = u[i] * b[w.size() - 1 - i] + a[i] * v[w.size() - 1 - i];
   });
OP(cross_t_1, "(d_w: " V ", u: " V ", v: " V ", a: " V ", b: " V ") -> "
              "(d_u: " V ", d_v: " V ", d_a: " V ", d_b: " V ")",
   (In d, In u, In v, In a, In b, Out d_u, Out d_v, Out d_a, Out d_b) {
       EACH(d) {
           int64_t j = d.size() - 1 - i;
           d_u[i] = d[i] * b[j], d_v[j] = d[i] * a[i], d_a[i] = d[i] * v[j], d_b[j] = d[i] * u[i];
       }
   });
OP(cross_t_t, "(t_u: " V ", t_v: " V ", t_a: " V ", t_b: " V ", u: " V ", v: " V ", a: " V
              ", b: " V ") -> (t_w: " V ")",
   (In t_u, In t_v, In t_a, In t_b, In u, In v, In a, In b, Out t_w) {
       EACH(a) {
           int64_t j = a.size() - 1 - i;
           t_w[i] = t_u[i] * b[j] + u[i] * t_b[j] + t_a[i] * v[j] + a[i] * t_v[j];
       }
   });
PFO_GRAD(cross, cross_1);
PFO_GRAD(cross_1, cross_2);
PFO_JVP(cross_1, cross_1_t);
PFO_JVP(cross, cross_t, "u=t_a, v=t_b, t_y=w");
PFO_GRAD(cross_t, cross_t_1);
PFO_JVP(cross_t, cross_t_t);

// Elementwise ops, whose forward mode comes from their gradients.
EACH_OP(polar, "(r: float64[*A], angle: float64[*B]) -> (x: " ALL ", y: " ALL ")",
        (double r, double angle, double &x, double &y) { x = r * cos(angle), y = r * sin(angle); });
EACH_OP(polar_1, "(d_x: float64[*S], d_y: float64[*S], r: float64[*A], angle: float64[*B]) -> "
                 "(d_r: float64[*S], d_angle: float64[*S]) where S == broadcast(A, B)",
        (double d_x, double d_y, double r, double angle, double &d_r, double &d_angle) {
            d_r = d_x * cos(angle) + d_y * sin(angle);
            d_angle = r * (d_y * cos(angle) - d_x * sin(angle));
        });
PFO_GRAD(polar, polar_1);

EACH_OP(times, "(a: float64[*A], b: float64[*B]) -> (y: " ALL ")",
        (double a, double b, double &y) { y = a * b; });
EACH_OP(grow, "(x: float64[*S]) -> (y: float64[*S])", (double x, double &y) { y = exp(x); });
EACH_OP(times_1, "(d_y: " ALL ", a: float64[*A], b: float64[*B]) -> (d_a: " ALL ", d_b: " ALL ")",
        (double d_y, double a, double b, double &d_a, double &d_b) { d_a = d_y * b, d_b = d_y * a; });
PFO_GRAD(times, times_1);
PFO_GRAD(grow, times, "a=d_y, b=y, d_x=y");

// Its gradient op is not elementwise, and sums over what was broadcast.
EACH_OP(weigh, "(a: float64[*A], b: float64[*B]) -> (y: " ALL ")",
        (double a, double b, double &y) { y = a * b; });
OP(weigh_1, "(d_y: float64[*S], a: float64[*S], b: float64[*B]) -> "
            "(d_a: float64[*S], d_b: Zeros[float64[*B]])",
   (In d_y, In a, In b, Out d_a, Out d_b) {
       EACH(a) d_a[i] = d_y[i] * b[i % b.size()], d_b[i % b.size()] += d_y[i] * a[i];
   });
PFO_GRAD(weigh, weigh_1);

EACH_OP(twist, "(z: complex128[*S], x: float64[*S]) -> (w: complex128[*S], power: float64[*S])",
        (Complex z, double x, Complex &w, double &power) {
            w = z * z + x * conj(z), power = norm(z);
        });
EACH_OP(twist_1, "(d_w: complex128[*S], d_power: float64[*S], z: complex128[*S], x: float64[*S]) "
                 "-> (d_z: complex128[*S], d_x: float64[*S])",
        (Complex d_w, double d_power, Complex z, double x, Complex &d_z, double &d_x) {
            d_z = 2.0 * conj(z) * d_w + x * conj(d_w) + 2.0 * z * d_power, d_x = real(z * d_w);
        });
PFO_GRAD(twist, twist_1);

// Each of these is x**2, and lacks some derivative.
#define SQUARE(name)                                                                               \
    OP(name, "(x: " V ") -> (y: " V ")", (In x, Out y) { EACH(x) y[i] = x[i] * x[i]; })
#define TWICE(name, seed, x, result)                                                               \
    OP(name, "(" seed ": " V ", " x ": " V ") -> (" result ": " V ")",                             \
       (In a, In b, Out y) { EACH(a) y[i] = 2 * a[i] * b[i]; })
TWICE(square_1, "d_y", "x", "d_x");
TWICE(square_t, "t_x", "x", "t_y");
SQUARE(only_reverse);
PFO_GRAD(only_reverse, square_1);
SQUARE(only_forward);
PFO_JVP(only_forward, square_t);
SQUARE(first_order);
PFO_GRAD(first_order, square_1);
PFO_JVP(first_order, square_t);

// The derivatives of this op can be differentiated for their seeds, but not for x.
TWICE(partial_1, "seed", "x", "result");
PFO_GRAD(partial_1, partial_1, "seed=d_result, d_seed=result");
PFO_JVP(partial_1, partial_1, "seed=t_seed, t_result=result");
SQUARE(partial);
PFO_GRAD(partial, partial_1, "seed=d_y, d_x=result");
PFO_JVP(partial, partial_1, "seed=t_x, t_y=result");

// Their derivatives read x through `copy`, which passes for a constant.
#define KEEPING(name)                                                                              \
    OP(name, "(x: " V ") -> (y: " V ", copy: " V ")",                                              \
       (In x, Out y, Out copy) { EACH(x) y[i] = x[i] * x[i], copy[i] = x[i]; })
KEEPING(hidden);
PFO_GRAD(hidden, square_1, "x=copy");
PFO_JVP(hidden, square_t, "x=copy");
EACH_OP(doubled, "(a: float64[*S], b: float64[*S]) -> (y: float64[*S])",
        (double a, double b, double &y) { y = 2 * a * b; });
EACH_OP(doubled_1, "(d_y: float64[*S], a: float64[*S], b: float64[*S]) -> "
                   "(d_a: float64[*S], d_b: float64[*S])",
        (double d, double a, double b, double &d_a, double &d_b) { d_a = 2 * d * b, d_b = 2 * d * a; });
PFO_GRAD(doubled, doubled_1);
KEEPING(lossy);
PFO_GRAD(lossy, doubled, "a=d_y, b=copy, d_x=y");
PFO_JVP(lossy, doubled, "a=t_x, b=copy, t_y=y");
EACH_OP(hidden_each, "(x: float64[*S]) -> (y: float64[*S], copy: float64[*S])",
        (double x, double &y, double &copy) { y = x * x, copy = x; });
PFO_GRAD(hidden_each, doubled, "a=d_y, b=copy, d_x=y");

// x * w, with w a constant, and a state that is one or is not.
#define STEP(name, state)                                                                          \
    OP(name, "(x: " V ", w: NoGrad[" V "], state: " state ") -> (y: " V ")",                       \
       (In x, In w, Out sum, Out y) { EACH(x) y[i] = x[i] * w[i], sum[i] += x[i]; });              \
    PFO_GRAD(name, times, "a=d_y, b=w, d_x=y");                                                    \
    PFO_JVP(name, times, "a=t_x, b=w, t_y=y")
STEP(observe, "NoGrad[Mut[" V "]]");
STEP(step, "Mut[" V "]");

// Its derivatives have the wrong length.
OP(one_more, "(x: " V ") -> (y: Zeros[float64[N + 1]])", (In, Out) {});
SQUARE(misfit);
PFO_GRAD(misfit, one_more, "x=d_y, d_x=y");
PFO_JVP(misfit, one_more, "x=t_x, t_y=y");
