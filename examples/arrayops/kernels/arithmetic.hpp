// Broadcasting, reductions and the matrix product.

namespace {
// Maps an element of a result to the element of an operand that is broadcast to it.
struct Broadcast {
    int ndim;
    int64_t sizes[PFO_MAX_AXES], strides[PFO_MAX_AXES]; // from the last axis to the first

    template <class T> Broadcast(In<T> operand, Out<T> result) : ndim(operand.ndim()) {
        for (int back = 0; back < ndim; ++back) {
            sizes[back] = result.dim(-1 - back);
            strides[back] = operand.dim(-1 - back) == 1 ? 0 : operand.stride(-1 - back);
        }
    }

    ON_DEVICE int64_t operator()(int64_t i) const {
        int64_t offset = 0;
        for (int back = 0; back < ndim; i /= sizes[back++])
            offset += i % sizes[back] * strides[back];
        return offset;
    }
};
} // namespace

template <class T> static void add(pfo::Context context, In<T> a, In<T> b, Out<T> c) {
    Broadcast in_a(a, c), in_b(b, c);
    for_each(context, c.size(), [=] ON_DEVICE(int64_t i) { c[i] = a[in_a(i)] + b[in_b(i)]; });
}
KERNELS(add);

template <class T> static void multiply(pfo::Context context, In<T> a, In<T> b, Out<T> c) {
    Broadcast in_a(a, c), in_b(b, c);
    for_each(context, c.size(), [=] ON_DEVICE(int64_t i) { c[i] = a[in_a(i)] * b[in_b(i)]; });
}
KERNELS(multiply);

template <class T> static void sum(pfo::Context context, In<T> x, int64_t axis, Out<T> total) {
    int64_t length = x.dim(axis), inner = inner_size(x, axis < 0 ? axis + x.ndim() : axis);
    for_each(context, total.size(), [=] ON_DEVICE(int64_t i) {
        int64_t first = i / inner * length * inner + i % inner;
        double running = 0;
        for (int64_t j = 0; j < length; ++j) running += x[first + j * inner];
        total[i] = T(running);
    });
}
KERNELS(sum);

template <class T>
static void argmax(pfo::Context context, In<T> x, int64_t axis, Out<int64_t> at) {
    int64_t length = x.dim(axis), inner = inner_size(x, axis < 0 ? axis + x.ndim() : axis);
    for_each(context, at.size(), [=] ON_DEVICE(int64_t i) {
        int64_t first = i / inner * length * inner + i % inner, best = 0;
        for (int64_t j = 1; j < length; ++j)
            if (beats(x[first + j * inner], x[first + best * inner])) best = j;
        at[i] = best;
    });
}
KERNELS(argmax);

template <class T> static void matmul(pfo::Context context, In<T> a, In<T> b, Out<T> c) {
    int64_t k = a.dim(1), n = b.dim(1);
#ifdef HAS_GEMM
    auto suits_blas = [](int64_t size) { return 0 < size && size <= INT32_MAX; };
    if (suits_blas(a.size()) && suits_blas(b.size()) && suits_blas(c.size()))
        return gemm(context, int(a.dim(0)), int(n), int(k), a.data(), b.data(), c.data());
#endif
    for_each(context, c.size(), [=] ON_DEVICE(int64_t i) {
        double running = 0;
        for (int64_t j = 0; j < k; ++j) running += double(a[i / n * k + j]) * b[j * n + i % n];
        c[i] = T(running);
    });
}
KERNELS(matmul);
