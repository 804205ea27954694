// How each weight format reaches the tensor cores.
//
// A stage is 32 rows of W in shared memory, still encoded, with a slice of 256 columns for each
// decoding warp. fetch() starts copying some of its rows, and multiply() decodes a slice in
// registers and adds its products to `sums`.
// The tensor cores see only codes, which F holds exactly; scales are applied in float32.
#pragma once

#include "../ops/linear.hpp"
#include "launch.cuh"
#include "mma.cuh"

namespace quant::cuda {

static __device__ const nf4::CodeBook code_book;

constexpr int decoding_warps = 8, stage_rows = 32, slice_columns = 256;
constexpr int slice_groups = slice_columns / 32, stage_columns = decoding_warps * slice_columns;

// Rows are an odd multiple of 16 bytes apart, which spreads eight of them over the banks.
template <class Weights> struct StageLayout;
template <class Format> struct StageLayout<GgufWeights<Format>> {
    static constexpr int slice_bytes = slice_groups * Format::bytes, table_bytes = 0;
    static constexpr int row_bytes = decoding_warps * slice_bytes + 16;
    static bool accepts(GgufWeights<Format> weights) { return is_aligned<16>(weights.blocks); }
};
// A row has its codes, and then an absmax for every 64 of them.
template <> struct StageLayout<nf4::Encoded> {
    static constexpr int slice_bytes = slice_columns / 2, table_bytes = 256 * 16 * sizeof(uint2);
    static constexpr int scales_at = decoding_warps * slice_bytes;
    static constexpr int row_bytes = scales_at + stage_columns / 64 * sizeof(float) + 16;
    static bool accepts(nf4::Encoded weights) {
        return weights.shift >= 6 && is_aligned<16>(weights.packed);
    }
};

#if __CUDA_ARCH__ >= 800

// What a lane holds of 8 * Tiles rows of x: from row g, 8 of the elements of each group of 32.
template <int Tiles> using Fragments = uint4[Tiles][slice_groups];

// sums[i][j][c] belongs to row g + 8i of the stage and row 8j + 2t + c of x.
template <int Tiles> using Sums = float[stage_rows / 8][Tiles][2];

// A rectangle of W, from element `first` of the flattened matrix.
struct Patch {
    int64_t first;
    int K, rows, columns;
};

template <class Weights, class F> struct Stage;

// A lane decodes elements 4t to 4t + 3 and 16 + 4t to 19 + 4t of each block.
template <class Format, class F> struct Stage<GgufWeights<Format>, F> {
    using Layout = StageLayout<GgufWeights<Format>>;
    static constexpr int row_bytes = Layout::row_bytes;
    static constexpr bool is_bfloat16 = std::is_same_v<F, bfloat16>;
    // A pair of the F whose last place is worth one, 128 or 1024.
    static constexpr uint32_t base = is_bfloat16 ? 0x43004300 : 0x64006400, negated = 0x80008000;

    QUANT_DEVICE static void prepare(uint8_t *) {}

    QUANT_DEVICE static void fetch(uint8_t *to, GgufWeights<Format> weights, Patch patch,
                                   Gate &gate) {
        gate.copy_rows(to, row_bytes, weights.block_of(patch.first), patch.K / 32 * Format::bytes,
                       patch.rows, patch.columns / 32 * Format::bytes);
    }

    QUANT_DEVICE static uint4 load_x(const F *group, int t) {
        uint2 low = Pack<F, 4>::load(group + 4 * t).bits;
        uint2 high = Pack<F, 4>::load(group + 4 * t + 16).bits;
        return {low.x, low.y, high.x, high.y};
    }

    // Word t of the codes from byte `at` of a row, with its middle bytes swapped: that puts
    // neighbouring elements in the two halves. Every other block's codes straddle words.
    QUANT_DEVICE static uint32_t read_codes(const uint32_t *row, int at, int t) {
        row += at / 4 + t;
        return at % 4 ? __byte_perm(row[0], row[1], 0x5342) : __byte_perm(row[0], 0, 0x3120);
    }

    QUANT_DEVICE static uint32_t nibble_pair(uint32_t codes) {
        return add_pairs<F>(mask_and_set(codes, 0x000f000f, base), negated | base | 0x00080008);
    }

    QUANT_DEVICE static uint32_t byte_pair(uint32_t codes) { // the low 7 bits, less the top one
        return add_pairs<F>(mask_and_set(codes, 0x007f007f, base),
                            mask_and_set(codes, 0x00800080, negated | base));
    }

    QUANT_DEVICE static uint4 decode(const uint32_t *row, int group, int t) {
        uint32_t codes = read_codes(row, group * Format::bytes + 2, t);
        if constexpr (std::is_same_v<Format, Q4_0>) {
            return {nibble_pair(codes), nibble_pair(codes >> 8), nibble_pair(codes >> 4),
                    nibble_pair(codes >> 12)};
        } else {
            uint32_t more = read_codes(row, group * Format::bytes + 18, t);
            return {byte_pair(codes), byte_pair(codes >> 8), byte_pair(more), byte_pair(more >> 8)};
        }
    }

    template <int Tiles>
    QUANT_DEVICE static void multiply(const uint8_t *stage, const uint8_t *,
                                      const Fragments<Tiles> &x, Sums<Tiles> &sums, int warp,
                                      int lane) {
        stage += warp * Layout::slice_bytes;
#pragma unroll
        for (int group = 0; group < slice_groups; ++group) {
#pragma unroll
            for (int i = 0; i < stage_rows / 8; i += 2) {
                uint4 codes[2];
                float scales[2];
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    const uint8_t *row = stage + (lane / 4 + 8 * (i + half)) * row_bytes;
                    codes[half] = decode(reinterpret_cast<const uint32_t *>(row), group, lane % 4);
                    scales[half] =
                        read_half(reinterpret_cast<const uint16_t *>(row), group * Format::bytes);
                }
#pragma unroll
                for (int j = 0; j < Tiles; ++j) {
                    float block[4] = {};
                    const uint4 &b = x[j][group];
                    mma<F>(block, codes[0].x, codes[1].x, codes[0].y, codes[1].y, b.x, b.y);
                    mma<F>(block, codes[0].z, codes[1].z, codes[0].w, codes[1].w, b.z, b.w);
#pragma unroll
                    for (int c = 0; c < 4; ++c)
                        sums[i + c / 2][j][c % 2] =
                            fmaf(block[c], scales[c / 2], sums[i + c / 2][j][c % 2]);
                }
            }
        }
    }
};

