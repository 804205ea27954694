// Tells the standard library the ranges and spacing of the narrow floats. Include <pyffiops.hpp>.
//
// Left to itself it gives zero for every limit, and answers questions about spacing for a float.
#ifndef PYFFIOPS_LIMITS_HPP
#define PYFFIOPS_LIMITS_HPP

#ifndef __CUDACC_RTC__
#include <limits>
#endif

#include "floats.hpp"

#ifdef __CUDACC__
#if __has_include(<cuda/std/version>)
#include <cuda/std/version>
#endif
#endif

namespace pfo {
inline namespace v1 {
namespace detail {

// Names are in parentheses where <windows.h> has a macro.
template <class T, class Format> class Limits {
    enum : int { mantissa = Format::mantissa, bias = Format::bias, has_subnormals = mantissa > 0 };

    PFO_HOST_DEVICE static constexpr T from(uint32_t bits) {
        return T::from_bits(static_cast<typename Format::Storage>(bits));
    }
    PFO_HOST_DEVICE static constexpr T power_of_two(int exponent) {
        int field = exponent + bias;
        return from(field < has_subnormals ? 1u << (mantissa - 1 + field)
                                           : uint32_t(field) << mantissa);
    }

  public:
    static constexpr bool is_specialized = true, is_bounded = true, is_signed = Format::sign != 0;
    static constexpr bool is_integer = false, is_exact = false, is_modulo = false;
    static constexpr bool has_infinity = uint32_t{Format::overflow} != Format::nan;
    static constexpr bool has_quiet_NaN = true, has_signaling_NaN = has_infinity;
    static constexpr bool is_iec559 = mantissa == 10, traps = false, tinyness_before = false;

    static constexpr int radix = 2, digits = mantissa + 1;
    static constexpr int min_exponent = has_subnormals - bias + 1;
    static constexpr int max_exponent = int(Format::largest >> mantissa) - bias + 1;
    // log10(2) is 0.301.
    static constexpr int digits10 = mantissa * 301 / 1000, max_digits10 = digits * 301 / 1000 + 2;
    static constexpr int min_exponent10 = (min_exponent - 1) * 301 / 1000;
    static constexpr int max_exponent10 = max_exponent * 301 / 1000;

    static constexpr std::float_round_style round_style = std::round_to_nearest;
#if __cplusplus <= 202002L && (!defined(_MSVC_LANG) || _MSVC_LANG <= 202002L)
    static constexpr std::float_denorm_style has_denorm =
        mantissa > 0 ? std::denorm_present : std::denorm_absent;
    static constexpr bool has_denorm_loss = false;
#endif

    PFO_HOST_DEVICE static constexpr T(min)() noexcept { return power_of_two(min_exponent - 1); }
    PFO_HOST_DEVICE static constexpr T(max)() noexcept { return from(Format::largest); }
    PFO_HOST_DEVICE static constexpr T lowest() noexcept {
        return from(is_signed ? Format::sign | Format::largest : 0);
    }
    PFO_HOST_DEVICE static constexpr T denorm_min() noexcept { return from(has_subnormals); }
    PFO_HOST_DEVICE static constexpr T epsilon() noexcept { return power_of_two(-mantissa); }
    PFO_HOST_DEVICE static constexpr T round_error() noexcept { return power_of_two(-1); }

    // In a format that has none it is NaN, as a float's infinity converts.
    PFO_HOST_DEVICE static constexpr T infinity() noexcept { return from(Format::overflow); }
    PFO_HOST_DEVICE static constexpr T quiet_NaN() noexcept { return from(Format::nan); }
    PFO_HOST_DEVICE static constexpr T signaling_NaN() noexcept {
        return from(Format::overflow + has_infinity);
    }
};

} // namespace detail

// Without <math.h>, the only other `abs` takes an int.
template <PfoDType Code, class Format> PFO_HOST_DEVICE float abs(Narrow<Code, Format> x) {
    return bit_cast<float>(bit_cast<uint32_t>(float(x)) & 0x7fffffffu);
}

template <PfoDType Code, class Format> PFO_HOST_DEVICE bool(isnormal)(Narrow<Code, Format> x) {
    using Limits = detail::Limits<Narrow<Code, Format>, Format>;
    return abs(x) >= float((Limits::min)()) && abs(x) <= float((Limits::max)());
}

// Its results need <math.h>, which is slow to compile. Use isnormal, isinf and isnan.
template <PfoDType Code, class Format> int(fpclassify)(Narrow<Code, Format>) = delete;

template <PfoDType Code, class Format, class Target>
PFO_HOST_DEVICE Narrow<Code, Format> nextafter(Narrow<Code, Format> x, Target target) {
    using Storage = typename Format::Storage;
    using T = Narrow<Code, Format>;
    using Wide = std::conditional_t<detail::is_wide<Target>, Target, double>;
    Wide from = float(x), to = static_cast<Wide>(target);
    if (from == to) return T(to);
    if (!(from < to || from > to)) return T::from_bits(Format::nan);
    if (from == 0) return T::from_bits(static_cast<Storage>(to < 0 ? Format::sign + 1 : 1));
    bool grows = (from < to) == (from > 0);
    uint32_t size = x.bits & ~uint32_t{Format::sign};
    if (grows && size == Format::largest) return T(from * 4); // infinity, or else NaN
    if (!grows && size == 1 && Format::sign != 0) return T(from * 0);
    return T::from_bits(static_cast<Storage>(grows ? x.bits + 1 : x.bits - 1));
}

template <PfoDType Code, class Format, class Target>
PFO_HOST_DEVICE Narrow<Code, Format> nexttoward(Narrow<Code, Format> x, Target target) {
    return nextafter(x, target);
}

} // namespace v1
} // namespace pfo

