/* What the code that Plugin.op generates needs, in C and in C++. All of it is private.
 *
 * checks.h and checks.hpp define the same macros, one for each thing that a call does to a number.
 * The generator never works out a type: the compiler does, and these macros ask it. */
#ifndef PYFFIOPS_WRAPPED_COMMON_H
#define PYFFIOPS_WRAPPED_COMMON_H

#include "../../pyffiops.h"

#ifdef __cplusplus
#define PFO_CONSTANT_ constexpr
#define PFO_EXTERN_ extern "C"
#else
#define PFO_CONSTANT_ PFO_INLINE_
#define PFO_EXTERN_
#endif

/* Signed arithmetic is done in this type, so that only the result has to fit where it goes. */
#if defined(__GNUC__) && defined(__SIZEOF_INT128__)
__extension__ typedef __int128 PfoWide_;
__extension__ typedef unsigned __int128 PfoUnsignedWide_;
#else
typedef long long PfoWide_;
typedef unsigned long long PfoUnsignedWide_;
#endif
#define PFO_WIDE_BITS_ (8 * (int)sizeof(PfoWide_))
#define PFO_WIDE_MAX_ ((PfoWide_)((PfoUnsignedWide_)(-1) >> 1))
#define PFO_WIDE_MIN_ (-PFO_WIDE_MAX_ - 1)

/* Whether `a sign b` is a PfoWide_. `<` stands for a left shift. b is no zero divisor. */
PFO_CONSTANT_ bool pfo_is_exact_(PfoWide_ a, char sign, PfoWide_ b) {
    const PfoWide_ half = (PfoWide_)1 << (PFO_WIDE_BITS_ / 2 - 1);
    if (sign == '+') return b < 0 ? a >= PFO_WIDE_MIN_ - b : a <= PFO_WIDE_MAX_ - b;
    if (sign == '-') return b < 0 ? a <= PFO_WIDE_MAX_ + b : a >= PFO_WIDE_MIN_ + b;
    if (sign == '<') return a <= PFO_WIDE_MAX_ >> b && a >= PFO_WIDE_MIN_ >> b;
    if (b == -1) return a != PFO_WIDE_MIN_;
    if (sign != '*' || !b || (a >= -half && a < half && b >= -half && b < half)) return true;
    return (PfoWide_)((PfoUnsignedWide_)a * (PfoUnsignedWide_)b) / b == a;
}

/* An integer of any type is given to the next three as its sign and its two's complement. */
PFO_CONSTANT_ int pfo_order_(bool a_is_negative, PfoUnsignedWide_ a, bool b_is_negative,
                             PfoUnsignedWide_ b) {
    return a_is_negative != b_is_negative ? b_is_negative - a_is_negative : (a > b) - (a < b);
}

/* Has the sign of n - x, with no rounding of n, or is NaN. */
PFO_CONSTANT_ double pfo_order_real_(bool is_negative, PfoUnsignedWide_ n, double x) {
    const PfoUnsignedWide_ size = is_negative ? 0 - n : n;
    const double sign = is_negative ? -1 : 1;
    if (sign * (double)size != x) return sign * (double)size - x;
    if (sign * x >= 2 * (double)PFO_WIDE_MAX_) return -sign;
    return sign * pfo_order_(false, size, false, (PfoUnsignedWide_)(sign * x));
}

PFO_CONSTANT_ bool pfo_fits_(bool is_negative, PfoUnsignedWide_ n, int bits, bool is_signed) {
    const PfoUnsignedWide_ most = (PfoUnsignedWide_)(-1) >> (PFO_WIDE_BITS_ - bits) >> is_signed;
    return is_negative ? is_signed && ~n <= most : n <= most;
}

PFO_CONSTANT_ bool pfo_fits_real_(long double x, int bits, bool is_signed) {
    if (!(x >= (long double)INT64_MIN && x < -2 * (long double)INT64_MIN)) return false;
    if (x < 0) return (int64_t)x == x && pfo_fits_(true, (int64_t)x, bits, is_signed);
    return (uint64_t)x == x && pfo_fits_(false, (uint64_t)x, bits, is_signed);
}

#define PFO_TOO_LARGE_ "%s is too large"
#define PFO_BY_ZERO_ "%s divides by zero"
#define PFO_BAD_SHIFT_ "%s shifts by %.0Lf bits"
#define PFO_DOES_NOT_FIT_ "%s is %.20Lg, %s"
#define PFO_NO_STATUS_                                                                             \
    " gives a bool, a float, a pointer or an object, but only an integer can say whether it "      \
    "failed. Assign the result to an output, turn it into an integer that is 0 on success as in "  \
    "!f(...), or discard it as in (void)f(...)."

/* Orders strings by content. An absent one comes before any other. */
PFO_INLINE_ int pfo_order_text_(const char *a, const char *b) {
    if (!a || !b) return !b - !a;
    while (*a && *a == *b) a++, b++;
    return (unsigned char)*a - (unsigned char)*b;
}

PFO_INLINE_ size_t pfo_length_(const char *text) {
    size_t length = 0;
    while (text && text[length]) length++;
    return length;
}

