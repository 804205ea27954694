// The NF4 ops on the CPU.
#include "nf4.hpp"
#include "../ops/arguments.hpp"
#include "spans.hpp"

namespace quant::cpu {
namespace {

constexpr nf4::CodeSearch search;

template <class F>
__attribute__((noinline)) float encode_portably(const F *x, int64_t count, int64_t block,
                                                uint8_t *packed) {
    nf4::BlockScale scale(largest_magnitude(x, count), count < block);
    auto code = [&](int64_t i) {
        return nf4::CodeSearch::code(search.entry, i < count ? scale.apply(widen(x[i])) : 0);
    };
    for (int64_t i = 0; i < count; i += 2)
        packed[i / 2] = static_cast<uint8_t>(code(i) << 4 | code(i + 1));
    return scale.absmax;
}

#if QUANT_X86
using namespace avx2;

// A binary search has found `found` = 0 to 2^Level - 1 and asks for the midpoint that comes next.
template <int Level> QUANT_AVX2_INLINE __m256i refine(__m256i found, __m256 scaled) {
    constexpr auto at = [](int i) {
        return nf4_book.midpoint(((2 * i + 1) * (8 >> Level) - 1) % 15);
    };
    __m256 midpoints = _mm256_setr_ps(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7));
    __m256 midpoint = Level ? _mm256_permutevar8x32_ps(midpoints, found) : all(at(0));
    return _mm256_sub_epi32(_mm256_add_epi32(found, found),
                            bits_of(_mm256_cmp_ps(scaled, midpoint, _CMP_GT_OQ)));
}

template <class F> QUANT_AVX2 float encode_with_avx2(const F *x, int64_t block, uint8_t *packed) {
    nf4::BlockScale scale(largest_in_groups(x, block), false);
    if (!scale.is_ordinary()) return encode_portably(x, block, block, packed);
    __m256 factor = all(scale.factor());
    for (int64_t at = 0; at < block; at += 32) {
        Floats values = load(x + at);
        Integers codes;
        for (int i = 0; i < 4; ++i) {
            __m256 v = values.part[i] * factor;
            codes.part[i] = refine<3>(refine<2>(refine<1>(refine<0>(all32(0), v), v), v), v);
        }
        __m256i pairs = _mm256_maddubs_epi16(to_bytes<false>(codes), _mm256_set1_epi16(0x0110));
        store128(packed + at / 2, _mm_packus_epi16(_mm256_castsi256_si128(pairs),
                                                   _mm256_extracti128_si256(pairs, 1)));
    }
    return scale.absmax;
}
#endif

// Returns the block's absmax.
template <class F> float encode_block(const F *x, int64_t count, int64_t block, uint8_t *packed) {
#if QUANT_X86
    if (use_avx2 && count == block) return encode_with_avx2(x, block, packed);
#endif
    return encode_portably(x, count, block, packed);
}

template <class F>
void quantize_nf4(Context context, Array<const F> x, int64_t block, Array<uint8_t> packed,
                  Array<float> absmax) {
    checked_block_shift(block);
    parallel(context, absmax.size(), grain_for(block), [&](int64_t begin, int64_t end) {
        for (int64_t b = begin, at = begin * block; b < end; ++b, at += block)
            absmax[b] = encode_block(&x[at], lesser(block, x.size() - at), block, &packed[at / 2]);
    });
}

template <class F>
void dequantize_nf4(Context context, Array<const uint8_t> packed, Array<const float> absmax,
                    pfo::List<int64_t>, int64_t block, Array<F> x) {
    nf4::Encoded from = {packed.data(), absmax.data(), checked_block_shift(block)};
    parallel(context, x.size(), task_elements,
             [&](int64_t begin, int64_t end) { decode_nf4(from, begin, end, &x[begin]); });
}

} // namespace

PFO_KERNELS(quantize_nf4, cpu, QUANT_FLOATS(quantize_nf4));
PFO_KERNELS(dequantize_nf4, cpu, QUANT_FLOATS(dequantize_nf4));

} // namespace quant::cpu
