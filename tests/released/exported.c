/* The plugin that files/exported_*.pt2 call. Its ops use each form that an operator can have. */
#include <pyffiops.h>

PFO_PLUGIN(exported, "1.0");

#define FLOATS(slot) ((float *)pfo_data(call, slot))
#define EACH for (int64_t i = 0; i < pfo_size(call, 0); i++)
#define IS_GIVEN(slot) (call->slots[slot]->kind != PFO_KIND_ABSENT)

PFO_OP(options, "(x: float32[1], z: complex, key: bytes, more: list[float32[1]] | None = None, *, "
                "seed: Seed) -> (y: float32[5], size: int)");
static int options(const PfoCall *call) {
    const double *z = (const double *)call->slots[1]->data;
    const unsigned char *key = (const unsigned char *)call->slots[2]->data;
    float *y = FLOATS(5);
    y[0] = (float)z[0], y[1] = (float)z[1], y[2] = key[1];
    y[3] = IS_GIVEN(3) ? (float)pfo_list_size(call, 3) : -1;
    y[4] = (float)(*(const uint64_t *)pfo_data(call, 4) & 0xFFFFFF);
    pfo_set_int(call, 6, call->slots[2]->count);
    return PFO_OK;
}
PFO_KERNEL(options, cpu, "", options);

PFO_OP(product, "(a: float32[N], b: float32[N]) -> (y: float32[N])");
static int product(const PfoCall *call) {
    EACH FLOATS(2)[i] = FLOATS(0)[i] * FLOATS(1)[i];
    return PFO_OK;
}
PFO_KERNEL(product, cpu, "", product);
PFO_OP(product_backward, "(a: float32[N], b: float32[N], d_y: float32[N]) -> "
                         "(d_a: float32[N] | None, d_b: float32[N] | None)");
static int product_backward(const PfoCall *call) {
    EACH if (IS_GIVEN(3)) FLOATS(3)[i] = FLOATS(2)[i] * FLOATS(1)[i];
    EACH if (IS_GIVEN(4)) FLOATS(4)[i] = FLOATS(2)[i] * FLOATS(0)[i];
    return PFO_OK;
}
PFO_KERNEL(product_backward, cpu, "", product_backward);
PFO_GRAD(product, product_backward);

PFO_OP(swap_, "(a: Mut[float32[N]], b: Mut[float32[N]]) -> (sum: float32[N] | None)");
static int swap(const PfoCall *call) {
    EACH {
        float a = FLOATS(0)[i], b = FLOATS(1)[i];
        FLOATS(0)[i] = b, FLOATS(1)[i] = a;
        if (IS_GIVEN(2)) FLOATS(2)[i] = a + b;
    }
    return PFO_OK;
}
PFO_KERNEL(swap_, cpu, "", swap);
