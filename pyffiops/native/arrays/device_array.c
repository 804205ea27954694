#include "device_array.h"

#include <structmember.h>

#include "array.h"
#include "dlpack.h"
#include "dtypes.h"

typedef struct DeviceArray {
    PyObject_HEAD
    const Device *device;
    void *data;
    int64_t offset;  /* where `data` is a handle */
    PyObject *owner; /* of memory from elsewhere; NULL if the memory is ours */
    void *event;
    atomic_bool pending; /* whether `event` marks work that the default stream has not waited for */
    atomic_bool
        shared; /* whether another library may be using it on a stream that we cannot follow */
    bool is_permuted; /* whether its axes lie in memory in another order than their own */
    int dtype, ndim;
    int64_t bytes, shape[PFO_MAX_AXES], strides[PFO_MAX_AXES];
} DeviceArray;

static _Atomic(PyTypeObject *) public_type;

static COLD PyObject *device_failed(int type, const char *action, int error) {
    Invocation report;
    invocation_begin(&report);
    report.call.device = type;
    invocation_device_failed(&report, action, error);
    PyObject *no_prefix = PyUnicode_New(0, 0);
    if (no_prefix) raise_from_python(PY_raise_status, report.status, no_prefix, report.message);
    Py_XDECREF(no_prefix);
    return NULL;
}

int wait_for_device(const Device *device) {
    PyThreadState *thread = PyEval_SaveThread();
    int error = device->table->synchronize(device->index);
    restore_thread(thread);
    return error;
}

int hold_until_done(const Device *device, void *stream, PyObject *object) {
    if (device_is_capturing(device, stream))
        return 0; /* a graph's inputs are its owner's to keep */
    void *event = NULL;
    if (event_record(device, stream, &event) != 0 || event_has_happened(device, event)) {
        event_destroy(device, event);
        return 0;
    }
    PyObject *none = call_python(PY_hold, device->type, device->index, (uintptr_t)event, object);
    Py_XDECREF(none);
    return none ? 0 : -1;
}

static bool needs_ordering(const DeviceArray *array, void *stream) {
    return (array->pending || stream != array->device->default_stream) &&
           !device_is_capturing(array->device, stream);
}

int device_array_ready(PyObject *object, void *stream) {
    DeviceArray *array = (DeviceArray *)object;
    const Device *device = array->device;
    if (!needs_ordering(array, stream)) return 0;
    if (array->pending) return event_wait(device, stream, array->event);
    return device_order(device, device->default_stream, stream);
}

int device_array_used(PyObject *object, void *stream) {
    DeviceArray *array = (DeviceArray *)object;
    const Device *device = array->device;
    if (!needs_ordering(array, stream)) return 0;
    /* Another thread may have used the array since device_array_ready. */
    mutex_lock(&cache_lock);
    int error = array->pending ? event_wait(device, stream, array->event) : 0;
    if (!error && stream != device->default_stream)
        error = event_record(device, stream, &array->event);
    if (!error) array->pending = stream != device->default_stream;
    mutex_unlock(&cache_lock);
    return error;
}

static int read_device_array(Frame *frame, Array *array) {
    const DeviceArray *object = (DeviceArray *)array->object;
    array->device = object->device->type;
    array->device_index = object->device->index;
    int64_t steps[PFO_MAX_AXES], *strides = object->is_permuted ? steps : NULL;
    for (int i = 0; strides && i < object->ndim; i++)
        steps[i] = object->strides[i] * dtype_info[object->dtype].itemsize;
    if (has_handles(object->device))
        return set_handle_layout(&frame->check, array, (PfoMemory){object->data, object->offset},
                                 object->dtype, object->ndim, object->shape, strides);
    return set_layout(&frame->check, array, object->data, object->dtype, object->ndim,
                      object->shape, strides, 1);
}

static void *dense_data(PyObject *object, int dtype, const PfoCall *call, UNUSED int hints,
                        Extents *shape) {
    const DeviceArray *array = (DeviceArray *)object;
    if (Py_TYPE(object) != public_type || array->pending || array->offset || array->is_permuted ||
        array->device->type != call->device || array->device->index != call->device_index ||
        array->dtype != dtype)
        return NULL;
    *shape = (Extents){array->ndim, array->shape};
    return array->data;
}

static uint64_t hash(PyObject *object) {
    const DeviceArray *array = (DeviceArray *)object;
    if (Py_TYPE(object) != public_type) return 0;
    return hash_layout(array->device->index << 8 | array->dtype, array->ndim, array->shape);
}

/* The caller has checked that the size does not overflow. */
static DeviceArray *new_device_array(const Device *device, int dtype, int ndim,
                                     const int64_t *shape) {
    if (!public_type) public_type = (PyTypeObject *)call_python(PY_device_array_type);
    PyTypeObject *type = public_type;
    DeviceArray *array = type ? (DeviceArray *)type->tp_alloc(type, 0) : NULL;
    if (!array) return NULL;
    array->device = device;
    array->dtype = dtype;
    array->ndim = ndim;
    array->bytes = dtype_info[dtype].itemsize;
    for (int64_t i = ndim - 1, stride = 1; i >= 0; stride *= shape[i] ? shape[i] : 1, i--) {
        array->bytes *= array->shape[i] = shape[i];
        array->strides[i] = stride;
    }
    return array;
}

