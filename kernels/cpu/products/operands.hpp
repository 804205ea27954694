// x and y with their dtype erased, so that the products are compiled once for all of them.
#pragma once

#include "../spans.hpp"

namespace quant::cpu {

struct Operands {
    const void *in, *bias;
    void *out;
    int64_t rows;
    void (*read)(const void *array, int64_t at, int64_t count, float *to);
    void (*write)(const float *from, int64_t count, void *array, int64_t at);
    int item_size;
    bool is_bfloat16;
    // Whether `in` is safe from overflow and underflow before the scales are applied.
    bool is_ordinary;
    float least; // size in `in`, zeros apart

    void prefetch(const void *array, int64_t at, int64_t count) const {
        for (int64_t byte = at * item_size; byte < (at + count) * item_size; byte += 64)
            prefetch_ahead(array, byte);
    }
};

// With more rows than this, weights may be rounded to bfloat16 as a dense product's would be.
constexpr int most_exact_rows = 64;

// Whether whole weights may go to the bfloat16 instructions, which flush subnormal operands and
// sums. It may have to read every scale, so ask last.
inline bool suits_bfloat16(Context context, const Matrix &w, const Operands &p) {
    constexpr float least_safe = 0x1p-106f;
    return p.is_bfloat16 && p.is_ordinary &&
           w.has_no_scale_below(context, w, least_safe / lesser(p.least, 1.0f));
}

// Two bfloat16 values, which were widened, as one word.
inline float pair_of(float low, float high) {
    return bit_cast<float>(bit_cast<uint32_t>(low) >> 16 | bit_cast<uint32_t>(high));
}

// What a caller gives up for speed.
enum class Precision { full, int8_x, rounded_weights };

void forward(Context, const Methods &, const Matrix &, const Operands &, Precision);
void backward(Context, const Methods &, const Matrix &, const Operands &);

} // namespace quant::cpu
