// y = x * W^T + bias for NF4 weights and one row of x, without tensor cores.
//
// Looking codes up in shared memory is what takes the time, so W and x do not go through it. W is
// cut into strips of 1,024 columns. A lane keeps its 32 elements of x in registers while its warp
// walks down a strip, a batch of rows at a time.
#pragma once

#include "../../ops/linear.hpp"
#include "../launch.cuh"
#include "nf4_table.cuh"

namespace quant::cuda {
namespace {

constexpr int row_warps = 8, row_blocks_per_multiprocessor = 2, batch_rows = 4;
constexpr float headroom = 32; // sums are this much too small, or a group's could overflow unscaled
constexpr int most_strip_sums = 4096; // for a thread block: its rows of W times the strips

// A thread block's rows of W, in groups of 32 weights.
struct Band {
    const uint4 *codes;
    const float *absmax;
    uint32_t skipped; // groups that share the first absmax, but come before the band
    int shift, rows, row_groups;
};

// Loads what is read once: past the first-level cache, and with its neighbours into the second.
QUANT_DEVICE void load_group(const uint4 *codes_at, const float *scale_at, uint4 &codes,
                             float &scale) {
#if __CUDA_ARCH__ >= 900
    asm volatile("ld.global.L1::no_allocate.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(codes.x), "=r"(codes.y), "=r"(codes.z), "=r"(codes.w)
                 : "l"(codes_at));
    asm volatile("ld.global.L1::no_allocate.L2::256B.f32 %0, [%1];" : "=f"(scale) : "l"(scale_at));
#else
    codes = __ldcg(codes_at), scale = __ldcg(scale_at);
#endif
}

// One lane's group from each row of a batch.
struct RowBatch {
    uint4 codes[batch_rows];
    float scales[batch_rows];

    QUANT_DEVICE void load(const Band &band, int row, int group) {
#pragma unroll
        for (int i = 0; i < batch_rows; ++i) {
            uint32_t at = lesser(row + i, band.rows - 1) * band.row_groups + group;
            load_group(band.codes + at, band.absmax + ((band.skipped + at) >> band.shift), codes[i],
                       scales[i]);
        }
    }

    // Returns the warp's sum for row lane / 8, to which only lanes that are `inside` W add.
    QUANT_DEVICE float multiply(const PairTable &table, const float (&x)[32], bool inside,
                                int lane) const {
        float sums[batch_rows];
#pragma unroll
        for (int i = 0; i < batch_rows; ++i) {
            uint32_t words[4] = {codes[i].x, codes[i].y, codes[i].z, codes[i].w};
            float even = 0, odd = 0;
#pragma unroll
            for (int j = 0; j < 16; ++j) {
                float2 pair = table.floats_at(words[j / 4], j % 4);
                even = fmaf(pair.x, x[2 * j], even), odd = fmaf(pair.y, x[2 * j + 1], odd);
            }
            sums[i] = inside ? (even + odd) * scales[i] : 0;
        }
        auto keep_one = [=](float low, float high, int distance) {
            bool is_high = lane & distance;
            return (is_high ? high : low) +
                   __shfl_xor_sync(whole_warp, is_high ? low : high, distance);
        };
        float sum = keep_one(keep_one(sums[0], sums[2], 16), keep_one(sums[1], sums[3], 16), 8);
#pragma unroll
        for (int distance = 4; distance; distance /= 2)
            sum += __shfl_xor_sync(whole_warp, sum, distance);
        return sum;
    }
};

// Sets sums[row] for the rows from `row` to `end` of one strip, loading a batch ahead.
template <class F>
QUANT_DEVICE void walk_strip(const Band &band, const PairTable &table, const F *in, int strip,
                             int row, int end, float *sums) {
    constexpr int N = pack_size<F>;
    int lane = threadIdx.x % 32, group = lesser(32 * strip + lane, band.row_groups - 1);
    bool inside = group == 32 * strip + lane;
    RowBatch batches[2];
    batches[0].load(band, row, group);
    float x[32];
#pragma unroll
    for (int j = 0; j < 32; j += N) Pack<F, N>::load(in + 32 * group + j).widen_to(x + j);
    for (;;) {
#pragma unroll
        for (int turn = 0; turn < 2; ++turn) {
            if (row + batch_rows < end) batches[1 - turn].load(band, row + batch_rows, group);
            float sum = batches[turn].multiply(table, x, inside, lane);
            if (lane % 8 == 0) sums[row + lane / 8] = sum;
            if ((row += batch_rows) >= end) return;
        }
    }
}

template <class F>
__global__ __launch_bounds__(32 * row_warps, row_blocks_per_multiprocessor) void nf4_row_product(
    nf4::Encoded weights, Product<F> p, int64_t all_batches) {
    __shared__ __align__(16) PairTable table;
    __shared__ float sums[most_strip_sums];
    admit_next_kernel();
    table.fill_with_floats(32 * row_warps, 1 / headroom);
    int64_t first = all_batches * blockIdx.x / gridDim.x, n = first * batch_rows;
    int batches = static_cast<int>(all_batches * (blockIdx.x + 1) / gridDim.x - first);
    int height = batches * batch_rows, shift = weights.shift - 5;
    int row_groups = static_cast<int>(p.K / 32), strips = (row_groups + 31) / 32;
    int64_t group = n * row_groups;
    Band band = {
        reinterpret_cast<const uint4 *>(weights.packed) + group, weights.absmax + (group >> shift),
        static_cast<uint32_t>(group) & ((1 << shift) - 1),       shift,
        static_cast<int>(lesser<int64_t>(p.N - n, height)),      row_groups,
    };
    __syncthreads();
    await_stream();

    // The warps share out the strips, laid end to end.
    int warp = __shfl_sync(whole_warp, threadIdx.x / 32, 0);
    int at = strips * batches * warp / row_warps * batch_rows;
    int end = strips * batches * (warp + 1) / row_warps * batch_rows;
    for (int strip = at / height; at < end; at = ++strip * height) {
        int top = strip * height;
        walk_strip(band, table, p.in, strip, at - top, lesser(end - top, height), sums + top);
    }
    __syncthreads();
    for (int row = threadIdx.x; row < band.rows; row += 32 * row_warps) {
        float total = 0;
        for (int strip = 0; strip < strips; ++strip) total += sums[strip * height + row];
        p.out[n + row] = narrow<F>(total * headroom + (p.bias ? widen(p.bias[n + row]) : 0));
    }
}

// Returns false, having done nothing, if the shapes or the alignment do not suit.
template <class F>
bool try_row_product(Context context, nf4::Encoded weights, const Product<F> &p) {
    if (p.rows != 1 || p.K == 0 || p.K % 32 || !is_aligned<pack_size<F>>(p.in) ||
        !is_aligned<16>(weights.packed))
        return false;
    int64_t most_batches = most_strip_sums / batch_rows / cdiv(p.K, 1024);
    if (most_batches == 0) return false;
    int64_t batches = cdiv(p.N, batch_rows);
    int64_t wave =
        row_blocks_per_multiprocessor * device_attribute(context, cudaDevAttrMultiProcessorCount);
    int64_t blocks = lesser(cdiv(batches, wave * most_batches) * wave, batches);
    launch(context, nf4_row_product<F>, {grid_for(blocks, 1), 32 * row_warps}, weights, p, batches);
    return true;
}

} // namespace
} // namespace quant::cuda
