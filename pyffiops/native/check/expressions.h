/* Evaluates a signature's expressions, as pyffiops/signature/shapes.py does. */
#ifndef PFO_EXPRESSIONS_H
#define PFO_EXPRESSIONS_H

#include "check.h"

typedef enum Outcome {
    EVALUATED,
    UNBOUND, /* it needs a name whose arrays are absent */
    FAULT,   /* overflow, division by zero or the like */
} Outcome;

/* Gives an integer in `value`, or a run of that many `sizes`. A comparison is 0 or 1. */
Outcome evaluate(Check *check, int node, Binding *result);

/* shapes.c. Whether the conditions still hold once the marked inputs are dense copies. */
COLD int check_copied_strides(Check *check);

#endif