// F cannot hold NF4's code book, so each value is split into a rounded part and the rest. They take
// rows g and g + 8 of A. A table gives both parts for the two codes of a byte, and has a copy for
// each lane of a half-warp, so that no look-ups collide. A lane decodes elements 8t to 8t + 7.
template <class F> struct Stage<nf4::Encoded, F> : StageLayout<nf4::Encoded> {
    QUANT_DEVICE static void prepare(uint8_t *table) {
        for (int byte = threadIdx.x; byte < 256; byte += 32 * decoding_warps) {
            float values[2] = {code_book.value[byte >> 4], code_book.value[byte & 15]}, rounded[2];
            auto leading = Pack<F, 2>::narrowed(values);
            leading.widen_to(rounded);
            values[0] -= rounded[0], values[1] -= rounded[1];
            uint32_t rest = Pack<F, 2>::narrowed(values).bits;
#pragma unroll
            for (int i = 0; i < 8; ++i)
                reinterpret_cast<uint4 *>(table)[8 * byte + (byte + i) % 8] = {leading.bits, rest,
                                                                               leading.bits, rest};
        }
        sync_first<32 * decoding_warps>();
    }

    QUANT_DEVICE static void fetch(uint8_t *to, nf4::Encoded weights, Patch patch, Gate &gate) {
        gate.copy_rows(to, row_bytes, weights.packed + (patch.first >> 1), patch.K / 2, patch.rows,
                       patch.columns / 2);
        to += scales_at;
        if (weights.shift == 6 && is_aligned<4>(weights.absmax)) {
            auto from = reinterpret_cast<const uint8_t *>(weights.absmax + (patch.first >> 6));
            return gate.copy_rows(to, row_bytes, from, patch.K / 16, patch.rows,
                                  patch.columns / 16);
        }
#pragma unroll 1
        for (int i = threadIdx.x % 32; i < patch.columns / 64; i += 32)
#pragma unroll 1
            for (int row = 0; row < patch.rows; ++row)
                gate.copy_float(to + row * row_bytes + i * sizeof(float),
                                weights.absmax +
                                    ((patch.first + row * patch.K + 64 * i) >> weights.shift));
        gate.expect_lane_copies();
    }

    QUANT_DEVICE static uint4 load_x(const F *group, int t) {
        return Pack<F, 8>::load(group + 8 * t).bits;
    }

    template <int Tiles>
    QUANT_DEVICE static void multiply(const uint8_t *stage, const uint8_t *table,
                                      const Fragments<Tiles> &x, Sums<Tiles> &sums, int warp,
                                      int lane) {
        const uint8_t *scales = stage + scales_at + lane / 4 * row_bytes + 16 * warp;
        stage += warp * slice_bytes;
        uint32_t copy = lane % 16 * sizeof(uint2);
        auto look_up = [=](uint32_t shifted) {
            return *reinterpret_cast<const uint2 *>(table + mask_and_set(shifted, 0xff << 7, copy));
        };
#pragma unroll
        for (int pair = 0; pair < slice_groups / 2; ++pair) {
            uint32_t codes[2][4];
            load_matrices(codes[0], stage + lane * row_bytes + 32 * pair);
            load_matrices(codes[1], stage + lane * row_bytes + 32 * pair + 16);
#pragma unroll
            for (int i = 0; i < stage_rows / 8; ++i) {
                float block[Tiles][4] = {};
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    uint32_t word = codes[half][i];
                    uint2 w0 = look_up(word << 7), w1 = look_up(word >> 1);
                    uint2 w2 = look_up(word >> 9), w3 = look_up(word >> 17);
#pragma unroll
                    for (int j = 0; j < Tiles; ++j) {
                        const uint4 &b = x[j][2 * pair + half];
                        mma<F>(block[j], w0.x, w0.y, w1.x, w1.y, b.x, b.y);
                        mma<F>(block[j], w2.x, w2.y, w3.x, w3.y, b.z, b.w);
                    }
                }
                float scale = reinterpret_cast<const float *>(scales + 8 * i * row_bytes)[pair];
#pragma unroll
                for (int j = 0; j < Tiles; ++j)
#pragma unroll
                    for (int c = 0; c < 2; ++c)
                        sums[i][j][c] = fmaf(block[j][c] + block[j][c + 2], scale, sums[i][j][c]);
            }
        }
    }
};

#endif

} // namespace quant::cuda
