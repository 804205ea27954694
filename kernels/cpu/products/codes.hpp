// Unpacks each format's codes and scales in registers, for vectors of any width.
//
// Each 16 bytes of a vector hold one half of a group, with a code in each byte.
#pragma once

#include "fp8.hpp"
#include "kernels.hpp"

namespace quant::cpu {
namespace {

constexpr Coding coding_of(Q8_0) { return {255, 128, 1, false}; }
constexpr Coding coding_of(Mxfp4) { return {24, 12, 1, false}; }
constexpr Coding coding_of(Q6_K) { return {63, 32, 2, false, true}; }
constexpr Coding coding_of(Nf4) { return {15, 0, 1, false}; } // of a place in the code book
template <int Bits> constexpr Coding coding_of(GroupedFormat<Bits>) {
    return {(1 << Bits) - 1, 0, 1, true, true};
}
template <int Bits, bool HasMinimum> constexpr Coding coding_of(NibbleFormat<Bits, HasMinimum> f) {
    return {f.top, f.zero, 1, HasMinimum};
}

// Each unpack gives a half of the groups from `first`. Four-bit codes keep stray bits above them,
// since a look-up may not need them cleared.

template <int Stride, int At>
QUANT_VECTOR_INLINE Vector read_nibbles(const uint8_t *blocks, bool high) {
    Vector bytes = load_blocks<Stride, At>(blocks);
    return high ? high_nibbles(bytes) : bytes;
}

QUANT_VECTOR_INLINE Vector unpack(Q8_0, const uint8_t *blocks, int, int half) {
    return flip_bits(
        half ? load_blocks<Q8_0::bytes, 18>(blocks) : load_blocks<Q8_0::bytes, 2>(blocks), 0x80);
}

template <int Bits, bool HasMinimum>
QUANT_VECTOR_INLINE Vector unpack(NibbleFormat<Bits, HasMinimum>, const uint8_t *blocks, int,
                                  int half) {
    using Format = NibbleFormat<Bits, HasMinimum>;
    Vector nibbles = read_nibbles<Format::bytes, Format::nibbles_at>(blocks, half);
    if (Bits == 4) return nibbles;
    Vector fifths = load_blocks<Format::bytes, Format::fifth_bits_at>(blocks);
    return join_bits(nibbles, bits_to_bytes(fifths, 2 * half), 0x10);
}

QUANT_VECTOR_INLINE Vector unpack(Mxfp4, const uint8_t *blocks, int, int half) {
    static constexpr uint8_t doubled_plus_12[16] = {12, 13, 14, 15, 16, 18, 20, 24,
                                                    12, 11, 10, 9,  8,  6,  4,  0};
    return look_up_bytes(doubled_plus_12,
                         keep_bits(read_nibbles<Mxfp4::bytes, 1>(blocks, half), 15));
}

template <int Bits>
QUANT_VECTOR_INLINE Vector unpack(GroupedFormat<Bits> format, const uint8_t *block, int first,
                                  int half) {
    int shifts[step_groups];
    for (int g = 0; g < step_groups; ++g) shifts[g] = (first + g) % 2 * 4;
    Vector nibbles =
        shift_groups(load_doubled(block + format.nibbles_at + first / 2 * 32, half), shifts);
    if (Bits == 4) return nibbles;
    for (int g = 0; g < step_groups; ++g) shifts[g] = first + g - 4;
    Vector fifths = load_repeated<16>(block + format.fifth_bits_at + 16 * half);
    return join_bits(nibbles, shift_groups(fifths, shifts), 0x10);
}

// Each 16 weights have a scale of their own, so they can stay in order.
QUANT_VECTOR_INLINE Vector unpack(Q6_K, const uint8_t *block, int first, int half) {
    int run = 2 * first + half * step_groups, shifts[step_groups];
    for (int g = 0; g < step_groups; ++g) shifts[g] = (run + g) % 8 / 2 * 2 - 4;
    Vector nibbles = read_nibbles<16, 0>(block + run / 8 * 64 + run % 4 * 16, run % 8 >= 4);
    Vector tops = load_repeated<32>(block + Q6_K::top_bits_at + run / 8 * 32 + run % 2 * 16);
    return join_bits(nibbles, shift_groups(tops, shifts), 0x30);
}

// Here the halves are the even elements and the odd ones.
QUANT_VECTOR_INLINE Vector unpack(Nf4, const uint8_t *packed, int first, int half) {
    return read_nibbles<Nf4::bytes, 0>(packed + first * Nf4::bytes, !half);
}

// The scales of a span. Each read_scales has a scale_of, and an offset_of if there are offsets.

struct StepScales {
    Vector scales, offsets;

