/* Shows each call as a named range, while a profiler is recording. */
#ifndef PFO_RANGES_H
#define PFO_RANGES_H

#include <stdatomic.h>

#include "../python/python.h"

typedef struct Range {
    const char *outer; /* the name of the range around it, or NULL */
    PyObject *in_torch;
    bool in_nvtx;
} Range;

extern atomic_int recording_profilers; /* a bit for each */

static inline bool is_profiling(void) {
    return atomic_load_explicit(&recording_profilers, memory_order_relaxed);
}

/* Neither fails, and the second keeps an error that is set. */
COLD Range range_begin(const char *name, PyObject *const *given, Py_ssize_t count);
COLD void range_end(Range range);

int ranges_install(PyObject *module);

#endif
