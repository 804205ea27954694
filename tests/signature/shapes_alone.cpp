#include <pyffiops.hpp>

PFO_OP(spread, "(x: Shape[T[*S, N]], d_y: T[*S]) -> (d_x: T[*S, N])");
PFO_BATCHED(spread, S);
template <class T> static void spread(pfo::Shape<T> x, pfo::Array<const T> d_y, pfo::Array<T> d_x) {
    for (int64_t i = 0; i < x.size(); ++i) d_x[i] = d_y[i / x.dim(-1)];
}
PFO_KERNELS(spread, cpu, spread<float>, spread<double>);

PFO_OP(total, "(x: T[*S, N]) -> (y: T[*S])");
template <class T> static void total(pfo::Array<const T> x, pfo::Array<T> y) {
    for (int64_t i = 0; i < y.size(); ++i) y[i] = 0;
    for (int64_t i = 0; i < x.size(); ++i) y[i / x.dim(-1)] += x[i];
}
PFO_KERNELS(total, cpu, total<float>, total<double>);
PFO_GRAD(total, spread);

PFO_OP(sizes,
       "(xs: list[Shape[float32[...]]], z: Shape[int8[N]] | None) -> (n: int32[len(xs) + 1])");
static void sizes(pfo::List<pfo::Shape<float>> xs, std::optional<pfo::Shape<int8_t>> z,
                  pfo::Array<int32_t> n) {
    for (int64_t i = 0; i < xs.size(); ++i) n[i] = static_cast<int32_t>(xs[i].ndim());
    n[xs.size()] = z ? static_cast<int32_t>(z->size()) : -1;
}
PFO_KERNELS(sizes, cpu, sizes);
