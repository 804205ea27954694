#include "objects.h"

#include "../arrays/device_array.h"
#include "claims.h"

typedef struct Object {
    PyObject_HEAD
    void (*destroy)(void *);
    _Atomic uint64_t version; /* how many kernels have been given it as Mut */
    Queue queue;              /* whose lock guards the rest */
    void *pointer;            /* NULL once it is closed */
    const Device *device;     /* where work that uses it may still be queued */
    bool is_captured;         /* by a graph, which may use it again at any time */
} Object;

/* Sorted by address, so that two calls never each wait for an object that the other has. */
typedef struct ObjectUse {
    struct ObjectUse *next;
    Object *object;
    const Parameter *parameter; /* NULL for close() */
    PfoValue value;
    Claim *claim;
    Answer answer;
} ObjectUse;

/* Takes the objects in order. Returns the first use that cannot have its own yet, or NULL. */
static ObjectUse *try_to_take(ObjectUse *use) {
    for (; use; use = use->next) {
        if (use->claim)
            use->answer = claim_try(use->claim);
        else
            use->claim = claim_new(&use->object->queue, !use->parameter || use->parameter->written,
                                   &use->answer);
        if (!use->claim || use->answer != GRANTED) break;
    }
    return use;
}

/* Returns NULL once it has every object. Otherwise the use that failed: with an error set if its
 * answer is BUSY, as it is after Ctrl-C. */
static ObjectUse *take(ObjectUse *uses) {
    ObjectUse *blocked;
    while ((blocked = try_to_take(uses)) && blocked->claim && blocked->answer == BUSY) {
        claim_wait(blocked->claim);
        /* A signal's handler may use these very objects. */
        for (ObjectUse *use = uses; use != blocked->next; use = use->next) claim_pause(use->claim);
        if (PyErr_CheckSignals() < 0) break;
    }
    return blocked;
}

/* Calls `then`, if any, with the device current and idle. In a forked child it is neither. */
static void after_work_on(const Device *device, void (*then)(void *), void *pointer) {
    DeviceScope scope = {0};
    PyThreadState *thread = PyEval_SaveThread();
    if (device && device_enter(&scope, device->type, device->index) == 0)
        device->table->synchronize(device->index);
    if (then && (!device || scope.device)) then(pointer);
    device_leave(&scope);
    restore_thread(thread);
}

/* An object remembers one device, so the work on an earlier one is waited for here. */
static void note_device(Object *object, const Invocation *invocation) {
    bool is_captured = device_is_capturing(invocation->device, invocation->call.stream);
    mutex_lock(&object->queue.lock);
    const Device *earlier = object->device;
    object->device = invocation->device;
    object->is_captured |= is_captured;
    mutex_unlock(&object->queue.lock);
    if (earlier && earlier != invocation->device) after_work_on(earlier, NULL, NULL);
}

NOINLINE PfoValue *read_object(Frame *frame, int index, PyObject *given) {
    const Parameter *parameter = &frame->check.plan->parameters[index];
    PyObject *type = frame->python->parameters[index].class_type;
    if ((PyObject *)Py_TYPE(given) != type) {
        raise_from_python(PY_wrong_class, frame->python->prefix, parameter->name, type, given);
        return NULL;
    }
    ObjectUse **link = &frame->objects;
    while (*link && (uintptr_t)(*link)->object < (uintptr_t)given) link = &(*link)->next;
    if (*link && (PyObject *)(*link)->object == given) {
        if (!parameter->written && !(*link)->parameter->written) return &(*link)->value;
        frame_fail(frame, PyExc_ValueError,
                   "%s and %s are the same object, and one of them is Mut.",
                   (*link)->parameter->name, parameter->name);
        return NULL;
    }
    ObjectUse *use = check_take(&frame->check, sizeof *use);
    if (!use) return NULL;
    *use = (ObjectUse){
        *link, (Object *)given, parameter, {sizeof(PfoValue), .kind = PFO_KIND_OBJECT}, NULL, BUSY};
    *link = use;
    return &use->value;
}

