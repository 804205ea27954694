// Looks NF4's codes up in registers. It takes more instructions than a table in shared memory does,
// but none of the reads that limit that, so the kernels do some of each.
#pragma once

#include "../../formats/nf4.hpp"
#include "quads.cuh"

namespace quant::cuda {

// Sixteen values of a 16-bit type.
class RegisterTable {
  public:
    // Entry i is value(i), rounded to F.
    template <class F, class Value> QUANT_DEVICE static RegisterTable of(Value value) {
        RegisterTable table;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            float values[4] = {value(4 * i), value(4 * i + 1), value(4 * i + 2), value(4 * i + 3)};
            uint2 four = Pack<F, 4>::narrowed(values).bits;
            table.bytes_[0][i] = __byte_perm(four.x, four.y, 0x6420);
            table.bytes_[1][i] = __byte_perm(four.x, four.y, 0x7531);
        }
        return table;
    }

    // The code book times `scale`, to the bit as the decoder gives it in F.
    template <class F> QUANT_DEVICE static RegisterTable scaled(float scale) {
        return of<F>([=](int i) {
            constexpr nf4::CodeBook book{};
            return book.value[i] * scale;
        });
    }

    // A pair of values for each byte of `codes`.
    QUANT_DEVICE void look_up(uint32_t codes, uint32_t (&pairs)[4]) const {
        uint32_t places = codes & 0x77777777, sides = (codes >> 1 & 0x44444444) | 0x32103210;
#pragma unroll
        for (int i = 0; i < 4; i += 2, places >>= 16, sides >>= 16) {
            auto pick = [&](const uint32_t *bytes) {
                return permuted(permuted(bytes[0], bytes[1], places),
                                permuted(bytes[2], bytes[3], places), sides);
            };
            uint32_t low = pick(bytes_[0]), high = pick(bytes_[1]); // a high nibble comes first
            pairs[i] = __byte_perm(low, high, 0x4051);
            pairs[i + 1] = __byte_perm(low, high, 0x6273);
        }
    }

  private:
    uint32_t bytes_[2][4]; // the low ones, and the high
};

} // namespace quant::cuda
