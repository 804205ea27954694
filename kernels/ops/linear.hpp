// Products with quantized weights, for any device. `Device::forward` and `Device::backward` take
// the weights and a Product.
#pragma once

#include "../formats/fp8.hpp"
#include "../formats/gguf.hpp"
#include "../formats/nf4.hpp"
#include "arguments.hpp"

namespace quant {

template <class Format> struct GgufWeights {
    const uint8_t *blocks;
    // The block that holds element i of the flattened matrix.
    QUANT_SHARED const uint8_t *block_of(int64_t i) const {
        return blocks + (i >> (Format::values == 32 ? 5 : 8)) * Format::bytes;
    }
};

// W is N by K. Forward, out = in * W^T + bias; backward, out = in * W.
template <class F> struct Product {
    const F *in, *bias;
    F *out;
    int64_t rows, N, K;
    F *d_bias = nullptr;
};

// Whether Device::backward also sets d_bias.
template <class Device> constexpr bool backward_sets_d_bias = false;

template <class Device, class Weights, class F>
void run_forward(Context context, Weights weights, Array<const F> x, Optional<F> bias, Array<F> y) {
    if (y.size() == 0) return;
    Product<F> product = {x.data(),  data_or_null(bias), y.data(), y.size() / y.dim(-1),
                          y.dim(-1), x.dim(-1)};
    Device::forward(context, weights, product);
}

template <class Device, class Weights, class F>
void run_backward(Context context, Weights weights, Array<const F> d_y, Array<F> d_x,
                  std::optional<Array<F>> d_bias) {
    int64_t rows = axes_product(d_y, 0, d_y.ndim() - 1);
    Product<F> product = {d_y.data(), nullptr, d_x.data(), rows, d_y.dim(-1), d_x.dim(-1)};
    if (d_bias) product.d_bias = d_bias->data();
    if (d_x.size()) Device::backward(context, weights, product);
    if (!d_bias || (d_x.size() && backward_sets_d_bias<Device>)) return;
    Device::sum_columns(context, d_y.data(), rows, *d_bias);
}

template <class Device, class Format, class F>
void linear(Context context, Array<const F> x, Array<const uint8_t> weight, Optional<F> bias,
            Array<F> y) {
    run_forward<Device>(context, GgufWeights<Format>{weight.data()}, x, bias, y);
}

template <class Device, class Format, class F>
void linear_backward(Context context, Array<const F> d_y, Array<const uint8_t> weight, Array<F> d_x,
                     std::optional<Array<F>> d_bias) {
    run_backward<Device>(context, GgufWeights<Format>{weight.data()}, d_y, d_x, d_bias);
}

template <class Device, class F>
void linear_nf4(Context context, Array<const F> x, Array<const uint8_t> packed,
                Array<const float> absmax, int64_t, Optional<F> bias, int64_t block, Array<F> y) {
    nf4::Encoded weights = {packed.data(), absmax.data(), checked_block_shift(block)};
    run_forward<Device>(context, weights, x, bias, y);
}

template <class Device, class F>
void linear_nf4_backward(Context context, Array<const F> d_y, pfo::Shape<F>,
                         Array<const uint8_t> packed, Array<const float> absmax, int64_t,
                         int64_t block, Array<F> d_x, std::optional<Array<F>> d_bias) {
    nf4::Encoded weights = {packed.data(), absmax.data(), checked_block_shift(block)};
    run_backward<Device>(context, weights, d_y, d_x, d_bias);
}

template <class Device, class F>
void linear_fp8(Context context, Array<const F> x, Array<const e4m3> weight,
                Array<const float> scale, Optional<F> bias, Array<F> y) {
    run_forward<Device>(context, Fp8Weights{weight.data(), scale.data()}, x, bias, y);
}

template <class Device, class F>
void linear_fp8_backward(Context context, Array<const F> d_y, Array<const e4m3> weight,
                         Array<const float> scale, Array<F> d_x, std::optional<Array<F>> d_bias) {
    run_backward<Device>(context, Fp8Weights{weight.data(), scale.data()}, d_y, d_x, d_bias);
}

} // namespace quant

// `Int8Device` runs linear_FORMAT_int8. A device that gains nothing by it may leave x as it is.
#define QUANT_GGUF_PRODUCTS(device, Device, Int8Device, name, Format)                              \
    PFO_KERNELS(linear_##name, device, QUANT_FLOATS_OF(linear, Device, Format));                   \
    PFO_KERNELS(linear_##name##_int8, device, QUANT_FLOATS_OF(linear, Int8Device, Format));        \
    PFO_KERNELS(linear_##name##_backward, device, QUANT_FLOATS_OF(linear_backward, Device, Format))
#define QUANT_GGUF_LINEAR_KERNELS(device, Device, name, Format)                                    \
    QUANT_GGUF_PRODUCTS(device, Device, Device, name, Format)

#define QUANT_NF4_LINEAR_KERNELS(device, Device, RoundedDevice)                                    \
    PFO_KERNELS(linear_nf4_rounded, device, QUANT_FLOATS_OF(linear_nf4, RoundedDevice));           \
    PFO_KERNELS(linear_nf4, device, QUANT_FLOATS_OF(linear_nf4, Device));                          \
    PFO_KERNELS(linear_nf4_backward, device, QUANT_FLOATS_OF(linear_nf4_backward, Device))

#define QUANT_FP8_LINEAR_KERNELS(device, Device)                                                   \
    PFO_KERNELS(linear_fp8, device, QUANT_FLOATS_OF(linear_fp8, Device));                          \
    PFO_KERNELS(linear_fp8_backward, device, QUANT_FLOATS_OF(linear_fp8_backward, Device))