    QUANT_VECTOR_INLINE Vector scale_of(int, int) const { return scales; }
    QUANT_VECTOR_INLINE Vector offset_of(int) const { return offsets; }
    QUANT_VECTOR_INLINE StepScales only(int groups) const {
        return {first_groups(scales, groups), first_groups(offsets, groups)};
    }
    QUANT_VECTOR_INLINE StepScales times(const float *x) const {
        return {multiply(scales, load(x)), offsets};
    }
    QUANT_VECTOR_INLINE Vector offset_products(const float *x) const {
        return multiply(offsets, load(x));
    }
};

template <int Parts> struct BlockScales {
    Eight first, second; // scales and minimums, or sixteen scales

    QUANT_VECTOR_INLINE Vector scale_of(int step, int half) const {
        int at = (step * Parts + half % Parts) * step_groups;
        return spread(at < 8 ? first : second, at % 8);
    }
    QUANT_VECTOR_INLINE Vector offset_of(int step) const {
        return spread(negate_eight(second), step * step_groups);
    }
    QUANT_VECTOR_INLINE BlockScales times(const float *x) const {
        return {multiply_eight(first, x), multiply_eight(second, x + 8)};
    }
    QUANT_VECTOR_INLINE Vector offset_products(const float *x) const {
        if (Parts == 1) return pad_eight(subtract_products(Eight(), second, x));
        return pad_eight(subtract_products(subtract_products(Eight(), first, x), second, x + 8));
    }
};

template <class Format> QUANT_VECTOR_INLINE StepScales read_scales(Format, const uint8_t *blocks) {
    return {load_halves<Format::bytes, 0>(blocks), load_halves<Format::bytes, 2>(blocks)};
}

QUANT_VECTOR_INLINE StepScales read_scales(Mxfp4, const uint8_t *blocks) {
    Vector exponents = load_blocks<Mxfp4::bytes, 0>(blocks);
    return {half_powers(exponents), exponents};
}

template <int Bits>
QUANT_VECTOR_INLINE BlockScales<1> read_scales(GroupedFormat<Bits>, const uint8_t *block) {
    // As GroupedFormat::multiples, for four scales and four minimums at once.
    uint64_t front;
    uint32_t back;
    memcpy(&front, block + 4, 8), memcpy(&back, block + 12, 4);
    uint64_t first = front & 0x3f3f3f3f3f3f3f3f;
    uint64_t last =
        ((back | uint64_t{back} << 28) & 0x0f0f0f0f0f0f0f0f) | (front >> 2 & 0x3030303030303030);
    return {scale_bytes((first & 0xffffffff) | last << 32, block),
            scale_bytes(first >> 32 | last >> 32 << 32, block + 2)};
}

QUANT_VECTOR_INLINE BlockScales<2> read_scales(Q6_K, const uint8_t *block) {
    uint64_t multiples[2];
    memcpy(multiples, block + Q6_K::scales_at, sizeof multiples);
    return {scale_bytes(multiples[0], block + Q6_K::unit_at),
            scale_bytes(multiples[1], block + Q6_K::unit_at)};
}

// Of the groups from element `first`. Those from `end` on get zeros.
QUANT_VECTOR_INLINE BlockScales<1> read_scales(const Matrix &w, int64_t first, int64_t end) {
    if (first + 256 <= end && first + (8 << w.shift) <= w.N * w.K)
        return {block_scales(w.scales, first, w.shift), Eight()};
    return {last_block_scales(w.scales, first, end, w.shift), Eight()};
}

template <class Format, class Scales> struct PackedSpan : Scales {
    static constexpr Coding coding = coding_of(Format());
    const uint8_t *blocks;

    // Gives weights if `Scaled`, and otherwise codes.
    template <bool Scaled, int Count>
    QUANT_VECTOR_INLINE void read(int step, int half, Vector (&out)[Count]) const {
        Vector codes = unpack(Format(), blocks, step * step_groups, half);
        if constexpr (Count == 1)
            out[0] = coding.top == 15 ? keep_bits(codes, 15) : codes;
        else if constexpr (std::is_same_v<Format, Nf4>)
            nf4_values(codes, out);
        else
            code_values<coding.top, coding.zero>(codes, out);
        if constexpr (Scaled)
            for (Vector &value : out)
                value = coding.has_offset
                            ? multiply_add(value, this->scale_of(step, half), this->offset_of(step))
                            : multiply(value, this->scale_of(step, half));
    }
};

template <class Format> struct PackedSegment {
    static constexpr bool is_nf4 = std::is_same_v<Format, Nf4>;
    static constexpr Coding coding = coding_of(Format());
    static constexpr int span_values = is_nf4 ? 256 : greater(Format::values, step_values);
    static constexpr int span_steps = span_values / step_values, capacity = 4096;
    static constexpr bool mixes_groups = false;
    static constexpr int span_bytes = bytes_of(Format(), span_values);

    static constexpr int element(int vector, int lane) {
        int byte = lane % 4 * 4 + vector % 4, half = vector / 4;
        if (coding.parts == 2) return 16 * (half * step_groups + lane / 4) + byte;
        return lane / 4 * 32 + (is_nf4 ? 2 * byte + half : 16 * half + byte);
    }

    using Buffer = uint8_t[span_bytes];
    static constexpr bool may_end_early = span_values > Format::values;

    const Matrix &w;
    int64_t first, end, bytes_ahead;
    const uint8_t *at, *whole_end, *last_span;

    QUANT_VECTOR_INLINE PackedSegment(const Matrix &w, int64_t n, int64_t k, unsigned count,
                                      int64_t bytes_ahead, Buffer &buffer)
        : w(w), first(n * w.K + k), end(first + count), bytes_ahead(bytes_ahead),
          at(w.bytes + bytes_of(Format(), first)), whole_end(at + count / span_values * span_bytes),
          last_span(whole_end) {
        if (is_nf4)
            prefetch_ahead(w.scales, ((first + panel_features * w.K) >> w.shift) * sizeof(float));
        // A last span runs on into the next row, with scales of zero. At the end of W it is copied.
        if (may_end_early && end + span_values > w.N * w.K)
            last_span =
                copy_padded(whole_end, bytes_of(Format(), count % span_values), buffer, span_bytes);
    }

    QUANT_VECTOR_INLINE auto next() {
        for (int line = 0; line < span_bytes; line += 64)
            prefetch_into_outer(at, line + bytes_ahead);
        const uint8_t *blocks = at;
        at += span_bytes;
        bool is_last = may_end_early && blocks == whole_end;
        if constexpr (is_nf4) {
            first += span_values;
            return PackedSpan<Format, BlockScales<1>>{read_scales(w, first - span_values, end),
                                                      is_last ? last_span : blocks};
        } else {
            using Span = PackedSpan<Format, decltype(read_scales(Format(), at))>;
            if constexpr (may_end_early)
                if (is_last)
                    return Span{
                        read_scales(Format(), last_span).only((end - first) % span_values / 32),
                        last_span};
            return Span{read_scales(Format(), blocks), blocks};
        }
    }
};

template <class Format>
constexpr bool takes_int8 = !std::is_same_v<Format, Nf4> && !std::is_same_v<Format, RaggedNf4> &&
                            !std::is_same_v<Format, Fp8>;

template <class Format>
constexpr const Method &int8_method = method<PackedSegment, Format, int8_word, false, true, true>;

// The methods of an instruction set that has all the operations above.
template <class Format, bool Bfloat16> constexpr Methods packed_methods() {
    Methods methods = {};
    methods.decoded_gradient = &gradient_method<float32_word>;
    if constexpr (Bfloat16) methods.rounded_gradient = &gradient_method<bfloat16_word>;
    if constexpr (std::is_same_v<Format, RaggedNf4>) {
        methods.decoded = decoded_methods<Format>().decoded;
        if constexpr (Bfloat16)
            methods.rounded = &method<DecodedSegment, Format, bfloat16_word, true, false, true>;
    } else if constexpr (std::is_same_v<Format, Fp8>) {
        methods.decoded = &method<Fp8Segment, Format, float32_word, true, false, true>;
        methods.float32_codes = &method<Fp8Segment, Format, float32_word, false, true, false>;
        if constexpr (Bfloat16)
            methods.rounded = &method<Fp8Segment, Format, bfloat16_word, true, false, true>;
    } else {
        // An offset that was applied to the sums could cancel most of them.
        constexpr bool has_offset = coding_of(Format()).has_offset,
                       is_nf4 = std::is_same_v<Format, Nf4>;
        methods.decoded = &method<PackedSegment, Format, float32_word, true, has_offset, true>;
        if constexpr (!has_offset)
            methods.float32_codes =
                &method<PackedSegment, Format, float32_word, false, true, false>;
        if constexpr (takes_int8<Format>) methods.int8_codes = &int8_method<Format>;
        // With one scale to a group, exact codes cost so little more that they serve every batch.
        if constexpr (Bfloat16 && (has_offset || is_nf4 || coding_of(Format()).parts > 1))
            methods.rounded = &method<PackedSegment, Format, bfloat16_word, true, false, true>;
        if constexpr (Bfloat16 && !has_offset)
            (is_nf4 ? methods.rounded_codes : methods.bfloat16_codes) =
                &method<PackedSegment, Format, bfloat16_word, false, true, true>;
    }
    return methods;
}

} // namespace
} // namespace quant::cpu
