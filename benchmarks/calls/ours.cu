#include <pyffiops.hpp>

#include "launch.cuh"

static void axpy(pfo::Context context, pfo::Array<const float> x, pfo::Array<const float> y,
                 double alpha, pfo::Array<float> result) {
    launch(x.data(), y.data(), alpha, result.data(), x.size(), context.stream());
}
PFO_KERNELS(axpy, cuda, axpy);

// The floor: the same launch from a C++ loop, with no Python and no checks.
PFO_OP(bare, "(x: float32[N], count: int) -> (result: float32[N])");
static void bare(pfo::Context context, pfo::Array<const float> x, int64_t count,
                 pfo::Array<float> result) {
    while (count-- > 0) launch(x.data(), x.data(), 2, result.data(), x.size(), context.stream());
}
PFO_KERNELS(bare, cuda, bare);
