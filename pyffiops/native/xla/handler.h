/* Runs kernels for XLA, on its threads and without Python. */
#ifndef PFO_XLA_HANDLER_H
#define PFO_XLA_HANDLER_H

#include <stdbool.h>
#include <stdint.h>

/* Returns the address of the handler for a PfoDevice. */
uintptr_t pfo_xla_handler(int device);

/* Makes a kernel known, for good, under the key by which compiled programs name it. They hold no
 * address, so they stay valid in other processes. Returns false if memory has run out. */
bool pfo_xla_add_kernel(int64_t key, int device, uintptr_t function);

#endif
