// The little of the standard library that kernels use most, for NVRTC, which comes with none.
// Its integer types are those of <cuda/std/cstdint>, so a kernel may include both.
#ifndef PYFFIOPS_NVRTC_HPP
#define PYFFIOPS_NVRTC_HPP

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
typedef long long intptr_t;
typedef unsigned long long uintptr_t;

#define PFO_INFINITY_ __builtin_bit_cast(float, 0x7f800000)
#define PFO_NAN_ __builtin_bit_cast(float, 0x7fc00000)

#ifndef INFINITY
#define INFINITY PFO_INFINITY_
#endif
#ifndef NAN
#define NAN PFO_NAN_
#endif

namespace std {

using ::int16_t, ::int32_t, ::int64_t, ::int8_t, ::intptr_t, ::ptrdiff_t;
using ::size_t, ::uint16_t, ::uint32_t, ::uint64_t, ::uint8_t, ::uintptr_t;

template <class T, T Value> struct integral_constant {
    static constexpr T value = Value;
};
using true_type = integral_constant<bool, true>;
using false_type = integral_constant<bool, false>;

template <bool, class = void> struct enable_if {};
template <class T> struct enable_if<true, T> {
    using type = T;
};
template <bool Is, class T = void> using enable_if_t = typename enable_if<Is, T>::type;

template <bool, class T, class> struct conditional : enable_if<true, T> {};
template <class T, class F> struct conditional<false, T, F> : enable_if<true, F> {};
template <bool Is, class T, class F> using conditional_t = typename conditional<Is, T, F>::type;

template <class T> struct remove_const : enable_if<true, T> {};
template <class T> struct remove_const<const T> : enable_if<true, T> {};
template <class T> using remove_const_t = typename remove_const<T>::type;

template <class, class> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};
template <class A, class B> constexpr bool is_same_v = is_same<A, B>::value;

template <class T, class... Any>
constexpr bool pfo_is_any_ = (is_same_v<const volatile T, const volatile Any> || ...);

template <class T> constexpr bool is_const_v = is_same_v<T, const T>;
template <class T> constexpr bool is_floating_point_v = pfo_is_any_<T, float, double, long double>;
template <class T>
constexpr bool is_integral_v = pfo_is_any_<T, bool, char, int8_t, int16_t, int32_t, long, int64_t,
                                           uint8_t, uint16_t, uint32_t, unsigned long, uint64_t>;
template <class T> constexpr bool is_arithmetic_v = is_integral_v<T> || is_floating_point_v<T>;

template <class T, bool = is_arithmetic_v<T>> constexpr bool is_signed_v = false;
template <class T> constexpr bool is_signed_v<T, true> = T(-1) < T(1);

template <class T>
using make_unsigned_t =
    conditional_t<sizeof(T) <= 2, conditional_t<sizeof(T) == 1, uint8_t, uint16_t>,
                  conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

enum float_round_style { round_to_nearest = 1 };
enum float_denorm_style { denorm_absent, denorm_present };

template <class T> class numeric_limits {
    static_assert(is_integral_v<T>, "std::numeric_limits does not know this type");

  public:
    static constexpr bool is_integer = true, is_signed = is_signed_v<T>, has_infinity = false;
    static constexpr int digits = is_same_v<const T, const bool> ? 1 : 8 * sizeof(T) - is_signed;
    __device__ static constexpr T max() { return T(~uint64_t{0} >> (64 - digits)); }
    __device__ static constexpr T min() { return is_signed ? T(~max()) : T(0); }
    __device__ static constexpr T lowest() { return min(); }
};

#define PFO_FLOAT_LIMITS_(T, precision, smallest, largest, spacing)                                \
    template <> class numeric_limits<T> {                                                          \
      public:                                                                                      \
        static constexpr bool is_integer = false, is_signed = true, has_infinity = true;           \
        static constexpr int digits = precision;                                                   \
        __device__ static constexpr T min() { return smallest; }                                   \
        __device__ static constexpr T max() { return largest; }                                    \
        __device__ static constexpr T lowest() { return -largest; }                                \
        __device__ static constexpr T epsilon() { return spacing; }                                \
        __device__ static constexpr T infinity() { return PFO_INFINITY_; }                         \
        __device__ static constexpr T quiet_NaN() { return PFO_NAN_; }                             \
    };
PFO_FLOAT_LIMITS_(float, 24, 0x1p-126f, 0x1.fffffep127f, 0x1p-23f)
PFO_FLOAT_LIMITS_(double, 53, 0x1p-1022, 0x1.fffffffffffffp1023, 0x1p-52)

} // namespace std

#endif
