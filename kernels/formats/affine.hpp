// Affine quantization as ONNX defines it, and fake quantization as torch does.
//
// An affine rule maps one element: step() prepares a scale and a zero point, and apply() uses them.
#pragma once

#include "numbers.hpp"

namespace quant {

template <class Q> struct Quantize {
    static constexpr bool takes_gradient = false;
    struct Step {
        Divisor scale;
        float zero;
    };
    QUANT_SHARED Step step(float scale, float zero) const { return {Divisor(scale), zero}; }
    QUANT_SHARED float apply(const Step &step, float x, float) const {
        float ratio = step.scale.divide(x);
        if constexpr (is_float8<Q>)
            return ratio;
        else
            return clamp(rintf(ratio) + step.zero, lowest<Q>, highest<Q>);
    }
};

struct Dequantize {
    static constexpr bool takes_gradient = false;
    struct Step {
        float scale, zero;
    };
    QUANT_SHARED Step step(float scale, float zero) const { return {scale, zero}; }
    QUANT_SHARED float apply(const Step &step, float q, float) const {
        return (q - step.zero) * step.scale;
    }
};

template <bool Backward> struct FakeQuantize {
    static constexpr bool takes_gradient = Backward;
    struct Step {
        float scale, boost, reciprocal, zero;
    };
    float low, high;
    QUANT_SHARED Step step(float scale, float zero) const {
        float boost = fabsf(scale) > tiny_scale ? 1 : tiny_scale_boost;
        return {scale, boost, 1 / (scale * boost), zero};
    }
    QUANT_SHARED float apply(const Step &step, float x, float gradient) const {
        float level = rintf(x * step.boost * step.reciprocal) + step.zero;
        if (Backward) return level >= low && level <= high ? gradient : 0;
        return (clamp(level, low, high) - step.zero) * step.scale;
    }
};

// The scales and zero points of a flattened array: element i is in channel i / run % count.
struct Channels {
    const float *scales;        // null if one scalar serves the whole array
    const int32_t *zero_points; // null if they are all `scalar_zero`
    float scalar_scale, scalar_zero;
    int64_t count, run;

    QUANT_SHARED float scale(int64_t channel) const {
        return scales ? scales[channel] : scalar_scale;
    }
    QUANT_SHARED float zero(int64_t channel) const {
        return zero_points ? static_cast<float>(zero_points[channel]) : scalar_zero;
    }
};

// One pass of a rule over an array.
template <class Rule, class In, class Out> struct AffineMap {
    Rule rule;
    const In *in, *gradient;
    Out *out;
    int64_t size;

    QUANT_SHARED void element(const typename Rule::Step &step, int64_t i) const {
        out[i] = narrow<Out>(rule.apply(step, widen(in[i]), //
                                        Rule::takes_gradient ? widen(gradient[i]) : 0));
    }
};

} // namespace quant
