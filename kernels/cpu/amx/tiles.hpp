// The matrix registers, and how float32 weights become their operands.
#pragma once

#include <atomic>

#include "../runtime.hpp"

namespace quant::cpu::amx {
namespace {

// A register's worth of float32 sums, or of pairs of bfloat16.
struct alignas(64) Tile {
    float words[16][16];
};
constexpr int tile_pitch = sizeof Tile::words[0], tile_length = 32;

// Holds the thread's registers while it lives.
struct Registers {
    QUANT_AMX Registers() {
        static constexpr struct alignas(64) {
            uint8_t palette[16] = {1};
            uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
            uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
        } shapes;
        _tile_loadconfig(&shapes);
    }
    QUANT_AMX ~Registers() { _tile_release(); }
};

// Weights are rounded, or cut into three bfloat16 that add up to them.
constexpr int exact_parts = 3;

// Sets a row of each part's tile to pairs of the 16 weights at `low` and those at `high`.
template <int Parts>
QUANT_AMX QUANT_INLINE void store_pairs(const float *low, const float *high, Tile *parts, int row) {
    __m512 a = _mm512_load_ps(low), b = _mm512_load_ps(high);
    if constexpr (Parts == 1) {
        __m512i places =
            _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8, 23, 7,
                             22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
        _mm512_store_si512(parts->words[row],
                           _mm512_permutexvar_epi16(places, (__m512i)_mm512_cvtne2ps_pbh(b, a)));
    } else {
        __m512 top = _mm512_castsi512_ps(_mm512_set1_epi32(~0xffff));
        QUANT_UNROLL_ALL for (int part = 0; part < Parts; ++part) {
            __m512i halves = _mm512_srli_epi32(_mm512_castps_si512(a), 16);
            _mm512_store_si512(parts[part].words[row],
                               _mm512_mask_mov_epi16(halves, 0xaaaaaaaa, _mm512_castps_si512(b)));
            for (__m512 *rest : {&a, &b}) { // an infinity leaves nothing, rather than NaN
                __m512 taken = _mm512_and_ps(*rest, top);
                __mmask16 has_more = part ? 0xffff : _mm512_cmp_ps_mask(*rest, taken, _CMP_NEQ_OQ);
                *rest = _mm512_maskz_sub_ps(has_more, *rest, taken);
            }
        }
    }
}

// The weights of 32 outputs along 32 of their sums' length.
template <int Parts> using WeightTiles = Tile[2][Parts];

// Forward, sums have an output in each row; backward, in each column.
#define QUANT_ADD_PRODUCT(sums, weights, in)                                                       \
    if constexpr (Backward)                                                                        \
        _tile_dpbf16ps(sums, in, weights);                                                         \
    else                                                                                           \
        _tile_dpbf16ps(sums, weights, in)

// Adds to the sums of 32 outputs, for 16 rows or for `Two` such. Each has `depth` tiles of `in`.
template <int Parts, bool Backward, bool Two>
QUANT_AMX QUANT_INLINE void add_block(const WeightTiles<Parts> *weights, const Tile *in, int depth,
                                      Tile *sums) {
    _tile_loadd(0, sums, tile_pitch);
    _tile_loadd(1, sums + 1, tile_pitch);
    if constexpr (Two) {
        _tile_loadd(2, sums + 2, tile_pitch);
        _tile_loadd(3, sums + 3, tile_pitch);
    }
    for (int i = 0; i < depth; ++i) {
        _tile_stream_loadd(6, in + i, tile_pitch); // which leaves the weights in the first cache
        QUANT_UNROLL_ALL for (int part = 0; part < Parts; ++part) {
            _tile_loadd(4, &weights[i][0][part], tile_pitch);
            QUANT_ADD_PRODUCT(0, 4, 6);
            _tile_loadd(5, &weights[i][1][part], tile_pitch);
            QUANT_ADD_PRODUCT(1, 5, 6);
            if constexpr (Two) {
                if (part == 0) _tile_stream_loadd(7, in + depth + i, tile_pitch);
                QUANT_ADD_PRODUCT(2, 4, 7);
                QUANT_ADD_PRODUCT(3, 5, 7);
            }
        }
    }
    _tile_stored(0, sums, tile_pitch);
    _tile_stored(1, sums + 1, tile_pitch);
    if constexpr (Two) {
        _tile_stored(2, sums + 2, tile_pitch);
        _tile_stored(3, sums + 3, tile_pitch);
    }
}
#undef QUANT_ADD_PRODUCT

// The same, for `bands` of 16 rows.
template <int Parts, bool Backward>
QUANT_AMX void add_products(const WeightTiles<Parts> *weights, const Tile *in, int depth, int bands,
                            Tile *sums) {
    std::atomic_signal_fence(std::memory_order_seq_cst); // GCC is not told what the loads read
    for (; bands >= 2; bands -= 2, in += 2 * depth, sums += 4)
        add_block<Parts, Backward, true>(weights, in, depth, sums);
    if (bands) add_block<Parts, Backward, false>(weights, in, depth, sums);
}

} // namespace
} // namespace quant::cpu::amx
