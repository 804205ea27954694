/* Outputs: those given as out=, the shapes they must have, and what the call returns. */
#include "../arrays/array.h"
#include "elementwise.h"
#include "expressions.h"

static int read_output(Frame *frame, int index, PyObject *given) {
    const Parameter *output = &frame->plan->parameters[index];
    if (given == Py_None) return 0;
    if (given == Py_False && output->optional && output->switch_on < 0) {
        frame->values[index] = &absent_value;
        return 0;
    }
    if (output->is_made)
        return frame_fail(frame, PyExc_TypeError,
                          "the kernel makes %U itself, so out must give None for it.",
                          output->name);
    int flags = output->array_flags | IN_OUT;
    frame->values[index] = output->kind == PFO_KIND_ARRAY
                               ? read_array(frame, index, -1, given, flags)
                               : read_arrays(frame, index, given, flags);
    return frame->values[index] ? 0 : -1;
}

int read_outputs(Frame *frame) {
    int first = frame->plan->parameter_count, count = frame->plan->output_count;
    PyObject *out = frame->out;
    for (int i = 0; i < count; i++) frame->values[first + i] = NULL;
    if (!out) return 0;
    if (count == 0)
        return frame_fail(frame, PyExc_TypeError, "it has no outputs, so takes no out.");
    if (count == 1 &&
        (!PyTuple_Check(out) || frame->plan->parameters[first].kind != PFO_KIND_ARRAY))
        return read_output(frame, first, out);
    if (!PyTuple_Check(out) || PyTuple_GET_SIZE(out) != count)
        return raise_from_python("calling.messages", "wrong_out", "(OO)", frame->op, out);
    for (int i = 0; i < count; i++)
        if (read_output(frame, first + i, PyTuple_GET_ITEM(out, i)) < 0) return -1;
    return 0;
}

int fill_slots(Frame *frame, PfoValue *const *values) {
    const Plan *plan = frame->plan;
    const PfoValue **slots = frame_take(frame, plan->slot_count * sizeof *slots);
    if (!(frame->invocation.call.slots = slots)) return -1;
    frame->invocation.call.slot_count = plan->slot_count;
    for (int i = 0; i < plan->parameter_count + plan->output_count; i++)
        if (plan->parameters[i].kind != KIND_TYPE) *slots++ = values[i];
    return 0;
}

static int dtype_of(const Frame *frame, const Parameter *output) {
    if (output->variable < 0) return output->dtype;
    int dtype = frame->variables[output->variable];
    return output->counterparts ? output->counterparts[dtype] : dtype;
}

static int64_t length_of(const Frame *frame, const Parameter *list) {
    return frame->values[list->same_length]->count;
}

/* A sketch is a value with a shape and a dtype, but no data. */
static PfoValue *sketch_array(Frame *frame, int index) {
    const Parameter *parameter = &frame->plan->parameters[index];
    PfoValue *sketch = frame_take(frame, sizeof *sketch);
    if (!sketch) return NULL;
    if (index < frame->plan->parameter_count) {
        const PfoValue *value = frame->values[index];
        *sketch = *(value->kind == PFO_KIND_ARRAY ? value : items_of(value)[frame->item]);
    } else {
        int64_t *shape = frame_take(frame, PFO_MAX_AXES * sizeof *shape);
        int ndim = shape ? output_shape(frame, parameter, shape) : -1;
        if (ndim < 0) return NULL;
        *sketch = (PfoValue){.size = sizeof *sketch,
                             PFO_KIND_ARRAY,
                             .shape = shape,
                             .ndim = ndim,
                             .dtype = dtype_of(frame, parameter)};
    }
    static const int64_t no_strides[PFO_MAX_AXES];
    sketch->data = NO_DATA;
    sketch->strides = no_strides;
    return sketch;
}

static PfoValue *sketch_value(Frame *frame, int index) {
    const Parameter *parameter = &frame->plan->parameters[index];
    int kind = frame->values[index] ? (int)frame->values[index]->kind : parameter->kind;
    if (kind == PFO_KIND_ARRAY) return sketch_array(frame, index);
    if (kind != PFO_KIND_ARRAY_LIST) return frame->values[index];
    PfoValue *list = new_list(frame, kind, length_of(frame, parameter), sizeof list);
    for (frame->item = 0; list && frame->item < list->count; frame->item++)
        if (!(items_of(list)[frame->item] = sketch_array(frame, index))) return NULL;
    return list;
}

