/* Elementwise kernels in C. Include <pyffiops.h>.
 *
 * The host broadcasts, follows strides and shares the work between threads. A plugin holds only a
 * loop over dense elements, compiled once for each instruction set.
 */
#ifndef PYFFIOPS_ELEMENTWISE_H
#define PYFFIOPS_ELEMENTWISE_H

#include "binary.h"
#include "c_types.h"
#include "call.h"
#include "launch.h"

/* Registers a function of scalars as the CPU kernel of an op with one output:
 *
 *     static float mix(float a, float b, float t) { return a + t * (b - a); }
 *     PFO_ELEMENTWISE_KERNEL(mix, "T=float32", mix, float, float, float, float);
 *
 * The types are the result's, and then each parameter's, exactly as the function declares them. An
 * attribute is an int64_t, a bool, a double or a float. */
#define PFO_ELEMENTWISE_KERNEL(op, binding, function, Result, ...)                                 \
    PFO_REQUIRE_TYPES_(function, Result (*)(__VA_ARGS__));                                         \
    PFO_SCALAR_KERNEL_(PFO_UNIQUE_, #op, binding, function, Result, __VA_ARGS__)

/* Registers a PfoDenseLoop, which may have several outputs, update Mut arrays, or fail. After it
 * come PFO_IN, PFO_INOUT or PFO_OUT of each slot's type, which pyffiops.register compares with the
 * signature. A float of 16 bits or fewer may be an unsigned integer or a struct, a complex number a
 * struct, and any element a char[N]. */
#define PFO_ELEMENTWISE_LOOP(op, binding, loop, ...)                                               \
    PFO_LOOP_KERNEL_(PFO_UNIQUE_, #op, binding, loop, __VA_ARGS__)

#define PFO_IN(Type) PFO_OPERAND_(Type, PFO_OPERAND_READ)
#define PFO_OUT(Type) PFO_OPERAND_(Type, PFO_OPERAND_WRITTEN)
#define PFO_INOUT(Type) PFO_OPERAND_(Type, PFO_OPERAND_READ | PFO_OPERAND_WRITTEN)

/* Stands for an object, a str or bytes, which the loop reads with pfo_data(call, slot). */
#define PFO_IN_CALL (uint8_t)(PFO_OPERAND_READ)

/* Names that end in an underscore are private. */

/* The byte that describes an operand to the host. Without the cast, the element's type is above it.
 */
#define PFO_OPERAND_(Type, flags)                                                                  \
    (uint8_t)((sizeof(Type) < 64 ? sizeof(Type) : 63) | (flags) | (size_t)PFO_C_TYPE_(Type) << 8)
#define PFO_DROP_CAST_(Type)
#define PFO_OPERAND_TEXT_(slot, operand)                                                           \
    (char)('0' + ((operand) >> 6)), (char)('0' + ((operand) & 63)),                                \
        (char)('0' + ((PFO_DROP_CAST_ operand) >> 8))

/* No iteration of the next loop touches another's memory. */
#if defined(__clang__) && !defined(__NVCC__)
#define PFO_INDEPENDENT_ _Pragma("clang loop vectorize(assume_safety)")
#elif defined(__GNUC__) && !defined(__clang__) && !defined(__CUDA_ARCH__)
#define PFO_INDEPENDENT_ _Pragma("GCC ivdep")
#elif defined(_MSC_VER) && !defined(__NVCC__)
#define PFO_INDEPENDENT_ __pragma(loop(ivdep))
#else
#define PFO_INDEPENDENT_
#endif

/* Around a loop: clang warns of one with that pragma that it cannot vectorise, which is no fault.
 */
#if defined(__clang__) && !defined(__NVCC__)
#define PFO_QUIET_                                                                                 \
    _Pragma("clang diagnostic push") _Pragma("clang diagnostic ignored \"-Wpass-failed\"")
#define PFO_END_QUIET_ _Pragma("clang diagnostic pop")
#else
#define PFO_QUIET_
#define PFO_END_QUIET_
#endif

#ifdef __GNUC__
#define PFO_FLAT_ __attribute__((flatten))
#else
#define PFO_FLAT_
#endif

/* AVX-512 is there for its masks. Its 512-bit vectors stream memory a tenth slower on a Zen 4. */
#ifdef __clang__
#define PFO_HALF_WIDTH_ ",tune=skylake-avx512"
#else
#define PFO_HALF_WIDTH_ ",prefer-vector-width=256"
#endif

/* MinGW's gcc spills AVX registers to a stack that it does not align for them, and crashes. Define
 * PFO_UNALIGNED_MOVES along with -Wa,-muse-unaligned-vector-move, as pyffiops' builder does. */
#if defined(__MINGW64__) && !defined(__clang__) && !defined(PFO_UNALIGNED_MOVES) &&                \
    !defined(PFO_NO_DISPATCH)
#define PFO_NO_DISPATCH
#endif

/* X(name, attributes, whether this CPU has it, ...) for each instruction set, the fastest first. */
#if defined(__x86_64__) && defined(__GNUC__) && !defined(__CUDA_ARCH__) &&                         \
    !defined(__HIP_DEVICE_COMPILE__) && !defined(PFO_NO_DISPATCH)
#define PFO_INSTRUCTION_SETS_(X, ...)                                                              \
    X(avx512, __attribute__((target("avx512f,avx512vl,avx512bw,avx512dq,fma" PFO_HALF_WIDTH_))),   \
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&                  \
          __builtin_cpu_supports("avx512dq"),                                                      \
      __VA_ARGS__)                                                                                 \
    X(avx2, __attribute__((target("avx2,fma"))),                                                   \
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"), __VA_ARGS__)                \
    X(baseline, , 1, __VA_ARGS__)
#else
#define PFO_INSTRUCTION_SETS_(X, ...) X(baseline, , 1, __VA_ARGS__)
#endif

/* Defines the PfoDenseLoop PFO_JOIN_(id, _fastest), which runs `loop` as compiled for this CPU. */
#define PFO_VECTORISED_(id, loop)                                                                  \
    PFO_INSTRUCTION_SETS_(PFO_COPY_OF_LOOP_, id, loop)                                             \
    static int PFO_JOIN_(id, _fastest)(const PfoCall *pfo_call_, int64_t pfo_count_,               \
                                       void *const *pfo_data_) {                                   \
        PfoDenseLoop pfo_loop_ = PFO_INSTRUCTION_SETS_(PFO_IF_SUPPORTED_, id) NULL;                \
        return PFO_GUARDED_(pfo_call_, pfo_loop_(pfo_call_, pfo_count_, pfo_data_));               \
    }
#define PFO_COPY_OF_LOOP_(name, attributes, is_supported, id, loop)                                \
    PFO_QUIET_ attributes PFO_FLAT_ static int PFO_JOIN_(id, _##name)(                             \
        const PfoCall *pfo_call_, int64_t pfo_count_, void *const *pfo_data_) {                    \
        return loop(pfo_call_, pfo_count_, pfo_data_);                                             \
    }                                                                                              \
    PFO_END_QUIET_
#define PFO_IF_SUPPORTED_(name, attributes, is_supported, id)                                      \
    (is_supported) ? PFO_JOIN_(id, _##name):

PFO_INLINE_ int pfo_for_each_run_(const PfoCall *call, const uint8_t *operands, PfoDenseLoop loop,
                                  PfoDenseLoop repeating) {
    if (!PFO_NEED_(call, for_each_run)) return PFO_RUNTIME_ERROR;
    return call->host->for_each_run(call, operands, loop, repeating);
}

#define PFO_LOOP_KERNEL_(id, op, binding, loop, ...)                                               \
    PFO_VECTORISED_(id, loop)                                                                      \
    static int PFO_JOIN_(id, _kernel)(const PfoCall *pfo_call_) {                                  \
        static const uint8_t pfo_operands_[] = {__VA_ARGS__, 0};                                   \
        return pfo_for_each_run_(pfo_call_, pfo_operands_, PFO_JOIN_(id, _fastest), NULL);         \
    }                                                                                              \
    PFO_LOOP_RECORD_(id, op "\0cpu\0" binding "\0elementwise", __VA_ARGS__);                       \
    PFO_ENTRY_(id, 2, pfo_run_cpu_, PFO_JOIN_(id, _kernel))

#define PFO_LOOP_RECORD_(id, strings, ...)                                                         \
    PFO_IN_RECORDS_ static const struct PFO_JOIN_(id, _type) {                                     \
        PfoRecord header;                                                                          \
        char text[sizeof(strings)], types[3 * PFO_COUNT_(__VA_ARGS__) + 1];                        \
    } id = {{PFO_RECORD_MAGIC,                                                                     \
             sizeof(PfoRecord) + sizeof(strings) + 3 * PFO_COUNT_(__VA_ARGS__) + 1, 2,             \
             PFO_RECORD_KERNEL},                                                                   \
            strings,                                                                               \
            {PFO_MAP_(PFO_OPERAND_TEXT_, __VA_ARGS__), 0}}

#define PFO_SCALAR_KERNEL_(id, op, binding, function, Result, ...)                                 \
    PFO_QUIET_ static inline int PFO_JOIN_(id, _loop)(                                             \
        const PfoCall *pfo_call_, int64_t pfo_count_, void *const *pfo_data_) {                    \
        void *pfo_at_[PFO_COUNT_(__VA_ARGS__) + 1];                                                \
        for (int pfo_i_ = 0; pfo_i_ <= PFO_COUNT_(__VA_ARGS__); pfo_i_++)                          \
            pfo_at_[pfo_i_] = pfo_data_[pfo_i_];                                                   \
        PFO_INDEPENDENT_                                                                           \
        for (int64_t pfo_i_ = 0; pfo_i_ < pfo_count_; pfo_i_++)                                    \
            ((Result *)pfo_at_[PFO_COUNT_(__VA_ARGS__)])[pfo_i_] =                                 \
                function(PFO_MAP_(PFO_ELEMENT_, __VA_ARGS__));                                     \
        (void)pfo_call_;                                                                           \
        return PFO_OK;                                                                             \
    }                                                                                              \
    PFO_END_QUIET_ PFO_LOOP_KERNEL_(id, op, binding, PFO_JOIN_(id, _loop),                         \
                                    PFO_MAP_(PFO_INPUT_, __VA_ARGS__), PFO_OUT(Result))
#define PFO_ELEMENT_(slot, Type) ((const Type *)pfo_at_[slot])[pfo_i_]
#define PFO_INPUT_(slot, Type) PFO_IN(Type)

/* PFO_MAP_(f, a, b) is f(0, a), f(1, b). */
#define PFO_COUNT_(...)                                                                            \
    PFO_EXPAND_(PFO_17TH_(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, ~))
#define PFO_17TH_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, wanted, ...) wanted
#define PFO_MAP_(f, ...)                                                                           \
    PFO_EXPAND_(PFO_JOIN_(PFO_JOIN_(PFO_MAP, PFO_COUNT_(__VA_ARGS__)), _)(f, 0, __VA_ARGS__))
#define PFO_MAP1_(f, n, a) f(n, a)
#define PFO_MAP2_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP1_(f, n + 1, __VA_ARGS__))
#define PFO_MAP3_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP2_(f, n + 1, __VA_ARGS__))
#define PFO_MAP4_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP3_(f, n + 1, __VA_ARGS__))
#define PFO_MAP5_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP4_(f, n + 1, __VA_ARGS__))
#define PFO_MAP6_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP5_(f, n + 1, __VA_ARGS__))
#define PFO_MAP7_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP6_(f, n + 1, __VA_ARGS__))
#define PFO_MAP8_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP7_(f, n + 1, __VA_ARGS__))
#define PFO_MAP9_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP8_(f, n + 1, __VA_ARGS__))
#define PFO_MAP10_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP9_(f, n + 1, __VA_ARGS__))
#define PFO_MAP11_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP10_(f, n + 1, __VA_ARGS__))
#define PFO_MAP12_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP11_(f, n + 1, __VA_ARGS__))
#define PFO_MAP13_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP12_(f, n + 1, __VA_ARGS__))
#define PFO_MAP14_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP13_(f, n + 1, __VA_ARGS__))
#define PFO_MAP15_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP14_(f, n + 1, __VA_ARGS__))
#define PFO_MAP16_(f, n, a, ...) f(n, a), PFO_EXPAND_(PFO_MAP15_(f, n + 1, __VA_ARGS__))

#endif
