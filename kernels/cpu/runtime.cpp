#include "runtime.hpp"

#if QUANT_X86
#include <cpuid.h>
#endif

namespace quant::cpu {

#if QUANT_X86
static bool choose_avx2() {
    const char *portable = getenv("PYFFIOPS_QUANT_PORTABLE");
    if (portable && *portable && strcmp(portable, "0") != 0) return false;
    unsigned eax, ebx, ecx, edx;
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

const bool use_avx2 = choose_avx2();
#endif

void run_ranges(Context context, int64_t count, int64_t grain, RangeFunction run,
                const void *body) {
    context.parallel_for(count, grain, [=](int64_t begin, int64_t end) {
        StandardArithmetic standard;
        run(body, begin, end);
    });
}

} // namespace quant::cpu
