// Floats and words in pairs of NEON registers, as simd/operations.hpp lists them.
//
// To MSVC all registers of one size are one type, so nothing is overloaded on them.
#pragma once

#include "set.hpp"

namespace quant::cpu::neon {

struct Eight {
    float32x4_t low, high;
};
struct Words {
    int32x4_t low, high;
};

struct Floats {
    Eight part[4];
};
struct Integers {
    Words part[4];
};

// Each defines a function from an expression in x, or in a and b, for one register of a pair.
#define QUANT_UNARY(Out, name, In, expression)                                                     \
    QUANT_INLINE Out name(In pair) {                                                               \
        auto of = [](auto x) { return expression; };                                               \
        return {of(pair.low), of(pair.high)};                                                      \
    }
#define QUANT_BINARY(Out, name, In, expression)                                                    \
    QUANT_INLINE Out name(In left, In right) {                                                     \
        auto of = [](auto a, auto b) { return expression; };                                       \
        return {of(left.low, right.low), of(left.high, right.high)};                               \
    }
#define QUANT_OPERATOR(Type, sign, intrinsic)                                                      \
    QUANT_BINARY(Type, operator sign, Type, intrinsic(a, b))                                       \
    QUANT_INLINE Type &operator sign## = (Type & a, Type b) { return a = a sign b; }

QUANT_OPERATOR(Eight, +, vaddq_f32)
QUANT_OPERATOR(Eight, -, vsubq_f32)
QUANT_OPERATOR(Eight, *, vmulq_f32)
QUANT_OPERATOR(Eight, /, vdivq_f32)
QUANT_OPERATOR(Words, &, vandq_s32)
QUANT_OPERATOR(Words, |, vorrq_s32)
QUANT_OPERATOR(Words, ^, veorq_s32)

QUANT_INLINE Eight all(float value) { return {vdupq_n_f32(value), vdupq_n_f32(value)}; }
QUANT_INLINE Words all32(int32_t value) { return {vdupq_n_s32(value), vdupq_n_s32(value)}; }
QUANT_UNARY(Words, bits_of, Eight, vreinterpretq_s32_f32(x))
QUANT_UNARY(Eight, floats_of, Words, vreinterpretq_f32_s32(x))
QUANT_UNARY(Words, magnitude_bits, Eight, vreinterpretq_s32_f32(vabsq_f32(x)))

QUANT_BINARY(Words, add32, Words, vaddq_s32(a, b))
QUANT_BINARY(Words, sub32, Words, vsubq_s32(a, b))
QUANT_BINARY(Words, min32, Words, vminq_s32(a, b))
QUANT_BINARY(Words, max32, Words, vmaxq_s32(a, b))
QUANT_BINARY(Words, equal32, Words, vreinterpretq_s32_u32(vceqq_s32(a, b)))
QUANT_BINARY(Words, greater32, Words, vreinterpretq_s32_u32(vcgtq_s32(a, b)))
QUANT_BINARY(Words, and_not, Words, vbicq_s32(a, b))
QUANT_BINARY(Words, shift32, Words, vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(a), b)))
QUANT_UNARY(Words, signs_of, Words, vshrq_n_s32(x, 31))
QUANT_INLINE Words shift_right32(Words x, int by) { return shift32(x, all32(-by)); }
QUANT_INLINE Words select(Words mask, Words a, Words b) { return (a & mask) | and_not(b, mask); }
QUANT_INLINE Words max_of_lanes(Words x) { return all32(vmaxvq_s32(vmaxq_s32(x.low, x.high))); }
QUANT_INLINE int equal_lanes(Words a, Words b) {
    static constexpr int32_t bits[] = {1, 2, 4, 8, 16, 32, 64, 128};
    Words set = equal32(a, b) & Words{vld1q_s32(bits), vld1q_s32(bits + 4)};
    return vaddvq_s32(vorrq_s32(set.low, set.high));
}

