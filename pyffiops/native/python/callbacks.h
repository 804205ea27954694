/* All that C calls in Python. pyffiops/calling/callbacks.py gives each function and its types. */
#ifndef PFO_CALLBACKS_H
#define PFO_CALLBACKS_H

#include "python.h"

/* X(name, the format from which Py_BuildValue makes its arguments) */
#define CALLBACKS(X)                                                                               \
    X(announce, "(OsO)")                                                                           \
    X(before_random_call, "(O)")                                                                   \
    X(cannot_allocate, "(OsiNOO)")                                                                 \
    X(code_of_numpy, "(O)")                                                                        \
    X(convert, "(OsnsO)")                                                                          \
    X(cupy_parts, "()")                                                                            \
    X(device_array_type, "()")                                                                     \
    X(different_devices, "(O(sii)(sii))")                                                          \
    X(dtype_codes, "(OiO)")                                                                        \
    X(element, "(OsOi)")                                                                           \
    X(hold, "(iiKO)")                                                                              \
    X(missing_argument, "(On)")                                                                    \
    X(no_kernel, "(OiO)")                                                                          \
    X(numpy_dtype, "(i)")                                                                          \
    X(paddle_parts, "()")                                                                          \
    X(permuted, "(NN)")                                                                            \
    X(raise_status, "(iOy)")                                                                       \
    X(reader_of, "(O)")                                                                            \
    X(reroute, "(OONO)")                                                                           \
    X(seed, "(OsOOii)")                                                                            \
    X(stream_handle, "(OO)")                                                                       \
    X(too_many_arguments, "(On)")                                                                  \
    X(torch_allocator, "(iii)")                                                                    \
    X(unexpected_keyword, "(OO)")                                                                  \
    X(view, "(OOssOi)")                                                                            \
    X(wrong_class, "(OsOO)")                                                                       \
    X(wrong_out, "(OO)")                                                                           \
    X(wrong_output_dtype, "(OsOii)")                                                               \
    X(wrong_shape, "(OiO)")

#define CALLBACK_CONSTANT(name, format) PY_##name,
typedef enum { CALLBACKS(CALLBACK_CONSTANT) CALLBACK_COUNT } Callback;

COLD PyObject *call_python(Callback callback, ...);

/* The same for a function that only raises. Returns -1. */
#define raise_from_python(...) raised(call_python(__VA_ARGS__))
COLD int raised(PyObject *result);

#endif