static COLD int refuse_use(Frame *frame, const ObjectUse *use) {
    if (use->answer == BUSY) return -1;
    return frame_fail(frame, PyExc_RuntimeError,
                      use->answer == HELD_AT_EXIT
                          ? "%s is in use by a daemon thread, and Python is exiting."
                          : "%s is in use by an unfinished call of this same thread.",
                      use->parameter->name);
}

NOINLINE int take_objects(Frame *frame) {
    const ObjectUse *refused = take(frame->objects);
    if (refused) return refuse_use(frame, refused);
    for (ObjectUse *use = frame->objects; use; use = use->next) {
        if (!(use->value.data = use->object->pointer))
            return frame_fail(frame, PyExc_ValueError, "%s is closed.", use->parameter->name);
        if (use->object->queue.is_torn)
            return frame_fail(frame, PyExc_RuntimeError,
                              "another thread was changing %s when this process was forked, so its "
                              "state here is unknown. Make it again, or fork between such calls.",
                              use->parameter->name);
    }
    return 0;
}

void note_object_writes(Frame *frame) {
    for (ObjectUse *use = frame->objects; use; use = use->next) {
        if (!use->parameter->written) continue;
        use->object->version++;
        use->claim->has_begun_writing = true;
    }
}

NOINLINE void release_objects(Frame *frame) {
    for (ObjectUse *use = frame->objects; use && use->claim; use = use->next) {
        if (use->value.data && frame->check.invocation.device)
            note_device(use->object, &frame->check.invocation);
        claim_end(use->claim);
    }
}

PyObject *new_object(const Frame *frame, int index, void *pointer) {
    const Parameter *output = &frame->check.plan->parameters[index];
    const Device *device = frame->check.invocation.device;
    PyTypeObject *type = (PyTypeObject *)frame->python->parameters[index].class_type;
    Object *object = (Object *)type->tp_alloc(type, 0);
    if (!object) {
        after_work_on(device, output->destroy, pointer);
        return NULL;
    }
    object->destroy = output->destroy;
    queue_begin(&object->queue);
    object->pointer = pointer;
    object->device = device;
    return (PyObject *)object;
}

/* What a thread that is gone was changing, or is still using at exit, cannot be destroyed. */
static PyObject *close_object(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Object *object = (Object *)self;
    ObjectUse use = {.object = object, .answer = BUSY};
    take(&use);
    bool closes = use.answer == GRANTED || use.answer == HELD_AT_EXIT;
    if (closes) {
        mutex_lock(&object->queue.lock);
        void *pointer = object->pointer;
        object->pointer = NULL; /* first, so that a child forked meanwhile finds it closed */
        mutex_unlock(&object->queue.lock);
        if (pointer && use.answer == GRANTED && !object->queue.is_torn)
            after_work_on(object->device, object->destroy, pointer);
    } else if (use.answer == HELD_BY_ITSELF) {
        PyErr_Format(PyExc_RuntimeError,
                     "this %s cannot be closed during a call of the same thread that uses it.",
                     Py_TYPE(self)->tp_name);
    }
    if (use.claim) claim_end(use.claim);
    return closes ? Py_NewRef(Py_None) : NULL;
}

static PyObject *is_closed(PyObject *self, void *Py_UNUSED(closure)) {
    Object *object = (Object *)self;
    mutex_lock(&object->queue.lock);
    bool closed = !object->pointer;
    mutex_unlock(&object->queue.lock);
    return PyBool_FromLong(closed);
}

static PyObject *version_of(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromUnsignedLongLong(((Object *)self)->version);
}

static void dealloc(PyObject *self) {
    Object *object = (Object *)self;
    queue_end(&object->queue);
    if (object->pointer && !object->queue.is_torn && !object->is_captured)
        after_work_on(object->device, object->destroy, object->pointer);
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

int objects_install(PyObject *module) {
    claims_install();
    return PyModule_AddType(module, &ObjectType);
}
