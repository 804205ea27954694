// Two-dimensional convolution, and its gradient.

template <class T> using Images = pfo::View<T, 4>;

namespace {
// The indices of the element that comes at position `i` in some images.
struct Place {
    int64_t item, channel, row, column;

    template <class T> ON_DEVICE Place(Images<T> images, int64_t i) {
        column = i % images.dim(3), i /= images.dim(3);
        row = i % images.dim(2), i /= images.dim(2);
        channel = i % images.dim(1), item = i / images.dim(1);
    }
};
} // namespace

template <class T> static ON_DEVICE bool has(Images<T> images, int64_t row, int64_t column) {
    return 0 <= row && row < images.dim(2) && 0 <= column && column < images.dim(3);
}

template <class T>
static void conv2d(pfo::Context context, Images<const T> x, Images<const T> weight,
                   std::optional<In<T>> bias, int64_t stride, int64_t padding, Images<T> y) {
    const T *offsets = bias ? bias->data() : nullptr;
    for_each(context, y.size(), [=] ON_DEVICE(int64_t i) {
        Place p(y, i);
        double total = offsets ? offsets[p.channel] : 0;
        for (int64_t u = 0; u < weight.dim(2); ++u)
            for (int64_t v = 0; v < weight.dim(3); ++v) {
                int64_t row = p.row * stride - padding + u,
                        column = p.column * stride - padding + v;
                if (!has(x, row, column)) continue;
                for (int64_t c = 0; c < x.dim(1); ++c)
                    total += double(x(p.item, c, row, column)) * weight(p.channel, c, u, v);
            }
        y(p.item, p.channel, p.row, p.column) = T(total);
    });
}
KERNELS(conv2d);

template <class T>
static void conv2d_backward(pfo::Context context, Images<const T> d_y, Images<const T> x,
                            Images<const T> weight, int64_t stride, int64_t padding, Out<T> d_x,
                            Out<T> d_weight, Out<T> d_bias) {
    for_each(context, d_x.size(), [=] ON_DEVICE(int64_t i) {
        Place p(x, i);
        double total = 0;
        for (int64_t u = 0; u < weight.dim(2); ++u)
            for (int64_t v = 0; v < weight.dim(3); ++v) {
                int64_t row = p.row + padding - u, column = p.column + padding - v;
                if (row % stride || column % stride || !has(d_y, row / stride, column / stride))
                    continue;
                for (int64_t o = 0; o < d_y.dim(1); ++o)
                    total += double(d_y(p.item, o, row / stride, column / stride)) *
                             weight(o, p.channel, u, v);
            }
        d_x[i] = T(total);
    });
    for_each(context, d_weight.size(), [=] ON_DEVICE(int64_t i) {
        Place p(weight, i);
        double total = 0;
        for (int64_t u = 0; u < d_y.dim(2); ++u)
            for (int64_t v = 0; v < d_y.dim(3); ++v) {
                int64_t row = u * stride - padding + p.row,
                        column = v * stride - padding + p.column;
                if (!has(x, row, column)) continue;
                for (int64_t n = 0; n < x.dim(0); ++n)
                    total += double(d_y(n, p.item, u, v)) * x(n, p.channel, row, column);
            }
        d_weight[i] = T(total);
    });
    for_each(context, d_bias.size(), [=] ON_DEVICE(int64_t o) {
        double total = 0;
        for (int64_t n = 0; n < d_y.dim(0); ++n)
            for (int64_t u = 0; u < d_y.dim(2); ++u)
                for (int64_t v = 0; v < d_y.dim(3); ++v) total += d_y(n, o, u, v);
        d_bias[o] = T(total);
    });
}
KERNELS(conv2d_backward);
