// The tensor-core and asynchronous-copy instructions of compute capability 8.0 and newer.
#pragma once

#include "packs.cuh"

#if __CUDA_ARCH__ >= 800
namespace quant::cuda {

// sums += A * B for a 16 x 16 A and a 16 x 8 B, each spread over the warp in pairs of elements.
// With g = lane / 4 and t = lane % 4, a lane holds:
//   a0, a2     row g of A, at the same two pairs of positions as its b0, b1
//   a1, a3     row g + 8 of A, likewise
//   b0, b1     column g of B
//   sums       rows g, g, g + 8, g + 8 at columns 2t, 2t + 1, 2t, 2t + 1
template <class F>
QUANT_DEVICE void mma(float (&sums)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                      uint32_t b0, uint32_t b1) {
#define QUANT_MMA(type)                                                                            \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
    if constexpr (std::is_same_v<F, bfloat16>)
        QUANT_MMA("bf16");
    else
        QUANT_MMA("f16");
#undef QUANT_MMA
}

// Adds two pairs of F.
template <class F> QUANT_DEVICE uint32_t add_pairs(uint32_t a, uint32_t b) {
    uint32_t sum;
    if constexpr (std::is_same_v<F, bfloat16>)
        asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(0x3f803f80), "r"(b));
    else
        asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    return sum;
}

// (bits & mask) | set, as one instruction; with two constants the compiler would use two.
QUANT_DEVICE uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t set) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(set));
    return result;
}

QUANT_DEVICE uint32_t shared_address(const void *at) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(at));
}

template <int Bytes> QUANT_DEVICE void copy_async(void *shared, const void *global) {
    if constexpr (Bytes == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
                     "l"(global)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(shared)),
                     "l"(global), "n"(Bytes)
                     : "memory");
}

QUANT_DEVICE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until no more than `Pending` of the warp's groups of copies are unfinished.
template <int Pending> QUANT_DEVICE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
    __syncwarp();
}

// Each lane names 16 bytes. Word i of a lane's result is word t of what lane 8i + g named.
QUANT_DEVICE void load_matrices(uint32_t (&words)[4], const void *shared) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(shared))
                 : "memory");
}

} // namespace quant::cuda
#endif
