/* The steps of recording a call in torch's autograd that cost most in Python. Their tables are
 * made by pyffiops/frameworks/torch/direct.py. */
#ifndef PFO_TORCH_RECORDING_H
#define PFO_TORCH_RECORDING_H

#include "../python/python.h"

enum TensorState { NOT_PLAIN, PLAIN, REQUIRES_GRAD };

/* For a call's first tensor, it also asks whether the thread records in reverse mode alone, and if
 * the op `casts`, whether autocast is off. It leaves no error set. */
typedef enum TensorState (*StateOf)(PyObject *tensor, bool is_first, bool casts);

int recording_install(PyObject *module, StateOf state_of);

#endif
