#include "made.h"

#include "../runtime/debugging.h"

static Check *check_running(Invocation *invocation) {
    return (Check *)((char *)invocation - offsetof(Check, invocation));
}

static const char *name_of(const Check *check, const Made *made) {
    return check->plan->parameters[made->index].name;
}

/* Returns the output in a slot if it is of that kind, and has not been made yet. */
static Made *awaited(Check *check, const PfoValue *slot, int kind, const char *function) {
    const Plan *plan = check->plan;
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        if (check->values[i] != slot || !plan->parameters[i].is_made || (int)slot->kind != kind)
            continue;
        if (!slot->data) return (Made *)slot;
        invocation_fail(&check->invocation, PFO_RUNTIME_ERROR,
                        "the kernel made its output %s twice.", plan->parameters[i].name);
        return NULL;
    }
    invocation_fail(&check->invocation, PFO_RUNTIME_ERROR,
                    "%s was given a slot that is no such output.", function);
    return NULL;
}

static bool is_own_thread(Check *check, const Made *made) {
    if (made->allocator->is_own_thread(check)) return true;
    invocation_fail(
        &check->invocation, PFO_RUNTIME_ERROR,
        "an output is allocated by the thread that runs the kernel, not in a parallel loop.");
    return false;
}

/* Returns the list in a slot, if the call may go on to lengthen it. */
static Made *growing(Check *check, const PfoValue *slot) {
    const Plan *plan = check->plan;
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++)
        if (check->values[i] == slot && plan->parameters[i].is_made)
            return is_own_thread(check, (Made *)slot) && !check->invocation.status ? (Made *)slot
                                                                                   : NULL;
    invocation_fail(&check->invocation, PFO_RUNTIME_ERROR,
                    "the kernel appended to a list that it does not make.");
    return NULL;
}

/* Numbers and pointers take 8 bytes alike. `items` may lie in the list, whose old memory stays. */
static int append(Check *check, Made *made, const void *items, size_t count) {
    PfoValue *list = &made->array.value;
    if (count > (size_t)(made->capacity - list->count)) {
        if (count > PTRDIFF_MAX / 64)
            return invocation_fail(&check->invocation, PFO_MEMORY_ERROR,
                                   "out of memory for its output %s.", name_of(check, made));
        int64_t capacity = 2 * list->count + (int64_t)count;
        void *larger = check_take(check, (size_t)capacity * 8);
        if (!larger) return PFO_MEMORY_ERROR;
        list->data = list->count ? memcpy(larger, list->data, (size_t)list->count * 8) : larger;
        made->capacity = capacity;
    }
    if (count) memcpy((char *)list->data + list->count * 8, items, count * 8);
    list->count += (int64_t)count;
    return PFO_OK;
}

static int append_bytes(Check *check, const PfoValue *slot, const void *data, size_t length) {
    Made *made = growing(check, slot);
    if (!made) return PFO_RUNTIME_ERROR;
    bool is_str = slot->kind == PFO_KIND_STR_LIST;
    if (slot->kind == PFO_KIND_ARRAY_LIST || (!data && length) || length > PTRDIFF_MAX / 2 ||
        !(is_str ? is_utf8(length ? data : "", length) : length % 8 == 0))
        return invocation_fail(&check->invocation, PFO_RUNTIME_ERROR,
                               "the kernel appended to %s what is not %s.", name_of(check, made),
                               is_str ? "UTF-8" : "one of its items");
    if (!is_str) return append(check, made, data, length / 8);
    PfoValue *item = new_list(check, PFO_KIND_STR, (int64_t)length + 1, 1);
    if (!item) return PFO_MEMORY_ERROR;
    if (length) memcpy(item->data, data, length);
    ((char *)item->data)[--item->count] = '\0';
    return append(check, made, &item, 1);
}

static int check_sizes(Check *check, const Made *made, const PfoValue *sketch, int ndim,
                       const int64_t *shape) {
    if (ndim != sketch->ndim)
        return invocation_fail(
            &check->invocation, PFO_RUNTIME_ERROR,
            "the kernel allocated %s with %d axes, but its signature gives it %d.",
            name_of(check, made), ndim, sketch->ndim);
    for (int i = 0; i < ndim; i++) {
        int64_t wanted = sketch->shape[i];
        if (wanted < 0 && shape[i] >= 0) {
            Binding *binding = &check->bindings[DYNAMIC_AXIS(wanted)];
            if (!binding->bound) *binding = (Binding){shape[i], NULL, true};
            wanted = binding->value;
        }
        if (shape[i] != wanted || wanted < 0)
            return invocation_fail(
                &check->invocation, PFO_RUNTIME_ERROR,
                "the kernel gave axis %d of %s the size %lld, which its signature does not allow.",
                i, name_of(check, made), (long long)shape[i]);
    }
    return PFO_OK;
}

