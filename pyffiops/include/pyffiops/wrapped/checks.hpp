// The checks of a wrapped call in C++17. All of it is private; see common.h.
//
// Overloads and templates hide the type of a parameter, so each argument has a probe: a lambda that
// can be called with a value only if the call is valid with `{value}` in that argument's place.
// Trying one type after another finds the parameter's. A parameter whose type is deduced takes no
// braces, and needs no check.
#ifndef PYFFIOPS_WRAPPED_CHECKS_HPP
#define PYFFIOPS_WRAPPED_CHECKS_HPP

#include <stdexcept>
#include <type_traits>
#include <utility>

#include "common.h"

namespace pfo::detail::wrapped {

template <class T> using Bare = std::remove_cv_t<std::remove_reference_t<T>>;
template <class T, class Other> constexpr bool is = std::is_same_v<Bare<T>, Other>;
template <class T>
constexpr bool is_integer =
    std::is_integral_v<Bare<T>> || is<T, PfoWide_> || is<T, PfoUnsignedWide_>;
template <class T> constexpr bool is_signed = std::is_signed_v<Bare<T>> || is<T, PfoWide_>;
template <class T> constexpr bool is_real = std::is_floating_point_v<Bare<T>>;
template <class T> constexpr bool is_number = is_integer<T> || is_real<T>;
template <class T> constexpr int bits_of = is<T, bool> ? 1 : 8 * int(sizeof(T));

[[noreturn]] PFO_PRINTF_(1, 2) inline void refuse(const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    throw std::invalid_argument(message);
}

// Thrown once the call has failed.
struct Left {};
[[noreturn]] inline void leave(int) { throw Left{}; }

// `(expression, Nothing{})` is the expression's value, or Nothing if it is void.
struct Nothing {};
template <class T> constexpr T &&operator,(T &&value, Nothing) { return std::forward<T>(value); }

// Stands for a lambda in a probe, where none may be written.
struct Anything {
    template <class T> operator T() const;
};

// Stands for another item in a probe of braces, which must not itself be narrowed.
template <class T> std::conditional_t<is_number<T>, Anything, T &&> in_braces(T &&);

// Braces evaluate their items in order.
template <class T> struct Before {
    T value;
    int after;
};
template <class T> Before(T, int) -> Before<T>;

// A number is copied, since no reference binds to a bit-field.
template <class T, std::enable_if_t<is_number<T>, int> = 0> constexpr T take(T value) {
    return value;
}
template <class T, std::enable_if_t<!is_number<T>, int> = 0> constexpr T &&take(T &&value) {
    return std::forward<T>(value);
}

template <class T> constexpr bool is_negative(T value) {
    if constexpr (is_signed<T>) return value < 0;
    return false;
}

template <class To, class T> constexpr bool fits(T value) {
    if constexpr (is_real<T>)
        return pfo_fits_real_(value, bits_of<To>, is_signed<To>);
    else
        return pfo_fits_(is_negative(value), value, bits_of<To>, is_signed<To>);
}

template <class To, class T> constexpr To narrow(T value, const char *what, const char *why) {
    if (!fits<To>(value)) refuse(PFO_DOES_NOT_FIT_, what, static_cast<long double>(value), why);
    return static_cast<To>(value);
}

// What arithmetic gave becomes an int64_t before other code sees it. An rvalue is returned by
// value, so that a reference to the result keeps it alive.
template <class T> constexpr decltype(auto) settle(T &&value, const char *what) {
    if constexpr (is<T, PfoWide_> && sizeof(PfoWide_) > sizeof(int64_t))
        return narrow<int64_t>(value, what, "which does not fit int64_t");
    else
        return static_cast<T>(std::forward<T>(value));
}

template <class T> constexpr decltype(auto) forward_settled(T &&value, const char *what) {
    if constexpr (is<T, PfoWide_>)
        return settle(PfoWide_(value), what);
    else
        return std::forward<T>(value);
}

template <class To, class T>
constexpr decltype(auto) store(T &&value, const char *what, const char *why) {
    if constexpr (is_integer<To> && !is<To, bool> && is_number<T>)
        return narrow<Bare<To>>(value, what, why);
    else if constexpr (is_number<To> && is_number<T>)
        return static_cast<Bare<To>>(value);
    else
        return settle(std::forward<T>(value), what);
}

template <class To, class T>
constexpr decltype(auto) pass(T &&value, const char *what, const char *why) {
    static_assert(!is_integer<To> || !is_real<T>, "a float is given where an integer is needed.");
    if constexpr (is<To, bool> && is_integer<T>)
        return narrow<bool>(value, what, why);
    else
        return store<To>(std::forward<T>(value), what, why);
}

// The first of the types that a probe takes, or void.
template <class Probe, class... Types> struct FirstTaken {
    using type = void;
};
template <class T> struct Found {
    using type = T;
};
template <class Probe, class T, class... Rest>
struct FirstTaken<Probe, T, Rest...>
    : std::conditional_t<std::is_invocable_v<Probe, T>, Found<T>, FirstTaken<Probe, Rest...>> {};

template <class T> struct Exactly {
    template <class U, std::enable_if_t<is<U, T>, int> = 0> operator U() const;
};
template <class T> struct Found<Exactly<T>> : Found<T> {};

// The type of number that a parameter has, or void. Among overloads, `Own` comes first, and then
// the widest. A constructor of one argument finds an Exactly ambiguous, so plain numbers follow,
// which braces refuse to narrow. They come last, since nvcc may call that narrowing an error.
template <class Probe, class Own, class... Types>
using NumberAmong =
    typename FirstTaken<Probe, Exactly<Bare<Own>>, Exactly<Types>..., Own, Types...>::type;
#define PFO_INTEGER_TYPES_                                                                         \
    int64_t, long long, uint64_t, unsigned long long, int, long, unsigned, unsigned long, short,   \
        unsigned short, signed char, unsigned char, char, char32_t, char16_t, wchar_t, bool
#define PFO_REAL_TYPES_ double, float, long double

template <class T> constexpr const char *name_of() {
    constexpr const char *names[2][4] = {{"uint8_t", "uint16_t", "uint32_t", "uint64_t"},
                                         {"int8_t", "int16_t", "int32_t", "int64_t"}};
    return is<T, bool> ? "bool" : names[is_signed<T>][sizeof(T) == 8 ? 3 : sizeof(T) / 2];
}

// Whether an integer needs no check on its way to a type, which may be void or a float.
template <class To, class From> constexpr bool holds_all() {
    if constexpr (!is_integer<To>)
        return true;
    else
        return bits_of<To> - is_signed<To> >= bits_of<From> - is_signed<From> &&
               (is_signed<To> || !is_signed<From>);
}

// A bool or a character may choose another overload than an integer would, so outside braces an
// argument is only checked against a type of under 32 bits, and not converted to it.
template <class Probe, bool InBraces, class T>
constexpr decltype(auto) argument(T &&value, const char *what, const char *place) {
    if constexpr (is_integer<T>) {
        using Own = std::conditional_t<is<T, PfoWide_>, int64_t, T>;
        using To = NumberAmong<Probe, Own, PFO_INTEGER_TYPES_, PFO_REAL_TYPES_>;
        if constexpr (is_real<To> && InBraces) {
            return static_cast<Bare<To>>(value);
        } else if constexpr (holds_all<To, Own>()) {
            return forward_settled(std::forward<T>(value), what);
        } else {
            if (!fits<To>(value))
                refuse("%s is %.0Lf, which does not fit %s, the type of %s", what,
                       static_cast<long double>(value), name_of<To>(), place);
            return static_cast<std::conditional_t<InBraces || sizeof(To) >= 4, To, int>>(value);
        }
    } else {
        if constexpr (is_real<T>) {
            using To = NumberAmong<Probe, T, PFO_REAL_TYPES_, PFO_INTEGER_TYPES_>;
            static_assert(!is_integer<To> || is<To, bool>,
                          "a float is given where an integer is needed.");
        }
        return std::forward<T>(value);
    }
}

// The type to which a parameter points, for an argument by reference.
template <class Probe, class Own>
using Pointee = std::remove_pointer_t<
    typename FirstTaken<Probe, Own *, long *, long long *, unsigned long *, unsigned long long *,
                        int *, unsigned *, short *, unsigned short *, char *, signed char *,
                        unsigned char *, bool *, double *, float *, long double *>::type>;
template <class Probe, class Own>
using Referred = std::conditional_t<std::is_void_v<Pointee<Probe, Own>>, Own, Pointee<Probe, Own>>;
template <class Probe, class Own> constexpr bool is_referable = !std::is_invocable_v<Probe, void *>;

// Converts to a pointer to any type that has the elements' layout.
template <class T, class... Others> struct Alias {
    template <class U> static constexpr bool is_alike() {
        if constexpr (is_integer<T> && is_integer<U> && !is<T, bool> && !is<U, bool>)
            return sizeof(T) == sizeof(U) && (is_signed<T> == is_signed<U> || is<U, char>);
        else
            return is<U, void> || is<U, Bare<T>> || (is<U, Others> || ...);
    }
    template <class U, std::enable_if_t<is_alike<U>(), int> = 0,
              std::enable_if_t<std::is_const_v<U> || !std::is_const_v<T>, int> = 0>
    operator U *() const {
        return static_cast<U *>(const_cast<void *>(static_cast<const void *>(pointer)));
    }
    template <class U, std::enable_if_t<is_alike<U>() && std::is_const_v<T>, long> = 0>
    operator const U *() const {
        return static_cast<const U *>(static_cast<const void *>(pointer));
    }
    T *pointer;
};

// A pointer stays as it is, unless `Probe` says that the call is not valid so.
template <class Probe, class... Others, class T> auto alias(T *pointer) {
    if constexpr (std::is_invocable_v<Probe, int>)
        return pointer;
    else
        return Alias<T, Others...>{pointer};
}

#define PFO_OPERATOR_(Name, sign)                                                                  \
    struct Name {                                                                                  \
        static constexpr char symbol = *#sign;                                                     \
        template <class A, class B> static constexpr decltype(auto) apply(A &&a, B &&b) {          \
            return std::forward<A>(a) sign std::forward<B>(b);                                     \
        }
#define PFO_COMPARISON_(Name, sign)                                                                \
    PFO_OPERATOR_(Name, sign)                                                                      \
    }
#define PFO_ASSIGNABLE_(Name, sign)                                                                \
    PFO_OPERATOR_(Name, sign)                                                                      \
    template <class A, class B> static constexpr decltype(auto) assign(A &&a, B &&b) {             \
        return std::forward<A>(a) sign## = std::forward<B>(b);                                     \
    }                                                                                              \
    }
