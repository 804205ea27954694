// Gradient unscaling on the CPU.
#include <algorithm>
#include <atomic>

#include "avx2.hpp"

namespace quant::cpu {
namespace {

#if QUANT_X86
template <class F> QUANT_AVX2 bool unscale_groups(F *x, int64_t count, float factor) {
    using namespace avx2;
    __m256i largest = all32(0);
    for (int64_t i = 0; i + 32 <= count; i += 32) {
        prefetch<32 * sizeof(F)>(x + i);
        Floats values = load(x + i);
        largest = _mm256_max_epi32(largest, max_magnitudes(values));
        for (__m256 &part : values.part) part *= all(factor);
        store(x + i, values);
    }
    return !_mm256_movemask_epi8(_mm256_cmpgt_epi32(largest, all32(infinity_bits - 1)));
}
#endif

// Returns whether every element was finite.
template <class F> bool unscale_span(F *x, int64_t count, float factor) {
    int64_t i = 0;
    bool finite = true;
#if QUANT_X86
    if (use_avx2) finite = unscale_groups(x, count, factor), i = count & ~31;
#endif
    float largest = 0;
    for (; i < count; ++i) {
        largest = max_magnitude(largest, widen(x[i]));
        x[i] = narrow<F>(widen(x[i]) * factor);
    }
    return finite && is_finite(largest);
}

template <class F>
void unscale_(Context context, pfo::List<Array<F>> grads, Array<const float> inv_scale,
              Array<float> found_inf) {
    // The threads share the arrays as if they were joined end to end.
    int64_t count = grads.size(), *starts = context.scratch<int64_t>(count + 1);
    starts[0] = 0;
    for (int64_t t = 0; t < count; ++t) starts[t + 1] = starts[t] + grads[t].size();
    std::atomic<bool> found = false;
    parallel(context, starts[count], task_elements, [&](int64_t begin, int64_t end) {
        int64_t t = std::upper_bound(starts, starts + count, begin) - starts - 1;
        for (; begin < end; begin = starts[++t]) {
            int64_t size = lesser(end, starts[t + 1]) - begin;
            if (!unscale_span(grads[t].data() + (begin - starts[t]), size, inv_scale[0]))
                found = true;
        }
    });
    if (found) found_inf[0] = 1;
}

} // namespace

PFO_KERNELS(unscale_, cpu, QUANT_FLOATS(unscale_));

} // namespace quant::cpu
