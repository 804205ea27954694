/* The outputs that a kernel makes for itself: scalars, text, objects, Dynamic arrays and lists. */
#ifndef PFO_MADE_H
#define PFO_MADE_H

#include "check.h"

/* A str or bytes output. A NUL follows its bytes. */
typedef struct Text {
    size_t length;
    char bytes[];
} Text;

/* How a host allocates a Dynamic output while the kernel runs. */
typedef struct LateAllocator {
    bool (*is_own_thread)(Check *check);
    /* As in a Host. It is called only on the call's own thread. */
    PfoValue *(*allocate)(Check *check, int output, int64_t item, int dtype, int ndim,
                          const int64_t *shape, const int *order);
} LateAllocator;

typedef struct Made {
    Array array; /* first, so that a slot leads back here */
    int index;
    int64_t capacity; /* of a list, whose slot has the items so far, as an input's would */
    const LateAllocator *allocator;
    _Atomic(Text *) text; /* NULL if it was never set. The host frees it */
} Made;

/* What a Host's `await_output` returns. */
PfoValue *new_made(Check *check, int index, const PfoValue *sketch, const LateAllocator *allocator);

/* The output at `index`, or NULL if it is absent or not of these kinds. */
static inline Made *made_output(const Check *check, int index) {
    PfoValue *value = check->values[index];
    bool is_made = check->plan->parameters[index].is_made && value && value != &absent_value;
    return is_made ? (Made *)value : NULL;
}

static inline bool is_text(const PfoValue *slot) {
    return slot->kind == PFO_KIND_STR || slot->kind == PFO_KIND_BYTES;
}

static inline bool is_list(const PfoValue *slot) {
    return slot->kind >= PFO_KIND_ARRAY_LIST && slot->kind <= PFO_KIND_STR_LIST;
}

/* After the kernel: fails the call if an output was not made, or if a str is not UTF-8. */
void check_made(Check *check);

bool is_utf8(const char *text, size_t length);

#endif
