/* Asks the compiler about the types that a C kernel lists. Include <pyffiops.h>.
 *
 * PFO_C_TYPE_(Type) is a PfoDType or a PfoCType, or PFO_NO_DTYPE for a number that no dtype has.
 * PFO_REQUIRE_TYPES_(function, Pointer) does not compile unless a Pointer can point to the
 * function.
 */
#ifndef PYFFIOPS_C_TYPES_H
#define PYFFIOPS_C_TYPES_H

#include <stdbool.h>

#include "abi.h"

#define PFO_OTHER_TYPES_                                                                           \
    "PFO_ELEMENTWISE_KERNEL must list the very types of the function, its result first. To "       \
    "convert between types, write a function that does."

#define PFO_INTEGER_(Type)                                                                         \
    (((Type) - 1 < (Type)1 ? PFO_INT8 : PFO_UINT8) + (sizeof(Type) > 1) + (sizeof(Type) > 2) +     \
     (sizeof(Type) > 4))
#define PFO_REAL_(Type)                                                                            \
    (sizeof(Type) == 4 ? PFO_FLOAT32 : sizeof(Type) == 8 ? PFO_FLOAT64 : PFO_NO_DTYPE)

/* X(Listed, type, code) for each type that both languages have. */
#define PFO_STANDARD_TYPES_(X, Listed)                                                             \
    X(Listed, bool, PFO_BOOL)                                                                      \
    X(Listed, char, PFO_INTEGER_(char))                                                            \
    X(Listed, signed char, PFO_INT8)                                                               \
    X(Listed, unsigned char, PFO_UINT8)                                                            \
    X(Listed, short, PFO_INT16)                                                                    \
    X(Listed, unsigned short, PFO_UINT16)                                                          \
    X(Listed, int, PFO_INT32)                                                                      \
    X(Listed, unsigned, PFO_UINT32)                                                                \
    X(Listed, long, PFO_INTEGER_(long))                                                            \
    X(Listed, unsigned long, PFO_INTEGER_(unsigned long))                                          \
    X(Listed, long long, PFO_INT64)                                                                \
    X(Listed, unsigned long long, PFO_UINT64)                                                      \
    X(Listed, float, PFO_FLOAT32)                                                                  \
    X(Listed, double, PFO_FLOAT64)                                                                 \
    X(Listed, long double, PFO_REAL_(long double))

#ifdef __cplusplus

template <class Type> struct PfoCTypeOf_ {
    enum { code = PFO_C_STRUCT };
};
template <class Type> struct PfoCTypeOf_<const Type> : PfoCTypeOf_<Type> {};
template <size_t Size> struct PfoCTypeOf_<char[Size]> {
    enum { code = PFO_C_BYTES };
};
#define PFO_SPECIALISE_(Listed, Type, value)                                                       \
    template <> struct PfoCTypeOf_<Type> {                                                         \
        enum { code = value };                                                                     \
    };
PFO_STANDARD_TYPES_(PFO_SPECIALISE_, ~)
#define PFO_C_TYPE_(Type) PfoCTypeOf_<Type>::code

template <class Pointer> struct PfoPointsTo_ {
    static char check(Pointer);
    static long check(...);
};
#define PFO_REQUIRE_TYPES_(function, ...)                                                          \
    static_assert(sizeof(PfoPointsTo_<__VA_ARGS__>::check(function)) == 1, PFO_OTHER_TYPES_)

#else

#if defined(__GNUC__) && !defined(_MSC_VER)
#define PFO_EXTENSION_ __extension__
#define PFO_COMPLEX_TYPES_(X, Listed)                                                              \
    X(Listed, float _Complex, PFO_COMPLEX64) X(Listed, double _Complex, PFO_COMPLEX128)
#else
#define PFO_EXTENSION_
#define PFO_COMPLEX_TYPES_(X, Listed)
#endif

#if defined(__FLT16_MAX__) && !defined(_MSC_VER)
#define PFO_FLOAT16_TYPE_(X, Listed) X(Listed, _Float16, PFO_FLOAT16)
#else
#define PFO_FLOAT16_TYPE_(X, Listed)
#endif

#if defined(__BFLT16_MAX__) && !defined(_MSC_VER)
#define PFO_BFLOAT16_TYPE_(X, Listed) X(Listed, __bf16, PFO_BFLOAT16)
#else
#define PFO_BFLOAT16_TYPE_(X, Listed)
#endif

/* One _Generic for each type, so that a compiler may count two of them as the same. */
#define PFO_IF_SAME_(Listed, Type, value) _Generic((Listed){0}, Type: 1, default: 0) ? (int)(value):
#define PFO_C_TYPE_(Type)                                                                          \
    (PFO_EXTENSION_(PFO_STANDARD_TYPES_(PFO_IF_SAME_, Type) PFO_COMPLEX_TYPES_(PFO_IF_SAME_, Type) \
                        PFO_FLOAT16_TYPE_(PFO_IF_SAME_, Type)                                      \
                            PFO_BFLOAT16_TYPE_(PFO_IF_SAME_, Type)                                 \
                                PFO_IF_SAME_(Type, char *, PFO_C_BYTES)(int) PFO_C_STRUCT))

#define PFO_REQUIRE_TYPES_(function, ...)                                                          \
    _Static_assert(_Generic(&*function, __VA_ARGS__: 1, default: 0), PFO_OTHER_TYPES_)

#endif

#endif
