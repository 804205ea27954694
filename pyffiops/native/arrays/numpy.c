/* NumPy arrays, through NumPy's C API, which unlike DLPack also reads those of ml_dtypes. */
#include "array.h"
#include "dtypes.h"

_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "pyffiops needs a 64-bit system");

int numpy_read(Frame *frame, Array *array) {
    PyArrayObject *object = (PyArrayObject *)array->object;
    int flags = PyArray_FLAGS(object), dtype = dtype_of_numpy(PyArray_DESCR(object));
    if (dtype < 0) return -1;
    if (!(flags & NPY_ARRAY_WRITEABLE)) array->flags |= READ_ONLY;
    if (UNLIKELY(PyArray_ISBYTESWAPPED(object))) array->flags |= SWAPPED;
    const npy_intp *strides = flags & NPY_ARRAY_C_CONTIGUOUS ? NULL : PyArray_STRIDES(object);
    return set_layout(&frame->check, array, PyArray_DATA(object), dtype, PyArray_NDIM(object),
                      numpy_shape(object), (const int64_t *)strides, 1);
}

PyObject *numpy_allocate(UNUSED const Invocation *invocation, int dtype, int ndim,
                         const int64_t *shape) {
    PyArray_Descr *descr = numpy_dtype(dtype);
    if (!descr) return NULL;
    Py_INCREF(descr);
    return PyArray_NewFromDescr(&PyArray_Type, descr, ndim, (const npy_intp *)shape, NULL, NULL, 0,
                                NULL);
}

const ArrayKind numpy_kind = {"numpy", .allocate = numpy_allocate, .read = numpy_read};
