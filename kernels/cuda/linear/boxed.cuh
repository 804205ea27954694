// The gradient's steps on Hopper, whose weights reach wgmma through a box in shared memory.
//
// While the tensor cores work, the other pipes have half their rate, and a thread gets only 32
// registers from shared memory in a step. So a thread takes two runs of one row, which share their
// reads, and wgmma transposes the box.
#pragma once

#include "filling.cuh"
#include "nf4_registers.cuh"
#include "wgmma.cuh"
#include "window.cuh"

#if QUANT_TENSOR_CORES
namespace quant::cuda {
namespace {

// Two threads share 64 weights of a row. Each takes a small block, or half of each run of a large
// one, which spreads their reads over the banks.
template <class Format> constexpr bool takes_block = Format::values == 32;

// The formats whose largest tiles were measured to gain by reading ahead.
template <class Format> constexpr bool gains_by_reading_ahead = false;
template <> constexpr bool gains_by_reading_ahead<Q4_0> = true;
template <> constexpr bool gains_by_reading_ahead<Q4_1> = true;
template <> constexpr bool gains_by_reading_ahead<Q4_K> = true;
template <> constexpr bool gains_by_reading_ahead<Nf4> = true;
template <> constexpr bool gains_by_reading_ahead<Fp8> = true;

// The column of W for an output. In q6_k, groups that are 64 apart share their bytes, so they
// become neighbours.
template <class Format> QUANT_DEVICE unsigned column_of(unsigned output) {
    if constexpr (!std::is_same_v<Format, Q6_K>) return output;
    return (output & ~96) | (output & 32) << 1 | (output & 64) >> 1;
}

// Reads a thread's weights, and then gives them as F, eight at a time.
template <class Format, class F> class Eights {
    using D = Decoder<Format>;
    using Quad = WordQuad<Format>;

  public:
    QUANT_DEVICE Eights(int window, Row start, unsigned first_run, unsigned half) {
        Row row = {window + start.codes, window + start.scales};
        const uint8_t *codes = shared<uint8_t>(row.codes + (takes_block<Format> ? 0 : 8 * half));
        Scaling s = {};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            constexpr int quads = takes_block<Format> ? 4 : 2; // from each run
            unsigned run = first_run | column_of<Format>(i / quads * 16) / 16;
            codes_[i] = D::codes(codes, run, Quad{i % quads, static_cast<unsigned>(start.codes)});
            if (i % (quads * D::runs_per_scale) == 0) s = D::template scaling<false>(row, run);
            scalings_[i / 2] = s;
        }
    }

    QUANT_DEVICE uint4 operator[](int which) const {
        uint32_t pairs[4][1];
#pragma unroll
        for (int i = 0; i < 4; ++i)
            D::template decode_pair<F, Quad>(codes_[2 * which + i / 2], i % 2, scalings_[which],
                                             pairs[i]);
        return {pairs[0][0], pairs[1][0], pairs[2][0], pairs[3][0]};
    }

