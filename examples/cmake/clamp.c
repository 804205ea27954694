#include <pyffiops.h>

PFO_PLUGIN(clamp, "1.0");
PFO_OP(clamp, "(x: float32[*S], low: float = 0.0, high: float = 1.0) -> (y: float32[*S])",
       "Limit x to the range from low to high.");
PFO_BATCHED(clamp, S);

static int clamp(const PfoCall *call) {
    const float *x = pfo_data(call, 0);
    float low = (float)pfo_float(call, 1), high = (float)pfo_float(call, 2);
    float *y = pfo_data(call, 3);
    if (!(low <= high)) return pfo_fail(call, PFO_VALUE_ERROR, "%g to %g is no range", low, high);
    for (int64_t i = 0; i < pfo_size(call, 0); i++)
        y[i] = x[i] < low ? low : x[i] > high ? high : x[i];
    return PFO_OK;
}
PFO_KERNEL(clamp, cpu, "", clamp);
