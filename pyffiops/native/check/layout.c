/* Where an array's elements lie, and whether a kernel can take them as they are. */
#include "check.h"

Array *new_array(Check *check, int parameter, int64_t item, int flags) {
    Array *array = check_take(check, sizeof *array);
    if (!array) return NULL;
    array->next = NULL;
    array->item = item;
    array->parameter = parameter;
    array->device = PFO_CPU;
    array->device_index = 0;
    array->flags = flags;
    return array;
}

static COLD int refuse_array(Check *check, const Array *array, const char *fault) {
    return refuse(check, "%s %s", label_of(check, array), fault);
}

static COLD int set_strided_layout(Check *check, Array *array, const int64_t *strides, int unit) {
    const PfoValue *value = &array->value;
    int itemsize = dtype_sizes[value->dtype];
    int64_t *bytes = check_take(check, value->ndim * sizeof *bytes), below = 0, above = itemsize;
    if (!(array->byte_strides = bytes)) return -1;
    for (int i = 0; i < value->ndim; i++) {
        int64_t reach, *side = strides[i] < 0 ? &below : &above;
        if (multiply_overflows(value->shape[i] == 1 ? 0 : strides[i], unit, &bytes[i]) ||
            multiply_overflows(bytes[i], value->shape[i] - 1, &reach) ||
            add_overflows(*side, reach, side))
            return refuse_array(check, array, "has strides that reach outside any memory.");
        if (bytes[i] % itemsize) array->flags |= MISALIGNED;
    }
    array->low = (uintptr_t)value->data + below;
    array->high = (uintptr_t)value->data + above;
    return 0;
}

int set_layout(Check *check, Array *array, void *data, int dtype, int ndim, const int64_t *shape,
               const int64_t *strides, int stride_unit) {
    if (UNLIKELY(ndim > PFO_MAX_AXES))
        return refuse(check, "%s has %d axes, and the limit is %d.", label_of(check, array), ndim,
                      PFO_MAX_AXES);
    /* Copied, since another thread may reshape the array while the kernel runs. */
    int64_t *sizes = check_take(check, 2 * ndim * sizeof *sizes);
    if (!sizes) return -1;
    int64_t *dense = sizes + ndim, itemsize = dtype_sizes[dtype], count = 1, bytes;
    bool is_dense = true, is_empty = false, overflow = false;
    for (int i = ndim - 1; i >= 0; i--) {
        int64_t size = sizes[i] = shape[i];
        dense[i] = count;
        if (strides && size != 1)
            is_dense &= (uint64_t)count * (stride_unit == 1 ? itemsize : 1) == (uint64_t)strides[i];
        is_empty |= size == 0;
        overflow |= size < 0 || multiply_overflows(count, size ? size : 1, &count);
    }
    if (UNLIKELY(overflow || multiply_overflows(count, itemsize, &bytes)))
        return refuse_array(check, array, "has a negative or impossibly large size.");
    array->value = (PfoValue){
        sizeof(PfoValue), PFO_KIND_ARRAY, data, count, sizes, dense, ndim, dtype, {0}, 0};
    array->handle = 0;
    array->byte_strides = NULL;
    if (UNLIKELY(is_empty || dtype == PFO_NO_DTYPE)) { /* no kernel takes an unknown dtype */
        array->value.data = NO_DATA;
        array->value.count = 0;
        array->low = array->high = 0;
        array->flags &= ~SWAPPED;
        return 0;
    }
    if (UNLIKELY(!data) && !(array->flags & SHAPE_ONLY))
        return refuse_array(check, array, "has elements, but no memory.");
    if (UNLIKELY((uintptr_t)data & (itemsize - 1))) array->flags |= MISALIGNED;
    array->low = (uintptr_t)data;
    array->high = (uintptr_t)data + bytes;
    return LIKELY(is_dense) ? 0 : set_strided_layout(check, array, strides, stride_unit);
}

/* The bytes that it spans are counted from a made-up address, the same for every handle. */
int set_handle_layout(Check *check, Array *array, PfoMemory memory, int dtype, int ndim,
                      const int64_t *shape, const int64_t *strides) {
    uintptr_t start = (uintptr_t)1 << 62, first = memory.base ? start + memory.offset : 0;
    if (set_layout(check, array, (void *)first, dtype, ndim, shape, strides, 1) < 0) return -1;
    if (array->low == array->high) return 0;
    if (array->low < start) return refuse_array(check, array, "begins before its memory does.");
    array->handle = (uintptr_t)(array->value.data = memory.base);
    array->value.offset = memory.offset;
    return 0;
}

static int keep_strides(Check *check, Array *array) {
    PfoValue *value = &array->value;
    int64_t *strides = check_take(check, value->ndim * sizeof *strides);
    if (!strides) return -1;
    for (int i = 0; i < value->ndim; i++)
        strides[i] = array->byte_strides[i] / dtype_sizes[value->dtype];
    /* For conditions, an axis of size 1 steps over the next one, as it does in a dense array. */
    for (int64_t i = value->ndim - 1, step = 1; check->plan->reads_strides && i >= 0; i--) {
        if (value->shape[i] == 1) strides[i] = step;
        if (multiply_overflows(llabs(strides[i]), value->shape[i], &step)) step = 0;
    }
    value->strides = strides;
    return 0;
}

