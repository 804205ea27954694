/* Keeps why a call failed until Python asks, in pyffiops/frameworks/numba/failures.py. */
#include "steps.h"

static _Thread_local NumbaFailure failure;

NumbaFailure *pfo_numba_failure(void) { return &failure; }

int pfo_numba_has_raised(void) { return failure.is_raised; }

static void add(int64_t word) {
    if (failure.word_count < (int)(sizeof failure.words / sizeof word))
        failure.words[failure.word_count++] = word;
    else
        failure.detail = NUMBA_NOTHING;
}

static void add_all(const void *words, int64_t count) {
    add(count);
    for (int64_t i = 0, word; i < count; i++) {
        memcpy(&word, (const char *)words + i * sizeof word, sizeof word);
        add(word);
    }
}

/* Writes a value's kind, a count, and that many sizes and strides, numbers, bytes or further
 * values. */
static void describe(const PfoValue *value) {
    add(value->kind);
    switch (value->kind) {
    case PFO_KIND_ARRAY:
        add(2 * value->ndim);
        for (int axis = 0; axis < value->ndim; axis++) add(value->shape[axis]);
        for (int axis = 0; axis < value->ndim; axis++) add(value->strides[axis]);
        break;
    case PFO_KIND_INT_LIST:
    case PFO_KIND_FLOAT_LIST: add_all(value->data, value->count); break;
    case PFO_KIND_INT:
    case PFO_KIND_BOOL:
    case PFO_KIND_FLOAT: add_all(&value->scalar.integer, 1); break;
    case PFO_KIND_STR:
        add(value->count);
        for (int64_t i = 0; i < value->count; i++) add(((const uint8_t *)value->data)[i]);
        break;
    case PFO_KIND_ARRAY_LIST:
        add(value->count);
        for (int64_t i = 0; i < value->count; i++) describe(items_of(value)[i]);
        break;
    default: add(0);
    }
}

void note_unallocated(int output, const Tensor *tensor) {
    failure.word_count = 0;
    add(output);
    add(tensor->dtype);
    for (int axis = 0; axis < tensor->ndim; axis++) add(tensor->shape[axis]);
}

void keep_message(const Plan *plan, const Invocation *invocation) {
    failure.plan = plan;
    failure.status = invocation->status;
    failure.detail = NUMBA_NOTHING;
    snprintf(failure.message, sizeof failure.message, "%s", invocation->message);
}

void keep_failure(const Check *check, bool lacks_memory) {
    keep_message(check->plan, &check->invocation);
    if (lacks_memory) failure.detail = NUMBA_OUTPUT;
    if (lacks_memory || check->refusal != WRONG_SHAPE) return;
    failure.detail = NUMBA_ARGUMENTS;
    failure.word_count = 0;
    for (int i = 0; i < check->plan->parameter_count; i++) describe(check->values[i]);
}
