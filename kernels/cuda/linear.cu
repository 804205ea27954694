// Products with quantized weights on CUDA. The kernels here take any shape, dtype and alignment.
#include "linear_nf4_row.cuh"
#include "linear_tensor.cuh"
#include "sums.cuh"

namespace quant::cuda {
namespace {

constexpr int forward_warps = 4, warp_features = 4, backward_warps = 16, tile_rows = 8;

// Decodes elements `first` to `first` + 3 of W, of which only `left` may exist; the rest are zeros.
template <class Format>
QUANT_DEVICE void decode_four(GgufWeights<Format> weights, const float *, int64_t first, int64_t,
                              float (&values)[4]) {
    Format::template decode<4>(weights.block_of(first), first & 28, values);
}

QUANT_DEVICE void decode_four(nf4::Encoded weights, const float *book, int64_t first, int64_t left,
                              float (&values)[4]) {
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

template <class F> QUANT_DEVICE void load_four(const F *at, int64_t left, float (&values)[4]) {
    if (left >= 4 && is_aligned<4>(at)) return Pack<F, 4>::load(at).widen_to(values);
#pragma unroll
    for (int j = 0; j < 4; ++j) values[j] = j < left ? widen(at[j]) : 0;
}

QUANT_DEVICE const float *shared_code_book() {
    __shared__ float book[16];
    if (threadIdx.x < 16) book[threadIdx.x] = code_book.value[threadIdx.x];
    __syncthreads();
    return book;
}

// A warp multiplies `warp_features` rows of W with `Rows` rows of x.
template <int Rows, class Weights, class F>
__global__ __launch_bounds__(32 * forward_warps) void product(Weights weights, Product<F> p,
                                                              unsigned across) {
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
            decode_four(weights, book, lesser(n + i, p.N - 1) * p.K + k, p.K - k, w[i]);
#pragma unroll
        for (int r = 0; r < Rows; ++r) {
            float x[4];
            load_four(p.in + lesser(row + r, p.rows - 1) * p.K + k, p.K - k, x);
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
        p.out[row * p.N + n] = narrow<F>(p.bias ? total + widen(p.bias[n]) : total);
}

// A thread block computes 32 columns of `tile_rows` rows of d_x. Eight lanes span the columns, and
// the groups of eight share out the rows of W.
template <class Weights, class F>
__global__ __launch_bounds__(32 * backward_warps) void transposed_product(Weights weights,
                                                                          Product<F> p,
                                                                          unsigned across) {
    __shared__ float of_warp[backward_warps][tile_rows][32];
    const float *book = shared_code_book();
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    int64_t row = int64_t{blockIdx.x / across} * tile_rows,
            first = int64_t{blockIdx.x % across} * 32;
    int64_t k = first + lane % 8 * 4;
    float sums[tile_rows][4] = {};
    await_stream();
#pragma unroll 2
    for (int64_t n = k < p.K ? threadIdx.x / 8 : p.N; n < p.N; n += 4 * backward_warps) {
        float w[4];
        decode_four(weights, book, n * p.K + k, p.K - k, w);
#pragma unroll
        for (int r = 0; r < tile_rows; ++r) {
            float d_y = row + r < p.rows ? widen(p.in[(row + r) * p.N + n]) : 0;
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
    p.out[(row + warp) * p.K + first + lane] = narrow<F>(total);
}

struct Cuda : SumsColumns {
    template <class Weights, class F>
    static void forward(Context context, Weights weights, const Product<F> &p) {
        if constexpr (std::is_same_v<Weights, nf4::Encoded>)
            if (try_row_product(context, weights, p)) return;
        if constexpr (!std::is_same_v<F, float>)
            if (try_tensor_product(context, weights, p)) return;
        unsigned across = grid_for(p.N, forward_warps * warp_features);
        unsigned grid = grid_for(across * cdiv(p.rows, tile_rows), 1);
        auto kernel = p.rows == 1 ? product<1, Weights, F> : product<tile_rows, Weights, F>;
        launch(context, kernel, {grid, 32 * forward_warps}, weights, p, across);
    }

    template <class Weights, class F>
    static void backward(Context context, Weights weights, const Product<F> &p) {
        unsigned across = grid_for(p.K, 32), grid = grid_for(across * cdiv(p.rows, tile_rows), 1);
        launch(context, transposed_product<Weights, F>, {grid, 32 * backward_warps}, weights, p,
               across);
    }
};

} // namespace

QUANT_LINEAR_KERNELS(cuda, Cuda);

} // namespace quant::cuda