#ifdef __GLIBCXX__
#define PFO_LIMITS_KEY_ struct
#else
#define PFO_LIMITS_KEY_ class
#endif

#define PFO_NARROW_LIMITS_(key)                                                                    \
    template <PfoDType Code, class Format>                                                         \
    key numeric_limits<::pfo::Narrow<Code, Format>>                                                \
        : public ::pfo::detail::Limits<::pfo::Narrow<Code, Format>, Format>{};

namespace std {
PFO_NARROW_LIMITS_(PFO_LIMITS_KEY_)

using pfo::fpclassify;
using pfo::isnormal;
using pfo::nextafter;
using pfo::nexttoward;

// CUDA leaves these at zero. Defining them would clash with programs that do so themselves, so they
// are only declared, and using one does not compile. Use cuda::std::numeric_limits.
#ifndef __HIPCC__
template <> PFO_LIMITS_KEY_ numeric_limits<__half>;
template <> PFO_LIMITS_KEY_ numeric_limits<__nv_bfloat16>;
template <> PFO_LIMITS_KEY_ numeric_limits<__nv_fp8_e4m3>;
template <> PFO_LIMITS_KEY_ numeric_limits<__nv_fp8_e5m2>;
#endif
} // namespace std

// CUB and Thrust ask this one. Including <cuda/std/limits> would make a small build 60% slower.
#define PFO_CUDA_LIMITS_                                                                           \
    template <class> class numeric_limits;                                                         \
    PFO_NARROW_LIMITS_(class)
// clang-format off
#if defined(_CCCL_BEGIN_NAMESPACE_CUDA_STD)
_CCCL_BEGIN_NAMESPACE_CUDA_STD PFO_CUDA_LIMITS_ _CCCL_END_NAMESPACE_CUDA_STD
#elif defined(_LIBCUDACXX_BEGIN_NAMESPACE_STD)
_LIBCUDACXX_BEGIN_NAMESPACE_STD PFO_CUDA_LIMITS_ _LIBCUDACXX_END_NAMESPACE_STD
#endif
// clang-format on

#endif