PFO_COMPARISON_(less, <);
PFO_COMPARISON_(greater, >);
PFO_COMPARISON_(at_most, <=);
PFO_COMPARISON_(at_least, >=);
PFO_COMPARISON_(equal, ==);
PFO_COMPARISON_(unequal, !=);
PFO_ASSIGNABLE_(add, +);
PFO_ASSIGNABLE_(subtract, -);
PFO_ASSIGNABLE_(multiply, *);
PFO_ASSIGNABLE_(divide, /);
PFO_ASSIGNABLE_(modulo, %);
PFO_ASSIGNABLE_(shift_left, <<);
PFO_ASSIGNABLE_(shift_right, >>);
PFO_ASSIGNABLE_(bit_and, &);
PFO_ASSIGNABLE_(bit_or, |);
PFO_ASSIGNABLE_(bit_xor, ^);

template <class T> constexpr PfoWide_ wide(T value, const char *what) {
    if (!fits<PfoWide_>(value)) refuse(PFO_TOO_LARGE_, what);
    return static_cast<PfoWide_>(value);
}

template <class Operator, class A, class B> constexpr auto shift(A a, B b, const char *what) {
    using Promoted = decltype(+a);
    if (!fits<uint8_t>(b) ||
        int(b) >= (is_signed<Promoted> ? PFO_WIDE_BITS_ - 1 : bits_of<Promoted>))
        refuse(PFO_BAD_SHIFT_, what, static_cast<long double>(b));
    if constexpr (!is_signed<Promoted>) {
        return Operator::apply(a, int(b));
    } else if constexpr (Operator::symbol == '>') {
        return PfoWide_(a) >> int(b);
    } else {
        if (!pfo_is_exact_(a, '<', b)) refuse(PFO_TOO_LARGE_, what);
        return PfoWide_(PfoUnsignedWide_(a) << int(b));
    }
}

