#include "dlpack.h"

#include "dtypes.h"

static const char LEGACY[] = "dltensor", VERSIONED[] = "dltensor_versioned";

int dlpack_read(Frame *frame, Array *array, const DlTensor *view) {
    int dtype = dtype_of_dlpack(view->code, view->bits, view->lanes);
    if (dtype == PFO_NO_DTYPE || view->ndim > PFO_MAX_AXES) return DECLINED;
    if (view->device_type == PFO_CUDA || view->device_type == PFO_ROCM) {
        array->device = view->device_type;
        array->device_index = view->device_id;
    } else if (view->device_type != PFO_CPU) {
        return DECLINED;
    }
    return set_layout(&frame->check, array, (void *)((uintptr_t)view->data + view->byte_offset),
                      dtype, view->ndim, view->shape, view->strides, dtype_info[dtype].itemsize);
}

/* A capsule that still has its first name owns its tensor. A deleter may run Python code. */
static void destroy_capsule(PyObject *capsule) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (PyCapsule_IsValid(capsule, VERSIONED)) {
        DlVersioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
        if (managed->deleter) managed->deleter(managed);
    } else if (PyCapsule_IsValid(capsule, LEGACY)) {
        DlLegacy *managed = PyCapsule_GetPointer(capsule, LEGACY);
        if (managed->deleter) managed->deleter(managed);
    }
    PyErr_Restore(type, error, traceback);
}

/* Returns ((data, byte offset), shape, strides, dtype, device type, device index, flags, owner),
 * and gives up the caller's reference to `owner`. */
static PyObject *unpack(const DlTensor *tensor, uint64_t flags, PyObject *owner) {
    if (tensor->ndim < 0 || tensor->ndim > PFO_MAX_AXES || (tensor->ndim && !tensor->shape)) {
        PyErr_Format(PyExc_ValueError, "it has %d axes, and the limit is %d", tensor->ndim,
                     PFO_MAX_AXES);
        Py_DECREF(owner);
        return NULL;
    }
    int dtype = dtype_of_dlpack(tensor->code, tensor->bits, tensor->lanes);
    PyObject *strides =
        tensor->strides ? tuple_of_sizes(tensor->strides, tensor->ndim) : Py_NewRef(Py_None);
    return Py_BuildValue("((KK)NN(iiii)iiKN)", (uintptr_t)tensor->data, tensor->byte_offset,
                         tuple_of_sizes(tensor->shape, tensor->ndim), strides, dtype, tensor->code,
                         tensor->bits, tensor->lanes, tensor->device_type, tensor->device_id, flags,
                         owner);
}

static PyObject *unpack_versioned(DlVersioned *managed, PyObject *owner) {
    if (managed->major == 1) return unpack(&managed->tensor, managed->flags, owner);
    PyErr_Format(PyExc_BufferError, "it is DLPack version %u, and only version 1 is understood",
                 managed->major);
    Py_DECREF(owner);
    return NULL;
}

static PyObject *take_capsule(PyObject *Py_UNUSED(module), PyObject *capsule) {
    bool versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (!versioned && !PyCapsule_IsValid(capsule, LEGACY))
        return PyErr_Format(PyExc_BufferError, "__dlpack__ gave %R, not an unused capsule",
                            capsule);
    const char *name = versioned ? VERSIONED : LEGACY;
    void *managed = PyCapsule_GetPointer(capsule, name);
    PyObject *owner = PyCapsule_New(managed, name, destroy_capsule);
    if (!owner) return NULL;
    PyCapsule_SetName(capsule, versioned ? "used_dltensor_versioned" : "used_dltensor");
    if (versioned) return unpack_versioned(managed, owner);
    return unpack(&((DlLegacy *)managed)->tensor, 0, owner);
}

const DlExchange *dlpack_exchange(PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, "dlpack_exchange_api")) return NULL;
    const DlExchange *api = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    while (api && api->major != 1) api = api->older;
    return api;
}

static PyObject *exchange_failed(void) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_BufferError, "its exchange API gave no tensor");
    return NULL;
}

/* Returns (what take_capsule would, the producer's stream), or None for an unknown table. */
static PyObject *take_exchanged(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *object;
    if (!PyArg_ParseTuple(arguments, "OO", &capsule, &object)) return NULL;
    const DlExchange *api = dlpack_exchange(capsule);
    if (!api || !api->export_tensor) Py_RETURN_NONE;
    DlVersioned *managed = NULL;
    if (api->export_tensor(object, &managed) != 0 || !managed) return exchange_failed();
    PyObject *owner = PyCapsule_New(managed, VERSIONED, destroy_capsule);
    PyObject *fields = owner ? unpack_versioned(managed, owner) : NULL;
    if (!fields) return NULL;
    void *stream = NULL;
    const DlTensor *tensor = &managed->tensor;
    if (tensor->device_type != PFO_CPU && api->current_stream &&
        api->current_stream(tensor->device_type, tensor->device_id, &stream) != 0) {
        Py_DECREF(fields);
        return exchange_failed();
    }
    return Py_BuildValue("(NK)", fields, (uintptr_t)stream);
}

static void release(void *managed, PyObject *owner) {
    if (Py_IsInitialized()) { /* a consumer may hold a tensor until after Python has ended */
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(owner);
        PyGILState_Release(state);
    }
    free(managed);
}

static void delete_legacy(DlLegacy *managed) { release(managed, managed->manager); }
static void delete_versioned(DlVersioned *managed) { release(managed, managed->manager); }

PyObject *dlpack_capsule(const DlTensor *tensor, PyObject *owner, bool versioned, uint64_t flags) {
    void *managed = malloc(versioned ? sizeof(DlVersioned) : sizeof(DlLegacy));
    if (!managed) return PyErr_NoMemory();
    if (versioned)
        *(DlVersioned *)managed = (DlVersioned){1, 1, owner, delete_versioned, flags, *tensor};
    else
        *(DlLegacy *)managed = (DlLegacy){*tensor, owner, delete_legacy};
    PyObject *capsule = PyCapsule_New(managed, versioned ? VERSIONED : LEGACY, destroy_capsule);
    if (capsule)
        Py_INCREF(owner);
    else
        free(managed);
    return capsule;
}

static PyMethodDef functions[] = {
    {"take_capsule", take_capsule, METH_O, "Consume a DLPack capsule."},
    {"take_exchanged", take_exchanged, METH_VARARGS, "Export through DLPack's C exchange API."},
    {0},
};

int dlpack_install(PyObject *module) { return PyModule_AddFunctions(module, functions); }
