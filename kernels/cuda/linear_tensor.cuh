// y = x * W^T + bias on tensor cores, for float16 and bfloat16.
//
// A thread block takes 32 rows of W at a time, and its warps share out the columns. Each warp
// streams its own stages, and copies ahead across the end of the rows, so memory never idles.
#pragma once

#include <atomic>

#include "linear_stages.cuh"

namespace quant::cuda {
namespace {

#ifndef LIN_W
#define LIN_W 8
#endif
#ifndef LIN_S
#define LIN_S 2
#endif
#ifndef LIN_B
#define LIN_B 2
#endif
constexpr int most_warps = LIN_W, stages = LIN_S;

template <class Weights> constexpr int stage_bytes = stage_rows * StageLayout<Weights>::row_bytes;

// Where in W the first warp's stage begins. The other warps' stages follow it.
struct Cursor {
    int64_t n;
    int k;
    // Returns whether it has moved on to other rows.
    QUANT_DEVICE bool advance(int K) {
        if ((k += blockDim.x / 32 * stage_columns) < K) return false;
        n += int64_t{gridDim.x} * stage_rows, k = 0;
        return true;
    }
};

#if __CUDA_ARCH__ >= 800
// Adds up the warps' sums through the stages that they have just finished with, which begin at
// `first_stage` and lie `Apart` floats apart. Writes `rows` rows of y from `y`, and clears the
// sums.
template <int Tiles, int Apart, class F>
QUANT_DEVICE void write_tile(const Product<F> &p, F *y, int rows, int64_t n, Sums<Tiles> &sums,
                             float *first_stage) {
    constexpr int pitch = stage_rows + 4;
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
    float *mine = first_stage + warp * Apart + lane % 4 * 2 * pitch + lane / 4;
#pragma unroll
    for (int i = 0; i < stage_rows / 8; ++i)
#pragma unroll
        for (int j = 0; j < 2 * Tiles; ++j) {
            mine[(j / 2 * 8 + j % 2) * pitch + 8 * i] = sums[i][j / 2][j % 2];
            sums[i][j / 2][j % 2] = 0;
        }
    __syncthreads();
#pragma unroll 1
    for (int r = warp; r < rows && n + lane < p.N; r += warps) {
        float total = p.bias ? widen(p.bias[n + lane]) : 0;
#pragma unroll
        for (int i = 0; i < most_warps; ++i)
            if (i < warps) total += first_stage[i * Apart + r * pitch + lane];
        y[r * p.N + n + lane] = narrow<F>(total);
    }
    __syncthreads();
}
#endif

// blockIdx.y picks 8 * Tiles rows of x.
template <int Tiles, class Weights, class F>
__global__ __launch_bounds__(32 * most_warps, LIN_B) void tensor_product(Weights weights,
                                                                         Product<F> p) {
#if __CUDA_ARCH__ >= 800
    using Codes = Stage<Weights, F>;
    constexpr int ring_bytes = stages * stage_bytes<Weights>;
    extern __shared__ __align__(128) uint8_t shared[];
    uint8_t *rings = shared + StageLayout<Weights>::table_bytes;
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, K = static_cast<int>(p.K);
    int64_t first_row = int64_t{blockIdx.y} * 8 * Tiles;
    int rows = lesser<int64_t>(p.rows - first_row, 8 * Tiles), offset = warp * stage_columns;
    Cursor now = {int64_t{blockIdx.x} * stage_rows, 0}, ahead = now;
    Fragments<Tiles> x = {};
    Sums<Tiles> sums = {};

    auto fetch_weights = [&](uint8_t *stage) {
        if (ahead.n < p.N && ahead.k + offset < K)
            Codes::fetch(stage, weights, ahead.n * K + ahead.k + offset, K,
                         lesser<int64_t>(p.N - ahead.n, stage_rows) - 1, lane);
        end_copy_group();
        ahead.advance(K);
    };
    auto load_x = [&] {
#pragma unroll
        for (int j = 0; j < Tiles; ++j) {
            if (8 * j + lane / 4 >= rows || now.k + offset >= K) continue;
            const F *from = p.in + first_row * K + ((8 * j + lane / 4) * K + now.k + offset);
#pragma unroll
            for (int group = 0; group < stage_groups; ++group)
                x[j][group] = Codes::load_x(from + 32 * group, lane % 4);
        }
    };

    load_x();
#pragma unroll 1
    for (int slot = 0; slot < stages; ++slot)
        fetch_weights(rings + warp * ring_bytes + slot * stage_bytes<Weights>);
    Codes::prepare(shared);
    for (unsigned slot = 0; now.n < p.N; slot = (slot + 1) % stages) {
        uint8_t *first_stage = rings + slot * stage_bytes<Weights>;
        uint8_t *stage = first_stage + warp * ring_bytes;
        wait_for_copies<stages - 1>();
        if (now.k + offset < K) Codes::template multiply<Tiles>(stage, shared, x, sums, lane);
        __syncwarp();
        int64_t n = now.n;
        bool rows_done = now.advance(K);
        load_x(); // before the next weights, so that it does not queue behind them
        if (rows_done)
            write_tile<Tiles, ring_bytes / 4>(p, p.out + first_row * p.N, rows, n, sums,
                                              reinterpret_cast<float *>(first_stage));
        fetch_weights(stage);
    }
#endif
}

// What a device offers one kernel. `block_bytes` is 0 if its code there has no tensor-core path.
struct Capacity {
    int multiprocessors, block_bytes, multiprocessor_bytes;
};

template <auto Kernel> Capacity capacity_for(int device) {
    constexpr int reserved = 1024;        // by the driver, for each thread block
    static std::atomic<uint64_t> allowed; // a bit for each device that has been set up
    Capacity found = {};
    cudaDeviceGetAttribute(&found.multiprocessors, cudaDevAttrMultiProcessorCount, device);
    cudaDeviceGetAttribute(&found.multiprocessor_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor,
                           device);
    found.block_bytes = found.multiprocessor_bytes - reserved;
    uint64_t bit = device < 64 ? uint64_t{1} << device : 0;
    if (allowed & bit) return found;
    cudaFuncAttributes attributes = {};
    cudaFuncGetAttributes(&attributes, Kernel);
    if (attributes.ptxVersion < 80) return {};
    cudaFuncSetAttribute(Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, found.block_bytes);
    allowed |= bit;
    return found;
}

template <int Tiles, class Weights, class F>
bool launch_tensor_product(Context context, Weights weights, Product<F> p) {
    constexpr auto kernel = tensor_product<Tiles, Weights, F>;
    constexpr int table = StageLayout<Weights>::table_bytes, ring = stages * stage_bytes<Weights>;
    constexpr int64_t tile_rows = 8 * Tiles, launch_rows = 65535 * tile_rows;
    Capacity capacity = capacity_for<kernel>(context.device_index());
    int warps = lesser(most_warps, (capacity.block_bytes - table) / ring);
    if (warps <= 0) return false;
    int64_t stages_in_row = p.K / stage_columns;
    warps = static_cast<int>(cdiv(stages_in_row, cdiv(stages_in_row, warps))); // an even share
    int bytes = table + warps * ring,
        reserved = capacity.multiprocessor_bytes - capacity.block_bytes;
    int resident =
        lesser(capacity.multiprocessor_bytes / (bytes + reserved), LIN_B * most_warps / warps);

    for (int64_t left = p.rows; left > 0; left -= launch_rows) {
        p.rows = lesser(left, launch_rows);
        int64_t down = cdiv(p.rows, tile_rows);
        int64_t across = down > 1 ? cdiv(4 * resident * capacity.multiprocessors, down)
                                  : resident * capacity.multiprocessors;
        dim3 grid(static_cast<unsigned>(lesser(across, cdiv(p.N, stage_rows))),
                  static_cast<unsigned>(down));
        kernel<<<grid, 32 * warps, bytes, context.stream()>>>(weights, p);
        p.in += p.rows * p.K, p.out += p.rows * p.N;
    }
    return true;
}

// Returns false, having done nothing, if the shapes, the alignment or the device do not suit.
template <class Weights, class F>
bool try_tensor_product(Context context, Weights weights, const Product<F> &p) {
    constexpr int64_t widest = 1 << 24; // offsets within a stage's rows are 32-bit
    if (p.K == 0 || p.K % stage_columns || p.K > widest || !is_aligned<8>(p.in) ||
        !StageLayout<Weights>::accepts(weights))
        return false;
    return p.rows <= 8 ? launch_tensor_product<1>(context, weights, p)
                       : launch_tensor_product<2>(context, weights, p);
}

} // namespace
} // namespace quant::cuda
