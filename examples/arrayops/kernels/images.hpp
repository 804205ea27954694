// Max pooling, local response normalisation and rescaling.

// The index of the first largest element of the square whose corner is at `corner`.
template <class T>
static ON_DEVICE int64_t largest(In<T> x, int64_t corner, int64_t width, int64_t size) {
    int64_t best = corner;
    for (int64_t u = 0; u < size; ++u)
        for (int64_t at = corner + u * width; at < corner + u * width + size; ++at)
            if (beats(x[at], x[best])) best = at;
    return best;
}

template <class T>
static void max_pool2d(pfo::Context context, In<T> x, int64_t size, int64_t stride, Out<T> y) {
    int64_t height = x.dim(-2), width = x.dim(-1), rows = y.dim(-2), columns = y.dim(-1);
    for_each(context, y.size(), [=] ON_DEVICE(int64_t i) {
        int64_t top = i / columns / rows * height + i / columns % rows * stride;
        y[i] = x[largest(x, top * width + i % columns * stride, width, size)];
    });
}
KERNELS(max_pool2d);

template <class T>
static void max_pool2d_backward(pfo::Context context, In<T> d_y, In<T> x, int64_t size,
                                int64_t stride, Out<T> d_x) {
    int64_t height = x.dim(-2), width = x.dim(-1), rows = d_y.dim(-2), columns = d_y.dim(-1);
    int64_t *winners = context.scratch<int64_t>(d_y.size());
    for_each(context, d_y.size(), [=] ON_DEVICE(int64_t i) {
        int64_t top = i / columns / rows * height + i / columns % rows * stride;
        winners[i] = largest(x, top * width + i % columns * stride, width, size);
    });
    for_each(context, d_x.size(), [=] ON_DEVICE(int64_t i) {
        int64_t plane = i / width / height, row = i / width % height, column = i % width;
        int64_t top = row < size ? 0 : (row - size) / stride + 1;
        int64_t left = column < size ? 0 : (column - size) / stride + 1;
        double total = 0;
        for (int64_t u = top; u <= row / stride && u < rows; ++u)
            for (int64_t v = left; v <= column / stride && v < columns; ++v) {
                int64_t window = (plane * rows + u) * columns + v;
                if (winners[window] == i) total += d_y[window];
            }
        d_x[i] = T(total);
    });
}
KERNELS(max_pool2d_backward);

namespace {
// For each element, the channels from `before` its own to `after` it.
struct Neighbours {
    int64_t channels, inner, before, after;

    template <class Term> ON_DEVICE double sum(int64_t i, Term term) const {
        int64_t own = i / inner % channels;
        double total = 0;
        for (int64_t c = own < before ? 0 : own - before; c < channels && c - own <= after; ++c)
            total += term(i + (c - own) * inner);
        return total;
    }
    template <class T> ON_DEVICE double squares(int64_t i, In<T> x) const {
        return sum(i, [=](int64_t j) { return double(x[j]) * x[j]; });
    }
};
} // namespace

template <class T>
static void local_response_norm(pfo::Context context, In<T> x, int64_t size, double alpha,
                                double beta, double k, Out<T> y) {
    Neighbours window{x.dim(1), inner_size(x, 1), size / 2, (size - 1) / 2};
    for_each(context, y.size(), [=] ON_DEVICE(int64_t i) {
        y[i] = T(x[i] * pow(k + alpha / size * window.squares(i, x), -beta));
    });
}
KERNELS(local_response_norm);

template <class T>
static void local_response_norm_backward(pfo::Context context, In<T> d_y, In<T> x, int64_t size,
                                         double alpha, double beta, double k, Out<T> d_x) {
    Neighbours window{x.dim(1), inner_size(x, 1), size / 2, (size - 1) / 2};
    Neighbours users{window.channels, window.inner, window.after, window.before};
    double *d_squares = context.scratch<double>(x.size());
    for_each(context, x.size(), [=] ON_DEVICE(int64_t i) {
        double base = k + alpha / size * window.squares(i, x);
        d_squares[i] = -beta * alpha / size * d_y[i] * x[i] * pow(base, -beta - 1);
    });
    for_each(context, x.size(), [=] ON_DEVICE(int64_t i) {
        double direct = d_y[i] * pow(k + alpha / size * window.squares(i, x), -beta);
        d_x[i] = T(direct + 2 * x[i] * users.sum(i, [=](int64_t j) { return d_squares[j]; }));
    });
}
KERNELS(local_response_norm_backward);

namespace {
// The two pixels of `from` around the centre of pixel `index` of `to`, and the second's share.
struct Between {
    int64_t low, high;
    double share;

    ON_DEVICE Between(int64_t index, int64_t from, int64_t to) {
        double centre = fmax((index + 0.5) * from / to - 0.5, 0.0);
        low = int64_t(centre);
        high = low + 1 < from ? low + 1 : low;
        share = centre - low;
    }
    ON_DEVICE double mix(double at_low, double at_high) const {
        return (1 - share) * at_low + share * at_high;
    }
};
} // namespace

template <class T>
static void resize_bilinear(pfo::Context context, In<T> x, int64_t height, int64_t width,
                            Out<T> y) {
    int64_t rows = x.dim(-2), columns = x.dim(-1);
    for_each(context, y.size(), [=] ON_DEVICE(int64_t i) {
        Between down(i / width % height, rows, height), across(i % width, columns, width);
        const T *plane = x.data() + i / width / height * rows * columns;
        const T *above = plane + down.low * columns, *below = plane + down.high * columns;
        y[i] = T(down.mix(across.mix(above[across.low], above[across.high]),
                          across.mix(below[across.low], below[across.high])));
    });
}
KERNELS(resize_bilinear);
