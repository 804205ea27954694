// Products with quantized weights on CUDA: which kernel takes a call. Each format is compiled by a
// file of its own, so that they build side by side, and a driver compiles only the PTX in use.
#pragma once

#include "../sums.cuh"
#include "general.cuh"
#include "nf4_row.cuh"
#include "tensor.cuh"
#include "tiling.cuh"

namespace quant::cuda {
namespace {

template <class Format, class F, bool Backward, int... Rows>
const Kernels kernels = {Format::values,
                         Format::bytes,
                         table_bytes<Format>,
                         is_nf4<Format>,
                         Backward,
                         std::is_same_v<F, float>,
                         {{Rows, tensor_product<TensorKernel<Format, F, Rows, Backward>>}...}};

template <class Format, bool Backward, class F>
bool try_tensor_cores(Context context, const uint8_t *codes, const float *absmax, int shift,
                      const Product<F> &p) {
    if (p.K % 32 || !is_aligned<word_bytes<Format>>(codes)) return false;
    Job job = {};
    job.absmax = absmax, job.shift = shift;
    job.weights = {codes, p.K / Format::values * Format::bytes, static_cast<int>(p.N)};
    if constexpr (std::is_same_v<F, float>)
        return try_tensor_product(context, kernels<Format, F, Backward, 16, 64>, job, p);
    else if constexpr (Backward)
        return try_tensor_product(context, kernels<Format, F, true, 32, 64, 128, 256>, job, p);
    else
        return try_tensor_product(context, kernels<Format, F, false, 8, 16, 64, 128, 256>, job, p);
}

template <bool Backward, class Format, class F>
bool try_tensor_cores(Context context, GgufWeights<Format> weights, const Product<F> &p) {
    return try_tensor_cores<Format, Backward>(context, weights.blocks, nullptr, 0, p);
}

template <bool Backward, class F>
bool try_tensor_cores(Context context, nf4::Encoded weights, const Product<F> &p) {
    return try_tensor_cores<Nf4, Backward>(context, weights.packed, weights.absmax, weights.shift,
                                           p);
}

struct Cuda : SumsColumns {
    template <class Weights, class F>
    static void forward(Context context, Weights weights, const Product<F> &p) {
        if constexpr (std::is_same_v<Weights, nf4::Encoded>)
            if (try_row_product(context, weights, p)) return;
        if (!try_tensor_cores<false>(context, weights, p)) general_forward(context, weights, p);
    }

    template <class Weights, class F>
    static void backward(Context context, Weights weights, const Product<F> &p) {
        if (try_tensor_cores<true>(context, weights, p)) return;
        general_backward(context, weights, p);
        if (p.d_bias) launch_column_sums<F>(context, {p.in, p.d_bias, p.rows, p.N});
    }
};

} // namespace
} // namespace quant::cuda

template <> constexpr bool quant::backward_sets_d_bias<quant::cuda::Cuda> = true;
