/* Existing C code, which knows nothing of pyffiops. */
#include "scale_cpu.h"

void scale_cpu(const float *x, float *y, size_t n, float s) {
    for (size_t i = 0; i < n; i++) y[i] = s * x[i];
}
