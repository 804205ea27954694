/* The plugin of files/deployed: one op with every kind of parameter that C has a form for. */
#include <pyffiops.h>

PFO_PLUGIN(deployed, "1");

PFO_OP(total, "(x: float32[N], xs: list[Mut[float32[N]]], k: int | int32[1], n: int | None, "
              "f: float, b: bool, z: complex, s: str, data: bytes, ints: list[int], "
              "floats: list[float], strs: list[str], dtype: type[Q]) -> (y: Q[N], sum: float, "
              "text: str)");

static int total(const PfoCall *call) {
    const PfoValue *const *slots = call->slots;
    double sum = ((double *)slots[6]->data)[1] + slots[4]->scalar.real;
    for (int i = 2; i <= 5; i++) sum += i == 4 ? 0 : (double)slots[i]->scalar.integer;
    for (int i = 7; i <= 11; i++) sum += 1000.0 * (double)slots[i]->count;
    for (int64_t i = 0; i < slots[0]->count; i++)
        ((double *)slots[12]->data)[i] = ((float *)slots[0]->data)[i] + (double)slots[1]->count;
    *(double *)slots[13]->data = sum;
    return pfo_set_str(call, 14, (const char *)slots[7]->data, (size_t)slots[7]->count);
}
PFO_KERNEL(total, cpu, "Q=float64", total);

PFO_OP(twice, "(x: float32[N]) -> (y: float32[N])");

static int twice(const PfoCall *call) {
    for (int64_t i = 0; i < pfo_size(call, 0); i++)
        ((float *)pfo_data(call, 1))[i] = 2 * ((const float *)pfo_data(call, 0))[i];
    return PFO_OK;
}
PFO_KERNEL(twice, cpu, "", twice);
