// The copying warps, which run ahead of their team so that memory never idles.
#pragma once

#include "../launch.cuh"
#include "mma.cuh"

#if QUANT_TENSOR_CORES
namespace quant::cuda {
namespace {

// A team's share of a job.
struct Share {
    int first_stage, stride; // its stages, as far as the sums go
    Ring weights, in;
    unsigned tile;
    int row = 0, output = 0; // the tile's corner

    // Tiles are counted down each band of rows, and then across it.
    QUANT_DEVICE void find_corner(const Job &job, int rows) {
        unsigned top = tile / job.band_tiles * job.band, place = tile % job.band_tiles;
        unsigned height = lesser<unsigned>(job.band, job.tiles_down - top);
        row = (top + place % height) * rows, output = place / height * job.outputs;
    }

    // Returns whether there is one.
    template <class Kernel> QUANT_DEVICE bool take_next_tile(const Job &job) {
        if (!Kernel::variant().may_persist() || (tile += gridDim.x) >= job.tiles) return false;
        find_corner(job, Kernel::variant().rows);
        return true;
    }
};

// Where a stage's window begins in W.
struct Corner {
    int row, byte;

    QUANT_DEVICE Corner(const Job &job, const Share &share, bool is_backward, int stage)
        : row(is_backward ? stage * job.window_rows : share.output),
          byte(job.window_bytes *
               (is_backward ? share.output >> (__ffs(job.window_columns) - 1) : stage)) {}
};

// Who copies W and its scales, apart from the copy engine. That is all the team's copying warps,
// unless the first must feed wgmma, which is not to be kept waiting.
struct Copiers {
    int first, count; // threads

