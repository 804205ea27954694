// d_x = d_y * W: shares out strips of columns, and blocks of rows.
#include <memory>

#include "operands.hpp"

namespace quant::cpu {
namespace {

constexpr int most_rows = 516; // that share the unpacking of W
// Rows of d_y may all fall in the same few sets of the cache, so only this many are fetched ahead.
constexpr int batch_rows = 48;

struct Workspace {
    Panel panel = {};
    float strip[strip_depth * strip_width];
    float d_y[batch_rows][strip_depth];
    float sums[most_rows][strip_width];
    uintptr_t lines[batch_rows * 5 + batch_rows / 2 * 6];
};

// Reads `count` values of d_y as words.
void read_words(const Operands &p, int64_t at, int count, Word word, float *words) {
    if (word == float32_word) return p.read(p.in, at, count, words);
    words[(count - 1) / 2] = 0;
    memcpy(words, static_cast<const bfloat16 *>(p.in) + at, count * sizeof(bfloat16));
}

// Lists the cache lines of `rows` rows, of `bytes` each.
uintptr_t *list_lines(const void *array, int64_t first, int64_t stride, int rows, int64_t bytes,
                      uintptr_t *to) {
    for (uintptr_t at = reinterpret_cast<uintptr_t>(array) + first; rows > 0; --rows, at += stride)
        for (uintptr_t line = at & ~uintptr_t{63}; line < at + bytes; line += 64) *to++ = line;
    return to;
}

void multiply_strip(const Method &decoded, const GradientMethod &method, const Matrix &w,
                    const Operands &p, int64_t row, int rows, int64_t k, Workspace &space) {
    int count = static_cast<int>(lesser<int64_t>(strip_width, w.K - k)), step = 8 * decoded.lanes;
    int width = static_cast<int>(cdiv(count, step)) * step;
    memset(space.sums, 0, rows * sizeof space.sums[0]);
    for (int64_t n = 0; n < w.N; n += strip_depth * method.word) {
        int features = static_cast<int>(lesser<int64_t>(strip_depth * method.word, w.N - n));
        for (int f = 0; f < features; f += panel_features) {
            decoded.unpack(w, n + f, k, count, panel_features * w.row_bytes, space.panel);
            method.stack(space.panel, f / method.word, space.strip);
        }
        for (int first = 0; first < rows; first += batch_rows) {
            int batch = lesser(batch_rows, rows - first);
            for (int r = 0; r < batch; ++r)
                read_words(p, (row + first + r) * w.N + n, features, method.word, space.d_y[r]);
            // The next batch of d_y, and a share of the next features' weights.
            int64_t next =
                first + batch < rows ? (row + first + batch) * w.N + n : row * w.N + n + features;
            uintptr_t *end = list_lines(p.in, next * p.item_size, w.N * p.item_size, batch,
                                        features * p.item_size, space.lines);
            if (first / 2 < features)
                end = list_lines(w.bytes,
                                 (n + features + first / 2) * w.row_bytes + k * w.row_bytes / w.K,
                                 w.row_bytes, batch / 2, count * w.row_bytes / w.K, end);
            method.multiply(space.strip, static_cast<int>(cdiv(features, method.word)), width,
                            space.d_y, batch, space.sums + first, {space.lines, end});
        }
    }
    for (int r = 0; r < rows; ++r) {
        float d_x[strip_width];
        p.prefetch(p.out, (row + r + 2) * w.K + k, count);
        for (int first = 0; first < width; first += step)
            for (int i = 0; i < step; ++i) d_x[first + decoded.order[i]] = space.sums[r][first + i];
        p.write(d_x, count, p.out, (row + r) * w.K + k);
    }
}

} // namespace

void backward(Context context, const Methods &methods, const Matrix &w, const Operands &p) {
    if (dispatch([&](auto set) { return try_backward(set, context, *methods.decoded, w, p); }))
        return;
    bool may_round =
        methods.rounded_gradient && p.rows > most_exact_rows && suits_bfloat16(context, w, p);
    const GradientMethod &method =
        *(may_round ? methods.rounded_gradient : methods.decoded_gradient);
    // Narrow matrices have too few strips for many threads, so their rows are cut finer.
    int64_t strips = cdiv(w.K, strip_width);
    int64_t for_threads = lesser(cdiv(2 * context.num_threads() - 1, strips), cdiv(p.rows, 48));
    int64_t block = cdiv(p.rows, greater(cdiv(p.rows, most_rows), for_threads));
    int64_t grain = grain_for(w.N * strip_width * cdiv(block, 4) / 4);
    parallel(context, strips * cdiv(p.rows, block), grain, [&](int64_t begin, int64_t end) {
        std::unique_ptr<Workspace> space(new Workspace);
        for (int64_t i = begin; i < end; ++i) {
            int64_t row = i / strips * block;
            int rows = static_cast<int>(lesser(block, p.rows - row));
            multiply_strip(*methods.decoded, method, w, p, row, rows, i % strips * strip_width,
                           *space);
        }
    });
}

} // namespace quant::cpu