PFO_INLINE_ const char *pfo_or_empty_(const char *text) { return text ? text : ""; }

PFO_INLINE_ int pfo_failed_(const PfoCall *call, const char *what, long double status,
                            const char *words) {
    return pfo_fail(call, PFO_RUNTIME_ERROR, "%s returned %.0Lf%s%s", what, status,
                    words ? ": " : "", pfo_or_empty_(words));
}

PFO_INLINE_ int pfo_set_c_string_(const PfoCall *call, int slot, const char *text,
                                  const char *what) {
    if (!text) return pfo_fail(call, PFO_RUNTIME_ERROR, "%s is NULL, and so no string", what);
    return pfo_set_str(call, slot, text, pfo_length_(text));
}

/* Stores the product of `items`, and returns whether it could. */
PFO_INLINE_ bool pfo_product_(const int64_t *items, int64_t count, PfoWide_ *product) {
    bool is_exact = true;
    *product = 1;
    for (int64_t i = 0; i < count; i++) {
        if (!items[i]) return *product = 0, true;
        is_exact = is_exact && pfo_is_exact_(*product, '*', items[i]);
        if (is_exact) *product *= items[i];
    }
    return is_exact;
}

/* The copy of a number that is passed by reference, and its bytes when they were last read. */
typedef struct {
    union {
        unsigned char bytes[32];
        bool truth;
        short s;
        int i;
        long l;
        long long ll;
        float f[2];
        double d[2];
        long double ld;
    } now;
    unsigned char then[32];
} PfoLent_;

PFO_INLINE_ void pfo_take_back_(PfoLent_ *lent) {
    for (size_t i = 0; i < sizeof lent->then; i++) lent->then[i] = lent->now.bytes[i];
}

PFO_INLINE_ bool pfo_was_taken_back_(const PfoLent_ *lent) {
    unsigned char changed = 0;
    for (size_t i = 0; i < sizeof lent->then; i++) changed |= lent->then[i] ^ lent->now.bytes[i];
    return !changed;
}

typedef struct {
    int64_t sizes[32];
    int ndim;
} PfoShape_;

/* Too many axes are counted, for pfo_allocate to refuse. */
PFO_INLINE_ void pfo_extend_(PfoShape_ *shape, const int64_t *sizes, int64_t count) {
    for (int64_t i = 0; i < count && shape->ndim <= 32; i++, shape->ndim++)
        if (shape->ndim < 32) shape->sizes[shape->ndim] = sizes[i];
}

/* The lowest index into an array's elements or, with `sign` 1, one more than the highest. */
PFO_INLINE_ int64_t pfo_extent_(const PfoValue *array, int sign) {
    int64_t extent = sign > 0;
    for (int i = 0; i < array->ndim; i++)
        if ((array->strides[i] > 0) == (sign > 0))
            extent += (array->shape[i] - 1) * array->strides[i];
    return array->count ? extent : 0;
}

/* Returns an axis whose stride a call does not read, and which is not dense among such axes. */
PFO_INLINE_ int pfo_unread_stride_(const PfoValue *array, uint32_t read, uint32_t read_from_end) {
    int64_t dense = 1;
    for (int i = array->ndim - 1; i >= 0 && array->count; i--) {
        if ((read >> i | read_from_end >> (array->ndim - 1 - i)) & 1) continue;
        if (array->shape[i] > 1 && array->strides[i] != dense) return i;
        dense *= array->shape[i];
    }
    return -1;
}

/* A function that takes no stream works on the default one, which others may not wait for. */
PFO_INLINE_ int pfo_fenced_(const PfoCall *call, PfoFunction function, int (*wait)(void *),
                            int (*wait_all)(void)) {
    if ((uintptr_t)pfo_stream(call) <= 1) return function(call);
    int error = wait(pfo_stream(call));
    if (error)
        return pfo_fail(call, PFO_RUNTIME_ERROR,
                        "its function takes no stream, and waiting for this one gave error %d. A "
                        "graph cannot capture such a function",
                        error);
    int status = PFO_GUARDED_(call, function(call));
    error = wait_all();
    return status || !error ? status : pfo_fail(call, PFO_RUNTIME_ERROR, "GPU error %d", error);
}

/* A GPU runtime's functions get names of their own, so that cdef may declare them as it likes. */
#ifdef __GNUC__
#define PFO_ALIAS_(result, name, parameters, symbol)                                               \
    PFO_EXTERN_ result name parameters __asm__(symbol);
#else
#define PFO_ALIAS_(result, name, parameters, symbol)                                               \
    PFO_EXTERN_ result name parameters;                                                            \
    __pragma(comment(linker, "/alternatename:" #name "=" symbol))
#endif
#define PFO_GPU_RUNTIME_(device, prefix)                                                           \
    PFO_ALIAS_(int, pfo_##device##_wait_, (void *), prefix "StreamSynchronize")                    \
    PFO_ALIAS_(int, pfo_##device##_wait_all_, (void), prefix "DeviceSynchronize")                  \
    PFO_ALIAS_(const char *, pfo_##device##_words_, (int), prefix "GetErrorString")

#endif
