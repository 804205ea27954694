// What follows from reducing a row: vLLM's per-token scales, and weight normalisation's gradient.
#pragma once

#include "numbers.hpp"

namespace quant {

// largest / Levels, rounded up where that is subnormal, so that the levels still reach `largest`.
template <int Levels> QUANT_SHARED float covering_scale(float largest) {
    float scale = largest / Levels;
    bool falls_short = scale < 0x1p-126f && scale * Levels < largest;
    return bit_cast<float>(bit_cast<uint32_t>(scale) + falls_short);
}

// The scale of a row, from its largest magnitude.
template <class Q> struct RowScale;

template <> struct RowScale<int8_t> {
    static constexpr float most_scale = 0x1.020406p121f; // 127 times the next float32 overflows
    float scale, factor, boost = 1;

    QUANT_SHARED explicit RowScale(float largest) : scale(largest / 127), factor(127 / largest) {
        if (scale > most_scale && is_finite(scale)) scale = most_scale;
        // That is where the factor overflows. GCC 13 would take an infinite one to mean zero.
        if (largest > 0 && largest <= 127 * tiny_scale) {
            scale = covering_scale<127>(largest), boost = tiny_scale_boost;
            factor = 1 / (scale * boost);
        }
    }
    QUANT_SHARED float apply(float x) const {
        float level = x * boost * factor;
        return level == level ? clamp(rintf(level), -128, 127) : 0;
    }
};

template <> struct RowScale<e4m3> {
    float scale;
    Divisor divisor;

    // vLLM's least scale would round away a row below 2^-24.
    QUANT_SHARED explicit RowScale(float largest)
        : scale(largest > 0 && largest < 0x1p-24f ? covering_scale<448>(largest)
                                                  : greater(1.0f / (448 * 512), largest / 448)),
          divisor(scale) {}
    QUANT_SHARED float apply(float x) const { return divisor.divide(x); }
};

// Whether a step of a float32 calculation kept well clear of overflow and underflow.
QUANT_SHARED bool is_moderate(float x) { return fabsf(x) >= 0x1p-90f && fabsf(x) <= 0x1p100f; }

// One slice of w = g * v / norm, from the sum of v's squares. T is float, or double for a slice
// that float does not suit.
template <class T> struct Normalizer {
    T norm, factor;
    QUANT_SHARED Normalizer(T squares, T g) : norm(sqrt(squares)), factor(g / norm) {}
    QUANT_SHARED bool suits(float squares, float g) const {
        return is_moderate(squares) && (g == 0 || is_moderate(factor));
    }
    QUANT_SHARED float w(T v) const { return static_cast<float>(v * factor); }
};

// Its gradient, from the dot product of d_w and v.
template <class T> struct NormGradient {
    T d_g, factor, along;
    QUANT_SHARED NormGradient(T dot, T g, T norm, bool is_empty)
        : d_g(is_empty ? 0 : dot / norm), factor(g / norm), along(d_g / norm) {}
    QUANT_SHARED bool suits(float dot, float g, float norm) const {
        return is_moderate(dot) && is_moderate(norm) && is_moderate(d_g) && is_moderate(along) &&
               (g == 0 || is_moderate(factor));
    }
    QUANT_SHARED float d_v(T d_w, T v) const {
        return static_cast<float>(factor * (d_w - along * v));
    }
};

} // namespace quant