static PyObject *allocate_on(const Device *device, void *stream, int dtype, int ndim,
                             const int64_t *shape) {
    DeviceArray *array = new_device_array(device, dtype, ndim, shape);
    if (!array || array->bytes == 0) return (PyObject *)array;
    int error = device_allocate(device, stream, array->bytes, &array->data);
    if (error) array->data = NULL;
    if (!error) error = device_array_used((PyObject *)array, stream);
    if (!error) return (PyObject *)array;
    Py_DECREF(array);
    return device_failed(device->type, "allocating a DeviceArray", error);
}

static PyObject *allocate(const Invocation *invocation, int dtype, int ndim, const int64_t *shape) {
    if (device_is_capturing(invocation->device, invocation->call.stream))
        return PyErr_Format(
            PyExc_ValueError,
            "a DeviceArray cannot be allocated while a graph is captured. Pass out=.");
    return allocate_on(invocation->device, invocation->call.stream, dtype, ndim, shape);
}

/* _create(dtype, shape, type, index) allocates; _create(..., address, offset, owner, stream) wraps.
 */
static PyObject *create(PyObject *Py_UNUSED(class), PyObject *arguments) {
    PyObject *shape_tuple, *owner = NULL, *array = NULL;
    int dtype, type, index;
    unsigned long long address = 0, offset = 0, stream = 0;
    int64_t shape[PFO_MAX_AXES];
    if (!PyArg_ParseTuple(arguments, "iOii|KKOK", &dtype, &shape_tuple, &type, &index, &address,
                          &offset, &owner, &stream))
        return NULL;
    int ndim = sizes_of_tuple(shape_tuple, shape);
    if (ndim < 0) return NULL;
    DeviceScope scope;
    int error = device_enter(&scope, type, index);
    if (!error && !owner) {
        array = allocate_on(scope.device, scope.device->default_stream, dtype, ndim, shape);
    } else if (!error && (array = (PyObject *)new_device_array(scope.device, dtype, ndim, shape))) {
        ((DeviceArray *)array)->data = (void *)(uintptr_t)address;
        ((DeviceArray *)array)->offset = (int64_t)offset;
        ((DeviceArray *)array)->owner = Py_NewRef(owner);
        if ((error =
                 device_array_used(array, device_stream(scope.device, (void *)(uintptr_t)stream))))
            Py_CLEAR(array);
    }
    device_leave(&scope);
    return error ? device_failed(type, "using the device", error) : array;
}

/* _copy(address, to_device): a blocking copy from or to dense host memory. */
static PyObject *copy(PyObject *self, PyObject *arguments) {
    DeviceArray *array = (DeviceArray *)self;
    const Device *device = array->device;
    unsigned long long address;
    int to_device;
    if (!PyArg_ParseTuple(arguments, "Kp", &address, &to_device)) return NULL;
    DeviceScope scope;
    int error = device_enter(&scope, device->type, device->index);
    if (!error) error = device_array_used(self, device->default_stream);
    if (!error && array->bytes) {
        PfoMemory host = {(void *)(uintptr_t)address, 0}, own = {array->data, array->offset};
        PyThreadState *thread = PyEval_SaveThread();
        error = device->table->copy(device->index, device->default_stream,
                                    to_device ? PFO_COPY_TO_DEVICE : PFO_COPY_TO_HOST,
                                    to_device ? own : host, to_device ? host : own, array->bytes);
        restore_thread(thread);
    }
    device_leave(&scope);
    return error ? device_failed(device->type, "copying a DeviceArray", error) : Py_NewRef(Py_None);
}

/* _share(stream): makes a consumer's stream wait for the array. 0 is the default one, and None is
 * none. Work on any but the default one cannot be followed. */
static PyObject *share(PyObject *self, PyObject *handle) {
    DeviceArray *array = (DeviceArray *)self;
    const Device *device = array->device;
    void *stream = handle == Py_None ? NULL : device_stream(device, PyLong_AsVoidPtr(handle));
    if (PyErr_Occurred()) return NULL;
    bool is_followed = handle != Py_None && stream == device->default_stream;
    if (!is_followed) array->shared = true;
    DeviceScope scope;
    int error = device_enter(&scope, device->type, device->index);
    if (!error && handle != Py_None)
        error = (is_followed ? device_array_used : device_array_ready)(self, stream);
    device_leave(&scope);
    return error ? device_failed(device->type, "sharing a DeviceArray", error) : Py_NewRef(Py_None);
}

