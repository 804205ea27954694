#include "device_array.h"

#include <structmember.h>

#include "../call/expressions.h"
#include "array.h"
#include "dlpack.h"
#include "dtypes.h"

typedef struct DeviceArray {
    PyObject_HEAD
    Gpu *gpu;
    void *data;
    PyObject *owner; /* of memory from elsewhere; NULL if the memory is ours */
    void *event;
    bool pending; /* whether `event` marks work that the legacy stream has not waited for */
    bool shared;  /* whether another library may be using it on a stream that we cannot follow */
    int dtype, ndim;
    int64_t bytes, shape[PFO_MAX_AXES], strides[PFO_MAX_AXES];
} DeviceArray;

static PyTypeObject *public_type;

static COLD PyObject *gpu_failed(const char *action, int error) {
    Invocation report;
    invocation_begin(&report);
    report.call.device = PFO_CUDA;
    invocation_gpu_failed(&report, action, error);
    PyObject *no_prefix = PyUnicode_New(0, 0);
    if (no_prefix) raise_status(report.status, no_prefix, report.message);
    Py_XDECREF(no_prefix);
    return NULL;
}

int hold_until_done(const Gpu *gpu, void *stream, PyObject *object) {
    if (gpu_is_capturing(gpu, stream)) return 0; /* a graph's inputs are its owner's to keep */
    void *event = NULL;
    int mode = gpu_relax(gpu), error = gpu_record(gpu, stream, &event);
    bool is_done = error || gpu->driver->event_query(event) == 0;
    gpu_unrelax(gpu, mode);
    if (is_done) {
        if (event) gpu->driver->event_destroy(event);
        return 0;
    }
    PyObject *none = call_python("device.pending", "hold", "(iiKO)", gpu->kind, gpu->index,
                                 (uintptr_t)event, object);
    Py_XDECREF(none);
    return none ? 0 : -1;
}

int device_array_ready(PyObject *object, void *stream) {
    DeviceArray *array = (DeviceArray *)object;
    if (!array->pending && stream == CUDA_LEGACY_STREAM) return 0;
    if (gpu_is_capturing(array->gpu, stream)) return 0;
    if (array->pending) return array->gpu->driver->stream_wait(stream, array->event, 0);
    return gpu_order(array->gpu, CUDA_LEGACY_STREAM, stream);
}

int device_array_used(PyObject *object, void *stream) {
    DeviceArray *array = (DeviceArray *)object;
    if (!array->pending && stream == CUDA_LEGACY_STREAM) return 0;
    if (gpu_is_capturing(array->gpu, stream)) return 0;
    /* Another thread may have used the array since device_array_ready. */
    int error = array->pending ? array->gpu->driver->stream_wait(stream, array->event, 0) : 0;
    if (!error && stream != CUDA_LEGACY_STREAM)
        error = gpu_record(array->gpu, stream, &array->event);
    if (!error) array->pending = stream != CUDA_LEGACY_STREAM;
    return error;
}

int device_array_read(Frame *frame, Array *array) {
    const DeviceArray *object = (DeviceArray *)array->object;
    array->device = PFO_CUDA;
    array->device_index = object->gpu->index;
    return set_layout(frame, array, object->data, object->dtype, object->ndim, object->shape, NULL,
                      1);
}

void *device_array_data_if_alike(PyObject *object, const PfoValue *value, int index) {
    const DeviceArray *array = (DeviceArray *)object;
    bool is_alike = Py_TYPE(object) == public_type && !array->pending &&
                    array->gpu->index == index && array->dtype == (int)value->dtype &&
                    array->ndim == value->ndim &&
                    same_sizes(array->shape, value->shape, array->ndim);
    return is_alike ? array->data : NULL;
}

/* The caller has checked that the size does not overflow. */
static DeviceArray *new_array(Gpu *gpu, int dtype, int ndim, const int64_t *shape) {
    if (!public_type)
        public_type = (PyTypeObject *)call_python("calling.views", "device_array_type", "()");
    DeviceArray *array = public_type ? (DeviceArray *)public_type->tp_alloc(public_type, 0) : NULL;
    if (!array) return NULL;
    array->gpu = gpu;
    array->dtype = dtype;
    array->ndim = ndim;
    array->bytes = dtype_info[dtype].itemsize;
    for (int64_t i = ndim - 1, stride = 1; i >= 0; stride *= shape[i] ? shape[i] : 1, i--) {
        array->bytes *= array->shape[i] = shape[i];
        array->strides[i] = stride;
    }
    return array;
}

PyObject *device_array_allocate(Gpu *gpu, void *stream, int dtype, int ndim, const int64_t *shape) {
    DeviceArray *array = new_array(gpu, dtype, ndim, shape);
    if (!array || array->bytes == 0) return (PyObject *)array;
    int error = gpu_allocate(gpu, stream, array->bytes, &array->data);
    if (error) array->data = NULL;
    if (!error) error = device_array_used((PyObject *)array, stream);
    if (!error) return (PyObject *)array;
    Py_DECREF(array);
    return gpu_failed("allocating a DeviceArray", error);
}