QUANT_BINARY(Words, is_equal, Eight, vreinterpretq_s32_u32(vceqq_f32(a, b)))
QUANT_BINARY(Words, is_above, Eight, vreinterpretq_s32_u32(vcgtq_f32(a, b)))
QUANT_UNARY(Words, is_nan, Eight, vreinterpretq_s32_u32(vmvnq_u32(vceqq_f32(x, x))))
QUANT_INLINE Eight if_equal(Eight a, Eight b, Eight x) {
    return floats_of(bits_of(x) & is_equal(a, b));
}
QUANT_INLINE Eight unless_nan(Eight x) { return if_equal(x, x, x); }
QUANT_INLINE Eight reciprocals_or_zero(Eight x) {
    return floats_of(and_not(bits_of(all(1) / x), is_equal(x, all(0))));
}
QUANT_INLINE bool all_finite(Eight x) {
    return vgetq_lane_s32(max_of_lanes(magnitude_bits(x)).low, 0) < int32_t{infinity_bits};
}

QUANT_UNARY(Eight, rne, Eight, vrndnq_f32(x))
QUANT_UNARY(Words, truncated, Eight, vcvtq_s32_f32(x))
QUANT_UNARY(Words, rounded_up, Eight, vcvtpq_s32_f32(x))
QUANT_UNARY(Words, nearest, Eight, vcvtnq_s32_f32(x))
QUANT_UNARY(Words, nearest_away, Eight, vcvtaq_s32_f32(x))
QUANT_UNARY(Eight, to_floats, Words, vcvtq_f32_s32(x))

// These pass over a quiet NaN, which is the only kind that arithmetic gives.
QUANT_BINARY(Eight, at_least, Eight, vmaxnmq_f32(a, b))
QUANT_BINARY(Eight, at_most, Eight, vminnmq_f32(a, b))
QUANT_INLINE Eight clamp(Eight x, float low, float high) {
    return at_most(at_least(x, all(low)), all(high));
}

QUANT_INLINE Eight pick(Eight x, Words places) {
    uint8x16x2_t table = {{vreinterpretq_u8_f32(x.low), vreinterpretq_u8_f32(x.high)}};
    auto of = [&](int32x4_t place) {
        int32x4_t bytes = vmlaq_n_s32(vdupq_n_s32(0x03020100), place, 0x04040404);
        return vreinterpretq_f32_u8(vqtbl2q_u8(table, vreinterpretq_u8_s32(bytes)));
    };
    return {of(places.low), of(places.high)};
}

QUANT_INLINE Eight widen_halves(uint16x8_t bits) {
    float16x8_t halves = vreinterpretq_f16_u16(bits);
    return {vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)};
}
QUANT_INLINE Eight widen_signed(int16x8_t x) {
    return to_floats({vmovl_s16(vget_low_s16(x)), vmovl_high_s16(x)});
}
QUANT_INLINE Eight widen_unsigned(uint16x8_t x) {
    return {vcvtq_f32_u32(vmovl_u16(vget_low_u16(x))), vcvtq_f32_u32(vmovl_high_u16(x))};
}

// float8_e4m3fn as a float16 that is 256 times too small. Its exponent's top bit is set for NaN
// alone, whose other bits carry into it.
QUANT_INLINE Eight small_fp8_values(const uint8_t *bytes) {
    int16x8_t half = vshll_n_s8(vreinterpret_s8_u8(vld1_u8(bytes)), 7);
    int16x8_t carried = vaddq_s16(vandq_s16(half, vdupq_n_s16(0x3f80)), vdupq_n_s16(0x80));
    return widen_halves(vreinterpretq_u16_s16(vbslq_s16(vdupq_n_u16(0x4000), carried, half)));
}

