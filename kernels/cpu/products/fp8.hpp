// Reads float8 weights in their own order, from rows of any length.
#pragma once

#include "segments.hpp"

namespace quant::cpu {
namespace {

template <class> struct Fp8Segment {
    static constexpr Coding coding = {255, 0, 1, false};
    static constexpr int capacity = 4096, span_steps = 1;
    static constexpr bool mixes_groups = true;
    static constexpr int element(int vector, int lane) { return vector * lanes + lane; }

    struct Span {
        const uint8_t *codes;
        Vector scale;
        bool is_scale_raised; // by the 256 that fp8_values() leaves out, unless that overflows

        template <bool Scaled>
        QUANT_VECTOR_INLINE void read(int, int half, Half<float32_word> &out) const {
            fp8_values(codes + half * step_values / 2, out);
            if (!is_scale_raised)
                for (Vector &value : out) value = multiply(value, broadcast(256));
            if constexpr (Scaled)
                for (Vector &value : out) value = multiply(value, scale);
        }
        QUANT_VECTOR_INLINE Vector scale_of(int, int) const { return scale; }
        QUANT_VECTOR_INLINE Vector offset_of(int) const { return broadcast(0); }
    };

    using Buffer = uint8_t[step_values];
    Span span;
    const uint8_t *whole_end, *last_step;
    int64_t bytes_ahead;

    QUANT_VECTOR_INLINE Fp8Segment(const Matrix &w, int64_t n, int64_t k, unsigned count,
                                   int64_t bytes_ahead, Buffer &buffer)
        : last_step(buffer), bytes_ahead(bytes_ahead) {
        float scale = w.scales[n];
        bool can_raise = fabsf(scale) < 0x1p120f;
        span = {w.bytes + n * w.K + k, broadcast(can_raise ? 256 * scale : scale), can_raise};
        whole_end = span.codes + count / step_values * step_values;
        if (count % step_values) copy_padded(whole_end, count % step_values, buffer, step_values);
    }

    QUANT_VECTOR_INLINE Span next() {
        for (int line = 0; line < step_values; line += 64)
            prefetch_into_outer(span.codes, line + bytes_ahead);
        Span taken = span;
        if (taken.codes == whole_end) taken.codes = last_step;
        span.codes += step_values;
        return taken;
    }
};

} // namespace
} // namespace quant::cpu
