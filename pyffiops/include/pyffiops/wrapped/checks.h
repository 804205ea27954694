/* The checks of a wrapped call in C11. All of it is private; see common.h.
 *
 * A macro reads its operands several times, so the generator gives it variables. Every branch must
 * be valid for every type, which is what PFO_IF_INTEGER_ and PFO_IF_NUMBER_ are for. A `like` is an
 * expression that is never evaluated, and has the type that receives a value. */
#ifndef PYFFIOPS_WRAPPED_CHECKS_H
#define PYFFIOPS_WRAPPED_CHECKS_H

#include "common.h"

#ifdef __GNUC__
#include <sys/types.h>

#define PFO_IF_ __builtin_choose_expr
#define PFO_IS_INTEGER_(x)                                                                         \
    (__builtin_classify_type(x) == __builtin_classify_type(0) || _Generic((x), bool: 1, default: 0))
#define PFO_IS_REAL_(x) (__builtin_classify_type(x) == __builtin_classify_type(0.0))
#define PFO_IS_COMPLEX_(x)                                                                         \
    (__builtin_classify_type(x) == __builtin_classify_type((double _Complex)0))

typedef float _Complex PfoFloatComplex_;
typedef double _Complex PfoDoubleComplex_;
#define PFO_REAL_PART_(z) (__real__(z))
#define PFO_IMAG_PART_(z) (__imag__(z))
#define PFO_FOR_(value, like) (value)

/* The type of a variable that can be given x. gcc would leave a complex one const. */
#define PFO_TYPEOF_(x)                                                                             \
    __typeof__(_Generic((x),                                                                       \
                   float _Complex: (float _Complex)0,                                              \
                   double _Complex: (double _Complex)0,                                            \
                   default: ((void)0, (x))))

#define PFO_MAY_LEAVE_
#define PFO_LEAVE_(status) __extension__({ return status; })

#else
#include <setjmp.h>
typedef intptr_t ssize_t;

#define PFO_IF_(condition, a, b)                                                                   \
    _Generic((char (*)[1 + !!(condition)])0, char (*)[2]: (a), default: (b))
#define PFO_IS_INTEGER_(x) (PFO_BY_SIGN_(x, 1, 1, 0) || _Generic((x), bool: 1, default: 0))
#define PFO_IS_REAL_(x)                                                                            \
    _Generic((x), long double: 1, default: _Generic((x), float: 1, double: 1, default: 0))

/* Laid out and passed as _Fcomplex and _Dcomplex are. They have no operators. */
typedef struct {
    float real, imag;
} PfoFloatComplex_;
typedef struct {
    double real, imag;
} PfoDoubleComplex_;
#define PFO_IS_COMPLEX_(x) _Generic((x), PfoFloatComplex_: 1, PfoDoubleComplex_: 1, default: 0)
#define PFO_ONLY_(x, type) _Generic((x), type: (x), default: (type){0})
#define PFO_PART_(z, part, other)                                                                  \
    _Generic((z),                                                                                  \
        PfoFloatComplex_: PFO_ONLY_(z, PfoFloatComplex_).part,                                     \
        PfoDoubleComplex_: PFO_ONLY_(z, PfoDoubleComplex_).part,                                   \
        default: (other))
#define PFO_REAL_PART_(z) PFO_PART_(z, real, PFO_IF_NUMBER_(z))
#define PFO_IMAG_PART_(z) PFO_PART_(z, imag, 0)
#define PFO_FOR_(value, like)                                                                      \
    _Generic((like),                                                                               \
        PfoFloatComplex_: (PfoFloatComplex_){PFO_REAL_PART_(value), PFO_IMAG_PART_(value)},        \
        PfoDoubleComplex_: (PfoDoubleComplex_){PFO_REAL_PART_(value), PFO_IMAG_PART_(value)},      \
        default: (value))

#ifdef __clang__
#define PFO_TYPEOF_(x) __typeof__(((void)0, (x)))
#else
#define PFO_TYPEOF_(x) __typeof_unqual__(((void)0, (x)))
#endif

#define PFO_MAY_LEAVE_                                                                             \
    jmp_buf pfo_exit;                                                                              \
    volatile int pfo_outcome = PFO_OK;                                                             \
    if (setjmp(pfo_exit)) return pfo_outcome;
