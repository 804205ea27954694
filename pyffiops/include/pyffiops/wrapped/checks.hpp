// The checks of a wrapped call in C++17. All of it is private; see common.h.
//
// A check is written `(Check{...}, expression)`. The comma is overloaded only for numbers that need
// checking. For anything else it is C++'s own, which keeps the expression's type and lifetime, and
// makes no copy.
//
// Overloads and templates hide the type of a parameter, so each argument has a probe: a lambda that
// can be called with a value only if the call is valid with `{value}` in that argument's place.
// Trying one type after another finds the parameter's. A parameter whose type is deduced takes no
// braces, and needs no check.
#ifndef PYFFIOPS_WRAPPED_CHECKS_HPP
#define PYFFIOPS_WRAPPED_CHECKS_HPP

#include "numbers.hpp"

namespace pfo::detail::wrapped {

[[noreturn]] inline void leave(int) { throw Refusal("the call has failed already"); }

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

// The first of the types that a probe takes, or void.
template <class Probe, class... Types> struct FirstTaken {
    using type = void;
};
template <class Probe, class T, class... Rest>
struct FirstTaken<Probe, T, Rest...>
    : std::conditional_t<std::is_invocable_v<Probe, T>, Found<T>, FirstTaken<Probe, Rest...>> {};

template <class T> struct Exactly {
    template <class U, std::enable_if_t<is<U, T>, int> = 0> operator U() const;
};
template <class T> struct Found<Exactly<T>> : Found<T> {};

// A probe that refuses what only an initializer_list takes, as `std::vector<char>({n})` would be.
template <class Probe> struct Single {
    template <class T, std::enable_if_t<std::is_invocable_v<Probe, T>, int> = 0,
              std::enable_if_t<!std::is_invocable_v<Probe, T, T, T, T, T, T, T, T, T>, int> = 0>
    void operator()(T &&);
};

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

// Whether an integer needs no check on its way to a type, which may be void or a float.
template <class To, class From> constexpr bool holds_all() {
    if constexpr (!is_integer<To>)
        return true;
    else if constexpr (!is_integer<From> || is_exact<From>)
        return false;
    else
        return bits_of<To> - is_signed<To> >= bits_of<From> - is_signed<From> &&
               (is_signed<To> || !is_signed<From>);
}

struct Settle {
    const char *what;
};
template <class T> constexpr T operator,(Settle check, Exact<T> number) {
    return settle(number, check.what);
}

// For the branches of ?:, whose types are A and B.
template <class A, class B> struct Branch {
    const char *what;
};
template <class A, class B> constexpr bool branches_widen() {
    if constexpr (is_integer<A> && is_integer<B>)
        return is_exact<A> || is_exact<B> || !holds_all<Common<A, B>, Bare<A>>() ||
               !holds_all<Common<A, B>, Bare<B>>();
    else
        return false;
}
template <class A, class B, class T,
          std::enable_if_t<branches_widen<A, B>() || is_exact<T>, int> = 0>
constexpr auto operator,(Branch<A, B> check, T number) {
    if constexpr (branches_widen<A, B>())
        return Either<A, B>{wide(number, check.what)};
    else
        return settle(number, check.what);
}

template <class Probe, bool InBraces> struct Argument {
    const char *what, *place;
};
template <class Probe> using Unbraced = Argument<Single<Probe>, false>;
template <class Probe> using Braced = Argument<Probe, true>;

template <class Probe, class T, class = void> struct Parameter : Found<void> {};
template <class Probe, class T>
struct Parameter<Probe, T, std::enable_if_t<is_integer<T>>>
    : Found<Bare<NumberAmong<Probe, std::conditional_t<is_exact<T>, Natural<T>, T>,
                             PFO_INTEGER_TYPES_, PFO_REAL_TYPES_>>> {};
template <class Probe, class T>
struct Parameter<Probe, T, std::enable_if_t<is_real<T>>>
    : Found<Bare<NumberAmong<Probe, T, PFO_REAL_TYPES_, PFO_INTEGER_TYPES_>>> {};

template <class Probe, class T> constexpr bool takes_a_variable() {
    return std::is_invocable_v<Probe, Natural<T> &> &&
           !std::is_invocable_v<Probe, const Natural<T> &>;
}

template <class Probe, bool InBraces, class T> constexpr bool is_converted() {
    using To = typename Parameter<Probe, T>::type;
    if constexpr (!is_number<T>)
        return false;
    else if constexpr (!is_exact<T> && takes_a_variable<Probe, T>())
        return false;
    else if constexpr (is_real<T>)
        return (is_integer<To> && !is<To, bool>) || (InBraces && is_real<To>);
    else
        return is_exact<T> || !holds_all<To, Bare<T>>() || (InBraces && is_real<To>);
}

// A bool or a character may choose another overload than an integer would, so outside braces an
// argument is only checked against a type of under 32 bits, and not converted to it.
template <class Probe, bool InBraces, class T,
          std::enable_if_t<is_converted<Probe, InBraces, T>(), int> = 0>
constexpr auto operator,(Argument<Probe, InBraces> check, T number) {
    using To = typename Parameter<Probe, T>::type;
    static_assert(!is_real<T> || !is_integer<To>, "a float is given where an integer is needed.");
    if constexpr (InBraces && is_real<To>)
        return static_cast<To>(raw(number));
    else if constexpr (!is_integer<To>)
        return Natural<T>(settle(number, check.what));
    else
        return static_cast<std::conditional_t<InBraces || sizeof(To) >= 4, To, Natural<T>>>(
            narrow<To>(number, check.what, nullptr, check.place));
}

// The probe for a number that becomes an object of a class.
template <class To> struct Constructs {
    static void take(To);
    template <class... T>
    auto operator()(T &&...value) -> decltype(take({std::forward<T>(value)...}));
};

template <class To, bool IsArgument> struct Store {
    const char *what, *why;
};
template <class To, bool IsArgument, class T> constexpr bool is_stored_as_it_is() {
    if constexpr (std::is_class_v<To> && is_integer<T>)
        return !is_converted<Single<Constructs<To>>, false, T>();
    else
        return !is_exact<T> && (!is_number<To> || !is_number<T> || is<T, To>);
}
template <class To, bool IsArgument, class T,
          std::enable_if_t<!is_stored_as_it_is<To, IsArgument, T>(), int> = 0>
constexpr auto operator,(Store<To, IsArgument> check, T number) {
    static_assert(!IsArgument || !is_integer<To> || !is_real<T>,
                  "a float is given where an integer is needed.");
    if constexpr (is_integer<To> && (IsArgument || !is<To, bool>))
        return narrow<To>(number, check.what, check.why);
    else if constexpr (is_number<To>)
        return static_cast<To>(raw(number));
    else if constexpr (std::is_class_v<To>)
        return Unbraced<Constructs<To>>{check.what, "its constructor's argument"}, T(number);
    else
        return settle(number, check.what);
}

// An object that converts to one type of number, as std::atomic does, is checked as that number.
template <class T, class = void> struct Inside : Found<void> {};
template <class T>
struct Inside<
    T, std::enable_if_t<std::is_class_v<Bare<T>> && !is_exact<T> && std::is_convertible_v<T, long>,
                        std::void_t<decltype(+std::declval<T>())>>>
    : Found<Bare<decltype(+std::declval<T>())>> {};
template <class To, class T>
constexpr bool hides_a_number =
    is_integer<To> && !is<To, bool> && is_number<typename Inside<T>::type>;

template <class To, bool IsArgument, class T, std::enable_if_t<hides_a_number<To, T>, int> = 0>
constexpr To operator,(Store<To, IsArgument> check, T &&object) {
    return check, +std::forward<T>(object);
}
template <class Probe, bool InBraces, class T,
          class To = typename Parameter<Probe, typename Inside<T>::type>::type,
          std::enable_if_t<hides_a_number<To, T>, long> = 0>
constexpr T &&operator,(Argument<Probe, InBraces> check, T &&object) {
    if constexpr (!std::is_invocable_v<Probe, Exactly<Bare<T>>>)
        narrow<To>(+object, check.what, nullptr, check.place);
    return std::forward<T>(object);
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
            return sizeof(T) == sizeof(U) &&
                   (is_signed<T> == is_signed<U> || is<U, char> || is<T, char>);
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

// `text + std::string(...)` only looks like a pointer.
template <class Probe, class... Others, class T, std::enable_if_t<std::is_class_v<T>, int> = 0>
T &&alias(T &&object) {
    return std::move(object);
}

// A pointer stays as it is, unless `Probe` says that the call is not valid so.
template <class Probe, class... Others, class T> auto alias(T *pointer) {
    if constexpr (std::is_invocable_v<Probe, int>)
        return pointer;
    else
        return Alias<T, Others...>{pointer};
}

template <class Stored, class T>
constexpr void was_kept(const Stored &stored, const T &value, const char *what, const char *why) {
    if constexpr (is_integer<Stored> && !is<Stored, bool> && is_integer<T>)
        if (compare<unequal>(stored, value))
            refuse(PFO_DOES_NOT_FIT_, what, static_cast<long double>(value), why);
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
        if (raw(status) != decltype(raw(status))(0))
            leave(pfo_failed_(call, what, static_cast<long double>(status),
                              text(describe(settle(status, what)))));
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
#define PFO_PASS_(value, like, what, why)                                                          \
    (pfo_::Store<pfo_::Bare<decltype(like)>, true>{what, why}, value)
#define PFO_STORE_(value, like, what, why)                                                         \
    (pfo_::Store<pfo_::Bare<decltype(like)>, false>{what, why}, value)
#define PFO_HAS_TYPE_(variable, type) pfo_::is<decltype(variable), type>
#define PFO_EXACT_(value)                                                                          \
    pfo_::Exact<int64_t> { value }
#define PFO_IS_UNSIGNED_WORD_(x)                                                                   \
    (std::is_unsigned_v<pfo_::Bare<decltype(x)>> && sizeof(x) >= sizeof(int))
#define PFO_INVERT_(a) pfo_::invert(a)
#define PFO_MEMBER_(a) pfo_::take(a)
#define PFO_BITWISE_ PFO_ARITHMETIC_
#define PFO_ARITHMETIC_(a, b, name, sign, literals, what)                                          \
    pfo_::in_order<pfo_::name, literals>(pfo_::Operands{a, b}, what)
#define PFO_SHIFT_ PFO_ARITHMETIC_
#define PFO_NEGATE_(a, what) pfo_::negate(a, what)
#define PFO_CAN_STEP_(a, by, what) pfo_::can_step(a, by, what)
#define PFO_WIDE_INTEGER_(x, what) PFO_PASS_(x, PfoWide_(), what, "which is too large")
#define PFO_COMPARE_(a, b, name, sign) pfo_::compare<pfo_::name>(a, b)
#define PFO_EXTREME_(a, b, name, sign, what) pfo_::extreme<pfo_::name>(a, b, what)

#endif
