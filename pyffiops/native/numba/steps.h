/* What the files of Numba's host share. */
#ifndef PFO_NUMBA_STEPS_H
#define PFO_NUMBA_STEPS_H

#include "../standalone/call.h"
#include "host.h"

/* failure.c. Keeps a call's failure as the thread's. */
COLD void keep_failure(const Check *check, bool lacks_memory);
COLD void keep_message(const Plan *plan, const Invocation *invocation);
COLD void note_unallocated(int output, const Tensor *tensor);

typedef union Element {
    uint8_t bits8;
    uint16_t bits16;
    uint32_t bits32;
    uint64_t bits64;
    float narrow[2];
    double wide[2];
} Element;

/* numbers.c. Gives a NUMBA_ELEMENT its `dtype`, and returns whether it is in range. */
bool convert_number(const NumbaValue *value, Element *element);

/* Returns where it lies in its `dtype`, or else fails the call. */
void *element_of(Call *call, int index, const NumbaValue *value);

/* parallel.c. Whether an array that a parallel loop was given is in memory with one address. */
bool is_private_to_loop(const void *data);

#endif
