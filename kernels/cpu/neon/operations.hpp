// What products/operations.hpp lists, for NEON and the sets that improve on it. Each of them adds
// its own add_byte_products. A vector is one group.
#pragma once

#include "kernels.hpp"

#define QUANT_VECTOR QUANT_FLATTEN
#define QUANT_VECTOR_INLINE QUANT_INLINE
#define OPERATION QUANT_INLINE

namespace quant::cpu {
namespace {

using neon::Eight;

constexpr int lanes = 4;
// How many sums the kernels keep in registers.
constexpr int weight_sums = 16, code_sums = 8, gradient_vectors = 4, gradient_rows = 4;

using Vector = float32x4_t;

OPERATION uint8x16_t bytes_in(Vector x) { return vreinterpretq_u8_f32(x); }
OPERATION int32x4_t words_in(Vector x) { return vreinterpretq_s32_f32(x); }
OPERATION Vector of_bytes(uint8x16_t x) { return vreinterpretq_f32_u8(x); }
OPERATION Vector of_words(int32x4_t x) { return vreinterpretq_f32_s32(x); }
OPERATION uint8x16_t all8(int value) { return neon::all8(value).low; }

OPERATION Vector broadcast(const float &x) { return vdupq_n_f32(x); }
OPERATION Vector load(const float *at) { return vld1q_f32(at); }
OPERATION void store(float *at, Vector x) { vst1q_f32(at, x); }
OPERATION Vector add(Vector a, Vector b) { return vaddq_f32(a, b); }
OPERATION Vector multiply(Vector a, Vector b) { return vmulq_f32(a, b); }
OPERATION Vector multiply_add(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }
OPERATION Vector integers_to_floats(Vector x) { return vcvtq_f32_s32(words_in(x)); }
OPERATION float sum_of(Vector x) { return vaddvq_f32(x); }

OPERATION Eight multiply_eight(Eight a, const float *b) { return a * neon::load8(b); }
OPERATION Eight negate_eight(Eight x) { return {vnegq_f32(x.low), vnegq_f32(x.high)}; }
OPERATION Eight subtract_products(Eight from, Eight a, const float *b) {
    return {vfmsq_f32(from.low, a.low, load(b)), vfmsq_f32(from.high, a.high, load(b + 4))};
}
OPERATION Vector pad_eight(Eight x) { return add(x.low, x.high); }

OPERATION Vector spread(Eight values, int first) {
    Vector x = first < 4 ? values.low : values.high;
    return first % 4 == 0   ? vdupq_laneq_f32(x, 0)
           : first % 4 == 1 ? vdupq_laneq_f32(x, 1)
           : first % 4 == 2 ? vdupq_laneq_f32(x, 2)
                            : vdupq_laneq_f32(x, 3);
}

OPERATION Eight scale_bytes(uint64_t bytes, const uint8_t *unit) {
    return neon::widen_signed(vmovl_s8(vcreate_s8(bytes))) * neon::read_halves(unit);
}

OPERATION Eight block_scales(const float *scales, int64_t first, int shift) {
    static constexpr int32_t starts[] = {0, 32, 64, 96, 128, 160, 192, 224};
    neon::Words elements = add32(neon::all32(static_cast<int>(first & ((1 << shift) - 1))),
                                 {vld1q_s32(starts), vld1q_s32(starts + 4)});
    return pick(neon::load8(scales + (first >> shift)), shift_right32(elements, shift));
}

OPERATION Eight last_block_scales(const float *scales, int64_t first, int64_t end, int shift) {
    float values[8] = {};
    for (int g = 0; g < 8 && first < end; ++g, first += 32) values[g] = scales[first >> shift];
    return neon::load8(values);
}

template <int, int At> OPERATION Vector load_blocks(const uint8_t *bytes) {
    return of_bytes(vld1q_u8(bytes + At));
}
template <int, int At> OPERATION Vector load_halves(const uint8_t *bytes) {
    return neon::read_halves(bytes + At).low;
}
template <int> OPERATION Vector load_repeated(const uint8_t *bytes) {
    return of_bytes(vld1q_u8(bytes));
}
OPERATION Vector load_doubled(const uint8_t *bytes, int half) {
    return of_bytes(vld1q_u8(bytes + 16 * half));
}

OPERATION Vector half_powers(Vector bytes) {
    int32x4_t exponents = vshlq_n_s32(vdupq_laneq_s32(words_in(bytes), 0), 23);
    exponents = vmaxq_s32(vandq_s32(exponents, vdupq_n_s32(infinity_bits)), vdupq_n_s32(1 << 22));
    return multiply(of_words(exponents), broadcast(0.5f));
}

OPERATION Vector first_groups(Vector x, int count) { return count ? x : broadcast(0); }
OPERATION Vector shift_groups(Vector x, const int (&by)[1]) {
    return of_bytes(neon::shifted(bytes_in(x), -by[0]));
}
OPERATION Vector high_nibbles(Vector x) { return of_bytes(vshrq_n_u8(bytes_in(x), 4)); }
OPERATION Vector keep_bits(Vector x, int mask) {
    return of_bytes(vandq_u8(bytes_in(x), all8(mask)));
}
OPERATION Vector flip_bits(Vector x, int mask) {
    return of_bytes(veorq_u8(bytes_in(x), all8(mask)));
}
OPERATION Vector join_bits(Vector nibbles, Vector tops, int mask) {
    return of_bytes(vbslq_u8(all8(15), bytes_in(nibbles), bytes_in(keep_bits(tops, mask))));
}
OPERATION Vector look_up_bytes(const uint8_t (&table)[16], Vector x) {
    return of_bytes(vqtbl1q_u8(vld1q_u8(table), bytes_in(x)));
}
OPERATION Vector bits_to_bytes(Vector x, int first) {
    return of_bytes(neon::spread_16_bits(bytes_in(x), first));
}

// Moves each byte to the top of its word, and converts it as fixed point.
template <int Top, int Zero> OPERATION void code_values(Vector codes, Vector (&out)[4]) {
    static constexpr uint8_t none = 255, tops[16] = {none, none, none, 0, none, none, none, 4,
                                                     none, none, none, 8, none, none, none, 12};
    uint8x16_t centred = vsubq_u8(bytes_in(Top == 15 ? keep_bits(codes, 15) : codes), all8(Zero));
    QUANT_UNROLL_ALL for (int j = 0; j < 4; ++j) {
        uint8x16_t raised = vqtbl1q_u8(centred, vorrq_u8(vld1q_u8(tops), all8(j)));
        out[j] = vcvtq_n_f32_s32(vreinterpretq_s32_u8(raised), 24);
    }
}

OPERATION void nf4_values(Vector codes, Vector (&out)[4]) {
    static constexpr uint8_t transposed[16] = {0, 4, 8,  12, 1, 5, 9,  13,
                                               2, 6, 10, 14, 3, 7, 11, 15};
    Eight first, second;
    neon::look_up_values(vqtbl1q_u8(bytes_in(keep_bits(codes, 15)), vld1q_u8(transposed)), first,
                         second);
    out[0] = first.low, out[1] = first.high, out[2] = second.low, out[3] = second.high;
}

OPERATION void fp8_values(const uint8_t *bytes, Vector (&out)[4]) {
    Eight first = neon::small_fp8_values(bytes), second = neon::small_fp8_values(bytes + 8);
    out[0] = first.low, out[1] = first.high, out[2] = second.low, out[3] = second.high;
}

// Products of bytes are signed on both sides, so whole bytes count from their middle.
constexpr int byte_bias(int top) { return top > 127 ? 128 : 0; }

OPERATION int8x16_t signed_bytes(Vector x) { return vreinterpretq_s8_f32(x); }
template <int Top> OPERATION int8x16_t signed_codes(Vector codes) {
    return signed_bytes(byte_bias(Top) ? flip_bits(codes, 0x80) : codes);
}

} // namespace
} // namespace quant::cpu
