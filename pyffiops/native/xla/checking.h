/* Holds a compiled program's call to its op's signature. Tracing has checked the shapes that it
 * saw, but the buffers come from XLA, and the program may come from a file. */
#ifndef PFO_XLA_CHECKING_H
#define PFO_XLA_CHECKING_H

#include "../check/check.h"

/* Checks the invocation's slots, unless this site has passed before, and leaves a failure there.
 * XLA chooses where buffers lie, so only dtypes, shapes and conditions are checked. */
void check_site(uint64_t site, const Plan *plan, const Kernel *kernel, Invocation *invocation);

#endif
