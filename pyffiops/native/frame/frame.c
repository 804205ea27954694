#include "frame.h"

typedef struct Held {
    struct Held *next;
    PyObject *object;
} Held;

void frame_begin(Frame *frame, PyObject *op, const PythonPlan *python, const Host *host) {
    frame->python = python;
    frame->op = op;
    frame->out = frame->like = frame->stream = NULL;
    frame->first_on_host = NULL;
    frame->objects = NULL;
    frame->thread = NULL;
    frame->asked_kind = NULL;
    frame->has_numbers = frame->has_stream = frame->has_foreign = false;
    frame->scope.previous = 0;
    frame->held = NULL;
    check_begin(&frame->check, &python->plan, host);
}

void frame_end(Frame *frame) {
    device_leave(&frame->scope);
    for (Held *held = frame->held; held; held = held->next) Py_DECREF(held->object);
    check_end(&frame->check);
}

PyObject *frame_hold(Frame *frame, PyObject *object) {
    Held *held = object ? check_take(&frame->check, sizeof *held) : NULL;
    if (!held) {
        Py_XDECREF(object);
        return NULL;
    }
    *held = (Held){frame->held, object};
    frame->held = held;
    return object;
}

PyObject *frame_held(const Frame *frame) {
    PyObject *list = PyList_New(0);
    for (Held *held = frame->held; list && held; held = held->next)
        if (PyList_Append(list, held->object) < 0) Py_CLEAR(list);
    return list;
}

int frame_fail(const Frame *frame, PyObject *type, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *message = PyUnicode_FromFormatV(format, values);
    va_end(values);
    if (message) PyErr_Format(type, "%U%U", frame->python->prefix, message);
    Py_XDECREF(message);
    return -1;
}

static PyObject *describe_array(const PfoValue *value) {
    return Py_BuildValue("(OiNN)", ((const Array *)value)->object, value->dtype,
                         tuple_of_sizes(value->shape, value->ndim),
                         tuple_of_sizes(value->strides, value->ndim));
}

static PyObject *describe_floats(const PfoValue *value) {
    PyObject *items = PyTuple_New(value->count);
    for (Py_ssize_t i = 0; items && i < value->count; i++) {
        PyObject *item = PyFloat_FromDouble(((const double *)value->data)[i]);
        if (item)
            PyTuple_SET_ITEM(items, i, item);
        else
            Py_CLEAR(items);
    }
    return items;
}

static PyObject *describe_list(const PfoValue *value) {
    PyObject *items = PyList_New(value->count);
    for (Py_ssize_t i = 0; items && i < value->count; i++) {
        PyObject *item = describe_array(items_of(value)[i]);
        if (item)
            PyList_SET_ITEM(items, i, item);
        else
            Py_CLEAR(items);
    }
    return items;
}

static PyObject *describe(const PfoValue *value) {
    switch (value->kind) {
    case PFO_KIND_ARRAY: return describe_array(value);
    case PFO_KIND_ARRAY_LIST: return describe_list(value);
    case PFO_KIND_INT: return PyLong_FromLongLong(value->scalar.integer);
    case PFO_KIND_INT_LIST: return tuple_of_sizes(value->data, value->count);
    case PFO_KIND_FLOAT_LIST: return describe_floats(value);
    case PFO_KIND_FLOAT: return PyFloat_FromDouble(value->scalar.real);
    case PFO_KIND_BOOL: return PyBool_FromLong((long)value->scalar.integer);
    case PFO_KIND_STR: return PyUnicode_FromStringAndSize(value->data, value->count);
    case PFO_KIND_ABSENT: Py_RETURN_NONE;
    case KIND_TYPE: return PyLong_FromLong(value->dtype);
    default: return Py_NewRef(Py_Ellipsis); /* only its being there can matter */
    }
}

/* Has Python say why the inputs fit no kernel, or not the signature's shapes. */
static int explain_inputs(Frame *frame, Callback explainer) {
    const Plan *plan = frame->check.plan;
    PyObject *arguments = frame_hold(frame, PyDict_New());
    if (!arguments) return -1;
    for (int i = 0; i < plan->parameter_count; i++) {
        PyObject *argument = frame_hold(frame, describe(frame->check.values[i]));
        if (!argument ||
            PyDict_SetItem(arguments, frame->python->parameters[i].keyword, argument) < 0)
            return -1;
    }
    return raise_from_python(explainer, frame->op, frame->check.invocation.call.device, arguments);
}

void frame_raise(Frame *frame) {
    if (PyErr_Occurred()) return;
    Check *check = &frame->check;
    const Invocation *invocation = &check->invocation;
    const Array *culprit = check->culprit;
    switch (check->refusal) {
    case NO_KERNEL: explain_inputs(frame, PY_no_kernel); break;
    case WRONG_SHAPE: explain_inputs(frame, PY_wrong_shape); break;
    case OTHER_DEVICE:
        raise_from_python(PY_different_devices, frame->op, label_of(check, check->first),
                          invocation->call.device, invocation->call.device_index,
                          label_of(check, culprit), culprit->device, culprit->device_index);
        break;
    case OUTPUT_DTYPE:
        raise_from_python(PY_wrong_output_dtype, frame->op, label_of(check, culprit),
                          culprit->object, culprit->value.dtype,
                          dtype_of(check, &check->plan->parameters[culprit->parameter]));
        break;
    case OTHER_FAILURE: break;
    }
    if (!PyErr_Occurred() && invocation->status != PFO_OK)
        raise_from_python(PY_raise_status, invocation->status, frame->python->prefix,
                          invocation->message);
}
