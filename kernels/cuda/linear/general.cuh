// Products without tensor cores, for any GPU, shape, dtype and alignment.
#pragma once

#include "../../ops/linear.hpp"
#include "../launch.cuh"
#include "nf4_table.cuh"

namespace quant::cuda {
namespace {

constexpr int forward_warps = 4, warp_features = 4, backward_warps = 16, tile_rows = 8;

// Decodes columns k to k + 3 of row n of W, whose rows are K long. Those past its end are zeros.
template <class Format>
QUANT_DEVICE void decode_four(GgufWeights<Format> weights, const float *, int64_t n, int64_t k,
                              int64_t K, float (&values)[4]) {
    Format::template decode<4>(weights.block_of(n * K + k), k & (Format::values - 4), values);
}

QUANT_DEVICE void decode_four(Fp8Weights weights, const float *, int64_t n, int64_t k, int64_t K,
                              float (&values)[4]) {
#pragma unroll
    for (int j = 0; j < 4; ++j)
        values[j] = k + j < K ? widen(weights.codes[n * K + k + j]) * weights.scales[n] : 0;
}

QUANT_DEVICE void decode_four(nf4::Encoded weights, const float *book, int64_t n, int64_t k,
                              int64_t K, float (&values)[4]) {
    int64_t first = n * K + k, left = K - k;
    if (first % 4 == 0 && left >= 4) {
        uint32_t codes = read16(weights.packed + (first >> 1), 0);
        float scale = weights.absmax[first >> weights.shift];
#pragma unroll
        for (int j = 0; j < 4; ++j) values[j] = book[codes >> 4 * (j ^ 1) & 15] * scale;
    } else {
#pragma unroll
        for (int j = 0; j < 4; ++j) values[j] = j < left ? weights.at(book, first + j) : 0;
    }
}

// A Product whose dtype is known only at run time, which saves compiling each kernel three times.
struct AnyProduct {
    const void *in, *bias;
    void *out;
    int64_t rows, N, K;
    bool is_float32, is_float16;

    template <class F>
    explicit AnyProduct(const Product<F> &p)
        : in(p.in), bias(p.bias), out(p.out), rows(p.rows), N(p.N), K(p.K),
          is_float32(std::is_same_v<F, float>), is_float16(std::is_same_v<F, float16>) {}

    QUANT_DEVICE float widened(uint16_t bits) const {
        return is_float16 ? widen(float16::from_bits(bits)) : widen(bfloat16::from_bits(bits));
    }

    QUANT_DEVICE float load(const void *array, int64_t i) const {
        return is_float32 ? static_cast<const float *>(array)[i]
                          : widened(static_cast<const uint16_t *>(array)[i]);
    }

    // Elements i to i + 3 of `in`, which must be aligned.
    QUANT_DEVICE void load_pack(int64_t i, float (&values)[4]) const {
        if (is_float32)
            return Pack<float, 4>::load(static_cast<const float *>(in) + i).widen_to(values);
        uint2 bits = Pack<float16, 4>::load(static_cast<const float16 *>(in) + i).bits;
        is_float16 ? Pack<float16, 4>{bits}.widen_to(values)
                   : Pack<bfloat16, 4>{bits}.widen_to(values);
    }

