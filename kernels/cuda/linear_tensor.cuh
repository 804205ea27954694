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

// A warp's next stage: its first row and column in W.
struct Cursor {
    int64_t n;
    int k;
    QUANT_DEVICE void restart() { k = threadIdx.x / 32 * stage_columns; }
    // Returns whether it has moved on to other rows.
    QUANT_DEVICE bool advance(int K) {
        if ((k += blockDim.x / 32 * stage_columns) < K) return false;
        n += int64_t{gridDim.x} * stage_rows;
        restart();
        return true;
    }
};

#if __CUDA_ARCH__ >= 800
// Adds up the warps' sums, through the stage that each has just finished with.
template <int Tiles, class F>
QUANT_DEVICE void write_tile(const Product<F> &p, int64_t row, int64_t n, Sums<Tiles> &sums,
                             uint8_t *free_stage) {
    constexpr int pitch = stage_rows + 4;
    __shared__ float *of_warp[most_warps];
    int lane = threadIdx.x % 32, rows = lesser<int64_t>(p.rows - row, 8 * Tiles);
    float *mine = reinterpret_cast<float *>(free_stage);
    if (lane == 0) of_warp[threadIdx.x / 32] = mine;
#pragma unroll
    for (int i = 0; i < stage_rows / 8; ++i)
#pragma unroll
        for (int j = 0; j < 2 * Tiles; ++j) {
            int r = j / 2 * 8 + lane % 4 * 2 + j % 2;
            if (r < rows) mine[r * pitch + lane / 4 + 8 * i] = sums[i][j / 2][j % 2];
            sums[i][j / 2][j % 2] = 0;
        }
    __syncthreads();
    int warps = blockDim.x / 32;
#pragma unroll 1
    for (int r = threadIdx.x / 32; r < rows && n + lane < p.N; r += warps) {
        float total = 0;
#pragma unroll
        for (int warp = 0; warp < most_warps; ++warp)
            if (warp < warps) total += of_warp[warp][r * pitch + lane];
        if (p.bias) total += widen(p.bias[n + lane]);
        p.out[(row + r) * p.N + n + lane] = narrow<F>(total);
    }
    __syncthreads();
}
#endif

// blockIdx.y picks 8 * Tiles rows of x.
template <int Tiles, class Weights, class F>
__global__ __launch_bounds__(32 * most_warps, LIN_B) void tensor_product(Weights weights, Product<F> p) {
#if __CUDA_ARCH__ >= 800
    using Codes = Stage<Weights, F>;
    extern __shared__ __align__(128) uint8_t shared[];
    uint8_t *ring = shared + StageLayout<Weights>::table_bytes +
                    threadIdx.x / 32 * stages * stage_bytes<Weights>;
    int lane = threadIdx.x % 32, K = static_cast<int>(p.K);
    int64_t row = int64_t{blockIdx.y} * 8 * Tiles;
    Cursor now = {int64_t{blockIdx.x} * stage_rows, 0};
    now.restart();
    Cursor ahead = now;
    auto fetch = [&](int slot) {
        if (ahead.n < p.N)
            Codes::fetch(ring + slot * stage_bytes<Weights>, weights, ahead.n * K + ahead.k, K,
                         lesser<int64_t>(p.N - ahead.n, stage_rows) - 1, lane);
        end_copy_group();
        ahead.advance(K);
    };
#pragma unroll 1
    for (int slot = 0; slot < stages; ++slot) fetch(slot);
    Codes::prepare(shared);

    Sums<Tiles> sums = {};
    Fragments<Tiles> x = {};
    for (int slot = 0; now.n < p.N; slot = (slot + 1) % stages) {
#pragma unroll
        for (int j = 0; j < Tiles; ++j) {
            if (row + 8 * j + lane / 4 >= p.rows) continue;
            const F *from = p.in + (row + 8 * j + lane / 4) * K + now.k;
#pragma unroll
            for (int group = 0; group < stage_groups; ++group)
                x[j][group] = Codes::load_x(from + 32 * group, lane % 4);
        }
        uint8_t *stage = ring + slot * stage_bytes<Weights>;
        wait_for_copies<stages - 1>();
        Codes::template multiply<Tiles>(stage, shared, x, sums, lane);
        __syncwarp();
        int64_t n = now.n;
        if (now.advance(K)) write_tile<Tiles>(p, row, n, sums, stage);
        fetch(slot);
    }
#endif
}

// What a device offers one kernel. `block_bytes` is 0 if its code there has no tensor-core path.
struct Capacity {
    int multiprocessors, block_bytes, multiprocessor_bytes;
};

template <auto Kernel> Capacity capacity_for(int device) {
    constexpr int reserved = 1152; // the driver's kilobyte, and the kernel's static shared memory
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
    int bytes = table + warps * ring, reserved = capacity.multiprocessor_bytes - capacity.block_bytes;
    int resident = lesser(capacity.multiprocessor_bytes / (bytes + reserved), LIN_B * most_warps / warps);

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