#define PFO_LEAVE_(status) (pfo_outcome = (status), longjmp(pfo_exit, 1))
#endif

#define PFO_UNLESS_(holds, ...)                                                                    \
    ((holds) ? (void)0 : PFO_LEAVE_(pfo_fail(pfo_call, PFO_VALUE_ERROR, __VA_ARGS__)))
#define PFO_ASSERT_(holds, message)                                                                \
    (void)sizeof(struct {                                                                          \
        _Static_assert(holds, message);                                                            \
        int pfo_unused;                                                                            \
    })

/* To MSVC, char is no third type. */
#define PFO_BY_SIGN_(x, if_signed, if_unsigned, otherwise)                                         \
    _Generic((x),                                                                                  \
        char: (char)-1 < 0 ? if_signed : if_unsigned,                                              \
        default: _Generic((x),                                                                     \
            signed char: if_signed,                                                                \
            short: if_signed,                                                                      \
            int: if_signed,                                                                        \
            long: if_signed,                                                                       \
            long long: if_signed,                                                                  \
            unsigned char: if_unsigned,                                                            \
            unsigned short: if_unsigned,                                                           \
            unsigned: if_unsigned,                                                                 \
            unsigned long: if_unsigned,                                                            \
            unsigned long long: if_unsigned,                                                       \
            default: otherwise))
#define PFO_IS_BOOL_(x) _Generic((x), bool: 1, default: 0)
#define PFO_IS_UNSIGNED_(x)                                                                        \
    PFO_BY_SIGN_(x, 0, 1, _Generic((x), bool: 1, PfoUnsignedWide_: 1, default: 0))
#define PFO_IS_SIGNED_(x) (PFO_IS_INTEGER_(x) && !PFO_IS_UNSIGNED_(x))
#define PFO_IS_NUMBER_(x) (PFO_IS_INTEGER_(x) || PFO_IS_REAL_(x))
#define PFO_IS_VOID_(x) _Generic((__typeof__(x) *)0, void *: 1, default: 0)
#define PFO_IS_(like, type) _Generic((like), type: 1, default: 0)
#define PFO_IF_INTEGER_(x) PFO_IF_(PFO_IS_INTEGER_(x), (x), 0)
#define PFO_IF_NUMBER_(x) PFO_IF_(PFO_IS_NUMBER_(x), (x), 0)
#define PFO_SIGNED_BITS_(x) PFO_IF_INTEGER_(x) < 0, (PfoUnsignedWide_)PFO_IF_INTEGER_(x)
#define PFO_BITS_(like) (PFO_IS_BOOL_(like) ? 1 : 8 * (int)sizeof((void)0, PFO_IF_INTEGER_(like)))

/* Conversions. An argument must not be a float, but a variable can be given a whole one. */
#define PFO_WITHIN_(value, is_checked, bits, is_signed, what, why)                                 \
    PFO_UNLESS_(!(is_checked) || PFO_IF_(PFO_IS_REAL_(value),                                      \
                                         pfo_fits_real_(PFO_IF_NUMBER_(value), bits, is_signed),   \
                                         pfo_fits_(PFO_SIGNED_BITS_(value), bits, is_signed)),     \
                PFO_DOES_NOT_FIT_, what, (long double)PFO_IF_NUMBER_(value), why)
#define PFO_CONVERT_(value, like, is_checked, bits, what, why)                                     \
    (PFO_ASSERT_(!PFO_IS_COMPLEX_(value) || !PFO_IS_NUMBER_(like),                                 \
                 what " is complex, " why ". Use real(...) and imag(...)."),                       \
     PFO_WITHIN_(value, is_checked, bits, PFO_IS_SIGNED_(like), what, why), PFO_FOR_(value, like))
#define PFO_PASS_(value, like, what, why)                                                          \
    (PFO_ASSERT_(!PFO_IS_REAL_(value) || !PFO_IS_INTEGER_(like), what " is a float, " why "."),    \
     PFO_CONVERT_(value, like, PFO_IS_INTEGER_(like), PFO_BITS_(like), what, why))
#define PFO_STORE_(value, like, what, why)                                                         \
    PFO_CONVERT_(value, like, PFO_IS_INTEGER_(like) && !PFO_IS_BOOL_(like), PFO_BITS_(like), what, \
                 why)
