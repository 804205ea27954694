/* Arrays of every kind: reading them, allocating them, and ordering their streams. */
#ifndef PFO_ARRAY_H
#define PFO_ARRAY_H

#include "kinds.h"

/* array.c. `parameter` is -1 for like=. */
PfoValue *read_array(Frame *frame, int parameter, int64_t item, PyObject *object, int flags);

/* The Host's `allocate`. */
PfoValue *allocate_array(Check *check, int parameter, int64_t item, int dtype, int ndim,
                         const int64_t *shape, const int *order);

/* Raises an allocator's error with the op's name, and as a MemoryError if it is one. */
COLD void allocation_failed(PyObject *op, const Parameter *output, int dtype, int ndim,
                            const int64_t *shape, PyObject *like);

/* streams.c */
int call_stream(Frame *frame, void **stream);
int enter_device(Frame *frame);
int order_before(Frame *frame);
int order_after(Frame *frame);

/* numpy.c, for the calls that skip the table of kinds. */
int numpy_read(Frame *frame, Array *array);
PyObject *numpy_allocate(const Invocation *invocation, int dtype, int ndim, const int64_t *shape);

#endif
