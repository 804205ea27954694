// Ops whose results have sizes that only the data decides.
#include "selection.hpp"

#include <numeric>
#include <vector>

PFO_PLUGIN(searching, "0.1.0");

// The indices up to `count`, in the order of `precedes`. Equal ones keep their order.
template <class Order> static std::vector<int64_t> argsort(int64_t count, Order precedes) {
    std::vector<int64_t> indices(count);
    std::iota(indices.begin(), indices.end(), int64_t{0});
    std::stable_sort(indices.begin(), indices.end(), precedes);
    return indices;
}

PFO_OP(nms,
       "(boxes: T[N, 4], scores: T[N], threshold: float = 0.5) -> (keep: Dynamic[int64[K]]) "
       "where 0 <= threshold <= 1",
       "Return the boxes (x1, y1, x2, y2) that no better kept box overlaps by more than the "
       "threshold, as indices, best first.");
template <class T>
static void nms(Array<const T> boxes, Array<const T> scores, double threshold,
                Dynamic<int64_t> keep) {
    if (std::any_of(scores.begin(), scores.end(), [](T x) { return x != x; }))
        throw std::invalid_argument("a score is NaN");
    std::vector<int64_t> kept;
    for (int64_t i :
         argsort(scores.size(), [&](int64_t a, int64_t b) { return scores[a] > scores[b]; })) {
        auto overlaps = [&](int64_t k) {
            return intersection_over_union(&boxes[4 * i], &boxes[4 * k]) > threshold;
        };
        if (std::none_of(kept.begin(), kept.end(), overlaps)) kept.push_back(i);
    }
    std::copy(kept.begin(), kept.end(), keep.allocate({int64_t(kept.size())}).begin());
}
PFO_KERNELS(nms, cpu, nms<float>, nms<double>);

PFO_OP(
    unique,
    "(x: T[*S]) -> (values: Dynamic[T[K]], inverse: int64[*S], counts: Dynamic[Zeros[int64[K]]])",
    "Return the distinct elements in order, each element's place among them, and how often each "
    "occurs. All NaNs are one value, the last.");
template <class T>
static void unique(Array<const T> x, Dynamic<T> values, Array<int64_t> inverse,
                   Dynamic<int64_t> counts) {
    auto precedes = [&](int64_t a, int64_t b) { return sort_key(x[a]) < sort_key(x[b]); };
    int64_t distinct = 0, previous = -1;
    for (int64_t i : argsort(x.size(), precedes)) {
        distinct += previous < 0 || precedes(previous, i);
        inverse[i] = distinct - 1;
        previous = i;
    }
    Array<T> found = values.allocate({distinct});
    Array<int64_t> tally = counts.allocate({distinct});
    for (int64_t i = 0; i < x.size(); ++i)
        if (tally[inverse[i]]++ == 0) found[inverse[i]] = x[i];
}
PFO_KERNELS(unique, cpu, unique<float>, unique<double>, unique<int32_t>, unique<int64_t>);