#define PFO_STORE_BITS_(value, like, bits, what, why)                                              \
    PFO_CONVERT_(value, like, !PFO_IS_BOOL_(like), bits, what, why)
/* No type has the width of a bit-field, so a member is compared after it is assigned. */
#define PFO_WAS_KEPT_(stored, value, what, why)                                                    \
    (PFO_UNLESS_(!PFO_IS_INTEGER_(stored) || PFO_IS_BOOL_(stored) ||                               \
                     PFO_COMPARE_(PFO_IF_INTEGER_(stored), PFO_IF_NUMBER_(value), equal, ==),      \
                 PFO_DOES_NOT_FIT_, what, (long double)PFO_IF_NUMBER_(value), why),                \
     stored)

/* Arithmetic. `literals` has bit 0 for a and bit 1 for b, which beside an unsigned one wrap too. */
#define PFO_WIDE_(x, what)                                                                         \
    (PFO_UNLESS_(pfo_fits_(PFO_SIGNED_BITS_(x), PFO_WIDE_BITS_, true), PFO_TOO_LARGE_, what),      \
     (PfoWide_)PFO_IF_INTEGER_(x))
#define PFO_WIDE_INTEGER_(x, what)                                                                 \
    (PFO_ASSERT_(PFO_IS_INTEGER_(x), what " takes integers."), PFO_WIDE_(x, what))
#define PFO_WRAPS_(a, b, literals)                                                                 \
    (PFO_IS_UNSIGNED_(PFO_IF_INTEGER_(a) + PFO_IF_INTEGER_(b)) &&                                  \
     (PFO_IS_UNSIGNED_(a) || (literals) & 1) && (PFO_IS_UNSIGNED_(b) || (literals) & 2))
