/* The functions that Python calls through cffi, which releases the GIL around each. */
#ifndef PFO_CORE_H
#define PFO_CORE_H

#include "check/flags.h"
#include "check/regions.h"
#include "devices/device.h"
#include "frame/python_plan.h"
#include "launch/layout.h"
#include "numba/host.h"
#include "runtime/debugging.h"
#include "runtime/pool.h"
#include "xla/handler.h"

/* Adds the core's types and functions to a module, given its address and that of DTYPES in
 * pyffiops/dtypes.py. Returns 0, or -1. */
int pfo_install(uintptr_t module, uintptr_t dtypes);

#endif
