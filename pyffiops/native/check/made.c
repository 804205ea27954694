#include "made.h"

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

static int check_sizes(Check *check, const Made *made, int ndim, const int64_t *shape) {
    const PfoValue *sketch = &made->array.value;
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

static void *allocate(Invocation *invocation, const PfoValue *slot, int ndim,
                      const int64_t *shape) {
    Check *check = check_running(invocation);
    if (is_text(slot)) return allocate_text(check, slot, ndim, shape);
    Made *made = awaited(check, slot, PFO_KIND_ARRAY, "pfo_allocate");
    if (!made) return NULL;
    if (!made->allocator->is_own_thread(check)) {
        invocation_fail(
            invocation, PFO_RUNTIME_ERROR,
            "an output is allocated by the thread that runs the kernel, not in a parallel loop.");
        return NULL;
    }
    if (invocation->status || check_sizes(check, made, ndim, shape) != PFO_OK) return NULL;
    Array *array = (Array *)made->allocator->allocate(check, made->index, -1, (int)slot->dtype,
                                                      ndim, shape, NULL);
    if (!array) invocation_fail(invocation, PFO_MEMORY_ERROR, "an output could not be made.");
    if (!array ||
        (check->plan->parameters[made->index].zeros && zero_array(check, array) != PFO_OK))
        return NULL;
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
