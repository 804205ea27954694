/* Asks torch about a tensor through its Python functions, where its layout is not known.
 *
 * None of these leaves an error set: a question that torch cannot answer gets the careful answer.
 * Tensors are of exactly the type Tensor or Parameter. */
#ifndef PFO_TORCH_GETTERS_H
#define PFO_TORCH_GETTERS_H

#include "../arrays/dlpack.h"

/* Takes what probe.py gives, and borrows from it for good. Returns 0, or -1 with an error set. */
int getters_connect(PyObject *functions);

/* Whether no mode, tracer or transform is active. Under a mode, a getter would run Python. */
bool getters_thread_is_plain(PyObject *tensor);
bool getters_autocast_is_on(void);

/* These need a plain thread. The first fills in the view of a tensor that is just its memory. */
bool getters_view(const DlExchange *api, PyObject *tensor, DlTensor *view);
bool getters_requires_grad(PyObject *tensor);
void getters_bump_version(PyObject *tensor);

bool getters_owns_storage(PyObject *tensor);

/* Returns a new tensor on the host, or NULL. */
PyObject *getters_allocate(int dtype, int ndim, const int64_t *shape, const int64_t *strides);

#endif
