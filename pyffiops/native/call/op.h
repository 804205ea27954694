/* The base of pyffiops.Op: a vectorcall object that runs a plan. */
#ifndef PFO_OP_H
#define PFO_OP_H

#include "../python/callbacks.h"

int op_install(PyObject *module);

#endif
