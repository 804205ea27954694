#include "check.h"

#include <stdarg.h>

enum { CHUNK_SIZE = 65536 };

typedef struct Chunk {
    struct Chunk *next;
    char memory[];
} Chunk;

PfoValue absent_value = {.size = sizeof absent_value, .kind = PFO_KIND_ABSENT};

void check_begin(Check *check, const Plan *plan, const Host *host) {
    check->plan = plan;
    check->host = host;
    check->arrays = NULL;
    check->last_array = &check->arrays;
    check->first = NULL;
    check->on_host = NULL;
    check->written_count = 0;
    check->needs_copies = false;
    check->refusal = OTHER_FAILURE;
    check->chunks = NULL;
    check->free = check->memory;
    check->end = check->memory + sizeof check->memory;
    memset(check->variables, PFO_NO_DTYPE, sizeof check->variables);
    invocation_begin(&check->invocation);
    check->values =
        check_take(check, (plan->parameter_count + plan->output_count) * sizeof *check->values);
}

void check_end(Check *check) {
    if (UNLIKELY(check->on_host)) invocation_end(check->on_host);
    for (Chunk *chunk = check->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
}

void *check_grow(Check *check, size_t size) {
    size_t capacity = size > CHUNK_SIZE ? size : CHUNK_SIZE;
    Chunk *chunk = malloc(sizeof(Chunk) + capacity);
    if (!chunk) {
        invocation_fail(&check->invocation, PFO_MEMORY_ERROR, "out of memory.");
        return NULL;
    }
    chunk->next = check->chunks;
    check->chunks = chunk;
    check->free = chunk->memory + size;
    check->end = chunk->memory + capacity;
    return chunk->memory;
}

Invocation *host_invocation(Check *check) {
    if (!check->on_host && (check->on_host = check_take(check, sizeof(Invocation))))
        invocation_begin(check->on_host);
    return check->on_host;
}

PfoValue *new_list(Check *check, int kind, int64_t count, size_t item_size) {
    PfoValue *list = check_take(check, sizeof *list + count * item_size);
    if (list) *list = (PfoValue){.size = sizeof *list, kind, .data = list + 1, .count = count};
    return list;
}

int check_choice(Check *check, const Parameter *parameter, const char *text) {
    if (!parameter->choices) return 0;
    for (const char **choice = parameter->choices; *choice; choice++)
        if (strcmp(*choice, text) == 0) return 0;
    return refuse(check, "%s is \"%s\", which is none of its choices.", parameter->name, text);
}

int check_length(Check *check, const Parameter *parameter, int64_t count) {
    if (parameter->length < 0 || count == parameter->length) return 0;
    return refuse(check, "%s must have %d items, not %lld.", parameter->name, parameter->length,
                  (long long)count);
}

int fill_slots(Check *check, PfoValue *const *values) {
    const Plan *plan = check->plan;
    int count = plan->parameter_count + plan->output_count;
    const PfoValue **slots = check_take(check, plan->slot_count * sizeof *slots);
    if (!(check->invocation.call.slots = slots)) return -1;
    check->invocation.call.slot_count = plan->slot_count;
    for (int i = 0; i < count; i++)
        if (plan->parameters[i].kind != KIND_TYPE) *slots++ = values[i];
    return 0;
}

int refuse_as(Check *check, Refusal refusal, const char *format, ...) {
    char message[sizeof check->invocation.message];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    if (check->invocation.status == PFO_OK) check->refusal = refusal;
    invocation_fail(&check->invocation, PFO_VALUE_ERROR, "%s", message);
    return -1;
}

enum { NUMBER_BYTES = 24 }; /* an int64 in decimal, with what stands around it */

const char *label_at(Check *check, int parameter, int64_t item, int flags) {
    if (parameter < 0) return "like";
    const Plan *plan = check->plan;
    const char *name = flags & IN_OUT ? "out" : plan->parameters[parameter].name;
    size_t size = strlen(name) + 2 * NUMBER_BYTES;
    char *label = check_take(check, size);
    if (!label) return name;
    int length = snprintf(label, size, flags & IN_OUT && plan->output_count > 1 ? "%s[%d]" : "%s",
                          name, parameter - plan->parameter_count);
    if (item >= 0) snprintf(label + length, size - length, "[%lld]", (long long)item);
    return label;
}

const char *shape_text(Check *check, const PfoValue *array) {
    char *text = check_take(check, (array->ndim + 1) * NUMBER_BYTES), *end = text;
    if (!text) return "";
    *end++ = '(';
    for (int i = 0; i < array->ndim; i++)
        end += snprintf(end, NUMBER_BYTES, i ? ", %lld" : "%lld", (long long)array->shape[i]);
    snprintf(end, NUMBER_BYTES, array->ndim == 1 ? ",)" : ")");
    return text;
}
