// Per-row quantization and weight normalisation on the CPU: reduce a row, and then scale it.
#include "spans.hpp"

namespace quant::cpu {
namespace {

template <class F> float largest_of(const F *x, int64_t count) {
    return dispatch([&](auto set) { return largest_magnitude(set, x, count); });
}

// Shares one row between the threads.
template <class Q, class F>
void quantize_long_row(Context context, const F *x, int64_t K, Q *q, float &scale) {
    constexpr int64_t most_pieces = 1024;
    int64_t piece = greater(task_elements, cdiv(K, most_pieces)), pieces = cdiv(K, piece);
    float largest[most_pieces];
    parallel(context, pieces, 1, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i)
            largest[i] = largest_of(x + i * piece, lesser(piece, K - i * piece));
    });
    parallel(context, K, piece, [&](int64_t begin, int64_t end) {
        RowScale<Q> row(largest_of(largest, pieces));
        if (begin == 0) scale = row.scale;
        dispatch([&](auto set) { scale_span(set, row, x + begin, end - begin, q + begin); });
    });
}

template <class Q, class F>
void quantize_rows(Context context, Array<const F> x, Array<Q> q, Array<float> scale) {
    int64_t K = x.dim(-1);
    if (K > 2 * task_elements && scale.size() < context.num_threads()) {
        for (int64_t r = 0; r < scale.size(); ++r)
            quantize_long_row(context, &x[r * K], K, &q[r * K], scale[r]);
        return;
    }
    parallel(context, scale.size(), grain_for(K), [&](int64_t begin, int64_t end) {
        for (int64_t r = begin; r < end; ++r) {
            RowScale<Q> row(largest_of(&x[r * K], K));
            scale[r] = row.scale;
            dispatch([&](auto set) { scale_span(set, row, &x[r * K], K, &q[r * K]); });
        }
    });
}

constexpr int64_t piece_size = 1024;

// Sums in 32 lanes and then piece by piece, in an order that no instruction set changes.
template <class F> float dot(const F *a, const F *b, int64_t size) {
    double total = 0;
    for (int64_t begin = 0; begin < size; begin += piece_size) {
        float buffers[2][piece_size], lanes[32] = {};
        int64_t count = lesser(piece_size, size - begin), whole = count & ~31;
        const float *left = as_floats(a + begin, count, buffers[0]);
        const float *right = a == b ? left : as_floats(b + begin, count, buffers[1]);
        vectorised([&] {
            float sums[32] = {};
            for (int64_t i = 0; i < whole; i += 32)
                for (int j = 0; j < 32; ++j) sums[j] += left[i + j] * right[i + j];
            memcpy(lanes, sums, sizeof sums);
        });
        for (int64_t i = whole; i < count; ++i) lanes[i - whole] += left[i] * right[i];
        for (int width = 16; width; width /= 2)
            for (int j = 0; j < width; ++j) lanes[j] += lanes[j + width];
        total += lanes[0];
    }
    return static_cast<float>(total);
}

// No product of two floats overflows or underflows a double.
template <class F> double wide_dot(const F *a, const F *b, int64_t size) {
    double total = 0;
    for (int64_t i = 0; i < size; ++i) total += double{widen(a[i])} * widen(b[i]);
    return total;
}

// Memory would idle in this pass, so it also fetches the next row and the output ahead.
template <class F, class Rule>
void combine_floats(const float *left, const float *right, int64_t count, float *__restrict result,
                    Rule rule, const F *next_row, const F *out) {
    int64_t i = 0;
    for (; i + 16 <= count; i += 16) {
        prefetch_ahead(next_row + i, 0), prefetch_ahead(out + i);
        QUANT_ROLLED
        for (int j = 0; j < 16; ++j) result[i + j] = rule(left[i + j], right[i + j]);
    }
    for (; i < count; ++i) result[i] = rule(left[i], right[i]);
}

// out[i] = rule(a[i], b[i])
template <class F, class Rule>
void combine(const F *a, const F *b, int64_t size, F *out, Rule rule) {
    for (int64_t begin = 0; begin < size; begin += piece_size) {
        float buffers[3][piece_size], *result = buffers[2];
        int64_t count = lesser(piece_size, size - begin);
        const float *left = as_floats(a + begin, count, buffers[0]);
        const float *right = a == b ? left : as_floats(b + begin, count, buffers[1]);
        if constexpr (std::is_same_v<F, float>) result = out + begin;
        vectorised([&] {
            combine_floats(left, right, count, result, rule, a + begin + size, out + begin);
        });
        if constexpr (!std::is_same_v<F, float>) convert(result, count, out + begin);
    }
}

template <class F>
void weight_norm(Context context, Array<const F> v, Array<const F> g, Array<F> w,
                 Array<float> norms) {
    int64_t K = g.size() ? v.size() / g.size() : 0;
    parallel(context, g.size(), grain_for(K), [&](int64_t begin, int64_t end) {
        for (int64_t n = begin; n < end; ++n) {
            const F *row = &v[n * K];
            float squares = dot(row, row, K), length = widen(g[n]);
            auto write = [&](auto slice) {
                norms[n] = static_cast<float>(slice.norm);
                combine(row, row, K, &w[n * K], [=](float value, float) { return slice.w(value); });
            };
            if (Normalizer<float> slice(squares, length); slice.suits(squares, length))
                write(slice);
            else
                write(Normalizer<double>(wide_dot(row, row, K), length));
        }
    });
}

template <class F>
void weight_norm_backward(Context context, Array<const F> d_w, Array<const F> v, Array<const F> g,
                          Array<const float> norms, Array<F> d_v, Array<F> d_g) {
    int64_t K = g.size() ? v.size() / g.size() : 0;
    parallel(context, g.size(), grain_for(K), [&](int64_t begin, int64_t end) {
        for (int64_t n = begin; n < end; ++n) {
            const F *d_row = &d_w[n * K], *row = &v[n * K];
            float along = dot(d_row, row, K), length = widen(g[n]);
            auto write = [&](auto slice) {
                d_g[n] = narrow<F>(static_cast<float>(slice.d_g));
                combine(d_row, row, K, &d_v[n * K],
                        [=](float d, float value) { return slice.d_v(d, value); });
            };
            NormGradient<float> slice(along, length, norms[n], K == 0);
            if (slice.suits(along, length, norms[n]))
                write(slice);
            else
                write(NormGradient<double>(wide_dot(d_row, row, K), length,
                                           sqrt(wide_dot(row, row, K)), K == 0));
        }
    });
}

} // namespace

PFO_KERNELS(quantize_rows, cpu, QUANT_FLOATS_OF(quantize_rows, int8_t),
            QUANT_FLOATS_OF(quantize_rows, e4m3));
PFO_KERNELS(weight_norm, cpu, QUANT_FLOATS(weight_norm));
PFO_KERNELS(weight_norm_backward, cpu, QUANT_FLOATS(weight_norm_backward));

} // namespace quant::cpu
