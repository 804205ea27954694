// A format's methods: unpacks it for tiles, or multiplies it with a few rows as it goes.
#pragma once

#include "tiles.hpp"

namespace quant::cpu {
namespace {

// A method's loops. Its operands are weights if `Scaled`, and otherwise codes.
template <template <class> class SegmentOf, class Format, Word word, bool Scaled> struct Loops {
    using Segment = SegmentOf<Format>;
    static constexpr Coding coding = Segment::coding;
    static constexpr int half_vectors = 4 / word, span_steps = Segment::span_steps;
    static constexpr int span_values = span_steps * step_values;

    template <class Span>
    QUANT_VECTOR_INLINE static void read(const Span &span, int step, Half<word> (&out)[2]) {
        QUANT_UNROLL_ALL for (int half = 0; half < 2;
                              ++half) if constexpr (Scaled && word == bfloat16_word) {
            Half<float32_word> wide;
            span.template read<true>(step, half, wide);
            for (int j = 0; j < 2; ++j) out[half][j] = round_to_pairs(wide[j], wide[j + 2]);
        }
        else {
            span.template read<Scaled>(step, half, out[half]);
        }
    }

    QUANT_VECTOR static void unpack(const Matrix &matrix, int64_t n, int64_t k, int count,
                                    int64_t bytes_ahead, Panel &panel) {
        const Matrix w = matrix; // a copy, which no store can change
        for (int f = 0; f < panel_features; ++f) {
            alignas(64) typename Segment::Buffer buffer;
            Segment segment(w, lesser(n + f, w.N - 1), k, count, bytes_ahead, buffer);
            for (int first = 0; first * step_values < count; first += span_steps) {
                auto span = segment.next();
                QUANT_UNROLL_ALL for (int step = 0; step < span_steps; ++step) {
                    Half<word> operands[2];
                    read(span, step, operands);
                    int at = (first + step) * lanes;
                    QUANT_UNROLL_ALL for (int i = 0; i < 8 / word; ++i)
                        store(panel.words[f] + at * (8 / word) + i * lanes,
                              operands[i / half_vectors][i % half_vectors]);
                    if constexpr (!Scaled) {
                        for (int part = 0; part < coding.parts; ++part)
                            store(panel.scales[f][part] + at, span.scale_of(step, part));
                        if (coding.has_offset) store(panel.scales[f][1] + at, span.offset_of(step));
                    }
                }
            }
        }
    }

    // Adds a span's products with each row of x, `stride` words apart, to that row's total.
    template <class Span>
    QUANT_VECTOR_INLINE static void add_floats(const Span &span, const float *x, const float *end,
                                               int64_t stride, int rows, Vector *totals) {
        // Two chains of sums wait less than one.
        constexpr int chains = word == float32_word ? 2 : coding.parts, each = 8 / word / chains;
        QUANT_UNROLL_ALL for (int step = 0; step < span_steps; ++step, x += step_values / word) {
            if (std::is_same_v<Format, Nf4> && step && x >= end) break;
            Half<word> w[2];
            read(span, step, w);
            QUANT_ROLLED for (int r = 0; r < rows; ++r) {
                Vector dots[2] = {broadcast(0), broadcast(0)};
                QUANT_UNROLL_ALL for (int i = 0; i < 8 / word; ++i) {
                    Vector right = load(x + r * stride + i * lanes);
                    dots[i / each] = add_products<word, 0, 1>(
                        dots[i / each], &w[i / half_vectors][i % half_vectors], &right);
                }
                if (chains > coding.parts) dots[0] = add(dots[0], dots[1]);
                if constexpr (Scaled)
                    totals[r] = add(totals[r], dots[0]);
                else
                    for (int part = 0; part < coding.parts; ++part)
                        totals[r] = multiply_add(dots[part], span.scale_of(step, part), totals[r]);
            }
        }
    }

    template <class Span>
    QUANT_VECTOR_INLINE static void add_bytes(const Span &span, const float *x, int64_t stride,
                                              int rows, Vector *totals) {
        Half<word> w[span_steps][2];
        if (rows != 1) // one row unpacks as it goes, and so needs fewer registers
            QUANT_UNROLL_ALL for (int step = 0; step < span_steps; ++step)
                read(span, step, w[step]);
        QUANT_ROLLED for (int r = 0; r < rows; ++r, x += stride) {
            const float *scales = x + span_values / 4, *sums = scales + span_values / 8;
            auto both = span.times(scales);
            // Two chains of sums wait less than one.
            Vector chains[2] = {totals[r], span.offset_products(sums)};
            QUANT_UNROLL_ALL for (int i = 0; i < span_steps * coding.parts; ++i) {
                int step = i / coding.parts, part = i % coding.parts;
                if (rows == 1 && part == 0) read(span, step, w[step]);
                Vector left[2] = {w[step][0][0], w[step][1][0]};
                Vector right[2] = {load(x + 2 * step * lanes), load(x + (2 * step + 1) * lanes)};
                Vector start = coding.has_integer_sums(false) ? load(sums) : broadcast(0);
                Vector dots = add_products<word, coding.top, 2 / coding.parts>(start, left + part,
                                                                               right + part);
                Vector &sum = chains[i % 2];
                sum = multiply_add(integers_to_floats(dots), both.scale_of(step, part), sum);
            }
            totals[r] = span_steps > 1 || coding.has_offset ? add(chains[0], chains[1]) : chains[0];
        }
    }

    // Weights meet x as they are unpacked. Row r of x begins at x + r * stride, and adds to
    // totals[r].
    QUANT_VECTOR_INLINE static void add_segment(const Matrix &w, int64_t n, int64_t k, int count,
                                                int64_t bytes_ahead, const float *x, int64_t stride,
                                                int rows, Vector *totals) {
        alignas(64) typename Segment::Buffer buffer;
        Segment segment(w, n, k, count, bytes_ahead, buffer);
        x += row_words(word, k);
        for (const float *end = x + row_words(word, count); x < end;
             x += row_words(word, span_values))
            if constexpr (word == int8_word)
                add_bytes(segment.next(), x, stride, rows, totals);
            else
                add_floats(segment.next(), x, end, stride, rows, totals);
    }

    QUANT_VECTOR static void multiply_rows(const Matrix &matrix, int64_t n, const float *x,
                                           int64_t stride, int rows, float (*y)[block_features],
                                           int column) {
        const Matrix w = matrix;
        int features = static_cast<int>(lesser<int64_t>(panel_features, w.N - n));
        if (rows == 1) { // streams through W, with its sums in a register
            for (int f = 0; f < features; ++f) {
                float sum = 0;
                for (int64_t k = 0; k < w.K; k += Segment::capacity) {
                    Vector total = broadcast(0);
                    int count = static_cast<int>(lesser<int64_t>(Segment::capacity, w.K - k));
                    add_segment(w, n + f, k, count, 3 * page_bytes, x, 0, 1, &total);
                    sum += sum_of(total);
                }
                y[0][column + f] = sum;
            }
            return;
        }
        constexpr int width = lesser(Segment::capacity, 512 * word); // so that x stays in the cache
        Vector totals[panel_features][few_rows];
        for (int f = 0; f < features; ++f)
            for (int r = 0; r < rows; ++r) totals[f][r] = broadcast(0);
        for (int64_t k = 0; k < w.K; k += width)
            for (int f = 0; f < features; ++f)
                add_segment(w, n + f, k, static_cast<int>(lesser<int64_t>(width, w.K - k)),
                            panel_features * w.row_bytes, x, stride, rows, totals[f]);
        for (int f = 0; f < features; ++f)
            for (int r = 0; r < rows; ++r) y[r][column + f] = sum_of(totals[f][r]);
    }

    static constexpr auto order = [] {
        std::array<uint8_t, step_values> elements = {};
        for (int i = 0; i < step_values; ++i) {
            int vector = i / word / lanes, half = vector / half_vectors;
            int wide = 4 * half + vector % half_vectors + i % word * half_vectors;
            elements[i] = static_cast<uint8_t>(Segment::element(wide, i / word % lanes));
        }
        return elements;
    }();
};

template <template <class> class SegmentOf, class Format, Word word, bool Scaled, bool Rows,
          bool Tiles>
constexpr Method method = [] {
    using L = Loops<SegmentOf, Format, word, Scaled>;
    constexpr Coding c = L::coding;
    Method made = {word, lanes, L::order.data(), !Scaled, L::Segment::mixes_groups,
                   c,    0,     nullptr,         nullptr, nullptr};
    if constexpr (word == int8_word) made.sum_factor = byte_bias(c.top) - c.zero;
    if constexpr (Rows) made.multiply_rows = L::multiply_rows;
    if constexpr (Tiles) made.unpack = L::unpack;
    if constexpr (Tiles && Scaled) made.multiply_tiles = multiply_tiles<ByWeights<word>>;
    if constexpr (Tiles && !Scaled)
        made.multiply_tiles =
            multiply_tiles<ByCodes<word, word == int8_word ? c.top : 0, c.parts, c.has_offset>>;
    return made;
}();

// The methods of an instruction set that has float vectors and no more.
template <class Format> constexpr Methods decoded_methods() {
    Methods methods = {};
    methods.decoded = &method<DecodedSegment, Format, float32_word, true, true, true>;
    methods.decoded_gradient = &gradient_method<float32_word>;
    return methods;
}

} // namespace
} // namespace quant::cpu
