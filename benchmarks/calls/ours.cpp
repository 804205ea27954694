#include <pyffiops.hpp>

PFO_OP(axpy, "(x: T[*S], y: T[*S], alpha: float = 1.0) -> (result: T[*S])");

template <class T>
static void axpy(pfo::Array<const T> x, pfo::Array<const T> y, double alpha, pfo::Array<T> result) {
    for (int64_t i = 0; i < x.size(); ++i) result[i] = static_cast<T>(alpha) * x[i] + y[i];
}
PFO_KERNELS(axpy, cpu, axpy<float>, axpy<double>);
