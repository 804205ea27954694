// The vector operations that an instruction set's products.cpp defines, before it includes
// kernels.hpp or codes.hpp. QUANT_VECTOR and QUANT_VECTOR_INLINE mark the functions that use them.
//
// For kernels.hpp and decoded_methods():
//   Vector, lanes              a register, and how many 32-bit words it holds: 4, 8 or 16
//   weight_sums, code_sums, gradient_vectors by gradient_rows
//                              how many sums each kernel of tiles.hpp keeps in registers
//   broadcast, load, store, add, multiply_add, sum_of
//
// For codes.hpp and packed_methods(), where a group is 16 bytes of a vector:
//   load_blocks<S, At>(bytes)  group g from bytes + At + S * g
//   load_halves<S, At>(bytes)  the float16 there, widened, in the four lanes of group g
//   load_repeated<Size>        16 or 32 bytes, over and over
//   load_doubled(bytes, half)  that half of each 32 bytes, twice
//   first_groups(x, count)     zeros after some of the groups
//   shift_groups(x, by)        moves group g's bits right by by[g], with anything in their place
//   high_nibbles               the same, by four
//   keep_bits, flip_bits       each byte and a mask, or exclusive or
//   join_bits(a, b, mask)      the low nibbles of a, with the masked bits of b
//   look_up_bytes(table, x)    for bytes below 16
//   bits_to_bytes(x, first)    the 16 bits from each group's byte `first`, as bytes of 0 or 255
//   half_powers                2^(byte - 128) of each group's first byte, and infinity for 255
//   code_values<Top, Zero>     out[j] is byte j of each word less Zero, as a float; for bfloat16,
//                              out[j] pairs bytes j and j + 2. If Top is 15, the low nibble alone
//   nf4_values                 the same, through the code book
//   fp8_values(bytes, out)     four vectors of float8_e4m3fn in order, 256 times too small
//   Eight                      eight floats, with the functions of avx2/scales.hpp
//   spread(eight, first)       eight[first + g] in the four lanes of group g
//   pad_eight                  a vector with the same sum
//
// Those below stay undefined in a set that has no method for them.
#pragma once

namespace quant::cpu {

// Adds to each word's integer the products of its bytes: codes less byte_bias(Top), and signed x.
template <int Top, int Count, class V> V add_byte_products(V sums, const V *codes, const V *x);
template <class Integer> constexpr int byte_bias(Integer top);
template <class V> V integers_to_floats(V);
template <class V> V multiply(V, V);

// Adds to each float the products of its word's two bfloat16.
template <class V> V add_pair_products(V sums, V a, V b);
template <class V> V add_pair_multiples(V sums, V a, const float &b);
template <class V> V round_to_pairs(V low, V high);

} // namespace quant::cpu
