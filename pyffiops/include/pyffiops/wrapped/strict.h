/* Follows the user's headers, and makes errors of what compilers only warn of in a wrapped call. */
#if defined(__GNUC__) || defined(__clang__)
#pragma GCC diagnostic error "-Wformat"
#pragma GCC diagnostic error "-Wmultichar"
#pragma GCC diagnostic error "-Wvla"
#ifdef __cplusplus
#pragma GCC diagnostic error "-Wnarrowing"
#else
#pragma GCC diagnostic error "-Wimplicit-function-declaration"
#pragma GCC diagnostic error "-Wincompatible-pointer-types"
#pragma GCC diagnostic error "-Wint-conversion"
#pragma GCC diagnostic error "-Wpointer-sign"
#endif
#ifdef __clang__
#pragma clang diagnostic ignored "-Wdivision-by-zero"
#pragma clang diagnostic ignored "-Wtautological-compare"
#else
#pragma GCC diagnostic ignored "-Wbool-compare"
#pragma GCC diagnostic ignored "-Wdiv-by-zero"
#ifndef __cplusplus
#pragma GCC diagnostic error "-Wdiscarded-qualifiers"
#endif
#endif
#pragma GCC diagnostic ignored "-Wformat-zero-length"
#pragma GCC diagnostic ignored "-Woverflow"
#pragma GCC diagnostic ignored "-Wshadow"
#pragma GCC diagnostic ignored "-Wsign-compare"
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wunused-label"
#pragma GCC diagnostic ignored "-Wunused-value"
#pragma GCC diagnostic ignored "-Wunused-variable"
#else
#pragma warning(error : 4013 4022 4024 4047 4057 4090 4133 4477 4838)
#pragma warning(disable : 4018 4102 4116 4127 4244 4389 4611)
#endif
