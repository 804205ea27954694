// A matrix of float8_e4m3fn with a scale for each row, as quantize_rows gives it.
#pragma once

#include "numbers.hpp"

namespace quant {

// Its codes, described as a GGUF format is. The scales lie elsewhere.
struct Fp8 {
    static constexpr int values = 32, bytes = 32;
};

struct Fp8Weights {
    const e4m3 *codes;
    const float *scales;
};

} // namespace quant
