// What follows from reducing a row: vLLM's per-token scales, and weight normalisation's gradient.
#pragma once

#include "numbers.hpp"

namespace quant {

// The scale of a row, from its largest magnitude.
template <class Q> struct RowScale;

template <> struct RowScale<int8_t> {
    float scale, factor;
    QUANT_SHARED explicit RowScale(float largest) : scale(largest / 127), factor(127 / largest) {}
    QUANT_SHARED float apply(float x) const {
        float level = x * factor;
        return level == level ? clamp(rintf(level), -128, 127) : 0;
    }
};

template <> struct RowScale<e4m3> {
    float scale;
    Divisor divisor;
    QUANT_SHARED explicit RowScale(float largest)
        : scale(greater(1.0f / (448 * 512), largest / 448)), divisor(scale) {}
    QUANT_SHARED float apply(float x) const { return divisor.divide(x); }
};

// The gradient of one slice of w = g * v / norm, from the dot product of d_w and v.
struct NormGradient {
    float d_g, factor, along;
    QUANT_SHARED NormGradient(float dot, float g, float norm, bool is_empty)
        : d_g(is_empty ? 0 : dot / norm), factor(g / norm), along(d_g / norm) {}
    QUANT_SHARED float d_v(float d_w, float v) const { return factor * (d_w - along * v); }
};

} // namespace quant
