// Writes results. At the end of a tile the teams' sums meet in shared memory, and are added in a
// fixed order.
#pragma once

#include "../sums.cuh"
#include "wgmma.cuh"

#if QUANT_TENSOR_CORES
namespace quant::cuda {

// Where four or fewer of a team's sums lie, once the rings are no longer needed.
QUANT_DEVICE int sums_at(const Job &job, int rows, int team, int row, int output) {
    return shared_memory() + header_bytes +
           4 * ((team * rows + row) * (job.outputs + sum_padding) + output);
}

// A lane's two columns of sums are neighbouring rows of `out`, or with `Spread` four apart.
template <bool Spread, int Tiles, int RowTiles>
QUANT_DEVICE void store_sums(const Job &job, float (&sums)[Tiles][RowTiles][4], int team, int warp,
                             bool adds) {
    unsigned lane = threadIdx.x % 32;
    auto for_each = [&](auto visit) {
#pragma unroll
        for (int row = 0; row < 2 * RowTiles; ++row) {
            int at =
                sums_at(job, 8 * RowTiles, team,
                        row / 2 * 8 + (Spread ? lane % 4 + row % 2 * 4 : lane % 4 * 2 + row % 2),
                        16 * Tiles * warp + lane / 4);
#pragma unroll
            for (int i = 0; i < 2 * Tiles; ++i)
                visit(sums[i / 2][row / 2][i % 2 * 2 + row % 2], shared<float>(at)[8 * i]);
        }
    };
    if (adds) for_each([](float &sum, float &stored) { sum += stored; });
    for_each([](float &sum, float &stored) { stored = sum; });
}

// Waits for the multiplying warps of the thread block, or of the cluster.
QUANT_DEVICE void sync_teams(const Job &job) {
    asm volatile("bar.sync 1, %0;" ::"r"(32 * job.teams * job.warps) : "memory");
}
QUANT_DEVICE void sync_cluster(const Job &job) {
#if QUANT_HOPPER
    if (job.cluster > 1) {
#if QUANT_TOOLKIT >= 1208 // a fence for shared memory alone is quicker
        asm volatile("fence.release.sync_restrict::shared::cta.cluster; "
                     "barrier.cluster.arrive.relaxed.aligned;" ::
                         : "memory");
#else
        asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
#endif
        asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
        return;
    }
#endif
    sync_teams(job);
}

// Waits until the cluster's other blocks have read this one's sums.
QUANT_DEVICE void leave_cluster(const Job &job) {
#if QUANT_HOPPER
    if (job.cluster > 1)
        asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                         : "memory");
#endif
}

// The multiplying warps do this while they wait for their first stage, which saves a launch.
template <class F> QUANT_DEVICE void write_d_bias(const Job &job) {
    if (!job.d_bias) return;
    ColumnSums<F> sums = {static_cast<const F *>(job.d_y), static_cast<F *>(job.d_bias),
                          job.d_y_rows, job.length};
    auto of_warp = shared<float[summed_columns]>(shared_memory() + barrier_bytes);
#pragma unroll 1
    for (int64_t first = int64_t{blockIdx.x} * summed_columns; first < job.length;
         first += int64_t{gridDim.x} * summed_columns) {
        sums.run(first, job.teams * job.warps, of_warp, [&] { sync_teams(job); });
        sync_teams(job);
    }
}

// Sets four sums from each of `Count` places in a thread block of the cluster. Another block's
// memory is slow, so there it reads only the first `wanted`.
template <int Count>
QUANT_DEVICE void load_sums(float4 (&sums)[Count], const int (&at)[Count], int wanted, int block,
                            int rank) {
#if QUANT_HOPPER
    if (block != rank) {
#pragma unroll
        for (int i = 0; i < Count; ++i)
            if (i == 0 || i < wanted)
                asm volatile("{ .reg .b32 at; mapa.shared::cluster.u32 at, %4, %5; "
                             "ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [at]; }"
                             : "=f"(sums[i].x), "=f"(sums[i].y), "=f"(sums[i].z), "=f"(sums[i].w)
                             : "r"(at[i]), "r"(block));
        return;
    }
#endif
#pragma unroll
    for (int i = 0; i < Count; ++i) sums[i] = *shared<float4>(at[i]);
}

