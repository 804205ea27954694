// A run is 16 consecutive weights of a row, and a quad is the four of them that a thread decodes at
// once: two neighbours from first(), and the two that are `gap` further on.
//
// read() gives their bytes among the 16 from `at`, and byte_of() says which is which. spread()
// takes a bit for each weight of the run, and gives the quad's as the fifth bits of those bytes.
#pragma once

#include "../../formats/gguf.hpp"
#include "../packs.cuh"

namespace quant::cuda {

// As __byte_perm(), for places that need no masking.
QUANT_DEVICE uint32_t permuted(uint32_t low, uint32_t high, uint32_t places) {
    asm("prmt.b32 %0, %1, %2, %0;" : "+r"(places) : "r"(low), "r"(high));
    return places;
}

// A constant that stays in a register, in a thread block of one row. An instruction holds only one
// constant, and the assembler would load a second anew for each use.
QUANT_DEVICE uint32_t unfolded(uint32_t constant) { return constant + threadIdx.y; }

// __funnelshift_r() is volatile, which would keep the reads around it from being merged.
QUANT_DEVICE uint32_t rotated(uint32_t word, unsigned right) {
    asm("shf.r.wrap.b32 %0, %0, %0, %1;" : "+r"(word) : "r"(right));
    return word;
}

// The quad that mma wants of this lane. Its reads are of one `Unit`, so nothing need be repacked.
struct LaneQuad {
    static constexpr int gap = 8;

    QUANT_DEVICE static unsigned first() { return threadIdx.x % 4 * 2; }
    QUANT_DEVICE static constexpr int byte_of(int weight) { return weight / 2 + weight % 2 * 2; }
    QUANT_DEVICE static uint32_t spread(uint32_t bits) {
        return (bits >> first() & 0x303) * 0x80010 & 0x10101010;
    }
    // The bytes of the first or the second two, in the low half.
    template <class Unit> QUANT_DEVICE static uint32_t two(const Unit *block, int at, int which) {
        return read16(block + first() / sizeof(Unit), at + which * gap);
    }
    template <class Unit> QUANT_DEVICE static uint32_t read(const Unit *block, int at) {
        return __byte_perm(two(block, at, 0), two(block, at, 1), 0x5140);
    }
};

// What the address of a block must be a multiple of.
template <class Format> constexpr int word_bytes = lesser(Format::bytes & -Format::bytes, 16);

// For a thread that takes consecutive quads. Reads are of up to eight bytes, or of the words around
// the quads if blocks are not aligned. Those may end a word past the block.
template <class Format> struct WordQuad {
    int word;
    unsigned block_skew; // its address, or any that is alike modulo 4

    QUANT_DEVICE static constexpr int byte_of(int weight) { return weight; }
    QUANT_DEVICE uint32_t spread(uint32_t bits) const {
        return (bits >> 4 * word & 15) * 0x2040810 & 0x10101010;
    }
    QUANT_DEVICE uint32_t two(const void *block, int at, int which) const {
        return read(block, at) >> 16 * which;
    }
    QUANT_DEVICE uint32_t read(const void *block, int at) const {
        unsigned skew = word_bytes<Format> < 4 ? (block_skew + at) % 4 : 0;
        auto words =
            reinterpret_cast<const uint32_t *>(static_cast<const uint8_t *>(block) + at - skew);
        if constexpr (word_bytes<Format> >= 8) { // which the compiler would split
            uint32_t both[2], from = __cvta_generic_to_shared(words + word / 2 * 2);
            asm("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(both[0]), "=r"(both[1]) : "r"(from));
            return both[word % 2];
        } else if constexpr (word_bytes<Format> == 4) {
            return words[word];
        } else {
            return permuted(words[word], words[word + 1], 0x3210 + 0x1111 * skew);
        }
    }
};

} // namespace quant::cuda
