/* Repeats a call on the CPU that has passed before, with other memory and other floats.
 *
 * A memo never changes once it is in its list, so threads share them with no lock. Whatever differs
 * from every memo, or might overlap, is left to the full check. */
#include <check/pages.h>

#include "host.h"

enum { MOST_MEMOS = 8, MOST_ENTRIES = 16 };

/* What a place must hold. */
typedef enum Role {
    AN_ARRAY,
    A_GIVEN_OUTPUT,
    A_NEW_OUTPUT,
    ANY_FLOAT,
    NO_PLACE,
    NO_OUTPUT,
    SAME_WORD,
    SAME_BOOL,
    SAME_DTYPE,
    SAME_STR,
    SAME_INTS,
    NOT_REMEMBERED,
} Role;

typedef struct Entry {
    Role role;
    int slot; /* or -1 */
    bool is_written;
    DLTensor like; /* an array, less its memory */
    uintptr_t below, above, misalignment;
    PfoValue value;
} Entry;

typedef struct Memo {
    const struct Memo *next;
    int count; /* of the memos from this one on */
    bool writes;
    PfoFunction kernel;
    Binding *bindings;
    char *free; /* while it is made: the room after the entries */
    Entry entries[];
} Memo;

/* The bytes that an array of the caller's spans. */
typedef struct Span {
    uintptr_t low, high;
    const DLTensor *tensor;
    bool is_written;
} Span;

static Role role_of(const Check *check, int index, const void *place) {
    const Parameter *parameter = &check->plan->parameters[index];
    const PfoValue *value = check->values[index];
    bool is_output = index >= check->plan->parameter_count;
    if (parameter->is_made || parameter->number) return NOT_REMEMBERED;
    if (!place) return value->kind == PFO_KIND_ABSENT || !is_output ? NO_PLACE : NOT_REMEMBERED;
    switch (value->kind) {
    case PFO_KIND_ABSENT: return parameter->kind == PFO_KIND_ARRAY ? NO_OUTPUT : NOT_REMEMBERED;
    case PFO_KIND_ARRAY:
        if (!value->count || parameter->array_flags & SHAPE_ONLY) return NOT_REMEMBERED;
        if (((const Array *)value)->flags & FRESH) return A_NEW_OUTPUT;
        return is_output ? A_GIVEN_OUTPUT : AN_ARRAY;
    case PFO_KIND_FLOAT: return parameter->is_compared ? SAME_WORD : ANY_FLOAT;
    case PFO_KIND_INT: return SAME_WORD;
    case PFO_KIND_BOOL: return SAME_BOOL;
    case PFO_KIND_STR: return SAME_STR;
    case PFO_KIND_INT_LIST: return SAME_INTS;
    case KIND_TYPE: return SAME_DTYPE;
    default: return NOT_REMEMBERED;
    }
}

static void *keep(Memo *memo, const void *data, size_t bytes) {
    void *copy = memo->free;
    memo->free += (bytes + 7) & ~(size_t)7;
    return bytes ? memcpy(copy, data, bytes) : copy;
}

static size_t bytes_of_data(const PfoValue *value) {
    if (value->kind == PFO_KIND_STR) return (size_t)value->count + 1;
    return value->kind == PFO_KIND_INT_LIST ? (size_t)value->count * 8 : 0;
}

static void fill_entry(Memo *memo, Entry *entry, const PfoValue *value, const void *place) {
    entry->value = *value;
    if (value->kind == PFO_KIND_STR || value->kind == PFO_KIND_INT_LIST)
        entry->value.data = keep(memo, value->data, bytes_of_data(value));
    if (entry->role == SAME_DTYPE) entry->like.dtype = *(const DLDataType *)place;
    if (value->kind != PFO_KIND_ARRAY) return;
    const Array *array = (const Array *)value;
    size_t bytes = (size_t)value->ndim * 8;
    entry->like = *(const DLTensor *)array->object;
    entry->value.shape = entry->like.shape = keep(memo, value->shape, bytes);
    entry->value.strides = keep(memo, value->strides, bytes);
    if (entry->like.strides) entry->like.strides = keep(memo, entry->like.strides, bytes);
    entry->is_written = array->flags & WRITTEN;
    entry->below = (uintptr_t)value->data - array->low;
    entry->above = array->high - (uintptr_t)value->data;
    entry->misalignment = dtype_sizes[value->dtype] - 1u;
}

