// A k-d tree, as an object that Python holds.
#include <pyffiops.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

using pfo::Array;

// It has no nodes. The middle point of a range of `order` splits the rest of that range, along an
// axis that changes with the depth.
struct Tree {
    using Neighbour = std::pair<double, int64_t>; // a squared distance and an index

    int64_t size, dimensions;
    std::vector<double> coordinates;
    std::vector<int64_t> order;

    template <class T>
    explicit Tree(Array<const T> points)
        : size(points.dim(0)), dimensions(points.dim(1)), coordinates(points.begin(), points.end()),
          order(size) {
        std::iota(order.begin(), order.end(), int64_t{0});
        split(0, size, 0);
    }

    const double *point(int64_t index) const { return &coordinates[index * dimensions]; }

    void split(int64_t begin, int64_t end, int64_t axis) {
        if (end - begin < 2) return;
        int64_t middle = begin + (end - begin) / 2, next = (axis + 1) % dimensions;
        std::nth_element(order.begin() + begin, order.begin() + middle, order.begin() + end,
                         [&](int64_t a, int64_t b) { return point(a)[axis] < point(b)[axis]; });
        split(begin, middle, next);
        split(middle + 1, end, next);
    }

    // Puts the points of a range that are nearer to `target` into the heap `best`.
    template <class T>
    void search(const T *target, std::vector<Neighbour> &best, int64_t begin, int64_t end,
                int64_t axis) const {
        if (begin == end) return;
        int64_t middle = begin + (end - begin) / 2, next = (axis + 1) % dimensions;
        const double *pivot = point(order[middle]);
        Neighbour here{0, order[middle]};
        for (int64_t d = 0; d < dimensions; ++d)
            here.first += (target[d] - pivot[d]) * (target[d] - pivot[d]);
        if (here < best.front()) {
            std::pop_heap(best.begin(), best.end());
            best.back() = here;
            std::push_heap(best.begin(), best.end());
        }
        double gap = target[axis] - pivot[axis];
        std::pair<int64_t, int64_t> nearer{begin, middle}, farther{middle + 1, end};
        if (gap > 0) std::swap(nearer, farther);
        search(target, best, nearer.first, nearer.second, next);
        if (gap * gap < best.front().first)
            search(target, best, farther.first, farther.second, next);
    }
};
PFO_CLASS(Tree, "A k-d tree. Any number of threads may query it at once.");

template <class T> static void require_finite(Array<const T> points) {
    for (int64_t i = 0; i < points.size(); ++i)
        if (!std::isfinite(points[i]))
            throw std::invalid_argument("point " + std::to_string(i / points.dim(1)) +
                                        " is not finite");
}

PFO_OP(kd_tree, "(points: T[N, D]) -> (tree: Tree) where D > 0", "Index a copy of the points.");
template <class T> static void kd_tree(Array<const T> points, pfo::New<Tree> tree) {
    require_finite(points);
    tree.emplace(points);
}
PFO_KERNELS(kd_tree, cpu, kd_tree<float>, kd_tree<double>);

PFO_OP(query,
       "(tree: Tree, points: NoGrad[T[M, D]], k: int = 1) -> (distances: T[M, k], indices: "
       "int64[M, k]) "
       "where k > 0",
       "Return each point's k nearest neighbours, nearest first. Missing ones are infinitely far, "
       "and their index is the size of the tree.");
template <class T>
static void query(pfo::Context context, const Tree &tree, Array<const T> points, int64_t k,
                  pfo::View<T, 2> distances, pfo::View<int64_t, 2> indices) {
    if (points.dim(1) != tree.dimensions)
        throw std::invalid_argument("the points have " + std::to_string(points.dim(1)) +
                                    " coordinates, and the tree's have " +
                                    std::to_string(tree.dimensions));
    require_finite(points);
    context.parallel_for(points.dim(0), 64, [&](int64_t begin, int64_t end) {
        std::vector<Tree::Neighbour> best;
        for (int64_t m = begin; m < end; ++m) {
            best.assign(k, {HUGE_VAL, tree.size});
            tree.search(&points[m * tree.dimensions], best, 0, tree.size, 0);
            std::sort_heap(best.begin(), best.end());
            for (int64_t j = 0; j < k; ++j) {
                distances(m, j) = T(std::sqrt(best[j].first));
                indices(m, j) = best[j].second;
            }
        }
    });
}
PFO_KERNELS(query, cpu, query<float>, query<double>);
PFO_BATCH_AXIS(query, M);
