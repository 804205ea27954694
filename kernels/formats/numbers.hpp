// Conversions and rounding that give the same bits on every CPU and GPU.
//
// All arithmetic is float32: widen() reads any element, and narrow<T>() writes one.
#pragma once

#include <math.h>
#include <pyffiops.hpp>

#include "compilers.hpp"

// A kernel template's instances for the dtype variable F, after any leading template arguments.
#define QUANT_FLOATS(kernel) kernel<float>, kernel<pfo::float16>, kernel<pfo::bfloat16>
#define QUANT_FLOATS_OF(kernel, ...)                                                               \
    kernel<__VA_ARGS__, float>, kernel<__VA_ARGS__, pfo::float16>,                                 \
        kernel<__VA_ARGS__, pfo::bfloat16>

namespace quant {

using pfo::Array;
using pfo::bfloat16;
using pfo::bit_cast;
using pfo::Context;
using pfo::float16;
using e4m3 = pfo::float8_e4m3fn;
using e5m2 = pfo::float8_e5m2;

template <class T> using Optional = std::optional<Array<const T>>;
template <class T> const T *data_or_null(const Optional<T> &array) {
    return array ? array->data() : nullptr;
}

template <class T> constexpr bool is_float8 = std::is_same_v<T, e4m3> || std::is_same_v<T, e5m2>;

// The range of a quantized type.
template <class Q>
constexpr float highest =
    std::is_same_v<Q, e4m3>   ? 448
    : std::is_same_v<Q, e5m2> ? 57344
                              : (1 << (8 * sizeof(Q) - std::is_signed_v<Q>)) - 1;
template <class Q>
constexpr float lowest = is_float8<Q>          ? -highest<Q>
                         : std::is_signed_v<Q> ? -highest<Q> - 1
                                               : 0;

constexpr uint32_t infinity_bits = 0x7f800000;
constexpr uint8_t float8_nan = 0x7f;

template <class T> QUANT_SHARED constexpr T lesser(T a, T b) { return a < b ? a : b; }
template <class T> QUANT_SHARED constexpr T greater(T a, T b) { return a > b ? a : b; }
QUANT_SHARED constexpr int64_t cdiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// |x| as an integer. These order as the magnitudes do, and NaN is the largest.
QUANT_SHARED uint32_t magnitude_bits(float x) { return bit_cast<uint32_t>(x) & 0x7fffffff; }
QUANT_SHARED bool is_finite(float x) { return fabsf(x) < INFINITY; }

// NaN gives `low`.
QUANT_SHARED float clamp(float x, float low, float high) {
#ifdef __CUDA_ARCH__
    return fminf(fmaxf(x, low), high);
#else
    return lesser(greater(x, low), high);
#endif
}

// The larger of `largest` and |x|, or NaN if either is one.
QUANT_SHARED float max_magnitude(float largest, float x) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(largest) : "f"(fabsf(x)));
    return largest;
#else
    return bit_cast<float>(greater(bit_cast<uint32_t>(largest), magnitude_bits(x)));
#endif
}

template <class T> QUANT_SHARED float widen(T x) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<T, float16>) {
        float wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
        return wide;
    } else if constexpr (std::is_same_v<T, e5m2>) {
        return widen(float16::from_bits(x.bits << 8));
    } else if constexpr (std::is_same_v<T, e4m3>) {
        uint16_t size = x.bits & 0x7f, sign = (x.bits & 0x80) << 8;
        return 256 * widen(float16::from_bits(size == float8_nan ? 0x7e00 : sign | size << 7));
    } else
#endif
        return static_cast<float>(x);
}

// Rounds to nearest even. Float8 saturates. An integer type takes whole numbers in its range only.
template <class T> QUANT_SHARED T narrow(float x) {
    if constexpr (std::is_integral_v<T>) {
        // The sum's last place is worth one, so its low bits are the integer.
        return static_cast<T>(bit_cast<uint32_t>(x + 0x1.8p23f));
    } else if constexpr (is_float8<T>) {
        return x != x ? T::from_bits(float8_nan) : T(clamp(x, lowest<T>, highest<T>));
#ifdef __CUDA_ARCH__
    } else if constexpr (std::is_same_v<T, float16>) {
        T result;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
        return result;
#endif
#if __CUDA_ARCH__ >= 800
    } else if constexpr (std::is_same_v<T, bfloat16>) {
        T result;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
        return result;
#endif
    } else {
        return T(x);
    }
}

// The reciprocal of a scale overflows from here down, so both the scale and what it divides are
// first multiplied by a power of two.
constexpr float tiny_scale = 0x1p-128f, tiny_scale_boost = 0x1p64f;

// Divides many values by one. A quotient between 2^-20 and 2^60 is correctly rounded, and any other
// stays on its side of that range, where every quantized type has run out.
class Divisor {
  public:
    Divisor() = default;
#ifdef __CUDA_ARCH__
    // A GPU divides in software. With a correctly rounded reciprocal one correction is enough
    // (Markstein), once a power of two has moved the divisor to where the remainder is exact.
    QUANT_SHARED explicit Divisor(float value) {
        float size = fabsf(value);
        shift_ = copysignf(size < 0x1p-40f ? 0x1p80f : size > 0x1p40f ? 0x1p-80f : 1.0f, value);
        value_ = value * shift_;
        reciprocal_ = 1 / value_;
    }
    QUANT_SHARED float divide(float x) const {
        x *= shift_;
        float estimate = x * reciprocal_;
        float exact = fmaf(-fmaf(estimate, value_, -x), reciprocal_, estimate);
        return fabsf(exact) > 0 ? exact : estimate; // the estimate has the infinities and -0
    }
#else
    QUANT_SHARED explicit Divisor(float value) : value_(value), reciprocal_(), shift_() {}
    QUANT_SHARED float divide(float x) const { return x / value_; }
#endif

  private:
    float value_;
    [[maybe_unused]] float reciprocal_, shift_;
};

} // namespace quant
