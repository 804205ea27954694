// The kernels that every instruction set with vectors shares. Each takes whole groups of 32
// elements, and leaves the rest to Portable. Include it after what operations.hpp lists.
#pragma once

#include "gguf.hpp"
#include "nf4.hpp"

namespace quant::cpu::QUANT_SIMD_NAMESPACE {

template <class In, class Out> QUANT_SIMD void convert(Set, const In *in, int64_t count, Out *out) {
    for (; count >= 32; count -= 32, in += 32, out += 32) store(out, load(in));
    convert(Portable(), in, count, out);
}

template <class F> QUANT_SIMD float largest_magnitude(Set, const F *x, int64_t count) {
    float of_rest = largest_magnitude(Portable(), x + (count & ~31), count & 31);
    return max_magnitude(largest_in_groups(x, count), of_rest);
}

QUANT_SIMD_INLINE Eight int8_levels(Eight x, float factor) {
    Eight level = x * all(factor);
    return clamp(unless_nan(level), -128, 127); // store() rounds
}

QUANT_SIMD_INLINE Eight apply(const RowScale<int8_t> &row, Eight x) {
    return int8_levels(x, row.factor);
}

QUANT_SIMD_INLINE Eight apply(const RowScale<e4m3> &row, Eight x) { return x / all(row.scale); }

template <class Q, class F>
QUANT_SIMD void scale_span(Set, const RowScale<Q> row, const F *x, int64_t count, Q *q) {
    if constexpr (std::is_same_v<Q, int8_t>)
        if (row.boost != 1) return scale_span(Portable(), row, x, count, q);
    for (const F *end = x + (count & ~31); x < end; x += 32, q += 32) {
        // Memory would idle in this pass, so it fetches the next row.
        prefetch<32 * sizeof(F)>(x + count);
        prefetch<32>(q);
        Floats values = load(x);
        for (Eight &part : values.part) part = apply(row, part);
        store(q, values);
    }
    scale_span(Portable(), row, x, count & 31, q);
}

template <class F> QUANT_SIMD bool unscale_span(Set, F *x, int64_t count, float factor) {
    Words largest = all32(0);
    for (; count >= 32; count -= 32, x += 32) {
        prefetch<32 * sizeof(F)>(x);
        Floats values = load(x);
        largest = max32(largest, max_magnitudes(values));
        for (Eight &part : values.part) part *= all(factor);
        store(x, values);
    }
    return unscale_span(Portable(), x, count, factor) && all_finite(floats_of(largest));
}

template <class Q>
QUANT_SIMD_INLINE Eight apply(Quantize<Q>, Eight scale, Eight zero, Eight x, Eight) {
    return is_float8<Q> ? x / scale : clamp(rne(x / scale) + zero, lowest<Q>, highest<Q>);
}

QUANT_SIMD_INLINE Eight apply(Dequantize, Eight scale, Eight zero, Eight q, Eight) {
    return (q - zero) * scale;
}

template <bool Backward>
QUANT_SIMD_INLINE Eight apply(FakeQuantize<Backward> rule, Eight scale, Eight zero, Eight x,
                              Eight gradient) {
    Words is_normal = is_above(floats_of(magnitude_bits(scale)), all(tiny_scale));
    Eight boost = floats_of(select(is_normal, bits_of(all(1)), bits_of(all(tiny_scale_boost))));
    Eight level = rne(x * boost * (all(1) / (scale * boost))) + zero;
    Eight clamped = clamp(level, rule.low, rule.high);
    if (Backward) return if_equal(level, clamped, gradient);
    return (clamped - zero) * scale;
}

template <bool Varying, class Rule, class In, class Out>
QUANT_SIMD void map_groups(const AffineMap<Rule, In, Out> map, const Span span) {
    Eight scale = all(span.scale), zero = all(span.zero);
    int64_t done = 0;
    for (; done + 32 <= span.size; done += 32) {
        int64_t at = span.begin + done;
        prefetch<32 * sizeof(In)>(map.in + at);
        prefetch<32 * sizeof(Out)>(map.out + at);
        Floats x = load(map.in + at);
        for (int i = 0; i < 4; ++i) {
            if (Varying) scale = load8(span.scales + done + 8 * i);
            if (Varying && span.zero_points) zero = load8(span.zero_points + done + 8 * i);
            Eight gradient = Rule::takes_gradient ? load8(map.gradient + at + 8 * i) : zero;
            x.part[i] = apply(map.rule, scale, zero, x.part[i], gradient);
        }
        store(map.out + at, x);
    }
    map_span(Portable(), map, span, done);
}

template <class Map> void map_span(Set, const Map &map, const Span &span) {
    span.scales ? map_groups<true>(map, span) : map_groups<false>(map, span);
}

// `groups` is a multiple of eight, and x is ordinary.
QUANT_SIMD inline void quantize_groups(Set, const float *x, int groups, int8_t *codes,
                                       float *scales, int32_t *sums) {
    for (int first = 0; first < groups; first += batch) {
        Eight largest = largest_magnitudes(x + 32 * first);
        float factors[batch];
        store8(scales + first, largest / all(127));
        store8(factors, all(127) / largest);
        for (int g = first; g < first + batch; ++g) {
            Floats values = load(x + 32 * g);
            for (Eight &part : values.part) part = int8_levels(part, factors[g - first]);
            store(codes + 32 * g, values);
            sum_halves(load_bytes(codes + 32 * g), sums + 2 * g);
        }
    }
}

} // namespace quant::cpu::QUANT_SIMD_NAMESPACE
