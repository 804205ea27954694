/* Checks shapes. It says which is wrong; for Python, pyffiops/signature/shapes.py says how. */
#include "expressions.h"

typedef bool (*AxisCheck)(Check *check, const Axis *axis, const int64_t *sizes, int count);

/* `count` is the length of a run, or -1 for a single axis. */
static inline bool agrees(Binding wanted, const int64_t *sizes, int count) {
    if (count < 0) return wanted.value == *sizes;
    return wanted.value == count && same_sizes(wanted.sizes, sizes, count);
}

static inline bool bind_axis(Check *check, const Axis *axis, const int64_t *sizes, int count) {
    if (axis->name < 0) return true;
    Binding *binding = &check->bindings[axis->name];
    int64_t size = count < 0 ? *sizes : count;
    if (axis->factor != 1) {
        if (size % axis->factor) return false;
        size /= axis->factor;
    }
    if (binding->bound) return agrees(*binding, count < 0 ? &size : sizes, count);
    *binding = (Binding){size, sizes, true};
    return true;
}

static bool check_axis(Check *check, const Axis *axis, const int64_t *sizes, int count) {
    if (axis->name >= 0 || check->plan->nodes[axis->node].action == NODE_FREE) return true;
    Binding wanted = {0};
    Outcome outcome = evaluate(check, axis->node, &wanted);
    return outcome == UNBOUND || (outcome == EVALUATED && agrees(wanted, sizes, count));
}

static inline Form only_form(const Parameter *parameter) {
    return (Form){-1, parameter->first_axis, parameter->axis_count, parameter->run_position};
}

static inline int form_number(const Check *check, const Parameter *input) {
    return input->form_count ? (int)check->bindings[input->form_name].value : 0;
}

static inline Form input_form(const Check *check, const Parameter *input) {
    if (LIKELY(!input->form_count)) return only_form(input);
    return check->plan->forms[input->first_form + form_number(check, input)];
}

static inline bool fits_rank(Form form, int ndim) {
    return form.run_position < 0 ? ndim == form.axis_count : ndim >= form.axis_count - 1;
}

static inline bool each_axis(Check *check, const Parameter *parameter, const PfoValue *array,
                             AxisCheck passes) {
    Form form = input_form(check, parameter);
    const Axis *axes = check->plan->axes + form.first_axis;
    if (form.axis_count == 1 && form.run_position == 0) /* the commonest, as in T[*S] */
        return passes(check, axes, array->shape, array->ndim);
    if (!fits_rank(form, array->ndim)) return false;
    int run_length = array->ndim - (form.axis_count - 1);
    const int64_t *sizes = array->shape;
    for (int i = 0; i < form.axis_count; i++) {
        bool is_run = i == form.run_position;
        if (!passes(check, &axes[i], sizes, is_run ? run_length : -1)) return false;
        sizes += is_run ? run_length : 1;
    }
    return true;
}

static COLD bool refuse_shape(Check *check, int parameter, int64_t item, const PfoValue *array) {
    refuse_as(check, WRONG_SHAPE, "%s has shape %s, which does not fit its signature.",
              label_at(check, parameter, item, 0), shape_text(check, array));
    return false;
}

static COLD bool refuse_count(Check *check, const Parameter *list) {
    refuse_as(check, WRONG_SHAPE, "%s must have as many arrays as %s.", list->name,
              check->plan->parameters[list->same_length].name);
    return false;
}

static inline bool each_array(Check *check, int index, AxisCheck passes) {
    const Parameter *parameter = &check->plan->parameters[index];
    const PfoValue *value = check->values[index];
    if (value->kind == PFO_KIND_ARRAY)
        return each_axis(check, parameter, value, passes) || refuse_shape(check, index, -1, value);
    if (value->kind != PFO_KIND_ARRAY_LIST) return true;
    if (value->count != check->values[parameter->same_length]->count)
        return refuse_count(check, parameter);
    for (check->item = 0; check->item < value->count; check->item++)
        if (!each_axis(check, parameter, items_of(value)[check->item], passes))
            return refuse_shape(check, index, check->item, items_of(value)[check->item]);
    return true;
}

/* Finds the first form whose condition holds. An `ndim` of -1 fits all. */
static COLD Outcome find_form(Check *check, const Parameter *parameter, int ndim, int *number) {
    for (*number = 0; *number < parameter->form_count; ++*number) {
        Form form = check->plan->forms[parameter->first_form + *number];
        Binding truth = {.value = 1};
        Outcome outcome = form.condition < 0 ? EVALUATED : evaluate(check, form.condition, &truth);
        if (outcome != EVALUATED || (truth.value && (ndim < 0 || fits_rank(form, ndim))))
            return outcome;
    }
    return FAULT;
}

/* This comes before any array binds a name, so that the order of the parameters cannot matter. */
static COLD bool choose_forms(Check *check) {
    for (int i = 0, number; i < check->plan->parameter_count; i++) {
        const Parameter *parameter = &check->plan->parameters[i];
        const PfoValue *value = check->values[i];
        if (!parameter->form_count || value->kind != PFO_KIND_ARRAY) continue;
        if (find_form(check, parameter, value->ndim, &number) != EVALUATED)
            return refuse_shape(check, i, -1, value);
        check->bindings[parameter->form_name] = (Binding){number, NULL, true};
    }
    return true;
}

