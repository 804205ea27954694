// NF4's own forward steps. What limits them is the rate at which shared memory gives the code book.
#pragma once

#include "nf4_registers.cuh"
#include "steps.cuh"

#if QUANT_TENSOR_CORES
namespace quant::cuda {

constexpr int nf4_pitch = QUANT_HOPPER ? box_row_bytes : pitch_for(slice_columns / 2, 16);

// As exact_step(). A lane takes eight neighbours of each 32 weights, and x to match. Its column of
// B is not row g of x but g / 2 + g % 2 * 4, which spreads the reads over the banks.
template <class F, int RowTiles> class Nf4Stepper {
  public:
    using Sums = float[2][RowTiles][4];

    QUANT_DEVICE explicit Nf4Stepper(bool rounds_book) : rounds_book_(rounds_book) {
        auto value = [](int i) {
            constexpr nf4::CodeBook book{};
            return book.value[i] * shrinkage<F>;
        };
        parts_[0] = RegisterTable::of<F>(value);
        parts_[1] =
            RegisterTable::of<F>([=](int i) { return value(i) - widen(narrow<F>(value(i))); });
    }

    QUANT_DEVICE void step(Sums &sums, const Window<Nf4> &window, Ring &ring) const {
        unsigned lane = threadIdx.x % 32;
        Places at = {window.rows[0].codes + static_cast<int>(lane - lane / 4) * nf4_pitch,
                     window.rows[0].scales,
                     ring.data() + swizzled(lane / 8 + lane / 4 % 2 * 4, lane % 4)};
        ring.await_data();
        if (window.scale_pitch != narrow_scale_pitch) {
#pragma unroll 1
            for (int group = 0; group < slice_columns / 32; ++group) {
                float scales[4];
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    scales[i] = shared<float>(at.scales + 8 * i * wide_scale_pitch)[group];
                Span<1> span(at, group / 2, group % 2);
                rounds_book_ ? add_rounded(sums, span, scales) : add_exact(sums, span, scales);
            }
        } else if (rounds_book_) {
            for_blocks(at, [&](auto &span, auto &scales) { add_rounded(sums, span, scales); });
        } else {
            for_blocks(at, [&](auto &span, auto &scales) { add_exact(sums, span, scales); });
        }
        ring.release();
    }

  private:
    // Whether one word in eight is looked up in registers. With more rows of x, mma leaves no time.
    static constexpr bool uses_registers = RowTiles == 1;

    struct Places {
        int codes, scales, x;
    };

    // Groups of 32 columns that share a scale, from the first or the second half of a box.
    template <int Groups> struct Span {
        Fragment codes[Groups]; // for every eighth row from g
        uint4 x[Groups][RowTiles];

        QUANT_DEVICE Span(Places at, int box, int half) {
            int swizzle = QUANT_HOPPER ? threadIdx.x % 8 * 16 : 0;
#pragma unroll
            for (int i = 0; i < Groups; ++i, ++half) {
                load_matrices(codes[i], at.codes + ((32 * box + 16 * half) ^ swizzle));
#pragma unroll
                for (int j = 0; j < RowTiles; ++j)
                    x[i][j] = *shared<uint4>((at.x ^ 64 * half) +
                                             8 * (box * RowTiles + j) * box_row_bytes);
            }
        }

        // `top` and `bottom` are a word's pairs for the two halves of an A.
        QUANT_DEVICE void add_dots(float (&dots)[RowTiles][4], int group, const Fragment &top,
                                   const Fragment &bottom) const {
#pragma unroll
            for (int j = 0; j < RowTiles; ++j) {
                const uint4 &b = x[group][j];
                mma<F>(dots[j], {top[0], bottom[0], top[1], bottom[1]}, b.x, b.y);
                mma<F>(dots[j], {top[2], bottom[2], top[3], bottom[3]}, b.z, b.w);
            }
        }
    };

    // Unrolling further would spill registers.
    template <class Add> QUANT_DEVICE static void for_blocks(Places at, Add add) {
#pragma unroll 1
        for (int box = 0; box < slice_columns / box_columns; box += 2) {
            float scales[2][4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                float2 two = *shared<float2>(at.scales + 8 * i * narrow_scale_pitch + 4 * box);
                scales[0][i] = two.x, scales[1][i] = two.y;
            }
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                Span<2> span(at, box + i, 0);
                add(span, scales[i]);
            }
        }
    }

    // The halves of an A are the two parts of the same weights.
    template <int Groups>
    QUANT_DEVICE void add_exact(Sums &sums, const Span<Groups> &span,
                                const float (&scales)[4]) const {
#pragma unroll
        for (int eight = 0; eight < 4; ++eight) {
            float dots[RowTiles][4] = {};
#pragma unroll
            for (int group = 0; group < Groups; ++group) {
                uint32_t codes = span.codes[group][eight];
                Fragment leading, rest;
                if (uses_registers && Groups == 2 && group + eight == 0) {
                    parts_[0].look_up(codes, leading), parts_[1].look_up(codes, rest);
                } else {
#pragma unroll
                    for (int i = 0; i < 4; ++i) {
                        uint2 both = Decoder<Nf4>::table().at(codes, i);
                        leading[i] = both.x, rest[i] = both.y;
                    }
                }
                span.add_dots(dots, group, leading, rest);
            }
#pragma unroll
            for (int i = 0; i < 2 * RowTiles; ++i) {
                float &sum = sums[eight / 2][i / 2][eight % 2 * 2 + i % 2];
                sum = fmaf(dots[i / 2][i % 2] + dots[i / 2][i % 2 + 2], scales[eight], sum);
            }
        }
    }

