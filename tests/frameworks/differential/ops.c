/* The ops that drawn programs call. references.py says the same in torch. */
#include <pyffiops.h>
#include <stdatomic.h>
#include <stdlib.h>

PFO_PLUGIN(drawn, "1.0");

#define EACH for (int64_t i = 0; i < pfo_size(call, 0); i++)
#define AT(slot) ((float *)pfo_data(call, slot))[i]
#define EACH_ITEM                                                                                  \
    for (int64_t item = 0; item < pfo_list_size(call, 0); item++)                                  \
        for (int64_t i = 0; i < pfo_list_item(call, 0, item)->count; i++)
#define ITEM(slot) ((float *)pfo_list_item(call, slot, item)->data)[i]
#define OP(name, signature, ...)                                                                   \
    PFO_OP(name, signature);                                                                       \
    static int name(const PfoCall *call) {                                                         \
        __VA_ARGS__;                                                                               \
        return PFO_OK;                                                                             \
    }                                                                                              \
    PFO_KERNEL(name, cpu, "", name)

OP(affine, "(x: float32[N], by: float, add: int = 0) -> (y: float32[N])",
   EACH AT(3) = AT(0) * pfo_float(call, 1) + pfo_int(call, 2));
OP(affine_1, "(d_y: float32[N], by: float) -> (d_x: float32[N])",
   EACH AT(2) = AT(0) * pfo_float(call, 1));
PFO_GRAD(affine, affine_1);

OP(mix, "(a: float32[N], b: float32[N]) -> (gap: float32[N], product: float32[N])",
   EACH AT(2) = AT(0) - AT(1), AT(3) = AT(0) * AT(1) / 8);
OP(mix_1,
   "(d_gap: float32[N], d_product: float32[N], a: float32[N], b: float32[N]) -> "
   "(d_a: float32[N], d_b: float32[N])",
   EACH AT(4) = AT(0) + AT(1) * AT(3) / 8, AT(5) = AT(1) * AT(2) / 8 - AT(0));
PFO_GRAD(mix, mix_1);

OP(scaled, "(xs: list[float32[*S]], by: list[float]) -> (ys: list[float32[*S]])",
   EACH_ITEM ITEM(2) = ITEM(0) * pfo_list_floats(call, 1)[item]);
OP(scaled_1, "(d_ys: list[float32[*S]], by: list[float]) -> (d_xs: list[float32[*S]])",
   EACH_ITEM ITEM(2) = ITEM(0) * pfo_list_floats(call, 1)[item]);
PFO_GRAD(scaled, scaled_1);

OP(scale_, "(xs: list[Mut[float32[*S]]], by: float)", EACH_ITEM ITEM(0) *= pfo_float(call, 1));
OP(
    swap_, "(a: Mut[float32[N]], b: Mut[float32[N]])", EACH {
        float kept = AT(0);
        AT(0) = AT(1), AT(1) = kept;
    });
OP(advance, "(state: Mut[float32[N]], step: int) -> (before: float32[N])", EACH AT(2) = AT(0),
   AT(0) += pfo_int(call, 1));

/* No two draws are equal, so one that was merged, hoisted or replayed shows. */
static atomic_int draws = 1;

OP(noise, "(x: float32[N]) -> (y: float32[N])", float draw = draws++; EACH AT(1) = draw);
PFO_RANDOM(noise);

OP(jitter, "(x: float32[N]) -> (y: float32[N], factor: float32[N])", float draw = draws++;
   EACH AT(1) = AT(0) * draw, AT(2) = draw);
OP(jitter_1, "(d_y: float32[N], factor: float32[N]) -> (d_x: float32[N])",
   EACH AT(2) = AT(0) * AT(1));
PFO_RANDOM(jitter);
PFO_GRAD(jitter, jitter_1);

/* What a gradient or a draw depends on: arrays that are written, an object and a seed. */
OP(blend,
   "(x: float32[N], w: NoGrad[float32[N]], state: NoGrad[Mut[float32[N]]]) -> (y: float32[N])",
   EACH AT(3) = AT(0) * AT(1) / 8, AT(2) += 1);
