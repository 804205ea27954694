// Kernels that access whatever their arguments say, in bounds or not.
#include <algorithm>
#include <numeric>
#include <pyffiops.hpp>

using pfo::Array, pfo::List, pfo::View;

PFO_OP(offset, "(x: Strided[float32[*S]], i: int) -> (value: float)");
static void offset(Array<const float> x, int64_t i, double &value) noexcept {
    value = x[i]; // offset
}
PFO_KERNELS(offset, cpu, offset);

PFO_OP(store, "(Q: type[T], y: Mut[T[M, N]], i: int, j: int, by_rows: bool = False)");
static void store(View<float, 2> y, int64_t i, int64_t j, bool by_rows) {
    if (by_rows) y[i][j] = 7;  // by rows
    if (!by_rows) y(i, j) = 7; // at once
}
PFO_KERNELS(store, cpu, store);

PFO_OP(size_of, "(x: float32[M, N], v: float32[M, N], axis: int, which: int) -> (size: int)");
static void size_of(Array<const float> x, View<const float, 2> v, int64_t axis, int64_t which,
                    int64_t &size) {
    int a = static_cast<int>(axis);
    size = which == 0 ? x.dim(a) : which == 1 ? x.stride(a) : which == 2 ? v.dim(a) : v.stride(a);
}
PFO_KERNELS(size_of, cpu, size_of);

PFO_OP(item, "(xs: list[float32[...]], k: int, i: int) -> (value: float)");
static void item(List<Array<const float>> xs, int64_t k, int64_t i, double &value) {
    value = xs[k][i];
}
PFO_KERNELS(item, cpu, item);

PFO_OP(threaded, "(x: float32[N], with_openmp: bool) -> (y: float32[N])");
static void threaded(pfo::Context context, Array<const float> x, bool with_openmp, Array<float> y) {
    if (with_openmp) {
#ifdef _OPENMP
#pragma omp parallel for num_threads(2)
#endif
        for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i + 1];
        return;
    }
    context.parallel_for(x.size(), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) y[i] = x[i + 1];
    });
}
PFO_KERNELS(threaded, cpu, threaded);

PFO_OP(find_negative, "(x: float32[N]) -> (at: int)");
static void find_negative(Array<const float> x, int64_t &at) {
    while (x[at] >= 0) ++at;
}
PFO_KERNELS(find_negative, cpu, find_negative);

PFO_OP(grown, "(n: int, i: int) -> (y: Dynamic[float32[K]])");
static void grown(int64_t n, int64_t i, pfo::Dynamic<float> y) { y.allocate({n})[i] = 1; }
PFO_KERNELS(grown, cpu, grown);

PFO_OP(workspace, "(n: int, i: int) -> (first: float)");
static void workspace(pfo::Context context, int64_t n, int64_t i, double &first) {
    float *work = context.scratch<float>(static_cast<size_t>(n));
    work[i] = 1;
    first = work[0];
}
PFO_KERNELS(workspace, cpu, workspace);

PFO_OP(sorted, "(x: Strided[float32[*S]]) -> (y: float32[*S])");
static void sorted(Array<const float> x, Array<float> y) {
    std::copy(x.begin(), x.end(), y.begin());
    std::sort(y.begin(), y.end());
}
PFO_KERNELS(sorted, cpu, sorted);

PFO_OP(summary, "(ns: list[int], xs: list[float32[...]]) -> (total: int, rank: int, longest: int)");
static void summary(List<int64_t> ns, List<Array<const float>> xs, int64_t &total, int64_t &rank,
                    int64_t &longest) {
    total = std::accumulate(ns.begin(), ns.end(), int64_t{0});
    rank = std::lower_bound(ns.begin(), ns.end(), 5) - ns.begin();
    auto is_shorter = [](auto a, auto b) { return a.size() < b.size(); };
    longest = std::max_element(xs.begin(), xs.end(), is_shorter) - xs.begin();
}
PFO_KERNELS(summary, cpu, summary);