static bool is_complete(const PfoValue *sketch) {
    for (int axis = 0; axis < sketch->ndim; axis++)
        if (sketch->shape[axis] == UNSET_AXIS) return false;
    for (int64_t i = 0; sketch->kind == PFO_KIND_ARRAY_LIST && i < sketch->count; i++)
        if (!is_complete(items_of(sketch)[i])) return false;
    return true;
}

/* Returns a sketch of every value, with the outputs completed by the shape function if any. */
static PfoValue **sketch_all(Frame *frame) {
    const Plan *plan = frame->plan;
    Invocation *invocation = &frame->invocation;
    int count = plan->parameter_count + plan->output_count;
    PfoValue **sketches = frame_take(frame, count * sizeof *sketches);
    for (int i = 0; sketches && i < count; i++)
        if (!(sketches[i] = sketch_value(frame, i))) return NULL;
    if (!sketches || !plan->shape_function) return sketches;
    if (fill_slots(frame, sketches) < 0) return NULL;
    invocation->shaping = true;
    invocation_run(invocation, plan->shape_function);
    invocation->shaping = false;
    invocation_end(invocation);
    for (int i = plan->parameter_count; i < count; i++)
        if (!is_complete(sketches[i]))
            invocation_fail(invocation, PFO_RUNTIME_ERROR,
                            "its shape function left an axis of %s unset.",
                            PyUnicode_AsUTF8(plan->parameters[i].name));
    return invocation->status == PFO_OK || frame_invocation_failed(frame) == 0 ? sketches : NULL;
}

/* Checks the array in `*place`, or allocates one. */
static int complete_array(Frame *frame, int index, Py_ssize_t item, const PfoValue *sketch,
                          PfoValue **place) {
    const Parameter *output = &frame->plan->parameters[index];
    int64_t own_shape[PFO_MAX_AXES];
    const int64_t *shape = sketch ? sketch->shape : own_shape;
    int ndim = sketch ? sketch->ndim : output_shape(frame, output, own_shape);
    int dtype = dtype_of(frame, output);
    if (ndim < 0) return -1;
    const PfoValue *given = *place;
    if (!given) {
        int axes[PFO_MAX_AXES];
        const int *order =
            UNLIKELY(frame->plan->is_elementwise) ? shared_order(frame, ndim, shape, axes) : NULL;
        return (*place = allocate_array(frame, index, item, dtype, ndim, shape, order)) ? 0 : -1;
    }
    if (LIKELY((int)given->dtype == dtype && given->ndim == ndim &&
               same_sizes(given->shape, shape, ndim)))
        return 0;
    const Array *array = (const Array *)given;
    return raise_from_python("calling.messages", "wrong_output", "(OOO(iN)(iN))", frame->op,
                             frame_label(frame, array), array->object, given->dtype,
                             tuple_of_sizes(given->shape, given->ndim), dtype,
                             tuple_of_sizes(shape, ndim));
}

static int complete_list(Frame *frame, int index, const PfoValue *sketch) {
    const Parameter *output = &frame->plan->parameters[index];
    int64_t count = length_of(frame, output);
    PfoValue *list = frame->values[index];
    if (!list) {
        list = frame->values[index] = new_list(frame, PFO_KIND_ARRAY_LIST, count, sizeof list);
        if (!list) return -1;
        memset(list->data, 0, count * sizeof list);
    }
    if (list->count != count)
        return frame_fail(frame, PyExc_ValueError, "out gives %lld arrays for %U, which has %lld.",
                          (long long)list->count, output->name, (long long)count);
    for (int64_t i = 0; i < count; i++) {
        frame->item = i;
        if (complete_array(frame, index, i, sketch ? items_of(sketch)[i] : NULL,
                           &items_of(list)[i]) < 0)
            return -1;
    }
    return 0;
}

/* Fills in the outputs that are left out, and those that are no arrays. */
static COLD int settle_outputs(Frame *frame) {
    const Plan *plan = frame->plan;
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        const Parameter *output = &plan->parameters[i];
        bool is_off = output->switch_on >= 0 && !frame->values[output->switch_on]->scalar.integer;
        if (is_off || (output->optional && !has_shape(frame, output))) {
            if (frame->values[i] && frame->values[i] != &absent_value)
                return frame_fail(frame, PyExc_ValueError,
                                  "this call has no %U, so out must give None for it.",
                                  output->name);
            frame->values[i] = &absent_value;
        } else if (output->is_made && output->kind != PFO_KIND_ARRAY) {
            if (!(frame->values[i] = await_output(frame, i, NULL))) return -1;
        }
    }
    return 0;
}

