/* Loops of checked calls through an exported header, for exported.py. */
#include <stdlib.h>

#include "ours_ops.h"

static DLTensor vector(float *data) {
    static int64_t size = 4;
    return (DLTensor){data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, NULL, 0};
}

void allocating(float *a, float *b, int count) {
    DLTensor x = vector(a), y = vector(b);
    while (count--) {
        DLTensor *result = NULL;
        if (ours_ops_axpy(&x, &y, 2.0, &result, NULL)) abort();
        ours_ops_free_tensor(result, NULL);
    }
}

void with_out(float *a, float *b, float *c, int count) {
    DLTensor x = vector(a), y = vector(b), out = vector(c), *result = &out;
    while (count--)
        if (ours_ops_axpy(&x, &y, 2.0, &result, NULL)) abort();
}
