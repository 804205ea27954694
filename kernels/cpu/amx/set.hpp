// Intel's matrix registers, which speed up the products with many rows of bfloat16.
#pragma once

#include "../avx512/kernels.hpp"

#if defined(__MINGW32__) && !defined(__clang__)
// GCC 12's tile loads cast their stride to long, which does not assemble where that has 32 bits.
#elif defined(QUANT_MSVC) || __has_include(<amxbf16intrin.h>) || __has_include(<amxintrin.h>)
#define QUANT_AMX QUANT_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,amx-tile,amx-bf16")
#endif

namespace quant::cpu::amx {

struct Amx : avx512::Avx512Bf16 {
    static constexpr const char *name = "amx";
    static bool is_supported() {
        constexpr uint32_t bf16_tile = 1 << 22 | 1 << 24, registers = 0x60000;
        return Avx512Bf16::is_supported() && avx2::system_saves(registers) &&
               (avx2::cpuid(7, 0).edx & bf16_tile) == bf16_tile;
    }
};

#ifdef QUANT_AMX
bool try_forward(Amx, Context, const Method &decoded, const Matrix &, const Operands &);
bool try_backward(Amx, Context, const Method &decoded, const Matrix &, const Operands &);
#endif

} // namespace quant::cpu::amx
