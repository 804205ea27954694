// How CPU kernels choose an instruction set and share work between threads.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "../formats/numbers.hpp"

#ifdef __x86_64__
#define QUANT_X86 1
// Only functions with this mark hold AVX2 instructions, and they run only if `use_avx2`.
#define QUANT_AVX2 __attribute__((target("avx2,fma,f16c")))
#else
#define QUANT_X86 0
#include <fenv.h>
#endif

namespace quant::cpu {

#if QUANT_X86
// Decided when the library loads.
extern const bool use_avx2;

// Rounds to nearest and keeps subnormals while it lives. XLA's threads, for one, flush them.
class StandardArithmetic {
  public:
    StandardArithmetic() {
        if (saved_ & modes) __builtin_ia32_ldmxcsr(saved_ & ~modes);
    }
    ~StandardArithmetic() {
        if (saved_ & modes) __builtin_ia32_ldmxcsr(saved_);
    }

  private:
    static constexpr unsigned modes = 0xe040; // flush to zero, rounding, subnormals are zero
    unsigned saved_ = __builtin_ia32_stmxcsr();
};

template <class Work> QUANT_AVX2 __attribute__((flatten)) void compiled_for_avx2(const Work &work) {
    work();
}
#else
class StandardArithmetic {
  public:
    StandardArithmetic() { fegetenv(&saved_), fesetenv(FE_DFL_ENV); }
    ~StandardArithmetic() { fesetenv(&saved_); }

  private:
    fenv_t saved_;
};
#endif

// Runs plain loops, which the compiler vectorises once for each instruction set.
template <class Work> void vectorised(const Work &work) {
#if QUANT_X86
    if (use_avx2) return compiled_for_avx2(work);
#endif
    work();
}

constexpr size_t page_bytes = 4096;

// Hardware prefetchers stop at the end of each page. The address asked for need not exist.
QUANT_SHARED void prefetch_ahead(const void *at, size_t bytes = page_bytes) {
    __builtin_prefetch(reinterpret_cast<const void *>(reinterpret_cast<uintptr_t>(at) + bytes));
}

// About as many elements as repay handing them to another thread.
constexpr int64_t task_elements = 1 << 16;

inline int64_t grain_for(int64_t elements_each) {
    return cdiv(task_elements, greater<int64_t>(elements_each, 1));
}

using RangeFunction = void (*)(const void *body, int64_t begin, int64_t end);
void run_ranges(Context context, int64_t count, int64_t grain, RangeFunction run, const void *body);

// Calls body(begin, end) over [0, count) on the host's threads, with standard arithmetic.
template <class Body>
void parallel(Context context, int64_t count, int64_t grain, const Body &body) {
    auto run = [](const void *erased, int64_t begin, int64_t end) {
        (*static_cast<const Body *>(erased))(begin, end);
    };
    run_ranges(context, count, grain, run, &body);
}

} // namespace quant::cpu