  private:
    uint32_t codes_[8];
    Scaling scalings_[4];
};

// The weights share a scale, so the code book is scaled, and looked up in registers.
template <class F> class Eights<Nf4, F> {
  public:
    QUANT_DEVICE Eights(int window, Row start, unsigned, unsigned) {
        *reinterpret_cast<uint4 *>(codes_) = *shared<uint4>(window + start.codes);
        table_ = RegisterTable::scaled<F>(*shared<float>(window + start.scales));
    }

    QUANT_DEVICE uint4 operator[](int which) const {
        uint32_t pairs[4];
        table_.look_up(codes_[which], pairs);
        return {pairs[0], pairs[1], pairs[2], pairs[3]};
    }

  private:
    alignas(16) uint32_t codes_[4];
    RegisterTable table_;
};

template <class F> class Eights<Fp8, F> {
  public:
    QUANT_DEVICE Eights(int window, Row start, unsigned, unsigned) : scale_(start.scale) {
        for (int i = 0; i < 2; ++i)
            reinterpret_cast<uint4 *>(codes_)[i] = shared<uint4>(window + start.codes)[i];
    }

    QUANT_DEVICE uint4 operator[](int which) const {
        uint32_t pairs[4][1];
#pragma unroll
        for (int i = 0; i < 4; ++i)
            Decoder<Fp8>::decode_pair<F>(codes_[2 * which + i / 2] >> i % 2 * 16, scale_, pairs[i]);
        return {pairs[0][0], pairs[1][0], pairs[2][0], pairs[3][0]};
    }

  private:
    alignas(16) uint32_t codes_[8];
    float scale_;
};

// Each four warps take 64 columns of the windows. They decode a step between the wgmma of the one
// before, each of which would otherwise hold them up until the last has ended. With `ReadsAhead`
// they also read the step after that, which spreads their work more evenly between the wgmma.
template <class Format, class F, bool ReadsAhead, int RowTiles>
QUANT_DEVICE void take_boxed_steps(const Job &job, Share share, unsigned warp,
                                   float (&sums)[RowTiles][4]) {
    unsigned lane = threadIdx.x % 32, row = warp % 4 * 16 + lane / 16 * 8 + lane % 8,
             half = lane / 8 % 2;
    Row start = row_of_window(job, row, Corner(job, share, true, 0).byte);
    unsigned groups =
        column_of<Format>((share.output & (job.window_columns - 1)) + warp / 4 * 64) / 32 +
        takes_block<Format> * half;
    unsigned run = skipped_runs<Format>(groups);
    start.codes += skipped_bytes<Format>(groups);
    int place = opaque(swizzled(row, takes_block<Format> ? 4 * half : half));
    if (is_nf4<Format>)
        start.codes += 8 * run, start.scales += 4 * (run >> start.scale_shift), run = 0;
    start = {opaque(start.codes), opaque(start.scales)};
    if (!takes_block<Format>)
        run = opaque_for_warp(run) & column_of<Format>(192) / 16, half = opaque(half);
    share.weights.keep_bounds(), share.in.keep_bounds();
    int box =
        opaque_for_warp(shared_memory() + header_bytes + threadIdx.x / 128 * 2 * decoded_box_bytes);
    int other_box = box + decoded_box_bytes;

    // float8's scales are read a step ahead.
    int scaled_row = share.first_stage * box_columns + row;
    float next_scale = is_fp8<Format> ? scale_of_row(job, scaled_row) : 0;

    // Past the last stage, it reads a slot that nothing is filling, and the result goes unused.
    auto read = [&](bool has_stage) {
        if constexpr (is_fp8<Format>) {
            start.scale = next_scale;
            next_scale = scale_of_row(job, scaled_row += share.stride * box_columns);
        }
        if (has_stage) share.weights.await_data();
        int window = share.weights.data();
        keep_in_register(window); // so that no read comes before the wait
        return Eights<Format, F>(window, start, run, half);
    };
    auto decode = [&](const Eights<Format, F> &eights, uint4 first, int to, auto before_eight) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            before_eight(i);
            *shared<uint4>(to + (place ^ (takes_block<Format> ? 16 : 32) * i)) =
                i ? eights[i] : first;
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    };
    auto meet = [&] { asm volatile("bar.sync %0, 128;" ::"r"(2 + threadIdx.x / 128) : "memory"); };
    auto release = [&](Ring &ring, bool by_every_lane) { // as Ring::release()
        if (by_every_lane || threadIdx.x % 128 == 0) ring.drained().arrive();
        ring.advance();
    };
    auto multiply = [&](int quarter) {
        if (quarter == 0) share.in.await_data();
        if (quarter == 0 || quarter == (ReadsAhead ? 3 : 1)) begin_wgmma_group();
        transposing_wgmma<F>(sums, box, share.in.data(), quarter);
        if (quarter == 3) end_wgmma_group();
    };
    int stages = opaque_for_warp((job.length - 1) / box_columns - share.first_stage);
    Eights<Format, F> eights = read(true);
    uint4 first = eights[0];
    decode(eights, first, box, [](int) {});
    meet(), release(share.weights, job.copies);
    if constexpr (ReadsAhead) {
        eights = read(stages >= share.stride);
        meet(), release(share.weights, job.copies);
        first = eights[0];
    }
#pragma unroll 1
    while ((stages -= share.stride) >= 0) {
        multiply(0);
        if constexpr (ReadsAhead) {
            decode(eights, first, other_box, [&](int i) {
                if (i == 3) multiply(1);
            });
            multiply(2);
            eights = read(stages >= share.stride);
            multiply(3);
            first = eights[0];
            for (uint32_t *pair : {&first.x, &first.y, &first.z, &first.w}) keep_in_register(*pair);
        } else {
            eights = read(true);
            decode(eights, eights[0], other_box, [&](int i) {
                if (i) multiply(i);
            });
        }
        await_wgmma<0>();
        meet(), release(share.in, false), release(share.weights, job.copies);
        int used = box;
        box = other_box, other_box = used;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) multiply(i);
}

} // namespace
} // namespace quant::cuda
#endif
