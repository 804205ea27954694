// Products with quantized weights on the CPU. products/ does the work.
#include <atomic>
#include <iterator>
#include <utility>

#include "../ops/linear.hpp"
#include "products/operands.hpp"

namespace quant::cpu {
namespace {

struct Sizes {
    float least, most; // zeros apart; NaN is the most
};

template <class F> Sizes sizes_of(Context context, const F *x, int64_t size) {
    // Less one, so that zero does not count.
    std::atomic<uint32_t> least_of_all = infinity_bits - 1, most_of_all = 0;
    parallel(context, size, 4 * task_elements, [&](int64_t begin, int64_t end) {
        uint32_t least = UINT32_MAX, most = 0;
        for (float buffer[1024]; begin < end; begin += std::size(buffer)) {
            int64_t count = lesser<int64_t>(std::size(buffer), end - begin);
            const float *values = as_floats(x + begin, count, buffer);
            vectorised([&least, &most, values, count] {
                uint32_t low = least, high = most;
                for (int64_t i = 0; i < count; ++i) {
                    uint32_t bits = magnitude_bits(values[i]);
                    high = greater(high, bits), low = lesser(low, bits - 1);
                }
                least = low, most = high;
            });
        }
        for (uint32_t seen = least_of_all; least < seen;)
            least_of_all.compare_exchange_weak(seen, lesser(seen, least));
        for (uint32_t seen = most_of_all; most > seen;)
            most_of_all.compare_exchange_weak(seen, greater(seen, most));
    });
    return {bit_cast<float>(least_of_all + 1), bit_cast<float>(most_of_all.load())};
}

template <class Format> bool has_no_scale_below(Context context, const Matrix &w, float bound) {
    if constexpr (std::is_same_v<Format, Nf4>) {
        return sizes_of(context, w.scales, cdiv(w.N * w.K, 1 << w.shift)).least >= bound;
    } else if constexpr (std::is_same_v<Format, Fp8>) {
        return sizes_of(context, w.scales, w.N).least >= 32 * bound; // its codes go that much lower
    } else if constexpr (std::is_same_v<Format, Mxfp4>) {
        std::atomic<bool> found = false;
        uint32_t least_exponent = (bit_cast<uint32_t>(bound) >> 23) + 2;
        parallel(context, w.N * w.K / 32, task_elements, [&](int64_t begin, int64_t end) {
            for (auto at = w.bytes + begin * Mxfp4::bytes; begin < end; ++begin, at += Mxfp4::bytes)
                for (int i = 1; at[0] < least_exponent && i < Mxfp4::bytes; ++i)
                    if (at[i] & 0x77) found = true;
        });
        return !found;
    } else {
        return bound <= 0x1p-24f; // the least float16
    }
}

template <class F> Operands operands_of(Context context, const Product<F> &p, int64_t columns) {
    auto read = [](const void *array, int64_t at, int64_t count, float *to) {
        convert(static_cast<const F *>(array) + at, count, to);
    };
    auto write = [](const float *from, int64_t count, void *array, int64_t at) {
        convert(from, count, static_cast<F *>(array) + at);
    };
    auto [least, most] = sizes_of(context, p.in, p.rows * columns);
    bool is_bfloat16 = std::is_same_v<F, bfloat16>,
         is_ordinary = least >= 0x1p-100f && most <= 0x1p100f;
    return {p.in, p.bias, p.out, p.rows, read, write, sizeof(F), is_bfloat16, is_ordinary, least};
}

template <class Format> const Methods &methods_of() {
    return static_cast<const MethodsOf<Format> &>(
        *dispatch([](auto set) { return products(set); }));
}

template <class Format> auto prepare(GgufWeights<Format> weights, int64_t N, int64_t K) {
    return std::pair(methods_of<Format>(),
                     Matrix{weights.blocks, nullptr, 0, N, K, K / Format::values * Format::bytes,
                            has_no_scale_below<Format>});
}

auto prepare(nf4::Encoded weights, int64_t N, int64_t K) {
    return std::pair(K % 32 ? methods_of<RaggedNf4>() : methods_of<Nf4>(),
                     Matrix{weights.packed, weights.absmax, weights.shift, N, K, K / 2,
                            has_no_scale_below<Nf4>});
}

auto prepare(Fp8Weights weights, int64_t N, int64_t K) {
    auto bytes = reinterpret_cast<const uint8_t *>(weights.codes);
    return std::pair(methods_of<Fp8>(),
                     Matrix{bytes, weights.scales, 0, N, K, K, has_no_scale_below<Fp8>});
}

template <Precision precision> struct Cpu {
    template <class Weights, class F>
    static void forward(Context context, Weights weights, const Product<F> &p) {
        auto [methods, w] = prepare(weights, p.N, p.K);
        cpu::forward(context, methods, w, operands_of(context, p, p.K), precision);
    }

    template <class Weights, class F>
    static void backward(Context context, Weights weights, const Product<F> &p) {
        auto [methods, w] = prepare(weights, p.N, p.K);
        cpu::backward(context, methods, w, operands_of(context, p, p.N));
    }

    template <class F>
    static void sum_columns(Context context, const F *matrix, int64_t rows, Array<F> sums) {
        cpu::sum_columns(context, matrix, rows, sums);
    }
};

} // namespace

#define PRODUCTS(name, Format)                                                                     \
    QUANT_GGUF_PRODUCTS(cpu, Cpu<Precision::full>, Cpu<Precision::int8_x>, name, Format)
PRODUCTS(q8_0, Q8_0);
PRODUCTS(q4_0, Q4_0);
PRODUCTS(q4_1, Q4_1);
PRODUCTS(q5_0, Q5_0);
PRODUCTS(q5_1, Q5_1);
PRODUCTS(mxfp4, Mxfp4);
PRODUCTS(q4_k, Q4_K);
PRODUCTS(q5_k, Q5_K);
PRODUCTS(q6_k, Q6_K);
QUANT_NF4_LINEAR_KERNELS(cpu, Cpu<Precision::full>, Cpu<Precision::rounded_weights>);
QUANT_FP8_LINEAR_KERNELS(cpu, Cpu<Precision::full>);

} // namespace quant::cpu
