/* Finds arrays that share memory with a written one, by the ranges of bytes that they span. */
#include "expressions.h"
#include "pages.h"
#include "regions.h"

/* The bytes that an array spans. */
typedef struct Span {
    uintptr_t handle, low, high;
    const Array *array;
} Span;

static inline Span span_of(const Array *array, uintptr_t shift) {
    return (Span){array->handle, array->low + shift, array->high + shift, array};
}

static bool is_given_and_written(const Array *array) {
    return (array->flags & (WRITTEN | FRESH)) == WRITTEN && array->low < array->high;
}

static int by_start(const void *a, const void *b) {
    const Span *first = a, *second = b;
    if (first->handle != second->handle) return first->handle < second->handle ? -1 : 1;
    return (first->low > second->low) - (first->low < second->low);
}

/* Refuses written arrays that would share an element if they lay at these spans. */
static COLD int require_disjoint(Check *check, const Span *spans, int64_t count) {
    Region *regions = check_take(check, count * sizeof *regions);
    if (!regions) return -1;
    for (int64_t i = 0; i < count; i++) {
        const Array *array = spans[i].array;
        const PfoValue *value = &array->value;
        regions[i] = (Region){i,
                              spans[i].low,
                              dtype_sizes[value->dtype],
                              value->ndim,
                              value->shape,
                              value->strides,
                              0,
                              0};
        for (int axis = 0; array->byte_strides && axis < value->ndim; axis++)
            if (array->byte_strides[axis] < 0)
                regions[i].address -= array->byte_strides[axis] * (value->shape[axis] - 1);
    }
    Overlap found = {0};
    if (!pfo_find_overlap(regions, count, &found)) return 0;
    return refuse(
        check, "%s and %s are both written, but overlap in memory. Give each its own array.",
        label_of(check, spans[found.first].array), label_of(check, spans[found.second].array));
}

/* Sorts the spans, and joins those that overlap. Returns how many are left, or -1. */
static NOINLINE int64_t join_spans(Check *check, Span *spans, int64_t count) {
    qsort(spans, count, sizeof *spans, by_start);
    int64_t joined = 0;
    for (int64_t first = 0, end; first < count; first = end) {
        uintptr_t handle = spans[first].handle, high = spans[first].high;
        for (end = first + 1; end < count && spans[end].handle == handle && spans[end].low < high;
             end++)
            if (spans[end].high > high) high = spans[end].high;
        if (end - first > 1 && require_disjoint(check, spans + first, end - first) < 0) return -1;
        spans[joined++] = (Span){handle, spans[first].low, high, NULL};
    }
    return joined;
}

static bool touches(const Span *spans, int64_t count, const Array *array) {
    int64_t first = 0, end = count; /* finds the first span that ends after the array begins */
    while (first < end) {
        int64_t middle = (first + end) / 2;
        if (spans[middle].handle != array->handle ? spans[middle].handle > array->handle
                                                  : spans[middle].high > array->low)
            end = middle;
        else
            first = middle + 1;
    }
    return first < count && spans[first].handle == array->handle && spans[first].low < array->high;
}

static bool have_same_elements(const PfoValue *input, const PfoValue *written) {
    if (input->data != written->data || input->offset != written->offset ||
        input->count != written->count || dtype_sizes[input->dtype] != dtype_sizes[written->dtype])
        return false;
    for (int back = 1; back <= input->ndim && back <= written->ndim; back++)
        if (input->shape[input->ndim - back] != 1 &&
            input->strides[input->ndim - back] != written->strides[written->ndim - back])
            return false;
    return true;
}

/* Whether an input is, element for element, an array that the call writes. */
static NOINLINE bool is_updated_in_place(const Check *check, const Array *input) {
    for (const Array *array = check->arrays; array; array = array->next)
        if (array->flags & WRITTEN && have_same_elements(&input->value, &array->value)) return true;
    return false;
}

/* Arrays may also share memory under different addresses: two mappings of one file or of shared
 * memory, or a device's buffer and its sub-buffers. */

typedef struct Place {
    Array *array;
    Mapping mapping;
} Place;

static bool is_given(const Array *array) {
    return !(array->flags & FRESH) && array->low < array->high;
}

