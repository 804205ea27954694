// Multiplies many rows by weights that are already unpacked, whatever their format was.
#pragma once

#include "segments.hpp"

namespace quant::cpu {
namespace {

// Adds the products of the operands in each lane. Integer sums are kept as integers.
template <Word word, int Top, int Count>
QUANT_VECTOR_INLINE Vector add_products(Vector sums, const Vector *w, const Vector *x) {
    if constexpr (word == int8_word) {
        return add_byte_products<Top, Count>(sums, w, x);
    } else {
        for (int i = 0; i < Count; ++i)
            if constexpr (word == bfloat16_word)
                sums = add_pair_products(sums, w[i], x[i]);
            else
                sums = multiply_add(w[i], x[i], sums);
        return sums;
    }
}

// Adds the products of V vectors with one word to as many sums.
template <Word word, int V>
QUANT_VECTOR_INLINE void add_multiples(Vector (&sums)[V], const Vector (&a)[V], const float &b) {
    if constexpr (word == bfloat16_word && V == 1) {
        sums[0] = add_pair_multiples(sums[0], a[0], b);
    } else {
        Vector right = broadcast(b);
        QUANT_UNROLL_ALL for (int v = 0; v < V; ++v) sums[v] =
            add_products<word, 0, 1>(sums[v], &a[v], &right);
    }
}

// C by V vectors of sums, which stay in registers.
template <int C, int V> struct Block {
    Vector sums[C][V];

    QUANT_VECTOR_INLINE Block() {
        QUANT_UNROLL_ALL for (int i = 0; i < C * V; ++i) sums[i / V][i % V] = broadcast(0);
    }

    // Adds the product of a column of C words, `stride` apart, with a row of V vectors. In that row
    // each 16 words are `gap` after the last.
    template <Word word>
    QUANT_VECTOR_INLINE void add_outer_product(const float *column, size_t stride, const float *row,
                                               int64_t gap) {
        Vector vectors[V];
        QUANT_UNROLL_ALL for (int v = 0; v < V; ++v) vectors[v] = load(row + place(v, gap));
        QUANT_UNROLL_ALL for (int c = 0; c < C; ++c)
            add_multiples<word>(sums[c], vectors, column[c * stride]);
    }

    QUANT_VECTOR_INLINE void add_to(float *to, size_t stride, int64_t gap) const {
        QUANT_UNROLL_ALL for (int i = 0; i < C * V; ++i) {
            float *at = to + i / V * stride + place(i % V, gap);
            store(at, add(load(at), sums[i / V][i % V]));
        }
    }

    static constexpr int64_t place(int v, int64_t gap) {
        return v * lanes / 16 * gap + v * lanes % 16;
    }
};

constexpr size_t panel_stride = sizeof Panel::words[0] / sizeof(float),
                 sums_gap = sizeof(TileSums) / sizeof(float);

// A few lines at a time arrive while the arithmetic goes on. A burst of them would stall it.
QUANT_INLINE void fetch_some(Lookahead &next) {
    for (Addresses *range : {&next.weights, &next.x})
        if (range->begin < range->end) {
            for (int line = 0; line < 3; ++line, range->begin += 64)
                prefetch_ahead(nullptr, range->begin);
        }
}

// These multiply `Tiles` tiles of x, `gap` words apart, by a panel.

template <Word word> struct ByWeights {
    static constexpr int gap = tile_words(word, 1);

    template <int Tiles>
    QUANT_VECTOR_INLINE static void run(const Panel &panel, const float *x, int count,
                                        TileSums *sums, Lookahead &next) {
        constexpr int V = Tiles * tile_rows / lanes, C = weight_sums / V;
        constexpr unsigned chain = 2 * word; // groups; more like terms would gather too much error
        for (unsigned begin = 0, groups = count / 32u; begin < groups; begin += chain)
            for (int f = 0; f < panel_features; f += C) {
                Block<C, V> block;
                const float *tile = x + begin * group_words(word, 1) * tile_rows;
                for (size_t g = begin; g < lesser(begin + chain, groups); ++g) {
                    fetch_some(next);
                    const float *words = panel.words[f] + g / step_groups * (step_values / word) +
                                         g % step_groups * 4;
                    QUANT_ROLLED for (int v = 0; v < 8 / word; ++v, words += lanes)
                        QUANT_UNROLL_ALL for (int i = 0; i < 4; ++i, tile += tile_rows)
                            block.template add_outer_product<word>(words + i, panel_stride, tile,
                                                                   gap);
                }
                block.add_to((*sums)[f], tile_rows, sums_gap);
            }
    }
};

// Sums each group's products with codes, and then applies its scales.
template <Word word, int Top, int Parts, bool HasOffset> struct ByCodes {
    static constexpr int vectors = 8 / word, part_vectors = vectors / Parts,
                         gap = tile_words(word, Parts);

    template <int C, int V>
    QUANT_VECTOR_INLINE static void add_codes(Block<C, V> &dots, const float *words,
                                              const float *x) {
        QUANT_UNROLL_ALL for (int pair = 0; pair < 2 * part_vectors; ++pair) {
            int slot = pair / 2 * lanes + pair % 2 * 2;
            if constexpr (word == int8_word) {
                QUANT_UNROLL_ALL for (int i = 0; i < C * V; ++i) {
                    const float *from = x + 2 * pair * tile_rows + dots.place(i % V, gap);
                    const float *w = words + i / V * panel_stride + slot;
                    Vector left[2] = {broadcast(w[0]), broadcast(w[1])},
                           &sum = dots.sums[i / V][i % V];
                    Vector right[2] = {load(from), load(from + tile_rows)};
                    sum = add_products<word, Top, 2>(sum, left, right);
                }
            } else {
                QUANT_UNROLL_ALL for (int i = 0; i < 2; ++i) dots.template add_outer_product<word>(
                    words + slot + i, panel_stride, x + (2 * pair + i) * tile_rows, gap);
            }
        }
    }

    template <int Tiles>
    QUANT_VECTOR_INLINE static void run(const Panel &panel, const float *x, int count,
                                        TileSums *sums, Lookahead &next) {
        constexpr int V = Tiles * tile_rows / lanes, C = code_sums / V;
        for (int f = 0; f < panel_features; f += C) {
            Block<C, V> totals;
            for (size_t place = 0; place < count / 32u * Parts; ++place) {
                fetch_some(next);
                size_t group = place / Parts, part = place % Parts;
                size_t step = group / step_groups;
                auto [half, lane] = place_of_run(group % step_groups * 2 + part, Parts, lanes);
                const float *tile = x + group * group_words(word, Parts) * tile_rows,
                            *about = tile + 8 * tile_rows;

                Block<C, V> dots;
                if constexpr (word == int8_word && !HasOffset)
                    QUANT_UNROLL_ALL for (int i = 0; i < C * V; ++i) dots.sums[i / V][i % V] =
                        load(about + (1 + part) * tile_rows + dots.place(i % V, gap));
                add_codes(dots,
                          panel.words[f] + (step * vectors + half * part_vectors) * lanes + lane,
                          tile + part * 4 * part_vectors * tile_rows);

                QUANT_UNROLL_ALL for (int i = 0; i < C * V; ++i) {
                    const auto &scales = panel.scales[f + i / V];
                    Vector sum = dots.sums[i / V][i % V],
                           scale = broadcast(scales[half][step * lanes + lane]);
                    if constexpr (word == int8_word) {
                        const float *of_x = about + dots.place(i % V, gap);
                        sum = integers_to_floats(sum);
                        if (HasOffset)
                            sum = multiply_add(broadcast(scales[1][4 * group]),
                                               load(of_x + tile_rows), multiply(sum, scale));
                        // A scale of mxfp4 could overflow the sum that x's scale brings back.
                        scale = HasOffset ? load(of_x) : multiply(scale, load(of_x));
                    }
                    totals.sums[i / V][i % V] = multiply_add(sum, scale, totals.sums[i / V][i % V]);
                }
            }
            totals.add_to((*sums)[f], tile_rows, sums_gap);
        }
    }
};

template <class By>
QUANT_VECTOR void multiply_tiles(const Panel &panel, const float *x, int tiles, int count,
                                 TileSums *sums, Lookahead next) {
    int t = 0;
    if constexpr (lanes == tile_rows) // two tiles share each word's broadcast
        for (; t + 2 <= tiles; t += 2)
            By::template run<2>(panel, x + t * By::gap, count, sums + t, next);
    for (; t < tiles; ++t) By::template run<1>(panel, x + t * By::gap, count, sums + t, next);
}

// A strip is cut into bands as wide as the kernel, and each band is contiguous.
constexpr int band_width = gradient_vectors * lanes;

template <Word word> QUANT_VECTOR void stack(const Panel &panel, int depth, float *strip) {
    for (int f = 0; f < panel_features; f += word, ++depth)
        for (int k = 0; k < strip_width; k += lanes) {
            Vector words = load(panel.words[f] + k);
            if constexpr (word == bfloat16_word)
                words = round_to_pairs(words, load(panel.words[f + 1] + k));
            store(strip + (k / band_width * strip_depth + depth) * band_width + k % band_width,
                  words);
        }
}

template <Word word, int C = gradient_rows>
QUANT_VECTOR void multiply_strip(const float *strip, int depth, int width,
                                 const float (*d_y)[strip_depth], int rows,
                                 float (*sums)[strip_width], Lines next) {
    int whole = rows - rows % C;
    for (int k = 0; k < width; k += band_width)
        for (int r = 0; r < whole; r += C) {
            for (int i = 0; i < 12 && next.begin < next.end; ++i)
                prefetch_ahead(nullptr, *next.begin++);
            for (int i = 0; i < C * band_width; i += 16)
                prefetch_ahead(sums[r + i / band_width] + k + i % band_width, 0);
            Block<C, gradient_vectors> block;
            for (int i = 0; i < depth; ++i)
                block.template add_outer_product<word>(
                    d_y[r] + i, strip_depth, strip + k * strip_depth + i * band_width, 16);
            block.add_to(sums[r] + k, strip_width, 16);
        }
    if constexpr (C > 1)
        if (whole < rows)
            multiply_strip<word, C - 1>(strip, depth, width, d_y + whole, rows - whole,
                                        sums + whole, next);
}

template <Word word>
constexpr GradientMethod gradient_method = {word, stack<word>, multiply_strip<word>};

} // namespace
} // namespace quant::cpu
