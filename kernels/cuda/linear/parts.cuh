// float32 as three bfloat16 that add up to it, which is how it reaches the tensor cores.
#pragma once

#include "../packs.cuh"

namespace quant::cuda {

// What the tensor cores take for F, and how many of them.
template <class F> using Operand = std::conditional_t<std::is_same_v<F, float>, bfloat16, F>;
template <class F> constexpr int part_count = std::is_same_v<F, float> ? 3 : 1;

// Each part is this much too large, relative to the one before. Otherwise the low bits of a value
// below 2^-110 would fall under bfloat16's range.
constexpr float part_gain = 64;

// A pair of operands for each part of two values, the largest first. A 16-bit F is just rounded.
template <class F> QUANT_DEVICE void split(const float *values, uint32_t (&pairs)[part_count<F>]) {
    using Pair = Pack<Operand<F>, 2>;
    if constexpr (part_count<F> == 1) {
        pairs[0] = Pair::narrowed(values).bits;
    } else {
        // The first is truncated, since rounding could overflow.
        pairs[0] = __byte_perm(__float_as_uint(values[0]), __float_as_uint(values[1]), 0x7632);
        float rest[2] = {values[0], values[1]}, taken[2];
#pragma unroll
        for (int part = 1; part < 3; ++part) {
            Pair{pairs[part - 1]}.widen_to(taken);
            for (int i = 0; i < 2; ++i) rest[i] = (rest[i] - taken[i]) * part_gain;
            pairs[part] = Pair::narrowed(rest).bits;
        }
    }
}

} // namespace quant::cuda
