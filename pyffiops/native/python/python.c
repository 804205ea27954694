#define PFO_IMPORTS_NUMPY
#include "python.h"

struct Names names;
PyObject *Reroute;
Mutex cache_lock = MUTEX_INITIALIZER;

static void restore(void *thread) { PyEval_RestoreThread(thread); }

/* A framework's C++ may be further up the stack. */
void restore_thread_at_exit(PyThreadState *thread) { call_without_unwinding(restore, thread); }

PyObject *tuple_of_objects(PyObject *const *objects, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++)
        PyTuple_SET_ITEM(tuple, i, Py_NewRef(objects[i]));
    return tuple;
}

PyObject *tuple_of_sizes(const int64_t *sizes, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) {
        PyObject *size = PyLong_FromLongLong(sizes[i]);
        if (size)
            PyTuple_SET_ITEM(tuple, i, size);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

int sizes_of_tuple(PyObject *tuple, int64_t *sizes) {
    if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) > PFO_MAX_AXES) {
        PyErr_Format(PyExc_ValueError, "a shape is a tuple of at most %d axes", PFO_MAX_AXES);
        return -1;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++)
        if ((sizes[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i))) == -1 && PyErr_Occurred())
            return -1;
    return (int)PyTuple_GET_SIZE(tuple);
}

int python_install(PyObject *module) {
    if (_import_array() < 0) return -1;
#define INTERN(name)                                                                               \
    if (!(names.name = PyUnicode_InternFromString(#name))) return -1;
    INTERNED_NAMES(INTERN)
    Reroute = PyErr_NewException("pyffiops._core.Reroute", NULL, NULL);
    return PyModule_AddObjectRef(module, "Reroute", Reroute);
}
