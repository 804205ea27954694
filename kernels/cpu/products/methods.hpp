// What an instruction set provides for products with quantized weights.
//
// Kernels work on 32-bit words, each of which holds one float32, two bfloat16 or four 8-bit
// operands. They read W in steps of one group of 32 weights for each four lanes of a vector, and
// leave a step in whatever order it unpacks to. x is laid out in that order, once for all of W.
#pragma once

#include "../../formats/fp8.hpp"
#include "../../formats/gguf.hpp"
#include "../../formats/nf4.hpp"

namespace quant::cpu {

// NF4 whose rows are whole groups, and NF4 with rows of any length.
struct Nf4 {
    static constexpr int values = 32, bytes = 16;
};
struct RaggedNf4 {};

// W, which is N by K. `scales` are float8's, or NF4's absmax, which alone has a `shift`.
struct Matrix {
    const uint8_t *bytes;
    const float *scales;
    int shift;
    int64_t N, K, row_bytes;                                    // the last is rounded down
    bool (*has_no_scale_below)(Context, const Matrix &, float); // blocks of zeros apart
};

// The value is how many operands a word holds.
enum Word { float32_word = 1, bfloat16_word = 2, int8_word = 4 };

// A weight is scale * (code - zero), plus an offset in some formats.
struct Coding {
    int top, zero; // codes are from 0 to top
    int parts;     // how many scales a group has
    bool has_offset;
    bool has_super_blocks = false; // of 256 weights, whose scales are read together

    // Whether sums of an 8-bit x correct for `zero` among the integers, or meet offsets as floats.
    constexpr bool has_integer_sums(bool tiled) const {
        return !has_offset && (tiled || !has_super_blocks);
    }
};

constexpr int few_rows = 8; // more than this are faster as a tile

// Many rows of x are taken in tiles, with one row in each lane. They share a panel of unpacked
// weights, which stays in the first-level cache.
constexpr int tile_rows = 16, panel_features = 16, panel_words = 256;

constexpr int panel_width(Word word) { return word == float32_word ? 256 : 512; }

struct alignas(64) Panel {
    float words[panel_features][panel_words + 16];
    // For each group, its scale in each part, or its scale and offset, in the group's four lanes.
    float scales[panel_features][2][64];
};

// This many features share a stretch of x while it is in the second-level cache.
constexpr int most_panels = 4, block_features = most_panels * panel_features;

using TileSums = float[panel_features][tile_rows];

// An 8-bit x also has a scale for each group, and a sum of codes for each part. In a tile these
// follow the group's codes. In a single row they follow the codes of a step, with the scale in the
// group's four lanes and the sum in the first; or those of a super-block, with one lane to a part.
constexpr int64_t row_words(Word word, int64_t values) {
    return word == float32_word ? values : values / 2;
}
constexpr int group_words(Word word, int parts) {
    return 32 / word + (word == int8_word ? 1 + parts : 0);
}

// Tiles lie side by side, in stretches of one panel's width.
constexpr int tile_words(Word word, int parts) {
    return panel_width(word) / 32 * group_words(word, parts) * tile_rows;
}

// Memory to fetch into the cache meanwhile. It need not exist.
struct Addresses {
    uintptr_t begin, end;
};
struct Lookahead {
    Addresses weights, x;
};

// Which half of a step's vectors holds its nth run of 16 weights, and from which lane.
struct RunPlace {
    int half, lane;
};
constexpr RunPlace place_of_run(unsigned n, int parts, int lanes) {
    return parts == 1 ? RunPlace{int(n % 2), int(n / 2 * 4)}
                      : RunPlace{int(n * 4 / lanes), int(n * 4 % lanes)};
}

// One way to compute x * W^T.
struct Method {
    Word word;
    int lanes;
    const uint8_t *order; // which element of a step each operand is
    bool by_codes;
    bool mixes_groups; // whether each four lanes take from all of a step, rather than one group
    Coding coding;
    int sum_factor; // what the integer sums of an 8-bit x are multiplied by

    // Multiplies a few rows of x, `stride` words apart, by the panel_features from n.
    void (*multiply_rows)(const Matrix &, int64_t n, const float *x, int64_t stride, int rows,
                          float (*y)[block_features], int column);
    // Unpacks `count` columns from k, of the features from n.
    void (*unpack)(const Matrix &, int64_t n, int64_t k, int count, int64_t bytes_ahead, Panel &);
    // Adds the panel's products with a stretch of tiles.
    void (*multiply_tiles)(const Panel &, const float *x, int tiles, int count, TileSums *,
                           Lookahead);
    // Whether a tile of 8-bit x keeps each row's words in twos, for an instruction on matrices.
    bool pairs_words = false;
};

// The gradient d_y * W takes W in strips of one panel's width, `strip_depth` words at a time.
constexpr int strip_width = panel_width(float32_word), strip_depth = 64;

// Cache lines to fetch meanwhile.
struct Lines {
    const uintptr_t *begin, *end;
};

struct GradientMethod {
    Word word;
    // Copies a float32 panel into a strip, as its words from `depth` on.
    void (*stack)(const Panel &, int depth, float *strip);
    void (*multiply)(const float *strip, int depth, int width, const float (*d_y)[strip_depth],
                     int rows, float (*sums)[strip_width], Lines next);
};

// `decoded` multiplies by the decoders' float32 values, and serves every call. The others are
// faster, and null where they do not apply. Those named for codes apply the scales to the sums.
// `rounded` rounds the weights to bfloat16, and `rounded_codes` NF4's code book.
struct Methods {
    const Method *decoded, *float32_codes, *bfloat16_codes, *int8_codes, *rounded, *rounded_codes;
    const GradientMethod *decoded_gradient, *rounded_gradient;
};

template <class Format> struct MethodsOf : Methods {};
template <class... Formats> struct MethodsOfEach : MethodsOf<Formats>... {
    template <class Make>
    constexpr MethodsOfEach(Make make) : MethodsOf<Formats>{make(Formats())}... {}
};
using MethodTable =
    MethodsOfEach<Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Mxfp4, Q4_K, Q5_K, Q6_K, Nf4, RaggedNf4, Fp8>;

} // namespace quant::cpu
