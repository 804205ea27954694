// Products on tensor cores, for every format, dtype and direction. job.cuh explains the scheme.
#pragma once

#include "boxed.cuh"
#include "nf4_steps.cuh"
#include "writing.cuh"

namespace quant::cuda {
namespace {

// With `Interleaved`, which is for NF4 on Hopper, x comes as interleaved_stage() takes it.
template <class Format, class F, int Rows, bool Backward, bool Interleaved = false>
struct TensorKernel {
    static constexpr bool has_scales = is_nf4<Format>, is_interleaved = Interleaved;
    QUANT_SHARED static constexpr Variant variant() {
        return {Rows, Backward, std::is_same_v<F, float>, QUANT_HOPPER};
    }

#if QUANT_TENSOR_CORES
    using Sums = float[variant().tiles()][Rows / 8][4];

    QUANT_DEVICE static constexpr bool reads_ahead() {
        return variant().is_boxed() && Rows == 256 && gains_by_reading_ahead<Format>;
    }

    QUANT_DEVICE static Share share_of(const Job &job, int team) {
        constexpr int in_bytes = variant().in_slot_bytes();
        unsigned tile = blockIdx.x / job.cluster, rank = blockIdx.x % job.cluster;
        int barriers = shared_memory() + 16 * team * (job.weight_slots + job.in_slots);
        int ins = shared_memory() + header_bytes +
                  variant().decoding_bytes(table_bytes<Format>, job.teams * job.warps);
        int windows = ins + job.teams * job.in_slots * in_bytes;
        Share share = {static_cast<int>(rank) * job.teams + team,
                       job.cluster * job.teams,
                       {barriers, windows + team * job.weight_slots * job.weight_slot_bytes,
                        job.weight_slots, job.weight_slot_bytes},
                       {barriers + 16 * job.weight_slots, ins + team * job.in_slots * in_bytes,
                        job.in_slots, in_bytes},
                       tile};
        share.find_corner(job, Rows);
        return share;
    }

    // Its addresses count from the start of a slot.
    QUANT_DEVICE static Window<Format> window_of(const Job &job, const Share &share, int stage,
                                                 unsigned warp) {
        constexpr int tiles = variant().tiles();
        Window<Format> window = {{},
                                 job.window_pitch >> job.strand_shift,
                                 variant().may_swizzle() ? job.scale_pitch : wide_scale_pitch};
        Corner corner(job, share, Backward, stage);
        int row = threadIdx.x % 32 / 4 + (Backward ? 0 : 16 * tiles * warp);
#pragma unroll
        for (int half = 0; half < 2; ++half) // rows that are 16 apart begin alike
            window.rows[half] = row_of_window(job, row + 8 * half, corner.byte);
        if (is_nf4<Format> && variant().may_swizzle()) window.rows[0].swizzle = row % 8 * 16;
#pragma unroll
        for (int i = 0; i < (Backward ? 8 : 2 * tiles); ++i)
            if (is_fp8<Format>) window.scales[i] = scale_of_row(job, corner.row + row + 8 * i);
        if (Backward) window.skip_groups((share.output & (job.window_columns - 1)) / 32 + warp);
        return window;
    }

    // Waits for a stage's window. `window` is that of any stage, and usually serves for all.
    QUANT_DEVICE static Window<Format> await_window(const Job &job, const Share &share, int stage,
                                                    int warp, Window<Format> window) {
        if constexpr (Backward ? is_fp8<Format>
                               : slice_columns / Format::values * Format::bytes % 16 != 0)
            window = window_of(job, share, stage, warp);
        for (Row &row : window.rows)
            row.codes += share.weights.data(), row.scales += share.weights.data();
        share.weights.await_data();
        return window;
    }

    // The loops are sure to run. Else the compiler would make each wgmma wait for the last.
    QUANT_DEVICE static void take_steps(const Job &job, Share &share, int warp, Sums &sums,
                                        [[maybe_unused]] Barrier &last_slot) {
        constexpr Variant variant = TensorKernel::variant();
        constexpr int steps = variant.steps(), unrolled = variant.uses_wgmma() ? steps : 1;
        Window<Format> first = window_of(job, share, share.first_stage, warp);
        keep_in_register(first.rows[0].codes), keep_in_register(first.rows[1].codes);
        [[maybe_unused]] Nf4Stepper<Operand<F>, Rows / 8> stepper(job.rounds_book);
#pragma unroll 1
        for (int stage = share.first_stage;;) {
            [[maybe_unused]] int left = job.length - stage * variant.stage_length();
            Window<Format> window = await_window(job, share, stage, warp, first);
            if constexpr (is_nf4<Format> && variant.is_exact()) {
                stepper.step(sums, window, share.in);
            } else if constexpr (Interleaved) {
                interleaved_stage<F>(sums[0], window, share.in, last_slot);
            } else {
#pragma unroll(unrolled)
                for (int step = 0; step < steps; ++step, window.skip_groups(box_columns / 32)) {
                    if (step && step * box_columns >= left) {
                        if (variant.may_persist()) share.weights.release(job.copies);
                        return;
                    }
                    if constexpr (variant.uses_wgmma() && is_nf4<Format>)
                        nf4_wgmma_step<F>(sums[0], window, share.in, last_slot, step);
                    else if constexpr (variant.uses_wgmma())
                        wgmma_step<Format, F>(sums[0], window, share.in, last_slot, step);
                    else if constexpr (variant.is_exact())
                        exact_step<Format, F>(sums, window, share.in);
                    else
                        mma_step<Format, F, Backward>(sums, window, share.in);
                }
            }
            share.weights.release(job.copies);
            if ((stage += share.stride) * variant.stage_length() >= job.length) return;
        }
    }

