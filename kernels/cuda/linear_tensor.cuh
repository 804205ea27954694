// y = x * W^T + bias on tensor cores, for float16 and bfloat16.
//
// A thread block takes 32 rows of W at a time. Its last warps copy them into a ring of stages,
// running ahead so that memory never idles, and its first warps share out each stage's columns.
#pragma once

#include <atomic>

#include "linear_stages.cuh"

namespace quant::cuda {
namespace {

constexpr int copying_warps = 4, block_threads = 32 * (decoding_warps + copying_warps);
constexpr int gate_bytes = 128;

// Shared memory holds the format's table, the gates, the stages, and each warp's partial sums.
template <class Weights> constexpr int stage_bytes = stage_rows * StageLayout<Weights>::row_bytes;
constexpr int partial_pitch = stage_rows + 4;

// About 120 KB in flight keeps memory busy; more only leaves more to decode once the last has come.
// More rows of x need more of the first-level cache, which is what shared memory leaves.
template <int Tiles, class Weights>
constexpr int most_stages = Tiles == 1 && stage_bytes<Weights> < 40000 ? 3 : 2;

#if __CUDA_ARCH__ >= 800
// A warp's place in the ring. A stage is `filled` by the copying warps, and `drained` by the rest.
template <class Weights> struct Ring {
    uint8_t *memory;
    int stages, slot = 0;
    uint32_t lap = 0;

    QUANT_DEVICE Gate &filled() const { return reinterpret_cast<Gate *>(memory)[2 * slot]; }
    QUANT_DEVICE Gate &drained() const { return reinterpret_cast<Gate *>(memory)[2 * slot + 1]; }
    QUANT_DEVICE uint8_t *stage() const {
        return memory + gate_bytes + slot * stage_bytes<Weights>;
    }
    QUANT_DEVICE uint8_t *end() const {
        return memory + gate_bytes + stages * stage_bytes<Weights>;
    }
    QUANT_DEVICE void advance() {
        if (++slot == stages) slot = 0, lap ^= 1;
    }
};

template <class Weights, class F>
QUANT_DEVICE void copy_stages(Weights weights, const Product<F> &p, Ring<Weights> ring, int warp) {
    constexpr int share = stage_rows / copying_warps;
    int K = static_cast<int>(p.K);
    await_stream();
    for (int64_t n = int64_t{blockIdx.x} * stage_rows; n < p.N; n += gridDim.x * stage_rows) {
        int rows = lesser<int64_t>(p.N - n - warp * share, share);
        for (int k = 0; k < K; k += stage_columns, ring.advance()) {
            ring.drained().wait(ring.lap ^ 1); // open at first
            Patch patch = {(n + warp * share) * K + k, K, rows, lesser(K - k, stage_columns)};
            uint8_t *to = ring.stage() + warp * share * StageLayout<Weights>::row_bytes;
            if (rows > 0) Stage<Weights, F>::fetch(to, weights, patch, ring.filled());
            ring.filled().arrive();
        }
    }
}

// Adds up the warps' sums for the rows of W from n, and writes them to `rows` rows from `y`.
template <int Tiles, class F>
QUANT_DEVICE void write_sums(const Product<F> &p, F *y, int rows, int64_t n,
                             const Sums<Tiles> &sums, float *partial, int warp, int lane) {
    sync_first<32 * decoding_warps>(); // the last sums have been read
#pragma unroll
    for (int j = 0; j < 2 * Tiles; ++j) {
        int row = j / 2 * 8 + lane % 4 * 2 + j % 2;
        if (row >= rows) continue;
#pragma unroll
        for (int i = 0; i < stage_rows / 8; ++i)
            partial[(warp * rows + row) * partial_pitch + lane / 4 + 8 * i] = sums[i][j / 2][j % 2];
    }
    sync_first<32 * decoding_warps>();
#pragma unroll 1
    for (int row = warp; row < rows && n + lane < p.N; row += decoding_warps) {
        float total = p.bias ? widen(p.bias[n + lane]) : 0;
#pragma unroll
        for (int i = 0; i < decoding_warps; ++i)
            total += partial[(i * rows + row) * partial_pitch + lane];
        y[row * p.N + n + lane] = narrow<F>(total);
    }
}

template <int Tiles, class Weights, class F>
QUANT_DEVICE void decode_stages(const Product<F> &p, uint8_t *table, Ring<Weights> ring, int warp) {
    using Codes = Stage<Weights, F>;
    int64_t first_row = int64_t{blockIdx.y} * 8 * Tiles;
    int rows = lesser<int64_t>(p.rows - first_row, 8 * Tiles);
    int lane = threadIdx.x % 32, K = static_cast<int>(p.K), offset = warp * slice_columns;
    Fragments<Tiles> x = {};
    Codes::prepare(table);
    await_stream();
    for (int64_t n = int64_t{blockIdx.x} * stage_rows; n < p.N; n += gridDim.x * stage_rows) {
        Sums<Tiles> sums = {};
        for (int k = offset; k - offset < K; k += stage_columns, ring.advance()) {
#pragma unroll
            for (int j = 0; j < Tiles; ++j) {
                if (8 * j + lane / 4 >= rows || k >= K) continue;
                const F *from = p.in + first_row * K + ((8 * j + lane / 4) * K + k);
#pragma unroll
                for (int group = 0; group < slice_groups; ++group)
                    x[j][group] = Codes::load_x(from + 32 * group, lane % 4);
            }
            ring.filled().wait(ring.lap);
            __syncwarp();
            if (k < K) Codes::template multiply<Tiles>(ring.stage(), table, x, sums, warp, lane);
            ring.drained().arrive();
        }
        write_sums<Tiles>(p, p.out + first_row * p.N, rows, n, sums,
                          reinterpret_cast<float *>(ring.end()), warp, lane);
    }
}
#endif

// blockIdx.y picks 8 * Tiles rows of x.
template <int Tiles, class Weights, class F>
__global__ __launch_bounds__(block_threads, 1) void tensor_product(Weights weights, Product<F> p,
                                                                   int stages) {
#if __CUDA_ARCH__ >= 800
    extern __shared__ __align__(128) uint8_t shared[];
    admit_next_kernel();
    Ring<Weights> ring = {shared + StageLayout<Weights>::table_bytes, stages};
    if (threadIdx.x < 2 * stages)
        (&ring.filled())[threadIdx.x].set_up(threadIdx.x % 2 ? decoding_warps : copying_warps);
    __syncthreads();
    // The shuffle tells the compiler that all lanes agree.
    int warp = __shfl_sync(whole_warp, threadIdx.x / 32, 0);
    if (warp < decoding_warps)
        decode_stages<Tiles>(p, shared, ring, warp);
    else
        copy_stages(weights, p, ring, warp - decoding_warps);
#endif
}

constexpr int reserved_bytes = 1024; // of shared memory, by the driver, for each thread block

// Lets a kernel use all of a multiprocessor's shared memory.
template <auto Kernel> void allow_shared_memory(int device, int shared_bytes) {
    static std::atomic<uint64_t> done; // a bit for each device
    uint64_t bit = device < 64 ? uint64_t{1} << device : 0;
    if (done & bit) return;
    cudaFuncSetAttribute(Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         shared_bytes - reserved_bytes);
    done |= bit;
}

template <int Tiles, class Weights, class F>
bool launch_tensor_product(Context context, Weights weights, Product<F> p) {
    constexpr auto kernel = tensor_product<Tiles, Weights, F>;
    constexpr int64_t tile_rows = 8 * Tiles, launch_rows = 65535 * tile_rows;
    int multiprocessors = device_attribute(context, cudaDevAttrMultiProcessorCount);
    int shared_bytes = device_attribute(context, cudaDevAttrMaxSharedMemoryPerMultiprocessor);
    allow_shared_memory<kernel>(context.device_index(), shared_bytes);

    int partial_bytes = decoding_warps * lesser(p.rows, tile_rows) * partial_pitch * sizeof(float);
    int fixed = StageLayout<Weights>::table_bytes + gate_bytes + partial_bytes;
    int stages = lesser((shared_bytes - reserved_bytes - fixed) / stage_bytes<Weights>,
                        most_stages<Tiles, Weights>);
    if (stages < 1) return false;

    for (int64_t left = p.rows; left > 0; left -= launch_rows) {
        p.rows = lesser(left, launch_rows);
        int64_t down = cdiv(p.rows, tile_rows);
        int64_t wanted = down > 1 ? cdiv(4 * multiprocessors, down) : multiprocessors;
        int64_t across = lesser(wanted, cdiv(p.N, stage_rows));
        dim3 grid(static_cast<unsigned>(across), static_cast<unsigned>(down));
        launch(context, kernel, {grid, block_threads, fixed + stages * stage_bytes<Weights>},
               weights, p, stages);
        p.in += p.rows * p.K, p.out += p.rows * p.N;
    }
    return true;
}

// Returns false, having done nothing, if the shapes, the alignment or the device do not suit.
template <class Weights, class F>
bool try_tensor_product(Context context, Weights weights, const Product<F> &p) {
    constexpr int64_t widest = 1 << 24; // offsets within a stage's rows are 32-bit
    if (p.K == 0 || p.K % slice_columns || p.K > widest || !is_aligned<8>(p.in) ||
        !StageLayout<Weights>::accepts(weights) || built_for(context) < 80)
        return false;
    return p.rows <= 8 ? launch_tensor_product<1>(context, weights, p)
                       : launch_tensor_product<2>(context, weights, p);
}

} // namespace
} // namespace quant::cuda
