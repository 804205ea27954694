/* What posix.c asks of the system's own file. */
#ifndef PFO_POSIX_H
#define PFO_POSIX_H

#include <stdatomic.h>

#include "platform.h"

/* Whether a library that pfo_library_open gave, or a dependency of one, has GNU's OpenMP calls. */
extern atomic_bool plugins_use_openmp;

void thread_name_self(const char *name);

#endif
