/* Arrays that only Python can read. Their calls return arrays of our own kinds. */
#include "kinds.h"

static PyObject *allocate_ours(const Invocation *invocation, int dtype, int ndim,
                               const int64_t *shape) {
    return (invocation->device ? &device_array_kind : &numpy_kind)
        ->allocate(invocation, dtype, ndim, shape);
}

const ArrayKind foreign_kind = {"foreign", .allocate = allocate_ours};
