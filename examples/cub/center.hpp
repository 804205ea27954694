// An existing C++ interface to CUDA code, which knows nothing of pyffiops.
#include <cstddef>
#include <cuda_runtime_api.h>

namespace stats {

size_t workspace_bytes(int n);

// Subtracts the mean of x from each of its elements. T is float, double or __half.
template <class T> cudaError_t center(const T *x, T *y, int n, void *work, cudaStream_t stream);

} // namespace stats
