// What the host tells the tensor-core kernel, for a product in either direction.
//
// out[row, output] is a sum along the rows of `in`. Forward, outputs are rows of W and the sum runs
// along its columns; backward, it is the other way round. A thread block makes one tile of `out`,
// or if it is persistent one after another, so that a tile's copies overlap the last one's writes.
// The sum is cut into stages, which are dealt in turn to the teams of warps in the block, and on
// Hopper in the other blocks of its cluster. Each team has copying warps that fill two rings in
// shared memory: one with windows of W, still encoded, and one with boxes of `in`.
#pragma once

#include "../packs.cuh"

namespace quant::cuda {

constexpr int box_columns = 64, box_row_bytes = 128; // of `in`, which is swizzled
constexpr int slice_columns = 256;                   // of W, forward: a block of any format
// Bytes from row to row of NF4's absmax: for any stage, and for a slice in blocks of 64.
constexpr int wide_scale_pitch = 48, narrow_scale_pitch = 16;
// Shared memory holds the barriers, room for d_bias, the format's table or the boxes of decoded
// weights, the rings of `in`, and those of W. At the end the teams' sums take the place of all but
// the first two.
constexpr int most_slots = 64, barrier_bytes = 16 * most_slots, header_bytes = barrier_bytes + 2048;
constexpr int sum_padding = 4; // floats after each row of sums, which spread rows over the banks
constexpr int most_exact_rows = 16, most_strands = 8;
constexpr int decoded_box_bytes = 64 * box_row_bytes;

// How a kernel is compiled, given the rows of its tile.
struct Variant {
    int rows;
    bool is_backward, is_float32, is_for_hopper;

    QUANT_SHARED constexpr bool is_exact() const { return rows <= most_exact_rows && !is_float32; }
    QUANT_SHARED constexpr bool uses_wgmma() const {
        return is_for_hopper && !is_exact() && !is_float32;
    }
    // Whether weights are decoded into shared memory, where each four warps keep two boxes.
    QUANT_SHARED constexpr bool is_boxed() const { return uses_wgmma() && is_backward; }
    // Whether a window of NF4 is swizzled as a box is. Padded rows would each take a second line
    // from the cache. Its scales may then have the narrow pitch.
    QUANT_SHARED constexpr bool may_swizzle() const { return is_for_hopper && !is_backward; }
    // Whether a lone team may go on from tile to tile. Its results then leave through a box for
    // each four warps, since the rings are never free. The gradient gains nothing by it.
    QUANT_SHARED constexpr bool may_persist() const {
        return uses_wgmma() && !is_backward && rows == 256;
    }
    // What lies between the header and the rings, given the multiplying warps.
    QUANT_SHARED constexpr int decoding_bytes(int table_bytes, int warps) const {
        if (is_boxed()) return warps / 4 * 2 * decoded_box_bytes;
        return table_bytes + may_persist() * warps / 4 * decoded_box_bytes;
    }
    // 256 rows need wgmma's registers.
    QUANT_SHARED constexpr bool exists() const { return uses_wgmma() || rows <= 128; }
    // A warp's outputs, in sixteens.
    QUANT_SHARED constexpr int tiles() const { return uses_wgmma() ? 1 : 2; }
    // The length of the sum in a stage, and in each of its steps, which take a slot of `in` each.
    QUANT_SHARED constexpr int stage_length() const {
        return is_backward ? box_columns : slice_columns;
    }
    QUANT_SHARED constexpr int step_length() const {
        return is_exact() ? slice_columns : box_columns;
    }
    QUANT_SHARED constexpr int steps() const { return stage_length() / step_length(); }
    // float32 comes as three bfloat16 parts.
    QUANT_SHARED constexpr int boxes() const {
        return is_float32 ? 3 : step_length() / box_columns;
    }
    QUANT_SHARED constexpr int in_slot_bytes() const { return boxes() * rows * box_row_bytes; }
    // As many as leave each the registers for its sums.
    QUANT_SHARED constexpr int most_threads() const {
        if (is_float32 || tiles() * rows > 128) return 384;
        return tiles() * rows > 64 || (is_for_hopper && is_exact()) ? 512 : 640;
    }
    // Whether teams add their sums to one another's in turn, or leave them side by side.
    QUANT_SHARED constexpr bool adds_in_turn() const { return rows > most_exact_rows; }
    // Four copying warps lend theirs to eight multiplying ones.
    QUANT_SHARED constexpr bool lends_registers() const {
        return is_for_hopper && most_threads() == 384;
    }
};

// From row to row of a window, whose rows begin at multiples of `alignment`. It is an odd multiple
// of 16 bytes, which spreads eight rows over the banks.
QUANT_SHARED constexpr int pitch_for(int bytes, int alignment) {
    return 16 * (cdiv(bytes + 16 - lesser(alignment, bytes & -bytes), 16) | 1);
}

// How a launch shares out its work.
struct Tiling {
    int warps, copying_warps;   // in a team
    int teams, cluster;         // in a thread block; thread blocks for each tile
    int weight_slots, in_slots; // in a team's rings
    int outputs;                // in a tile
    int window_columns, window_bytes, window_rows, window_pitch, scale_pitch;
    int weight_slot_bytes, shared_bytes;
    bool is_mapped, maps_scales; // whether the copy engine reads W, and NF4's absmax
    bool is_swizzled;
    bool copies; // whether it leaves either to the copying warps
    // The copy engine takes only rows that begin alike, modulo 16 bytes. So W's rows are dealt in
    // turn to 2^strand_shift strands, each with a map and a part of the window of its own.
    int strand_shift, strand_bytes;

    QUANT_SHARED int strands() const { return 1 << strand_shift; }
    QUANT_SHARED int place_of(int row) const {
        return (row & (strands() - 1)) * strand_bytes + (row >> strand_shift) * window_pitch;
    }
    QUANT_SHARED int scales_at() const { return strand_bytes << strand_shift; }
};

// Rows of bytes in global memory.
struct Matrix {
    const uint8_t *data;
    int64_t row_bytes;
    int rows;
};

// A CUtensorMap, which older toolkits lack.
struct alignas(64) TensorMap {
    uint64_t opaque[16];
};

struct Job : Tiling {
    Matrix weights, in;
    int inner_rows;      // of W: those from which no copy can reach its end
    const float *scales; // float8's, or NF4's absmax with the logarithm of its block
    int shift;
    bool rounds_book; // whether an exact product may take NF4's code book in x's dtype
    const void *bias;
    void *out;
    const void *d_y; // all of it, if this launch is to set d_bias
    void *d_bias;
    int64_t d_y_rows;
    int out_columns, length; // of the sums
    int band;                // tiles of rows that run together, and so share weights in the cache
    int tiles, band_tiles, tiles_down; // in all; in a whole band; of rows
    bool is_persistent;
    TensorMap in_map, scale_map, weight_maps[most_strands];
};

} // namespace quant::cuda
