// Reads part of a row of W into vectors. Include it after an instruction set's vector operations.
//
// A segment is read in spans of one step or more, and a step in two halves.
#pragma once

#include <array>
#include <utility>

#include "../runtime.hpp"
#include "operations.hpp"

namespace quant::cpu {
namespace {

constexpr int step_groups = lanes / 4, step_values = 32 * step_groups;

template <Word word> using Half = Vector[4 / word];

template <class Format> constexpr int64_t bytes_of(Format, int64_t values) {
    return static_cast<uint64_t>(values) / Format::values * Format::bytes;
}
constexpr int64_t bytes_of(RaggedNf4, int64_t values) { return values / 2; }

[[maybe_unused]] QUANT_NOINLINE const uint8_t *copy_padded(const uint8_t *from, size_t count,
                                                           uint8_t *to, size_t size) {
    memset(to, 0, size);
    memcpy(to, from, count);
    return to;
}

// The outer caches can wait for about twice as many lines as the first.
QUANT_INLINE void prefetch_into_outer(const void *at, int64_t bytes) {
    QUANT_PREFETCH_OUTER(reinterpret_cast<const char *>(reinterpret_cast<uintptr_t>(at) + bytes));
}

// Goes through the decoders, so it serves any format on any instruction set.
template <class Format> struct DecodedSegment {
    static constexpr Coding coding = {0, 0, 1, false};
    static constexpr int capacity = 1024, span_steps = 1;
    static constexpr bool mixes_groups = true;
    static constexpr int element(int vector, int lane) { return vector * lanes + lane; }

    using Buffer = float[capacity];
    const float *at;

    DecodedSegment(const Matrix &w, int64_t n, int64_t k, int count, int64_t, Buffer &values)
        : at(values) {
        int64_t first = n * w.K + k;
        dispatch([&](auto set) {
            if constexpr (std::is_same_v<Format, Nf4> || std::is_same_v<Format, RaggedNf4>)
                decode_nf4(set, {w.bytes, w.scales, w.shift}, first, first + count, values);
            else if constexpr (std::is_same_v<Format, Fp8>)
                for (int i = 0; i < count; ++i)
                    values[i] = widen(e4m3::from_bits(w.bytes[first + i])) * w.scales[n];
            else
                decode_blocks(set, Format(), w.bytes + bytes_of(Format(), first),
                              count / Format::values, values);
        });
        for (int i = count; i % step_values; ++i) values[i] = 0;
    }

    struct Span {
        const float *values;
        template <bool>
        QUANT_VECTOR_INLINE void read(int, int half, Half<float32_word> &out) const {
            for (int j = 0; j < 4; ++j) out[j] = load(values + (4 * half + j) * lanes);
        }
    };
    Span next() { return {std::exchange(at, at + step_values)}; }
};

} // namespace
} // namespace quant::cpu
