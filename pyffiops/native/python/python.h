/* Python's and NumPy's C APIs, and the helpers that all their users share. */
#ifndef PFO_PYTHON_H
#define PFO_PYTHON_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL pfo_numpy_api
#ifndef PFO_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <pyffiops/abi.h>

#include "../platforms/platform.h"

/* On macOS int64_t is `long long` and npy_intp is `long`: the same size, but another type. */
#define numpy_shape(array) ((const int64_t *)PyArray_DIMS(array))

#if PY_VERSION_HEX >= 0x030d0000
#define is_finalizing Py_IsFinalizing
#else
#define is_finalizing _Py_IsFinalizing
#endif

int python_install(PyObject *module);

COLD void restore_thread_at_exit(PyThreadState *thread);

/* Takes the GIL back after work that may have lasted until Python began to exit. */
static inline void restore_thread(PyThreadState *thread) {
    if (UNLIKELY(is_finalizing()))
        restore_thread_at_exit(thread);
    else
        PyEval_RestoreThread(thread);
}

/* Guards what the core adds to its caches. No Python code may run under it. */
extern Mutex cache_lock;

PyObject *tuple_of_objects(PyObject *const *objects, Py_ssize_t count);
PyObject *tuple_of_sizes(const int64_t *sizes, Py_ssize_t count);

/* Reads a tuple of at most PFO_MAX_AXES integers, and returns their number or -1. */
int sizes_of_tuple(PyObject *tuple, int64_t *sizes);

/* Raised for a call that must go through a framework's own operator. */
extern PyObject *Reroute;

#define INTERNED_NAMES(X)                                                                          \
    X(out)                                                                                         \
    X(stream) X(like) X(data) X(ptr) X(device_id) X(shape) X(strides) X(dtype) X(_current_level)

extern struct Names {
#define NAME_FIELD(name) PyObject *name;
    INTERNED_NAMES(NAME_FIELD)
#undef NAME_FIELD
} names;

#endif
