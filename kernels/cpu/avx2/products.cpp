// The products in AVX2.
#include "../runtime.hpp"

#ifdef QUANT_AVX2
#include "scales.hpp"

#define QUANT_VECTOR QUANT_AVX2
#define QUANT_VECTOR_INLINE QUANT_AVX2_INLINE
#define OPERATION QUANT_AVX2_INLINE

namespace quant::cpu {
namespace {

using avx2::all8, avx2::bits_of, avx2::floats_of, avx2::load128;
using avx2::block_scales, avx2::last_block_scales, avx2::Eight, avx2::negate_eight,
    avx2::subtract_products, avx2::multiply_eight, avx2::scale_bytes, avx2::sum_of;

constexpr int lanes = 8;
// How many sums the kernels keep in registers.
constexpr int weight_sums = 8, code_sums = 8, gradient_vectors = 2, gradient_rows = 6;

using Vector = __m256;

OPERATION Vector broadcast(const float &x) { return _mm256_set1_ps(x); }
OPERATION Vector load(const float *at) { return _mm256_loadu_ps(at); }
OPERATION void store(float *at, Vector x) { _mm256_storeu_ps(at, x); }
OPERATION Vector add(Vector a, Vector b) { return _mm256_add_ps(a, b); }
OPERATION Vector multiply(Vector a, Vector b) { return _mm256_mul_ps(a, b); }
OPERATION Vector multiply_add(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
OPERATION Vector integers_to_floats(Vector x) { return _mm256_cvtepi32_ps(bits_of(x)); }

OPERATION __m256i twice(const void *at) { return _mm256_broadcastsi128_si256(load128(at)); }

OPERATION Vector pad_eight(Eight x) { return x; }

OPERATION Vector spread(Eight values, int first) {
    Vector x = _mm256_permutevar8x32_ps(values, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
    return first == 0   ? _mm256_permute_ps(x, 0)
           : first == 2 ? _mm256_permute_ps(x, 0x55)
           : first == 4 ? _mm256_permute_ps(x, 0xaa)
                        : _mm256_permute_ps(x, 0xff);
}

template <int Stride, int At> OPERATION Vector load_halves(const uint8_t *bytes) {
    int16_t first, second;
    memcpy(&first, bytes + At, 2), memcpy(&second, bytes + At + Stride, 2);
    return _mm256_cvtph_ps(_mm_blend_epi32(_mm_set1_epi16(first), _mm_set1_epi16(second), 12));
}

OPERATION Vector half_powers(Vector bytes) {
    __m256i exponents =
        _mm256_slli_epi32(_mm256_shuffle_epi8(bits_of(bytes), avx2::all32(~0xff)), 23);
    return multiply(floats_of(_mm256_max_epi32(exponents, avx2::all32(1 << 22))), avx2::all(0.5f));
}

OPERATION Vector first_groups(Vector x, int) {
    return _mm256_blend_ps(x, _mm256_setzero_ps(), 0xf0);
}

template <int Stride, int At> OPERATION Vector load_blocks(const uint8_t *bytes) {
    if (Stride == 16) return floats_of(avx2::load256(bytes + At));
    return floats_of(_mm256_blend_epi32(twice(bytes + At), twice(bytes + At + Stride), 0xf0));
}

template <int Size> OPERATION Vector load_repeated(const uint8_t *bytes) {
    return floats_of(Size == 16 ? twice(bytes) : avx2::load256(bytes));
}

OPERATION Vector load_doubled(const uint8_t *bytes, int half) {
    return load_repeated<16>(bytes + 16 * half);
}

OPERATION Vector shift_groups(Vector x, const int (&by)[2]) {
    __m256i bits = bits_of(x);
    if (by[0] == by[1])
        return !by[0] ? x
                      : floats_of(by[0] < 0 ? _mm256_slli_epi32(bits, -by[0])
                                            : _mm256_srli_epi32(bits, by[0]));
    if (by[0] < 0)
        return floats_of(
            _mm256_sllv_epi64(bits, _mm256_setr_epi64x(-by[0], -by[0], -by[1], -by[1])));
    return floats_of(_mm256_srlv_epi64(bits, _mm256_setr_epi64x(by[0], by[0], by[1], by[1])));
}

OPERATION Vector high_nibbles(Vector x) { return floats_of(_mm256_srli_epi32(bits_of(x), 4)); }
OPERATION Vector keep_bits(Vector x, int mask) {
    return floats_of(_mm256_and_si256(bits_of(x), all8(mask)));
}
OPERATION Vector flip_bits(Vector x, int mask) {
    return floats_of(_mm256_xor_si256(bits_of(x), all8(mask)));
}
OPERATION Vector join_bits(Vector nibbles, Vector tops, int mask) {
    return floats_of(
        _mm256_or_si256(bits_of(keep_bits(nibbles, 15)), bits_of(keep_bits(tops, mask))));
}

OPERATION Vector look_up_bytes(const uint8_t (&table)[16], Vector x) {
    return floats_of(_mm256_shuffle_epi8(twice(table), bits_of(x)));
}

OPERATION Vector bits_to_bytes(Vector x, int first) {
    int64_t low = first * 0x0101010101010101, high = low + 0x0101010101010101;
    __m256i bytes = _mm256_shuffle_epi8(bits_of(x), _mm256_setr_epi64x(low, high, low, high));
    __m256i bit = _mm256_set1_epi64x(static_cast<int64_t>(0x8040201008040201));
    return floats_of(_mm256_cmpeq_epi8(_mm256_and_si256(bytes, bit), bit));
}

template <int Top, int Zero> OPERATION void code_values(Vector codes, Vector (&out)[4]) {
    __m256i centred =
        Zero == 128 ? bits_of(flip_bits(codes, 0x80)) : _mm256_sub_epi8(bits_of(codes), all8(Zero));
    for (int j = 0; j < 4; ++j)
        if (Top == 15) { // scaling a nibble down is cheaper than shifting it
            Vector raised =
                _mm256_cvtepi32_ps(_mm256_and_si256(bits_of(codes), avx2::all32(15 << 8 * j)));
            out[j] = multiply_add(raised, avx2::all(1.0f / (1 << 8 * j)), avx2::all(-Zero));
        } else {
            out[j] =
                _mm256_cvtepi32_ps(_mm256_srai_epi32(_mm256_slli_epi32(centred, 24 - 8 * j), 24));
        }
}

// Looks up each of a value's four bytes, which takes fewer steps than two look-ups of eight floats.
const Nf4Bytes nf4_bytes;

OPERATION void nf4_values(Vector codes, Vector (&out)[4]) {
    static constexpr uint8_t transposed[16] = {0, 4, 8,  12, 1, 5, 9,  13,
                                               2, 6, 10, 14, 3, 7, 11, 15};
    codes = floats_of(_mm256_shuffle_epi8(bits_of(keep_bits(codes, 15)), twice(transposed)));
    __m256i bytes[4];
    for (int i = 0; i < 4; ++i) bytes[i] = bits_of(look_up_bytes(nf4_bytes.byte[i], codes));
    __m256i low[2] = {_mm256_unpacklo_epi8(bytes[0], bytes[1]),
                      _mm256_unpackhi_epi8(bytes[0], bytes[1])};
    __m256i high[2] = {_mm256_unpacklo_epi8(bytes[2], bytes[3]),
                       _mm256_unpackhi_epi8(bytes[2], bytes[3])};
    for (int i = 0; i < 2; ++i) {
        out[2 * i] = floats_of(_mm256_unpacklo_epi16(low[i], high[i]));
        out[2 * i + 1] = floats_of(_mm256_unpackhi_epi16(low[i], high[i]));
    }
}

// As float16. Its exponent's top bit is set for NaN alone, whose other bits carry into it.
OPERATION void fp8_values(const uint8_t *bytes, Vector (&out)[4]) {
    for (int i = 0; i < 4; i += 2) {
        __m256i bits = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load128(bytes + 8 * i)), 7);
        __m256i carried = _mm256_add_epi16(bits, _mm256_set1_epi16(0x80));
        bits = _mm256_xor_si256(bits, _mm256_and_si256(carried, _mm256_set1_epi16(0x4000)));
        out[i] = _mm256_cvtph_ps(_mm256_castsi256_si128(bits));
        out[i + 1] = _mm256_cvtph_ps(_mm256_extracti128_si256(bits, 1));
    }
}

// Products are summed in pairs as int16, which whole bytes would overflow. So those count from
// their middle, and give their signs to x.
constexpr int byte_bias(int top) { return top > 127 ? 128 : 0; }

template <int Top> OPERATION __m256i pair_sums(Vector codes, Vector x) {
    if (!byte_bias(Top)) return _mm256_maddubs_epi16(bits_of(codes), bits_of(x));
    __m256i centred = bits_of(flip_bits(codes, 0x80));
    return _mm256_maddubs_epi16(_mm256_abs_epi8(centred), _mm256_sign_epi8(bits_of(x), centred));
}

template <int Top, int Count>
OPERATION Vector add_byte_products(Vector sums, const Vector *codes, const Vector *x) {
    constexpr int together = Top <= 63 ? Count : 1;
    for (int i = 0; i < Count; i += together) {
        __m256i pairs = pair_sums<Top>(codes[i], x[i]);
        if (together == 2) pairs = _mm256_add_epi16(pairs, pair_sums<Top>(codes[1], x[1]));
        sums = floats_of(
            _mm256_add_epi32(bits_of(sums), _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
    }
    return sums;
}

} // namespace
} // namespace quant::cpu

#include "../products/codes.hpp"

const quant::cpu::MethodTable *quant::cpu::avx2::products(Avx2) {
    static constexpr MethodTable table(
        [](auto format) { return packed_methods<decltype(format), false>(); });
    return &table;
}
#endif
