// Affine and fake quantization on the CPU.
#include "../ops/affine.hpp"
#include "avx2.hpp"

namespace quant::cpu {
namespace {

// Consecutive elements, whose scales and zero points are one pair or one for each.
struct Span {
    int64_t begin, size;
    float scale, zero;
    const float *scales;
    const int32_t *zero_points;
};

#if QUANT_X86
using namespace avx2;

template <class Q>
QUANT_AVX2_INLINE __m256 apply(Quantize<Q>, __m256 scale, __m256 zero, __m256 x, __m256) {
    return is_float8<Q> ? x / scale : avx2::clamp(rne(x / scale) + zero, lowest<Q>, highest<Q>);
}

QUANT_AVX2_INLINE __m256 apply(Dequantize, __m256 scale, __m256 zero, __m256 q, __m256) {
    return (q - zero) * scale;
}

template <bool Backward>
QUANT_AVX2_INLINE __m256 apply(FakeQuantize<Backward> rule, __m256 scale, __m256 zero, __m256 x,
                               __m256 gradient) {
    __m256 level = rne(x * (all(1) / scale)) + zero;
    __m256 clamped = avx2::clamp(level, rule.low, rule.high);
    if (Backward) return _mm256_and_ps(gradient, _mm256_cmp_ps(level, clamped, _CMP_EQ_OQ));
    return (clamped - zero) * scale;
}

// Does the span's whole groups of 32, and returns how many elements that was.
template <bool Varying, class Rule, class In, class Out>
QUANT_AVX2 int64_t map_groups(const AffineMap<Rule, In, Out> map, const Span span) {
    __m256 scale = all(span.scale), zero = all(span.zero);
    int64_t done = 0;
    for (; done + 32 <= span.size; done += 32) {
        int64_t at = span.begin + done;
        prefetch<32 * sizeof(In)>(map.in + at);
        prefetch<32 * sizeof(Out)>(map.out + at);
        Floats x = load(map.in + at);
        for (int i = 0; i < 4; ++i) {
            if (Varying) scale = load8(span.scales + done + 8 * i);
            if (Varying && span.zero_points) zero = load8(span.zero_points + done + 8 * i);
            __m256 gradient = Rule::takes_gradient ? load8(map.gradient + at + 8 * i) : zero;
            x.part[i] = apply(map.rule, scale, zero, x.part[i], gradient);
        }
        store(map.out + at, x);
    }
    return done;
}
#endif

template <class Map> void map_span(const void *erased, const Span &span) {
    const Map map = *static_cast<const Map *>(erased);
    int64_t i = 0;
#if QUANT_X86
    if (use_avx2) i = span.scales ? map_groups<true>(map, span) : map_groups<false>(map, span);
#endif
    if (span.scales) {
        for (; i < span.size; ++i) {
            float zero = span.zero_points ? static_cast<float>(span.zero_points[i]) : 0;
            map.element(map.rule.step(span.scales[i], zero), span.begin + i);
        }
    } else {
        auto step = map.rule.step(span.scale, span.zero);
        for (int64_t at = span.begin + i, end = span.begin + span.size; at < end; ++at)
            map.element(step, at);
    }
}

using SpanFunction = void (*)(const void *map, const Span &span);

// Cuts [begin, end) into spans. Runs too short for vectors have their channels written out.
void for_each_span(const Channels &channels, int64_t begin, int64_t end, SpanFunction run,
                   const void *map) {
    constexpr int64_t long_enough = 128, written_out = 512;
    int64_t channel = begin / channels.run % channels.count, offset = begin % channels.run;
    float scales[written_out];
    int32_t zero_points[written_out];
    while (begin < end) {
        Span span = {begin, end - begin, 0, 0, nullptr, nullptr};
        if (channels.run >= long_enough || channels.count == 1) {
            span.size = lesser(span.size, channels.run - offset);
            span.scale = channels.scale(channel), span.zero = channels.zero(channel);
            offset = 0, channel = channel + 1 == channels.count ? 0 : channel + 1;
        } else if (channels.run == 1 && channels.count >= long_enough) {
            span.size = lesser(span.size, channels.count - channel);
            span.scales = channels.scales + channel;
            if (channels.zero_points) span.zero_points = channels.zero_points + channel;
            channel = 0;
        } else {
            span.size = lesser(span.size, written_out);
            span.scales = scales, span.zero_points = zero_points;
            for (int64_t filled = 0; filled < span.size;) {
                int64_t count = lesser(span.size - filled, channels.run - offset);
                float scale = channels.scales[channel];
                int32_t zero = channels.zero_points ? channels.zero_points[channel] : 0;
                for (int64_t i = filled; i < filled + count; ++i)
                    scales[i] = scale, zero_points[i] = zero;
                filled += count, offset += count;
                if (offset == channels.run)
                    offset = 0, channel = channel + 1 == channels.count ? 0 : channel + 1;
            }
        }
        run(map, span);
        begin += span.size;
    }
}

void run_spans(Context context, int64_t size, const Channels &channels, SpanFunction run,
               const void *map) {
    parallel(context, size, task_elements,
             [&](int64_t begin, int64_t end) { for_each_span(channels, begin, end, run, map); });
}

struct Cpu {
    template <class Map>
    static void run(Context context, const Map &map, const Channels &channels) {
        run_spans(context, map.size, channels, map_span<Map>, &map);
    }
};

} // namespace

QUANT_AFFINE_KERNELS(cpu, Cpu);

} // namespace quant::cpu
