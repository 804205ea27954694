// Ops whose gradients or draws depend on state: Mut arrays, objects and seeds.
#include <pyffiops.hpp>

using pfo::Array, pfo::List;
using In = Array<const float>;
using Out = Array<float>;
#define EACH(array) for (int64_t i = 0; i < array.size(); ++i)

static void step(In x, In w, Out state, Out y) { EACH(x) y[i] = x[i] * w[i], state[i] += x[i]; }
static void product(In a, In b, Out y) { EACH(a) y[i] = a[i] * b[i]; }
PFO_OP(step_backward, "(w: float32[N], d_y: float32[N]) -> (d_x: float32[N])");
PFO_KERNELS(step_backward, cpu, product);

PFO_OP(step, "(x: float32[N], w: NoGrad[float32[N]], state: Mut[float32[N]]) -> (y: float32[N])");
PFO_KERNELS(step, cpu, step);
PFO_GRAD(step, step_backward);

PFO_OP(observe, "(x: float32[N], w: NoGrad[float32[N]], state: NoGrad[Mut[float32[N]]]) -> "
                "(y: float32[N])");
PFO_KERNELS(observe, cpu, step);
PFO_GRAD(observe, step_backward);

PFO_OP(step_all, "(x: float32[N], w: NoGrad[float32[N]], states: list[Mut[float32[N]]]) -> "
                 "(y: float32[N])");
static void step_all(In x, In w, List<Out> states, Out y) {
    for (int64_t k = 0; k < states.size(); ++k) step(x, w, states[k], y);
}
PFO_KERNELS(step_all, cpu, step_all);
PFO_GRAD(step_all, step_backward);

PFO_OP(recur, "(x: float32[N], w: Mut[float32[N]]) -> (y: float32[N])");
static void recur(In x, Out w, Out y) { EACH(x) y[i] = x[i] * w[i], w[i] += 1; }
PFO_KERNELS(recur, cpu, recur);
PFO_GRAD(recur, step_backward);

PFO_OP(cell,
       "(x: float32[N], w: NoGrad[float32[N]], state: Mut[float32[N]], training: bool = True) "
       "-> (y: float32[N])");
static void cell(In x, In w, Out state, bool training, Out y) {
    EACH(x) y[i] = x[i] * w[i] + state[i], state[i] += training * x[i];
}
PFO_KERNELS(cell, cpu, cell);
PFO_GRAD(cell, step_backward);

PFO_OP(add_, "(y: Mut[float32[N]], x: float32[N])");
static void add(Out y, In x) { EACH(x) y[i] += x[i]; }
PFO_KERNELS(add_, cpu, add);

PFO_OP(drain, "(xs: list[Mut[float32[1]]]) -> (old: list[float32[1]])");
static void drain(List<Out> xs, List<Out> old) {
    for (int64_t k = 0; k < xs.size(); ++k) old[k][0] = xs[k][0], xs[k][0] = 0;
}
PFO_KERNELS(drain, cpu, drain);

PFO_OP(weigh, "(x: float32[N], by: list[float]) -> (y: float32[N])");
PFO_OP(weigh_backward, "(d_y: float32[N], by: list[float]) -> (d_x: float32[N])");
static void weigh(In x, List<double> by, Out y) { EACH(x) y[i] = x[i] * float(by[i]); }
PFO_KERNELS(weigh, cpu, weigh);
PFO_KERNELS(weigh_backward, cpu, weigh);
PFO_GRAD(weigh, weigh_backward);

PFO_OP(total, "(x: float64[N]) -> (sum: float)");
static void total(Array<const double> x, double &sum) { EACH(x) sum += x[i]; }
PFO_KERNELS(total, cpu, total);

PFO_OP(plus, "(a: T[*A], b: T[*B]) -> (y: T[*broadcast(A, B)])");
template <class T> static T plus(T a, T b) { return T(a + b); }
PFO_ELEMENTWISE(plus, cpu, plus<int8_t>, plus<float>, plus<double>);

// The mask is the seed's low bits.
PFO_OP(drop, "(x: float32[N], *, seed: Seed) -> (y: float32[N])");
PFO_OP(drop_backward, "(d_y: float32[N], *, seed: Seed) -> (d_x: float32[N])");
static void drop(In x, Array<const int64_t> seed, Out y) {
    EACH(x) y[i] = x[i] * float(seed[0] >> i % 62 & 1);
}
PFO_KERNELS(drop, cpu, drop);
PFO_KERNELS(drop_backward, cpu, drop);
PFO_GRAD(drop, drop_backward);

struct Gain {
    float factor;
    int64_t passes;
};
PFO_CLASS(Gain, "A factor, and a count of the backward passes of `counted`.");
PFO_OP(gain, "(factor: float) -> (gain: Gain)");
static void gain(double factor, pfo::New<Gain> gain) { gain.emplace(Gain{float(factor), 0}); }
PFO_KERNELS(gain, cpu, gain);
PFO_OP(put, "(gain: Mut[Gain], factor: float) -> (passes: int)");
static void put(Gain &gain, double factor, int64_t &passes) {
    gain.factor = float(factor), passes = gain.passes;
}
PFO_KERNELS(put, cpu, put);

static void amplify(const Gain &gain, In x, Out y) { EACH(x) y[i] = gain.factor * x[i]; }
PFO_OP(amplify, "(gain: Gain, x: float32[N]) -> (y: float32[N])");
PFO_OP(amplify_backward, "(gain: Gain, d_y: float32[N]) -> (d_x: float32[N])");
PFO_KERNELS(amplify, cpu, amplify);
PFO_KERNELS(amplify_backward, cpu, amplify);
PFO_GRAD(amplify, amplify_backward);

PFO_OP(doubled, "(gain: Mut[Gain], x: float32[N]) -> (y: float32[N])");
static void doubled(Gain &gain, In x, Out y) { gain.factor *= 2, amplify(gain, x, y); }
PFO_KERNELS(doubled, cpu, doubled);
PFO_GRAD(doubled, amplify_backward);

PFO_OP(tripled, "(x: float32[N]) -> (y: float32[N], gain: Gain)");
static void tripled(In x, Out y, pfo::New<Gain> gain) {
    gain.emplace(Gain{3, 0});
    amplify(Gain{3, 0}, x, y);
}
PFO_KERNELS(tripled, cpu, tripled);
PFO_GRAD(tripled, amplify_backward);

PFO_OP(counted, "(gain: Gain, x: float32[N]) -> (y: float32[N])");
PFO_OP(counted_backward, "(gain: Mut[Gain], d_y: float32[N]) -> (d_x: float32[N])");
static void count_pass(Gain &gain, In d_y, Out d_x) { ++gain.passes, amplify(gain, d_y, d_x); }
PFO_KERNELS(counted, cpu, amplify);
PFO_KERNELS(counted_backward, cpu, count_pass);
PFO_GRAD(counted, counted_backward);
