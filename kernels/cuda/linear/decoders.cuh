// How each format's stored bytes become the tensor cores' operands, a quad at a time.
#pragma once

#include "../../formats/fp8.hpp"
#include "mma.cuh"
#include "nf4_table.cuh"
#include "parts.cuh"
#include "quads.cuh"

namespace quant::cuda {

// NF4's codes, described as a GGUF format is. Its scales lie elsewhere.
struct Nf4 {
    static constexpr int values = 32, bytes = 16;
};
template <class Format> constexpr bool is_nf4 = std::is_same_v<Format, Nf4>;
template <class Format> constexpr bool is_fp8 = std::is_same_v<Format, Fp8>;
template <class Format> constexpr int table_bytes = is_nf4<Format> ? sizeof(PairTable) : 0;

#if QUANT_TENSOR_CORES

// A weight is scale * (code - zero) + offset.
struct Scaling {
    float scale, offset = 0;
    uint32_t zero = 0; // in the low byte; set only where the offset has been centred
};

QUANT_DEVICE const uint16_t *even(const uint8_t *at) {
    return reinterpret_cast<const uint16_t *>(at);
}

// Codes run from 0 to `Top`. `ScaleType` is a 16-bit type that holds any scale, if there is no
// offset.
template <int Top, int Zero, class ScaleType = void, bool HasOffset = false, int RunsPerScale = 2>
struct Levels {
    using Scale = std::conditional_t<HasOffset, void, ScaleType>;
    static constexpr int top = Top, zero = Zero, runs_per_scale = RunsPerScale;
    static constexpr bool has_offset = HasOffset;
};

// codes() gives a byte for each weight of a quad, in the order of its read().
template <class Format> struct Runs;

template <> struct Runs<Q8_0> : Levels<255, 128, float16> {
    template <class Quad>
    QUANT_DEVICE static uint32_t codes(const uint8_t *row, unsigned run, Quad quad) {
        return quad.read(even(row + run / 2 * Q8_0::bytes) + run % 2 * 8, 2) ^ 0x80808080;
    }
    QUANT_DEVICE static Scaling scaling(const uint8_t *row, unsigned run) {
        return {read_half(even(row + run / 2 * Q8_0::bytes), 0)};
    }
};

template <int Bits, bool HasMinimum>
struct Runs<NibbleFormat<Bits, HasMinimum>>
    : Levels<(1 << Bits) - 1, NibbleFormat<Bits, HasMinimum>::zero, float16, HasMinimum> {
    using Format = NibbleFormat<Bits, HasMinimum>;

    template <class Quad>
    QUANT_DEVICE static uint32_t codes(const uint8_t *row, unsigned run, Quad quad) {
        const uint16_t *block = even(row + run / 2 * Format::bytes);
        uint32_t nibbles = quad.read(block, Format::nibbles_at) >> run % 2 * 4 & 0x0f0f0f0f;
        if constexpr (Bits == 5)
            nibbles |= quad.spread(read16(block + run % 2, Format::fifth_bits_at));
        return nibbles;
    }
    QUANT_DEVICE static Scaling scaling(const uint8_t *row, unsigned run) {
        const uint16_t *block = even(row + run / 2 * Format::bytes);
        return {read_half(block, 0), HasMinimum ? read_half(block, 2) : 0};
    }
};

template <> struct Runs<Mxfp4> : Levels<24, 12, bfloat16> {
    template <class Quad>
    QUANT_DEVICE static uint32_t codes(const uint8_t *row, unsigned run, Quad quad) {
        const uint8_t *block = row + run / 2 * Mxfp4::bytes;
        constexpr uint32_t places = Quad::byte_of(1) == 1 ? 0x6420 : 0x6240;
        return __byte_perm(doubled(quad.two(block, 1, 0)), doubled(quad.two(block, 1, 1)),
                           places + run % 2 * 0x1111);
    }
    QUANT_DEVICE static Scaling scaling(const uint8_t *row, unsigned run) {
        return {Mxfp4::half_scale(row[run / 2 * Mxfp4::bytes])};
    }

    // A byte for each of four nibbles: twice its value, plus 12.
    QUANT_DEVICE static uint32_t doubled(uint32_t nibbles) {
        uint32_t sizes = nibbles & 0x7777, signs = (nibbles >> 1 & 0x4444) | 0x3210;
        return __byte_perm(__byte_perm(0x0f0e0d0c, 0x18141210, sizes),
                           __byte_perm(0x090a0b0c, 0x00040608, sizes), signs);
    }
};

template <int Bits> struct Runs<GroupedFormat<Bits>> : Levels<(1 << Bits) - 1, 0, void, true> {
    using Format = GroupedFormat<Bits>;

    template <class Quad>
    QUANT_DEVICE static uint32_t codes(const uint8_t *row, unsigned run, Quad quad) {
        const uint16_t *half = even(row) + run % 2 * 8;
        unsigned group = run / 2;
        uint32_t nibbles = quad.read(half + group / 2 * 16, Format::nibbles_at);
        nibbles = nibbles >> group % 2 * 4 & 0x0f0f0f0f;
        if constexpr (Bits == 5)
            nibbles |= rotated(quad.read(half, Format::fifth_bits_at), group - 4) & 0x10101010;
        return nibbles;
    }
    QUANT_DEVICE static Scaling scaling(const uint8_t *row, unsigned run) {
        // As Format::multiples(), but with one read, and for four groups at once.
        uint4 head = *reinterpret_cast<const uint4 *>(row);
        auto multiple = [&](uint32_t own, uint32_t nibbles) {
            uint32_t later = (nibbles & 0x0f0f0f0f) | (own >> 2 & 0x30303030);
            return __byte_perm(run < 8 ? own & 0x3f3f3f3f : later, 0, 0x4440 + run / 2 % 4);
        };
        float units[2];
        Pack<float16, 2>{head.x}.widen_to(units);
        return {multiple(head.y, head.w) * units[0], multiple(head.z, head.w >> 4) * -units[1]};
    }
};

template <> struct Runs<Q6_K> : Levels<63, 32, void, false, 1> {
    template <class Quad>
    QUANT_DEVICE static uint32_t codes(const uint8_t *row, unsigned run, Quad quad) {
        unsigned half = run / 8, quarter = run / 2 % 4;
        uint32_t low = quad.read(even(row) + half * 32 + run % 4 * 8, 0) >> quarter / 2 * 4;
        uint32_t top = quad.read(even(row) + half * 16 + run % 2 * 8, Q6_K::top_bits_at);
        return (low & 0x0f0f0f0f) | (rotated(top, quarter * 2 - 4) & 0x30303030);
    }
    QUANT_DEVICE static Scaling scaling(const uint8_t *row, unsigned run) {
        uint32_t two = read16(even(row) + run / 2, Q6_K::scales_at);
        return {read_half(even(row), Q6_K::unit_at) * static_cast<int8_t>(two >> run % 2 * 8)};
    }
};

// A row of a window in shared memory, and for NF4 an absmax for every 2^scale_shift runs.
struct Row {
    int codes, scales, scale_shift;
    int swizzle = 0; // what flips the places of its codes
    float scale = 0; // float8's
};

// To skip groups of 32 columns, add to both a row's codes and the run. Passing whole blocks leaves
// the run a constant, which is cheaper.
template <class Format> constexpr bool skips_blocks = Format::values == 32 && !is_nf4<Format>;
template <class Format> QUANT_DEVICE int skipped_bytes(unsigned groups) {
    return skips_blocks<Format> ? groups * Format::bytes : 0;
}
template <class Format> QUANT_DEVICE unsigned skipped_runs(unsigned groups) {
    return skips_blocks<Format> ? 0 : 2 * groups;
}

// An exact product sums codes times x before it scales them, which could overflow where the result
// does not. So for bfloat16 its codes, and all its sums until the end, are this much too small.
template <class F> constexpr float shrinkage = std::is_same_v<F, bfloat16> ? 0x1p-14f : 1;
template <class F>
constexpr uint32_t shrunk_ones = std::is_same_v<F, bfloat16> ? 0x38803880 : ones<F>;
// So are those of q4_0 that mma's lanes decode for any product, since that takes fewer
// instructions.
template <class Format, class F>
constexpr bool always_shrinks = std::is_same_v<Format, Q4_0> && std::is_same_v<F, bfloat16>;
constexpr uint32_t nothing = 0x80008000; // a pair whose addition changes no bit

// A quad's weights before their scaling, as two pairs of F.
struct Unscaled {
    uint32_t pairs[2];
};

template <class Format> struct Decoder : Runs<Format> {
    using Base = Runs<Format>;

    // For an exact product the offset is moved to the level nearest zero. Then neither term of a
    // weight is over twice the weight, so they cannot cancel, and a huge x that meets a zero weight
    // adds nothing.
    template <bool IsExact> QUANT_DEVICE static Scaling scaling(Row row, unsigned run) {
        Scaling s = Base::scaling(shared<uint8_t>(row.codes), run);
        // The exponent that stands for infinity must give it, however small the sum of codes times
        // x.
        if constexpr (IsExact && std::is_same_v<Format, Mxfp4>)
            if (s.scale == 0x1p127f) s.scale = INFINITY;
        if constexpr (IsExact && Base::has_offset) {
            float share = __saturatef(-s.offset * reciprocal(s.scale * Base::top));
            float level = fmaf(share, Base::top, 0x1p23f);
            s.offset = fmaf(level - 0x1p23f, s.scale, s.offset), s.zero = __float_as_uint(level);
        }
        return s;
    }

    // Two pairs of weights, to the bit as the format's own decoder gives them in F.
    template <class F>
    QUANT_DEVICE static void decode(Row row, unsigned run, Scaling s,
                                    uint32_t (&pairs)[2][part_count<F>]) {
        if constexpr (always_shrinks<Format, F>) {
            for (int i = 0; i < 2; ++i)
                pairs[i][0] = times_float16(shrunk_nibbles(row, run, i), s.scale);
        } else {
            uint32_t codes = Base::codes(shared<uint8_t>(row.codes), run, LaneQuad());
            for (int i = 0; i < 2; ++i) decode_pair<F, LaneQuad>(codes, i, s, pairs[i]);
        }
    }

    // The first or the second of them.
    template <class F, class Quad>
    QUANT_DEVICE static void decode_pair(uint32_t codes, int which, Scaling s,
                                         uint32_t (&pair)[part_count<F>]) {
        uint32_t places = places_of<Quad>(which);
        if constexpr (std::is_same_v<F, typename Base::Scale>) { // one step, for two at a time
            pair[0] = fma_pairs<F>(centred<F, false>(codes, places, Base::zero), twice<F>(s.scale),
                                   nothing);
        } else if constexpr (std::is_same_v<F, bfloat16> && Base::top < 32 && !Base::has_offset) {
            pair[0] = times_float16(centred<F, false>(codes, places, Base::zero), s.scale);
        } else if constexpr (Base::has_offset) { // codes are read as subnormal float16
            float weights[2];
            Pack<float16, 2>{__byte_perm(codes, 0, places)}.widen_to(weights);
            for (float &weight : weights) weight = fmaf(weight, s.scale * 0x1p24f, s.offset);
            split<F>(weights, pair);
        } else {
            float weights[2] = {scaled(codes, Quad::byte_of(2 * which), s.scale),
                                scaled(codes, Quad::byte_of(2 * which + 1), s.scale)};
            split<F>(weights, pair);
        }
    }

    // These are integers, which F holds exactly.
    template <class F> QUANT_DEVICE static Unscaled unscaled(Row row, unsigned run, Scaling s) {
        if constexpr (always_shrinks<Format, F>)
            return {{shrunk_nibbles(row, run, 0), shrunk_nibbles(row, run, 1)}};
        uint32_t codes = Base::codes(shared<uint8_t>(row.codes), run, LaneQuad());
        uint32_t zero = Base::has_offset ? s.zero : Base::zero;
        return {{centred<F, true>(codes, places_of<LaneQuad>(0), zero),
                 centred<F, true>(codes, places_of<LaneQuad>(1), zero)}};
    }

  private:
    template <class F> QUANT_DEVICE static uint32_t twice(float value) {
        float both[2] = {value, value};
        return Pack<F, 2>::narrowed(both).bits;
    }

    // The value truncated to bfloat16, which an instruction on pairs can take from where it is.
    QUANT_DEVICE static uint32_t top_twice(float value) {
        uint32_t pair;
        asm("{ .reg .b16 low, top; mov.b32 {low, top}, %1; mov.b32 %0, {top, top}; }"
            : "=r"(pair)
            : "r"(__float_as_uint(value)));
        return pair;
    }

    // For a pair of small integers in bfloat16. The scale has three bits more, whose product with
    // those is exact.
    QUANT_DEVICE static uint32_t times_float16(uint32_t levels, float scale) {
        float leading = __uint_as_float(__float_as_uint(scale) & 0xffff0000);
        return fma_pairs<bfloat16>(
            levels, top_twice(scale),
            fma_pairs<bfloat16>(levels, top_twice(scale - leading), nothing));
    }

    // As centred(), for q4_0. Any byte is a bfloat16 that counts in units of 2^-133, so either of
    // its nibbles needs only a mask.
    QUANT_DEVICE static uint32_t shrunk_nibbles(Row row, unsigned run, int which) {
        constexpr uint32_t low_gain = 0x7b007b00, high_gain = 0x79007900; // 2^119 and 2^115
        constexpr uint32_t less = 0xba00ba00;                             // -8 * 2^-14
        auto block = even(shared<uint8_t>(row.codes) + run / 2 * Q4_0::bytes);
        uint32_t bytes = LaneQuad::read(block, Q4_0::nibbles_at) >> 8 * which;
        return fma_pairs<bfloat16>(bytes & 0x000f000f << run % 2 * 4,
                                   run % 2 ? high_gain : low_gain, less);
    }

    // For __byte_perm(): a pair's codes, each under the low byte of the second operand.
    template <class Quad> QUANT_DEVICE static constexpr uint32_t places_of(int pair) {
        return 0x4040 | Quad::byte_of(2 * pair) | Quad::byte_of(2 * pair + 1) << 8;
    }

    // A code set into the significand of `base` saves the slow conversion from an integer.
    QUANT_DEVICE static float scaled(uint32_t codes, int byte, float scale) {
        constexpr bool is_wide = Base::top > 127;
        constexpr float base = is_wide ? 32768 : 128, zero = base + Base::zero;
        uint32_t places = is_wide ? 0x7404 + (byte << 4) : 0x7044 + (byte << 8);
        float level = __uint_as_float(__byte_perm(codes, unfolded(__float_as_uint(base)), places));
        if constexpr (std::is_same_v<Format, Mxfp4>) // zero * scale could overflow
            return (level - zero) * scale;
        else // zero * scale is exact
            return fmaf(level, scale, -zero * scale);
    }

    QUANT_DEVICE static float reciprocal(float value) {
        asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
        return value;
    }

    // Two bytes of `codes`, less the low byte of `zero`, as a pair of F. They are set into the F
    // whose last place is worth one, 128 or 1024, or its shrinkage.
    template <class F, bool IsShrunk>
    QUANT_DEVICE static uint32_t centred(uint32_t codes, uint32_t places, uint32_t zero) {
        constexpr uint32_t base = std::is_same_v<F, float16> ? 0x64 : IsShrunk ? 0x3c : 0x43;
        uint32_t pair = __byte_perm(codes, unfolded(base), places);
        uint32_t less = __byte_perm(zero, base | 0x80, 0x4040);
        if constexpr (std::is_same_v<F, bfloat16> &&
                      Base::top > 127) { // the eighth bit goes to `less`
            asm("lop3.b32 %0, %1, 0x00800080, %0, 0x6a;" : "+r"(less) : "r"(pair)); // and, then xor
            pair &= 0xff7fff7f;
        }
        return fma_pairs<F>(pair, ones<F>, less);
    }
};

template <> struct Decoder<Nf4> : Levels<15, 0> {
    // Fills the table. F cannot hold the code book, so for an exact product an entry has a rounded
    // part and the rest, or if the caller allows it the rounded part twice.
    template <class F, bool IsExact>
    QUANT_DEVICE static void prepare(int threads, bool rounds_book) {
        if constexpr (!IsExact)
            table().fill_with_floats(threads, 1);
        else
            table().fill(threads, [=](float first, float second) {
                float values[2] = {first * shrinkage<F>, second * shrinkage<F>}, rounded[2];
                auto leading = Pack<F, 2>::narrowed(values);
                leading.widen_to(rounded);
                values[0] -= rounded[0], values[1] -= rounded[1];
                return uint2{leading.bits,
                             rounds_book ? leading.bits : Pack<F, 2>::narrowed(values).bits};
            });
    }

    template <bool IsExact> QUANT_DEVICE static Scaling scaling(Row row, unsigned run) {
        return {shared<float>(row.scales)[run >> row.scale_shift]};
    }

    template <class F>
    QUANT_DEVICE static void decode(Row row, unsigned run, Scaling s,
                                    uint32_t (&pairs)[2][part_count<F>]) {
        uint4 group = *shared<uint4>(row.codes + (run / 2 * 16 ^ row.swizzle));
        uint32_t words[2] = {run % 2 ? group.z : group.x, run % 2 ? group.w : group.y};
        for (int i = 0; i < 2; ++i) {
            float2 two = table().floats_at(words[i], threadIdx.x % 4);
            float weights[2] = {two.x * s.scale, two.y * s.scale};
            split<F>(weights, pairs[i]);
        }
    }

    QUANT_DEVICE static PairTable &table() {
        return *shared<PairTable>(shared_memory() + header_bytes);
    }
};

template <> struct Decoder<Fp8> : Levels<255, 0> {
    template <bool IsExact> QUANT_DEVICE static Scaling scaling(Row row, unsigned) {
        return {row.scale};
    }

    template <class F>
    QUANT_DEVICE static void decode(Row row, unsigned run, Scaling s,
                                    uint32_t (&pairs)[2][part_count<F>]) {
        for (int i = 0; i < 2; ++i) decode_pair<F>(codes(row, run, i), s.scale, pairs[i]);
    }

    template <class F>
    QUANT_DEVICE static void decode_pair(uint16_t codes, float scale,
                                         uint32_t (&pair)[part_count<F>]) {
        float weights[2];
        Pack<e4m3, 2>{codes}.widen_to(weights);
        for (float &weight : weights) weight *= scale;
        split<F>(weights, pair);
    }

    template <class F> QUANT_DEVICE static Unscaled unscaled(Row row, unsigned run, Scaling) {
        uint32_t pairs[2][1];
        decode<F>(row, run, {1}, pairs);
        if constexpr (std::is_same_v<F, bfloat16>)
            for (auto &pair : pairs) pair[0] = fma_pairs<F>(pair[0], shrunk_ones<F>, nothing);
        return {{pairs[0][0], pairs[1][0]}};
    }

  private:
    QUANT_DEVICE static uint16_t codes(Row row, unsigned run, int which) {
        return LaneQuad::two(shared<uint16_t>(row.codes), 16 * run, which);
    }
};

#endif

} // namespace quant::cuda
