// Encodes and decodes consecutive GGUF blocks on one thread.
#pragma once

#include "gguf_avx2.hpp"

namespace quant::cpu {

template <class Format, class F>
__attribute__((noinline)) void encode_portably(const F *x, int64_t count, uint8_t *blocks) {
    for (int64_t b = 0; b < count; ++b) {
        float values[32];
        for (int j = 0; j < 32; ++j) values[j] = widen(x[32 * b + j]);
        Format::encode(values, blocks + b * Format::bytes);
    }
}

#if QUANT_X86
template <class Format, class F>
QUANT_AVX2 void encode_with_avx2(const F *x, int64_t count, uint8_t *blocks) {
    using avx2::batch;
    for (; count >= batch; count -= batch, x += 32 * batch, blocks += Format::bytes * batch) {
        avx2::prefetch<Format::bytes * batch>(blocks);
        if (!avx2::encode_batch(Format(), x, blocks)) encode_portably<Format>(x, batch, blocks);
    }
    encode_portably<Format>(x, count, blocks);
}

template <class Format, class F>
QUANT_AVX2 void decode_with_avx2(const uint8_t *blocks, int64_t count, F *x) {
    for (; count > 0; --count, blocks += Format::bytes) {
        avx2::prefetch<Format::bytes>(blocks);
#pragma GCC unroll 8
        for (int group = 0; group < Format::values / 32; ++group, x += 32) {
            avx2::prefetch<32 * sizeof(F)>(x);
            avx2::store(x, avx2::decode_group(Format(), blocks, group));
        }
    }
}
#endif

template <class Format, class F> void encode_blocks(const F *x, int64_t count, uint8_t *blocks) {
#if QUANT_X86
    if (use_avx2) return encode_with_avx2<Format>(x, count, blocks);
#endif
    encode_portably<Format>(x, count, blocks);
}

template <class Format, class F> void decode_blocks(const uint8_t *blocks, int64_t count, F *x) {
#if QUANT_X86
    if (use_avx2) return decode_with_avx2<Format>(blocks, count, x);
#endif
    for (; count > 0; --count, blocks += Format::bytes, x += Format::values) {
        float values[Format::values];
        for (int first = 0; first < Format::values; first += 8)
            Format::template decode<8>(blocks, first, values + first);
#pragma GCC unroll 1
        for (int j = 0; j < Format::values; ++j) x[j] = narrow<F>(values[j]);
    }
}

} // namespace quant::cpu
