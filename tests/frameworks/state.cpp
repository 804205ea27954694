// Ops whose results or gradients depend on something that can change unseen, for JAX and Paddle.
#include <pyffiops.hpp>

using In = pfo::Array<const float>;
using Out = pfo::Array<float>;
#define EACH(array) for (int64_t i = 0; i < array.size(); ++i)
#define BOTH "float32[*broadcast(A, B)]"

PFO_OP(times, "(a: float32[*A], b: float32[*B]) -> (y: " BOTH ")");
static float times(float a, float b) { return a * b; }
PFO_ELEMENTWISE(times, cpu, times);
PFO_OP(times_1,
       "(a: float32[*A], b: float32[*B], d_y: " BOTH ") -> (d_a: " BOTH ", d_b: " BOTH ")");
static void times_1(float a, float b, float d_y, float &d_a, float &d_b) {
    d_a = d_y * b, d_b = d_y * a;
}
PFO_ELEMENTWISE(times_1, cpu, times_1);
PFO_GRAD(times, times_1);

PFO_OP(times_rows, "(a: float32[*A], b: float32[*B]) -> (y: " BOTH ")",
       "Only its gradient op is elementwise.");
static void times_rows(In a, In b, Out y) { EACH(y) y[i] = a[i % a.size()] * b[i % b.size()]; }
PFO_KERNELS(times_rows, cpu, times_rows);
PFO_GRAD(times_rows, times_1);

PFO_OP(step, "(x: float32[N], w: NoGrad[float32[N]], state: Mut[float32[N]]) -> (y: float32[N])");
PFO_OP(count, "(x: float32[N], w: NoGrad[float32[N]], state: NoGrad[Mut[float32[N]]]) -> "
              "(y: float32[N])");
static void step(In x, In w, Out state, Out y) { EACH(x) y[i] = x[i] * w[i], state[i] += x[i]; }
PFO_KERNELS(step, cpu, step);
PFO_KERNELS(count, cpu, step);
PFO_OP(step_1, "(w: float32[N], d_y: float32[N]) -> (d_x: float32[N])");
PFO_KERNELS(step_1, cpu, times_rows);
PFO_GRAD(step, step_1);
PFO_GRAD(count, step_1);

PFO_OP(cell, "(x: float32[N], w: NoGrad[float32[N]], state: Mut[float32[N]]) -> (y: float32[N])");
static void cell(In x, In w, Out state, Out y) { EACH(x) y[i] = state[i] += x[i] * w[i]; }
PFO_KERNELS(cell, cpu, cell);
PFO_GRAD(cell, step_1);

PFO_OP(add_, "(total: Mut[float32[N]], x: float32[N])");
static void add(Out total, In x) { EACH(x) total[i] += x[i]; }
PFO_KERNELS(add_, cpu, add);

PFO_OP(mask, "(x: float32[64], *, seed: Seed) -> (y: float32[64])", "Times the seed's bits.");
PFO_OP(mask_1, "(d_y: float32[64], *, seed: Seed) -> (d_x: float32[64])");
static void mask(In x, pfo::Array<const int64_t> seed, Out y) {
    EACH(x) y[i] = x[i] * float(uint64_t(seed[0]) >> i & 1);
}
PFO_KERNELS(mask, cpu, mask);
PFO_KERNELS(mask_1, cpu, mask);
PFO_GRAD(mask, mask_1);

PFO_OP(next, "(x: float32[1]) -> (n: int)", "Counts its calls.");
static void next(In, int64_t &n) {
    static int64_t calls;
    n = ++calls;
}
PFO_KERNELS(next, cpu, next);
PFO_RANDOM(next);

struct Factor {
    float value;
};
PFO_CLASS(Factor, "");
PFO_OP(factor, "(value: float32[()]) -> (factor: Factor)");
static void factor(In value, pfo::New<Factor> made) { made.emplace(value[0]); }
PFO_KERNELS(factor, cpu, factor);
PFO_OP(assign, "(factor: Mut[Factor], value: float)");
static void assign(Factor &factor, double value) { factor.value = float(value); }
PFO_KERNELS(assign, cpu, assign);

PFO_OP(square, "(factor: Factor, x: float32[*S]) -> (y: float32[*S], first: float)");
static void square(const Factor &factor, In x, Out y, double &first) {
    EACH(x) y[i] = factor.value * x[i] * x[i];
    first = y[0];
}
PFO_KERNELS(square, cpu, square);
PFO_OP(square_1, "(factor: Factor, x: float32[*S], d_y: float32[*S]) -> (d_x: float32[*S])");
static void square_1(const Factor &factor, In x, In d_y, Out d_x) {
    EACH(x) d_x[i] = 2 * factor.value * x[i] * d_y[i];
}
PFO_KERNELS(square_1, cpu, square_1);
PFO_GRAD(square, square_1);
PFO_OP(square_2, "(factor: Factor, x: float32[*S], d_y: float32[*S], d_d_x: float32[*S]) -> "
                 "(d_x: float32[*S], d_d_y: float32[*S])");
static void square_2(const Factor &factor, In x, In d_y, In d_d_x, Out d_x, Out d_d_y) {
    square_1(factor, d_y, d_d_x, d_x), square_1(factor, x, d_d_x, d_d_y);
}
PFO_KERNELS(square_2, cpu, square_2);
PFO_GRAD(square_1, square_2);

PFO_OP(cube, "(factor: Factor, x: float32[*S]) -> (y: float32[*S])");
static float cube(const Factor &factor, float x) { return factor.value * x * x * x; }
PFO_ELEMENTWISE(cube, cpu, cube);
PFO_OP(cube_1, "(factor: Factor, x: float32[*S], d_y: float32[*S]) -> (d_x: float32[*S])");
static float cube_1(const Factor &factor, float x, float d_y) {
    return 3 * factor.value * x * x * d_y;
}
PFO_ELEMENTWISE(cube_1, cpu, cube_1);
PFO_GRAD(cube, cube_1);

PFO_OP(positives, "(x: float32[N]) -> (y: Dynamic[float32[K]])");
static void positives(In x, pfo::Dynamic<float> y) {
    int64_t count = 0;
    EACH(x) count += x[i] > 0;
    Out found = y.allocate({count});
    for (int64_t i = 0, k = 0; k < count; ++i)
        if (x[i] > 0) found[k++] = x[i];
}
PFO_KERNELS(positives, cpu, positives);
PFO_OP(positives_1, "(x: float32[N], d_y: float32[K]) -> (d_x: float32[N])");
static void positives_1(In x, In d_y, Out d_x) {
    int64_t k = 0;
    EACH(x) d_x[i] = x[i] > 0 ? d_y[k++] : 0;
}
PFO_KERNELS(positives_1, cpu, positives_1);
PFO_GRAD(positives, positives_1);
