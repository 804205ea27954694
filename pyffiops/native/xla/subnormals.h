/* Whether this thread's arithmetic flushes subnormal numbers to zero. <fenv.h> has no name for it.
 */
#ifndef PFO_SUBNORMALS_H
#define PFO_SUBNORMALS_H

#include <stdint.h>

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#include <xmmintrin.h>

#define FLUSH_BITS 0x8040u /* MXCSR's FTZ, for results, and DAZ, for operands */
static inline uint64_t float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }

#elif defined(_MSC_VER)
#include <float.h>

#define FLUSH_BITS _MCW_DN
static inline uint64_t float_mode(void) { return _controlfp(0, 0); }
static inline void set_float_mode(uint64_t mode) { _controlfp((unsigned)mode, _MCW_DN); }

#elif defined(__aarch64__)
#define FLUSH_BITS (1u << 24 | 1u << 19) /* FPCR's FZ, and FZ16 for half precision */
static inline uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else /* XLA does not flush there */
#define FLUSH_BITS 0u
static inline uint64_t float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) { (void)mode; }
#endif

/* Turns flushing off, and returns the mode to give to set_float_mode afterwards. */
static inline uint64_t keep_subnormals(void) {
    uint64_t mode = float_mode();
    set_float_mode(mode & ~(uint64_t)FLUSH_BITS);
    return mode;
}

#endif