    template <int Groups>
    QUANT_DEVICE static void add_rounded(Sums &sums, const Span<Groups> &span,
                                         const float (&scales)[4]) {
#pragma unroll
        for (int tile = 0; tile < 2; ++tile) {
            float dots[RowTiles][4] = {};
#pragma unroll
            for (int group = 0; group < Groups; ++group) {
                Fragment w[2];
#pragma unroll
                for (int i = 0; i < 8; ++i)
                    w[i / 4][i % 4] =
                        Decoder<Nf4>::table().half_at(span.codes[group][2 * tile + i / 4], i % 4);
                span.add_dots(dots, group, w[0], w[1]);
            }
#pragma unroll
            for (int i = 0; i < 4 * RowTiles; ++i) {
                float &sum = sums[tile][i / 4][i % 4];
                sum = fmaf(dots[i / 4][i % 4], scales[2 * tile + i % 4 / 2], sum);
            }
        }
    }

    bool rounds_book_;
    RegisterTable parts_[2];
};

// A pair of F for a byte of `word`, to the bit as the decoder gives them.
template <class F> QUANT_DEVICE uint32_t scaled_pair(uint32_t word, int byte, float scale) {
    float2 two = Decoder<Nf4>::table().floats_at(word, byte);
    float weights[2] = {two.x * scale, two.y * scale};
    return Pack<F, 2>::narrowed(weights).bits;
}

// Sets row g or g + 8 of two A, before wgmma's fence.
QUANT_DEVICE void set_half(Fragment *a, int half, const Fragment &pairs) {
#pragma unroll
    for (int i = 0; i < 4; ++i) keep_in_register(a[i / 2][half + i % 2 * 2] = pairs[i]);
}

// 16 bytes of row g or g + 8.
QUANT_DEVICE uint4 group_of(const Window<Nf4> &window, int half, unsigned group) {
    const Row &row = window.rows[0];
    return *shared<uint4>(row.codes + 8 * half * nf4_pitch + (16 * group ^ row.swizzle));
}

// As wgmma_step(). With 256 rows, the tensor cores' reads of x leave shared memory too little time
// for all the look-ups, so row g has its own in registers.
template <class F, int RowTiles>
QUANT_DEVICE void nf4_wgmma_step(float (&sums)[RowTiles][4], const Window<Nf4> &window, Ring &ring,
                                 Barrier &last_slot, int step) {
    constexpr bool uses_registers = RowTiles == 32;
    unsigned byte = threadIdx.x % 4, shift = window.rows[0].scale_shift;
    float scales[2];
    RegisterTable table;
    Fragment a[4];
    uint4 codes[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) codes[i / 2][i % 2] = group_of(window, i % 2, 2 * step + i / 2);
#pragma unroll
    for (int group = 0; group < 2; ++group) {
        if (group == 0 || shift == 1) {
            for (int half = 0; half < 2; ++half)
                scales[half] =
                    shared<float>(window.rows[half].scales)[(4 * step + 2 * group) >> shift];
            if (uses_registers) table = RegisterTable::scaled<F>(scales[0]);
        }
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            uint4 four = codes[group][half];
            uint32_t words[4] = {four.x, four.y, four.z, four.w}, places = 0x40 + 0x11 * byte;
            Fragment pairs;
            if (uses_registers && half == 0) {
                uint32_t first = permuted(four.x, four.y, places);
                table.look_up(__byte_perm(first, permuted(four.z, four.w, places), 0x5410), pairs);
            } else {
#pragma unroll
                for (int i = 0; i < 4; ++i) pairs[i] = scaled_pair<F>(words[i], byte, scales[half]);
            }
            set_half(a + 2 * group, half, pairs);
        }
    }
    start_wgmma_step<F>(sums, a, ring, last_slot, step);
}

// A stage of those, for an x whose columns are interleaved. Each lane of a quad then takes 64
// neighbours of a row, which repays a table in registers for row g with any number of rows.
template <class F, int RowTiles>
QUANT_DEVICE void interleaved_stage(float (&sums)[RowTiles][4], const Window<Nf4> &window,
                                    Ring &ring, Barrier &last_slot) {
    unsigned quarter = threadIdx.x % 4, shift = window.rows[0].scale_shift;
    RegisterTable table;
    float scale;
    uint4 codes[2];
#pragma unroll
    for (int step = 0; step < 4; ++step) {
        if (step == 0 || (step == 2 && shift == 1)) {
            unsigned place = (4 * quarter + step) >> shift;
            table = RegisterTable::scaled<F>(shared<float>(window.rows[0].scales)[place]);
            scale = shared<float>(window.rows[1].scales)[place];
        }
        if (step % 2 == 0)
            for (int half = 0; half < 2; ++half)
                codes[half] = group_of(window, half, 2 * quarter + step / 2);
        Fragment a[4];
#pragma unroll
        for (int word = 0; word < 2; ++word) {
            auto pick = [&](uint4 four) {
                return step % 2 ? (word ? four.w : four.z) : (word ? four.y : four.x);
            };
            Fragment top, bottom;
            table.look_up(pick(codes[0]), top);
#pragma unroll
            for (int i = 0; i < 4; ++i) bottom[i] = scaled_pair<F>(pick(codes[1]), i, scale);
            set_half(a + 2 * word, 0, top), set_half(a + 2 * word, 1, bottom);
        }
        start_wgmma_step<F>(sums, a, ring, last_slot, step);
    }
}

} // namespace quant::cuda
#endif
