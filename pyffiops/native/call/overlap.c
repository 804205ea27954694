/* Finds arrays that share memory with a written one, by the ranges of bytes that they span. */
#include "overlap.h"

#include "elementwise.h"

static bool is_given_and_written(const Array *array) {
    return (array->flags & (WRITTEN | FRESH)) == WRITTEN && array->low < array->high;
}

static int by_start(const void *a, const void *b) {
    const Span *first = a, *second = b;
    if (first->handle != second->handle) return first->handle < second->handle ? -1 : 1;
    return (first->low > second->low) - (first->low < second->low);
}

/* Never 0, which NumPy takes for no memory, though that is where a file begins. */
static uintptr_t first_element(const Span *span) {
    const Array *array = span->array;
    uintptr_t address = span->low + (uintptr_t)NO_DATA;
    for (int i = 0; array->byte_strides && i < array->value.ndim; i++)
        if (array->byte_strides[i] < 0)
            address -= array->byte_strides[i] * (array->value.shape[i] - 1);
    return address;
}

/* Strided arrays may interleave without touching, which Python can tell. */
int require_disjoint(Frame *frame, const Span *spans, Py_ssize_t count) {
    PyObject *arrays = frame_hold(frame, PyList_New(0));
    for (Py_ssize_t i = 0; arrays && i < count; i++) {
        const PfoValue *value = &spans[i].array->value;
        PyObject *row =
            frame_hold(frame, Py_BuildValue("(OKiNN)", frame_label(frame, spans[i].array),
                                            first_element(&spans[i]), value->dtype,
                                            tuple_of_sizes(value->shape, value->ndim),
                                            tuple_of_sizes(value->strides, value->ndim)));
        if (!row || PyList_Append(arrays, row) < 0) return -1;
    }
    return arrays && frame_hold(frame, call_python("arrays.overlap", "require_disjoint", "(OO)",
                                                   frame->plan->prefix, arrays))
               ? 0
               : -1;
}

/* Sorts the spans, and joins those that overlap. Returns how many are left, or -1. */
static Py_ssize_t join_spans(Frame *frame, Span *spans, Py_ssize_t count) {
    qsort(spans, count, sizeof *spans, by_start);
    Py_ssize_t joined = 0;
    for (Py_ssize_t first = 0, end; first < count; first = end) {
        uintptr_t handle = spans[first].handle, high = spans[first].high;
        for (end = first + 1; end < count && spans[end].handle == handle && spans[end].low < high;
             end++)
            if (spans[end].high > high) high = spans[end].high;
        if (end - first > 1 && require_disjoint(frame, spans + first, end - first) < 0) return -1;
        spans[joined++] = (Span){handle, spans[first].low, high, NULL};
    }
    return joined;
}

static bool touches(const Span *spans, Py_ssize_t count, const Array *array) {
    Py_ssize_t first = 0, end = count; /* finds the first span that ends after the array begins */
    while (first < end) {
        Py_ssize_t middle = (first + end) / 2;
        if (spans[middle].handle != array->handle ? spans[middle].handle > array->handle
                                                  : spans[middle].high > array->low)
            end = middle;
        else
            first = middle + 1;
    }
    return first < count && spans[first].handle == array->handle && spans[first].low < array->high;
}

int check_overlap(Frame *frame) {
    if (frame->written_count == 0) return 0;
    Span *spans = frame_take(frame, frame->written_count * sizeof *spans);
    if (!spans) return -1;
    Py_ssize_t count = 0;
    for (const Array *array = frame->arrays; array; array = array->next)
        if (is_given_and_written(array)) spans[count++] = span_of(array, 0);
    if (count > 1 && (count = join_spans(frame, spans, count)) < 0) return -1;
    for (Array *array = frame->arrays; array; array = array->next)
        if (!(array->flags & WRITTEN) && array->low < array->high && touches(spans, count, array) &&
            !(frame->plan->is_elementwise && is_updated_in_place(frame, array))) {
            array->flags |= NEEDS_COPY;
            frame->needs_copies = true;
        }
    return check_aliases(frame);
}
