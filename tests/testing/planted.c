/* Ops with one fault each, and sound ones whose valid calls are hard to find. */
#include <math.h>
#include <pyffiops.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KERNEL(name, ...)                                                                          \
    static int run_##name(const PfoCall *call) {                                                   \
        __attribute__((unused)) float *x = pfo_data(call, 0);                                      \
        __attribute__((unused)) float *y = pfo_data(call, call->slot_count - 1);                   \
        __attribute__((unused)) int64_t n = pfo_size(call, 0);                                     \
        __VA_ARGS__;                                                                               \
        return PFO_OK;                                                                             \
    }                                                                                              \
    PFO_KERNEL(name, cpu, "", run_##name)
#define OP(name, signature, ...)                                                                   \
    PFO_OP(name, signature);                                                                       \
    KERNEL(name, __VA_ARGS__)
#define UNARY(name, ...) OP(name, "(x: float32[N]) -> (y: float32[N])", __VA_ARGS__)
#define EACH for (int64_t i = 0; i < n; i++)
#define COPY EACH y[i] = x[i]
#define ZEROS memset(y, 0, 4 * (size_t)pfo_size(call, call->slot_count - 1))

static volatile float sink;
static int counter;

UNARY(sound, COPY);
UNARY(writes_past, COPY; if (n > 16 && n % 8) y[n] = 1);
UNARY(writes_before, COPY; if (n > 2) y[-1] = x[-1]);
UNARY(reads_past, COPY; if (n > 4) sink = x[n]);
UNARY(reads_before, COPY; if (n > 0) sink = x[-1]);
UNARY(uses_past, EACH y[i] = x[i + 1]);
UNARY(skips_tail, n -= n % 4; COPY);
UNARY(accumulates, EACH y[i] += x[i]);
UNARY(changes_input, COPY; if (n > 1) x[1] = 0);
UNARY(varies, counter++; EACH y[i] = (float)counter);
UNARY(noise, counter++; EACH y[i] = (float)counter);
PFO_RANDOM(noise);
UNARY(crashes, COPY; if (n > 6) * (volatile int *)(intptr_t)8 = 1);
UNARY(exits, COPY; if (n == 0) exit(0));
UNARY(hangs, COPY; while (n == 1) sleep(1));
UNARY(fails, COPY; if (n == 0) return pfo_fail(call, PFO_RUNTIME_ERROR, "no work"));
UNARY(assumes_alignment, x = (float *)((uintptr_t)x & ~(uintptr_t)15); COPY);
OP(ignores_strides, "(x: Strided[float32[N]]) -> (y: float32[N])", COPY);
OP(follows_strides, "(x: Strided[float32[N]]) -> (y: float32[N])",
   EACH y[i] = x[i * pfo_stride(call, 0, 0)]);
OP(
    overruns_item, "(xs: list[Mut[float32[...]]])", if (n > 1) {
        const PfoValue *item = pfo_list_item(call, 0, 1);
        ((float *)item->data)[item->count] = 0;
    });

OP(needs_third_axis, "(x: float32[A, B, C, D]) -> (y: float32[A])", ZEROS;
   if (pfo_dim(call, 0, 2) == 0 && pfo_dim(call, 0, 0) > 0) abort());

PFO_OP(one_dtype, "(x: T[N]) -> (y: T[N])");
static int four_bytes(const PfoCall *call) {
    memcpy(pfo_data(call, 1), pfo_data(call, 0), 4 * (size_t)pfo_size(call, 0));
    return PFO_OK;
}
PFO_KERNEL(one_dtype, cpu, "T=float32", four_bytes);
PFO_KERNEL(one_dtype, cpu, "T=int64", four_bytes);

#define WITH_GRADIENT(name, value, slope)                                                          \
    UNARY(name, EACH y[i] = value);                                                                \
    OP(name##_backward, "(x: float32[N], d_y: float32[N]) -> (d_x: float32[N])",                   \
       EACH y[i] = (slope) * ((const float *)pfo_data(call, 1))[i]);                               \
    PFO_GRAD(name, name##_backward)

WITH_GRADIENT(square, x[i] * x[i], 2 * x[i]);
WITH_GRADIENT(kinked, x[i] > 1 ? x[i] : 1, x[i] > 1);
WITH_GRADIENT(nearly_square, x[i] * x[i], 2.05f * x[i]);
WITH_GRADIENT(truncates, (float)(int)x[i], 1);
WITH_GRADIENT(truncates_by_design, (float)(int)x[i], 1);
PFO_STRAIGHT_THROUGH(truncates_by_design);

UNARY(negates, EACH y[i] = -x[i]);
PFO_GRAD(negates, negates, "x=d_y, d_x=y");
PFO_JVP(negates, negates, "x=t_x, t_y=y");
UNARY(takes_wrong_op, EACH y[i] = x[i]);
PFO_GRAD(takes_wrong_op, negates, "x=d_y, d_x=y");
PFO_JVP(square, square_backward, "d_y=t_x, t_y=d_x");
UNARY(nearly_tangent, EACH y[i] = x[i] * x[i]);
PFO_JVP(nearly_tangent, nearly_square_backward, "d_y=t_x, t_y=d_x");
UNARY(bent_tangent, EACH y[i] = x[i]);
PFO_JVP(bent_tangent, square, "x=t_x, t_y=y");
PFO_JVP(truncates_by_design, truncates_backward, "d_y=t_x, t_y=d_x");
WITH_GRADIENT(modes_differ, (float)(int)x[i], 1);
PFO_STRAIGHT_THROUGH(modes_differ);
PFO_JVP(modes_differ, negates, "x=t_x, t_y=y");

OP(constrained,
   "(x: float32[*S], z: float32[C, 2*C + 1], k: int, axis: int) -> (y: float32[*drop(S, axis)]) "
   "where C == S[axis] and k % 37 == 5 and k > 300 and len(S) == 3 and C % 6 == 0",
   ZEROS);
OP(lists, "(xs: list[float32[*S]], zs: list[float32[*S]]) -> (y: float32[len(xs)])", ZEROS);
OP(shaped, "(x: float32[N]) -> (y: float32[_])", ZEROS);
static int twice_as_long(const PfoCall *call) {
    return pfo_set_dim(call, 1, 0, 2 * pfo_size(call, 0));
}
PFO_SHAPE(shaped, twice_as_long);

OP(impossible, "(x: float32[N]) where N < 3 and N > 5", );
UNARY(only_empty, if (n) return pfo_fail(call, PFO_VALUE_ERROR, "too long"));
OP(needs_word, "(x: float32[N], mode: str) -> (y: float32[N])", COPY;
   if (strcmp(pfo_str(call, 1), "wrap")) return pfo_fail(call, PFO_VALUE_ERROR, "bad mode"));
PFO_OP(no_kernels, "(x: float32[N])");
