// NF4's code book in shared memory, arranged so that one read decodes a byte.
#pragma once

#include "../../formats/nf4.hpp"
#include "../packs.cuh"

namespace quant::cuda {

static __device__ const nf4::CodeBook code_book{};

// Eight bytes for each byte of codes, with a copy for each lane of a half-warp, so that no reads
// collide.
struct PairTable {
    uint2 entries[256][16];

    // The block's first `threads` store entry(first value, second value) for every byte.
    template <class Entry> QUANT_DEVICE void fill(int threads, Entry entry) {
        for (unsigned byte = threadIdx.x; byte < 256; byte += threads) {
            uint2 bits = entry(code_book.value[byte >> 4], code_book.value[byte & 15]);
#pragma unroll
            for (int i = 0; i < 8; ++i)
                reinterpret_cast<uint4 *>(entries[byte])[(byte + i) % 8] = {bits.x, bits.y, bits.x,
                                                                            bits.y};
        }
    }
    QUANT_DEVICE void fill_with_floats(int threads, float factor) {
        fill(threads,
             [=](float a, float b) { return bit_cast<uint2>(float2{a * factor, b * factor}); });
    }

    // The entry for one byte of a word.
    QUANT_DEVICE uint2 at(uint32_t word, int byte) const { return read<uint2>(word, byte); }
    // For entries whose halves are alike.
    QUANT_DEVICE uint32_t half_at(uint32_t word, int byte) const {
        return read<uint32_t>(word, byte);
    }
    QUANT_DEVICE float2 floats_at(uint32_t word, int byte) const {
        return bit_cast<float2>(at(word, byte));
    }

    template <class T> QUANT_DEVICE T read(uint32_t word, int byte) const {
        uint32_t pitch = sizeof entries[0], place = threadIdx.x * sizeof(T) % pitch;
#if __CUDA_ARCH__ >= 610 // a dot product picks the byte, scales it and adds the place at once
        place = __dp4a(word, pitch << 8 * byte, place);
#else
        place += (word >> 8 * byte & 0xff) * pitch;
#endif
        return *reinterpret_cast<const T *>(reinterpret_cast<const uint8_t *>(entries) + place);
    }
};

} // namespace quant::cuda