/* _permute(axes): reorders the axes of an array that nothing has seen yet. */
static PyObject *permute(PyObject *self, PyObject *tuple) {
    DeviceArray *array = (DeviceArray *)self;
    int64_t axes[PFO_MAX_AXES], shape[PFO_MAX_AXES], strides[PFO_MAX_AXES];
    if (sizes_of_tuple(tuple, axes) < 0) return NULL;
    for (int i = 0; i < array->ndim; i++)
        shape[i] = array->shape[axes[i]], strides[i] = array->strides[axes[i]];
    memcpy(array->shape, shape, array->ndim * sizeof *shape);
    memcpy(array->strides, strides, array->ndim * sizeof *strides);
    array->is_permuted = true;
    return Py_NewRef(self);
}

static PyObject *get_steps(PyObject *self, void *Py_UNUSED(closure)) {
    if (!((DeviceArray *)self)->is_permuted) Py_RETURN_NONE;
    return tuple_of_sizes(((DeviceArray *)self)->strides, ((DeviceArray *)self)->ndim);
}

static PyObject *wait_for_work(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const Device *device = ((DeviceArray *)self)->device;
    DeviceScope scope;
    int error = device_enter(&scope, device->type, device->index);
    if (!error) error = wait_for_device(device);
    device_leave(&scope);
    return error ? device_failed(device->type, "waiting for a DeviceArray", error)
                 : Py_NewRef(Py_None);
}

static PyObject *capsule(PyObject *self, PyObject *arguments) {
    DeviceArray *array = (DeviceArray *)self;
    int versioned;
    unsigned long long flags;
    if (!PyArg_ParseTuple(arguments, "pK", &versioned, &flags)) return NULL;
    DTypeInfo info = dtype_info[array->dtype];
    DlTensor tensor = {array->data,  array->device->type, array->device->index,
                       array->ndim,  info.dlpack_code,    info.itemsize * 8 / info.lanes,
                       info.lanes,   array->shape,        array->strides,
                       array->offset};
    return dlpack_capsule(&tensor, self, versioned, flags);
}

/* While a graph is captured the default stream may be out of use, so then too this waits. */
static void release_memory(DeviceArray *array) {
    const Device *device = array->device;
    bool waits = array->shared || device_is_in_capture(device, device->default_stream);
    if (waits)
        wait_for_device(device);
    else
        device_array_used((PyObject *)array, device->default_stream);
    event_destroy(device, array->event);
    if (!array->owner && array->data)
        device->table->free(device->index, device->default_stream, array->data);
    if (array->owner && array->owner != Py_None && !waits &&
        hold_until_done(device, device->default_stream, array->owner) < 0)
        PyErr_WriteUnraisable(array->owner);
}

/* At exit the driver may be gone, and in a forked child it is not ours. */
static void finalize(PyObject *self) {
    DeviceArray *array = (DeviceArray *)self;
    if (!Py_IsInitialized()) return;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    DeviceScope scope;
    if (device_enter(&scope, array->device->type, array->device->index) == 0) release_memory(array);
    device_leave(&scope);
    PyErr_Restore(type, error, traceback);
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((DeviceArray *)self)->owner);
    return 0;
}

static void dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    finalize(self);
    Py_XDECREF(((DeviceArray *)self)->owner);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    return tuple_of_sizes(((DeviceArray *)self)->shape, ((DeviceArray *)self)->ndim);
}

static PyObject *get_device(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(((DeviceArray *)self)->device->index);
}

static PyObject *get_device_type(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(((DeviceArray *)self)->device->type);
}

static PyGetSetDef properties[] = {
    {"_steps", get_steps, NULL, NULL, NULL},
    {"_device_type", get_device_type, NULL, NULL, NULL},
    {"shape", get_shape, NULL, "The size of each axis.", NULL},
    {"device", get_device, NULL, "The number of its device.", NULL},
    {0},
};

static PyMemberDef members[] = {
    {"address", T_ULONGLONG, offsetof(DeviceArray, data), READONLY, "Its address, or its handle."},
    {"offset", T_LONGLONG, offsetof(DeviceArray, offset), READONLY, "Its bytes into a handle."},
    {"nbytes", T_LONGLONG, offsetof(DeviceArray, bytes), READONLY, "Its size in bytes."},
    {"_dtype_code", T_INT, offsetof(DeviceArray, dtype), READONLY, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"_create", create, METH_VARARGS | METH_STATIC, NULL},
    {"_copy", copy, METH_VARARGS, NULL},
    {"_share", share, METH_O, NULL},
    {"_permute", permute, METH_O, NULL},
    {"_wait", wait_for_work, METH_NOARGS, NULL},
    {"_capsule", capsule, METH_VARARGS, NULL},
    {0},
};

static PyTypeObject DeviceArrayType = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pyffiops._core.DeviceArray",
    .tp_basicsize = sizeof(DeviceArray),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = traverse,
    .tp_dealloc = dealloc,
    .tp_getset = properties,
    .tp_members = members,
    .tp_methods = methods,
};

static int install(PyObject *module) { return PyModule_AddType(module, &DeviceArrayType); }

const ArrayKind device_array_kind = {"device_array",           .allocate = allocate,
                                     .install = install,       .read = read_device_array,
                                     .dense_data = dense_data, .hash = hash};
