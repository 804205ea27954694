/* Installs the core in its cffi module, and holds what all its parts share. */
#define PFO_IMPORTS_NUMPY
#include "python.h"

#include "arrays/dlpack.h"
#include "arrays/dtypes.h"
#include "arrays/kinds.h"
#include "call/op.h"
#include "core.h"

struct Names names;
PyObject *Reroute;
Mutex cache_lock = MUTEX_INITIALIZER;

PyObject *call_python(const char *module, const char *function, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *name = arguments ? PyUnicode_FromFormat("pyffiops.%s", module) : NULL;
    PyObject *found = name ? PyImport_GetModule(name) : NULL; /* which saves calling __import__ */
    if (name && !found && !PyErr_Occurred()) found = PyImport_Import(name);
    PyObject *callable = found ? PyObject_GetAttrString(found, function) : NULL;
    PyObject *result = callable ? PyObject_Call(callable, arguments, NULL) : NULL;
    Py_XDECREF(callable);
    Py_XDECREF(found);
    Py_XDECREF(name);
    Py_XDECREF(arguments);
    return result;
}

static void restore(void *thread) { PyEval_RestoreThread(thread); }

/* A framework's C++ may be further up the stack. */
void restore_thread_at_exit(PyThreadState *thread) { call_without_unwinding(restore, thread); }

int raised(PyObject *result) {
    if (result) PyErr_SetString(PyExc_SystemError, "pyffiops refused a call but found no cause");
    Py_XDECREF(result);
    return -1;
}

int raise_status(int status, PyObject *prefix, const char *message) {
    return raise_from_python("calling.messages", "raise_status", "(iOy)", status, prefix, message);
}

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

static int intern_names(void) {
#define INTERN(name)                                                                               \
    if (!(names.name = PyUnicode_InternFromString(#name))) return -1;
    INTERNED_NAMES(INTERN)
#undef INTERN
    return 0;
}

static int install(PyObject *module) {
    if (_import_array() < 0 || intern_names() < 0 || dtypes_install() < 0) return -1;
    Reroute = PyErr_NewException("pyffiops._core.Reroute", NULL, NULL);
    if (PyModule_AddObjectRef(module, "Reroute", Reroute) < 0) return -1;
    pool_install();
    devices_install();
    return op_install(module) < 0 || dlpack_install(module) < 0 ? -1 : kinds_install(module);
}

int pfo_install(uintptr_t module) {
    PyGILState_STATE state = PyGILState_Ensure();
    int result = Reroute ? 0 : install((PyObject *)module);
    if (result < 0) PyErr_WriteUnraisable((PyObject *)module);
    PyGILState_Release(state);
    return result;
}