static bool is_suspect(const Check *check, const Array *array) {
    if (!is_given(array)) return false;
    if (array->handle) return check->invocation.device && check->invocation.device->table->parent;
    return array->device == PFO_CPU && !check->host->owns_memory(array);
}

static void find_buffer(const Device *device, const Array *array, Mapping *mapping) {
    PfoMemory whole = {array->value.data, 0};
    bool is_known = device->table->parent(device->index, &whole) == 0;
    *mapping = (Mapping){
        .file = {UINT64_MAX, (uintptr_t)whole.base}, .offset = whole.offset, .is_shared = true};
    if (!is_known) mapping->file[1] = 0, mapping->offset = UNKNOWN_OFFSET;
}

/* Asks the system only about an address that is in none of the mappings found so far. */
static bool find_place(const Check *check, Place *places, int64_t count, Array *array) {
    Place *place = &places[count];
    place->array = array;
    if (array->handle) {
        find_buffer(check->invocation.device, array, &place->mapping);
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

static int compare(Check *check, const Place *written, const Place *other) {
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
        check->needs_copies = true;
        return 0;
    }
    if (is_exact) {
        Span spans[] = {span_of(one, shift_of(written)), span_of(two, shift_of(other))};
        return require_disjoint(check, spans, 2);
    }
    if (!first->file[0] && !first->file[1]) return 0; /* it may be any two blocks of memory */
    return refuse(check,
                  "%s and %s are both written, and may overlap: they are two mappings of one "
                  "file or buffer. Map it once, and pass views of that.",
                  label_of(check, one), label_of(check, two));
}

static bool may_meet(const Check *check) {
    for (const Array *one = check->arrays; one; one = one->next) {
        bool is_watched = one->flags & WRITTEN && is_suspect(check, one);
        for (const Array *two = check->arrays; two && is_watched; two = two->next)
            if (two != one && is_given(two) &&
                (one->handle || meet_within_a_page(one->low, one->high, two->low, two->high)))
                return true;
    }
    return false;
}

static COLD int compare_suspects(Check *check, int64_t room) {
    enum { FEW = 16 };
    if (room <= FEW && !may_meet(check)) return 0;
    Place *places = check_take(check, room * sizeof *places);
    if (!places) return -1;
    int64_t count = 0, written = 0;
    /* The written ones come first: unless one of them is mapped, the rest need not be looked up. */
    for (int role = WRITTEN; role >= 0; role -= WRITTEN) {
        for (Array *array = check->arrays; array && count < room; array = array->next)
            if ((array->flags & WRITTEN) == role && is_suspect(check, array))
                count += find_place(check, places, count, array);
        if (role == WRITTEN && !(written = count)) return 0;
    }
    for (int64_t i = 0; i < written; i++)
        for (int64_t j = 0; places[i].mapping.is_shared && j < count; j++)
            if (compare(check, &places[i], &places[j]) < 0) return -1;
    return 0;
}

static int check_aliases(Check *check) {
    const Array *array = check->arrays;
    while (array && !(array->flags & WRITTEN && is_suspect(check, array))) array = array->next;
    if (LIKELY(!array)) return 0;
    int64_t count = 0;
    for (array = check->arrays; array; array = array->next) count += is_suspect(check, array);
    return count > 1 ? compare_suspects(check, count) : 0;
}

int check_overlap(Check *check) {
    if (check->written_count == 0) return 0;
    Span *spans = check_take(check, check->written_count * sizeof *spans);
    if (!spans) return -1;
    int64_t count = 0;
    for (const Array *array = check->arrays; array; array = array->next)
        if (is_given_and_written(array)) spans[count++] = span_of(array, 0);
    if (count > 1 && (count = join_spans(check, spans, count)) < 0) return -1;
    for (Array *array = check->arrays; array; array = array->next)
        if (!(array->flags & WRITTEN) && array->low < array->high && touches(spans, count, array) &&
            !(check->plan->is_elementwise && is_updated_in_place(check, array))) {
            array->flags |= NEEDS_COPY;
            check->needs_copies = true;
        }
    if (check_aliases(check) < 0) return -1;
    return UNLIKELY(check->needs_copies && check->plan->reads_strides) ? check_copied_strides(check)
                                                                       : 0;
}