/* Whether each axis steps over all that the faster ones span, so that no two elements meet. */
static bool is_nested(const PfoValue *value) {
    for (int i = 0; i < value->ndim; i++) {
        int64_t step = llabs(value->strides[i]), span = 0;
        for (int j = 0; j < value->ndim; j++) {
            int64_t other = llabs(value->strides[j]);
            if (other < step || (other == step && j < i)) span += other * (value->shape[j] - 1);
        }
        if (value->shape[i] > 1 && step <= span) return false;
    }
    return true;
}

/* Gives it column-major strides, and says whether its memory has them. Returns 1, 0 or -1. */
static int make_fortran(Check *check, Array *array) {
    PfoValue *value = &array->value;
    int64_t *strides = check_take(check, value->ndim * sizeof *strides), count = 1;
    int itemsize = dtype_sizes[value->dtype];
    bool is_fortran = true;
    for (int i = 0; strides && i < value->ndim;
         count *= value->shape[i] ? value->shape[i] : 1, i++) {
        int64_t step = array->byte_strides ? array->byte_strides[i] : value->strides[i] * itemsize;
        is_fortran &= value->shape[i] == 1 || step == count * itemsize;
        strides[i] = count;
    }
    value->strides = strides;
    return strides ? is_fortran || value->count == 0 : -1;
}

/* It then spans no bytes, so it is never copied, and overlaps nothing. */
static int forget_memory(Array *array) {
    array->value.data = NO_DATA;
    array->value.offset = 0;
    array->byte_strides = NULL;
    array->low = array->high = array->handle = 0;
    return 0;
}

static COLD int accept_unusual_layout(Check *check, Array *array) {
    if (array->flags & SHAPE_ONLY) return forget_memory(array);
    bool is_strided = check->plan->parameters[array->parameter].strided;
    int is_dense = array->flags & FORTRAN ? make_fortran(check, array) : !array->byte_strides;
    bool is_usable = !(array->flags & (MISALIGNED | SWAPPED)) && (is_strided || is_dense);
    if (is_dense < 0 || (is_usable && !is_dense && keep_strides(check, array) < 0)) return -1;
    if (!(array->flags & WRITTEN)) {
        if (!is_usable) array->flags |= NEEDS_COPY, check->needs_copies = true;
        return 0;
    }
    if (array->flags & READ_ONLY)
        return refuse_array(check, array, "is written, but is read-only. Pass a writable array.");
    if (array->flags & SWAPPED)
        return refuse_array(check, array, "is written, so it must be in native byte order.");
    if (array->flags & MISALIGNED)
        return refuse_array(check, array,
                            "is written, so it must be aligned to the size of an element.");
    if (!is_usable && array->flags & FORTRAN)
        return refuse_array(
            check, array,
            "is written, so it must be column-major (F-contiguous). Write to such an "
            "array, and copy that.");
    if (!is_usable)
        return refuse_array(
            check, array,
            "is written, so it must be dense (C-contiguous), but it is a strided view. "
            "Write to a dense array, and copy that into the view.");
    if (!is_nested(&array->value))
        return refuse_array(check, array,
                            "is written, but its own elements may overlap each other.");
    return 0;
}

/* An index of -1 is that of an empty array whose device is unknown, and which suits any. */
static COLD int settle_device(Check *check, const Array *array) {
    PfoCall *call = &check->invocation.call;
    if (array->device != call->device || (array->device_index >= 0 && call->device_index >= 0)) {
        check->culprit = array;
        return refuse_as(check, OTHER_DEVICE, "%s and %s are on different devices.",
                         label_of(check, check->first), label_of(check, array));
    }
    if (array->device_index >= 0) call->device_index = array->device_index;
    return 0;
}

static COLD int note_host_array(Check *check, const Array *array) {
    if (array->device != PFO_CPU)
        return refuse_array(
            check, array,
            "must be in host memory, whatever the call's device. Move it to the CPU.");
    return host_invocation(check) ? 0 : -1;
}

static int note_device(Check *check, const Array *array) {
    PfoCall *call = &check->invocation.call;
    if (UNLIKELY(array->flags & ON_HOST)) return note_host_array(check, array);
    if (!check->first) {
        check->first = array;
        call->device = array->device;
        call->device_index = array->device_index;
    }
    if (LIKELY(array->device == call->device && array->device_index == call->device_index))
        return 0;
    return settle_device(check, array);
}

int accept_array(Check *check, Array *array) {
    if (note_device(check, array) < 0) return -1;
    if (array->parameter < 0) return 0;
    int flags = array->flags;
    int unusual = MISALIGNED | SWAPPED | FORTRAN | SHAPE_ONLY | (flags & WRITTEN ? READ_ONLY : 0);
    if (UNLIKELY(flags & unusual || array->byte_strides) && accept_unusual_layout(check, array) < 0)
        return -1;
    check->written_count += (flags & (WRITTEN | FRESH)) == WRITTEN;
    *check->last_array = array;
    check->last_array = &array->next;
    return 0;
}
