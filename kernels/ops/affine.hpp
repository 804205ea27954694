// The affine ops, for any device. `Device::run(context, map, channels)` does the work.
#pragma once

#include "../formats/affine.hpp"
#include "arguments.hpp"

namespace quant {

inline Channels one_channel(double scale, int64_t zero_point, int64_t size) {
    return {nullptr, nullptr, checked_scale(scale), static_cast<float>(zero_point), 1, size};
}

template <class Q> Channels one_channel_of(double scale, int64_t zero_point, int64_t size) {
    if (!is_float8<Q>)
        check_range("zero_point", zero_point, static_cast<int64_t>(lowest<Q>),
                    static_cast<int64_t>(highest<Q>), ", the range of the quantized dtype");
    else if (zero_point != 0)
        refuse("zero_point is %lld, but must be 0 for float8", static_cast<long long>(zero_point));
    return one_channel(scale, zero_point, size);
}

template <class T>
Channels along_axis(const Array<const T> &array, int64_t axis, const Array<const float> &scale,
                    const int32_t *zero_points) {
    int next = static_cast<int>(axis < 0 ? axis + array.ndim() : axis) + 1;
    int64_t run = scale.size() == 1 ? array.size() : axes_product(array, next, array.ndim());
    return {scale.data(), zero_points, 0, 0, scale.size(), run};
}

template <bool Backward> FakeQuantize<Backward> levels(int64_t qmin, int64_t qmax) {
    check_range("qmin", qmin, INT32_MIN, INT32_MAX);
    check_range("qmax", qmax, qmin, INT32_MAX, ", so that it is not below qmin");
    return {static_cast<float>(qmin), static_cast<float>(qmax)};
}

inline Channels one_channel_within(double scale, int64_t zero_point, int64_t qmin, int64_t qmax,
                                   int64_t size) {
    check_range("zero_point", zero_point, qmin, qmax, ", that is from qmin to qmax");
    return one_channel(scale, zero_point, size);
}

template <class Device, class Rule, class In, class Out>
void run_affine(Context context, Rule rule, const Channels &channels, Array<const In> in,
                Array<Out> out, const In *gradient = nullptr) {
    if (in.size() == 0) return;
    Device::run(context, AffineMap<Rule, In, Out>{rule, in.data(), gradient, out.data(), in.size()},
                channels);
}

template <class Device, class Q, class F>
void quantize(Context context, Array<const F> x, double scale, int64_t zero_point, Array<Q> q) {
    run_affine<Device>(context, Quantize<Q>(), one_channel_of<Q>(scale, zero_point, x.size()), x,
                       q);
}

template <class Device, class Q, class F>
void dequantize(Context context, Array<const Q> q, double scale, int64_t zero_point, Array<F> x) {
    run_affine<Device>(context, Dequantize(), one_channel_of<Q>(scale, zero_point, q.size()), q, x);
}

template <class Device, class Q, class F>
void quantize_per_channel(Context context, Array<const F> x, Array<const float> scale,
                          Optional<int32_t> zero_point, int64_t axis, Array<Q> q) {
    const int32_t *zeros = is_float8<Q> ? nullptr : data_or_null(zero_point);
    run_affine<Device>(context, Quantize<Q>(), along_axis(x, axis, scale, zeros), x, q);
}

template <class Device, class Q, class F>
void dequantize_per_channel(Context context, Array<const Q> q, Array<const float> scale,
                            Optional<int32_t> zero_point, int64_t axis, Array<F> x) {
    const int32_t *zeros = is_float8<Q> ? nullptr : data_or_null(zero_point);
    run_affine<Device>(context, Dequantize(), along_axis(q, axis, scale, zeros), q, x);
}

template <class Device, class Q, class F>
void dequantize_rows(Context context, Array<const Q> q, Array<const float> scale, Array<F> x) {
    Channels rows = {scale.data(), nullptr, 0, 0, scale.size(), q.dim(-1)};
    run_affine<Device>(context, Dequantize(), rows, q, x);
}

template <class Device, class F>
void fake_quantize(Context context, Array<const F> x, double scale, int64_t zero_point,
                   int64_t qmin, int64_t qmax, Array<F> y) {
    auto rule = levels<false>(qmin, qmax);
    run_affine<Device>(context, rule, one_channel_within(scale, zero_point, qmin, qmax, x.size()),
                       x, y);
}

template <class Device, class F>
void fake_quantize_backward(Context context, Array<const F> d_y, Array<const F> x, double scale,
                            int64_t zero_point, int64_t qmin, int64_t qmax, Array<F> d_x) {
    auto rule = levels<true>(qmin, qmax);
    run_affine<Device>(context, rule, one_channel_within(scale, zero_point, qmin, qmax, x.size()),
                       x, d_x, d_y.data());
}

template <class Device, class F>
void fake_quantize_per_channel(Context context, Array<const F> x, Array<const float> scale,
                               Optional<int32_t> zero_point, int64_t qmin, int64_t qmax,
                               int64_t axis, Array<F> y) {
    run_affine<Device>(context, levels<false>(qmin, qmax),
                       along_axis(x, axis, scale, data_or_null(zero_point)), x, y);
}

template <class Device, class F>
void fake_quantize_per_channel_backward(Context context, Array<const F> d_y, Array<const F> x,
                                        Array<const float> scale, Optional<int32_t> zero_point,
                                        int64_t qmin, int64_t qmax, int64_t axis, Array<F> d_x) {
    run_affine<Device>(context, levels<true>(qmin, qmax),
                       along_axis(x, axis, scale, data_or_null(zero_point)), x, d_x, d_y.data());
}

} // namespace quant

#define QUANT_ALL_PAIRS(op, device, Device)                                                        \
    PFO_KERNELS(op, device, QUANT_FLOATS_OF(op, Device, int8_t),                                   \
                QUANT_FLOATS_OF(op, Device, uint8_t), QUANT_FLOATS_OF(op, Device, int16_t),        \
                QUANT_FLOATS_OF(op, Device, uint16_t), QUANT_FLOATS_OF(op, Device, e4m3),          \
                QUANT_FLOATS_OF(op, Device, e5m2))

#define QUANT_AFFINE_KERNELS(device, Device)                                                       \
    QUANT_ALL_PAIRS(quantize, device, Device);                                                     \
    QUANT_ALL_PAIRS(dequantize, device, Device);                                                   \
    QUANT_ALL_PAIRS(quantize_per_channel, device, Device);                                         \
    QUANT_ALL_PAIRS(dequantize_per_channel, device, Device);                                       \
    PFO_KERNELS(dequantize_rows, device, QUANT_FLOATS_OF(dequantize_rows, Device, int8_t),         \
                QUANT_FLOATS_OF(dequantize_rows, Device, e4m3));                                   \
    PFO_KERNELS(fake_quantize, device, QUANT_FLOATS_OF(fake_quantize, Device));                    \
    PFO_KERNELS(fake_quantize_backward, device, QUANT_FLOATS_OF(fake_quantize_backward, Device));  \
    PFO_KERNELS(fake_quantize_per_channel, device,                                                 \
                QUANT_FLOATS_OF(fake_quantize_per_channel, Device));                               \
    PFO_KERNELS(fake_quantize_per_channel_backward, device,                                        \
                QUANT_FLOATS_OF(fake_quantize_per_channel_backward, Device))
