// What a warp does in one step of its sums: decode weights in registers, and multiply them with a
// slot of `in`. There are three ways, and a Variant picks one.
#pragma once

#include "wgmma.cuh"
#include "window.cuh"

#if QUANT_TENSOR_CORES
namespace quant::cuda {

// Adds the products of the 16 rows of W from 16 * tile, along the runs from `first` that share a
// scale. The tensor cores see only codes, and scales are applied to their sums.
template <class Format, class F, int RowTiles>
QUANT_DEVICE void add_scaled_dots(float (&sums)[RowTiles][4], const Window<Format> &window,
                                  int tile, int first, const Scaling (&s)[2],
                                  const Fragment (&b)[RowTiles]) {
    using D = Decoder<Format>;
    constexpr uint32_t one = shrunk_ones<F>;
    constexpr Fragment all_ones = {one, one, one, one};
    float dots[RowTiles][4] = {}, totals[RowTiles][4] = {};
#pragma unroll
    for (int run = first; run < first + D::runs_per_scale; ++run) {
        Unscaled w[2];
#pragma unroll
        for (int i = 0; i < 2; ++i)
            w[i] = D::template unscaled<F>(window.row(2 * tile + i), window.first_run + run, s[i]);
#pragma unroll
        for (int j = 0; j < RowTiles; ++j) {
            const uint32_t *x = b[j] + 2 * run;
            mma<F>(dots[j], {w[0].pairs[0], w[1].pairs[0], w[0].pairs[1], w[1].pairs[1]}, x[0],
                   x[1]);
            if constexpr (D::has_offset) mma<F>(totals[j], all_ones, x[0], x[1]);
        }
    }
#pragma unroll
    for (int i = 0; i < 4 * RowTiles; ++i) {
        int j = i / 4, c = i % 4, half = c / 2;
        sums[j][c] = fmaf(dots[j][c], s[half].scale, sums[j][c]);
        if constexpr (D::has_offset) sums[j][c] = fmaf(totals[j][c], s[half].offset, sums[j][c]);
    }
}

// For few rows. No weight is rounded.
template <class Format, class F, int RowTiles>
QUANT_DEVICE void exact_step(float (&sums)[2][RowTiles][4], Window<Format> window, Ring &ring) {
    ring.await_data();
    int in = ring.data();
#pragma unroll
    for (int group = 0; group < slice_columns / 32; ++group, window.skip_groups(1)) {
        Fragment b[RowTiles];
#pragma unroll
        for (int j = 0; j < RowTiles; ++j)
            load_operands(b[j], in + group / 2 * 8 * RowTiles * box_row_bytes, j, group % 2);
        Scalings<Format, 4, 2, true> scalings(window);
#pragma unroll
        for (int run = 0; run < 2; run += Decoder<Format>::runs_per_scale) {
            Scaling s[2][2] = {{scalings.at(0, run), scalings.at(1, run)},
                               {scalings.at(2, run), scalings.at(3, run)}};
            add_scaled_dots<Format, F>(sums[0], window, 0, run, s[0], b);
            add_scaled_dots<Format, F>(sums[1], window, 1, run, s[1], b);
        }
    }
    ring.release();
}

// For 16 rows from 16 * `sixteen`, a[part][i] becomes the A of run i of the window's group `group`.
template <class Format, class F, class Scalings>
QUANT_DEVICE void decode_group(Fragment (&a)[part_count<F>][2], const Window<Format> &window,
                               const Scalings &scalings, int sixteen, int group) {
    using D = Decoder<Format>;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        Row row = window.row(2 * sixteen + half);
        Scaling s = {};
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            if (i % D::runs_per_scale == 0) s = scalings.at(2 * sixteen + half, 2 * group + i);
            uint32_t pairs[2][part_count<F>];
            D::template decode<F>(row, window.first_run + 2 * group + i, s, pairs);
#pragma unroll
            for (int part = 0; part < part_count<F>; ++part)
                a[part][i][half] = pairs[0][part], a[part][i][half + 2] = pairs[1][part];
        }
    }
}

