// What an instruction set may speed up, in plain C++. Each function runs on one thread.
#pragma once

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include "../../formats/affine.hpp"
#include "../../formats/rows.hpp"
#include "../products/methods.hpp"

namespace quant::cpu {

struct Portable {
    static constexpr const char *name = "portable";
    static bool is_supported() { return true; }
    template <class Work> static void run(const Work &work) { work(); }

    // Rounds to nearest and keeps subnormals while it lives. XLA's threads, for one, flush them.
    struct StandardArithmetic {
        fenv_t saved;
        StandardArithmetic() { fegetenv(&saved), fesetenv(FE_DFL_ENV); }
        ~StandardArithmetic() { fesetenv(&saved); }
    };
};

constexpr size_t page_bytes = 4096;

// Hardware prefetchers stop at the end of each page. The address asked for need not exist.
QUANT_INLINE void prefetch_ahead(const void *at, size_t bytes = page_bytes) {
    QUANT_PREFETCH(reinterpret_cast<const char *>(reinterpret_cast<uintptr_t>(at) + bytes));
}

template <class In, class Out> void convert(Portable, const In *in, int64_t count, Out *out) {
    for (int64_t i = 0; i < count; ++i) out[i] = narrow<Out>(widen(in[i]));
}

template <class F> float largest_magnitude(Portable, const F *x, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; ++i) largest = max_magnitude(largest, widen(x[i]));
    return largest;
}

template <class Q, class F>
void scale_span(Portable, const RowScale<Q> row, const F *x, int64_t count, Q *q) {
    for (int64_t i = 0; i < count; ++i) q[i] = narrow<Q>(row.apply(widen(x[i])));
}

// Returns whether every element was finite.
template <class F> bool unscale_span(Portable, F *x, int64_t count, float factor) {
    float largest = 0;
    for (int64_t i = 0; i < count; ++i) {
        largest = max_magnitude(largest, widen(x[i]));
        x[i] = narrow<F>(widen(x[i]) * factor);
    }
    return is_finite(largest);
}

// Consecutive elements, whose scales and zero points are one pair or one for each.
struct Span {
    int64_t begin, size;
    float scale, zero;
    const float *scales;
    const int32_t *zero_points;
};

template <class Map> void map_span(Portable, const Map map, const Span &span, int64_t i = 0) {
    if (span.scales) {
        for (; i < span.size; ++i) {
            float zero = span.zero_points ? static_cast<float>(span.zero_points[i]) : 0;
            map.element(map.rule.step(span.scales[i], zero), span.begin + i);
        }
    } else {
        auto step = map.rule.step(span.scale, span.zero);
        for (int64_t at = span.begin + i, end = span.begin + span.size; at < end; ++at)
            map.element(step, at);
    }
}

template <class Format, class F>
QUANT_NOINLINE void encode_blocks(Portable, Format, const F *x, int64_t count, uint8_t *blocks) {
    for (int64_t b = 0; b < count; ++b) {
        float values[32];
        for (int j = 0; j < 32; ++j) values[j] = widen(x[32 * b + j]);
        Format::encode(values, blocks + b * Format::bytes);
    }
}

template <class Format, class F>
void decode_blocks(Portable, Format, const uint8_t *blocks, int64_t count, F *x) {
    for (; count > 0; --count, blocks += Format::bytes, x += Format::values) {
        float values[Format::values];
        for (int first = 0; first < Format::values; first += 8)
            Format::template decode<8>(blocks, first, values + first);
        QUANT_ROLLED
        for (int j = 0; j < Format::values; ++j) x[j] = narrow<F>(values[j]);
    }
}

inline constexpr nf4::CodeBook nf4_book;
inline constexpr nf4::CodeSearch nf4_search;

// The code book as four tables, one for each byte of a value.
struct Nf4Bytes {
    uint8_t byte[4][16];
    Nf4Bytes() {
        for (int i = 0; i < 64; ++i)
            byte[i % 4][i / 4] =
                static_cast<uint8_t>(bit_cast<uint32_t>(nf4_book.value[i / 4]) >> i % 4 * 8);
    }
};

// Encodes one block, which may be short, and returns its absmax.
template <class F>
QUANT_NOINLINE float encode_nf4(Portable, const F *x, int64_t count, int64_t block,
                                uint8_t *packed) {
    nf4::BlockScale scale(largest_magnitude(Portable(), x, count), count < block);
    auto code = [&](int64_t i) {
        return nf4::CodeSearch::code(nf4_search.entry, i < count ? scale.apply(widen(x[i])) : 0);
    };
    for (int64_t i = 0; i < count; i += 2)
        packed[i / 2] = static_cast<uint8_t>(code(i) << 4 | code(i + 1));
    return scale.absmax;
}

template <class F>
void decode_nf4(Portable, const nf4::Encoded from, int64_t begin, int64_t end, F *out) {
    for (int64_t i = begin; i < end; ++i) out[i - begin] = narrow<F>(from.at(nf4_book.value, i));
}

// Quantizes each 32 values as quantize_rows does a row, and sums each 16 codes. Only this version
// takes values near the ends of float32's range.
inline void quantize_groups(Portable, const float *x, int groups, int8_t *codes, float *scales,
                            int32_t *sums) {
    for (int g = 0; g < groups; ++g, x += 32, codes += 32, sums += 2) {
        RowScale<int8_t> row(largest_magnitude(Portable(), x, 32));
        scale_span(Portable(), row, x, 32, codes);
        scales[g] = row.scale, sums[0] = sums[1] = 0;
        for (int j = 0; j < 32; ++j) sums[j / 16] += codes[j];
    }
}

// Transposes 16 by 16 words, whose rows are the given strides apart.
inline void transpose(Portable, const float *from, int from_stride, float *to, int to_stride) {
    for (int i = 0; i < 16; ++i)
        for (int j = 0; j < 16; ++j) to[j * to_stride + i] = from[i * from_stride + j];
}

const MethodTable *products(Portable);

// A set may take a whole product upon itself, and then returns true.
struct Operands;
inline bool try_forward(Portable, Context, const Method &, const Matrix &, const Operands &) {
    return false;
}
inline bool try_backward(Portable, Context, const Method &, const Matrix &, const Operands &) {
    return false;
}

} // namespace quant::cpu
