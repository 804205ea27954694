// NF4, with the bytes that bitsandbytes gives on the CPU.
#pragma once

#include "numbers.hpp"

namespace quant::nf4 {

struct CodeBook {
    float value[16] = {-1.0f,        -0.6961928f,  -0.52507305f,  -0.3949175f,
                       -0.28444138f, -0.18477343f, -0.091050036f, 0.0f,
                       0.0795803f,   0.1609302f,   0.2461123f,    0.33791524f,
                       0.44070983f,  0.562617f,    0.72295684f,   1.0f};

    constexpr float midpoint(int below) const { return (value[below] + value[below + 1]) / 2; }
};

constexpr float least_absmax = 1e-38f;

// Counts the midpoints below a value with one look-up. Every midpoint is a multiple of 2^-28, so
// fixed point compares exactly, and no sixteenth of the range holds two. The entry for a sixteenth,
// added to a value in it, leaves the count in the top byte.
struct CodeSearch {
    static constexpr int size = 34; // a scaled value can pass -1 or 1 by a rounding error
    int32_t entry[size] = {};

    constexpr CodeSearch() {
        constexpr int32_t width = 1 << 24;
        for (int i = 0; i < size; ++i) {
            int32_t start = (i - size / 2) * width;
            entry[i] = -start;
            for (int below = 0; below < 15; ++below) {
                int32_t first_above =
                    static_cast<int32_t>(CodeBook().midpoint(below) * 0x1p28f) + 1;
                entry[i] += width - lesser(greater(first_above - start, 0), width);
            }
        }
    }

    // `scaled` is finite, and from -1 to 1.
    QUANT_SHARED static uint32_t code(const int32_t *entries, float scaled) {
        int32_t fixed = static_cast<int32_t>(ceilf(scaled * 0x1p28f));
        return static_cast<uint32_t>(fixed + entries[(fixed >> 24) + size / 2]) >> 24;
    }
};

// What takes a block to the range -1 to 1. A block that is not finite becomes zeros.
// bitsandbytes divides by least_absmax at the least, which shrinks a block below it; here only
// zeros are.
struct BlockScale {
    float absmax, divisor;
    bool divides; // rather than multiplying by the reciprocal

    QUANT_SHARED BlockScale(float largest, bool is_short)
        : divisor(largest == 0 ? least_absmax : largest),
          divides(is_short || divisor < least_absmax) {
        absmax = is_short ? divisor : largest;
    }
    QUANT_SHARED bool is_ordinary() const { return !divides && is_finite(divisor); }
    QUANT_SHARED float factor() const { return 1 / divisor; }
    QUANT_SHARED float apply(float x) const {
        return !is_finite(divisor) ? 0 : divides ? x / divisor : x * factor();
    }
};

// A flattened array in NF4.
struct Encoded {
    const uint8_t *packed;
    const float *absmax;
    int shift; // log2 of the block size

    QUANT_SHARED float at(const float *book, int64_t i) const {
        return book[packed[i >> 1] >> (~i & 1) * 4 & 15] * absmax[i >> shift];
    }
};

} // namespace quant::nf4