// For many rows. Weights are rounded to a 16-bit F. For float32 the products of parts that it can
// tell are added up, the smallest first, and apart from `sums`, since the tensor cores truncate.
template <class Format, class F, bool Backward, int RowTiles>
QUANT_DEVICE void mma_step(float (&sums)[2][RowTiles][4], Window<Format> window, Ring &ring) {
    constexpr int parts = part_count<F>;
    ring.await_data();
    int in = ring.data();
#pragma unroll 1
    for (int half = 0; half < 2; ++half, Backward ? window.skip_rows(32) : window.skip_groups(1)) {
        Fragment decoded[2][parts][2], a[2][parts][2], b[parts];
        Scalings<Format, 4, 2, false> scalings(window);
        decode_group<Format, F>(decoded[0], window, scalings, 0, 0);
        decode_group<Format, F>(decoded[1], window, scalings, 1, 0);
#pragma unroll
        for (int i = 0; i < 16 * parts; ++i) { // backward, all 32 x 32 are transposed
            int part = i / 16, tile = i / 8 % 2, place = i / 4 % 2, pair = i % 4;
            a[tile][part][place][pair] =
                Backward ? transposed(decoded[place][part][tile][pair / 2 + pair % 2 * 2])
                         : decoded[tile][part][place][pair];
        }
#pragma unroll
        for (int j = 0; j < RowTiles; ++j) {
#pragma unroll
            for (int part = 0; part < parts; ++part)
                load_operands(b[part], in + part * 8 * RowTiles * box_row_bytes, j, half);
#pragma unroll
            for (int tile = 0; tile < 2; ++tile) {
                float apart[4] = {};
#pragma unroll
                for (int order = parts - 1; order >= 0; --order) {
#pragma unroll
                    for (int i = 0; i < 2 * (order + 1); ++i) {
                        const uint32_t *x = b[order - i / 2] + i % 2 * 2;
                        mma<Operand<F>>(parts == 1 ? sums[tile][j] : apart, a[tile][i / 2][i % 2],
                                        x[0], x[1]);
                    }
#pragma unroll
                    for (int i = 0; i < 4; ++i)
                        if (order) apart[i] *= 1 / part_gain;
                }
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    if constexpr (parts > 1) sums[tile][j][i] += apart[i];
            }
        }
    }
    ring.release();
}

// A step is decoded while the tensor cores work on the one before, so each step releases the slot
// of that one, whose barrier is `last_slot`.
template <class F, int RowTiles>
QUANT_DEVICE void start_wgmma_step(float (&sums)[RowTiles][4], const Fragment (&a)[4], Ring &ring,
                                   Barrier &last_slot, int step) {
    ring.await_data();
    begin_wgmma_group();
#pragma unroll
    for (int i = 0; i < 4; ++i) wgmma<F>(sums, a[i], ring.data(), i);
    end_wgmma_group();
    await_wgmma<1>();
    if (threadIdx.x % 32 == 0 && (step || last_slot.address)) last_slot.arrive();
    last_slot = ring.drained();
    ring.advance();
}

// As mma_step() for a 16-bit F, forward on Hopper.
template <class Format, class F, int RowTiles>
QUANT_DEVICE void wgmma_step(float (&sums)[RowTiles][4], const Window<Format> &window, Ring &ring,
                             Barrier &last_slot, int step) {
    Scalings<Format, 2, 4, false> scalings(window);
    Fragment groups[2][1][2], a[4];
    decode_group<Format, F>(groups[0], window, scalings, 0, 0);
    decode_group<Format, F>(groups[1], window, scalings, 0, 1);
#pragma unroll
    for (int i = 0; i < 16; ++i) a[i / 4][i % 4] = groups[i / 8][0][i / 4 % 2][i % 4];
    start_wgmma_step<F>(sums, a, ring, last_slot, step);
}

} // namespace quant::cuda
#endif
