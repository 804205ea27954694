/* The outputs that a kernel makes for itself: scalars, text, objects and Dynamic arrays. */
#include "../arrays/array.h"
#include "objects.h"

/* A str or bytes output, until there is a GIL to make it with. */
typedef struct Text {
    size_t length;
    char bytes[];
} Text;

typedef struct Made {
    Array array; /* first, so that a slot leads back here. Its object is set once it is made. */
    int index;
    _Atomic(Text *) text;
} Made;

static Frame *frame_running(Invocation *invocation) {
    return (Frame *)((char *)invocation - offsetof(Frame, check.invocation));
}

static const char *name_of(const Frame *frame, const Made *made) {
    return frame->check.plan->parameters[made->index].name;
}

static bool is_text(const PfoValue *slot) {
    return slot->kind == PFO_KIND_STR || slot->kind == PFO_KIND_BYTES;
}

/* Returns the output in a slot if it is of that kind, and has not been made yet. */
static Made *awaited(Frame *frame, const PfoValue *slot, int kind, const char *function) {
    const Plan *plan = frame->check.plan;
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        if (frame->check.values[i] != slot || !plan->parameters[i].is_made ||
            (int)slot->kind != kind)
            continue;
        if (!slot->data) return (Made *)slot;
        invocation_fail(&frame->check.invocation, PFO_RUNTIME_ERROR,
                        "the kernel made its output %s twice.", plan->parameters[i].name);
        return NULL;
    }
    invocation_fail(&frame->check.invocation, PFO_RUNTIME_ERROR,
                    "%s was given a slot that is no such output.", function);
    return NULL;
}

static int check_sizes(Frame *frame, const Made *made, int ndim, const int64_t *shape) {
    const PfoValue *sketch = &made->array.value;
    if (ndim != sketch->ndim)
        return invocation_fail(
            &frame->check.invocation, PFO_RUNTIME_ERROR,
            "the kernel allocated %s with %d axes, but its signature gives it %d.",
            name_of(frame, made), ndim, sketch->ndim);
    for (int i = 0; i < ndim; i++) {
        int64_t wanted = sketch->shape[i];
        if (wanted < 0 && shape[i] >= 0) {
            Binding *binding = &frame->check.bindings[DYNAMIC_AXIS(wanted)];
            if (!binding->bound) *binding = (Binding){shape[i], NULL, true};
            wanted = binding->value;
        }
        if (shape[i] != wanted || wanted < 0)
            return invocation_fail(
                &frame->check.invocation, PFO_RUNTIME_ERROR,
                "the kernel gave axis %d of %s the size %lld, which its signature does not allow.",
                i, name_of(frame, made), (long long)shape[i]);
    }
    return PFO_OK;
}

/* Returns the output's new bytes: a copy of `data`, which may lie in the old ones, or else zeros.
 */
static char *replace_text(Frame *frame, Made *made, const void *data, size_t length) {
    Text *text =
        length < PY_SSIZE_T_MAX - sizeof *text ? calloc(1, sizeof *text + length + 1) : NULL;
    if (!text) {
        invocation_fail(&frame->check.invocation, PFO_MEMORY_ERROR,
                        "out of memory for the %zu bytes of its output %s.", length,
                        name_of(frame, made));
        return NULL;
    }
    text->length = length;
    if (data) memcpy(text->bytes, data, length);
    free(atomic_exchange(&made->text, text));
    return text->bytes;
}

static int set_bytes(Invocation *invocation, const PfoValue *slot, const void *data,
                     size_t length) {
    Frame *frame = frame_running(invocation);
    int kind = is_text(slot) ? (int)slot->kind : PFO_KIND_BYTES;
    Made *made = awaited(frame, slot, kind, "pfo_set_str or pfo_set_bytes");
    if (!made) return PFO_RUNTIME_ERROR;
    if (!data && length)
        return invocation_fail(invocation, PFO_RUNTIME_ERROR,
                               "the kernel gave NULL for its output %s.", name_of(frame, made));
    return replace_text(frame, made, data, length) ? PFO_OK : PFO_MEMORY_ERROR;
}

static void *allocate_text(Frame *frame, const PfoValue *slot, int ndim, const int64_t *shape) {
    Made *made = awaited(frame, slot, (int)slot->kind, "pfo_allocate");
    if (!made) return NULL;
    if (ndim == 1 && shape[0] >= 0) return replace_text(frame, made, NULL, (size_t)shape[0]);
    invocation_fail(&frame->check.invocation, PFO_RUNTIME_ERROR,
                    "the kernel must allocate %s with one size, which is not negative.",
                    name_of(frame, made));
    return NULL;
}

