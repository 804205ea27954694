#include "callbacks.h"

#include <stdatomic.h>

#define CALLBACK_ROW(name, format) {#name, format},
static const struct {
    const char *name, *format;
} table[] = {CALLBACKS(CALLBACK_ROW)};

/* Each is found at its first use, which may import its module, and kept for good. */
static _Atomic(PyObject *) functions[CALLBACK_COUNT];

static PyObject *find(Callback callback) {
    PyObject *module = PyImport_ImportModule("pyffiops.calling.callbacks");
    PyObject *function = module ? PyObject_CallMethod(module, table[callback].name, NULL) : NULL;
    Py_XDECREF(module);
    if (function) functions[callback] = function;
    return function;
}

PyObject *call_python(Callback callback, ...) {
    va_list values;
    va_start(values, callback);
    PyObject *arguments = Py_VaBuildValue(table[callback].format, values);
    va_end(values);
    if (!arguments) return NULL;
    PyObject *function = functions[callback] ? functions[callback] : find(callback);
    PyObject *result = function ? PyObject_Call(function, arguments, NULL) : NULL;
    Py_DECREF(arguments);
    return result;
}

int raised(PyObject *result) {
    if (result) PyErr_SetString(PyExc_SystemError, "pyffiops refused a call but found no cause");
    Py_XDECREF(result);
    return -1;
}
