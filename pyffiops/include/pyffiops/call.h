/* What a kernel can ask of its call. Include <pyffiops.h>.
 *
 * A slot is a position among the op's parameters, then its outputs; type[Q] parameters take none.
 * Only in a debug build do the accessors check the slot. All that they return belongs to the host,
 * and is valid until the kernel returns. Any thread that works for the call may use any of them.
 */
#ifndef PYFFIOPS_CALL_H
#define PYFFIOPS_CALL_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

#include "abi.h"

#if defined(__cplusplus) && defined(__cpp_exceptions)
#include <new>
#include <stdexcept>
#endif

#ifdef __GNUC__
#define PFO_INLINE_ static inline __attribute__((unused))
#define PFO_ABI_TAG_(tag) __attribute__((abi_tag(tag)))
#else
#define PFO_INLINE_ static inline
#define PFO_ABI_TAG_(tag)
#endif

#if defined(__GNUC__) && defined(__MINGW_PRINTF_FORMAT)
#define PFO_PRINTF_(text, first) __attribute__((format(__MINGW_PRINTF_FORMAT, text, first)))
#elif defined(__GNUC__)
#define PFO_PRINTF_(text, first) __attribute__((format(printf, text, first)))
#else
#define PFO_PRINTF_(text, first)
#endif

#define PFO_EXPAND_(...) __VA_ARGS__ /* MSVC would pass __VA_ARGS__ on as one argument */

