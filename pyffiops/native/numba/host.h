/* What code compiled by Numba calls, with or without the GIL. cffi reads this file too.
 * pyffiops/frameworks/numba/ writes that code. */
#ifndef PFO_NUMBA_HOST_H
#define PFO_NUMBA_HOST_H

#include "../check/plan.h"

enum { NUMBA_ELEMENT = 102 }; /* beside the PfoKinds: a scalar that stands for an array */

/* Beside the ArrayFlags. */
enum {
    NUMBA_OPTIONAL = 0x100000, /* an output that may turn out absent */
    NUMBA_DENSE = 0x200000,    /* an array whose type says that it is row-major */
};

/* An argument or an output. With FRESH, the call fills in the zeros that `data` points to. */
typedef struct NumbaValue {
    int32_t kind;
    int32_t dtype;
    int32_t source; /* the dtype that a number had in Numba */
    int32_t count;  /* of axes, or of items */
    int32_t flags;
    void *data; /* the value as Numba stores it, or the NumbaValues of a list's items */
} NumbaValue;

/* What a failure's words hold, for Python to word it better. */
enum NumbaDetail { NUMBA_NOTHING, NUMBA_ARGUMENTS, NUMBA_OUTPUT };

typedef struct NumbaFailure {
    const Plan *plan; /* NULL if Python recorded it */
    int status;
    int is_raised; /* whether it has left the compiled code as an exception */
    int detail, word_count;
    char message[2048];
    int64_t words[512];
} NumbaFailure;

typedef struct NumbaRuntime NumbaRuntime;
typedef void (*NumbaLoop)(char **arguments, intptr_t *sizes, intptr_t *steps, void *data);

/* host.c. Takes a value for each parameter and output, and returns 1 on failure. */
int pfo_numba_call(const Plan *plan, const NumbaRuntime *runtime, NumbaValue *values);

/* scalars.c. The same for an elementwise call with no arrays or conditions, and a known kernel. */
int pfo_numba_call_on_numbers(const Plan *plan, int kernel, NumbaValue *values);

/* failure.c. The calling thread's last failure. */
NumbaFailure *pfo_numba_failure(void);
int pfo_numba_has_raised(void);

/* parallel.c. The first runs a loop that hands its parts to threads, each of which runs its own
 * through the second. If a part raises a failure, the first makes that its own and returns 1. */
int pfo_numba_run_parts(NumbaLoop loop, char **arguments, intptr_t *sizes, intptr_t *steps,
                        void *data);
int pfo_numba_run_part(NumbaLoop loop, char **arguments, intptr_t *sizes, intptr_t *steps,
                       void *launch);

#endif
