// Copies x into the order and the words that a method takes.
#pragma once

#include "operands.hpp"

namespace quant::cpu {

constexpr int chunk = 256; // values of a row that are laid out at a time

inline void transpose(const float *from, int from_stride, float *to, int to_stride) {
    dispatch([&](auto set) { transpose(set, from, from_stride, to, to_stride); });
}

// A chunk of x in 8 bits.
struct Quantized {
    int8_t codes[chunk];
    float scales[chunk / 32];
    int32_t sums[chunk / 16];

    Quantized(const float *x, bool is_ordinary) {
        auto quantize = [&](auto set) { quantize_groups(set, x, chunk / 32, codes, scales, sums); };
        is_ordinary ? dispatch(quantize) : quantize(Portable());
    }
};

// Some rows of x, as a method takes them.
class Layout {
  public:
    const Method &method;
    const int rows;
    const bool tiled;
    const int64_t gap; // between rows, or between stretches of tiles

    Layout(const Method &method, int rows, bool tiled, int64_t K, float *words)
        : method(method), rows(rows), tiled(tiled),
          gap(tiled ? cdiv(rows, tile_rows) * tile_words(method.word, method.coding.parts)
                    : row_words(method.word, cdiv(K, chunk) * chunk)),
          words_(words) {
        // A tile is taken a group at a time.
        int word = method.word, lanes = method.lanes;
        for (int i = 0; i < 8 * lanes / word; ++i) {
            int from = i;
            if (tiled) {
                auto [half, lane] =
                    place_of_run(i * word / 16, method.by_codes ? method.coding.parts : 1, lanes);
                from = (half * 4 / word + i % (16 / word) / 4) * lanes + lane + i % 4;
            }
            for (int j = 0; j < word; ++j) order_[i * word + j] = method.order[from * word + j];
        }
    }

    float *at(int row, int64_t k) const {
        if (!tiled) return words_ + row * gap + row_words(method.word, k);
        int width = panel_width(method.word), words = tile_words(method.word, method.coding.parts);
        return words_ + k / width * gap + (row / tile_rows * width + k % width) * words / width +
               row % tile_rows;
    }

    // Takes a chunk of the rows from `first`: a whole tile of them, or all that there are.
    void place(const float (&x)[tile_rows][chunk], int first, int64_t k) const {
        if (!tiled) {
            for (int row = 0; row < rows; ++row) place_words<1>(x[row], at(row, k));
            return;
        }
        alignas(64) float columns[chunk * tile_rows];
        for (int j = 0; j < chunk; j += 16)
            transpose(x[0] + j, chunk, columns + j * tile_rows, tile_rows);
        vectorised([&] { place_words<tile_rows>(columns, at(first, k)); });
    }

    void place(const Quantized &x, int row, int64_t k) const {
        if (!tiled) return place_in_row(x, at(row, k));
        method.pairs_words ? place_in_tile<2>(x, at(row, k), row % tile_rows)
                           : place_in_tile<1>(x, at(row, k), 0);
    }

  private:
    float *words_;
    uint8_t order_[128];

    // Each element and each word is `Rows` floats.
    template <int Rows> void place_words(const float *x, float *__restrict to) const {
        int step = 8 * method.lanes, count = step / method.word;
        for (int k = 0; k < chunk; k += step, x += step * Rows, to += count * Rows)
            if (method.word == float32_word) {
                for (int i = 0; i < count; ++i)
                    memcpy(to + i * Rows, x + order_[i] * Rows, Rows * sizeof(float));
            } else {
                for (int i = 0; i < count; ++i) {
                    const float *low = x + order_[2 * i] * Rows,
                                *high = x + order_[2 * i + 1] * Rows;
                    QUANT_ROLLED for (int r = 0; r < Rows; ++r) to[i * Rows + r] =
                        pair_of(low[r], high[r]);
                }
            }
    }

    int32_t sum_of(const Quantized &x, int group, int part) const {
        const int32_t *halves = x.sums + 2 * group;
        return method.coding.parts == 1 ? halves[0] + halves[1] : halves[part];
    }

    // The codes go `Run` words at a time, which puts the row's `shift` words further on.
    template <int Run>
    void place_in_tile(const Quantized &x, float *__restrict to, int shift) const {
        for (int group = 0; group < chunk / 32; ++group) {
            for (int i = 0; i < 8; i += Run, to += Run * tile_rows)
                memcpy(to + shift, x.codes + 32 * group + 4 * i, 4 * Run);
            *to = x.scales[group], to += tile_rows;
            for (int part = 0; part < method.coding.parts; ++part, to += tile_rows) {
                int32_t sum = sum_of(x, group, part);
                *to = method.coding.has_offset ? static_cast<float>(sum)
                                               : bit_cast<float>(sum * method.sum_factor);
            }
        }
    }

    void place_in_row(const Quantized &x, float *__restrict to) const {
        const Coding coding = method.coding;
        int lanes = method.lanes, span = coding.has_super_blocks ? chunk / 32 : lanes / 4;
        for (int first = 0; first < chunk / 32; first += span, to += 16 * span) {
            float *scales = to + 8 * span, *sums = to + 12 * span;
            memset(sums, 0, 4 * span * sizeof(float));
            for (int g = 0, group = first; g < span; ++g, ++group) {
                for (int run = 2 * g; run < 2 * g + 2; ++run) {
                    int in_step = run & (lanes / 2 - 1);
                    auto [half, lane] = place_of_run(in_step, coding.parts, lanes);
                    memcpy(to + 4 * (run - in_step) + half * lanes + lane,
                           x.codes + 32 * first + 16 * run, 16);
                }
                float scale = x.scales[group];
                int lane = g * (coding.has_super_blocks ? coding.parts : 4);
                for (int i = 0; i < 4; ++i) scales[lane + i] = scale;
                for (int part = 0; part < coding.parts; ++part) {
                    int32_t sum = sum_of(x, group, part);
                    sums[lane + part] = coding.has_integer_sums(false)
                                            ? bit_cast<float>(sum * method.sum_factor)
                                            : sum * greater(coding.zero, 1) * scale;
                }
            }
        }
    }
};

inline void lay_out(Context context, const Layout &layout, const Operands &p, int64_t first_row,
                    int64_t K, bool quantized) {
    int together = layout.tiled ? tile_rows : layout.rows;
    int64_t chunks = cdiv(K, chunk), count = cdiv(layout.rows, together) * chunks;
    parallel(context, count, grain_for(4 * together * chunk), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
            int first = static_cast<int>(i / chunks) * together;
            int64_t k = i % chunks * chunk;
            alignas(64) float x[tile_rows][chunk];
            for (int r = 0, row = first; r < together; ++r, ++row) {
                int64_t present = row < layout.rows ? lesser<int64_t>(chunk, K - k) : 0;
                int64_t at = (first_row + row) * K + k;
                if (present) p.read(p.in, at, present, x[r]), p.prefetch(p.in, at + chunk, chunk);
                memset(x[r] + present, 0, (chunk - present) * sizeof(float));
                if (!quantized) continue;
                Quantized q(x[r], p.is_ordinary);
                if (layout.method.word == int8_word)
                    layout.place(q, row, k);
                else
                    for (int j = 0; j < present; ++j) x[r][j] = q.codes[j] * q.scales[j / 32];
            }
            if (layout.method.word != int8_word) layout.place(x, first, k);
        }
    });
}

} // namespace quant::cpu
