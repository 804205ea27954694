// A multiplying warp's view of the encoded weights in shared memory.
#pragma once

#include "decoders.cuh"

#if QUANT_TENSOR_CORES
namespace quant::cuda {

// Where a row of a window lies, from the start of a slot. The window begins at `byte` of W's rows.
QUANT_DEVICE Row row_of_window(const Job &job, int row, int byte) {
    unsigned address =
        reinterpret_cast<uintptr_t>(job.weights.data) + row * job.weights.row_bytes + byte;
    int scale =
        job.maps_scales ? (byte >> (job.shift - 1)) & 3 : 0; // a box begins at a multiple of 4
    return {job.place_of(row) + static_cast<int>(address % 16),
            job.scales_at() + row * job.scale_pitch + 4 * scale,
            job.maps_scales ? job.shift - 4 : 1};
}

// float8's scale for a row of W, or zero past the last.
QUANT_DEVICE float scale_of_row(const Job &job, int row) {
    return row < job.weights.rows ? job.scales[row] : 0;
}

// Forward, the warp's outputs are rows of the window; backward, they are runs.
template <class Format> struct Window {
    Row rows[2];            // g and g + 8
    int pitch, scale_pitch; // the first on average
    unsigned first_run = 0;
    float scales[8] = {}; // float8's, for every eighth row from g

    // The lane's row among rows 8 * eight to 8 * eight + 7.
    QUANT_DEVICE Row row(unsigned eight) const {
        int down = eight / 2 * 16;
        return {(eight % 2 ? rows[1].codes : rows[0].codes) + down * pitch,
                (eight % 2 ? rows[1].scales : rows[0].scales) + down * scale_pitch,
                rows[0].scale_shift, rows[0].swizzle, is_fp8<Format> ? scales[eight % 8] : 0};
    }

    QUANT_DEVICE void skip_rows(int count) {
        rows[0] = row(count / 8), rows[1] = row(count / 8 + 1);
#pragma unroll
        for (int i = count / 8; i < 8; ++i) scales[i - count / 8] = scales[i];
    }

    QUANT_DEVICE void skip_groups(unsigned groups) {
        for (Row &row : rows) row.codes += skipped_bytes<Format>(groups);
        first_run += skipped_runs<Format>(groups);
    }
};

// The scalings for a window's first rows and runs. The four lanes of a quad need the same ones, so
// each works out a quarter of them, unless that is no more than a read.
template <class Format, int Eights, int RunCount, bool IsExact> class Scalings {
    using D = Decoder<Format>;
    static constexpr int count = Eights * cdiv(RunCount, D::runs_per_scale);
    static constexpr bool is_shared =
        Format::values > 32 || D::has_offset || std::is_same_v<Format, Mxfp4>;

  public:
    QUANT_DEVICE explicit Scalings(const Window<Format> &window) : window_(window) {
#pragma unroll
        for (int i = 0; i < count / 4; ++i)
            if constexpr (is_shared) held_[i] = read(4 * i + threadIdx.x % 4);
    }

    QUANT_DEVICE Scaling at(int eight, int run) const {
        int item = eight + run / D::runs_per_scale * Eights;
        if constexpr (is_shared) {
            Scaling s = held_[item / 4];
            s.scale = __shfl_sync(whole_warp, s.scale, item % 4, 4);
            if (D::has_offset) s.offset = __shfl_sync(whole_warp, s.offset, item % 4, 4);
            if (D::has_offset && IsExact) s.zero = __shfl_sync(whole_warp, s.zero, item % 4, 4);
            return s;
        } else {
            return read(item);
        }
    }

  private:
    QUANT_DEVICE Scaling read(unsigned item) const {
        return D::template scaling<IsExact>(window_.row(item % Eights),
                                            window_.first_run + item / Eights * D::runs_per_scale);
    }

    const Window<Format> &window_;
    Scaling held_[count / 4];
};

} // namespace quant::cuda
#endif