/* Returns the room that a memo of the call needs, or 0 if it can have none. */
static size_t room_for(const Check *check, void *const *places) {
    const Plan *plan = check->plan;
    int count = plan->parameter_count + plan->output_count;
    if (count > MOST_ENTRIES || plan->shape_function || plan->has_zeros || check->needs_copies ||
        check->invocation.device)
        return 0;
    size_t room = sizeof(Memo) + count * sizeof(Entry) + plan->name_count * sizeof(Binding);
    for (int i = 0; i < count; i++) {
        if (role_of(check, i, places[i]) == NOT_REMEMBERED) return 0;
        room += (size_t)check->values[i]->ndim * 3 * 8 + bytes_of_data(check->values[i]) + 8;
    }
    return room;
}

void remember_call(Memos *memos, const Check *check, void *const *places) {
    const Plan *plan = check->plan;
    const Memo *first = atomic_load_explicit(memos, memory_order_acquire);
    size_t room = first && first->count == MOST_MEMOS ? 0 : room_for(check, places);
    Memo *memo = room ? calloc(1, room) : NULL;
    if (!memo) return;
    int count = plan->parameter_count + plan->output_count;
    *memo = (Memo){
        first, first ? first->count + 1 : 1,   check->written_count > 0, check->kernel->function,
        NULL,  (char *)(memo->entries + count)};
    for (int i = 0, slot = 0; i < count; i++) {
        memo->entries[i].role = role_of(check, i, places[i]);
        memo->entries[i].slot = plan->parameters[i].kind == KIND_TYPE ? -1 : slot++;
        fill_entry(memo, &memo->entries[i], check->values[i], places[i]);
    }
    /* A kernel reads only the single sizes of these, and never the runs, which end with the call.
     */
    memo->bindings = keep(memo, check->bindings, plan->name_count * sizeof(Binding));
    if (!atomic_compare_exchange_strong(memos, &first, memo)) free(memo);
}

static inline bool is_like(const DLTensor *tensor, const DLTensor *like) {
    size_t start = offsetof(DLTensor, device), end = offsetof(DLTensor, shape);
    if (!tensor || memcmp((char *)tensor + start, (char *)like + start, end - start) != 0)
        return false;
    if (!tensor->strides != !like->strides || (like->ndim && !tensor->shape)) return false;
    return same_sizes(tensor->shape, like->shape, like->ndim) &&
           (!like->strides || same_sizes(tensor->strides, like->strides, like->ndim));
}

static NOINLINE bool is_same_attribute(const Entry *entry, const void *place) {
    const PfoValue *value = &entry->value;
    const PfoInts *ints = place;
    switch (entry->role) {
    case NO_OUTPUT: return !*(DLTensor *const *)place;
    case SAME_WORD: return memcmp(place, &value->scalar, sizeof value->scalar) == 0;
    case SAME_BOOL: return *(const bool *)place == value->scalar.integer;
    case SAME_DTYPE: return memcmp(place, &entry->like.dtype, sizeof(DLDataType)) == 0;
    case SAME_STR: return strcmp(place, value->data) == 0;
    case SAME_INTS:
        return ints->count == value->count && (ints->items || !ints->count) &&
               same_sizes(ints->items, value->data, value->count);
    default: return false;
    }
}