// Every multiplying thread of the cluster takes four outputs, in every so many rows.
template <class F, class Kernel, class ColumnOf>
QUANT_DEVICE void write_tile(const Job &job, int first_row, int first_output, int rank,
                             ColumnOf column_of) {
    unsigned across = job.outputs / 4, down = 32 * job.teams * job.warps / across;
    int row = threadIdx.x / across, output = threadIdx.x % across * 4;
    int column = column_of(first_output + output), left = job.out_columns - column;
    if (left <= 0) return;
    float bias[4] = {};
#pragma unroll
    for (int j = 0; j < 4; ++j)
        if (job.bias && j < left) bias[j] = widen(static_cast<const F *>(job.bias)[column + j]);
    constexpr int Rows = Kernel::variant().rows;
    constexpr bool in_turn = Kernel::variant().adds_in_turn();
    constexpr int batch = in_turn ? 8 : 1; // rows whose loads are in flight together
    int rows = lesser(job.in.rows - first_row, Rows), teams = in_turn ? 1 : job.teams;
    int stride = down * job.cluster;
    row = row * job.cluster + rank;
    F *to = static_cast<F *>(job.out) + int64_t{first_row + row} * job.out_columns + column;
    int64_t to_next = int64_t{stride} * job.out_columns;
    bool is_packed = job.out_columns % 4 == 0 && is_aligned<4>(to);
#pragma unroll 1
    for (; row < rows; row += batch * stride) {
        float totals[batch][4];
        int wanted = 0;
#pragma unroll
        for (int i = 0; i < batch; ++i) wanted += row + i * stride < rows;
#pragma unroll
        for (int i = 0; i < 4 * batch; ++i) totals[i / 4][i % 4] = bias[i % 4];
#pragma unroll(in_turn ? 1 : 4)
        for (int part = 0, team = 0, block = 0; part < job.cluster * teams; ++part) {
            int at[batch];
            float4 sums[batch] = {};
#pragma unroll
            for (int i = 0; i < batch; ++i)
                at[i] = sums_at(job, Rows, team, lesser(row + i * stride, Rows - 1), output);
            load_sums(sums, at, wanted, block, in_turn || job.cluster == 1 ? rank : -1);
#pragma unroll
            for (int i = 0; i < batch; ++i) {
                totals[i][0] += sums[i].x, totals[i][1] += sums[i].y;
                totals[i][2] += sums[i].z, totals[i][3] += sums[i].w;
            }
            if (++team == teams) team = 0, ++block;
        }
        if (is_packed) {
#pragma unroll
            for (int i = 0; i < batch; ++i, to += to_next)
                if (row + i * stride < rows) Pack<F, 4>::narrowed(totals[i]).store(to);
        } else {
#pragma unroll 1
            for (int j = 0; j < lesser(left, 4); ++j) {
#pragma unroll
                for (int i = 0; i < batch; ++i) {
                    if (row + i * stride < rows) to[i * to_next + j] = narrow<F>(totals[i][0]);
                    for (int k = 0; k < 3; ++k) totals[i][k] = totals[i][k + 1];
                }
            }
            to += batch * to_next;
        }
    }
}

// A lone team of eight warps rounds its sums, and turns them through two boxes, 64 rows at a time.
// The rows of `out` must begin at multiples of 16 bytes.
template <class F, int RowTiles>
QUANT_DEVICE void write_through_boxes(const Job &job, float (&sums)[RowTiles][4], int boxes,
                                      int first_row, int first_output) {
    // Working these out again for each tile leaves their registers to the products.
    unsigned thread = opaque(threadIdx.x) % 256u, lane = thread % 32, warp = thread / 32;
    float bias[2] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i)
        if (int output = first_output + 16 * warp + 8 * i + lane / 4;
            job.bias && output < job.out_columns)
            bias[i] = widen(static_cast<const F *>(job.bias)[output]);
    int stored = boxes + warp / 4 * decoded_box_bytes +
                 swizzled(lane / 16 * 8 + lane % 8, warp % 4 * 2 + lane / 8 % 2);
    int loaded = boxes + thread / 8 % 2 * decoded_box_bytes + swizzled(thread / 16, thread % 8);
    int row = first_row + thread / 16, column = first_output + thread % 16 * 8;
    int rows = column < job.out_columns ? job.in.rows - row : 0;
    F *to = static_cast<F *>(job.out) + int64_t{row} * job.out_columns + column;
#pragma unroll
    for (int first = 0; first < 8 * RowTiles; first += 64) {
#pragma unroll
        for (int down = 0; down < 64; down += 16) {
            Fragment pairs;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float *two = sums[(first + down) / 8 + i / 2] + i % 2 * 2;
                float totals[2] = {bias[i % 2] + two[0], bias[i % 2] + two[1]};
                pairs[i] = Pack<F, 2>::narrowed(totals).bits;
            }
            store_transposed(stored + down * box_row_bytes, pairs);
        }
        sync_teams(job);
        uint4 eights[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) eights[i] = *shared<uint4>(loaded + 16 * i * box_row_bytes);
        sync_teams(job);
#pragma unroll
        for (int i = 0; i < 4; ++i, to += int64_t{16} * job.out_columns)
            if (first + 16 * i < rows) *reinterpret_cast<uint4 *>(to) = eights[i];
    }
}

} // namespace quant::cuda
#endif
