// Plain loops, which sum in double. A gradient walks the same windows as its op, and adds to them.
#include "arrays.hpp"

#include <algorithm>
#include <vector>

struct Windows {
    Shape in, out;
    int64_t rows, columns;
    Pair stride, padding;
    int64_t row_step = 1, column_step = 1;

    // Calls body(offset in x, place in the window) for output i's window on one plane of x.
    template <class Body> void each(int64_t i, int64_t plane, Body body) const {
        int64_t top = i / out.columns % out.rows * stride[0] - padding[0];
        int64_t left = i % out.columns * stride[1] - padding[1];
        for (int64_t u = 0; u < rows; ++u)
            for (int64_t v = 0; v < columns; ++v) {
                int64_t row = top + u * row_step, column = left + v * column_step;
                if (0 <= row && row < in.rows && 0 <= column && column < in.columns)
                    body((plane * in.rows + row) * in.columns + column, u * columns + v);
            }
    }

    // Calls body(offset in x, offset in the filters) for each product in output i of a convolution.
    template <class Body> void each_product(int64_t i, int64_t groups, Body body) const {
        int64_t item = i / out.pixels() / out.channels, filter = out.channel_of(i);
        int64_t depth = in.channels / groups, group = filter / (out.channels / groups);
        for (int64_t c = 0; c < depth; ++c)
            each(i, item * in.channels + group * depth + c, [&](int64_t at, int64_t place) {
                body(at, (filter * depth + c) * rows * columns + place);
            });
    }

    // The offset of the first largest element in output i's window, or of a NaN.
    template <class T> int64_t argmax(int64_t i, Array<const T> x) const {
        int64_t best = -1;
        each(i, i / out.pixels(), [&](int64_t at, int64_t) {
            if (best < 0 || x[at] > x[best] || x[at] != x[at]) best = at;
        });
        return best;
    }
};

template <class T, class Element>
static void fill(pfo::Context context, Array<T> y, Element element) {
    context.parallel_for(y.size(), 256, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) y[i] = T(element(i));
    });
}

// Calls spread(sums, i, d_y[i]) for each element of d_y, and makes the sums the gradient.
template <class T, class Spread>
static void accumulate(Array<const T> d_y, optional<Array<T>> gradient, Spread spread) {
    if (!gradient) return;
    std::vector<double> sums(gradient->size());
    for (int64_t i = 0; i < d_y.size(); ++i) spread(sums.data(), i, double(d_y[i]));
    std::copy(sums.begin(), sums.end(), gradient->begin());
}

template <class T>
static void conv2d(pfo::Context context, Array<const T> x, Array<const T> weight,
                   optional<Array<const T>> bias, Pair stride, Pair padding, Pair dilation,
                   int64_t groups, Array<T> y) {
    Shape in(x), out(y);
    Windows windows{in,     out,     weight.dim(2), weight.dim(3),
                    stride, padding, dilation[0],   dilation[1]};
    fill(context, y, [&](int64_t i) {
        double total = bias ? double((*bias)[out.channel_of(i)]) : 0;
        windows.each_product(i, groups,
                             [&](int64_t at, int64_t w) { total += double(x[at]) * weight[w]; });
        return total;
    });
}
KERNELS(conv2d, cpu);

template <class T>
static void conv2d_backward(Array<const T> d_y, Array<const T> x, Array<const T> weight,
                            Pair stride, Pair padding, Pair dilation, int64_t groups,
                            optional<Array<T>> d_x, optional<Array<T>> d_weight,
                            optional<Array<T>> d_bias) {
    Shape in(x), out(d_y);
    Windows windows{in,     out,     weight.dim(2), weight.dim(3),
                    stride, padding, dilation[0],   dilation[1]};
    accumulate(d_y, d_x, [&](double *sums, int64_t i, double d) {
        windows.each_product(i, groups, [&](int64_t at, int64_t w) { sums[at] += d * weight[w]; });
    });
    accumulate(d_y, d_weight, [&](double *sums, int64_t i, double d) {
        windows.each_product(i, groups, [&](int64_t at, int64_t w) { sums[w] += d * x[at]; });
    });
    accumulate(d_y, d_bias,
               [&](double *sums, int64_t i, double d) { sums[out.channel_of(i)] += d; });
}
KERNELS(conv2d_backward, cpu);

template <class T>
static void pool2d(pfo::Context context, Array<const T> x, string_view kind, Pair size, Pair stride,
                   Pair padding, Array<T> y) {
    Windows windows{Shape(x), Shape(y), size[0], size[1], stride, padding};
    if (kind == "max") return fill(context, y, [&](int64_t i) { return x[windows.argmax(i, x)]; });
    fill(context, y, [&](int64_t i) {
        double total = 0;
        windows.each(i, i / windows.out.pixels(), [&](int64_t at, int64_t) { total += x[at]; });
        return total / size[0] / size[1];
    });
}
KERNELS(pool2d, cpu);

template <class T>
static void pool2d_backward(Array<const T> d_y, Array<const T> y, Array<const T> x,
                            string_view kind, Pair size, Pair stride, Pair padding, Array<T> d_x) {
    Windows windows{Shape(x), Shape(y), size[0], size[1], stride, padding};
    accumulate<T>(d_y, d_x, [&](double *sums, int64_t i, double d) {
        auto share = [&](int64_t at, int64_t) { sums[at] += d / size[0] / size[1]; };
        if (kind == "max")
            sums[windows.argmax(i, x)] += d;
        else
            windows.each(i, i / windows.out.pixels(), share);
    });
}
KERNELS(pool2d_backward, cpu);
