// Conversions and reductions of consecutive elements, which several ops are built from.
#pragma once

#include "avx2.hpp"

namespace quant::cpu {

#if QUANT_X86
namespace avx2 {

// Each does the whole groups of 32 in `count` elements.

template <class In, class Out>
QUANT_AVX2 void convert_groups(const In *in, int64_t count, Out *out) {
    for (int64_t i = 0; i + 32 <= count; i += 32) store(out + i, load(in + i));
}

template <class F> QUANT_AVX2_INLINE float largest_in_groups(const F *x, int64_t count) {
    __m256i largest = all32(0);
    for (int64_t i = 0; i + 32 <= count; i += 32) {
        prefetch<32 * sizeof(F)>(x + i);
        largest = _mm256_max_epi32(largest, max_magnitudes(load(x + i)));
    }
    largest = _mm256_max_epi32(largest, _mm256_permute2x128_si256(largest, largest, 1));
    largest = _mm256_max_epi32(largest, _mm256_shuffle_epi32(largest, 0x4e));
    return floats_of(_mm256_max_epi32(largest, _mm256_shuffle_epi32(largest, 0xb1)))[0];
}

} // namespace avx2
#endif

template <class In, class Out> void convert(const In *in, int64_t count, Out *out) {
    int64_t i = 0;
#if QUANT_X86
    if (use_avx2) avx2::convert_groups(in, count, out), i = count & ~31;
#endif
    for (; i < count; ++i) out[i] = narrow<Out>(widen(in[i]));
}

// The elements as float32: themselves, or a copy in `buffer`.
template <class F> const float *as_floats(const F *x, int64_t count, float *buffer) {
    if constexpr (std::is_same_v<F, float>) {
        return x;
    } else {
        convert(x, count, buffer);
        return buffer;
    }
}

template <class F> float largest_magnitude(const F *x, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; ++i) largest = max_magnitude(largest, widen(x[i]));
    return largest;
}

// Adds up the rows of a matrix, in float64.
template <class T> void sum_columns(Context context, const T *matrix, int64_t rows, Array<T> sums) {
    constexpr int64_t width = 256;
    int64_t columns = sums.size();
    parallel(context, columns, greater(width, grain_for(rows)), [&](int64_t begin, int64_t end) {
        for (; begin < end; begin += width) {
            int64_t count = lesser(width, end - begin);
            double totals[width] = {};
            vectorised([&] {
                for (int64_t row = 0; row < rows; ++row)
                    for (int64_t i = 0; i < count; ++i)
                        totals[i] += matrix[row * columns + begin + i];
            });
            for (int64_t i = 0; i < count; ++i) sums[begin + i] = static_cast<T>(totals[i]);
        }
    });
}

} // namespace quant::cpu
