#include "products.cuh"

namespace quant::cuda {
QUANT_FP8_LINEAR_KERNELS(cuda, Cuda);
}
