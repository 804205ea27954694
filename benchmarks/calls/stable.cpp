// The kernel of ours.cpp, registered by hand through torch's stable ABI.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

using torch::headeronly::ScalarType, torch::stable::Tensor;

static Tensor axpy(const Tensor &x, const Tensor &y, double alpha) {
    STD_TORCH_CHECK(x.is_cpu() && y.is_cpu() && x.is_contiguous() && y.is_contiguous());
    STD_TORCH_CHECK(x.scalar_type() == ScalarType::Float && y.scalar_type() == ScalarType::Float);
    STD_TORCH_CHECK(x.sizes().equals(y.sizes()));
    // This is quicker than torch::stable::empty_like, which goes through the dispatcher.
    AtenTensorHandle handle;
    TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(x.dim(), x.sizes().data(), x.strides().data(),
                                                    aoti_torch_dtype_float32(),
                                                    aoti_torch_device_type_cpu(), 0, &handle));
    Tensor result(handle);
    const float *a = x.const_data_ptr<float>(), *b = y.const_data_ptr<float>();
    float *c = result.mutable_data_ptr<float>();
    for (int64_t i = 0, size = x.numel(); i < size; ++i) c[i] = float(alpha) * a[i] + b[i];
    return result;
}

STABLE_TORCH_LIBRARY(by_hand, library) {
    library.def("axpy(Tensor x, Tensor y, float alpha=1.0) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(by_hand, CPU, library) { library.impl("axpy", TORCH_BOX(&axpy)); }