    QUANT_DEVICE Copiers(const Job &job, Variant variant)
        : first(variant.uses_wgmma() && job.copying_warps > 1 ? 32 : 0),
          count(job.copies ? 32 * job.copying_warps - first : 0) {}
};

// Copies are of aligned 16 bytes, so each row of a window starts up to 15 bytes into its place.
// What lies past the end of a row, or of W, becomes zeros, which every format decodes to zeros.
QUANT_DEVICE void copy_window(const Job &job, int to, Corner corner, unsigned thread,
                              unsigned threads) {
    const Matrix &w = job.weights;
    int first_row = corner.row, byte = corner.byte;
    unsigned chunks = job.window_pitch / 16, stride = threads / chunks;
    int row = thread / chunks, chunk = thread % chunks;
    if (row >= stride) return;
    uintptr_t at = reinterpret_cast<uintptr_t>(w.data) + (first_row + row) * w.row_bytes + byte;
    int left = lesser<int>(w.row_bytes - byte, job.window_bytes) - 16 * chunk;
    int inner_rows = lesser(job.inner_rows - first_row, job.window_rows);
    auto valid = [&] { return lesser(greater<int>(left + at % 16, 0), 16); };
    auto source = [&] { return reinterpret_cast<const uint8_t *>(at / 16 * 16); };
    auto advance = [&] {
        row += stride, at += stride * w.row_bytes, to += stride * job.window_pitch;
    };
    to += 16 * thread, at += 16 * chunk;
#pragma unroll 4
    for (; row < inner_rows; advance()) copy_async<16>(to, source(), valid());
#pragma unroll 1
    for (; row < job.window_rows; advance()) {
        int bytes = first_row + row < w.rows ? valid() : 0;
        if (bytes && source() + 16 > w.data + w.rows * w.row_bytes)
            copy_now(to, source(), bytes);
        else
            copy_async<16>(to, bytes ? source() : job.in.data, bytes);
    }
}

// An absmax for every 32 weights of an NF4 window.
QUANT_DEVICE void copy_scales(const Job &job, int to, Corner corner, unsigned thread,
                              unsigned threads) {
    const Matrix &w = job.weights;
    int first_row = corner.row, byte = corner.byte;
    int shift = __ffs(job.window_columns / 32) - 1, row = thread >> shift,
        stride = threads >> shift;
    int group = thread - (row << shift);
    byte += 16 * group, to += row * job.scale_pitch + 4 * group;
    int rows = byte < w.row_bytes ? lesser(w.rows - first_row, job.window_rows) : 0;
    int64_t at = (first_row + row) * w.row_bytes + byte;
#pragma unroll 4
    for (; row < rows; row += stride, at += stride * w.row_bytes, to += stride * job.scale_pitch)
        copy_async<4>(to, job.scales + (at >> (job.shift - 1)), 4);
#pragma unroll 1
    for (; row < job.window_rows; row += stride, to += stride * job.scale_pitch)
        copy_async<4>(to, job.scales, 0);
}

// Starts the copy engine on each strand of a window.
QUANT_DEVICE void map_window(const Job &job, const Ring &ring, Corner corner, bool with_scales) {
    ring.filled().expect(job.window_rows * (job.window_pitch + with_scales * job.scale_pitch));
    if (with_scales)
        ring.filled().copy_box(ring.data() + job.scales_at(), job.scale_map,
                               (corner.byte >> (job.shift + 1)) * 8, corner.row);
    unsigned start = reinterpret_cast<uintptr_t>(job.weights.data), strand = 0;
#pragma unroll 1
    do {
        ring.filled().copy_box(ring.data() + strand * job.strand_bytes, job.weight_maps[strand],
                               (start % 16 + corner.byte) / 16 * 8, corner.row >> job.strand_shift);
        start += job.weights.row_bytes;
    } while (++strand >> job.strand_shift == 0);
}

// A box's rows past the end of `in` may hold anything, since their sums are never written.
template <int Rows, int Boxes>
QUANT_DEVICE void fill_in(const Job &job, Share &share, int step,
                          [[maybe_unused]] unsigned thread) {
    Ring &ring = share.in;
    ring.await_room();
#if QUANT_HOPPER
    ring.filled().expect(Boxes * lesser(job.in.rows, Rows) * box_row_bytes);
#pragma unroll
    for (int box = 0; box < Boxes; ++box)
        ring.filled().copy_box(ring.data() + box * Rows * box_row_bytes, job.in_map,
                               (step * Boxes + box) * box_columns, share.row);
#else
    int stride = 4 * job.copying_warps, rows = lesser(job.in.rows - share.row, Rows);
#pragma unroll 1
    for (int box = 0; box < Boxes; ++box) {
        int to = ring.data() + box * Rows * box_row_bytes, row = thread / 8;
        int byte = (step * Boxes + box) * box_row_bytes + thread % 8 * 16;
        int valid = byte < job.in.row_bytes ? 16 : 0;
        const uint8_t *from =
            job.in.data + (share.row + row) * job.in.row_bytes + (valid ? byte : 0);
#pragma unroll 4
        for (; row < rows; row += stride, from += stride * job.in.row_bytes)
            copy_async<16>(to + swizzled(row, thread % 8), from, valid);
    }
    ring.filled().arrive_after_copies();
#endif
    ring.advance();
}

// A thread for each slot of the team's rings, whose barriers lie end to end.
template <class Kernel> QUANT_DEVICE void set_up_barriers(const Job &job, Ring ring, int thread) {
    if (thread >= job.weight_slots + job.in_slots) return;
    bool is_window = thread < job.weight_slots;
    int copiers = is_window      ? Copiers(job, Kernel::variant()).count
                  : QUANT_HOPPER ? 0
                                 : 32 * job.copying_warps;
    ring.filled(thread).set_up(copiers + (is_window ? job.is_mapped : QUANT_HOPPER));
    int drainers = Kernel::variant().is_boxed() ? job.warps / 4 : job.warps;
    ring.drained(thread).set_up(copiers ? 32 * job.warps : drainers);
}

// What a copying warp does at each stage. One that only starts the copy engine has a loop of its
// own, whose values are alike in all lanes: each of its instructions is taken from a decoder's.
template <class Kernel, bool Copies>
QUANT_DEVICE void fill_stages(const Job &job, Share &share, unsigned warp, bool maps) {
    constexpr Variant variant = Kernel::variant();
    constexpr int steps = variant.steps();
    Copiers copiers(job, variant);
    unsigned thread = 32 * warp + threadIdx.x % 32;
    int last_step = (job.length - 1) / variant.step_length();
    // A window that is read a stage early must not wait for room for the stage before's `in`.
    int lag = Kernel::reads_ahead() ? share.stride : 0;
#pragma unroll 1
    for (int stage = share.first_stage; (stage - lag) * steps <= last_step; stage += share.stride) {
        if ((Copies || maps) && stage * steps <= last_step) {
            Corner corner(job, share, variant.is_backward, stage);
            Ring &ring = share.weights;
            ring.await_room();
            if (maps)
                map_window(job, ring, corner, !Copies && Kernel::has_scales && job.maps_scales);
            if (Copies && !job.is_mapped)
                copy_window(job, ring.data(), corner, thread - copiers.first, copiers.count);
            if (Copies && Kernel::has_scales)
                copy_scales(job, ring.data() + job.scales_at(), corner, thread - copiers.first,
                            copiers.count);
            if (Copies) ring.filled().arrive_after_copies(), __syncwarp();
            ring.advance();
        }
        if ((QUANT_HOPPER && warp) || (Kernel::reads_ahead() && stage == share.first_stage))
            continue;
        int first = (stage - lag) * steps;
#pragma unroll 1
        for (int step = first; step < first + steps && step <= last_step; ++step)
            fill_in<variant.rows, variant.boxes()>(job, share, step, thread);
    }
}

template <class Kernel, bool Copies>
QUANT_DEVICE void fill_tiles(const Job &job, Share share, unsigned warp, bool maps) {
#pragma unroll 1
    do fill_stages<Kernel, Copies>(job, share, warp, maps);
    while (share.take_next_tile<Kernel>(job));
    if (Copies) asm volatile("cp.async.wait_all;");
}

template <class Kernel> QUANT_DEVICE void fill_rings(const Job &job, Share share, unsigned warp) {
    Copiers copiers(job, Kernel::variant());
    bool maps = QUANT_HOPPER && job.is_mapped && warp == 0;
    if (warp == 0) prefetch_map(job.in_map);
#pragma unroll 1
    for (int i = 0; maps && i < job.strands(); ++i) prefetch_map(job.weight_maps[i]);
    if (maps && job.maps_scales) prefetch_map(job.scale_map);
    await_stream();
    if (!QUANT_HOPPER || (copiers.count && 32 * warp >= copiers.first))
        fill_tiles<Kernel, true>(job, share, warp, maps);
    else if (warp == 0)
        fill_tiles<Kernel, false>(job, share, warp, maps);
}

} // namespace
} // namespace quant::cuda
#endif