OP(blend_1, "(d_y: float32[N], w: float32[N]) -> (d_x: float32[N])",
   EACH AT(2) = AT(0) * AT(1) / 8);
PFO_GRAD(blend, blend_1);
OP(add_, "(y: Mut[float32[N]], x: float32[N])", EACH AT(0) += AT(1));

#define FACTOR(slot) (*(float *)pfo_data(call, slot))
PFO_TYPE(Gain, free, "A factor.");
OP(gain, "(factor: float) -> (gain: Gain)", float *made = malloc(sizeof *made);
   if (!made) return PFO_MEMORY_ERROR; *made = pfo_float(call, 0); pfo_set_object(call, 1, made));
OP(put, "(gain: Mut[Gain], factor: float)", FACTOR(0) = pfo_float(call, 1));
OP(amplify, "(x: float32[N], gain: Gain) -> (y: float32[N])", EACH AT(2) = AT(0) * FACTOR(1));
OP(amplify_1, "(d_y: float32[N], gain: Gain) -> (d_x: float32[N])", EACH AT(2) = AT(0) * FACTOR(1));
PFO_GRAD(amplify, amplify_1);

#define DRAW (1 + (*(uint64_t *)pfo_data(call, 1) & 0x7FFFFF))
OP(sprinkle, "(x: float32[N], *, seed: Seed) -> (y: float32[N])", EACH AT(2) = AT(0) * DRAW);
OP(sprinkle_1, "(d_y: float32[N], *, seed: Seed) -> (d_x: float32[N])", EACH AT(2) = AT(0) * DRAW);
PFO_GRAD(sprinkle, sprinkle_1);

/* Ops that have derivatives of every order in both modes, by way of each other. */
#define LINEAR(op, transpose)                                                                      \
    PFO_GRAD(op, transpose, "x=d_y, d_x=y");                                                       \
    PFO_JVP(op, op, "x=t_x, t_y=y")
#define NEXT(slot) ((float *)pfo_data(call, slot))[(i + 1) % pfo_size(call, 0)]
OP(roll, "(x: float32[N], by: float) -> (y: float32[N])",
   EACH NEXT(2) = AT(0) * pfo_float(call, 1));
OP(unroll, "(x: float32[N], by: float) -> (y: float32[N])",
   EACH AT(2) = NEXT(0) * pfo_float(call, 1));
LINEAR(roll, unroll);
LINEAR(unroll, roll);

OP(total, "(x: float32[N]) -> (y: Zeros[float32[()]])", EACH FACTOR(1) += AT(0));
OP(spread, "(model: Shape[float32[N]], x: float32[()]) -> (y: float32[N])", EACH AT(2) = FACTOR(1));
PFO_GRAD(total, spread, "model=x, x=d_y, d_x=y");
PFO_JVP(total, total, "x=t_x, t_y=y");
LINEAR(spread, total);
PFO_JVP(scaled, scaled, "xs=t_xs, t_ys=ys");
PFO_GRAD(scaled_1, scaled, "xs=d_d_xs, d_d_ys=ys");
PFO_JVP(scaled_1, scaled, "xs=t_d_ys, t_d_xs=ys");

#define BOTH "float32[*broadcast(A, B)]"
PFO_OP(weigh, "(x: float32[*A], w: NoGrad[float32[*B]]) -> (y: " BOTH ")");
static int weigh(const PfoCall *call, int64_t count, void *const *data) {
    for (int64_t i = 0; i < count; i++)
        ((float *)data[2])[i] = ((float *)data[0])[i] * ((float *)data[1])[i] / 4;
    return PFO_OK;
}
PFO_ELEMENTWISE_LOOP(weigh, "", weigh, PFO_IN(float), PFO_IN(float), PFO_OUT(float));
PFO_GRAD(weigh, weigh, "x=d_y, d_x=y");
