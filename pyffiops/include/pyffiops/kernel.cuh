// What GPU kernels need and host code does not come with: the narrow floats, pfo::Accumulator and
// pfo::View. It compiles under NVRTC and nvcc alike.
#ifndef PYFFIOPS_KERNEL_CUH
#define PYFFIOPS_KERNEL_CUH

#include "limits.hpp"
#include "view.hpp"

#endif