    QUANT_DEVICE static void multiply(const Job &job, Share &share, int warp, Sums &sums,
                                      Barrier &last_slot) {
        if (share.first_stage * variant().stage_length() >= job.length) return;
        if constexpr (variant().is_boxed())
            take_boxed_steps<Format, F, reads_ahead()>(job, share, warp, sums[0]);
        else
            take_steps(job, share, warp, sums, last_slot);
        if constexpr (variant().uses_wgmma()) finish_wgmma(sums[0]);
        if constexpr (variant().is_exact() ||
                      (always_shrinks<Format, F> && !variant().is_boxed())) {
#pragma unroll
            for (int i = 0; i < variant().tiles() * Rows / 2; ++i) // every sum
                sums[i / (Rows / 2)][i % (Rows / 2) / 4][i % 4] *= 1 / shrinkage<F>;
        }
    }

    QUANT_DEVICE static void add_and_write(const Job &job, const Share &share, int team, int warp,
                                           Sums &sums) {
        constexpr bool in_turn = variant().adds_in_turn(),
                       spread = is_nf4<Format> && variant().is_exact();
        // The first wait frees the rings.
        int turn = in_turn ? team : 0, turns = in_turn ? job.teams : 1;
#pragma unroll 1
        for (int i = 0; i < turns; ++i) {
            sync_teams(job);
            if (i == turn) store_sums<spread>(job, sums, in_turn ? 0 : team, warp, turn > 0);
        }
        sync_cluster(job);
        auto column = [](unsigned i) { return variant().is_boxed() ? column_of<Format>(i) : i; };
        write_tile<F, TensorKernel>(job, share.row, share.output, blockIdx.x % job.cluster, column);
        __syncwarp();
        leave_cluster(job);
    }

    QUANT_DEVICE static void run(const Job &job) {
        admit_next_kernel();
        // The shuffle tells the compiler that all lanes agree.
        unsigned warp = __shfl_sync(whole_warp, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
        unsigned multiplying = job.teams * job.warps;
        bool copies = warp >= multiplying;
        if (copies) warp -= multiplying;
        unsigned size = copies ? job.copying_warps : job.warps, team = warp / size;
        warp %= size;
        Share share = share_of(job, team);
        if (copies) set_up_barriers<TensorKernel>(job, share.weights, 32 * warp + lane);
        __syncthreads();
        if (copies) {
            if constexpr (variant().lends_registers()) set_registers<56>();
            return fill_rings<TensorKernel>(job, share, warp);
        }
        if constexpr (variant().lends_registers()) set_registers<224>();
        if constexpr (is_nf4<Format> && !variant().is_boxed()) {
            Decoder<Nf4>::prepare<F, variant().is_exact()>(32 * multiplying, job.rounds_book);
            sync_teams(job);
        }
        await_stream();
        if constexpr (Backward) write_d_bias<F>(job);
        Barrier last_slot = {};
#pragma unroll 1
        do {
            Sums sums = {};
            multiply(job, share, warp, sums, last_slot);
            if (!variant().may_persist() || !job.is_persistent)
                return add_and_write(job, share, team, warp, sums);
            if constexpr (variant().may_persist())
                write_through_boxes<F>(job, sums[0],
                                       shared_memory() + header_bytes + table_bytes<Format>,
                                       share.row, share.output);
        } while (share.take_next_tile<TensorKernel>(job));
    }
#endif
};

template <class Kernel>
__global__ __launch_bounds__(Kernel::variant().most_threads(),
                             1) void tensor_product(const QUANT_GRID_CONSTANT Job job) {
#if QUANT_TENSOR_CORES
    if constexpr (Kernel::variant().exists() && (QUANT_HOPPER || !Kernel::is_interleaved))
        Kernel::run(job);
#endif
}

} // namespace
} // namespace quant::cuda
