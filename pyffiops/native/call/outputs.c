/* Outputs: those given as out=, and what the call returns. */
#include "../arrays/array.h"
#include "steps.h"

static int read_output(Frame *frame, int index, PyObject *given) {
    const Parameter *output = &frame->check.plan->parameters[index];
    if (given == Py_None) return 0;
    if (given == Py_False && output->optional && output->switch_on < 0) {
        frame->check.values[index] = &absent_value;
        return 0;
    }
    if (output->is_made)
        return frame_fail(frame, PyExc_TypeError,
                          "the kernel makes %s itself, so out must give None for it.",
                          output->name);
    int flags = output->array_flags | IN_OUT;
    frame->check.values[index] = output->kind == PFO_KIND_ARRAY
                                     ? read_array(frame, index, -1, given, flags)
                                     : read_arrays(frame, index, given, flags);
    return frame->check.values[index] ? 0 : -1;
}

int read_outputs(Frame *frame) {
    int first = frame->check.plan->parameter_count, count = frame->check.plan->output_count;
    PyObject *out = frame->out;
    for (int i = 0; i < count; i++) frame->check.values[first + i] = NULL;
    if (!out) return 0;
    if (count == 0)
        return frame_fail(frame, PyExc_TypeError, "it has no outputs, so takes no out.");
    if (count == 1 &&
        (!PyTuple_Check(out) || frame->check.plan->parameters[first].kind != PFO_KIND_ARRAY))
        return read_output(frame, first, out);
    if (!PyTuple_Check(out) || PyTuple_GET_SIZE(out) != count)
        return raise_from_python(PY_wrong_out, frame->op, out);
    for (int i = 0; i < count; i++)
        if (read_output(frame, first + i, PyTuple_GET_ITEM(out, i)) < 0) return -1;
    return 0;
}

typedef PyObject *(*Collector)(const PfoValue *array);

static PyObject *object_of(const PfoValue *array) {
    return Py_NewRef(((const Array *)array)->object);
}

static PyObject *shape_of(const PfoValue *array) {
    return array->kind == PFO_KIND_ARRAY ? tuple_of_sizes(array->shape, array->ndim)
                                         : Py_NewRef(Py_None);
}

static NOINLINE PyObject *collect_all(PfoValue *const *values, int64_t count, Collector collect);

static PyObject *collect_one(const PfoValue *value, Collector collect) {
    if (value->kind == PFO_KIND_ABSENT) Py_RETURN_NONE;
    if (value->kind != PFO_KIND_ARRAY_LIST) return collect(value);
    return collect_all(items_of(value), value->count, collect);
}

static NOINLINE PyObject *collect_all(PfoValue *const *values, int64_t count, Collector collect) {
    PyObject *list = PyList_New(count);
    for (int64_t i = 0; list && i < count; i++) {
        PyObject *item = collect_one(values[i], collect);
        if (item)
            PyList_SET_ITEM(list, i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}

/* tuple.__new__ saves running the named tuple's own, which is written in Python. */
PyObject *named_outputs(const PythonPlan *python, PyObject *const *outputs) {
    PyObject *items = tuple_of_objects(outputs, python->plan.output_count);
    PyObject *arguments = items ? PyTuple_Pack(1, items) : NULL;
    PyObject *result =
        arguments ? PyTuple_Type.tp_new((PyTypeObject *)python->result_type, arguments, NULL)
                  : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(items);
    return result;
}

PyObject *collect_outputs(Frame *frame) {
    const Plan *plan = frame->check.plan;
    PfoValue **outputs = frame->check.values + plan->parameter_count;
    if (plan->output_count == 0) Py_RETURN_NONE;
    if (plan->output_count == 1) return collect_one(outputs[0], object_of);
    PyObject *items = frame_hold(frame, collect_all(outputs, plan->output_count, object_of));
    return items ? named_outputs(frame->python, PySequence_Fast_ITEMS(items)) : NULL;
}

PyObject *collect_output_shapes(Frame *frame) {
    const Plan *plan = frame->check.plan;
    if (sketch_outputs(&frame->check) < 0) return NULL;
    return collect_all(frame->check.sketches + plan->parameter_count, plan->output_count, shape_of);
}
