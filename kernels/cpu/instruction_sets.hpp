// The dispatch table. An instruction set is a class that derives from the one it improves on, and
// overloads those functions of portable/kernels.hpp that it does faster.
#pragma once

#include "portable/kernels.hpp"

#if defined(__x86_64__) || defined(_M_X64)
#include "amx/set.hpp"
#define QUANT_INSTRUCTION_SETS amx::Amx, avx512::Avx512Bf16, avx512::Avx512, avx2::Avx2, Portable
#elif defined(__aarch64__) || defined(_M_ARM64)
#include "i8mm/set.hpp"
#define QUANT_INSTRUCTION_SETS i8mm::I8mm, dotprod::Dotprod, neon::Neon, Portable
#else
#define QUANT_INSTRUCTION_SETS Portable
#endif
