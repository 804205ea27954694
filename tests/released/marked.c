/* The source of files/libmarked.so, whose ops use every part of JAX's call format 2.
 * Tests make a later build of it by defining MORE. */
#include <pyffiops.h>

PFO_PLUGIN(marked, "1.0");

#ifndef MORE
#define MORE ""
#endif
#define FLOATS(slot) ((float *)pfo_data(call, slot))
#define INTS(slot) ((int32_t *)pfo_data(call, slot))

PFO_OP(options, "(z: complex, key: bytes, n: int | None = None" MORE ") -> (y: float32[6])");
static int options(const PfoCall *call) {
    const double *z = (const double *)call->slots[0]->data;
    const PfoValue *key = call->slots[1];
    float *y = FLOATS(call->slot_count - 1);
    y[0] = (float)z[0], y[1] = (float)z[1];
    y[2] = (float)key->count, y[3] = ((const unsigned char *)key->data)[key->count - 1];
    y[4] = call->slots[2]->kind == PFO_KIND_ABSENT;
    y[5] = call->slot_count > 4 ? (float)pfo_float(call, 3) : 0;
    return PFO_OK;
}
PFO_KERNEL(options, cpu, "", options);

PFO_OP(columns, "(x: Fortran[float32[M, N]]) -> (flat: float32[M * N], y: Fortran[float32[M, N]])");
static int columns(const PfoCall *call) {
    for (int64_t i = 0; i < pfo_size(call, 0); i++) FLOATS(1)[i] = FLOATS(2)[i] = FLOATS(0)[i];
    return PFO_OK;
}
PFO_KERNEL(columns, cpu, "", columns);

PFO_OP(tally, "(at: Host[int32[N]], totals: Mut[Host[int32[K]]]) -> "
              "(counts: Zeros[int32[K]], size: int, half: float, is_odd: bool)");
static int tally(const PfoCall *call) {
    int64_t size = pfo_size(call, 0);
    for (int64_t i = 0; i < size; i++) INTS(1)[INTS(0)[i]]++, INTS(2)[INTS(0)[i]]++;
    pfo_set_int(call, 3, size), pfo_set_float(call, 4, (double)size / 2);
    pfo_set_bool(call, 5, size % 2);
    return PFO_OK;
}
PFO_KERNEL(tally, cpu, "", tally);

PFO_OP(noisy, "(x: float32[8], *, seed: Seed) -> (y: float32[8])", "Times the seed's bytes.");
PFO_OP(noisy_backward, "(d_y: float32[8], *, seed: Seed) -> (d_x: float32[8])");
static int noisy(const PfoCall *call) {
    const unsigned char *seed = (const unsigned char *)pfo_data(call, 1);
    for (int i = 0; i < 8; i++) FLOATS(2)[i] = FLOATS(0)[i] * seed[i];
    return PFO_OK;
}
PFO_KERNEL(noisy, cpu, "", noisy);
PFO_KERNEL(noisy_backward, cpu, "", noisy);
PFO_GRAD(noisy, noisy_backward);

PFO_OP(ticket, "() -> (y: float32[()])", "Gives a new number each time.");
static int ticket(const PfoCall *call) {
    static float next;
    FLOATS(0)[0] = next++;
    return PFO_OK;
}
PFO_KERNEL(ticket, cpu, "", ticket);
PFO_RANDOM(ticket);

PFO_OP(cast, "(x: float32[N], dtype: type[Q]) -> (y: Q[N])", "Its calls state format 1.");
static int cast(const PfoCall *call) {
    for (int64_t i = 0; i < pfo_size(call, 0); i++) INTS(1)[i] = (int32_t)FLOATS(0)[i];
    return PFO_OK;
}
PFO_KERNEL(cast, cpu, "Q=int32", cast);
