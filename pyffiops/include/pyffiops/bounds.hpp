// What arrays and views do about a bad index or axis. Nothing here is for direct use.
#ifndef PYFFIOPS_BOUNDS_HPP
#define PYFFIOPS_BOUNDS_HPP

#include "floats.hpp"
#ifndef __CUDACC_RTC__
#include <stdlib.h>

#include "call.h"
#endif

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define PFO_ON_GPU_
#endif

// A debug build's arrays have more members, so they are other types, which no linker confuses with
// those of an ordinary build.
#ifdef PFO_DEBUG
#define PFO_BEGIN_ARRAYS_ inline namespace debug {
#define PFO_END_ARRAYS_ }
#define PFO_IF_DEBUG_(...) __VA_ARGS__
#else
#define PFO_BEGIN_ARRAYS_
#define PFO_END_ARRAYS_
#define PFO_IF_DEBUG_(...)
#endif

namespace pfo {
inline namespace v1 {
namespace detail {

#ifndef __CUDACC_RTC__
[[noreturn]] inline void refuse(const char *format, long long first, long long second) {
    char message[256];
    snprintf(message, sizeof message, format, first, second);
#ifdef __cpp_exceptions
    throw std::out_of_range(message);
#else
    fprintf(stderr, "pyffiops: %s\n", message);
    abort();
#endif
}
#endif

PFO_HOST_DEVICE inline void stop_gpu() {
#if defined(__CUDA_ARCH__)
    __trap();
#elif defined(PFO_ON_GPU_)
    __builtin_trap();
#endif
}

// Returns the axis as counted from the front. Even an ordinary build refuses one that is missing.
PFO_HOST_DEVICE inline int axis_among(int axis, int rank) {
    int index = axis < 0 ? axis + rank : axis;
    if (index >= 0 && index < rank) return index;
#ifdef PFO_ON_GPU_
    return stop_gpu(), 0;
#else
    refuse("the kernel asked for axis %lld of an array whose rank is %lld.", axis, rank);
#endif
}

#ifdef PFO_DEBUG
// An index or an axis, with the line that gave it.
struct Located {
    template <class Integer>
    PFO_HOST_DEVICE Located(const Integer &given, const char *in_file = __builtin_FILE(),
                            int on_line = __builtin_LINE())
        : value(static_cast<int64_t>(given)), file(in_file), line(on_line) {}

    int64_t value;
    const char *file;
    int line;
};

// Whom an array tells of a bad index. A launch with no host code writes the first two members
// itself, so their place is part of the ABI. Any may be null.
struct Origin {
    const PfoValue *value;
    PfoBadIndex *record;
    const PfoCall *call;

    PFO_HOST_DEVICE static Origin of(const PfoValue *value) {
#ifndef PFO_ON_GPU_
        if (const PfoCall *call = pfo_current_call_())
            return {value, PFO_HAS_(call, debug) ? call->host->debug(call) : nullptr, call};
#endif
        return {value, nullptr, nullptr};
    }

    // On a GPU, a thread whose index is bad does not return.
    PFO_HOST_DEVICE bool admits(uint32_t kind, Located at, int axis, int64_t low,
                                int64_t high) const {
        if (at.value >= low && at.value < high) return true;
        report(kind, at, axis, low, high);
        return false;
    }

    // Returns the axis as counted from the front, or -1.
    PFO_HOST_DEVICE int axis_among(Located axis, int rank) const {
        if (!admits(PFO_BAD_AXIS, axis, 0, -rank, rank)) return -1;
        return static_cast<int>(axis.value < 0 ? axis.value + rank : axis.value);
    }

#ifdef PFO_ON_GPU_
    template <class T> PFO_HOST_DEVICE T *spare() const { return nullptr; }

    // Ending only this thread keeps the GPU usable. A trap spoils it for the whole process.
#ifdef __CUDA_ARCH__
    __noinline__
#endif
        PFO_HOST_DEVICE void report(uint32_t kind, Located at, int axis, int64_t low,
                                    int64_t high) const {
#ifdef __CUDA_ARCH__
        if (record && atomicCAS(&record->kind, 0u, kind) == 0) {
            record->value = value, record->axis = axis, record->line = at.line;
            record->index = at.value, record->low = low, record->high = high;
            int length = 0, room = sizeof record->file - 1;
            while (at.file[length]) ++length;
            for (int from = length > room ? length - room : 0, to = 0; from < length;)
                record->file[to++] = at.file[from++];
        }
        if (record) asm volatile("exit;");
#endif
        printf("pyffiops: %lld is not in [%lld, %lld) (at %s:%d)\n",
               static_cast<long long>(at.value), static_cast<long long>(low),
               static_cast<long long>(high), at.file, at.line);
        stop_gpu();
    }
#else
    template <class T> PFO_HOST_DEVICE T *spare() const {
        alignas(T) static thread_local char element[sizeof(T)];
        return static_cast<T *>(pfo_spare_(call, value, element, sizeof(T)));
    }

    PFO_HOST_DEVICE void report(uint32_t kind, Located at, int axis, int64_t low,
                                int64_t high) const {
        [[maybe_unused]] bool is_endless =
            call && pfo_report_(call, value, kind, at.value, axis, low, high, at.file, at.line);
#ifndef _OPENMP
        if (is_endless && pfo_current_call_())
            refuse("index %lld is not below %lld", at.value, high);
#endif
        if (!call) refuse("the index %lld, on line %lld, is out of bounds.", at.value, at.line);
    }
#endif
};
#endif

} // namespace detail
} // namespace v1
} // namespace pfo

#endif
