#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace nb = nanobind;
template <class T> using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

NB_MODULE(nano, module) {
    module.def("axpy",
               [](Vector<const float> x, Vector<const float> y, float alpha, Vector<float> result) {
                   if (y.size() != x.size() || result.size() != x.size())
                       throw nb::value_error("sizes differ");
                   for (size_t i = 0; i < x.size(); ++i) result(i) = alpha * x(i) + y(i);
               });
}
