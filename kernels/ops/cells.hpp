// The recurrent cells, for any device. `Device::forward(context, cell, B, H)` and `backward` run a
// cell over a batch, and `Device::sum_columns` adds up the rows of a matrix.
#pragma once

#include "../formats/cells.hpp"
#include "arguments.hpp"

namespace quant {

template <class Device, class T>
void lstm_cell(Context context, Array<const T> xg, Array<const T> hg, Array<const T> c,
               Optional<T> bias_x, Optional<T> bias_h, int64_t bits, Array<T> h_next,
               Array<T> c_next, Array<T> gates) {
    check_range("bits", bits, 1, 32);
    auto run = [&](auto quantized) {
        LstmCell<T, decltype(quantized)::value> cell = {{xg.data(), data_or_null(bias_x)},
                                                        {hg.data(), data_or_null(bias_h)},
                                                        c.data(),
                                                        h_next.data(),
                                                        c_next.data(),
                                                        gates.data(),
                                                        Grid<T>(static_cast<int>(bits)),
                                                        Grid<T>(static_cast<int>(bits) - 1)};
        Device::forward(context, cell, c.dim(0), c.dim(1));
    };
    bits == 32 ? run(std::false_type()) : run(std::true_type());
}

template <class Device, class T>
void lstm_cell_backward(Context context, Array<const T> d_h_next, Array<const T> d_c_next,
                        Array<const T> c, Array<const T> c_next, Array<const T> gates,
                        Array<T> d_xg, Array<T> d_hg, Array<T> d_c, Array<T> d_bias_x,
                        Array<T> d_bias_h) {
    LstmGradient<T> cell = {d_h_next.data(), d_c_next.data(), c.data(),    c_next.data(),
                            gates.data(),    d_xg.data(),     d_hg.data(), d_c.data()};
    Device::backward(context, cell, c.dim(0), c.dim(1));
    Device::sum_columns(context, d_xg.data(), c.dim(0), d_bias_x);
    Device::sum_columns(context, d_bias_x.data(), 1, d_bias_h);
}

template <class Device, class T>
void gru_cell(Context context, Array<const T> xg, Array<const T> hg, Array<const T> h,
              Optional<T> bias_x, Optional<T> bias_h, Array<T> h_next, Array<T> saved) {
    GruCell<T> cell = {{xg.data(), data_or_null(bias_x)},
                       {hg.data(), data_or_null(bias_h)},
                       h.data(),
                       h_next.data(),
                       saved.data()};
    Device::forward(context, cell, h.dim(0), h.dim(1));
}

template <class Device, class T>
void gru_cell_backward(Context context, Array<const T> d_h_next, Array<const T> saved,
                       Array<T> d_xg, Array<T> d_hg, Array<T> d_h, Array<T> d_bias_x,
                       Array<T> d_bias_h) {
    GruGradient<T> cell = {d_h_next.data(), saved.data(), d_xg.data(), d_hg.data(), d_h.data()};
    Device::backward(context, cell, d_h.dim(0), d_h.dim(1));
    Device::sum_columns(context, d_xg.data(), d_h.dim(0), d_bias_x);
    Device::sum_columns(context, d_hg.data(), d_h.dim(0), d_bias_h);
}

} // namespace quant

#define QUANT_CELL(op, device, Device)                                                             \
    PFO_KERNELS(op, device, op<Device, float>, op<Device, double>)
#define QUANT_CELL_KERNELS(device, Device)                                                         \
    QUANT_CELL(lstm_cell, device, Device);                                                         \
    QUANT_CELL(lstm_cell_backward, device, Device);                                                \
    QUANT_CELL(gru_cell, device, Device);                                                          \
    QUANT_CELL(gru_cell_backward, device, Device)