/* Fills `values` for the arrays and floats. Returns the number of spans, or -1 if it differs. */
static inline int match(const Memo *memo, int count, void *const *places, PfoValue *values,
                        const PfoValue **slots, Span *spans) {
    int span_count = 0;
    for (int i = 0; i < count; i++) {
        const Entry *entry = &memo->entries[i];
        const void *place = places[i];
        if (UNLIKELY(!place) != (entry->role == NO_PLACE)) return -1;
        if (entry->role <= ANY_FLOAT) values[i] = entry->value;
        if (entry->slot >= 0)
            slots[entry->slot] = entry->role <= ANY_FLOAT ? &values[i] : &entry->value;
        if (entry->role <= A_GIVEN_OUTPUT) {
            const DLTensor *tensor = entry->role == AN_ARRAY ? place : *(DLTensor *const *)place;
            if (!is_like(tensor, &entry->like) || !tensor->data || tensor->byte_offset > INT64_MAX)
                return -1;
            uintptr_t first = (uintptr_t)tensor->data + tensor->byte_offset;
            if (first & entry->misalignment) return -1;
            values[i].data = (void *)first;
            spans[span_count++] =
                (Span){first - entry->below, first + entry->above, tensor, entry->is_written};
        } else if (entry->role == ANY_FLOAT) {
            values[i].scalar.real = *(const double *)place;
        } else if (entry->role == A_NEW_OUTPUT ? *(DLTensor *const *)place != NULL
                                               : place && !is_same_attribute(entry, place)) {
            return -1;
        }
    }
    return span_count;
}

static NOINLINE bool has_one_address(const Span *span) {
    Mapping mapping;
    return is_private(span->tensor) || !find_mapping(span->low, &mapping) || !mapping.is_shared;
}

static inline bool are_apart(const Span *spans, int count) {
    for (const Span *one = spans; one < spans + count; one++) {
        bool is_suspect = false;
        for (const Span *other = spans; one->is_written && other < spans + count; other++) {
            if (other == one || !meet_within_a_page(one->low, one->high, other->low, other->high))
                continue;
            if (one->low < other->high && other->low < one->high) return false;
            is_suspect = true;
        }
        if (is_suspect && !has_one_address(one)) return false;
    }
    return true;
}

/* Takes back the outputs before `end`. */
static void take_back(const Plan *plan, const Memo *memo, void *const *places, int end) {
    for (int i = plan->parameter_count; i < end; i++) {
        if (memo->entries[i].role != A_NEW_OUTPUT) continue;
        free_tensor(*(DLTensor **)places[i], NULL);
        *(DLTensor **)places[i] = NULL;
    }
}

static inline int run(const Plan *plan, const Memo *memo, void *const *places, PfoValue *values,
                      const PfoValue **slots) {
    int count = plan->parameter_count + plan->output_count;
    for (int i = plan->parameter_count; i < count; i++) {
        if (memo->entries[i].role != A_NEW_OUTPUT) continue;
        DLTensor *output = tensor_like(&memo->entries[i].like, memo->entries[i].above);
        if (UNLIKELY(!output)) return take_back(plan, memo, places, i), NOT_REPEATED;
        values[i].data = (*(DLTensor **)places[i] = output)->data;
    }
    Invocation invocation;
    invocation_begin(&invocation);
    invocation.call.slots = slots;
    invocation.call.slot_count = plan->slot_count;
    invocation.names = plan->names;
    invocation.name_count = plan->name_count;
    invocation.slot_names = plan->slot_names;
    invocation.bindings = memo->bindings;
    int status = invocation_run(&invocation, memo->kernel);
    invocation_end(&invocation);
    if (LIKELY(status == PFO_OK)) return status;
    take_back(plan, memo, places, count);
    set_error("%s(): %s", plan->name, invocation.message);
    return status;
}

int repeat_call(const Plan *plan, Memos *memos, void *const *places) {
    PfoValue values[MOST_ENTRIES];
    const PfoValue *slots[MOST_ENTRIES];
    Span spans[MOST_ENTRIES];
    const Memo *memo = atomic_load_explicit(memos, memory_order_acquire);
    for (; memo; memo = memo->next) {
        int span_count =
            match(memo, plan->parameter_count + plan->output_count, places, values, slots, spans);
        if (span_count < 0) continue;
        if (memo->writes && !are_apart(spans, span_count)) return NOT_REPEATED;
        return run(plan, memo, places, values, slots);
    }
    return NOT_SEEN;
}
