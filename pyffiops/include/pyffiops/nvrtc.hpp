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

// libcu++ defines some of these too, which NVRTC only warns of.
#define INFINITY PFO_INFINITY_
#define NAN PFO_NAN_
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define FLT_EPSILON 0x1p-23f
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_EPSILON 0x1p-52
#define INT_MIN (-0x7fffffff - 1)
#define INT_MAX 0x7fffffff
#define UINT_MAX 0xffffffffu
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT64_MIN (-0x7fffffffffffffffll - 1)
#define INT64_MAX 0x7fffffffffffffffll
#define UINT64_MAX 0xffffffffffffffffull
#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LN2 0.6931471805599453
#define M_PI 3.141592653589793
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476

// A debug build then reports no line.
#if defined(PFO_DEBUG) && __CUDACC_VER_MAJOR__ < 13
#define __builtin_FILE() ""
#define __builtin_LINE() 0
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
PFO_FLOAT_LIMITS_(float, 24, FLT_MIN, FLT_MAX, FLT_EPSILON)
PFO_FLOAT_LIMITS_(double, 53, DBL_MIN, DBL_MAX, DBL_EPSILON)

} // namespace std

#endif
