#include "objects.h"

#include "../arrays/device_array.h"

typedef struct Object {
    PyObject_HEAD
    void (*destroy)(void *);
    Mutex lock; /* guards the rest */
    ConditionVariable released;
    void *pointer;        /* NULL once it is closed */
    int users;            /* calls that read it, or -1 for one that changes or closes it */
    int waiting_writers;  /* who go before new readers */
    uint64_t version;     /* how many kernels have been given it as Mut */
    const Device *device; /* where work that uses it may still be queued */
} Object;

/* Sorted by address, so that two calls never each wait for an object that the other has. */
typedef struct ObjectUse {
    struct ObjectUse *next;
    Object *object;
    const Parameter *parameter;
    PfoValue value;
    bool is_taken;
} ObjectUse;

static bool try_to_take(Object *object, bool writes) {
    if (writes ? object->users != 0 : object->users < 0 || object->waiting_writers) return false;
    object->users = writes ? -1 : object->users + 1;
    return true;
}

static void take(Object *object, bool writes) {
    mutex_lock(&object->lock);
    bool is_taken = try_to_take(object, writes);
    mutex_unlock(&object->lock);
    if (is_taken) return;
    PyThreadState *thread = PyEval_SaveThread();
    mutex_lock(&object->lock);
    object->waiting_writers += writes;
    while (!try_to_take(object, writes)) condition_wait(&object->released, &object->lock);
    object->waiting_writers -= writes;
    mutex_unlock(&object->lock);
    PyEval_RestoreThread(thread);
}

/* Calls `then`, if any, with the device current and idle. In a forked child it is neither. */
static void after_work_on(const Device *device, void (*then)(void *), void *pointer) {
    DeviceScope scope = {0};
    PyThreadState *thread = PyEval_SaveThread();
    if (device && device_enter(&scope, device->type, device->index) == 0)
        device->table->synchronize(device->index);
    if (then && (!device || scope.device)) then(pointer);
    device_leave(&scope);
    PyEval_RestoreThread(thread);
}

/* An object remembers one device, so the work on an earlier one is waited for here. */
static void release(Object *object, const Device *device) {
    mutex_lock(&object->lock);
    const Device *earlier = object->device;
    if (device) object->device = device;
    mutex_unlock(&object->lock);
    if (device && earlier && earlier != device) after_work_on(earlier, NULL, NULL);
    mutex_lock(&object->lock);
    object->users = object->users < 0 ? 0 : object->users - 1;
    if (object->users == 0) condition_broadcast(&object->released);
    mutex_unlock(&object->lock);
}

PfoValue *read_object(Frame *frame, const Parameter *parameter, PyObject *given) {
    if ((PyObject *)Py_TYPE(given) != parameter->class_type) {
        raise_from_python("calling.objects", "wrong_class", "(OOOO)", frame->plan->prefix,
                          parameter->name, parameter->class_type, given);
        return NULL;
    }
    ObjectUse **link = &frame->objects;
    while (*link && (uintptr_t)(*link)->object < (uintptr_t)given) link = &(*link)->next;
    if (*link && (PyObject *)(*link)->object == given) {
        if (!parameter->written && !(*link)->parameter->written) return &(*link)->value;
        frame_fail(frame, PyExc_ValueError,
                   "%U and %U are the same object, and one of them is Mut.",
                   (*link)->parameter->name, parameter->name);
        return NULL;
    }
    ObjectUse *use = frame_take(frame, sizeof *use);
    if (!use) return NULL;
    *use = (ObjectUse){
        *link, (Object *)given, parameter, {sizeof(PfoValue), .kind = PFO_KIND_OBJECT}, false};
    *link = use;
    return &use->value;
}

int take_objects(Frame *frame) {
    for (ObjectUse *use = frame->objects; use; use = use->next) {
        take(use->object, use->parameter->written);
        use->is_taken = true;
        if (!(use->value.data = use->object->pointer))
            return frame_fail(frame, PyExc_ValueError, "%U is closed.", use->parameter->name);
    }
    return 0;
}

void note_object_writes(Frame *frame) {
    for (ObjectUse *use = frame->objects; use; use = use->next) {
        if (!use->parameter->written) continue;
        mutex_lock(&use->object->lock);
        use->object->version++;
        mutex_unlock(&use->object->lock);
    }
}

void release_objects(Frame *frame) {
    for (ObjectUse *use = frame->objects; use && use->is_taken; use = use->next)
        release(use->object, frame->invocation.device);
}

PyObject *new_object(const Parameter *output, void *pointer, const Device *device) {
    PyTypeObject *type = (PyTypeObject *)output->class_type;
    Object *object = (Object *)type->tp_alloc(type, 0);
    if (!object) {
        after_work_on(device, output->destroy, pointer);
        return NULL;
    }
    object->destroy = output->destroy;
    object->lock = (Mutex)MUTEX_INITIALIZER;
    object->released = (ConditionVariable)CONDITION_INITIALIZER;
    object->pointer = pointer;
    object->device = device;
    return (PyObject *)object;
}

static PyObject *close_object(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Object *object = (Object *)self;
    take(object, true);
    void *pointer = object->pointer;
    if (pointer) after_work_on(object->device, object->destroy, pointer);
    mutex_lock(&object->lock);
    object->pointer = NULL;
    mutex_unlock(&object->lock);
    release(object, NULL);
    Py_RETURN_NONE;
}

static PyObject *is_closed(PyObject *self, void *Py_UNUSED(closure)) {
    Object *object = (Object *)self;
    mutex_lock(&object->lock);
    bool closed = !object->pointer;
    mutex_unlock(&object->lock);
    return PyBool_FromLong(closed);
}

static PyObject *version_of(PyObject *self, void *Py_UNUSED(closure)) {
    Object *object = (Object *)self;
    mutex_lock(&object->lock);
    uint64_t version = object->version;
    mutex_unlock(&object->lock);
    return PyLong_FromUnsignedLongLong(version);
}

static void dealloc(PyObject *self) {
    Object *object = (Object *)self;
    if (object->pointer) after_work_on(object->device, object->destroy, object->pointer);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"close", close_object, METH_NOARGS, "Wait for all that uses it, and destroy it."},
    {0},
};

static PyGetSetDef properties[] = {
    {"closed", is_closed, NULL, "Whether it has been destroyed.", NULL},
    {"_version", version_of, NULL, "How many kernels have been given it as Mut.", NULL},
    {0},
};

static PyTypeObject ObjectType = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pyffiops._core.Object",
    .tp_basicsize = sizeof(Object),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_dealloc = dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
};

int objects_install(PyObject *module) { return PyModule_AddType(module, &ObjectType); }
