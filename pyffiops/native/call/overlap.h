/* What overlap.c and aliases.c share. */
#ifndef PFO_OVERLAP_H
#define PFO_OVERLAP_H

#include "frame.h"

/* The bytes that an array spans. */
typedef struct Span {
    uintptr_t handle, low, high;
    const Array *array;
} Span;

static inline Span span_of(const Array *array, uintptr_t shift) {
    return (Span){array->handle, array->low + shift, array->high + shift, array};
}

/* Refuses written arrays that would share an element if they lay at these spans. */
COLD int require_disjoint(Frame *frame, const Span *spans, Py_ssize_t count);

/* The last step of check_overlap. */
int check_aliases(Frame *frame);

#endif
