// Narrow floating-point elements for host and device code. Include <pyffiops.hpp>.
//
// Each converts to and from float as ml_dtypes does: to nearest, ties to even, and overflow to
// infinity, or to NaN in a format without one. Doubles and integers are rounded once too.
// Arithmetic happens in float. `bits` is the encoding. limits.hpp has their std::numeric_limits.
#ifndef PYFFIOPS_FLOATS_HPP
#define PYFFIOPS_FLOATS_HPP

#ifndef __CUDACC_RTC__
#include <type_traits>
#endif

#include "abi.h"

// Marks a function that both host code and GPU code may call.
#if defined(__CUDACC__)
#define PFO_HOST_DEVICE __host__ __device__
#elif defined(__HIPCC__)
#define PFO_HOST_DEVICE __attribute__((host, device))
#else
#define PFO_HOST_DEVICE
#endif

#if defined(_MSC_VER) && !defined(__clang__)
#include <string.h>
#define PFO_MEMCPY_ memcpy
#elif defined(__CUDACC_RTC__)
#define PFO_MEMCPY_ memcpy
#else
#define PFO_MEMCPY_ __builtin_memcpy
#endif

#ifndef __HIPCC__
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
#endif

namespace pfo {
inline namespace v1 {

template <class To, class From> PFO_HOST_DEVICE inline To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
    To to;
    PFO_MEMCPY_(static_cast<void *>(&to), &from, sizeof to);
    return to;
}

namespace detail {

enum class Specials {
    ieee,    // the top exponent holds infinities and NaNs
    finite,  // no infinity; all ones is NaN
    one_zero // no infinity and no -0, whose encoding is NaN
};

template <class Bits, int Mantissa, int Bias, Specials Kind> struct Format {
    using Storage = Bits;
    enum : int { mantissa = Mantissa, bias = Bias };
    enum : uint32_t {
        width = 8 * sizeof(Bits),
        sign = 1u << (width - 1),
        dropped = 23 - Mantissa,
        rebias = (127u - Bias) << 23,
        infinity = sign - (1u << Mantissa),
        largest = Kind == Specials::ieee ? infinity - 1 : sign - (Kind == Specials::finite ? 2 : 1),
        nan = Kind == Specials::ieee ? infinity | 1u << (Mantissa - 1)
        : Kind == Specials::finite   ? sign - 1
                                     : sign,
        overflow = Kind == Specials::ieee ? infinity : nan,
        // A float whose last place is this format's smallest subnormal: adding it rounds there.
        subnormal_magic = rebias + ((dropped + 1) << 23),
    };

    PFO_HOST_DEVICE static Bits encode(float value) {
        uint32_t all = bit_cast<uint32_t>(value), size = all & 0x7fffffffu, code;
#ifdef __CUDA_ARCH__
        if constexpr (Mantissa == 10) { // the GPU's own instruction, but our NaN
            uint16_t half;
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
            return size > 0x7f800000u ? static_cast<Bits>(nan | (all >> 16 & sign)) : half;
        }
#endif
        if (size > 0x7f800000u) {
            code = nan;
        } else if (size < rebias + (1u << 23)) {
            float sum = bit_cast<float>(size) + bit_cast<float>(uint32_t{subnormal_magic});
            code = bit_cast<uint32_t>(sum) - subnormal_magic;
        } else {
            code = (size - rebias + (1u << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
            if (code > largest) code = overflow;
        }
        if (Kind == Specials::one_zero && code == 0) return 0;
        return static_cast<Bits>(code | (all >> (32 - width) & sign));
    }

    PFO_HOST_DEVICE static float decode(Bits bits) {
        uint32_t code = bits & (sign - 1), size;
#ifdef __CUDA_ARCH__
        if constexpr (Mantissa == 10) {
            float value;
            asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
            return code > infinity ? bit_cast<float>(0x7fc00000u | (bits & sign) << 16) : value;
        }
#endif
        if (Kind == Specials::one_zero ? bits == nan : code > largest) {
            size = Kind == Specials::ieee && code == infinity ? 0x7f800000u : 0x7fc00000u;
        } else if (code >> Mantissa == 0) {
            float magic = bit_cast<float>(uint32_t{subnormal_magic});
            size = bit_cast<uint32_t>(bit_cast<float>(subnormal_magic + code) - magic);
        } else {
            size = (code << dropped) + rebias;
        }
        return bit_cast<float>(size | (bits & sign) << (32 - width));
    }
};

struct Bfloat16Format : Format<uint16_t, 7, 127, Specials::ieee> {
    PFO_HOST_DEVICE static uint16_t encode(float value) {
        uint32_t all = bit_cast<uint32_t>(value);
        if ((all & 0x7fffffffu) > 0x7f800000u)
            return static_cast<uint16_t>((all >> 16 & 0x8000u) | 0x7fc0u);
        return static_cast<uint16_t>((all + 0x7fffu + (all >> 16 & 1)) >> 16);
    }
    PFO_HOST_DEVICE static float decode(uint16_t bits) {
        return bit_cast<float>(uint32_t{bits} << 16);
    }
};

// Powers of two alone, from 2^-127. Zero and negative numbers become NaN, and ties round up.
struct E8M0Format {
    using Storage = uint8_t;
    enum : int { mantissa = 0, bias = 127 };
    enum : uint32_t { sign = 0, largest = 0xfe, nan = 0xff, overflow = nan };

    PFO_HOST_DEVICE static uint8_t encode(float value) {
        uint32_t all = bit_cast<uint32_t>(value);
        if (all == 0 || all >= 0x7f400000u) return 0xff;
        return all < 0x600000u ? 0 : static_cast<uint8_t>((all + 0x400000u) >> 23);
    }
    PFO_HOST_DEVICE static float decode(uint8_t bits) {
        return bit_cast<float>(bits == 0xff ? 0x7fc00000u
                               : bits == 0  ? 0x400000u
                                            : uint32_t{bits} << 23);
    }
};

// The numbers that a float does not always hold.
template <class T>
constexpr bool is_wide = std::is_same_v<T, double> || std::is_same_v<T, long double>;
template <class T> constexpr bool is_long = std::is_integral_v<T> && sizeof(T) > 2;
template <class T> using IfWide = std::enable_if_t<is_wide<T>, int>;
template <class T> using IfLong = std::enable_if_t<is_long<T>, int>;

// A value between two floats becomes the one whose last bit is set. That is never a tie in a
// narrower format, so rounding it again gives what rounding the value would.
template <class T, IfWide<T> = 0> PFO_HOST_DEVICE inline float round_to_odd(T value) {
    float rounded = static_cast<float>(value);
    T back = rounded;
    uint32_t is_beyond = value < 0 ? back < value : back > value;
    return bit_cast<float>((bit_cast<uint32_t>(rounded) - is_beyond) |
                           (back < value || back > value));
}

template <class T, IfLong<T> = 0> PFO_HOST_DEVICE inline float round_to_odd(T value) {
    bool is_negative = value < 1 && value != 0;
    auto size = static_cast<std::make_unsigned_t<T>>(value);
    if (is_negative) size = ~size + 1;
    float scale = is_negative ? -1.0f : 1.0f;
    for (; size >> 24; scale *= 256) size = size >> 8 | ((size & 0xff) != 0);
    return static_cast<float>(size) * scale;
}

} // namespace detail

template <PfoDType Code, class Format> struct Narrow {
    typename Format::Storage bits;

    Narrow() = default;
    PFO_HOST_DEVICE Narrow(float value) : bits(Format::encode(value)) {}
    template <class T, std::enable_if_t<detail::is_wide<T> || detail::is_long<T>, int> = 0>
    PFO_HOST_DEVICE Narrow(T value) : bits(Format::encode(detail::round_to_odd(value))) {}
    PFO_HOST_DEVICE operator float() const { return Format::decode(bits); }

    PFO_HOST_DEVICE static constexpr Narrow from_bits(typename Format::Storage bits) {
        return Narrow(bits, nullptr);
    }

    PFO_HOST_DEVICE Narrow &operator+=(float other) { return *this = float(*this) + other; }
    PFO_HOST_DEVICE Narrow &operator-=(float other) { return *this = float(*this) - other; }
    PFO_HOST_DEVICE Narrow &operator*=(float other) { return *this = float(*this) * other; }
    PFO_HOST_DEVICE Narrow &operator/=(float other) { return *this = float(*this) / other; }

    template <class T, detail::IfWide<T> = 0> PFO_HOST_DEVICE Narrow &operator+=(T other) {
        return *this = T{float(*this)} + other;
    }
    template <class T, detail::IfWide<T> = 0> PFO_HOST_DEVICE Narrow &operator-=(T other) {
        return *this = T{float(*this)} - other;
    }
    template <class T, detail::IfWide<T> = 0> PFO_HOST_DEVICE Narrow &operator*=(T other) {
        return *this = T{float(*this)} * other;
    }
    template <class T, detail::IfWide<T> = 0> PFO_HOST_DEVICE Narrow &operator/=(T other) {
        return *this = T{float(*this)} / other;
    }

  private:
    PFO_HOST_DEVICE constexpr Narrow(typename Format::Storage encoding, decltype(nullptr))
        : bits(encoding) {}
};

namespace detail {
template <PfoDType Code, int Mantissa, int Bias, Specials Kind>
using Float8 = Narrow<Code, Format<uint8_t, Mantissa, Bias, Kind>>;
}

using float16 = Narrow<PFO_FLOAT16, detail::Format<uint16_t, 10, 15, detail::Specials::ieee>>;
using bfloat16 = Narrow<PFO_BFLOAT16, detail::Bfloat16Format>;
using float8_e3m4 = detail::Float8<PFO_FLOAT8_E3M4, 4, 3, detail::Specials::ieee>;
using float8_e4m3 = detail::Float8<PFO_FLOAT8_E4M3, 3, 7, detail::Specials::ieee>;
using float8_e4m3b11fnuz =
    detail::Float8<PFO_FLOAT8_E4M3B11FNUZ, 3, 11, detail::Specials::one_zero>;
using float8_e4m3fn = detail::Float8<PFO_FLOAT8_E4M3FN, 3, 7, detail::Specials::finite>;
using float8_e4m3fnuz = detail::Float8<PFO_FLOAT8_E4M3FNUZ, 3, 8, detail::Specials::one_zero>;
using float8_e5m2 = detail::Float8<PFO_FLOAT8_E5M2, 2, 15, detail::Specials::ieee>;
using float8_e5m2fnuz = detail::Float8<PFO_FLOAT8_E5M2FNUZ, 2, 16, detail::Specials::one_zero>;
using float8_e8m0fnu = Narrow<PFO_FLOAT8_E8M0FNU, detail::E8M0Format>;

namespace detail {
template <class T> constexpr bool is_narrow = false;
template <PfoDType Code, class Format> constexpr bool is_narrow<Narrow<Code, Format>> = true;
#ifndef __HIPCC__
template <> inline constexpr bool is_narrow<__half> = true;
template <> inline constexpr bool is_narrow<__nv_bfloat16> = true;
template <> inline constexpr bool is_narrow<__nv_fp8_e4m3> = true;
template <> inline constexpr bool is_narrow<__nv_fp8_e5m2> = true;
#endif
} // namespace detail

// The type in which to add up elements of type T: float for the narrow floats, and otherwise T.
template <class T>
using Accumulator =
    std::conditional_t<detail::is_narrow<std::remove_const_t<T>>, float, std::remove_const_t<T>>;

} // namespace v1
} // namespace pfo

#endif
