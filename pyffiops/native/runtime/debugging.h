/* The host's part of debug mode: it words bad indices, guards scratch memory, and waits for a
 * device after each kernel, so that a fault is reported by the op that made it. */
#ifndef PFO_DEBUGGING_H
#define PFO_DEBUGGING_H

#include "invocation.h"

/* PfoHost's `debug` and `bad_index`. */
PfoBadIndex *debug_call(const PfoCall *call);
int report_bad_index(const PfoCall *call, const PfoBadIndex *bad);

/* pfo_scratch, with guard bytes around the memory where those are wanted. */
void *kernel_scratch(Invocation *invocation, size_t bytes);

/* Fills an output that a kernel has just allocated on the CPU, if pfo_guard_scratch has a byte. */
void poison_output(const Invocation *invocation, void *data, size_t bytes);

/* Given a byte, fills and surrounds the scratch memory of every kernel with it. A sanitizer must
 * see the memory's true bounds, so -1 turns guards off even in debug builds. With -2, as at
 * first, only those have guards. */
void pfo_guard_scratch(int fill);

#endif
