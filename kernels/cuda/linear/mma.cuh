// The tensor cores' instructions.
//
// A warp's operands are spread over its lanes in pairs of 16-bit elements. With g = lane / 4 and
// t = lane % 4, a lane holds:
//   a[0], a[2]   row g of a 16 x 16 A, at columns 2t and 2t + 1, and 2t + 8 and 2t + 9
//   a[1], a[3]   row g + 8, likewise
//   b0, b1       column g of a 16 x 8 B, at the rows of those numbers
//   sums         rows g, g, g + 8, g + 8 at columns 2t, 2t + 1, 2t, 2t + 1
// Here A is weights, and a column of B is a row of `in`.
#pragma once

#include "copies.cuh"

#if QUANT_TENSOR_CORES
namespace quant::cuda {

using Fragment = uint32_t[4];

// sums += A * B
template <class F>
QUANT_DEVICE void mma(float (&sums)[4], const Fragment &a, uint32_t b0, uint32_t b1) {
#define QUANT_MMA(type)                                                                            \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (std::is_same_v<F, bfloat16>)
        QUANT_MMA("bf16");
    else
        QUANT_MMA("f16");
#undef QUANT_MMA
}

// Where a box keeps the given 16 bytes of a row. It is the copy engine's 128-byte swizzle.
QUANT_DEVICE int swizzled(int row, int chunk) {
    return row * box_row_bytes + (chunk ^ row % 8) * 16;
}

// Four matrices of eight rows of 16 bytes. Each lane names a row, and gets four bytes of each row
// g.
QUANT_DEVICE void load_matrices(Fragment &to, int row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
}

// Two B, one after the other: the first or second 32 columns of rows 8j to 8j + 7 of a box.
QUANT_DEVICE void load_operands(Fragment &b, int box, int j, int half) {
    unsigned lane = threadIdx.x % 32;
    load_matrices(b, box + swizzled(lane % 8, 4 * half + lane / 8) + 8 * j * box_row_bytes);
}

// Transposes 8 x 8 elements, of which each lane has a pair.
QUANT_DEVICE uint32_t transposed(uint32_t pair) {
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

// a * b + c, for pairs of F.
template <class F> QUANT_DEVICE uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
    if constexpr (std::is_same_v<F, bfloat16>)
        asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    else
        asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}
template <class F> constexpr uint32_t ones = std::is_same_v<F, bfloat16> ? 0x3f803f80 : 0x3c003c00;

} // namespace quant::cuda
#endif