#define PFO_ARITHMETIC_(a, b, name, sign, literals, what)                                          \
    (PFO_UNLESS_((*#sign != '/' && *#sign != '%') || !PFO_IS_INTEGER_(a) || !PFO_IS_INTEGER_(b) || \
                     PFO_IF_INTEGER_(b),                                                           \
                 PFO_BY_ZERO_, what),                                                              \
     PFO_IF_(PFO_IS_INTEGER_(a) && PFO_IS_INTEGER_(b) && !PFO_WRAPS_(a, b, literals),              \
             (PFO_UNLESS_(pfo_is_exact_(PFO_WIDE_(a, what), *#sign, PFO_WIDE_(b, what)),           \
                          PFO_TOO_LARGE_, what),                                                   \
              (PfoWide_)PFO_IF_INTEGER_(a) sign(PfoWide_) PFO_IF_INTEGER_(b)),                     \
             (a)sign(b)))
#define PFO_SHIFT_(a, b, name, sign, literals, what)                                               \
    (PFO_UNLESS_(pfo_fits_(PFO_SIGNED_BITS_(b), 8, false) &&                                       \
                     (int)(b) < (PFO_IS_SIGNED_(+(a)) ? PFO_WIDE_BITS_ - 1 : PFO_BITS_(+(a))),     \
                 PFO_BAD_SHIFT_, what, (long double)(b)),                                          \
     PFO_IF_(PFO_IS_SIGNED_(+(a)),                                                                 \
             (*#sign == '>' ? (PfoWide_)(a) >> (b)                                                 \
                            : (PFO_UNLESS_(pfo_is_exact_(a, '<', b), PFO_TOO_LARGE_, what),        \
                               (PfoWide_)((PfoUnsignedWide_)(a) << (b)))),                         \
             (a)sign(b)))
#define PFO_HAS_TYPE_(variable, type) _Generic((variable), type: 1, default: 0)
#define PFO_EXACT_(value) (value)
#define PFO_IS_UNSIGNED_WORD_(x) (PFO_IS_UNSIGNED_(x) && PFO_BITS_(x) >= 8 * (int)sizeof(int))
#define PFO_MEMBER_(a) (a)
#define PFO_INVERT_(a) (~(a))
#define PFO_BITWISE_(a, b, name, sign, literals, what) ((a)sign(b))
#define PFO_NEGATE_(a, what)                                                                       \
    PFO_IF_(PFO_IS_SIGNED_(+(a)),                                                                  \
            (PFO_UNLESS_(PFO_IF_INTEGER_(a) != PFO_WIDE_MIN_, PFO_TOO_LARGE_, what),               \
             -(PfoWide_)PFO_IF_INTEGER_(a)),                                                       \
            -(a))
#define PFO_CAN_STEP_(a, by, what)                                                                 \
    PFO_UNLESS_(                                                                                   \
        !PFO_IS_SIGNED_(a) ||                                                                      \
            (pfo_is_exact_(PFO_IF_INTEGER_(a), '+', by) &&                                         \
             pfo_fits_(PFO_SIGNED_BITS_((PfoWide_)PFO_IF_INTEGER_(a) + by), PFO_BITS_(a), true)),  \
        PFO_TOO_LARGE_, what)

/* A bit-field's width shows only when the step is tried. */
#define PFO_CAN_STEP_MEMBER_(old, member, by, what)                                                \
    (PFO_CAN_STEP_(old, by, what),                                                                 \
     PFO_IS_SIGNED_(old) ? (member += by, PFO_UNLESS_(member - old == by, PFO_TOO_LARGE_, what),   \
                            (void)(member = old))                                                  \
                         : (void)0)

/* For a branch of ?:, which would make a signed number unsigned if the other branch is. */
#define PFO_WIDEN_(code, like)                                                                     \
    PFO_IF_(PFO_IS_SIGNED_(PFO_IF_(PFO_IS_VOID_(like), 0u, like)),                                 \
            (PfoWide_)PFO_IF_(PFO_IS_INTEGER_(PFO_IF_(PFO_IS_VOID_(like), 0.0, like)), code, 0),   \
            code)

#define PFO_COMPARE_(a, b, name, sign)                                                             \
    (PFO_ASSERT_(PFO_IS_NUMBER_(a) == PFO_IS_NUMBER_(b) || PFO_IS_COMPLEX_(a) ||                   \
                     PFO_IS_COMPLEX_(b),                                                           \
                 "a pointer is compared with a number."),                                          \
     PFO_IF_(PFO_IS_INTEGER_(a) && PFO_IS_INTEGER_(b),                                             \
             PFO_IS_SIGNED_(a) == PFO_IS_SIGNED_(b)                                                \
                 ? PFO_IF_INTEGER_(a) sign PFO_IF_INTEGER_(b)                                      \
                 : pfo_order_(PFO_SIGNED_BITS_(a), PFO_SIGNED_BITS_(b)) sign 0,                    \
             PFO_IF_(PFO_IS_INTEGER_(a) && PFO_IS_REAL_(b), PFO_ORDER_REAL_(a, b) sign 0,          \
                     PFO_IF_(PFO_IS_REAL_(a) && PFO_IS_INTEGER_(b), 0 sign PFO_ORDER_REAL_(b, a),  \
                             (a)sign(b)))))
#define PFO_ORDER_REAL_(n, x)                                                                      \
    (PFO_BITS_(n) <= 32 ? (double)PFO_IF_INTEGER_(n) - PFO_IF_NUMBER_(x)                           \
                        : pfo_order_real_(PFO_SIGNED_BITS_(n), PFO_IF_NUMBER_(x)))
#define PFO_EXTREME_(a, b, name, sign, what)                                                       \
    PFO_IF_(PFO_IS_INTEGER_(a) && PFO_IS_INTEGER_(b),                                              \
            PFO_COMPARE_(b, a, name, sign) ? PFO_WIDE_(b, what) : PFO_WIDE_(a, what),              \
            (b)sign(a) ? (b) : (a))

#define PFO_TEXT_(x)                                                                               \
    _Generic((x),                                                                                  \
        unsigned char *: (const char *)(uintptr_t)(x),                                             \
        const unsigned char *: (const char *)(uintptr_t)(x),                                       \
        default: (x))

#define PFO_STATUS_(status, what, words)                                                           \
    (PFO_ASSERT_(PFO_IS_INTEGER_(status) && !PFO_IS_BOOL_(status), what PFO_NO_STATUS_),           \
     !PFO_IF_INTEGER_(status)                                                                      \
         ? (void)0                                                                                 \
         : PFO_LEAVE_(pfo_failed_(pfo_call, what, (long double)PFO_IF_INTEGER_(status), words)))

#endif
