#include "torch_getters.h"

static struct Getters {
    PyObject *requires_grad; /* a descriptor */
    PyObject *is_neg, *is_conj, *storage_offset, *untyped_storage, *resizable, *is_shared;
    PyObject *has_torch_function, *included_keys, *bits_of_keys, *autocast_is_on, *bump_versions;
    unsigned long long tracing_keys;
    PyObject *empty_strided, *dtypes; /* torch's dtype for each of our codes, or None */
} get;

enum { DLPACK_COMPLEX = 5 };

int getters_connect(PyObject *functions) {
    struct Getters found;
    if (!PyArg_ParseTuple(functions, "O!OOOOOOOOOOOKOO!", &PyGetSetDescr_Type, &found.requires_grad,
                          &found.is_neg, &found.is_conj, &found.storage_offset,
                          &found.untyped_storage, &found.resizable, &found.is_shared,
                          &found.has_torch_function, &found.included_keys, &found.bits_of_keys,
                          &found.autocast_is_on, &found.bump_versions, &found.tracing_keys,
                          &found.empty_strided, &PyTuple_Type, &found.dtypes))
        return -1;
    mutex_lock(&cache_lock);
    if (!get.requires_grad) get = found;
    mutex_unlock(&cache_lock);
    return 0;
}

static PyObject *ask(PyObject *function, PyObject *object) {
    return PyObject_Vectorcall(function, &object, 1, NULL);
}

/* Each of these two uses up the answer, which is NULL if torch has raised. */
static bool is(PyObject *answer, PyObject *expected) {
    if (!answer) PyErr_Clear();
    Py_XDECREF(answer);
    return answer == expected;
}

/* All ones, if there is no number. */
static uint64_t number(PyObject *answer) {
    uint64_t value = answer ? PyLong_AsUnsignedLongLongMask(answer) : UINT64_MAX;
    if (value == UINT64_MAX) PyErr_Clear();
    Py_XDECREF(answer);
    return value;
}

bool getters_thread_is_plain(PyObject *tensor) {
    if (!is(ask(get.has_torch_function, tensor), Py_False)) return false;
    PyObject *keys = PyObject_CallNoArgs(get.included_keys);
    uint64_t bits = number(keys ? ask(get.bits_of_keys, keys) : NULL);
    Py_XDECREF(keys);
    return !(bits & get.tracing_keys);
}

bool getters_autocast_is_on(void) {
    return !is(PyObject_CallFunction(get.autocast_is_on, "s", "cpu"), Py_False) ||
           !is(PyObject_CallFunction(get.autocast_is_on, "s", "cuda"), Py_False);
}

/* torch gives no view of a sparse, nested, quantized, opaque, meta or batched tensor, or of one
 * that torch.func has wrapped. A zero tensor, a functional one and one whose storage was freed have
 * no memory, so their address is only their offset. */
bool getters_view(const DlExchange *api, PyObject *tensor, DlTensor *view) {
    uint64_t start = number(ask(get.storage_offset, tensor));
    if (start == UINT64_MAX || !is(ask(get.is_neg, tensor), Py_False)) return false;
    if (api->view(tensor, view) != 0) {
        PyErr_Clear();
        return false;
    }
    return (view->device_type == PFO_CPU || view->device_type == PFO_CUDA) &&
           (uintptr_t)view->data + view->byte_offset != start * (view->bits / 8) &&
           (view->code != DLPACK_COMPLEX || is(ask(get.is_conj, tensor), Py_False));
}

bool getters_requires_grad(PyObject *tensor) {
    return !is(PyGetSetDescr_Type.tp_descr_get(get.requires_grad, tensor, NULL), Py_False);
}

void getters_bump_version(PyObject *tensor) {
    PyObject *tensors = PyTuple_Pack(1, tensor);
    PyObject *done = tensors ? ask(get.bump_versions, tensors) : NULL;
    if (!done) PyErr_WriteUnraisable(get.bump_versions);
    Py_XDECREF(done);
    Py_XDECREF(tensors);
}

/* A file's mapping and what another library lent cannot be resized. Shared memory can. */
bool getters_owns_storage(PyObject *tensor) {
    if (!is(ask(get.has_torch_function, tensor), Py_False)) return false;
    PyObject *storage = ask(get.untyped_storage, tensor);
    bool owns = is(storage ? ask(get.resizable, storage) : NULL, Py_True) &&
                is(ask(get.is_shared, storage), Py_False);
    Py_XDECREF(storage);
    return owns;
}

PyObject *getters_allocate(int dtype, int ndim, const int64_t *shape, const int64_t *strides) {
    if (dtype >= PyTuple_GET_SIZE(get.dtypes) || PyTuple_GET_ITEM(get.dtypes, dtype) == Py_None)
        return NULL;
    PyObject *arguments[] = {tuple_of_sizes(shape, ndim), tuple_of_sizes(strides, ndim),
                             PyTuple_GET_ITEM(get.dtypes, dtype)};
    PyObject *tensor = arguments[0] && arguments[1]
                           ? PyObject_Vectorcall(get.empty_strided, arguments, 3, NULL)
                           : NULL;
    if (!tensor) PyErr_Clear();
    Py_XDECREF(arguments[0]);
    Py_XDECREF(arguments[1]);
    return tensor;
}
