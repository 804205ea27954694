// Runs an AOTInductor package with no Python: `run_package PACKAGE DEVICE COLUMNS LIBRARY...`.
// It makes an input of 2, 5 and 33 rows, and prints each output on a line.
#include <ATen/ops/arange.h>
#include <c10/core/InferenceMode.h>
#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <cstdio>

int main(int count, char **arguments) try {
    for (int i = 4; i < count; ++i)
        if (!dlopen(arguments[i], RTLD_NOW)) throw std::runtime_error(dlerror());
    if (dlsym(RTLD_DEFAULT, "Py_Initialize")) throw std::runtime_error("Python is here");
    c10::InferenceMode inference;
    torch::inductor::AOTIModelPackageLoader model(arguments[1]);
    int64_t columns = std::atoi(arguments[3]);
    for (int64_t rows : {2, 5, 33}) {
        at::Tensor x = at::arange(rows * columns).remainder(7).sub(2).div(4).view({rows, columns});
        for (const at::Tensor &output : model.run({x.to(at::Device(arguments[2]))})) {
            at::Tensor flat = output.cpu().to(at::kDouble).contiguous().view({-1});
            for (int64_t i = 0; i < flat.numel(); ++i)
                std::printf("%a ", flat.data_ptr<double>()[i]);
            std::puts("");
        }
    }
} catch (const std::exception &error) {
    std::fputs(error.what(), stderr);
    return 1;
}
