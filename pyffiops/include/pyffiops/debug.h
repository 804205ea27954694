/* How a debug build reports a bad index. Nothing here is for direct use: include <pyffiops.h>.
 *
 * A bad index fails the call, but the kernel runs on, since it may be where nothing can be thrown:
 * in C, or in an OpenMP loop. The access goes to a spare element instead.
 */
#ifndef PYFFIOPS_DEBUG_H
#define PYFFIOPS_DEBUG_H

#include <string.h>

/* Returns whether the kernel has made so many bad accesses that it may never end. */
PFO_INLINE_ bool pfo_report_(const PfoCall *call, const PfoValue *value, uint32_t kind,
                             int64_t index, int axis, int64_t low, int64_t high, const char *file,
                             int line) {
    PfoBadIndex bad = {sizeof bad, kind, value, index, low, high, axis, line, {0}};
    size_t length = strlen(file), kept = length < sizeof bad.file ? length : sizeof bad.file - 1;
    memcpy(bad.file, file + length - kept, kept);
    return PFO_NEED_(call, bad_index) && call->host->bad_index(call, &bad);
}

/* A copy of the first element is the likeliest value to be harmless as an index or a divisor. */
PFO_INLINE_ void *pfo_spare_(const PfoCall *call, const PfoValue *value, void *spare, size_t size) {
    bool has_first = call->device == PFO_CPU && value && value->data && value->count;
    return has_first ? memcpy(spare, value->data, size) : memset(spare, 0, size);
}

PFO_INLINE_ const PfoValue *pfo_checked_slot_(const PfoCall *call, int slot) {
    static const PfoValue absent = {sizeof absent, 0, NULL, 0, NULL, NULL, 0, 0, {0}, 0};
    if (slot >= 0 && slot < call->slot_count) return call->slots[slot];
    pfo_fail(call, PFO_RUNTIME_ERROR, "the kernel asked for slot %d, but has only %d slots.", slot,
             (int)call->slot_count);
    return call->slot_count ? call->slots[call->slot_count - 1] : &absent;
}

/* An absent value reads as zero of any kind. */
PFO_INLINE_ const PfoValue *pfo_checked_number_(const PfoCall *call, int slot, bool is_float) {
    const PfoValue *value = pfo_checked_slot_(call, slot);
    bool is_integer = value->kind == PFO_KIND_INT || value->kind == PFO_KIND_BOOL;
    if (value->kind != PFO_KIND_ABSENT && !(is_float ? value->kind == PFO_KIND_FLOAT : is_integer))
        pfo_fail(call, PFO_RUNTIME_ERROR, "the kernel read slot %d as %s, which it is not.", slot,
                 is_float ? "a float" : "an int or a bool");
    return value;
}

PFO_INLINE_ int64_t pfo_checked_axis_(const PfoCall *call, int slot, int axis, bool is_stride,
                                      const char *file, int line) {
    const PfoValue *value = pfo_checked_slot_(call, slot);
    int index = axis < 0 ? axis + value->ndim : axis;
    if (index >= 0 && index < value->ndim)
        return (is_stride ? value->strides : value->shape)[index];
    pfo_report_(call, value, PFO_BAD_AXIS, axis, 0, 0, value->ndim, file, line);
    return 0;
}

PFO_INLINE_ const PfoValue *pfo_checked_item_(const PfoCall *call, int slot, int64_t index,
                                              const char *file, int line) {
    static const int64_t zeros[PFO_MAX_AXES] = {0};
    static const PfoValue empty = {sizeof empty, 0, (void *)zeros, 0, zeros, zeros, 0, 0, {0}, 0};
    const PfoValue *list = pfo_checked_slot_(call, slot);
    if (index >= 0 && index < list->count) return ((const PfoValue *const *)list->data)[index];
    pfo_report_(call, list, PFO_BAD_OFFSET, index, 0, 0, list->count, file, line);
    return &empty;
}

PFO_INLINE_ void *pfo_checked_element_(const PfoCall *call, int slot, size_t size, int count,
                                       const int64_t *indices, const char *file, int line) {
#define PFO_HAS_SIZE_(constant, name, code, bytes) (value->dtype == constant && size == bytes) ||
    static union {
        long double aligned;
        char bytes[16];
    } spare;
    const PfoValue *value = pfo_checked_slot_(call, slot);
    if (count != value->ndim || !(PFO_DTYPES(PFO_HAS_SIZE_) false)) {
        pfo_fail(call, PFO_RUNTIME_ERROR,
                 "slot %d is no array of rank %d whose elements have %d bytes (at %s:%d).", slot,
                 count, (int)size, file, line);
        return &spare;
    }
    int64_t offset = 0;
    for (int axis = 0; axis < count; axis++) {
        if (indices[axis] < 0 || indices[axis] >= value->shape[axis]) {
            pfo_report_(call, value, PFO_BAD_INDEX, indices[axis], axis, 0, value->shape[axis],
                        file, line);
            return pfo_spare_(call, value, &spare, size);
        }
        offset += indices[axis] * value->strides[axis];
    }
    return (char *)value->data + offset * (int64_t)size;
#undef PFO_HAS_SIZE_
}

#ifdef __cplusplus
/* The call that this thread is working for. Arrays and views keep it from when they are made. */
inline const PfoCall *&pfo_current_call_() {
    static thread_local const PfoCall *call;
    return call;
}

struct PfoCurrentCall_ {
    const PfoCall *outer;
    explicit PfoCurrentCall_(const PfoCall *call) : outer(pfo_current_call_()) {
        pfo_current_call_() = call;
    }
    ~PfoCurrentCall_() { pfo_current_call_() = outer; }
};
#endif

#endif