/* Returns the output's new bytes: a copy of `data`, which may lie in the old ones, or else zeros.
 */
static char *replace_text(Check *check, Made *made, const void *data, size_t length) {
    Text *text = length < PTRDIFF_MAX - sizeof *text ? calloc(1, sizeof *text + length + 1) : NULL;
    if (!text) {
        invocation_fail(&check->invocation, PFO_MEMORY_ERROR,
                        "out of memory for the %zu bytes of its output %s.", length,
                        name_of(check, made));
        return NULL;
    }
    text->length = length;
    if (data) memcpy(text->bytes, data, length);
    free(atomic_exchange(&made->text, text));
    return text->bytes;
}

static int set_bytes(Invocation *invocation, const PfoValue *slot, const void *data,
                     size_t length) {
    Check *check = check_running(invocation);
    if (is_list(slot)) return append_bytes(check, slot, data, length);
    int kind = is_text(slot) ? (int)slot->kind : PFO_KIND_BYTES;
    Made *made = awaited(check, slot, kind, "pfo_set_str or pfo_set_bytes");
    if (!made) return PFO_RUNTIME_ERROR;
    if (!data && length)
        return invocation_fail(invocation, PFO_RUNTIME_ERROR,
                               "the kernel gave NULL for its output %s.", name_of(check, made));
    return replace_text(check, made, data, length) ? PFO_OK : PFO_MEMORY_ERROR;
}

static void *allocate_text(Check *check, const PfoValue *slot, int ndim, const int64_t *shape) {
    Made *made = awaited(check, slot, (int)slot->kind, "pfo_allocate");
    if (!made) return NULL;
    if (ndim == 1 && shape[0] >= 0) return replace_text(check, made, NULL, (size_t)shape[0]);
    invocation_fail(&check->invocation, PFO_RUNTIME_ERROR,
                    "the kernel must allocate %s with one size, which is not negative.",
                    name_of(check, made));
    return NULL;
}

static Array *new_output(Check *check, const Made *made, int64_t item, const PfoValue *sketch,
                         int ndim, const int64_t *shape) {
    const Parameter *output = &check->plan->parameters[made->index];
    if (check->invocation.status || check_sizes(check, made, sketch, ndim, shape) != PFO_OK)
        return NULL;
    Array *array = (Array *)made->allocator->allocate(check, made->index, item,
                                                      dtype_of(check, output), ndim, shape, NULL);
    if (!array)
        invocation_fail(&check->invocation, PFO_MEMORY_ERROR, "an output could not be made.");
    else
        poison_output(&check->invocation, array->value.data, array->high - array->low);
    return array && (!output->zeros || zero_array(check, array) == PFO_OK) ? array : NULL;
}

/* The number of items that a list must end with, or -1. */
static int64_t wanted_length(const Check *check, const Made *made) {
    const Parameter *list = &check->plan->parameters[made->index];
    return list->same_length < 0 ? list->length : check->values[list->same_length]->count;
}

static void refuse_length(Check *check, const Made *made, int64_t count) {
    invocation_fail(&check->invocation, PFO_RUNTIME_ERROR,
                    "the kernel gave %s %lld items, but its signature gives it %lld.",
                    name_of(check, made), (long long)count, (long long)wanted_length(check, made));
}

/* Binds the sizes that a kernel chooses to those of check->item, in each list that has it yet. */
static void bind_item(Check *check) {
    const Plan *plan = check->plan;
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        const PfoValue *list = check->values[i];
        if (!made_output(check, i) || list->kind != PFO_KIND_ARRAY_LIST ||
            list->count <= check->item)
            continue;
        int64_t sketch[PFO_MAX_AXES];
        for (int axis = output_shape(check, &plan->parameters[i], sketch) - 1; axis >= 0; axis--)
            if (sketch[axis] < 0)
                check->bindings[DYNAMIC_AXIS(sketch[axis])] =
                    (Binding){items_of(list)[check->item]->shape[axis], NULL, true};
    }
}

