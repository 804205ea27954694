/* The one thread pool. Any thread may call it. */
#ifndef PFO_POOL_H
#define PFO_POOL_H

#include <pyffiops/abi.h>

void pool_install(void);

/* The most threads that work on one loop, counting the caller's. */
int pfo_pool_size(void);
void pfo_pool_resize(int threads);

/* pfo_parallel_for. Workers start when a loop first needs them. */
int pool_run(const PfoCall *call, int64_t count, int64_t grain, PfoLoopBody body, void *context);

#endif