// `Literals` has bit 0 for a and bit 1 for b, which beside an unsigned number wrap too.
template <class Operator, int Literals, class A, class B>
constexpr decltype(auto) arithmetic(A &&a, B &&b, const char *what) {
    constexpr char symbol = Operator::symbol;
    if constexpr (is_number<A> && is_number<B> && !(is_integer<A> && is_integer<B>)) {
        return Operator::apply(a, b);
    } else if constexpr (!is_integer<A> || !is_integer<B>) {
        return Operator::apply(forward_settled(std::forward<A>(a), what),
                               forward_settled(std::forward<B>(b), what));
    } else if constexpr (symbol == '<' || symbol == '>') {
        return shift<Operator>(a, b, what);
    } else {
        if ((symbol == '/' || symbol == '%') && !b) refuse(PFO_BY_ZERO_, what);
        if constexpr (symbol == '&' || symbol == '|' || symbol == '^' ||
                      (!is_signed<decltype(a + b)> && (!is_signed<A> || Literals & 1) &&
                       (!is_signed<B> || Literals & 2))) {
            return Operator::apply(a, b);
        } else {
            if (!pfo_is_exact_(wide(a, what), symbol, wide(b, what))) refuse(PFO_TOO_LARGE_, what);
            return Operator::apply(PfoWide_(a), PfoWide_(b));
        }
    }
}

