// Moves block formats through shared memory, so that global memory sees only wide, coalesced
// accesses while each thread works on a whole block.
#pragma once

#include "packs.cuh"

namespace quant::cuda {

// Copies bytes with `Threads` threads, 16 at a time where both ends allow it.
template <int Threads, int MostBytes>
QUANT_DEVICE void copy_bytes(uint8_t *to, const uint8_t *from, int bytes, int thread) {
    static_assert(MostBytes % 16 == 0);
    if (bytes == MostBytes && is_aligned<16>(to) && is_aligned<16>(from)) {
        constexpr int words = MostBytes / 16, rounds = (words + Threads - 1) / Threads;
        uint4 held[rounds];
#pragma unroll
        for (int i = 0; i < rounds; ++i)
            if (i * Threads + thread < words)
                held[i] = reinterpret_cast<const uint4 *>(from)[i * Threads + thread];
#pragma unroll
        for (int i = 0; i < rounds; ++i)
            if (i * Threads + thread < words)
                reinterpret_cast<uint4 *>(to)[i * Threads + thread] = held[i];
    } else {
#pragma unroll 4
        for (int i = thread; i < bytes; i += Threads) to[i] = from[i];
    }
}

// A warp's 1,024 consecutive elements, of which each lane takes 32 consecutive ones.
template <class F> struct WarpTile {
    static constexpr int elements = 1024, N = pack_size<F>, packs = 32 / N;
    // One spare pack in each row spreads the lanes' rows over the banks.
    uint4 rows[32][packs + 1];

    // Reads as many as `available` elements, and pads them with zeros.
    QUANT_DEVICE void fill(const F *x, int64_t available, int lane) {
        if (available >= elements && is_aligned<N>(x)) {
            uint4 held[packs];
#pragma unroll
            for (int i = 0; i < packs; ++i)
                held[i] = reinterpret_cast<const uint4 *>(x)[32 * i + lane];
#pragma unroll
            for (int i = 0; i < packs; ++i) rows[i * N + lane / packs][lane % packs] = held[i];
        } else {
#pragma unroll 4
            for (int row = 0; row < 32; ++row)
                reinterpret_cast<F *>(rows[row])[lane] =
                    32 * row + lane < available ? x[32 * row + lane] : F();
        }
        __syncwarp();
    }

    // Afterwards the tile's memory is free for other use.
    QUANT_DEVICE void take(float (&values)[32], int lane) const {
#pragma unroll
        for (int i = 0; i < packs; ++i) Pack<F, N>{rows[lane][i]}.widen_to(values + i * N);
        __syncwarp();
    }
};

} // namespace quant::cuda
