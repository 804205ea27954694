/* Has clang's MSVC mode read the code that is meant for MSVC, and refuse what only GNU C has.
 *
 * Microsoft's headers cannot be had, so MinGW's stand in. They need GNU C, and so come first. */
#pragma clang system_header
#define _UCRT
#define __MINGW32__ 1
#define __INTRIN_H_ /* MinGW's, which would define clang's built-in functions again */
#pragma push_macro("_MSC_VER")
#undef _MSC_VER
#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <fenv.h>
#include <float.h>
#include <inttypes.h>
#include <io.h>
#include <limits.h>
#include <malloc.h>
#include <math.h>
#include <process.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <wchar.h>
#ifdef __cplusplus
#include <algorithm>
#include <array>
#include <atomic>
#include <complex>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>
#else
#define WIN32_LEAN_AND_MEAN
#define NOGDI
#include <stdatomic.h>
#include <windows.h>
#undef WIN32_LEAN_AND_MEAN
#define _COMPLEX_H_
typedef struct {
    float parts[2];
} _Fcomplex;
typedef struct {
    double parts[2];
} _Dcomplex, _Lcomplex;
#endif
#pragma pop_macro("_MSC_VER")

#undef __GNUC__
#undef __MINGW32__
#undef __MINGW64__
#ifndef AS_CLANG_CL
#undef __clang__
#undef __x86_64__
#define __typeof_unqual__ __typeof__
#undef __SIZEOF_INT128__
#pragma GCC poison                                                                                 \
    __attribute__ __extension__ __int128 __auto_type __asm__ asm __real__ __imag__ _Complex
#endif