template <class T> QUANT_INLINE Eight load8(const T *at) {
    const uint8_t *bytes = reinterpret_cast<const uint8_t *>(at);
    if constexpr (std::is_same_v<T, float>) {
        return {vld1q_f32(at), vld1q_f32(at + 4)};
    } else if constexpr (std::is_same_v<T, int32_t>) {
        return to_floats({vld1q_s32(at), vld1q_s32(at + 4)});
    } else if constexpr (std::is_same_v<T, int16_t>) {
        return widen_signed(vld1q_s16(at));
    } else if constexpr (std::is_same_v<T, uint16_t>) {
        return widen_unsigned(vld1q_u16(at));
    } else if constexpr (std::is_same_v<T, int8_t>) {
        return widen_signed(vmovl_s8(vld1_s8(at)));
    } else if constexpr (std::is_same_v<T, uint8_t>) {
        return widen_unsigned(vmovl_u8(vld1_u8(at)));
    } else if constexpr (std::is_same_v<T, float16>) {
        return widen_halves(vreinterpretq_u16_u8(vld1q_u8(bytes)));
    } else if constexpr (std::is_same_v<T, bfloat16>) {
        int16x8_t tops = vreinterpretq_s16_u8(vld1q_u8(bytes));
        return floats_of({vshll_n_s16(vget_low_s16(tops), 16), vshll_high_n_s16(tops, 16)});
    } else if constexpr (std::is_same_v<T, e5m2>) {
        return widen_halves(vshll_n_u8(vld1_u8(bytes), 8));
    } else {
        static_assert(std::is_same_v<T, e4m3>);
        return small_fp8_values(bytes) * all(256);
    }
}

QUANT_INLINE void store8(float *at, Eight x) { vst1q_f32(at, x.low), vst1q_f32(at + 4, x.high); }
QUANT_INLINE void store8(float16 *at, Eight x) {
    float16x8_t halves = vcvt_high_f16_f32(vcvt_f16_f32(x.low), x.high);
    vst1q_u8(reinterpret_cast<uint8_t *>(at), vreinterpretq_u8_f16(halves));
}

QUANT_INLINE int16x8_t to_shorts(Words x) { return vqmovn_high_s32(vqmovn_s32(x.low), x.high); }

template <bool Signed> QUANT_INLINE void store_shorts(void *at, Words a, Words b) {
    auto of = [](Words x) {
        if (Signed) return vreinterpretq_u8_s16(to_shorts(x));
        return vreinterpretq_u8_u16(vqmovun_high_s32(vqmovun_s32(x.low), x.high));
    };
    vst1q_u8(static_cast<uint8_t *>(at), of(a)), vst1q_u8(static_cast<uint8_t *>(at) + 16, of(b));
}

QUANT_INLINE float lane(Eight x, int i) {
    float values[8];
    store8(values, x);
    return values[i];
}
QUANT_INLINE void set_lane(Eight &x, int i, float value) {
    float values[8];
    store8(values, x);
    values[i] = value, x = load8(values);
}

// `of` combines lane with lane, and `pairs` neighbours.
struct SignedMax {
    QUANT_INLINE static Words of(Words a, Words b) { return max32(a, b); }
    QUANT_INLINE static int32x4_t pairs(int32x4_t a, int32x4_t b) { return vpmaxq_s32(a, b); }
};
struct SignedMin {
    QUANT_INLINE static Words of(Words a, Words b) { return min32(a, b); }
    QUANT_INLINE static int32x4_t pairs(int32x4_t a, int32x4_t b) { return vpminq_s32(a, b); }
};
struct UnsignedMax {
#define QUANT_UNSIGNED(intrinsic)                                                                  \
    vreinterpretq_s32_u32(intrinsic(vreinterpretq_u32_s32(a), vreinterpretq_u32_s32(b)))
    static QUANT_BINARY(Words, of, Words, QUANT_UNSIGNED(vmaxq_u32));
    QUANT_INLINE static int32x4_t pairs(int32x4_t a, int32x4_t b) {
        return QUANT_UNSIGNED(vpmaxq_u32);
    }
#undef QUANT_UNSIGNED
};

template <class Op> QUANT_INLINE Words reduce_each(const Words (&rows)[8]) {
    auto one = [&](int i) { return Op::pairs(rows[i].low, rows[i].high); };
    auto two = [&](int i) { return Op::pairs(one(i), one(i + 1)); };
    return {Op::pairs(two(0), two(2)), Op::pairs(two(4), two(6))};
}

} // namespace quant::cpu::neon
