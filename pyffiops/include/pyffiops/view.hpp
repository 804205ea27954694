// An array of a known rank, indexed by axis. Include <pyffiops.hpp> or <pyffiops/kernel.cuh>.
#ifndef PYFFIOPS_VIEW_HPP
#define PYFFIOPS_VIEW_HPP

#include "floats.hpp"

namespace pfo {
inline namespace v1 {

// An array with `Rank` axes, which a kernel may take in place of a pfo::Array. T is const, unless
// the array is an output or Mut. It holds its own shape and strides, so it goes to a __global__
// function by value, and all of it works there.
template <class T, int Rank> class View {
    static_assert(Rank >= 1 && Rank <= PFO_MAX_AXES, "a pfo::View has from 1 to 32 axes");

  public:
    using element_type = T;

    // `shape` and `strides` have `Rank` items each. Strides count elements.
    PFO_HOST_DEVICE View(T *data, const int64_t *shape, const int64_t *strides) : data_(data) {
        for (int axis = 0; axis < Rank; ++axis) {
            shape_[axis] = shape[axis];
            strides_[axis] = strides[axis];
        }
    }

    template <class Mutable, class = std::enable_if_t<std::is_same_v<const Mutable, T>>>
    PFO_HOST_DEVICE View(const View<Mutable, Rank> &other)
        : View(other.data_, other.shape_, other.strides_) {}

    PFO_HOST_DEVICE T *data() const { return data_; }
    PFO_HOST_DEVICE static constexpr int ndim() { return Rank; }

    // A negative axis counts from the end. Strides count elements.
    PFO_HOST_DEVICE int64_t dim(int axis) const { return shape_[axis < 0 ? axis + Rank : axis]; }
    PFO_HOST_DEVICE int64_t stride(int axis) const {
        return strides_[axis < 0 ? axis + Rank : axis];
    }

    // The number of elements.
    PFO_HOST_DEVICE int64_t size() const {
        int64_t count = 1;
        for (int axis = 0; axis < Rank; ++axis) count *= shape_[axis];
        return count;
    }

    // The element x(i, j), given an index for each axis.
    template <class... Index> PFO_HOST_DEVICE T &operator()(Index... index) const {
        static_assert(sizeof...(Index) == Rank, "a pfo::View takes one index for each axis");
        int64_t offset = 0;
        int axis = 0;
        ((offset += offset_along(axis++, index)), ...);
        return data_[offset];
    }

    // x[i] is a view with one axis less, or the element if there is only one axis.
    PFO_HOST_DEVICE decltype(auto) operator[](int64_t index) const {
        if constexpr (Rank == 1)
            return data_[offset_along(0, index)];
        else
            return View<T, Rank - 1>(data_ + offset_along(0, index), shape_ + 1, strides_ + 1);
    }

  private:
    template <class, int> friend class View;

    PFO_HOST_DEVICE int64_t offset_along(int axis, int64_t index) const {
        return index * strides_[axis];
    }

    // A launch with no host code writes these three itself, so their order is part of the ABI.
    T *data_;
    int64_t shape_[Rank];
    int64_t strides_[Rank];
};

} // namespace v1
} // namespace pfo

#endif
