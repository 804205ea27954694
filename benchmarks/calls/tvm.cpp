// With the checks that a careful author would write. Under nvcc it launches on the GPU.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#ifdef __CUDACC__
#include "launch.cuh"
#endif

using tvm::ffi::TensorView;

static void axpy(TensorView x, TensorView y, double alpha, TensorView result) {
    for (const TensorView &array : {x, y, result}) {
        TVM_FFI_ICHECK(array.dtype().code == kDLFloat && array.dtype().bits == 32);
        TVM_FFI_ICHECK(array.device().device_type == x.device().device_type);
        TVM_FFI_ICHECK(array.ndim() == 1 && array.size(0) == x.size(0) && array.IsContiguous());
    }
#ifdef __CUDACC__
    launch(x.data_ptr(), y.data_ptr(), alpha, result.data_ptr(), x.size(0),
           TVMFFIEnvGetStream(kDLCUDA, x.device().device_id));
#else
    auto *a = static_cast<const float *>(x.data_ptr()),
         *b = static_cast<const float *>(y.data_ptr());
    auto *c = static_cast<float *>(result.data_ptr());
    for (int64_t i = 0; i < x.size(0); ++i) c[i] = static_cast<float>(alpha) * a[i] + b[i];
#endif
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(axpy, axpy);
