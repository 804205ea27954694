/* The size of the thread pool, by the rules of pyffiops/calling/threads.py. */
#ifndef PFO_LIBRARY_THREADS_H
#define PFO_LIBRARY_THREADS_H

#include <stdbool.h>
#include <stddef.h>

enum { MAX_THREADS = 4096 };

/* Sizes the pool from the environment, or writes why it cannot. */
bool size_pool(char *failure, size_t size);

#endif