static COLD int complete_unusual(Frame *frame, int index, const PfoValue *sketch) {
    if (frame->values[index]) return 0;
    if (!sketch && !(sketch = sketch_array(frame, index))) return -1;
    return (frame->values[index] = await_output(frame, index, sketch)) ? 0 : -1;
}

/* The device is entered here: after the shape function, which is host code, and before allocating.
 */
int complete_outputs(Frame *frame) {
    const Plan *plan = frame->plan;
    PfoValue **sketches = NULL;
    if (UNLIKELY(plan->has_unusual_outputs) && settle_outputs(frame) < 0) return -1;
    if (UNLIKELY(plan->shape_function) && !(sketches = sketch_all(frame))) return -1;
    if ((frame->invocation.call.device != PFO_CPU || frame->stream) && enter_device(frame) < 0)
        return -1;
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        const Parameter *output = &plan->parameters[i];
        const PfoValue *sketch = sketches ? sketches[i] : NULL;
        if ((UNLIKELY(output->is_made || frame->values[i] == &absent_value)
                 ? complete_unusual(frame, i, sketch)
             : output->kind == PFO_KIND_ARRAY
                 ? complete_array(frame, i, -1, sketch, &frame->values[i])
                 : complete_list(frame, i, sketch)) < 0)
            return -1;
    }
    return 0;
}

int zero_array(Frame *frame, const Array *array) {
    const PfoValue *value = &array->value;
    size_t bytes = array->high - array->low;
    if (!frame->invocation.device || array->flags & ON_HOST)
        return memset(value->data, 0, bytes), PFO_OK;
    return invocation_zero(&frame->invocation, (PfoMemory){value->data, value->offset}, bytes);
}

static int precheck(Frame *frame) {
    const Kernel *kernel = frame->plan->kernels;
    while (kernel->function != frame->kernel) kernel++;
    return kernel->precheck ? invocation_run(&frame->invocation, kernel->precheck) : PFO_OK;
}

void zero_outputs(Frame *frame) {
    if (frame->out && precheck(frame) != PFO_OK) return;
    for (const Array *array = frame->arrays; array; array = array->next)
        if (frame->plan->parameters[array->parameter].zeros && zero_array(frame, array) != PFO_OK)
            return;
}

typedef PyObject *(*Collector)(const PfoValue *array);

static PyObject *object_of(const PfoValue *array) {
    return Py_NewRef(((const Array *)array)->object);
}

static PyObject *shape_of(const PfoValue *array) {
    return array->kind == PFO_KIND_ARRAY ? tuple_of_sizes(array->shape, array->ndim)
                                         : Py_NewRef(Py_None);
}

static PyObject *collect_all(PfoValue *const *values, int64_t count, Collector collect);

static PyObject *collect_one(const PfoValue *value, Collector collect) {
    if (value->kind == PFO_KIND_ABSENT) Py_RETURN_NONE;
    if (value->kind != PFO_KIND_ARRAY_LIST) return collect(value);
    return collect_all(items_of(value), value->count, collect);
}

static PyObject *collect_all(PfoValue *const *values, int64_t count, Collector collect) {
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
PyObject *named_outputs(const Plan *plan, PyObject *const *outputs) {
    PyObject *items = tuple_of_objects(outputs, plan->output_count);
    PyObject *arguments = items ? PyTuple_Pack(1, items) : NULL;
    PyObject *result =
        arguments ? PyTuple_Type.tp_new((PyTypeObject *)plan->result_type, arguments, NULL) : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(items);
    return result;
}

PyObject *collect_outputs(Frame *frame) {
    const Plan *plan = frame->plan;
    PfoValue **outputs = frame->values + plan->parameter_count;
    if (plan->output_count == 0) Py_RETURN_NONE;
    if (plan->output_count == 1) return collect_one(outputs[0], object_of);
    PyObject *items = frame_hold(frame, collect_all(outputs, plan->output_count, object_of));
    return items ? named_outputs(plan, PySequence_Fast_ITEMS(items)) : NULL;
}

PyObject *collect_output_shapes(Frame *frame) {
    const Plan *plan = frame->plan;
    PfoValue **sketches = settle_outputs(frame) < 0 ? NULL : sketch_all(frame);
    return sketches ? collect_all(sketches + plan->parameter_count, plan->output_count, shape_of)
                    : NULL;
}
