/* Finds arrays that share memory under different addresses: two mappings of one file or of shared
 * memory, and a device's buffer and its sub-buffers. overlap.c has dealt with equal addresses. */
#include "../arrays/kinds.h"
#include "overlap.h"

typedef struct Place {
    Array *array;
    Mapping mapping;
} Place;

static bool is_given(const Array *array) {
    return !(array->flags & FRESH) && array->low < array->high;
}

static bool is_suspect(const Frame *frame, const Array *array) {
    if (!is_given(array)) return false;
    if (array->handle) return frame->invocation.device && frame->invocation.device->table->parent;
    return array->device == PFO_CPU && !owns_memory(array->object);
}

static void find_buffer(const Device *device, const Array *array, Mapping *mapping) {
    PfoMemory whole = {array->value.data, 0};
    bool is_known = device->table->parent(device->index, &whole) == 0;
    *mapping = (Mapping){
        .file = {UINT64_MAX, (uintptr_t)whole.base}, .offset = whole.offset, .is_shared = true};
    if (!is_known) mapping->file[1] = 0, mapping->offset = UNKNOWN_OFFSET;
}

/* Asks the system only about an address that is in none of the mappings found so far. */
static bool find_place(const Frame *frame, Place *places, Py_ssize_t count, Array *array) {
    Place *place = &places[count];
    place->array = array;
    if (array->handle) {
        find_buffer(frame->invocation.device, array, &place->mapping);
        return true;
    }
    for (const Place *known = places; known < place; known++)
        if (known->mapping.start <= array->low && array->low < known->mapping.end) {
            place->mapping = known->mapping;
            return true;
        }
    return find_mapping(array->low, &place->mapping);
}

/* What to add to an address to get its place in the file. */
static uintptr_t shift_of(const Place *place) {
    return (uintptr_t)place->mapping.offset - place->mapping.start;
}

static int compare(Frame *frame, const Place *written, const Place *other) {
    const Mapping *first = &written->mapping, *second = &other->mapping;
    const Array *one = written->array;
    Array *two = other->array;
    if (first->file[0] != second->file[0] || first->file[1] != second->file[1] ||
        (one->handle == two->handle && shift_of(written) == shift_of(other)))
        return 0;
    bool is_exact = first->offset != UNKNOWN_OFFSET && second->offset != UNKNOWN_OFFSET;
    if (is_exact && (one->low + shift_of(written) >= two->high + shift_of(other) ||
                     two->low + shift_of(other) >= one->high + shift_of(written)))
        return 0;
    if (!(two->flags & WRITTEN)) {
        two->flags |= NEEDS_COPY;
        frame->needs_copies = true;
        return 0;
    }
    if (is_exact) {
        Span spans[] = {span_of(one, shift_of(written)), span_of(two, shift_of(other))};
        return require_disjoint(frame, spans, 2);
    }
    if (!first->file[0] && !first->file[1]) return 0; /* it may be any two blocks of memory */
    return frame_fail(frame, PyExc_ValueError,
                      "%U and %U are both written, and may overlap: they are two mappings of one "
                      "file or buffer. Map it once, and pass views of that.",
                      frame_label(frame, one), frame_label(frame, two));
}

static COLD int compare_suspects(Frame *frame, Py_ssize_t room) {
    Place *places = frame_take(frame, room * sizeof *places);
    if (!places) return -1;
    Py_ssize_t count = 0, written = 0;
    /* The written ones come first: unless one of them is mapped, the rest need not be looked up. */
    for (int role = WRITTEN; role >= 0; role -= WRITTEN) {
        for (Array *array = frame->arrays; array && count < room; array = array->next)
            if ((array->flags & WRITTEN) == role && is_suspect(frame, array))
                count += find_place(frame, places, count, array);
        if (role == WRITTEN && !(written = count)) return 0;
    }
    for (Py_ssize_t i = 0; i < written; i++)
        for (Py_ssize_t j = 0; places[i].mapping.is_shared && j < count; j++)
            if (compare(frame, &places[i], &places[j]) < 0) return -1;
    return 0;
}

int check_aliases(Frame *frame) {
    const Array *array = frame->arrays;
    while (array && !(array->flags & WRITTEN && is_suspect(frame, array))) array = array->next;
    if (LIKELY(!array)) return 0;
    Py_ssize_t count = 0;
    for (array = frame->arrays; array; array = array->next) count += is_suspect(frame, array);
    return count > 1 ? compare_suspects(frame, count) : 0;
}