template <class Operator, int Literals, class A, class B>
constexpr decltype(auto) update(A &&a, B &&b, const char *what, const char *why) {
    if constexpr (is_integer<A> && is_number<B>)
        return a = store<A>(arithmetic<Operator, Literals>(a, b, what), what, why);
    else
        return Operator::assign(std::forward<A>(a), forward_settled(std::forward<B>(b), what));
}

template <class A> constexpr decltype(auto) negate(A &&a, const char *what) {
    if constexpr (is_integer<A>)
        return arithmetic<subtract, 1>(0, a, what);
    else
        return -std::forward<A>(a);
}

template <class A> constexpr void can_step(const A &a, int by, const char *what) {
    if constexpr (is_integer<A> && is_signed<A>)
        if (!fits<A>(arithmetic<add, 0>(a, by, what))) refuse(PFO_TOO_LARGE_, what);
}

// For a branch of ?:, which would make a signed number unsigned if the other branch is.
template <class A> constexpr decltype(auto) widen(A &&a) {
    if constexpr (is_integer<A> && is_signed<A> && !is<A, char>)
        return PfoWide_(a);
    else
        return static_cast<A>(std::forward<A>(a));
}

template <class Operator, class A, class B> constexpr decltype(auto) compare(A &&a, B &&b) {
    if constexpr (is_integer<A> && is_integer<B> && is_signed<A> != is_signed<B>)
        return Operator::apply(pfo_order_(is_negative(a), a, is_negative(b), b), 0);
    else if constexpr (is_integer<A> && is_real<B> && sizeof(A) > 4)
        return Operator::apply(pfo_order_real_(is_negative(a), a, b), 0);
    else if constexpr (is_real<A> && is_integer<B> && sizeof(B) > 4)
        return Operator::apply(0, pfo_order_real_(is_negative(b), b, a));
    else if constexpr (is_number<A> && is_number<B> && is_real<A> != is_real<B>)
        return Operator::apply(a + 0.0, b + 0.0);
    else if constexpr (is_number<A> && is_number<B>)
        return Operator::apply(a, b);
    else
        return Operator::apply(forward_settled(std::forward<A>(a), "an operand"),
                               forward_settled(std::forward<B>(b), "an operand"));
}

