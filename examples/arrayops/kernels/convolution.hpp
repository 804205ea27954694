// Two-dimensional convolution, and its gradient.

namespace {
struct Place {
    int64_t item, channel, row, column;
};

// The shape of a four-axis array, in a form that a GPU can take.
struct Grid {
    int64_t items, channels, rows, columns;

    template <class T>
    explicit Grid(pfo::Array<T> a)
        : items(a.dim(0)), channels(a.dim(1)), rows(a.dim(2)), columns(a.dim(3)) {}

    ON_DEVICE Place place(int64_t i) const {
        int64_t plane = i / columns / rows;
        return {plane / channels, plane % channels, i / columns % rows, i % columns};
    }
    ON_DEVICE int64_t operator()(int64_t item, int64_t channel, int64_t row, int64_t column) const {
        return ((item * channels + channel) * rows + row) * columns + column;
    }
    ON_DEVICE bool has(int64_t row, int64_t column) const {
        return 0 <= row && row < rows && 0 <= column && column < columns;
    }
};
} // namespace

template <class T>
static void conv2d(pfo::Context context, In<T> x, In<T> weight, std::optional<In<T>> bias,
                   int64_t stride, int64_t padding, Out<T> y) {
    Grid in(x), filter(weight), out(y);
    const T *offsets = bias ? bias->data() : nullptr;
    for_each(context, y.size(), [=] ON_DEVICE(int64_t i) {
        Place p = out.place(i);
        double total = offsets ? offsets[p.channel] : 0;
        for (int64_t u = 0; u < filter.rows; ++u)
            for (int64_t v = 0; v < filter.columns; ++v) {
                int64_t row = p.row * stride - padding + u,
                        column = p.column * stride - padding + v;
                if (!in.has(row, column)) continue;
                for (int64_t c = 0; c < in.channels; ++c)
                    total +=
                        double(x[in(p.item, c, row, column)]) * weight[filter(p.channel, c, u, v)];
            }
        y[i] = T(total);
    });
}
KERNELS(conv2d);

template <class T>
static void conv2d_backward(pfo::Context context, In<T> d_y, In<T> x, In<T> weight, int64_t stride,
                            int64_t padding, Out<T> d_x, Out<T> d_weight, Out<T> d_bias) {
    Grid in(x), filter(weight), out(d_y);
    for_each(context, d_x.size(), [=] ON_DEVICE(int64_t i) {
        Place p = in.place(i);
        double total = 0;
        for (int64_t u = 0; u < filter.rows; ++u)
            for (int64_t v = 0; v < filter.columns; ++v) {
                int64_t row = p.row + padding - u, column = p.column + padding - v;
                if (row % stride || column % stride || !out.has(row / stride, column / stride))
                    continue;
                for (int64_t o = 0; o < out.channels; ++o)
                    total += double(d_y[out(p.item, o, row / stride, column / stride)]) *
                             weight[filter(o, p.channel, u, v)];
            }
        d_x[i] = T(total);
    });
    for_each(context, d_weight.size(), [=] ON_DEVICE(int64_t i) {
        Place p = filter.place(i);
        double total = 0;
        for (int64_t u = 0; u < out.rows; ++u)
            for (int64_t v = 0; v < out.columns; ++v) {
                int64_t row = u * stride - padding + p.row,
                        column = v * stride - padding + p.column;
                if (!in.has(row, column)) continue;
                for (int64_t n = 0; n < in.items; ++n)
                    total += double(d_y[out(n, p.item, u, v)]) * x[in(n, p.channel, row, column)];
            }
        d_weight[i] = T(total);
    });
    for_each(context, d_bias.size(), [=] ON_DEVICE(int64_t o) {
        double total = 0;
        for (int64_t n = 0; n < out.items; ++n)
            for (int64_t j = 0; j < out.rows * out.columns; ++j) total += d_y[out(n, o, 0, 0) + j];
        d_bias[o] = T(total);
    });
}
KERNELS(conv2d_backward);
