// One hidden unit of the LSTM and GRU cells, forward and backward.
//
// A cell is called with a row of the batch and a unit. Its arrays have rows of a multiple of H.
#pragma once

#include "numbers.hpp"

namespace quant {

// The float32 functions are written out so that every device gives the same bits: one ulp of
// difference before a gate is quantized would be a whole level after it.
struct Exponential {
    float power, fraction; // e^x = power * (1 + fraction)

    // Takes x from -87 to 88, or NaN.
    QUANT_SHARED explicit Exponential(float x) {
        float shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
        float r = x - n * 0.693359375f + n * 2.12194440e-4f; // ln 2 in two parts
        float series = 1.0f / 720 + r * (1.0f / 5040);
        series = 1.0f / 2 + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * series)));
        fraction = r + r * r * series;
        power = bit_cast<float>((bit_cast<uint32_t>(shifted) + 127) << 23);
    }
};

template <class T> QUANT_SHARED T clamp_keeping_nan(T x, T low, T high) {
    return greater(low, lesser(high, x));
}

QUANT_SHARED float logistic(float x) {
    Exponential e(clamp_keeping_nan(-x, -87.0f, 87.0f));
    float value = 1 / (1 + (e.power + e.power * e.fraction));
    return x < -87 ? 0 : value;
}

QUANT_SHARED float hyperbolic_tangent(float x) {
    Exponential e(lesser(20.0f, 2 * fabsf(x)));
    float less_one = (e.power - 1) + e.power * e.fraction;
    return copysignf(less_one / (less_one + 2), x);
}

QUANT_SHARED double logistic(double x) { return 1 / (1 + exp(-x)); }
QUANT_SHARED double hyperbolic_tangent(double x) { return tanh(x); }
QUANT_SHARED float rne(float x) { return rintf(x); }
QUANT_SHARED double rne(double x) { return rint(x); }

// Rounds to multiples of 2^-bits, from -1 to just under 1.
template <class T> struct Grid {
    T levels, step;
    explicit Grid(int bits) : levels(static_cast<T>(int64_t{1} << bits)), step(1 / levels) {}
    QUANT_SHARED T operator()(T value) const {
        return step * rne(levels * lesser(1 - step, value));
    }
};

// A projection, plus its bias if there is one.
template <class T> struct Projection {
    const T *values, *bias;
    template <bool MayLackBias> QUANT_SHARED T at(int64_t row_start, int64_t column) const {
        T value = values[row_start + column];
        return MayLackBias && !bias ? value : value + bias[column];
    }
};

template <class T, bool Quantized> struct LstmCell {
    Projection<T> x, h;
    const T *c;
    T *h_next, *c_next, *gates;
    Grid<T> unsigned_grid, signed_grid;

    template <bool MayLackBias> QUANT_SHARED void run(int64_t H, int64_t row, int64_t unit) const {
        int64_t start = 4 * H * row, at = H * row + unit;
        T a[4], previous = c[at];
        QUANT_UNROLL
        for (int gate = 0; gate < 4; ++gate)
            a[gate] = x.template at<MayLackBias>(start, gate * H + unit) +
                      h.template at<MayLackBias>(start, gate * H + unit);
        T i = unsigned_gate(a[0]), f = unsigned_gate(a[1]);
        T g = signed_gate(a[2]), o = unsigned_gate(a[3]);
        T cell = f * previous + i * g;
        c_next[at] = cell;
        h_next[at] = o * signed_gate(cell);
        T *saved = gates + start + unit;
        saved[0] = i, saved[H] = f, saved[2 * H] = g, saved[3 * H] = o;
    }

    QUANT_SHARED T unsigned_gate(T a) const {
        return Quantized ? unsigned_grid(logistic(a)) : logistic(a);
    }
    QUANT_SHARED T signed_gate(T a) const {
        return Quantized ? signed_grid(hyperbolic_tangent(a)) : hyperbolic_tangent(a);
    }
};

template <class T> struct LstmGradient {
    const T *d_h_next, *d_c_next, *c, *c_next, *gates;
    T *d_xg, *d_hg, *d_c;

    template <bool> QUANT_SHARED void run(int64_t H, int64_t row, int64_t unit) const {
        int64_t gate = 4 * H * row + unit, at = H * row + unit;
        T i = gates[gate], f = gates[gate + H], g = gates[gate + 2 * H], o = gates[gate + 3 * H];
        T t = hyperbolic_tangent(c_next[at]), d_h = d_h_next[at], previous = c[at];
        T d_cell = d_h * o * (1 - t * t) + d_c_next[at];
        d_xg[gate] = d_hg[gate] = d_cell * g * (i * (1 - i));
        d_xg[gate + H] = d_hg[gate + H] = d_cell * previous * (f * (1 - f));
        d_xg[gate + 2 * H] = d_hg[gate + 2 * H] = d_cell * i * (1 - g * g);
        d_xg[gate + 3 * H] = d_hg[gate + 3 * H] = d_h * t * (o * (1 - o));
        d_c[at] = d_cell * f;
    }
};

// `saved` holds r, z, n, the previous state, and the state's projection for n with its bias.
template <class T> struct GruCell {
    Projection<T> x, h;
    const T *state;
    T *h_next, *saved;

    template <bool MayLackBias> QUANT_SHARED void run(int64_t H, int64_t row, int64_t unit) const {
        int64_t start = 3 * H * row;
        T from_x[3], from_h[3], previous = state[H * row + unit];
        QUANT_UNROLL
        for (int gate = 0; gate < 3; ++gate) {
            from_x[gate] = x.template at<MayLackBias>(start, gate * H + unit);
            from_h[gate] = h.template at<MayLackBias>(start, gate * H + unit);
        }
        T r = logistic(from_x[0] + from_h[0]), z = logistic(from_x[1] + from_h[1]);
        T n = hyperbolic_tangent(from_x[2] + r * from_h[2]);
        h_next[H * row + unit] = n + z * (previous - n);
        T *to = saved + 5 * H * row + unit;
        to[0] = r, to[H] = z, to[2 * H] = n, to[3 * H] = previous, to[4 * H] = from_h[2];
    }
};

template <class T> struct GruGradient {
    const T *d_h_next, *saved;
    T *d_xg, *d_hg, *d_h;

    template <bool> QUANT_SHARED void run(int64_t H, int64_t row, int64_t unit) const {
        const T *from = saved + 5 * H * row + unit;
        T r = from[0], z = from[H], n = from[2 * H], previous = from[3 * H], h_n = from[4 * H];
        T d_next = d_h_next[H * row + unit], d_n = d_next * (1 - z) * (1 - n * n);
        int64_t gate = 3 * H * row + unit;
        d_xg[gate] = d_hg[gate] = d_n * h_n * (r * (1 - r));
        d_xg[gate + H] = d_hg[gate + H] = d_next * (previous - n) * (z * (1 - z));
        d_xg[gate + 2 * H] = d_n, d_hg[gate + 2 * H] = d_n * r;
        d_h[H * row + unit] = d_next * z;
    }
};

} // namespace quant
