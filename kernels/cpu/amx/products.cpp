// Products in bfloat16 on the matrix registers, for weights that AVX-512 has unpacked.
//
// The sums' length is cut into stretches. A task takes a strip of outputs, and for each stretch
// turns its weights into tiles, which all the rows then share.
#include "../products/operands.hpp"

#ifdef QUANT_AMX
#include <memory>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "tiles.hpp"

namespace quant::cpu::amx {
namespace {

constexpr int most_rows = 256, most_outputs = panel_width(float32_word);
constexpr int step = 128; // weights that are unpacked together, in an order of their own
constexpr int64_t most_input_tiles = (16 << 20) / sizeof(Tile);

// Linux gives a process the registers when it asks, since its signal stacks must then be larger.
bool is_permitted() {
#ifdef __linux__
    constexpr int request_permission = 0x1023, tile_data = 18;
    static const bool granted = syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
    return granted;
#else
    return true;
#endif
}

template <int Parts, bool Backward> struct Product {
    // Exact weights serve few rows, so they are used before they leave the first cache.
    static constexpr int stretch = Parts == 1 ? 512 : 256;
    static constexpr int full_depth = stretch / tile_length;

    struct Workspace {
        Panel panel;
        WeightTiles<Parts> weights[Backward ? most_outputs / 32 : 1][full_depth];
        Tile sums[most_outputs / 16 * most_rows / 16]; // for each 32 outputs, two for each band
    };

    const Method &decoded;
    const Matrix &w;
    const Operands &p;
    const int64_t length = Backward ? w.N : w.K, outputs = Backward ? w.K : w.N;

    // Some rows of `in` as tiles: each stretch in turn, and within it each band of 16 rows.
    struct Rows {
        int64_t first;
        int count, bands;
        Tile *tiles;

        Tile *from(int64_t at) const { return tiles + at / tile_length * bands; }
    };

    int count_from(int64_t at) const {
        return static_cast<int>(lesser<int64_t>(stretch, length - at));
    }
    int depth_from(int64_t at) const {
        constexpr int unit = Backward ? tile_length : step;
        return static_cast<int>(cdiv(count_from(at), unit)) * unit / tile_length;
    }

    // Backward, a row of `in` is a row of each tile. Forward it is a column, in the weights' order.
    void lay_out(const Rows &rows, int band, int64_t at) const {
        int depth = depth_from(at), count = count_from(at);
        Tile *tiles = rows.from(at) + band * depth;
        for (int r = 0, row = 16 * band; r < 16; ++r, ++row) {
            uint16_t values[stretch] = {};
            if (row < rows.count)
                memcpy(values,
                       static_cast<const bfloat16 *>(p.in) + (rows.first + row) * length + at,
                       count * sizeof(bfloat16));
            for (int i = 0; i < depth; ++i) {
                if constexpr (Backward) {
                    memcpy(tiles[i].words[r], values + i * tile_length, tile_pitch);
                } else {
                    const uint8_t *order = decoded.order + i * tile_length % step;
                    const uint16_t *from = values + i * tile_length / step * step;
                    for (int j = 0; j < 16; ++j)
                        tiles[i].words[j][r] =
                            bit_cast<float>(from[order[j]] | uint32_t{from[order[16 + j]]} << 16);
                }
            }
        }
    }

    // The tiles of the 32 features from n.
    QUANT_AMX void unpack_features(int64_t n, int64_t at, Workspace &space) const {
        for (int side = 0; side < 2; ++side)
            for (int k = 0, count = count_from(at); k < count; k += most_outputs) {
                int columns = lesser(most_outputs, count - k);
                decoded.unpack(w, n + 16 * side, at + k, columns, 32 * w.row_bytes, space.panel);
                for (int i = 0; i < cdiv(columns, step) * step; i += tile_length)
                    for (int f = 0; f < 16; ++f)
                        store_pairs<Parts>(space.panel.words[f] + i, space.panel.words[f] + i + 16,
                                           space.weights[0][(k + i) / tile_length][side], f);
            }
    }

    // The tiles of `count` columns from k.
    QUANT_AMX void unpack_columns(int64_t k, int count, int64_t at, Workspace &space) const {
        auto &words = space.panel.words;
        for (int n = 0; n < depth_from(at) * tile_length; n += 16) {
            decoded.unpack(w, at + n, k, count, 32 * w.row_bytes, space.panel);
            for (int64_t f = greater<int64_t>(w.N - at - n, 0); f < 16; ++f)
                memset(words[f], 0, sizeof words[f]);
            for (int i = 0; i < cdiv(count, step) * step; i += 16)
                for (int f = 0; f < 16; f += 2)
                    store_pairs<Parts>(words[f] + i, words[f + 1] + i,
                                       space.weights[i / 32][n / tile_length][i / 16 % 2],
                                       (n + f) / 2 % 16);
        }
    }

    void write(const Rows &rows, int64_t first, int count, int width, const Tile *sums) const {
        float bias[most_outputs], values[16][most_outputs];
        if (p.bias) p.read(p.bias, first, count, bias);
        for (int band = 0; band < rows.bands; ++band) {
            for (int i = 0; i < width; i += 16) {
                const auto &words = sums[(i / 32 * rows.bands + band) * 2 + i / 16 % 2].words;
                if constexpr (Backward)
                    for (int j = 0; j < 16; ++j) {
                        int column = i / step * step + decoded.order[i % step + j];
                        for (int r = 0; r < 16; ++r) values[r][column] = words[r][j];
                    }
                else
                    transpose(Amx(), words[0], 16, values[0] + i, most_outputs);
            }
            for (int r = 0, row = 16 * band; r < 16 && row < rows.count; ++r, ++row) {
                if (p.bias)
                    for (int i = 0; i < count; ++i) values[r][i] += bias[i];
                int64_t at = (rows.first + row) * outputs + first;
                p.prefetch(p.out, at + 4 * outputs, count);
                p.write(values[r], count, p.out, at);
            }
        }
    }

    void multiply_strip(const Rows &rows, int64_t first, int count, Workspace &space) const {
        constexpr int unit = Backward ? step : 32;
        int width = static_cast<int>(cdiv(count, unit)) * unit;
        memset(space.sums, 0, width / 16 * rows.bands * sizeof(Tile));
        for (int64_t at = 0; at < length; at += stretch) {
            if constexpr (Backward) unpack_columns(first, count, at, space);
            for (int i = 0; i < width / 32; ++i) {
                if constexpr (!Backward) unpack_features(first + 32 * i, at, space);
                add_products<Parts, Backward>(space.weights[Backward ? i : 0], rows.from(at),
                                              depth_from(at), rows.bands,
                                              space.sums + 2 * i * rows.bands);
            }
        }
        write(rows, first, count, width, space.sums);
    }

    void run(Context context) const {
        // Wide strips and tall blocks of rows save the most, but each thread needs some.
        int threads = context.num_threads();
        int64_t widest = Parts == 1 ? 128 : 64;
        int64_t strip = Backward ? most_outputs : lesser(widest, 32 * cdiv(outputs, 32 * threads));
        int64_t strips = cdiv(outputs, strip), stretches = cdiv(length, stretch);
        int64_t band_tiles = stretches * full_depth, bands = cdiv(p.rows, 16);
        int64_t held = lesser(bands, greater<int64_t>(most_input_tiles / band_tiles, 1));
        int64_t wanted = lesser(cdiv(threads, strips), cdiv(held, 4));
        int64_t block = cdiv(held, greater(cdiv(held, most_rows / 16), wanted)); // in bands
        auto tiles = context.scratch<Tile>(held * band_tiles);
        for (int64_t row = 0; row < p.rows; row += 16 * held) {
            int64_t count = lesser(16 * held, p.rows - row), blocks = cdiv(count, 16 * block);
            auto rows_of = [&](int64_t i) {
                int size = static_cast<int>(lesser(16 * block, count - 16 * block * i));
                return Rows{row + 16 * block * i, size, (size + 15) / 16,
                            tiles + i * block * band_tiles};
            };
            parallel(context, cdiv(count, 16) * stretches, grain_for(16 * stretch),
                     [&](int64_t begin, int64_t end) {
                         for (int64_t i = begin; i < end; ++i)
                             lay_out(rows_of(i / stretches / block),
                                     static_cast<int>(i / stretches % block),
                                     i % stretches * stretch);
                     });
            parallel(context, blocks * strips, grain_for(strip * length * block / 4),
                     [&](int64_t begin, int64_t end) {
                         std::unique_ptr<Workspace> space(new Workspace);
                         Registers registers;
                         for (int64_t i = begin; i < end; ++i) {
                             int64_t first = i % strips * strip;
                             multiply_strip(rows_of(i / strips), first,
                                            static_cast<int>(lesser(strip, outputs - first)),
                                            *space);
                         }
                     });
        }
    }
};

// With few rows, AVX-512 alone is as fast.
bool suits(Context context, const Matrix &w, const Operands &p) {
    return p.rows > few_rows && w.N && w.K && suits_bfloat16(context, w, p) && is_permitted();
}

} // namespace

bool try_forward(Amx, Context context, const Method &decoded, const Matrix &w, const Operands &p) {
    if (!suits(context, w, p)) return false;
    if (p.rows > most_exact_rows)
        Product<1, false>{decoded, w, p}.run(context);
    else
        Product<exact_parts, false>{decoded, w, p}.run(context);
    return true;
}

bool try_backward(Amx, Context context, const Method &decoded, const Matrix &w, const Operands &p) {
    if (!suits(context, w, p)) return false;
    Product<1, true>{decoded, w, p}.run(context);
    return true;
}

} // namespace quant::cpu::amx
#endif
