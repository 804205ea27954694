/* The op of its own that tests/export/model.py has. */
#include <pyffiops.h>

PFO_PLUGIN(gating, "1.0");

PFO_OP(gate, "(x: float32[*B, 2*H], leak: float) -> (y: float32[*B, H]) where 0 <= leak <= 1",
       "Multiply the first half of each row by the leaky ReLU of the second.");

static int gate(const PfoCall *call) {
    const float *x = (const float *)pfo_data(call, 0);
    float leak = (float)pfo_float(call, 1), *y = (float *)pfo_data(call, 2);
    int64_t half = pfo_axis(call, "H");
    for (int64_t i = 0; i < pfo_size(call, 2); i++) {
        const float *pair = x + i / half * half + i;
        y[i] = pair[0] * (pair[half] > 0 ? pair[half] : leak * pair[half]);
    }
    return PFO_OK;
}
PFO_KERNEL(gate, cpu, "", gate);
