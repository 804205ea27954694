/* Turns the outputs that a kernel makes for itself into Python's objects. */
#include "../arrays/array.h"
#include "../check/made.h"
#include "objects.h"

static bool is_own_thread(Check *check) {
    return PyGILState_GetThisThreadState() == frame_of(check)->thread;
}

/* Takes the GIL back for the caller's allocator, whose exception the call raises in the end. */
static PfoValue *allocate_in_kernel(Check *check, int output, int64_t item, int dtype, int ndim,
                                    const int64_t *shape, const int *order) {
    Frame *frame = frame_of(check);
    PyEval_RestoreThread(frame->thread);
    PfoValue *array = allocate_array(check, output, item, dtype, ndim, shape, order);
    bool is_ready = array && (!check->invocation.device || order_before(frame) == 0);
    if (!is_ready) PyErr_Fetch(&frame->error[0], &frame->error[1], &frame->error[2]);
    PyEval_SaveThread();
    return is_ready ? array : NULL;
}

PfoValue *await_output(Check *check, int index, const PfoValue *sketch) {
    static const LateAllocator allocator = {is_own_thread, allocate_in_kernel};
    return new_made(check, index, sketch, &allocator);
}

static PyObject *item_of(const PfoValue *list, int64_t i) {
    if (list->kind == PFO_KIND_INT_LIST) return PyLong_FromLongLong(((int64_t *)list->data)[i]);
    if (list->kind == PFO_KIND_FLOAT_LIST) return PyFloat_FromDouble(((double *)list->data)[i]);
    return PyUnicode_DecodeUTF8(items_of(list)[i]->data, items_of(list)[i]->count, NULL);
}

static PyObject *object_of_list(const PfoValue *list, bool is_tuple) {
    PyObject *items = PyList_New(list->count);
    for (int64_t i = 0; items && i < list->count; i++) {
        PyObject *item = item_of(list, i);
        if (item)
            PyList_SET_ITEM(items, i, item);
        else
            Py_CLEAR(items);
    }
    if (items && is_tuple) Py_SETREF(items, PyList_AsTuple(items));
    return items;
}

static PyObject *object_of(Frame *frame, const Made *made) {
    const PfoValue *value = &made->array.value;
    switch (value->kind) {
    case PFO_KIND_INT: return PyLong_FromLongLong(value->scalar.integer);
    case PFO_KIND_FLOAT: return PyFloat_FromDouble(value->scalar.real);
    case PFO_KIND_BOOL: return PyBool_FromLong(value->scalar.integer != 0);
    case PFO_KIND_OBJECT: return new_object(frame, made->index, value->data);
    case PFO_KIND_ARRAY: return Py_NewRef(made->array.object);
    default: return object_of_list(value, frame->check.plan->parameters[made->index].length >= 0);
    }
}

static PyObject *object_of_text(const Made *made, const Text *text) {
    const char *bytes = text ? text->bytes : "";
    Py_ssize_t length = text ? (Py_ssize_t)text->length : 0;
    return made->array.value.kind == PFO_KIND_STR ? PyUnicode_DecodeUTF8(bytes, length, NULL)
                                                  : PyBytes_FromStringAndSize(bytes, length);
}

NOINLINE int adopt_outputs(Frame *frame) {
    const Plan *plan = frame->check.plan;
    int result = 0;
    check_made(&frame->check);
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        Made *made = made_output(&frame->check, i);
        if (!made || made->array.value.kind == PFO_KIND_ARRAY_LIST) continue;
        if (is_text(&made->array.value)) {
            Text *text = atomic_load(&made->text);
            if (!PyErr_Occurred() && frame->check.invocation.status == PFO_OK &&
                !(made->array.object = frame_hold(frame, object_of_text(made, text))))
                result = -1;
            free(text);
        } else if (made->array.value.data &&
                   !(made->array.object = frame_hold(frame, object_of(frame, made)))) {
            result = -1;
        }
    }
    if (!frame->error[0]) return result;
    PyErr_Restore(frame->error[0], frame->error[1], frame->error[2]);
    return -1;
}
