#include "products.cuh"

namespace quant::cuda {
namespace {

// Rounding the code book halves the reads of it. One row's own kernel starts sooner, which counts
// for more in a small matrix.
struct RoundingCuda {
    template <class F>
    static void forward(Context context, nf4::Encoded weights, const Product<F> &p) {
        bool gains = !std::is_same_v<F, float> && (p.rows > 1 || p.N * p.K > 1 << 24);
        if (!gains || !try_tensor_cores<false>(context, weights, p, true))
            Cuda::forward(context, weights, p);
    }
};

} // namespace

QUANT_NF4_LINEAR_KERNELS(cuda, Cuda, RoundingCuda);

} // namespace quant::cuda
