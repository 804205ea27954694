#include "ranges.h"

#include "nvtx.h"

enum { NVTX = 1, TORCH = 2 };

atomic_int recording_profilers;

/* torch's class of ranges, and its Tensor. They are set once, before its bit. */
static PyObject *torch_range, *torch_tensor;

static _Thread_local const char *innermost;

/* The tensors are for `record_shapes`. */
static PyObject *enter_torch_range(const char *name, PyObject *const *given, Py_ssize_t count) {
    PyObject *tensors = PyList_New(0);
    for (Py_ssize_t i = 0; tensors && i < count; i++)
        if (PyObject_TypeCheck(given[i], (PyTypeObject *)torch_tensor) &&
            PyList_Append(tensors, given[i]) < 0)
            Py_CLEAR(tensors);
    PyObject *range = tensors ? PyObject_CallFunction(torch_range, "sN", name, tensors) : NULL;
    PyObject *entered = range ? PyObject_CallMethod(range, "__enter__", NULL) : NULL;
    if (!entered) {
        PyErr_Clear();
        Py_CLEAR(range);
    }
    Py_XDECREF(entered);
    return range;
}

Range range_begin(const char *name, PyObject *const *given, Py_ssize_t count) {
    Range range = {innermost, NULL, false};
    /* A call that a framework takes over comes back here, and is still one call. */
    if (innermost && strcmp(innermost, name) == 0) return range;
    innermost = name;
    int profilers = recording_profilers;
    if (profilers & TORCH) range.in_torch = enter_torch_range(name, given, count);
    if ((range.in_nvtx = profilers & NVTX)) nvtx_push(name);
    return range;
}

void range_end(Range range) {
    innermost = range.outer;
    if (range.in_nvtx) nvtx_pop();
    if (!range.in_torch) return;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(PyObject_CallMethod(range.in_torch, "__exit__", "OOO", Py_None, Py_None, Py_None));
    Py_DECREF(range.in_torch);
    PyErr_Restore(type, error, traceback);
}

static PyObject *record_in_torch(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *range, *tensor;
    int is_on;
    if (!PyArg_ParseTuple(arguments, "pOO!", &is_on, &range, &PyType_Type, &tensor)) return NULL;
    mutex_lock(&cache_lock);
    if (!torch_range) {
        torch_range = Py_NewRef(range);
        torch_tensor = Py_NewRef(tensor);
    }
    recording_profilers = (recording_profilers & ~TORCH) | (is_on ? TORCH : 0);
    mutex_unlock(&cache_lock);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"record_in_torch", record_in_torch, METH_VARARGS,
     "Say whether torch's profiler is recording, and give its class of ranges and Tensor."},
    {0},
};

int ranges_install(PyObject *module) {
    recording_profilers = nvtx_is_wanted() ? NVTX : 0;
    return PyModule_AddFunctions(module, functions);
}
