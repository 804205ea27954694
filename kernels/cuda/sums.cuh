// Adds up the rows of a matrix, in a fixed order: the gradient of a bias.
#pragma once

#include "launch.cuh"

namespace quant::cuda {
namespace {

constexpr int sum_warps = 16;

template <class T>
__global__ __launch_bounds__(32 * sum_warps) void column_sums(const T *matrix, int64_t rows,
                                                              int64_t columns, T *sums) {
    using Sum = std::conditional_t<std::is_same_v<T, double>, double, float>;
    __shared__ Sum of_warp[sum_warps][32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    int64_t column = int64_t{blockIdx.x} * 32 + lane;
    Sum total = 0;
    await_stream();
#pragma unroll 8
    for (int64_t row = column < columns ? warp : rows; row < rows; row += sum_warps) {
        if constexpr (std::is_same_v<T, double>)
            total += matrix[row * columns + column];
        else
            total += widen(matrix[row * columns + column]);
    }
    of_warp[warp][lane] = total;
    __syncthreads();
    if (warp || column >= columns) return;
    for (int i = 1; i < sum_warps; ++i) total += of_warp[i][lane];
    sums[column] = static_cast<T>(total);
}

struct SumsColumns {
    template <class T>
    static void sum_columns(Context context, const T *matrix, int64_t rows, Array<T> sums) {
        if (unsigned grid = grid_for(sums.size(), 32))
            launch(context, column_sums<T>, {grid, 32 * sum_warps}, matrix, rows, sums.size(),
                   sums.data());
    }
};

} // namespace
} // namespace quant::cuda