/* Whether the host has a service. Use PFO_NEED_ before calling one: it fails the call if not. */
#define PFO_HAS_(call, service) ((call)->host->size > offsetof(PfoHost, service))
#define PFO_NEED_(call, service)                                                                   \
    (PFO_HAS_(call, service) ||                                                                    \
     pfo_lacks_(call, "the kernel needs the service " #service ". Upgrade pyffiops."))

PFO_INLINE_ bool pfo_lacks_(const PfoCall *call, const char *message) {
    call->host->fail(call, PFO_RUNTIME_ERROR, message);
    return false;
}

/* Fails the call, and returns `status` for the kernel to return. The first failure is the one
 * reported. The message is printf's, cut at 1,023 bytes. */
PFO_PRINTF_(3, 4)
PFO_INLINE_ int pfo_fail(const PfoCall *call, int status, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return call->host->fail(call, status, message);
}

#ifdef PFO_DEBUG
#include "debug.h"
#define PFO_SLOT_ pfo_checked_slot_
#define PFO_NUMBER_ pfo_checked_number_
#else
#define PFO_SLOT_(call, slot) (call)->slots[slot]
#define PFO_NUMBER_(call, slot, is_float) (call)->slots[slot]
#endif

PFO_INLINE_ const PfoValue *pfo_value(const PfoCall *call, int slot) {
    return PFO_SLOT_(call, slot);
}

/* Whether an optional parameter was given, or an optional output is wanted. */
PFO_INLINE_ bool pfo_present(const PfoCall *call, int slot) {
    return pfo_value(call, slot)->kind != PFO_KIND_ABSENT;
}

/* Whether a parameter such as `k: int | int32[B]` was given an array. If it was given a number,
 * read that with pfo_int, pfo_float or pfo_bool. */
PFO_INLINE_ bool pfo_is_array(const PfoCall *call, int slot) {
    return call->slots[slot]->kind == PFO_KIND_ARRAY;
}

/* Arrays. pfo_data is NULL where there is no array, and only then. That of a Shape points to
 * nothing. Write only to outputs and Mut arrays. A negative axis counts from the end, and asking
 * for one that is missing fails the call and gives 0. Strides count elements. */
PFO_INLINE_ void *pfo_data(const PfoCall *call, int slot) { return pfo_value(call, slot)->data; }
PFO_INLINE_ int64_t pfo_size(const PfoCall *call, int slot) { return pfo_value(call, slot)->count; }
PFO_INLINE_ int pfo_ndim(const PfoCall *call, int slot) { return pfo_value(call, slot)->ndim; }
PFO_INLINE_ uint32_t pfo_dtype(const PfoCall *call, int slot) {
    return pfo_value(call, slot)->dtype;
}

PFO_INLINE_ int64_t pfo_along_(const PfoCall *call, const int64_t *sizes, int ndim, int axis) {
    int index = axis < 0 ? axis + ndim : axis;
    if (index >= 0 && index < ndim) return sizes[index];
    call->host->fail(call, PFO_RUNTIME_ERROR, "the kernel asked for an axis that an array lacks.");
    return 0;
}

PFO_INLINE_ int64_t pfo_dim(const PfoCall *call, int slot, int axis) {
    return pfo_along_(call, pfo_value(call, slot)->shape, pfo_ndim(call, slot), axis);
}

PFO_INLINE_ int64_t pfo_stride(const PfoCall *call, int slot, int axis) {
    return pfo_along_(call, pfo_value(call, slot)->strides, pfo_ndim(call, slot), axis);
}

/* PFO_AT(float, call, slot, i, j) is an element of an array in host memory, to read or to assign.
 * It takes an index for each of one to six axes, and follows strides. A debug build checks them. */
#define PFO_AT(type, call, slot, ...)                                                              \
    (*(type *)PFO_EXPAND_(PFO_AT_(call, slot, sizeof(type),                                        \
                                  PFO_EXPAND_(PFO_SEVENTH_(__VA_ARGS__, 6, 5, 4, 3, 2, 1, ~)),     \
                                  __VA_ARGS__, 0, 0, 0, 0, 0, ~)))
#define PFO_SEVENTH_(a, b, c, d, e, f, seventh, ...) seventh
#define PFO_AT_(call, slot, size, count, a, b, c, d, e, f, ...)                                    \
    pfo_element_(call, slot, size, count, a, b, c, d, e, f, __FILE__, __LINE__)

PFO_INLINE_ void *pfo_element_(const PfoCall *call, int slot, size_t size, int count, int64_t a,
                               int64_t b, int64_t c, int64_t d, int64_t e, int64_t f,
                               const char *file, int line) {
    const int64_t indices[] = {a, b, c, d, e, f};
#ifdef PFO_DEBUG
    return pfo_checked_element_(call, slot, size, count, indices, file, line);
#else
    const PfoValue *value = pfo_value(call, slot);
    int64_t offset = 0;
    for (int axis = 0; axis < count; axis++) offset += indices[axis] * value->strides[axis];
    return (void)file, (void)line, (char *)value->data + offset * (int64_t)size;
#endif
}

/* On a device whose memory is opaque, pfo_data is a handle, and the array begins this many bytes
 * into it. Elsewhere it is 0. */
PFO_INLINE_ int64_t pfo_value_offset(const PfoValue *value) {
    return value->size > offsetof(PfoValue, offset) ? value->offset : 0;
}
PFO_INLINE_ int64_t pfo_offset(const PfoCall *call, int slot) {
    return pfo_value_offset(pfo_value(call, slot));
}

/* The size bound to a named axis, such as G in `32*G`; -1 if this call binds no such name. */
PFO_INLINE_ int64_t pfo_axis(const PfoCall *call, const char *name) {
    return PFO_NEED_(call, axis) ? call->host->axis(call, name) : -1;
}

/* Attributes. A string is UTF-8 and holds no NUL before its end. */
PFO_INLINE_ int64_t pfo_int(const PfoCall *call, int slot) {
    return PFO_NUMBER_(call, slot, false)->scalar.integer;
}
PFO_INLINE_ double pfo_float(const PfoCall *call, int slot) {
    return PFO_NUMBER_(call, slot, true)->scalar.real;
}
PFO_INLINE_ bool pfo_bool(const PfoCall *call, int slot) { return pfo_int(call, slot) != 0; }
PFO_INLINE_ const char *pfo_str(const PfoCall *call, int slot) {
    return (const char *)pfo_data(call, slot);
}

/* A complex number's real and imaginary parts. For bytes and objects, use pfo_data and pfo_size. */
PFO_INLINE_ const double *pfo_complex(const PfoCall *call, int slot) {
    return (const double *)pfo_data(call, slot);
}

/* Scalar outputs are in host memory, begin as zero, and are read when the kernel returns. */
PFO_INLINE_ void pfo_set_int(const PfoCall *call, int slot, int64_t value) {
    *(int64_t *)pfo_data(call, slot) = value;
}
PFO_INLINE_ void pfo_set_float(const PfoCall *call, int slot, double value) {
    *(double *)pfo_data(call, slot) = value;
}
PFO_INLINE_ void pfo_set_bool(const PfoCall *call, int slot, bool value) {
    pfo_set_int(call, slot, value);
}

/* A str or bytes output begins empty. These replace it with a copy of `length` bytes, which for a
 * str must be UTF-8, and need no NUL after them. They return a status. If it is not PFO_OK the call
 * has already failed: return it. */
PFO_INLINE_ int pfo_set_bytes(const PfoCall *call, int slot, const void *data, size_t length) {
    if (!PFO_NEED_(call, set_bytes)) return PFO_RUNTIME_ERROR;
    return call->host->set_bytes(call, pfo_value(call, slot), data, length);
}
PFO_INLINE_ int pfo_set_str(const PfoCall *call, int slot, const char *text, size_t length) {
    return pfo_set_bytes(call, slot, text, length);
}

/* Allocates a Dynamic output from the caller's framework, once, on the thread that runs the kernel.
 * The slot then describes it. For a list[Dynamic[X]], it allocates and appends the next item. On
 * NULL the call has already failed: return PFO_MEMORY_ERROR.
 *
 * For a str or bytes output, with one axis, it replaces the output by that many zeros in host
 * memory, followed by a NUL. Only the result points to them. Fill them in, and to keep only a part,
 * give that to pfo_set_str or pfo_set_bytes. */
PFO_INLINE_ void *pfo_allocate(const PfoCall *call, int slot, int ndim, const int64_t *shape) {
    return PFO_NEED_(call, allocate)
               ? call->host->allocate(call, pfo_value(call, slot), ndim, shape)
               : NULL;
}

/* Gives an object output to the host, which destroys it even if the call fails. Returns a status.
 */
PFO_INLINE_ int pfo_set_object(const PfoCall *call, int slot, void *object) {
    if (!PFO_NEED_(call, set_object)) return PFO_RUNTIME_ERROR;
    return call->host->set_object(call, pfo_value(call, slot), object);
}

/* A list[int], list[float] or list[str] output begins empty. These append copies to it, on the
 * thread that runs the kernel, and return a status. If it is not PFO_OK the call has already
 * failed: return it. To append to a list[Dynamic[X]], call pfo_allocate once for each item. */
PFO_INLINE_ int pfo_append_int(const PfoCall *call, int slot, int64_t value) {
    return pfo_set_bytes(call, slot, &value, sizeof value);
}
PFO_INLINE_ int pfo_append_float(const PfoCall *call, int slot, double value) {
    return pfo_set_bytes(call, slot, &value, sizeof value);
}
PFO_INLINE_ int pfo_append_str(const PfoCall *call, int slot, const char *text, size_t length) {
    return pfo_set_bytes(call, slot, text, length);
}

/* Lists, all in host memory. pfo_list_item is for lists of arrays and of strings. */
PFO_INLINE_ int64_t pfo_list_size(const PfoCall *call, int slot) { return pfo_size(call, slot); }
PFO_INLINE_ const int64_t *pfo_list_ints(const PfoCall *call, int slot) {
    return (const int64_t *)pfo_data(call, slot);
}
PFO_INLINE_ const double *pfo_list_floats(const PfoCall *call, int slot) {
    return (const double *)pfo_data(call, slot);
}
PFO_INLINE_ const PfoValue *pfo_list_item(const PfoCall *call, int slot, int64_t index) {
    return ((const PfoValue *const *)pfo_data(call, slot))[index];
}

#ifdef PFO_DEBUG /* which names the caller's line */
#define pfo_dim(call, slot, axis) pfo_checked_axis_(call, slot, axis, false, __FILE__, __LINE__)
#define pfo_stride(call, slot, axis) pfo_checked_axis_(call, slot, axis, true, __FILE__, __LINE__)
#define pfo_list_item(call, slot, index) pfo_checked_item_(call, slot, index, __FILE__, __LINE__)
#endif

/* An item of a list of strings. */
PFO_INLINE_ const char *pfo_list_str(const PfoCall *call, int slot, int64_t index) {
    return (const char *)pfo_list_item(call, slot, index)->data;
}

/* The cudaStream_t or hipStream_t on which a GPU kernel must queue all its work. */
PFO_INLINE_ void *pfo_stream(const PfoCall *call) { return call->stream; }

/* Uninitialised workspace on the call's device, aligned to 256 bytes, valid for the work that this
 * call queues. The host frees it. On NULL the call has already failed: return PFO_MEMORY_ERROR. */
PFO_INLINE_ void *pfo_scratch(const PfoCall *call, size_t bytes) {
    return PFO_NEED_(call, scratch) ? call->host->scratch(call, bytes) : NULL;
}

/* For PFO_SHAPE functions: sets an output axis that the signature writes as `_`. For an item of an
 * output list, use pfo_set_item_dim. Both return a status. */
PFO_INLINE_ int pfo_set_dim(const PfoCall *call, int slot, int axis, int64_t size) {
    if (!PFO_NEED_(call, set_dim)) return PFO_RUNTIME_ERROR;
    return call->host->set_dim(call, pfo_value(call, slot), axis, size);
}
PFO_INLINE_ int pfo_set_item_dim(const PfoCall *call, int slot, int64_t index, int axis,
                                 int64_t size) {
    if (!PFO_NEED_(call, set_dim)) return PFO_RUNTIME_ERROR;
    return call->host->set_dim(call, pfo_list_item(call, slot, index), axis, size);
}

/* The most threads that pfo_parallel_for uses. */
PFO_INLINE_ int pfo_num_threads(const PfoCall *call) {
    return PFO_HAS_(call, num_threads) ? call->host->num_threads(call) : 1;
}

#ifdef __cplusplus
/* Runs `work` and turns what it throws into a status, since no exception may cross into C. */
template <class Work> static inline int pfo_guard_(const PfoCall *call, Work &&work) {
#ifdef PFO_DEBUG
    PfoCurrentCall_ current(call);
#endif
#ifdef __cpp_exceptions
    try {
        return work();
    } catch (const std::invalid_argument &error) {
        return call->host->fail(call, PFO_VALUE_ERROR, error.what());
    } catch (const std::bad_alloc &) {
        return call->host->fail(call, PFO_MEMORY_ERROR, "the kernel ran out of memory");
    } catch (const std::exception &error) {
        return call->host->fail(call, PFO_RUNTIME_ERROR, error.what());
    } catch (...) {
        return call->host->fail(call, PFO_RUNTIME_ERROR, "the kernel threw a C++ exception");
    }
#else
    (void)call;
    return work();
#endif
}
#define PFO_GUARDED_(call, expression) pfo_guard_(call, [&]() -> int { return expression; })
#else
#define PFO_GUARDED_(call, expression) (expression)
#endif

typedef struct PfoLoop_ {
    PfoLoopBody body;
    void *context;
} PfoLoop_;

PFO_INLINE_ int pfo_loop_body_(const PfoCall *call, int64_t begin, int64_t end, void *context) {
    const PfoLoop_ *loop = (const PfoLoop_ *)context;
    return PFO_GUARDED_(call, loop->body(call, begin, end, loop->context));
}

/* Calls `body` on disjoint ranges that cover [0, count), on the host's threads and the caller's,
 * and returns when all have ended. Each range begins at a multiple of `grain`, so choose a grain
 * that is worth some microseconds. After a body fails, ranges not yet begun are dropped and its
 * status is returned. Loops may nest, and run at the same time as other loops. */
PFO_INLINE_ int pfo_parallel_for(const PfoCall *call, int64_t count, int64_t grain,
                                 PfoLoopBody body, void *context) {
    PfoLoop_ loop = {body, context};
    if (!PFO_NEED_(call, parallel_for)) return PFO_RUNTIME_ERROR;
    return call->host->parallel_for(call, count, grain, pfo_loop_body_, &loop);
}

#endif
