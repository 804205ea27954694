/* The shapes that outputs must have. Those that the caller gave are compared, and the rest made. */
#include "expressions.h"

static int64_t length_of(const Check *check, const Parameter *list) {
    return check->values[list->same_length]->count;
}

/* A sketch is a value with a shape and a dtype, but no data. */
static PfoValue *sketch_array(Check *check, int index) {
    const Parameter *parameter = &check->plan->parameters[index];
    PfoValue *sketch = check_take(check, sizeof *sketch);
    if (!sketch) return NULL;
    if (index < check->plan->parameter_count) {
        const PfoValue *value = check->values[index];
        *sketch = *(value->kind == PFO_KIND_ARRAY ? value : items_of(value)[check->item]);
    } else {
        int64_t *shape = check_take(check, PFO_MAX_AXES * sizeof *shape);
        int ndim = shape ? output_shape(check, parameter, shape) : -1;
        if (ndim < 0) return NULL;
        *sketch = (PfoValue){.size = sizeof *sketch,
                             PFO_KIND_ARRAY,
                             .shape = shape,
                             .ndim = ndim,
                             .dtype = dtype_of(check, parameter)};
    }
    static const int64_t no_strides[PFO_MAX_AXES];
    sketch->data = NO_DATA;
    sketch->strides = no_strides;
    return sketch;
}

static PfoValue *sketch_value(Check *check, int index) {
    const Parameter *parameter = &check->plan->parameters[index];
    int kind = check->values[index] ? (int)check->values[index]->kind : parameter->kind;
    if (kind == PFO_KIND_ARRAY) return sketch_array(check, index);
    if (kind != PFO_KIND_ARRAY_LIST || parameter->same_length < 0) return check->values[index];
    PfoValue *list = new_list(check, kind, length_of(check, parameter), sizeof list);
    for (check->item = 0; list && check->item < list->count; check->item++)
        if (!(items_of(list)[check->item] = sketch_array(check, index))) return NULL;
    return list;
}

static bool is_complete(const PfoValue *sketch) {
    for (int axis = 0; axis < sketch->ndim; axis++)
        if (sketch->shape[axis] == UNSET_AXIS) return false;
    for (int64_t i = 0; sketch->kind == PFO_KIND_ARRAY_LIST && i < sketch->count; i++)
        if (!is_complete(items_of(sketch)[i])) return false;
    return true;
}

/* Sketches every value, with the outputs completed by the shape function if any. */
static int sketch_all(Check *check) {
    const Plan *plan = check->plan;
    Invocation *invocation = &check->invocation;
    int count = plan->parameter_count + plan->output_count;
    PfoValue **sketches = check->sketches = check_take(check, count * sizeof *sketches);
    if (!sketches) return -1;
    for (int i = 0; i < count; i++)
        if (!(sketches[i] = sketch_value(check, i))) return -1;
    if (!plan->shape_function) return 0;
    if (fill_slots(check, sketches) < 0) return -1;
    invocation->shaping = true;
    invocation_run(invocation, plan->shape_function);
    invocation->shaping = false;
    invocation_end(invocation);
    for (int i = plan->parameter_count; i < count; i++)
        if (!is_complete(sketches[i]))
            invocation_fail(invocation, PFO_RUNTIME_ERROR,
                            "its shape function left an axis of %s unset.",
                            plan->parameters[i].name);
    return invocation->status == PFO_OK ? 0 : -1;
}

/* Returns false for an array that is broadcast, and so has no say. Axes of length 1 stay put. */
static bool own_order(const PfoValue *value, int ndim, const int64_t *shape, int *order) {
    int places[PFO_MAX_AXES], count = 0, missing = ndim - value->ndim;
    for (int axis = 0; axis < ndim; axis++) {
        order[axis] = axis;
        if (shape[axis] == 1) continue;
        if (axis < missing || value->shape[axis - missing] == 1 || !value->strides[axis - missing])
            return false;
        int64_t stride = llabs(value->strides[axis - missing]);
        int rank = count;
        places[count++] = axis;
        for (; rank && llabs(value->strides[order[places[rank - 1]] - missing]) < stride; rank--)
            order[places[rank]] = order[places[rank - 1]];
        order[places[rank]] = axis;
    }
    return true;
}

/* Writes the axes of an elementwise output, slowest first, and returns `order`; or NULL if it is
 * row-major. pyffiops/calling/elementwise.py has the same rule. */
static NOINLINE const int *shared_order(const Check *check, int ndim, const int64_t *shape,
                                        int *order) {
    bool is_found = false, is_permuted = false;
    for (const Array *array = check->arrays; array; array = array->next) {
        int own[PFO_MAX_AXES];
        if (array->parameter >= check->plan->parameter_count ||
            !own_order(&array->value, ndim, shape, is_found ? own : order))
            continue;
        if (!array->byte_strides || (is_found && memcmp(own, order, ndim * sizeof *own)))
            return NULL;
        is_found = true;
    }
    for (int axis = 0; is_found && axis < ndim; axis++) is_permuted |= order[axis] != axis;
    return is_permuted ? order : NULL;
}

/* The same for a Strided output, which follows one input. */
static COLD const int *followed_order(const PfoValue *input, int64_t item, int *order) {
    if (input->kind == PFO_KIND_ARRAY_LIST) input = items_of(input)[item];
    if (input->kind != PFO_KIND_ARRAY || !own_order(input, input->ndim, input->shape, order))
        return NULL;
    for (int axis = 0; axis < input->ndim; axis++)
        if (order[axis] != axis) return order;
    return NULL;
}

