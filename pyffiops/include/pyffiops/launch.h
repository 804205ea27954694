/* Runs a kernel for each kind of device, and reports a failed launch from the op that made it. */
#ifndef PYFFIOPS_LAUNCH_H
#define PYFFIOPS_LAUNCH_H

#include "binary.h"
#include "call.h"

/* A kernel in a C or C++ file may launch through a CUDA or HIP object, so it checks as well. */
#ifdef __CUDACC__
PFO_INLINE_ const char *pfo_take_cuda_error_(void) {
    cudaError_t error = cudaGetLastError();
    return error == cudaSuccess ? NULL : cudaGetErrorString(error);
}
#elif defined(_MSC_VER) && defined(PFO_WITH_CUDA) /* which says that the runtime is linked */
#pragma comment(linker, "/alternatename:pfo_cuda_error_=cudaGetLastError")
#pragma comment(linker, "/alternatename:pfo_cuda_text_=cudaGetErrorString")
#ifdef __cplusplus
extern "C" {
#endif
int pfo_cuda_error_(void);
const char *pfo_cuda_text_(int);
#ifdef __cplusplus
}
#endif
PFO_INLINE_ const char *pfo_take_cuda_error_(void) {
    int error = pfo_cuda_error_();
    return error ? pfo_cuda_text_(error) : NULL;
}
#elif !defined(PFO_IF_LINKED_)
PFO_INLINE_ const char *pfo_take_cuda_error_(void) { return NULL; }
#else
static int pfo_cuda_error_(void) PFO_IF_LINKED_("cudaGetLastError");
static const char *pfo_cuda_text_(int) PFO_IF_LINKED_("cudaGetErrorString");
PFO_INLINE_ const char *pfo_take_cuda_error_(void) {
    int error = pfo_cuda_error_ && pfo_cuda_text_ ? pfo_cuda_error_() : 0;
    return error ? pfo_cuda_text_(error) : NULL;
}
#endif

#ifdef __HIPCC__
#include <hip/hip_runtime.h>
PFO_INLINE_ const char *pfo_take_rocm_error_(void) {
    hipError_t error = hipGetLastError();
    return error == hipSuccess ? NULL : hipGetErrorString(error);
}
#elif defined(__CUDACC__) || !defined(PFO_IF_LINKED_)
PFO_INLINE_ const char *pfo_take_rocm_error_(void) { return NULL; }
#else
static int pfo_rocm_error_(void) PFO_IF_LINKED_("hipGetLastError");
static const char *pfo_rocm_text_(int) PFO_IF_LINKED_("hipGetErrorString");
PFO_INLINE_ const char *pfo_take_rocm_error_(void) {
    int error = pfo_rocm_error_ && pfo_rocm_text_ ? pfo_rocm_error_() : 0;
    return error ? pfo_rocm_text_(error) : NULL;
}
#endif

PFO_INLINE_ int pfo_run_cpu_(const PfoCall *call, PfoFunction kernel) {
#ifdef PFO_DEBUG
    if (!PFO_NEED_(call, debug)) return PFO_RUNTIME_ERROR;
    call->host->debug(call);
#endif
    return PFO_GUARDED_(call, kernel(call));
}

PFO_INLINE_ int pfo_run_gpu_(const PfoCall *call, PfoFunction kernel,
                             const char *(*take_error)(void)) {
    take_error(); /* what an earlier user of the runtime left behind is not this op's fault */
    int status = pfo_run_cpu_(call, kernel);
    const char *error = take_error();
    return error ? pfo_fail(call, PFO_RUNTIME_ERROR, "the launch failed: %s", error) : status;
}

PFO_INLINE_ int pfo_run_cuda_(const PfoCall *call, PfoFunction kernel) {
    return pfo_run_gpu_(call, kernel, pfo_take_cuda_error_);
}

PFO_INLINE_ int pfo_run_rocm_(const PfoCall *call, PfoFunction kernel) {
    return pfo_run_gpu_(call, kernel, pfo_take_rocm_error_);
}

/* PFO_RUNNER_(PFO_RUN_ON_NAME_) is the function listed here, and for any other NAME pfo_run_cpu_,
 * which only calls the kernel. A listed name expands to two arguments, and so displaces that. */
#define PFO_RUN_ON_cuda_ ~, pfo_run_cuda_
#define PFO_RUN_ON_rocm_ ~, pfo_run_rocm_
#define PFO_RUNNER_(...) PFO_EXPAND_(PFO_SECOND_(__VA_ARGS__, pfo_run_cpu_, ~))
#define PFO_SECOND_(first, second, ...) second

#endif