/* _create(dtype, shape, device) allocates; _create(..., address, owner, stream) wraps. */
static PyObject *create(PyObject *Py_UNUSED(type), PyObject *arguments) {
    PyObject *shape_tuple, *owner = NULL, *array = NULL;
    int dtype, index;
    unsigned long long address = 0, stream = 0;
    int64_t shape[PFO_MAX_AXES];
    if (!PyArg_ParseTuple(arguments, "iOi|KOK", &dtype, &shape_tuple, &index, &address, &owner,
                          &stream))
        return NULL;
    int ndim = sizes_of_tuple(shape_tuple, shape);
    if (ndim < 0) return NULL;
    GpuScope scope;
    int error = gpu_enter(&scope, PFO_CUDA, index);
    if (!error && !owner) {
        array = device_array_allocate(scope.gpu, CUDA_LEGACY_STREAM, dtype, ndim, shape);
    } else if (!error && (array = (PyObject *)new_array(scope.gpu, dtype, ndim, shape))) {
        ((DeviceArray *)array)->data = (void *)(uintptr_t)address;
        ((DeviceArray *)array)->owner = Py_NewRef(owner);
        if ((error = device_array_used(array, gpu_stream(PFO_CUDA, (void *)(uintptr_t)stream))))
            Py_CLEAR(array);
    }
    gpu_leave(&scope);
    return error ? gpu_failed("using the GPU", error) : array;
}

/* _copy(address, to_device): a blocking copy from or to dense host memory. */
static PyObject *copy(PyObject *self, PyObject *arguments) {
    DeviceArray *array = (DeviceArray *)self;
    unsigned long long address;
    int to_device;
    if (!PyArg_ParseTuple(arguments, "Kp", &address, &to_device)) return NULL;
    GpuScope scope;
    int error = gpu_enter(&scope, PFO_CUDA, array->gpu->index);
    if (!error) error = device_array_used(self, CUDA_LEGACY_STREAM);
    if (!error && array->bytes) {
        void *host = (void *)(uintptr_t)address;
        PyThreadState *thread = PyEval_SaveThread();
        error = to_device ? array->gpu->driver->upload(array->data, host, array->bytes)
                          : array->gpu->driver->download(host, array->data, array->bytes);
        PyEval_RestoreThread(thread);
    }
    gpu_leave(&scope);
    return error ? gpu_failed("copying a DeviceArray", error) : Py_NewRef(Py_None);
}

/* _share(stream, followed): makes a stream wait for the array; 0 is none. */
static PyObject *share(PyObject *self, PyObject *arguments) {
    DeviceArray *array = (DeviceArray *)self;
    unsigned long long stream;
    int followed;
    if (!PyArg_ParseTuple(arguments, "Kp", &stream, &followed)) return NULL;
    array->shared |= !followed;
    GpuScope scope;
    int error = gpu_enter(&scope, PFO_CUDA, array->gpu->index);
    if (!error && (void *)(uintptr_t)stream == CUDA_LEGACY_STREAM)
        error = device_array_used(self, CUDA_LEGACY_STREAM);
    else if (!error && stream)
        error = device_array_ready(self, (void *)(uintptr_t)stream);
    gpu_leave(&scope);
    return error ? gpu_failed("sharing a DeviceArray", error) : Py_NewRef(Py_None);
}

static PyObject *capsule(PyObject *self, PyObject *arguments) {
    DeviceArray *array = (DeviceArray *)self;
    int versioned;
    unsigned long long flags;
    if (!PyArg_ParseTuple(arguments, "pK", &versioned, &flags)) return NULL;
    DTypeInfo info = dtype_info[array->dtype];
    DlTensor tensor = {
        array->data,       PFO_CUDA, array->gpu->index, array->ndim,    info.dlpack_code,
        info.itemsize * 8, 1,        array->shape,      array->strides, 0};
    return dlpack_capsule(&tensor, self, versioned, flags);
}

static void release_memory(DeviceArray *array) {
    const Gpu *gpu = array->gpu;
    int mode = gpu_relax(gpu);
    device_array_used((PyObject *)array, CUDA_LEGACY_STREAM);
    if (array->shared) {
        PyThreadState *thread = PyEval_SaveThread();
        gpu->driver->synchronize();
        PyEval_RestoreThread(thread);
    }
    if (array->event) gpu->driver->event_destroy(array->event);
    if (!array->owner && array->data) gpu_free(gpu, CUDA_LEGACY_STREAM, array->data);
    gpu_unrelax(gpu, mode);
    if (array->owner && array->owner != Py_None &&
        hold_until_done(gpu, CUDA_LEGACY_STREAM, array->owner) < 0)
        PyErr_WriteUnraisable(array->owner);
}

/* At exit the driver may be gone, and in a forked child it is not ours. */
static void finalize(PyObject *self) {
    DeviceArray *array = (DeviceArray *)self;
    if (!Py_IsInitialized()) return;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    GpuScope scope;
    if (gpu_enter(&scope, PFO_CUDA, array->gpu->index) == 0) release_memory(array);
    gpu_leave(&scope);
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
    return PyLong_FromLong(((DeviceArray *)self)->gpu->index);
}

static PyGetSetDef properties[] = {
    {"shape", get_shape, NULL, "The size of each axis.", NULL},
    {"device", get_device, NULL, "The number of its GPU.", NULL},
    {0},
};

static PyMemberDef members[] = {
    {"address", T_ULONGLONG, offsetof(DeviceArray, data), READONLY, "Its first element's address."},
    {"nbytes", T_LONGLONG, offsetof(DeviceArray, bytes), READONLY, "Its size in bytes."},
    {"_dtype_code", T_INT, offsetof(DeviceArray, dtype), READONLY, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"_create", create, METH_VARARGS | METH_STATIC, NULL},
    {"_copy", copy, METH_VARARGS, NULL},
    {"_share", share, METH_VARARGS, NULL},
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

int device_array_install(PyObject *module) { return PyModule_AddType(module, &DeviceArrayType); }
