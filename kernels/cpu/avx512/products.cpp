// The products in AVX-512, with VNNI, and with BF16 where there is that too.
#include "../runtime.hpp"

#ifdef QUANT_AVX512
#include "../avx2/scales.hpp"

#define QUANT_VECTOR QUANT_AVX512
#define QUANT_VECTOR_INLINE QUANT_AVX512 QUANT_INLINE
#define OPERATION QUANT_VECTOR_INLINE

namespace quant::cpu {
namespace {

using avx2::block_scales, avx2::last_block_scales, avx2::Eight, avx2::negate_eight,
    avx2::subtract_products, avx2::multiply_eight, avx2::load128, avx2::scale_bytes;

constexpr int lanes = 16;
// How many sums the kernels keep in registers.
constexpr int weight_sums = 16, code_sums = 8, gradient_vectors = 4, gradient_rows = 6;

using Vector = __m512;

OPERATION __m512i bits_of(Vector x) { return _mm512_castps_si512(x); }
OPERATION Vector floats_of(__m512i x) { return _mm512_castsi512_ps(x); }
OPERATION __m512i all8(int value) { return _mm512_set1_epi8(static_cast<char>(value)); }
OPERATION __m512i four_times(const void *at) { return _mm512_broadcast_i32x4(load128(at)); }
OPERATION __m512i by_group(int a, int b, int c, int d) {
    return _mm512_set_epi32(d, d, d, d, c, c, c, c, b, b, b, b, a, a, a, a);
}

OPERATION Vector broadcast(const float &x) { return _mm512_set1_ps(x); }
OPERATION Vector load(const float *at) { return _mm512_loadu_ps(at); }
OPERATION void store(float *at, Vector x) { _mm512_storeu_ps(at, x); }
OPERATION Vector add(Vector a, Vector b) { return _mm512_add_ps(a, b); }
OPERATION Vector multiply(Vector a, Vector b) { return _mm512_mul_ps(a, b); }
OPERATION Vector multiply_add(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
OPERATION Vector integers_to_floats(Vector x) { return _mm512_cvtepi32_ps(bits_of(x)); }
OPERATION float sum_of(Vector x) { return _mm512_reduce_add_ps(x); }

OPERATION Vector pad_eight(Eight x) { return _mm512_zextps256_ps512(x); }

OPERATION Vector spread(Eight values, int first) {
    __m512i places = by_group(first, first + 1, first + 2, first + 3);
    return _mm512_permutexvar_ps(places, _mm512_castps256_ps512(values));
}

// Loads bound these kernels, and compilers would repeat one for each use.
OPERATION __m512i load_once(const uint8_t *bytes) {
    __m512i x = _mm512_loadu_si512(bytes);
    QUANT_IN_REGISTER(x);
    return x;
}

// Picks 16-bit halves from two vectors, the second of which begins at byte `split`: for each of
// four groups, `Count` times the one at `At`, or the `Count` from there.
template <int Stride, int At, int Split, int Count, bool Repeated> struct Halves {
    uint16_t place[32] = {};
    constexpr Halves() {
        for (int i = 0; i < 4 * Count; ++i) {
            int byte = At + i / Count * Stride + (Repeated ? 0 : i % Count * 2);
            place[i] = static_cast<uint16_t>(byte < 64 ? byte / 2 : 32 + (byte - Split) / 2);
        }
    }
};

// Two loads and a shuffle are quicker than four loads.
template <int Stride, int At, int Count, bool Repeated>
OPERATION __m512i pick_halves(const uint8_t *bytes) {
    constexpr int end = At + 3 * Stride + (Repeated ? 2 : 16), split = end - (end <= 80   ? 16
                                                                              : end <= 96 ? 32
                                                                                          : 64);
    static constexpr Halves<Stride, At, split, Count, Repeated> halves;
    __m512i places = _mm512_loadu_si512(halves.place), front = load_once(bytes);
    if (end <= 64) return _mm512_permutexvar_epi16(places, front);
    __m512i back = end <= 80   ? _mm512_castsi128_si512(load128(bytes + split))
                   : end <= 96 ? _mm512_castsi256_si512(avx2::load256(bytes + split))
                               : load_once(bytes + split);
    return _mm512_permutex2var_epi16(front, places, back);
}

template <int Stride, int At> OPERATION Vector load_halves(const uint8_t *bytes) {
    return _mm512_cvtph_ps(_mm512_castsi512_si256(pick_halves<Stride, At, 4, true>(bytes)));
}

template <int Stride, int At> OPERATION Vector load_blocks(const uint8_t *bytes) {
    if constexpr (Stride == 16)
        return floats_of(load_once(bytes + At));
    else if constexpr (Stride % 2 == 0) {
        constexpr int skipped = At + 3 * Stride + 16 > 128 ? At : 0;
        return floats_of(pick_halves<Stride, At - skipped, 8, false>(bytes + skipped));
    }
    __m512i groups = four_times(bytes + At);
    for (int g = 1; g < 4; ++g)
        groups = _mm512_mask_broadcast_i32x4(groups, static_cast<__mmask16>(15 << 4 * g),
                                             load128(bytes + At + g * Stride));
    return floats_of(groups);
}

OPERATION Vector half_powers(Vector bytes) {
    __m512i exponents =
        _mm512_slli_epi32(_mm512_shuffle_epi8(bits_of(bytes), _mm512_set1_epi32(~0xff)), 23);
    return multiply(floats_of(_mm512_max_epi32(exponents, _mm512_set1_epi32(1 << 22))),
                    broadcast(0.5f));
}

OPERATION Vector first_groups(Vector x, int count) {
    return _mm512_maskz_mov_ps(static_cast<__mmask16>((1 << 4 * count) - 1), x);
}

template <int Size> OPERATION Vector load_repeated(const uint8_t *bytes) {
    return floats_of(Size == 16 ? four_times(bytes) : _mm512_broadcast_i64x4(avx2::load256(bytes)));
}

OPERATION Vector load_doubled(const uint8_t *bytes, int half) {
    __m512i x = load_once(bytes);
    return floats_of(half ? _mm512_shuffle_i32x4(x, x, 0xf5) : _mm512_shuffle_i32x4(x, x, 0xa0));
}

OPERATION Vector shift_groups(Vector x, const int (&by)[4]) {
    if (!by[0] && !by[3]) return x;
    return floats_of(_mm512_rorv_epi32(bits_of(x), by_group(by[0], by[1], by[2], by[3])));
}

OPERATION Vector high_nibbles(Vector x) { return floats_of(_mm512_srli_epi32(bits_of(x), 4)); }
OPERATION Vector keep_bits(Vector x, int mask) {
    return floats_of(_mm512_and_si512(bits_of(x), all8(mask)));
}
OPERATION Vector flip_bits(Vector x, int mask) {
    return floats_of(_mm512_xor_si512(bits_of(x), all8(mask)));
}
OPERATION Vector join_bits(Vector nibbles, Vector tops, int mask) {
    return floats_of(
        _mm512_or_si512(bits_of(keep_bits(nibbles, 15)), bits_of(keep_bits(tops, mask))));
}

OPERATION Vector look_up_bytes(const uint8_t (&table)[16], Vector x) {
    return floats_of(_mm512_shuffle_epi8(four_times(table), bits_of(x)));
}

OPERATION Vector bits_to_bytes(Vector x, int first) {
    int64_t low = first * 0x0101010101010101, high = low + 0x0101010101010101;
    __m512i bytes = _mm512_shuffle_epi8(bits_of(x), _mm512_set4_epi64(high, low, high, low));
    __m512i bit = _mm512_set1_epi64(static_cast<int64_t>(0x8040201008040201));
    return floats_of(_mm512_movm_epi8(_mm512_test_epi8_mask(bytes, bit)));
}

// What the low five bits of a code stand for, as float32 and as bfloat16.
template <int Top, int Zero> struct alignas(64) CodeValues {
    float wide[32] = {};
    uint16_t narrow[32] = {};

    constexpr CodeValues() {
        for (int i = 0; i < 32; ++i) {
            int value = (Top == 15 ? i % 16 : i) - Zero, size = value < 0 ? -value : value,
                power = 0;
            while (size >> (power + 1)) ++power;
            wide[i] = static_cast<float>(value);
            if (size)
                narrow[i] = static_cast<uint16_t>((value < 0) << 15 |
                                                  (((126 + power) << 7) + (size << (7 - power))));
        }
    }
};
template <int Top, int Zero> constexpr CodeValues<Top, Zero> code_table;

OPERATION __m512i from_byte(Vector codes, int j) {
    return j ? _mm512_srli_epi32(bits_of(codes), 8 * j) : bits_of(codes);
}

template <int Top, int Zero> OPERATION void code_values(Vector codes, Vector (&out)[4]) {
    const float *table = code_table<Top, Zero>.wide;
    for (int j = 0; j < 4; ++j) {
        __m512i code = from_byte(codes, j);
        if (Top == 15) {
            out[j] = _mm512_permutexvar_ps(code, load(table));
        } else if (Top <= 31) {
            out[j] = _mm512_permutex2var_ps(load(table), code, load(table + 16));
        } else { // as the last bits of 2^23
            code = _mm512_or_si512(_mm512_and_si512(code, _mm512_set1_epi32(255)),
                                   _mm512_set1_epi32(0x4b000000));
            out[j] = _mm512_sub_ps(floats_of(code), broadcast(0x1p23f + Zero));
        }
    }
}

template <int Top, int Zero> OPERATION void code_values(Vector codes, Vector (&pairs)[2]) {
    if (Top <= 31) {
        __m512i table = _mm512_loadu_si512(code_table<Top, Zero>.narrow);
        for (int j = 0; j < 2; ++j)
            pairs[j] = floats_of(_mm512_permutexvar_epi16(from_byte(codes, j), table));
    } else {
        Vector wide[4];
        code_values<Top, Zero>(codes, wide);
        for (int j = 0; j < 2; ++j)
            pairs[j] = floats_of(_mm512_or_si512(from_byte(wide[j], 2), bits_of(wide[j + 2])));
    }
}

OPERATION void nf4_values(Vector codes, Vector (&out)[4]) {
    for (int j = 0; j < 4; ++j)
        out[j] = _mm512_permutexvar_ps(from_byte(codes, j), load(nf4_book.value));
}

OPERATION void nf4_values(Vector codes, Vector (&pairs)[2]) {
    Vector book = load(nf4_book.value);
    __m512i table = (__m512i)_mm512_cvtne2ps_pbh(book, book);
    for (int j = 0; j < 2; ++j)
        pairs[j] = floats_of(_mm512_permutexvar_epi16(from_byte(codes, j), table));
}

// As float16. Its exponent's top bit is set for NaN alone, whose other bits carry into it.
OPERATION void fp8_values(const uint8_t *bytes, Vector (&out)[4]) {
    for (int i = 0; i < 4; i += 2) {
        __m512i bits = _mm512_slli_epi16(_mm512_cvtepi8_epi16(avx2::load256(bytes + 16 * i)), 7);
        __m512i carried = _mm512_add_epi16(bits, _mm512_set1_epi16(0x80));
        bits = _mm512_xor_si512(bits, _mm512_and_si512(carried, _mm512_set1_epi16(0x4000)));
        out[i] = _mm512_cvtph_ps(_mm512_castsi512_si256(bits));
        out[i + 1] = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(bits, 1));
    }
}

constexpr int byte_bias(int) { return 0; }

template <int Top, int Count>
OPERATION Vector add_byte_products(Vector sums, const Vector *codes, const Vector *x) {
    for (int i = 0; i < Count; ++i)
        sums = floats_of(_mm512_dpbusd_epi32(bits_of(sums), bits_of(codes[i]), bits_of(x[i])));
    return sums;
}

OPERATION Vector add_pair_products(Vector sums, Vector a, Vector b) {
    return _mm512_dpbf16_ps(sums, (__m512bh)bits_of(a), (__m512bh)bits_of(b));
}

OPERATION Vector add_pair_multiples(Vector sums, Vector a, const float &b) {
#if defined(__GNUC__) && !defined(__clang__) // which would broadcast with an instruction of its own
    asm("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(sums) : "v"(a), "m"(b));
    return sums;
#else
    return add_pair_products(sums, a, broadcast(b));
#endif
}

OPERATION Vector round_to_pairs(Vector low, Vector high) {
    __m512i places = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8,
                                      23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    return floats_of(_mm512_permutexvar_epi16(places, (__m512i)_mm512_cvtne2ps_pbh(high, low)));
}

} // namespace
} // namespace quant::cpu

#include "../products/codes.hpp"

namespace quant::cpu::avx512 {

template <bool Bfloat16>
constexpr MethodTable table([](auto format) {
    return packed_methods<decltype(format), Bfloat16>();
});

const MethodTable *products(Avx512) { return &table<false>; }
const MethodTable *products(Avx512Bf16) { return &table<true>; }

} // namespace quant::cpu::avx512
#endif
