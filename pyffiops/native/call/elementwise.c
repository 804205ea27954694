#include "elementwise.h"

#include <float.h>

#include "../arrays/dtypes.h"
#include "../runtime/elementwise.h"

PfoValue *read_number(Frame *frame, int parameter) {
    static const int64_t no_axes[1];
    Array *array = check_take(&frame->check, sizeof *array);
    if (!array) return NULL;
    *array = (Array){.object = frame->arguments[parameter], .item = -1, .parameter = parameter};
    array->value = (PfoValue){.size = sizeof(PfoValue),
                              .kind = PFO_KIND_ARRAY,
                              .count = 1,
                              .shape = no_axes,
                              .strides = no_axes};
    frame->has_numbers = true;
    return &array->value;
}

static bool is_number_at(const Frame *frame, int index) {
    return frame->check.values[index]->kind == PFO_KIND_ARRAY && is_number(frame->arguments[index]);
}

/* The dtype that a parameter is declared with, or that another argument gives to its variable. */
static int dtype_beside(const Frame *frame, const Parameter *parameter) {
    const Plan *plan = frame->check.plan;
    if (parameter->variable < 0) return parameter->dtype;
    for (int i = 0; i < plan->parameter_count; i++) {
        const Parameter *other = &plan->parameters[i];
        int dtype = (int)frame->check.values[i]->dtype;
        if (other->variable == parameter->variable && !other->counterparts && dtype)
            return parameter->counterparts ? parameter->counterparts[dtype] : dtype;
    }
    return PFO_NO_DTYPE;
}

/* Python decides for a variable that only numbers have. */
static COLD int choose_dtypes(Frame *frame) {
    const Plan *plan = frame->check.plan;
    PyObject *given = frame_hold(frame, PyList_New(plan->parameter_count));
    for (int i = 0; given && i < plan->parameter_count; i++) {
        PyObject *number = is_number_at(frame, i) ? frame->arguments[i] : Py_None;
        PyObject *row = Py_BuildValue("(iO)", frame->check.values[i]->dtype, number);
        if (!row) return -1;
        PyList_SET_ITEM(given, i, row);
    }
    if (!given) return -1;
    PyObject *codes = frame_hold(
        frame, call_python(PY_dtype_codes, frame->op, frame->check.invocation.call.device, given));
    for (int i = 0; codes && i < plan->parameter_count; i++)
        if (is_number_at(frame, i))
            frame->check.values[i]->dtype = (uint32_t)PyLong_AsLong(PyList_GET_ITEM(codes, i));
    return codes ? 0 : -1;
}

NOINLINE int type_numbers(Frame *frame) {
    for (int i = 0; i < frame->check.plan->parameter_count; i++)
        if (is_number_at(frame, i) && !(frame->check.values[i]->dtype =
                                            dtype_beside(frame, &frame->check.plan->parameters[i])))
            return choose_dtypes(frame);
    return 0;
}

static int convert_number(Frame *frame, int index) {
    PfoValue *value = frame->check.values[index];
    PyObject *number = frame->arguments[index];
    /* Passing a float as an attribute saves Python, and lets a memo take another next time. */
    if (PyFloat_CheckExact(number) &&
        (value->dtype == PFO_FLOAT64 ||
         (value->dtype == PFO_FLOAT32 && fabs(PyFloat_AS_DOUBLE(number)) <= FLT_MAX))) {
        value->kind = PFO_KIND_FLOAT;
        value->scalar.real = PyFloat_AS_DOUBLE(number);
        return 0;
    }
    PyObject *bytes = frame_hold(frame, call_python(PY_element, frame->op,
                                                    frame->check.plan->parameters[index].name,
                                                    number, value->dtype));
    if (!bytes) return -1;
    size_t size = dtype_info[value->dtype].itemsize;
    value->kind = KIND_ELEMENT;
    if (size <= sizeof value->scalar)
        memcpy(&value->scalar, PyBytes_AS_STRING(bytes), size);
    else
        value->data = PyBytes_AS_STRING(bytes);
    return 0;
}

NOINLINE int convert_numbers(Frame *frame) {
    for (int i = 0; i < frame->check.plan->parameter_count; i++)
        if (is_number_at(frame, i) && convert_number(frame, i) < 0) return -1;
    return 0;
}
