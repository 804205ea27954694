// Dotprod's products, with SMMLA in the tiles of an 8-bit x. It does the work of two SDOTs.
#include "../runtime.hpp"

#ifdef QUANT_NEON
#include "../neon/operations.hpp"
#include "../products/codes.hpp"

namespace quant::cpu {
namespace {

// The first or the second 64 bits of a, and then of b.
OPERATION Vector halves_of(Vector a, Vector b, bool second) {
    uint64x2_t left = vreinterpretq_u64_f32(a), right = vreinterpretq_u64_f32(b);
    return vreinterpretq_f32_u64(second ? vzip2q_u64(left, right) : vzip1q_u64(left, right));
}

// What two rows have at `at`, for each of two features.
OPERATION Vector of_rows(const float *at) {
    double two;
    memcpy(&two, at, sizeof two);
    return vreinterpretq_f32_f64(vdupq_n_f64(two));
}

// As ByCodes, and with the same bits. Each vector of sums is a square of two features by two rows.
template <int Top, int Parts, bool HasOffset> struct BySquares {
    static constexpr int C = 2, V = 4; // squares, along the features and the rows
    static constexpr int runs = 4 / Parts, gap = tile_words(int8_word, Parts); // of 8 codes

    // `x` is the group's place in the tile, and the squares begin at feature f and at `row`.
    OPERATION static void add_part(const Panel &panel, int f, const float *x, int row, size_t group,
                                   int part, Block<C, V> &totals) {
        Vector scales[C], offsets[C];
        int8x16_t codes[C][runs];
        QUANT_UNROLL_ALL for (int c = 0; c < C; ++c, f += 2) {
            QUANT_UNROLL_ALL for (int i = 0; i < runs; ++i) {
                const float *words = panel.words[f] + 8 * group + 4 * (part + i / 2);
                codes[c][i] =
                    signed_codes<Top>(halves_of(load(words), load(words + panel_stride), i % 2));
            }
            auto of_features = [&](int kind) {
                return vcombine_f32(vld1_f32(panel.scales[f][kind] + 4 * group),
                                    vld1_f32(panel.scales[f + 1][kind] + 4 * group));
            };
            scales[c] = of_features(part), offsets[c] = of_features(HasOffset);
        }
        const float *about = x + 8 * tile_rows + row;
        x += 2 * (part * runs * tile_rows + row);
        QUANT_UNROLL_ALL for (int v = 0; v < V; ++v, x += 4, about += 2) {
            Vector x_sums = of_rows(about + (1 + part) * tile_rows), x_scales = of_rows(about);
            QUANT_UNROLL_ALL for (int c = 0; c < C; ++c) {
                int32x4_t dots = words_in(HasOffset ? broadcast(0) : x_sums);
                QUANT_UNROLL_ALL for (int i = 0; i < runs; ++i) {
                    Vector rows = load(x + 2 * i * tile_rows);
                    QUANT_EXTENSION(vmmlaq_s32, 0x4e80a400, dots, codes[c][i], signed_bytes(rows));
                }
                Vector sum = vcvtq_f32_s32(dots);
                if (HasOffset) sum = multiply_add(offsets[c], x_sums, multiply(sum, scales[c]));
                Vector scale = HasOffset ? x_scales : multiply(scales[c], x_scales);
                totals.sums[c][v] = multiply_add(sum, scale, totals.sums[c][v]);
            }
        }
    }

    template <int>
    OPERATION static void run(const Panel &panel, const float *x, int count, TileSums *sums,
                              Lookahead &next) {
        for (int f = 0; f < panel_features; f += 2 * C)
            for (int row = 0; row < tile_rows; row += 2 * V) {
                Block<C, V> totals;
                for (size_t group = 0; group < count / 32u; ++group) {
                    fetch_some(next);
                    QUANT_ROLLED for (int part = 0; part < Parts; ++part)
                        add_part(panel, f, x + group * group_words(int8_word, Parts) * tile_rows,
                                 row, group, part, totals);
                }
                QUANT_UNROLL_ALL for (int i = 0; i < C * V; ++i) {
                    int feature = i / (V / 2), v = i % (V / 2) * 2;
                    const Vector *squares = totals.sums[feature / 2] + v;
                    float *at = (*sums)[f + feature] + row + 2 * v;
                    store(at, add(load(at), halves_of(squares[0], squares[1], feature % 2)));
                }
            }
    }
};

template <class Format> const Method *with_squares(const Method &by_dots) {
    static const Method method = [&] {
        constexpr Coding c = coding_of(Format());
        Method made = by_dots;
        made.multiply_tiles = multiply_tiles<BySquares<byte_bias(c.top), c.parts, c.has_offset>>;
        made.pairs_words = true;
        return made;
    }();
    return &method;
}

} // namespace

const MethodTable *i8mm::products(I8mm) {
    static const MethodTable table([](auto format) {
        using Format = decltype(format);
        Methods methods = static_cast<const MethodsOf<Format> &>(*products(dotprod::Dotprod()));
        if constexpr (takes_int8<Format>)
            methods.int8_codes = with_squares<Format>(*methods.int8_codes);
        return methods;
    });
    return &table;
}

} // namespace quant::cpu
#endif
