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

template <class Format> constexpr Decoding decoding_of = Decoding::usual;
template <> constexpr Decoding decoding_of<Q4_0> = Decoding::quick;
template <> constexpr Decoding decoding_of<Q8_0> = Decoding::quick;
template <> constexpr Decoding decoding_of<Fp8> = Decoding::quick;
template <> constexpr Decoding decoding_of<Q6_K> = Decoding::slow;
template <> constexpr Decoding decoding_of<Nf4> = Decoding::slow;

template <class Format, class F, bool Backward, bool Interleaved, int... Rows>
const Kernels kernels_with = {
    Format::values,
    Format::bytes,
    table_bytes<Format>,
    decoding_of<Format>,
    is_nf4<Format>,
    Backward,
    std::is_same_v<F, float>,
    Interleaved,
    {{Rows, tensor_product<TensorKernel<Format, F, Rows, Backward, Interleaved>>}...}};

template <class Format, bool Backward, class F>
const Kernels &kernels_for([[maybe_unused]] Context context, [[maybe_unused]] const Product<F> &p) {
    if constexpr (std::is_same_v<F, float>) {
        return kernels_with<Format, F, Backward, false, 16, 64>;
    } else if constexpr (Backward) {
        return kernels_with<Format, F, true, false, 32, 64, 128, 256>;
    } else {
        // Interleaving x takes a launch and a copy, which only many outputs repay.
        if constexpr (is_nf4<Format>)
            if (p.N >= 8192 && p.rows > most_exact_rows && p.rows <= 256 &&
                built_for(context).is_for_hopper)
                return kernels_with<Format, F, false, true, 64, 128, 256>;
        return kernels_with<Format, F, false, false, 8, 16, 64, 128, 256>;
    }
}

// Given a job's scales.
template <class Format, bool Backward, class F>
bool try_tensor_cores(Context context, const void *codes, Job &job, const Product<F> &p) {
    auto bytes = static_cast<const uint8_t *>(codes);
    if (p.K % 32 || !is_aligned<word_bytes<Format>>(bytes)) return false;
    job.weights = {bytes, p.K / Format::values * Format::bytes, static_cast<int>(p.N)};
    return try_tensor_product(context, kernels_for<Format, Backward>(context, p), job, p);
}

template <bool Backward, class Format, class F>
bool try_tensor_cores(Context context, GgufWeights<Format> weights, const Product<F> &p) {
    Job job = {};
    return try_tensor_cores<Format, Backward>(context, weights.blocks, job, p);
}

template <bool Backward, class F>
bool try_tensor_cores(Context context, nf4::Encoded weights, const Product<F> &p,
                      bool rounds_book = false) {
    Job job = {};
    job.scales = weights.absmax, job.shift = weights.shift, job.rounds_book = rounds_book;
    return try_tensor_cores<Nf4, Backward>(context, weights.packed, job, p);
}

template <bool Backward, class F>
bool try_tensor_cores(Context context, Fp8Weights weights, const Product<F> &p) {
    Job job = {};
    job.scales = weights.scales;
    return try_tensor_cores<Fp8, Backward>(context, weights.codes, job, p);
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
