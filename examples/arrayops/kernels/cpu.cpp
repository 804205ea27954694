// The CPU back end: how to run a loop, and how to reach OpenBLAS.
#include <pyffiops.hpp>

#ifdef WITH_OPENBLAS
#include <cblas.h>
#endif

#define DEVICE cpu
#define ON_DEVICE

template <class Body> static void for_each(pfo::Context context, int64_t count, Body body) {
    context.parallel_for(count, 4096, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) body(i);
    });
}

#ifdef WITH_OPENBLAS
#define HAS_GEMM
static void gemm(pfo::Context, int m, int n, int k, const float *a, const float *b, float *c) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, 0, c, n);
}
static void gemm(pfo::Context, int m, int n, int k, const double *a, const double *b, double *c) {
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, 0, c, n);
}
#endif

#include "kernels.hpp"