static void *append_array(Check *check, const PfoValue *slot, int ndim, const int64_t *shape) {
    Made *made = growing(check, slot);
    if (!made) return NULL;
    if (slot->count == wanted_length(check, made))
        return refuse_length(check, made, slot->count + 1), NULL;
    int64_t sizes[PFO_MAX_AXES];
    check->item = slot->count;
    PfoValue sketch = {.shape = sizes,
                       .ndim = output_shape(check, &check->plan->parameters[made->index], sizes)};
    for (int axis = 0; axis < sketch.ndim; axis++)
        if (sizes[axis] < 0) check->bindings[DYNAMIC_AXIS(sizes[axis])].bound = false;
    bind_item(check);
    Array *array = new_output(check, made, slot->count, &sketch, ndim, shape);
    return array && append(check, made, &array, 1) == PFO_OK ? array->value.data : NULL;
}

static void *allocate(Invocation *invocation, const PfoValue *slot, int ndim,
                      const int64_t *shape) {
    Check *check = check_running(invocation);
    if (is_text(slot)) return allocate_text(check, slot, ndim, shape);
    if (slot->kind == PFO_KIND_ARRAY_LIST) return append_array(check, slot, ndim, shape);
    Made *made = awaited(check, slot, PFO_KIND_ARRAY, "pfo_allocate");
    Array *array =
        made && is_own_thread(check, made) ? new_output(check, made, -1, slot, ndim, shape) : NULL;
    if (!array) return NULL;
    made->array = *array;
    return slot->data;
}

static int set_object(Invocation *invocation, const PfoValue *slot, void *pointer) {
    Check *check = check_running(invocation);
    Made *made = awaited(check, slot, PFO_KIND_OBJECT, "pfo_set_object");
    if (made) made->array.value.data = pointer;
    for (int i = check->plan->parameter_count;
         !made && i < check->plan->parameter_count + check->plan->output_count; i++)
        if (check->values[i] == slot && slot->kind == PFO_KIND_OBJECT && pointer &&
            pointer != slot->data)
            check->plan->parameters[i].destroy(pointer);
    return made ? PFO_OK : PFO_RUNTIME_ERROR;
}

PfoValue *new_made(Check *check, int index, const PfoValue *sketch,
                   const LateAllocator *allocator) {
    static const OutputMaker maker = {allocate, set_object, set_bytes};
    Made *made = check_take(check, sizeof *made);
    if (!made) return NULL;
    PfoValue *value = &made->array.value;
    *value =
        sketch ? *sketch : (PfoValue){sizeof *value, .kind = check->plan->parameters[index].kind};
    value->data =
        sketch || value->kind == PFO_KIND_OBJECT || is_text(value) ? NULL : &value->scalar;
    if (is_list(value)) value->data = NO_DATA, value->count = made->capacity = 0;
    made->array.object = NULL;
    made->index = index;
    made->allocator = allocator;
    atomic_init(&made->text, NULL);
    check->invocation.maker = &maker;
    return value;
}

/* As strict as Python's decoder: no surrogates, and no longer spellings than are needed. */
bool is_utf8(const char *text, size_t length) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    const unsigned char *at = (const unsigned char *)text, *end = at + length;
    while (at < end) {
        uint32_t code = *at++;
        if (code < 0x80) continue;
        int following = code >= 0xf0 ? 3 : code >= 0xe0 ? 2 : 1;
        if (code < 0xc0 || code >= 0xf8 || end - at < following) return false;
        code &= 0x3fu >> following;
        for (int i = 0; i < following; i++, at++) {
            if ((*at & 0xc0) != 0x80) return false;
            code = code << 6 | (*at & 0x3fu);
        }
        if (code < least[following] || code > 0x10ffff || (code & ~0x7ffu) == 0xd800) return false;
    }
    return true;
}

void check_made(Check *check) {
    const Plan *plan = check->plan;
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        Made *made = made_output(check, i);
        if (!made) continue;
        const PfoValue *value = &made->array.value;
        const Text *text = atomic_load(&made->text);
        if (is_list(value) && wanted_length(check, made) >= 0 &&
            value->count != wanted_length(check, made))
            refuse_length(check, made, value->count);
        if (!is_text(value) && !value->data)
            invocation_fail(&check->invocation, PFO_RUNTIME_ERROR,
                            "the kernel returned without making its output %s.",
                            name_of(check, made));
        if (value->kind == PFO_KIND_STR && text && !is_utf8(text->bytes, text->length))
            invocation_fail(
                &check->invocation, PFO_RUNTIME_ERROR,
                "its output %s is not UTF-8. To return other text, declare it as bytes.",
                name_of(check, made));
    }
}