static bool bind_names(Check *check) {
    const Plan *plan = check->plan;
    int count = plan->parameter_count;
    for (int i = plan->name_count - 1; i >= 0; i--) check->bindings[i].bound = false;
    for (int i = 0; plan->has_integers && i < count; i++) {
        const PfoValue *value = check->values[i];
        if (plan->parameters[i].binds < 0 || value->kind <= PFO_KIND_ARRAY) continue;
        int64_t size = value->kind == PFO_KIND_INT ? value->scalar.integer : value->count;
        check->bindings[plan->parameters[i].binds] = (Binding){size, value->data, true};
    }
    if (UNLIKELY(plan->has_forms) && !choose_forms(check)) return false;
    for (int i = 0; i < count; i++)
        if (!each_array(check, i, bind_axis)) return false;
    return true;
}

/* Binds the names that no axis states outright. The late checks then hold their axes to them. */
static COLD bool solve_names(Check *check) {
    const Plan *plan = check->plan;
    for (const Solution *each = plan->solutions; each < plan->solutions + plan->solution_count;
         each++) {
        const Parameter *parameter = &plan->parameters[each->parameter];
        const PfoValue *array = check->values[each->parameter];
        if (array->kind != PFO_KIND_ARRAY || form_number(check, parameter) != each->form ||
            check->bindings[each->name].bound)
            continue;
        Form form = input_form(check, parameter);
        bool is_after_run = form.run_position >= 0 && each->axis > form.run_position;
        check->size = array->shape[each->axis + (is_after_run ? array->ndim - form.axis_count : 0)];
        Binding found;
        Outcome outcome = evaluate(check, each->node, &found);
        if (outcome == FAULT || (outcome == EVALUATED && found.value < 0))
            return refuse_shape(check, each->parameter, -1, array);
        if (outcome == EVALUATED) check->bindings[each->name] = (Binding){found.value, NULL, true};
    }
    return true;
}

static bool holds(Check *check, const Condition *condition) {
    int64_t count = condition->list < 0 ? 1 : check->values[condition->list]->count;
    for (check->item = 0; check->item < count; check->item++) {
        Binding truth;
        Outcome outcome = evaluate(check, condition->node, &truth);
        if (outcome == FAULT || (outcome == EVALUATED && !truth.value)) return false;
    }
    return true;
}

static NOINLINE bool late_checks_pass(Check *check) {
    const Plan *plan = check->plan;
    if (plan->solution_count && !solve_names(check)) return false;
    for (int i = 0; i < plan->parameter_count; i++)
        if (plan->parameters[i].has_checks && !each_array(check, i, check_axis)) return false;
    for (int i = 0; i < plan->condition_count; i++)
        if (!holds(check, &plan->conditions[i])) {
            refuse_as(check, WRONG_SHAPE, "the condition %s fails.", plan->conditions[i].text);
            return false;
        }
    return true;
}

int check_copied_strides(Check *check) {
    const Array *copied = NULL;
    for (Array *array = check->arrays; array; array = array->next)
        if (array->flags & NEEDS_COPY && check->plan->parameters[array->parameter].strided)
            array->value.strides = array->value.shape + array->value.ndim, copied = array;
    for (int i = 0; copied && i < check->plan->condition_count; i++)
        if (!holds(check, &check->plan->conditions[i]))
            return refuse(check,
                          "%s overlaps an array that is written, and for a dense copy of it the "
                          "condition %s fails. Pass arrays that do not overlap.",
                          label_of(check, copied), check->plan->conditions[i].text);
    return 0;
}

int check_shapes(Check *check) {
    const Plan *plan = check->plan;
    if (!(check->bindings = check_take(check, plan->name_count * sizeof(Binding)))) return -1;
    check->invocation.bindings = check->bindings;
    check->invocation.names = plan->names;
    check->invocation.slot_names = plan->slot_names;
    check->invocation.name_count = plan->name_count;
    return bind_names(check) && (!plan->has_late_checks || late_checks_pass(check)) ? 0 : -1;
}

static COLD Outcome output_form(Check *check, const Parameter *output, Form *form) {
    int number;
    Outcome outcome = find_form(check, output, -1, &number);
    if (outcome == EVALUATED) *form = check->plan->forms[output->first_form + number];
    return outcome;
}

bool has_shape(Check *check, const Parameter *output) {
    Form form = only_form(output);
    Binding found;
    Outcome outcome = output->form_count ? output_form(check, output, &form) : EVALUATED;
    for (int i = 0; outcome == EVALUATED && i < form.axis_count; i++)
        outcome = evaluate(check, check->plan->axes[form.first_axis + i].node, &found);
    return outcome != UNBOUND;
}

static COLD int refuse_output(Check *check, const Parameter *output) {
    return refuse_as(check, WRONG_SHAPE, "these arguments give the output %s no valid shape.",
                     output->name);
}

int output_shape(Check *check, const Parameter *output, int64_t *shape) {
    int ndim = 0;
    Form form = only_form(output);
    if (UNLIKELY(output->form_count) && output_form(check, output, &form) != EVALUATED)
        return refuse_output(check, output);
    for (int i = 0; i < form.axis_count; i++) {
        const Axis *axis = &check->plan->axes[form.first_axis + i];
        const Node *node = &check->plan->nodes[axis->node];
        Binding found;
        if (LIKELY(node->action == NODE_RUN || node->action == NODE_AXIS)) /* which saves a call */
            found = check->bindings[node->value];
        else
            found.bound = evaluate(check, axis->node, &found) == EVALUATED;
        if (!found.bound) return refuse_output(check, output);
        const int64_t *sizes = node->is_run ? found.sizes : &found.value;
        for (int64_t count = node->is_run ? found.value : 1; count > 0; count--, sizes++) {
            if (*sizes < 0 || ndim == PFO_MAX_AXES) return refuse_output(check, output);
            shape[ndim++] = node->action == NODE_UNSET     ? UNSET_AXIS
                            : node->action == NODE_DYNAMIC ? DYNAMIC_AXIS(*sizes)
                                                           : *sizes;
        }
    }
    return ndim;
}
