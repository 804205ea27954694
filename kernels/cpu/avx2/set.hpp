// AVX2 with FMA and F16C, and how to ask an x86 CPU what it has.
#pragma once

#include <immintrin.h>
// Before 19, clang-cl's immintrin.h declares only what /arch allows. The order matters.
#if defined(_MSC_VER) && defined(__clang__) && __clang_major__ < 19
// clang-format off
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#include <avx512fintrin.h>
#include <avx512bwintrin.h>
#include <avx512dqintrin.h>
#include <avx512vlintrin.h>
#include <avx512vnniintrin.h>
#include <avx512bf16intrin.h>
#include <avx512vlbwintrin.h>
#include <avx512vldqintrin.h>
#include <avx512vlvnniintrin.h>
#include <avx512vlbf16intrin.h>
#include <amxintrin.h>
// clang-format on
#endif
#ifdef _MSC_VER
#include <intrin.h>
#else
#include <cpuid.h>
#endif

#include "../portable/kernels.hpp"

// Only functions with this mark hold AVX2 instructions.
#define QUANT_AVX2 QUANT_TARGET("avx2,fma,f16c")
#define QUANT_AVX2_INLINE QUANT_AVX2 QUANT_INLINE

namespace quant::cpu::avx2 {

struct Registers {
    uint32_t eax, ebx, ecx, edx;
};

inline Registers cpuid(int leaf, int subleaf) {
    Registers r;
#ifdef _MSC_VER
    __cpuidex(reinterpret_cast<int *>(&r), leaf, subleaf);
#else
    __cpuid_count(leaf, subleaf, r.eax, r.ebx, r.ecx, r.edx);
#endif
    return r;
}

// Whether the operating system keeps these kinds of register when it switches threads.
QUANT_TARGET("xsave") inline bool system_saves(uint32_t kinds) {
    return (_xgetbv(0) & kinds) == kinds;
}

struct Avx2 : Portable {
    static constexpr const char *name = "avx2";
    static bool is_supported() {
        constexpr uint32_t fma_xsave_avx_f16c = 0x38001000, avx2 = 1 << 5, registers = 6;
        return (cpuid(1, 0).ecx & fma_xsave_avx_f16c) == fma_xsave_avx_f16c &&
               system_saves(registers) && cpuid(7, 0).ebx & avx2;
    }
    template <class Work> QUANT_AVX2 QUANT_FLATTEN static void run(const Work &work) { work(); }

    struct StandardArithmetic {
        static constexpr unsigned modes = 0xe040; // flush to zero, rounding, subnormals are zero
        unsigned saved = _mm_getcsr();
        StandardArithmetic() {
            if (saved & modes) _mm_setcsr(saved & ~modes);
        }
        ~StandardArithmetic() {
            if (saved & modes) _mm_setcsr(saved);
        }
    };
};

using Set = Avx2;

} // namespace quant::cpu::avx2
