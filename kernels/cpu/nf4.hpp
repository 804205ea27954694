// Decodes a range of an NF4 array on one thread.
#pragma once

#include "../formats/nf4.hpp"
#include "avx2.hpp"

namespace quant::cpu {

inline constexpr nf4::CodeBook nf4_book;

#if QUANT_X86
namespace avx2 {

// The code book's values for the 32 codes in 16 bytes.
QUANT_AVX2_INLINE Floats look_up_nf4(const uint8_t *packed) {
    const __m256 low = load8(nf4_book.value), high = load8(nf4_book.value + 8);
    Floats values;
    for (int i = 0; i < 4; ++i) {
        int32_t word;
        memcpy(&word, packed + 4 * i, 4);
        __m256i codes =
            _mm256_srlv_epi32(all32(word), _mm256_setr_epi32(4, 0, 12, 8, 20, 16, 28, 24));
        values.part[i] = _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, codes),
                                          _mm256_permutevar8x32_ps(high, codes),
                                          floats_of(_mm256_slli_epi32(codes, 28)));
    }
    return values;
}

// `begin` and `end` are multiples of 32.
template <class F>
QUANT_AVX2 void decode_nf4_groups(const nf4::Encoded from, int64_t begin, int64_t end, F *out) {
    for (; begin < end; begin += 32, out += 32) {
        prefetch<32 * sizeof(F)>(out);
        Floats values = look_up_nf4(from.packed + (begin >> 1));
        for (__m256 &part : values.part) part *= all(from.absmax[begin >> from.shift]);
        store(out, values);
    }
}

} // namespace avx2
#endif

template <class F> void decode_nf4(const nf4::Encoded from, int64_t begin, int64_t end, F *out) {
    int64_t i = begin;
#if QUANT_X86
    if (use_avx2) {
        for (; i < end && i % 32; ++i) out[i - begin] = narrow<F>(from.at(nf4_book.value, i));
        int64_t whole = (end - i) & ~31;
        avx2::decode_nf4_groups(from, i, i + whole, out + (i - begin));
        i += whole;
    }
#endif
    for (; i < end; ++i) out[i - begin] = narrow<F>(from.at(nf4_book.value, i));
}

} // namespace quant::cpu
