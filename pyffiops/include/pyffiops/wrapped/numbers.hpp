// Exact arithmetic for a wrapped call in C++17. All of it is private; see common.h.
#ifndef PYFFIOPS_WRAPPED_NUMBERS_HPP
#define PYFFIOPS_WRAPPED_NUMBERS_HPP

#include <stdexcept>
#include <type_traits>
#include <utility>

#include "common.h"

namespace pfo::detail::wrapped {

template <class T> using Bare = std::remove_cv_t<std::remove_reference_t<T>>;
template <class T, class Other> constexpr bool is = std::is_same_v<Bare<T>, Other>;

// The exact result of signed arithmetic, to which C++ would have given the type `Natural`.
template <class Natural> struct Exact {
    PfoWide_ value;
    template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
    explicit constexpr operator T() const {
        return static_cast<T>(value);
    }
};
template <class T> struct Found {
    using type = T;
};
template <class T> struct NaturalOf : Found<T> {};
template <class T> struct NaturalOf<Exact<T>> : Found<T> {};
template <class T> using Natural = typename NaturalOf<Bare<T>>::type;

template <class T> constexpr bool is_exact = !is<T, Natural<T>>;
template <class T>
constexpr bool is_integer = std::is_integral_v<Bare<T>> || is<T, PfoWide_> || is_exact<T>;
template <class T>
constexpr bool is_signed = std::is_signed_v<Bare<T>> || is<T, PfoWide_> || is_exact<T>;
template <class T> constexpr bool is_real = std::is_floating_point_v<Bare<T>>;
template <class T> constexpr bool is_number = is_integer<T> || is_real<T>;
template <class T> constexpr int bits_of = is<T, bool> ? 1 : 8 * int(sizeof(T));

// What ends a call. The generator keeps a block's own handlers from catching it.
struct Refusal : std::invalid_argument {
    using std::invalid_argument::invalid_argument;
};

[[noreturn]] PFO_PRINTF_(1, 2) inline void refuse(const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    throw Refusal(message);
}

// A number is copied, since no reference binds to a bit-field.
template <class T, std::enable_if_t<is_number<T>, int> = 0> constexpr T take(T value) {
    return value;
}
template <class T, std::enable_if_t<!is_number<T>, int> = 0> constexpr T &&take(T &&value) {
    return std::forward<T>(value);
}

template <class T> constexpr auto raw(T number) {
    if constexpr (is_exact<T>)
        return number.value;
    else
        return number;
}

template <class T> constexpr bool is_negative(T number) {
    if constexpr (is_signed<T>) return raw(number) < 0;
    return false;
}

template <class To, class T> constexpr bool fits(T number) {
    if constexpr (is_real<T>)
        return pfo_fits_real_(number, bits_of<To>, is_signed<To>);
    else
        return pfo_fits_(is_negative(number), raw(number), bits_of<To>, is_signed<To>);
}

template <class T> constexpr const char *name_of() {
    constexpr const char *names[2][4] = {{"uint8_t", "uint16_t", "uint32_t", "uint64_t"},
                                         {"int8_t", "int16_t", "int32_t", "int64_t"}};
    return is<T, bool> ? "bool" : names[is_signed<T>][sizeof(T) == 8 ? 3 : sizeof(T) / 2];
}

// `why` is the whole reason, or with `place` nothing.
template <class To, class T>
constexpr To narrow(T number, const char *what, const char *why, const char *place = nullptr) {
    if (fits<To>(number)) return static_cast<To>(raw(number));
    const auto shown = static_cast<long double>(raw(number));
    if (why) refuse(PFO_DOES_NOT_FIT_, what, shown, why);
    refuse("%s is %.0Lf, which does not fit %s, the type of %s", what, shown, name_of<To>(), place);
}

// Gives a result of arithmetic its natural type, before other code sees it.
template <class T> constexpr decltype(auto) settle(T &&value, const char *what) {
    if constexpr (is_exact<T>)
        return narrow<Natural<T>>(value, what, nullptr, "that expression");
    else
        return std::forward<T>(value);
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

template <class T> constexpr PfoWide_ wide(T number, const char *what) {
    if (!fits<PfoWide_>(number)) refuse(PFO_TOO_LARGE_, what);
    return static_cast<PfoWide_>(raw(number));
}

template <class A, class B> using Common = decltype(Natural<A>() + Natural<B>());

template <class Operator, class A, class B> constexpr auto shift(A a, B b, const char *what) {
    using Promoted = decltype(+Natural<A>());
    constexpr bool wraps = !is_exact<A> && !is_signed<Promoted>;
    if (!fits<uint8_t>(b) || int(b) >= (wraps ? bits_of<Promoted> : PFO_WIDE_BITS_ - 1))
        refuse(PFO_BAD_SHIFT_, what, static_cast<long double>(b));
    if constexpr (wraps) {
        return Operator::apply(a, int(b));
    } else if constexpr (Operator::symbol == '>') {
        return Exact<Promoted>{PfoWide_(raw(a)) >> int(b)};
    } else {
        if (!pfo_is_exact_(raw(a), '<', int(b))) refuse(PFO_TOO_LARGE_, what);
        return Exact<Promoted>{PfoWide_(PfoUnsignedWide_(raw(a)) << int(b))};
    }
}

// `Literals` has bit 0 for a and bit 1 for b, which beside an unsigned number wrap too.
template <class Operator, int Literals, class A, class B>
constexpr decltype(auto) arithmetic(A &&a, B &&b, const char *what) {
    constexpr char symbol = Operator::symbol;
    constexpr bool is_bitwise = symbol == '&' || symbol == '|' || symbol == '^';
    if constexpr (is_number<A> && is_number<B> && !(is_integer<A> && is_integer<B>)) {
        return Operator::apply(raw(a), raw(b));
    } else if constexpr (!is_integer<A> || !is_integer<B>) {
        return Operator::apply(settle(std::forward<A>(a), what), settle(std::forward<B>(b), what));
    } else if constexpr (symbol == '<' || symbol == '>') {
        return shift<Operator>(a, b, what);
    } else {
        if ((symbol == '/' || symbol == '%') && !raw(b)) refuse(PFO_BY_ZERO_, what);
        if constexpr ((is_bitwise && !is_exact<A> && !is_exact<B>) ||
                      (!is_signed<Common<A, B>> && (!is_signed<A> || Literals & 1) &&
                       (!is_signed<B> || Literals & 2))) {
            return Operator::apply(a, b);
        } else {
            const PfoWide_ left = wide(a, what), right = wide(b, what);
            if (!is_bitwise && !pfo_is_exact_(left, symbol, right)) refuse(PFO_TOO_LARGE_, what);
            return Exact<Common<A, B>>{Operator::apply(left, right)};
        }
    }
}

// Braces evaluate these from left to right, as `out << f() << g()` needs. Arguments have no order.
template <class A, class B> struct Operands {
    A &&first;
    B &&second;
};
template <class A, class B> Operands(A &&, B &&) -> Operands<A, B>;

template <class Operator, int Literals, class A, class B>
constexpr decltype(auto) in_order(Operands<A, B> both, const char *what) {
    return arithmetic<Operator, Literals>(std::forward<A>(both.first), std::forward<B>(both.second),
                                          what);
}

// An assignment's right side comes first.
template <class Operator, int Literals, class B, class A>
constexpr decltype(auto) update(Operands<B, A> both, const char *what, const char *why) {
    if constexpr (is_integer<A> && !is<A, bool> && is_number<B>)
        return both.second = narrow<Bare<A>>(
                   arithmetic<Operator, Literals>(both.second, both.first, what), what, why);
    else
        return Operator::assign(std::forward<A>(both.second),
                                settle(std::forward<B>(both.first), what));
}

template <class A> constexpr decltype(auto) negate(A &&a, const char *what) {
    if constexpr (is_integer<A>)
        return arithmetic<subtract, 1>(0, a, what);
    else
        return -std::forward<A>(a);
}

template <class A> constexpr decltype(auto) invert(A &&a) {
    if constexpr (is_exact<A>)
        return Bare<A>{~a.value};
    else
        return ~std::forward<A>(a);
}

template <class A> constexpr void can_step(A &&a, int by, const char *what) {
    if constexpr (is_integer<A> && is_signed<A>)
        if (!fits<Bare<A>>(arithmetic<add, 0>(a, by, what))) refuse(PFO_TOO_LARGE_, what);
}

template <class Operator, class A, class B> constexpr decltype(auto) compare(A &&a, B &&b) {
    if constexpr (!is_number<A> || !is_number<B>)
        return Operator::apply(settle(std::forward<A>(a), "an operand"),
                               settle(std::forward<B>(b), "an operand"));
    else if constexpr (is_integer<A> && is_integer<B> && is_signed<A> != is_signed<B>)
        return Operator::apply(pfo_order_(is_negative(a), raw(a), is_negative(b), raw(b)), 0);
    else if constexpr (is_real<A> == is_real<B>)
        return Operator::apply(raw(a), raw(b));
    else if constexpr (is_integer<A> && sizeof(A) > 4)
        return Operator::apply(pfo_order_real_(is_negative(a), raw(a), b), 0);
    else if constexpr (is_integer<B> && sizeof(B) > 4)
        return Operator::apply(0, pfo_order_real_(is_negative(b), raw(b), a));
    else
        return Operator::apply(a + 0.0, b + 0.0);
}

// The type for one of two integers. If only one is signed, C++ would make that one unsigned.
template <class A, class B>
using Either = Exact<std::conditional_t<!is_signed<Common<A, B>> && (is_signed<A> || is_signed<B>),
                                        int64_t, Common<A, B>>>;

template <class Operator, class A, class B> constexpr auto extreme(A a, B b, const char *what) {
    if constexpr (is_integer<A> && is_integer<B>)
        return Either<A, B>{compare<Operator>(b, a) ? wide(b, what) : wide(a, what)};
    else if constexpr (is_number<A> && is_number<B>)
        return compare<Operator>(b, a) ? raw(b) : raw(a);
    else
        return compare<Operator>(b, a) ? settle(b, what) : settle(a, what);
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

} // namespace pfo::detail::wrapped

#endif