/* Takes the GIL back for the caller's allocator, whose exception the call raises in the end. */
static void *allocate(Invocation *invocation, const PfoValue *slot, int ndim,
                      const int64_t *shape) {
    Frame *frame = frame_running(invocation);
    if (is_text(slot)) return allocate_text(frame, slot, ndim, shape);
    if (PyGILState_GetThisThreadState() != frame->thread) {
        invocation_fail(
            invocation, PFO_RUNTIME_ERROR,
            "an output is allocated by the thread that runs the kernel, not in a parallel loop.");
        return NULL;
    }
    Made *made = awaited(frame, slot, PFO_KIND_ARRAY, "pfo_allocate");
    if (!made || invocation->status || check_sizes(frame, made, ndim, shape) != PFO_OK) return NULL;
    PyEval_RestoreThread(frame->thread);
    Array *array = (Array *)allocate_array(&frame->check, made->index, -1, (int)slot->dtype, ndim,
                                           shape, NULL);
    bool is_ready = array && (!invocation->device || order_before(frame) == 0);
    if (!is_ready) PyErr_Fetch(&frame->error[0], &frame->error[1], &frame->error[2]);
    PyEval_SaveThread();
    if (!is_ready) invocation_fail(invocation, PFO_MEMORY_ERROR, "an output could not be made.");
    if (!is_ready || (frame->check.plan->parameters[made->index].zeros &&
                      zero_array(&frame->check, array) != PFO_OK))
        return NULL;
    made->array = *array;
    return slot->data;
}

static int set_object(Invocation *invocation, const PfoValue *slot, void *pointer) {
    Frame *frame = frame_running(invocation);
    Made *made = awaited(frame, slot, PFO_KIND_OBJECT, "pfo_set_object");
    if (made) made->array.value.data = pointer;
    for (int i = frame->check.plan->parameter_count;
         !made && i < frame->check.plan->parameter_count + frame->check.plan->output_count; i++)
        if (frame->check.values[i] == slot && slot->kind == PFO_KIND_OBJECT && pointer &&
            pointer != slot->data)
            frame->check.plan->parameters[i].destroy(pointer);
    return made ? PFO_OK : PFO_RUNTIME_ERROR;
}

PfoValue *await_output(Check *check, int index, const PfoValue *sketch) {
    static const OutputMaker maker = {allocate, set_object, set_bytes};
    Made *made = check_take(check, sizeof *made);
    if (!made) return NULL;
    PfoValue *value = &made->array.value;
    *value =
        sketch ? *sketch : (PfoValue){sizeof *value, .kind = check->plan->parameters[index].kind};
    value->data =
        sketch || value->kind == PFO_KIND_OBJECT || is_text(value) ? NULL : &value->scalar;
    made->array.object = NULL;
    made->index = index;
    atomic_init(&made->text, NULL);
    check->invocation.maker = &maker;
    return value;
}

static PyObject *object_of(Frame *frame, const Made *made) {
    const PfoValue *value = &made->array.value;
    switch (value->kind) {
    case PFO_KIND_INT: return PyLong_FromLongLong(value->scalar.integer);
    case PFO_KIND_FLOAT: return PyFloat_FromDouble(value->scalar.real);
    case PFO_KIND_BOOL: return PyBool_FromLong(value->scalar.integer != 0);
    case PFO_KIND_OBJECT: return new_object(frame, made->index, value->data);
    default: return Py_NewRef(made->array.object);
    }
}

/* Returns -1 with a Python error, or leaves a failure in the invocation. */
static int make_text(Frame *frame, Made *made, const Text *text) {
    const char *bytes = text ? text->bytes : "";
    Py_ssize_t length = text ? (Py_ssize_t)text->length : 0;
    made->array.object = frame_hold(frame, made->array.value.kind == PFO_KIND_STR
                                               ? PyUnicode_DecodeUTF8(bytes, length, NULL)
                                               : PyBytes_FromStringAndSize(bytes, length));
    if (made->array.object) return 0;
    if (!PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) return -1;
    PyErr_Clear();
    invocation_fail(&frame->check.invocation, PFO_RUNTIME_ERROR,
                    "its output %s is not UTF-8. To return other text, declare it as bytes.",
                    name_of(frame, made));
    return 0;
}

NOINLINE int adopt_outputs(Frame *frame) {
    const Plan *plan = frame->check.plan;
    int result = 0;
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        Made *made = (Made *)frame->check.values[i];
        if (!plan->parameters[i].is_made || made->array.value.kind == PFO_KIND_ABSENT) continue;
        if (is_text(&made->array.value)) {
            Text *text = atomic_load(&made->text);
            if (!PyErr_Occurred() && frame->check.invocation.status == PFO_OK)
                result = make_text(frame, made, text);
            free(text);
        } else if (!made->array.value.data) {
            invocation_fail(&frame->check.invocation, PFO_RUNTIME_ERROR,
                            "the kernel returned without making its output %s.",
                            name_of(frame, made));
        } else if (!(made->array.object = frame_hold(frame, object_of(frame, made)))) {
            result = -1;
        }
    }
    if (!frame->error[0]) return result;
    PyErr_Restore(frame->error[0], frame->error[1], frame->error[2]);
    return -1;
}