    QUANT_DEVICE void store(int64_t i, float value) const {
        if (is_float32)
            static_cast<float *>(out)[i] = value;
        else
            static_cast<uint16_t *>(out)[i] =
                is_float16 ? narrow<float16>(value).bits : narrow<bfloat16>(value).bits;
    }
};

QUANT_DEVICE const float *shared_code_book() {
    __shared__ float book[16];
    if (threadIdx.x < 16) book[threadIdx.x] = code_book.value[threadIdx.x];
    __syncthreads();
    return book;
}

// A warp multiplies `warp_features` rows of W with `Rows` rows of x.
template <int Rows, class Weights>
__global__ __launch_bounds__(32 * forward_warps) void product(Weights weights, AnyProduct p,
                                                              unsigned across, bool is_packed) {
    const float *book = shared_code_book();
    int lane = threadIdx.x % 32;
    int64_t row = int64_t{blockIdx.x / across} * Rows;
    int64_t n = (int64_t{blockIdx.x % across} * forward_warps + threadIdx.x / 32) * warp_features;
    await_stream();
    if (n >= p.N) return;
    float sums[Rows][warp_features] = {};
#pragma unroll 1
    for (int64_t k = 4 * lane; k < p.K; k += 128) {
        float w[warp_features][4];
#pragma unroll
        for (int i = 0; i < warp_features; ++i)
            decode_four(weights, book, lesser(n + i, p.N - 1), k, p.K, w[i]);
#pragma unroll
        for (int r = 0; r < Rows; ++r) {
            float x[4];
            int64_t at = lesser(row + r, p.rows - 1) * p.K + k;
            if (is_packed) {
                p.load_pack(at, x);
            } else {
#pragma unroll
                for (int j = 0; j < 4; ++j) x[j] = j < p.K - k ? p.load(p.in, at + j) : 0;
            }
#pragma unroll
            for (int i = 0; i < warp_features; ++i)
#pragma unroll
                for (int j = 0; j < 4; ++j) sums[r][i] = fmaf(x[j], w[i][j], sums[r][i]);
        }
    }
    // Lane r * warp_features + i keeps the warp's total of sums[r][i].
    float total = 0;
#pragma unroll
    for (int owner = 0; owner < Rows * warp_features; ++owner) {
        float sum = sums[owner / warp_features][owner % warp_features];
#pragma unroll
        for (int distance = 16; distance; distance /= 2)
            sum += __shfl_xor_sync(whole_warp, sum, distance);
        if (lane == owner) total = sum;
    }
    row += lane / warp_features, n += lane % warp_features;
    if (lane < Rows * warp_features && row < p.rows && n < p.N)
        p.store(row * p.N + n, p.bias ? total + p.load(p.bias, n) : total);
}

// A thread block computes 32 columns of `tile_rows` rows of d_x. Eight lanes span the columns, and
// the groups of eight share out the rows of W.
template <class Weights>
__global__ __launch_bounds__(32 * backward_warps) void transposed_product(Weights weights,
                                                                          AnyProduct p,
                                                                          unsigned across) {
    __shared__ float of_warp[backward_warps][tile_rows][32];
    const float *book = shared_code_book();
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    int64_t row = int64_t{blockIdx.x / across} * tile_rows,
            first = int64_t{blockIdx.x % across} * 32;
    int64_t k = first + lane % 8 * 4;
    float sums[tile_rows][4] = {};
    await_stream();
#pragma unroll 1
    for (int64_t n = k < p.K ? threadIdx.x / 8 : p.N; n < p.N; n += 4 * backward_warps) {
        float w[4];
        decode_four(weights, book, n, k, p.K, w);
#pragma unroll
        for (int r = 0; r < tile_rows; ++r) {
            float d_y = row + r < p.rows ? p.load(p.in, (row + r) * p.N + n) : 0;
#pragma unroll
            for (int j = 0; j < 4; ++j) sums[r][j] = fmaf(d_y, w[j], sums[r][j]);
        }
    }
#pragma unroll
    for (int r = 0; r < tile_rows; ++r)
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            float sum = sums[r][j] + __shfl_xor_sync(whole_warp, sums[r][j], 8);
            sum += __shfl_xor_sync(whole_warp, sum, 16);
            if (lane < 8) of_warp[warp][r][4 * lane + j] = sum;
        }
    __syncthreads();
    if (warp >= tile_rows || row + warp >= p.rows || first + lane >= p.K) return;
    float total = 0;
    for (int i = 0; i < backward_warps; ++i) total += of_warp[i][warp][lane];
    p.store((row + warp) * p.K + first + lane, total);
}

template <class Weights, class F>
void general_forward(Context context, Weights weights, const Product<F> &p) {
    unsigned across = grid_for(p.N, forward_warps * warp_features);
    unsigned grid = grid_for(across * cdiv(p.rows, tile_rows), 1);
    auto kernel = p.rows == 1 ? product<1, Weights> : product<tile_rows, Weights>;
    launch(context, kernel, {grid, 32 * forward_warps}, weights, AnyProduct(p), across,
           p.K % 4 == 0 && is_aligned<4>(p.in));
}

template <class Weights, class F>
void general_backward(Context context, Weights weights, const Product<F> &p) {
    unsigned across = grid_for(p.K, 32), grid = grid_for(across * cdiv(p.rows, tile_rows), 1);
    launch(context, transposed_product<Weights>, {grid, 32 * backward_warps}, weights,
           AnyProduct(p), across);
}

} // namespace
} // namespace quant::cuda
