// Queues a product on tensor cores, first copying `in` if the kernel cannot read it where it is.
#include <cuda.h>
#include <string.h>

#include "../launch.cuh"
#include "parts.cuh"
#include "tiling.cuh"

namespace quant::cuda {
namespace {

constexpr int64_t workspace_bytes = 64 << 20, most_rows = 1 << 21, most_length = 1 << 27;
constexpr int band_rows = 2048, arranging_threads = 256;

// Pads each row with zeros to whole boxes, and follows each box by those of its further parts.
template <class F>
__global__ __launch_bounds__(arranging_threads) void arrange(const F *in, int64_t length,
                                                             int64_t pairs, IndexDivisor row_pairs,
                                                             uint32_t *out) {
    constexpr int box_pairs = box_columns / 2;
    int64_t pair = thread_index();
    await_stream();
    if (pair >= pairs) return;
    int64_t column = 2 * row_pairs.remainder(pair);
    in += row_pairs.quotient(pair) * length + column;
    float values[2] = {column < length ? widen(in[0]) : 0, column + 1 < length ? widen(in[1]) : 0};
    uint32_t parts[part_count<F>];
    split<F>(values, parts);
    out += pair / box_pairs * box_pairs * part_count<F> + pair % box_pairs;
#pragma unroll
    for (int part = 0; part < part_count<F>; ++part) out[part * box_pairs] = parts[part];
}

// Pads each row with zeros to whole slices, and deals each slice's pairs from its quarters in turn.
__global__ __launch_bounds__(arranging_threads) void interleave(const uint16_t *in, int64_t length,
                                                                int64_t packs,
                                                                IndexDivisor row_packs,
                                                                uint16_t *out) {
    constexpr int quarter = slice_columns / 4;
    int64_t pack = thread_index();
    await_stream();
    admit_next_kernel();
    if (pack >= packs) return;
    int64_t place = row_packs.remainder(pack), first = place / 32 * slice_columns + place % 32 * 2;
    in += row_packs.quotient(pack) * length;
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i, first += quarter)
        pairs[i] = (first < length ? in[first] : 0) | (first + 1 < length ? in[first + 1] : 0u)
                                                          << 16;
    Pack<uint16_t, 8>{{pairs[0], pairs[1], pairs[2], pairs[3]}}.store(out + 8 * pack);
}

#if CUDART_VERSION >= 12000
decltype(&cuTensorMapEncodeTiled) find_map_encoder() {
    void *function = nullptr;
#if CUDART_VERSION >= 13000
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault);
#endif
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

// Describes a strand of a matrix to the copy engine, in units of two bytes. Its rows are taken to
// begin at the multiple of 16 bytes before them.
void map(TensorMap &to, const Matrix &matrix, int strand, int strands, cuuint32_t box_bytes,
         cuuint32_t box_rows, CUtensorMapSwizzle swizzle) {
    static const auto encode = find_map_encoder();
    uint8_t *first = const_cast<uint8_t *>(matrix.data) + strand * matrix.row_bytes;
    cuuint64_t skew = reinterpret_cast<uintptr_t>(first) % 16, pitch = strands * matrix.row_bytes;
    cuuint64_t rows = cdiv(matrix.rows - strand, strands),
               sizes[2] = {(skew + matrix.row_bytes) / 2, rows};
    cuuint32_t box[2] = {box_bytes / 2, box_rows / strands}, steps[2] = {1, 1};
    CUtensorMap result;
    if (!encode ||
        encode(&result, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, first - skew, sizes, &pitch, box, steps,
               CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS)
        throw std::runtime_error("the driver's cuTensorMapEncodeTiled failed");
    memcpy(&to, &result, sizeof to); // MSVC cannot pass so aligned a type by value
}
#endif

void launch_job(Context context, const Plan &plan, Job &job) {
    static_cast<Tiling &>(job) = plan.tiling;
    job.inner_rows = job.weights.rows - cdiv(job.window_pitch + 16, job.weights.row_bytes);
    int rows = plan.variant.rows, down = cdiv(job.in.rows, rows),
        bands = cdiv(job.in.rows, band_rows);
    int64_t across = cdiv(job.out_columns, job.outputs);
    unsigned blocks = grid_for(across * down * job.cluster, 1);
    job.band = cdiv(down, bands);
    job.tiles = across * down, job.band_tiles = across * job.band, job.tiles_down = down;
    job.is_persistent = plan.variant.may_persist() && job.teams * job.cluster == 1 &&
                        job.out_columns % 8 == 0 && is_aligned<8>(static_cast<uint16_t *>(job.out));
    if (job.is_persistent)
        blocks = lesser<int>(blocks, device_attribute(context, cudaDevAttrMultiProcessorCount));
#if CUDART_VERSION >= 12000
    if (plan.variant.is_for_hopper)
        map(job.in_map, job.in, 0, 1, box_row_bytes, lesser(job.in.rows, rows),
            CU_TENSOR_MAP_SWIZZLE_128B);
    for (int i = 0; job.is_mapped && i < job.strands(); ++i)
        map(job.weight_maps[i], job.weights, i, job.strands(), job.window_pitch, job.window_rows,
            job.is_swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE);
    if (job.maps_scales) {
        Matrix scales = {reinterpret_cast<const uint8_t *>(job.scales),
                         8 * job.weights.row_bytes >> job.shift, job.weights.rows};
        map(job.scale_map, scales, 0, 1, job.scale_pitch, job.window_rows,
            CU_TENSOR_MAP_SWIZZLE_NONE);
    }
#endif
    int threads = 32 * job.teams * (job.warps + job.copying_warps);
    launch(context, plan.function,
           {blocks, threads, job.shared_bytes, static_cast<unsigned>(job.cluster)}, job);
}

} // namespace

template <class F>
bool try_tensor_product(Context context, const Kernels &kernels, Job &job, const Product<F> &p) {
    if (!built_for(context).has_tensor_cores() || lesser(p.N, p.K) == 0 ||
        greater(p.N, p.K) > most_length)
        return false;
    int64_t length = kernels.is_backward ? p.N : p.K;
    job.out_columns = kernels.is_backward ? p.K : p.N, job.length = length;
    job.bias = p.bias, job.d_y = p.in, job.d_bias = p.d_bias, job.d_y_rows = p.rows;
    if (kernels.interleaves) job.length = cdiv(length, slice_columns) * slice_columns;
    bool in_place =
        part_count<F> == 1 && !kernels.interleaves && length % 8 == 0 && is_aligned<8>(p.in);
    int64_t boxes = cdiv(job.length, box_columns);
    job.in.row_bytes = in_place ? 2 * length : boxes * part_count<F> * box_row_bytes;
    // The rows for one launch: all, or as many whole tiles as the workspace holds.
    int64_t rows = lesser(in_place ? most_rows : workspace_bytes / job.in.row_bytes, most_rows);
    rows = lesser(rows > 256 ? rows / 256 * 256 : greater<int64_t>(rows, 1), p.rows);

    uintptr_t bits = reinterpret_cast<uintptr_t>(job.weights.data) | job.weights.row_bytes | 16;
    int alignment = bits & -bits, four_blocks = 4 << job.shift; // whose absmax take 16 bytes
    bool has_mappable_scales = kernels.has_scales && four_blocks <= slice_columns &&
                               p.K % four_blocks == 0 && is_aligned<4>(job.scales);
    Problem problem = {&kernels,
                       context.device_index(),
                       static_cast<int>(rows),
                       job.out_columns,
                       job.length,
                       alignment,
                       has_mappable_scales << job.shift};
    Plan plan = plan_for(context, problem);
    if (!plan.function) return false;
    auto *workspace = in_place ? nullptr : context.scratch<uint32_t>(rows * job.in.row_bytes / 4);
    for (int64_t first = 0; first < p.rows; first += rows) {
        const F *in = p.in + first * length;
        job.in.rows = lesser(rows, p.rows - first), job.out = p.out + first * job.out_columns;
        job.in.data = in_place ? reinterpret_cast<const uint8_t *>(in)
                               : reinterpret_cast<const uint8_t *>(workspace);
        if (kernels.interleaves) {
            int64_t row_packs = job.length / 8, packs = job.in.rows * row_packs;
            launch(context, interleave, {grid_for(packs, arranging_threads), arranging_threads},
                   reinterpret_cast<const uint16_t *>(in), length, packs, IndexDivisor(row_packs),
                   reinterpret_cast<uint16_t *>(workspace));
        } else if (!in_place) {
            int64_t row_pairs = boxes * box_columns / 2, pairs = job.in.rows * row_pairs;
            launch(context, arrange<F>, {grid_for(pairs, arranging_threads), arranging_threads}, in,
                   length, pairs, IndexDivisor(row_pairs), workspace);
        }
        launch_job(context, plan, job);
        job.d_bias = nullptr;
    }
    return true;
}

template bool try_tensor_product(Context, const Kernels &, Job &, const Product<float> &);
template bool try_tensor_product(Context, const Kernels &, Job &, const Product<float16> &);
template bool try_tensor_product(Context, const Kernels &, Job &, const Product<bfloat16> &);

} // namespace quant::cuda
