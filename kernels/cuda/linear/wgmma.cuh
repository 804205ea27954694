// Hopper's tensor-core instructions, which four warps issue together. Each warp's share of the
// operands is laid out as for mma. Only kernels for Hopper instantiate these.
#pragma once

#include "mma.cuh"

#if QUANT_TENSOR_CORES
namespace quant::cuda {

// Four warps give up registers, or take those that others have given up.
template <int Count> QUANT_DEVICE void set_registers() {
    if constexpr (Count < 168)
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
    else
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// clang-format off
#define QUANT_SUMS_8(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define QUANT_SUMS_32(j) QUANT_SUMS_8(j), QUANT_SUMS_8(j + 1), QUANT_SUMS_8(j + 2), QUANT_SUMS_8(j + 3)
#define QUANT_SUMS_64(j) QUANT_SUMS_32(j), QUANT_SUMS_32(j + 4)
#define QUANT_SUMS_128(j) QUANT_SUMS_64(j), QUANT_SUMS_64(j + 8)
#define QUANT_SUMS_256(j) QUANT_SUMS_128(j), QUANT_SUMS_128(j + 16)
#define QUANT_TEN(n) "%" #n "0, %" #n "1, %" #n "2, %" #n "3, %" #n "4, %" #n "5, %" #n "6, %" #n "7, %" #n "8, %" #n "9, "
#define QUANT_THIRTY QUANT_TEN() QUANT_TEN(1) QUANT_TEN(2)
#define QUANT_SIXTY QUANT_THIRTY QUANT_TEN(3) QUANT_TEN(4) QUANT_TEN(5)
#define QUANT_NAMES_32 "{" QUANT_TEN() "%10, %11, %12, %13, %14, %15}, "
#define QUANT_NAMES_64 "{" QUANT_THIRTY "%30, %31}, "
#define QUANT_NAMES_128 "{" QUANT_SIXTY "%60, %61, %62, %63}, "
#define QUANT_NAMES_256 "{" QUANT_SIXTY QUANT_TEN(6) QUANT_TEN(7) QUANT_TEN(8) QUANT_TEN(9) \
    QUANT_TEN(10) QUANT_TEN(11) "%120, %121, %122, %123, %124, %125, %126, %127}, "
#define QUANT_TYPED_WGMMA(n, Type, type, operands, ...) \
    if constexpr (8 * Tiles == n && std::is_same_v<F, Type>) \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " " \
                     QUANT_NAMES_##n operands : QUANT_SUMS_##n(0) : __VA_ARGS__)
#define QUANT_WGMMA(n, ...) \
    QUANT_TYPED_WGMMA(n, bfloat16, "bf16", __VA_ARGS__); \
    QUANT_TYPED_WGMMA(n, float16, "f16", __VA_ARGS__)
// clang-format on

// How wgmma is told of a box: the 128-byte swizzle, the distance between groups of eight rows, and
// the address.
QUANT_DEVICE uint64_t descriptor(int box, int offset) {
    return uint64_t{1} << 62 | uint64_t{8 * box_row_bytes / 16} << 32 |
           ((box & 0x3ffffu) / 16 + offset / 16);
}

// Four warps start sums[j] += A * B for every j, where B is sixteen columns of a box. `sums` and
// `a` belong to the tensor cores until await_wgmma().
template <class F, int Tiles>
QUANT_DEVICE void wgmma(float (&sums)[Tiles][4], const Fragment &a, int box, int quarter) {
#define QUANT_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor(box, 32 * quarter))
    QUANT_WGMMA(64, "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;", QUANT_INPUTS);
    QUANT_WGMMA(128, "{%64, %65, %66, %67}, %68, 1, 1, 1, 0;", QUANT_INPUTS);
    QUANT_WGMMA(256, "{%128, %129, %130, %131}, %132, 1, 1, 1, 0;", QUANT_INPUTS);
#undef QUANT_INPUTS
}

// The same, where A is the transpose of sixteen rows of a box.
template <class F, int Tiles>
QUANT_DEVICE void transposing_wgmma(float (&sums)[Tiles][4], int a_box, int box, int quarter) {
    uint64_t a = descriptor(a_box, 16 * box_row_bytes * quarter), b = descriptor(box, 32 * quarter);
    QUANT_WGMMA(32, "%16, %17, 1, 1, 1, 1, 0;", "l"(a), "l"(b));
    QUANT_WGMMA(64, "%32, %33, 1, 1, 1, 1, 0;", "l"(a), "l"(b));
    QUANT_WGMMA(128, "%64, %65, 1, 1, 1, 1, 0;", "l"(a), "l"(b));
    QUANT_WGMMA(256, "%128, %129, 1, 1, 1, 1, 0;", "l"(a), "l"(b));
}

// The reverse of load_matrices(), but each matrix is transposed.
QUANT_DEVICE void store_transposed(int row, const Fragment &from) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
        "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
        : "memory");
}

QUANT_DEVICE void begin_wgmma_group() { asm volatile("wgmma.fence.sync.aligned;"); }
QUANT_DEVICE void end_wgmma_group() { asm volatile("wgmma.commit_group.sync.aligned;"); }
// Waits for all groups but the `Latest`.
template <int Latest> QUANT_DEVICE void await_wgmma() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Latest));
}

// Waits for them all, and keeps the compiler from reading their sums any sooner.
template <int Tiles> QUANT_DEVICE void finish_wgmma(float (&sums)[Tiles][4]) {
    await_wgmma<0>();
#pragma unroll
    for (int i = 0; i < 4 * Tiles; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4]));
}

} // namespace quant::cuda
#endif
