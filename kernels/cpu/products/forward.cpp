// y = x * W^T + bias: chooses a method, lays x out for it, and shares out the features.
#include <memory>

#include "layout.hpp"

namespace quant::cpu {
namespace {

constexpr int most_rows = 256; // that share the unpacking of W

// Adds the bias to some rows' sums for the `features` from n, and writes them to y.
void write_sums(float (*sums)[block_features], int rows, int64_t first_row, int64_t n, int features,
                const Operands &p, int64_t N) {
    float bias[block_features];
    if (p.bias) p.read(p.bias, n, features, bias);
    for (int r = 0; r < rows; ++r) {
        int64_t at = (first_row + r) * N + n;
        if (p.bias)
            for (int f = 0; f < features; ++f) sums[r][f] += bias[f];
        if (rows == tile_rows) p.prefetch(p.out, at + tile_rows * N, features);
        p.write(sums[r], features, p.out, at);
    }
}

struct TileWorkspace {
    Panel panel;
    TileSums sums[most_rows / tile_rows * most_panels]; // each panel's tiles, in turn
};

void multiply_tiles(const Layout &x, const Matrix &w, int64_t n, int panels, TileWorkspace &space) {
    int tiles = static_cast<int>(cdiv(x.rows, tile_rows)), width = panel_width(x.method.word);
    memset(space.sums, 0, tiles * most_panels * sizeof(TileSums));
    // Each panel fetches its share of the next features' weights, and of the next stretch of x.
    auto weights =
        reinterpret_cast<uintptr_t>(w.bytes) + (n + panels * panel_features) * w.row_bytes;
    int64_t of_weights = cdiv(panel_features * w.row_bytes, greater<int64_t>(cdiv(w.K, width), 1));
    int64_t of_x = panels > 1 ? x.gap * sizeof(float) / panels : 0;
    for (int64_t k = 0; k < w.K; k += width) {
        int count = static_cast<int>(lesser<int64_t>(width, w.K - k));
        auto stretch = reinterpret_cast<uintptr_t>(x.at(0, k + width < w.K ? k + width : 0));
        for (int i = 0; i < panels; ++i, weights += of_weights, stretch += of_x) {
            x.method.unpack(w, n + i * panel_features, k, count, 0, space.panel);
            // Only whole groups can be told from the padding of a step.
            int step = 8 * x.method.lanes,
                columns = x.method.mixes_groups ? (count + step - 1) / step * step : count;
            x.method.multiply_tiles(space.panel, x.at(0, k), tiles, columns, space.sums + i * tiles,
                                    {{weights, weights + of_weights}, {stretch, stretch + of_x}});
        }
    }
}

void multiply_rows(Context context, const Layout &x, const Matrix &w, const Operands &p,
                   int64_t first_row) {
    int64_t grain = grain_for(panel_features * w.K * cdiv(x.rows, 4) / 4);
    parallel(context, cdiv(w.N, panel_features), grain, [&](int64_t begin, int64_t end) {
        std::unique_ptr<TileWorkspace> space(x.tiled ? new TileWorkspace : nullptr);
        int together = x.tiled ? lesser(most_panels, 1 + x.rows / 32) : most_panels;
        for (; begin < end; begin += together) {
            int panels = static_cast<int>(lesser<int64_t>(together, end - begin));
            int64_t n = begin * panel_features;
            int features = static_cast<int>(lesser<int64_t>(panels * panel_features, w.N - n));
            int tiles = static_cast<int>(cdiv(x.rows, tile_rows));
            if (x.tiled) multiply_tiles(x, w, n, panels, *space);
            for (int t = 0, row = 0; t < tiles; ++t, row += tile_rows) {
                alignas(64) float sums[tile_rows][block_features];
                for (int i = 0, f = 0; i < panels; ++i, f += panel_features)
                    if (x.tiled)
                        transpose(space->sums[i * tiles + t][0], tile_rows, sums[0] + f,
                                  block_features);
                    else
                        x.method.multiply_rows(w, n + f, x.at(0, 0), x.gap, x.rows, sums, f);
                write_sums(sums, lesser(tile_rows, x.rows - row), first_row + row, n, features, p,
                           w.N);
            }
        }
    });
}

// The fastest method that is precise enough.
const Method &choose(const Methods &methods, const Operands &p, Precision precision,
                     bool may_round_weights, bool tiled) {
    bool in_pairs = p.is_bfloat16 && precision != Precision::int8_x;
    bool may_round = in_pairs && precision == Precision::rounded_weights;
    for (const Method *method :
         {precision == Precision::int8_x ? methods.int8_codes : nullptr,
          may_round_weights ? methods.rounded : nullptr,
          in_pairs ? methods.bfloat16_codes : nullptr, may_round ? methods.rounded_codes : nullptr,
          methods.float32_codes})
        if (p.is_ordinary && method && (tiled ? !!method->multiply_tiles : !!method->multiply_rows))
            return *method;
    return *methods.decoded;
}

} // namespace

void forward(Context context, const Methods &methods, const Matrix &w, const Operands &p,
             Precision precision) {
    if (precision != Precision::int8_x &&
        dispatch([&](auto set) { return try_forward(set, context, *methods.decoded, w, p); }))
        return;
    bool may_round = methods.rounded && precision != Precision::int8_x &&
                     p.rows > most_exact_rows && suits_bfloat16(context, w, p);
    const Method &for_tiles = choose(methods, p, precision, may_round, true);
    const Method &for_rows = choose(methods, p, precision, may_round, false);
    // No layout has more than a word for each value. The copy of x is 16 MB at most, or one tile.
    int64_t padded = greater<int64_t>(cdiv(w.K, 512), 1) * 512;
    int64_t block = lesser<int64_t>(most_rows, cdiv(1 << 22, padded * tile_rows) * tile_rows);
    bool ends_in_rows =
        for_rows.multiply_rows && &for_tiles != methods.rounded && p.rows % tile_rows <= few_rows;
    int64_t in_tiles = ends_in_rows ? p.rows - p.rows % tile_rows : p.rows;
    int64_t held = in_tiles ? lesser(block, cdiv(in_tiles, tile_rows) * tile_rows) : p.rows;
    float *words = context.scratch<float>(held * padded);
    for (int64_t row = 0; row < p.rows;) {
        bool tiled = row < in_tiles;
        int rows = static_cast<int>(tiled ? lesser(block, in_tiles - row) : p.rows - row);
        Layout x(tiled ? for_tiles : for_rows, rows, tiled, w.K, words);
        lay_out(context, x, p, row, w.K, precision == Precision::int8_x);
        multiply_rows(context, x, w, p, row);
        row += rows;
    }
}

} // namespace quant::cpu
