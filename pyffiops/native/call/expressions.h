/* Evaluates a signature's expressions, as pyffiops/signature/shapes.py does. */
#ifndef PFO_EXPRESSIONS_H
#define PFO_EXPRESSIONS_H

#include "frame.h"

typedef enum Outcome {
    EVALUATED,
    UNBOUND, /* it needs a name whose arrays are absent */
    FAULT,   /* overflow, division by zero or the like, which Python will put into words */
} Outcome;

/* Gives an integer in `value`, or a run of that many `sizes`. A comparison is 0 or 1. */
Outcome evaluate(Frame *frame, int node, Binding *result);

static inline bool same_sizes(const int64_t *a, const int64_t *b, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (a[i] != b[i]) return false;
    return true;
}

#endif
