/* From Python's arguments to the frame's values. */
#include "../arrays/array.h"
#include "elementwise.h"
#include "objects.h"

static PyObject **place_of(Frame *frame, PyObject *keyword) {
    const Plan *plan = frame->check.plan;
    if (keyword == names.out) return &frame->out;
    for (int i = plan->parameter_count - 1; i >= 0; i--)
        if (frame->python->parameters[i].keyword == keyword) return &frame->arguments[i];
    if (keyword == names.stream) return &frame->stream;
    return keyword == names.like ? &frame->like : NULL;
}

/* Keywords are nearly always interned, which saves comparing their text. */
static COLD PyObject **place_of_uninterned(Frame *frame, PyObject *keyword) {
    PyObject *interned = PyUnicode_FromObject(keyword);
    if (!interned) return NULL;
    PyUnicode_InternInPlace(&interned);
    PyObject **place = place_of(frame, interned);
    Py_DECREF(interned);
    if (!place) raise_from_python(PY_unexpected_keyword, frame->op, keyword);
    return place;
}

static int match_keywords(Frame *frame, PyObject *const *given, PyObject *keywords) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, i), **place = place_of(frame, keyword);
        if (UNLIKELY(!place) && !(place = place_of_uninterned(frame, keyword))) return -1;
        if (UNLIKELY(*place))
            return frame_fail(frame, PyExc_TypeError, "got multiple values for %R.", keyword);
        *place = given[i];
    }
    if (frame->out == Py_None) frame->out = NULL;
    if (frame->like == Py_None) frame->like = NULL;
    if (frame->stream == Py_None) frame->stream = NULL;
    return 0;
}

int match_arguments(Frame *frame, PyObject *const *given, Py_ssize_t count, PyObject *keywords) {
    const Plan *plan = frame->check.plan;
    if (UNLIKELY(count > frame->python->positional_count))
        return raise_from_python(PY_too_many_arguments, frame->op, count);
    PyObject **arguments = check_take(&frame->check, plan->parameter_count * sizeof *arguments);
    if (!(frame->arguments = arguments)) return -1;
    for (int i = 0; i < plan->parameter_count; i++) arguments[i] = i < count ? given[i] : NULL;
    if (keywords && match_keywords(frame, given + count, keywords) < 0) return -1;
    for (Py_ssize_t i = count; i < plan->parameter_count; i++)
        if (!arguments[i] && !(arguments[i] = frame->python->parameters[i].default_value))
            return raise_from_python(PY_missing_argument, frame->op, i);
    return 0;
}

NOINLINE PfoValue *read_arrays(Frame *frame, int parameter, PyObject *given, int flags) {
    if (!PyList_Check(given) && !PyTuple_Check(given)) {
        frame_fail(frame, PyExc_TypeError, "%s must be a list of arrays, not %s.",
                   label_at(&frame->check, parameter, -1, flags), Py_TYPE(given)->tp_name);
        return NULL;
    }
    /* A copy, since another thread may change the list while the kernel runs. */
    PyObject *items = frame_hold(frame, PySequence_Tuple(given));
    if (!items) return NULL;
    PfoValue *list =
        new_list(&frame->check, PFO_KIND_ARRAY_LIST, PyTuple_GET_SIZE(items), sizeof list);
    for (Py_ssize_t i = 0; list && i < list->count; i++)
        if (!(items_of(list)[i] =
                  read_array(frame, parameter, i, PyTuple_GET_ITEM(items, i), flags)))
            return NULL;
    return list;
}

/* A number of Python's or NumPy's, or a framework's symbol for one. */
static COLD bool is_scalar(PyObject *given) {
    return PyArray_IsScalar(given, Generic) || (PyNumber_Check(given) && !PyMapping_Check(given) &&
                                                !PyObject_HasAttrString(given, "shape"));
}

/* Where a number would do, the message for what is no array should say so. */
static NOINLINE PfoValue *read_number_or_array(Frame *frame, int index, PyObject *given) {
    const Parameter *parameter = &frame->check.plan->parameters[index];
    if (is_scalar(given)) return read_attribute(frame, index, given);
    if (given != Py_None && !PyList_Check(given) && !PyTuple_Check(given) &&
        !PyUnicode_Check(given))
        return read_array(frame, index, -1, given, parameter->array_flags);
    const char *number = parameter->number == PFO_KIND_INT     ? "an int"
                         : parameter->number == PFO_KIND_FLOAT ? "a float"
                                                               : "a bool";
    frame_fail(frame, PyExc_TypeError, "%s must be %s or an array, not %s.", parameter->name,
               number, given == Py_None ? "None" : Py_TYPE(given)->tp_name);
    return NULL;
}

static PfoValue *read_argument(Frame *frame, int index) {
    const Parameter *parameter = &frame->check.plan->parameters[index];
    PyObject *given = frame->arguments[index];
    if ((given == Py_None && parameter->optional) || parameter->is_seed) return &absent_value;
    if (UNLIKELY(frame->check.plan->is_elementwise) && parameter->kind == PFO_KIND_ARRAY &&
        !parameter->written && is_number(given))
        return read_number(frame, index);
    if (UNLIKELY(parameter->number)) return read_number_or_array(frame, index, given);
    if (parameter->kind == PFO_KIND_ARRAY)
        return read_array(frame, index, -1, given, parameter->array_flags);
    if (parameter->kind == PFO_KIND_ARRAY_LIST)
        return read_arrays(frame, index, given, parameter->array_flags);
    if (parameter->kind == PFO_KIND_OBJECT) return read_object(frame, index, given);
    return read_attribute(frame, index, given);
}

int read_arguments(Frame *frame) {
    const Plan *plan = frame->check.plan;
    if (!frame->check.values) return -1;
    if (UNLIKELY(frame->like) && !read_array(frame, -1, -1, frame->like, 0)) return -1;
    for (int i = 0; i < plan->parameter_count; i++)
        if (!(frame->check.values[i] = read_argument(frame, i))) return -1;
    return 0;
}

int read_seeds(Frame *frame) {
    const Plan *plan = frame->check.plan;
    const PfoCall *call = &frame->check.invocation.call;
    for (int i = 0; i < plan->parameter_count; i++) {
        if (!plan->parameters[i].is_seed) continue;
        PyObject *seed =
            frame_hold(frame, call_python(PY_seed, frame->python->prefix, plan->parameters[i].name,
                                          frame->arguments[i],
                                          frame->check.first ? frame->check.first->object : Py_None,
                                          call->device, call->device_index));
        if (!seed || !(frame->check.values[i] = read_array(frame, i, -1, seed, 0))) return -1;
    }
    return 0;
}
