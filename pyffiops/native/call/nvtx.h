/* Ranges for Nsight Systems, Nsight Compute and other tools that speak NVTX. */
#ifndef PFO_NVTX_H
#define PFO_NVTX_H

#include <stdbool.h>

/* Whether a tool started this process, and asked for its ranges. */
bool nvtx_is_wanted(void);

void nvtx_push(const char *name);
void nvtx_pop(void);

#endif
