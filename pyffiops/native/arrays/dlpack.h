/* Takes DLPack tensors apart for Python, and makes capsules. */
#ifndef PFO_DLPACK_H
#define PFO_DLPACK_H

#include "dlpack_abi.h"
#include "kinds.h"

int dlpack_install(PyObject *module);

/* The version 1 table behind an exchange capsule, or NULL. It sets no error. */
const DlExchange *dlpack_exchange(PyObject *capsule);

/* Does the work of an ArrayKind's `read`, given the view that an exchange table filled in. */
int dlpack_read(Frame *frame, Array *array, const DlTensor *view);

/* A capsule of a dense tensor, which keeps `owner`, and with it the tensor's shape, alive. */
PyObject *dlpack_capsule(const DlTensor *tensor, PyObject *owner, bool versioned, uint64_t flags);

#endif