static COLD int refuse_given(Check *check, int index, int64_t item, const PfoValue *given,
                             int dtype, int ndim, const int64_t *shape) {
    const char *label = label_at(check, index, item, IN_OUT);
    check->culprit = (const Array *)given;
    if ((int)given->dtype == dtype)
        return refuse(check, "%s has shape %s, but the output has shape %s.", label,
                      shape_text(check, given),
                      shape_text(check, &(PfoValue){.shape = shape, .ndim = ndim}));
    return refuse_as(check, OUTPUT_DTYPE, "%s is %s, but the output is %s.", label,
                     dtype_names[given->dtype], dtype_names[dtype]);
}

/* Checks the array in `*place`, or allocates one. */
static int complete_array(Check *check, int index, int64_t item, const PfoValue *sketch,
                          PfoValue **place) {
    const Parameter *output = &check->plan->parameters[index];
    int64_t own_shape[PFO_MAX_AXES];
    const int64_t *shape = sketch ? sketch->shape : own_shape;
    int ndim = sketch ? sketch->ndim : output_shape(check, output, own_shape);
    int dtype = dtype_of(check, output);
    if (ndim < 0) return -1;
    const PfoValue *given = *place;
    if (!given) {
        int axes[PFO_MAX_AXES];
        const int *order = NULL;
        if (UNLIKELY(check->plan->is_elementwise))
            order = shared_order(check, ndim, shape, axes);
        else if (UNLIKELY(output->is_ordered))
            order = followed_order(check->values[output->ordered_like], item, axes);
        return (*place = check->host->allocate(check, index, item, dtype, ndim, shape, order)) ? 0
                                                                                               : -1;
    }
    if (LIKELY((int)given->dtype == dtype && given->ndim == ndim &&
               same_sizes(given->shape, shape, ndim)))
        return 0;
    return refuse_given(check, index, item, given, dtype, ndim, shape);
}

static NOINLINE int complete_list(Check *check, int index, const PfoValue *sketch) {
    const Parameter *output = &check->plan->parameters[index];
    int64_t count = length_of(check, output);
    PfoValue *list = check->values[index];
    if (!list) {
        list = check->values[index] = new_list(check, PFO_KIND_ARRAY_LIST, count, sizeof list);
        if (!list) return -1;
        memset(list->data, 0, count * sizeof list);
    }
    if (list->count != count)
        return refuse(check, "out gives %lld arrays for %s, which has %lld.",
                      (long long)list->count, output->name, (long long)count);
    for (int64_t i = 0; i < count; i++) {
        check->item = i;
        if (complete_array(check, index, i, sketch ? items_of(sketch)[i] : NULL,
                           &items_of(list)[i]) < 0)
            return -1;
    }
    return 0;
}

/* Fills in the outputs that are left out, and those that have no shapes yet. */
static COLD int settle_outputs(Check *check) {
    const Plan *plan = check->plan;
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        const Parameter *output = &plan->parameters[i];
        Binding is_on = {.value = 1};
        Outcome outcome =
            output->switch_on < 0 ? EVALUATED : evaluate(check, output->switch_on, &is_on);
        if (outcome == FAULT)
            return refuse_as(check, WRONG_SHAPE, "these arguments cannot tell whether there is %s.",
                             output->name);
        if (outcome == UNBOUND || !is_on.value || (output->optional && !has_shape(check, output))) {
            if (check->values[i] && check->values[i] != &absent_value)
                return refuse(check, "this call has no %s, so out must give None for it.",
                              output->name);
            check->values[i] = &absent_value;
        } else if (output->is_made && output->kind != PFO_KIND_ARRAY && output->same_length < 0) {
            if (output->kind == PFO_KIND_ARRAY_LIST && !sketch_array(check, i)) return -1;
            if (!(check->values[i] = check->host->await_output(check, i, NULL))) return -1;
        }
    }
    return 0;
}

static COLD int complete_unusual(Check *check, int index, const PfoValue *sketch) {
    if (check->values[index]) return 0;
    if (!sketch && !(sketch = sketch_value(check, index))) return -1;
    return (check->values[index] = check->host->await_output(check, index, sketch)) ? 0 : -1;
}

int sketch_outputs(Check *check) { return settle_outputs(check) < 0 ? -1 : sketch_all(check); }

int shape_outputs(Check *check) {
    if (UNLIKELY(check->plan->shape_function)) return sketch_outputs(check);
    check->sketches = NULL;
    return UNLIKELY(check->plan->has_unusual_outputs) ? settle_outputs(check) : 0;
}

int complete_outputs(Check *check) {
    const Plan *plan = check->plan;
    PfoValue **sketches = check->sketches;
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        const Parameter *output = &plan->parameters[i];
        const PfoValue *sketch = sketches ? sketches[i] : NULL;
        if ((UNLIKELY(output->is_made || check->values[i] == &absent_value)
                 ? complete_unusual(check, i, sketch)
             : output->kind == PFO_KIND_ARRAY
                 ? complete_array(check, i, -1, sketch, &check->values[i])
                 : complete_list(check, i, sketch)) < 0)
            return -1;
    }
    return 0;
}