template <class Operator, class A, class B> constexpr auto extreme(A a, B b, const char *what) {
    if constexpr (is_integer<A> && is_integer<B>)
        return compare<Operator>(b, a) ? wide(b, what) : wide(a, what);
    else
        return Operator::apply(b, a) ? b : a;
}

template <class Stored, class T>
constexpr void was_kept(const Stored &stored, const T &value, const char *what, const char *why) {
    if constexpr (is_integer<Stored> && !is<Stored, bool> && is_integer<T>)
        if (compare<unequal>(stored, value))
            refuse(PFO_DOES_NOT_FIT_, what, static_cast<long double>(value), why);
}

template <class Z> constexpr auto real_part(const Z &z) {
    if constexpr (is_number<Z>)
        return z;
    else
        return z.real();
}
template <class Z> constexpr auto imaginary_part(const Z &z) {
    if constexpr (is_number<Z>)
        return Z(0);
    else
        return z.imag();
}

inline const char *text(const char *string) { return string; }
inline const char *text(const unsigned char *string) {
    return reinterpret_cast<const char *>(string);
}
template <class String> auto text(const String &string) -> decltype(string.c_str()) {
    return string.c_str();
}

template <bool IsStr, class T>
int set_text(const PfoCall *call, int slot, const T &value, const char *what) {
    if constexpr (std::is_class_v<T>) {
        static_assert(sizeof *value.data() == 1, "str and bytes are made of single bytes.");
        const char *data = value.size() ? reinterpret_cast<const char *>(value.data()) : "";
        return IsStr ? pfo_set_str(call, slot, data, value.size())
                     : pfo_set_bytes(call, slot, data, value.size());
    } else {
        static_assert(IsStr, "a pointer has no length, which bytes need. Use allocate.");
        return pfo_set_c_string_(call, slot, text(value), what);
    }
}

template <class T>
constexpr bool is_status =
    is<T, Nothing> || std::is_enum_v<Bare<T>> || (is_integer<T> && !is<T, bool>);

template <class T, class Describe>
void require_success(const PfoCall *call, T status, const char *what, Describe describe) {
    static_assert(is_status<T>, "a step" PFO_NO_STATUS_);
    if constexpr (is_status<T> && !is<T, Nothing>)
        if (status != T(0))
            leave(
                pfo_failed_(call, what, static_cast<long double>(status), text(describe(status))));
}

template <class Result, class T> T *destroyed_by(Result (*)(T *));

} // namespace pfo::detail::wrapped

namespace pfo_ = pfo::detail::wrapped;

#define PFO_MAY_LEAVE_
#define PFO_LEAVE_(status) pfo_::leave(status)
#define PFO_UNLESS_(holds, ...) ((holds) ? (void)0 : pfo_::refuse(__VA_ARGS__))
#define PFO_REAL_PART_(z) pfo_::real_part(z)
#define PFO_IMAG_PART_(z) pfo_::imaginary_part(z)
#define PFO_TEXT_(x) pfo_::text(x)
#define PFO_PASS_(value, like, what, why) pfo_::pass<decltype(like)>(pfo_::take(value), what, why)
#define PFO_STORE_(value, like, what, why) pfo_::store<decltype(like)>(pfo_::take(value), what, why)
#define PFO_ARITHMETIC_(a, b, name, sign, literals, what)                                          \
    pfo_::arithmetic<pfo_::name, literals>(pfo_::take(a), pfo_::take(b), what)
#define PFO_SHIFT_ PFO_ARITHMETIC_
#define PFO_NEGATE_(a, what) pfo_::negate(pfo_::take(a), what)
#define PFO_CAN_STEP_(a, by, what) pfo_::can_step(a, by, what)
#define PFO_WIDE_INTEGER_(x, what) pfo_::pass<PfoWide_>(pfo_::take(x), what, "which is too large")
#define PFO_WIDEN_(code, like) pfo_::widen(pfo_::take(code))
#define PFO_COMPARE_(a, b, name, sign) pfo_::compare<pfo_::name>(pfo_::take(a), pfo_::take(b))
#define PFO_EXTREME_(a, b, name, sign, what) pfo_::extreme<pfo_::name>(a, b, what)

#endif
