// An array of a known rank, indexed by axis. Include <pyffiops.hpp> or <pyffiops/kernel.cuh>.
#ifndef PYFFIOPS_VIEW_HPP
#define PYFFIOPS_VIEW_HPP

#include "bounds.hpp"

namespace pfo {
inline namespace v1 {

namespace detail {
// Sizes or strides. As int64_t, a store to an int64 array might change them, for all that a
// compiler knows. It would then read them again for each element, and not vectorise the loop.
template <int Rank> struct Counts {
    enum class Count : int64_t {} items[Rank];

    template <class Source> PFO_HOST_DEVICE Counts(const Source &source, int first) {
        for (int axis = 0; axis < Rank; ++axis)
            items[axis] = static_cast<Count>(source[first + axis]);
    }
    PFO_HOST_DEVICE int64_t operator[](int axis) const { return static_cast<int64_t>(items[axis]); }
};
} // namespace detail

PFO_BEGIN_ARRAYS_

// An array with `Rank` axes, which a kernel may take in place of a pfo::Array. T is const, unless
// the array is an output or Mut. It holds its own shape and strides, so it goes to a __global__
// function by value, and all of it works there.
template <class T, int Rank> class View {
    static_assert(Rank >= 1 && Rank <= PFO_MAX_AXES, "a pfo::View has from 1 to 32 axes");

  public:
    using element_type = T;

    // `shape` and `strides` have `Rank` items each. Strides count elements.
    PFO_HOST_DEVICE View(T *data, const int64_t *shape, const int64_t *strides)
        : data_(data), shape_(shape, 0), strides_(strides, 0) {}

    // A view of an array of the call, whose rank is `Rank`.
    PFO_HOST_DEVICE explicit View(const PfoValue *value)
        : View(static_cast<T *>(value->data), value->shape, value->strides) {
#ifdef PFO_DEBUG
        origin_.value = value;
#endif
    }

    template <class Mutable, class = std::enable_if_t<std::is_same_v<const Mutable, T>>>
    PFO_HOST_DEVICE View(const View<Mutable, Rank> &other)
        : data_(other.data_), shape_(other.shape_), strides_(other.strides_) {
#ifdef PFO_DEBUG
        origin_ = other.origin_, first_axis_ = other.first_axis_;
#endif
    }

    PFO_HOST_DEVICE T *data() const { return data_; }
    PFO_HOST_DEVICE static constexpr int ndim() { return Rank; }

    // The number of elements.
    PFO_HOST_DEVICE int64_t size() const {
        int64_t count = 1;
        for (int axis = 0; axis < Rank; ++axis) count *= shape_[axis];
        return count;
    }

#if !defined(PFO_DEBUG)
    // A negative axis counts from the end, and one that is missing fails the call. Strides count
    // elements.
    PFO_HOST_DEVICE int64_t dim(int axis) const { return shape_[detail::axis_among(axis, Rank)]; }
    PFO_HOST_DEVICE int64_t stride(int axis) const {
        return strides_[detail::axis_among(axis, Rank)];
    }

    // The element x(i, j), given an index for each axis.
    template <class... Index> PFO_HOST_DEVICE T &operator()(Index... index) const {
        static_assert(sizeof...(Index) == Rank, "a pfo::View takes one index for each axis");
        int64_t offset = 0;
        int axis = 0;
        ((offset += static_cast<int64_t>(index) * strides_[axis++]), ...);
        return data_[offset];
    }

    // x[i] is a view with one axis less, or the element if there is only one axis.
    PFO_HOST_DEVICE decltype(auto) operator[](int64_t index) const {
        if constexpr (Rank == 1)
            return data_[index * strides_[0]];
        else
            return part_at(data_ + index * strides_[0], strides_);
    }
#else
    PFO_HOST_DEVICE int64_t dim(detail::Located axis) const {
        int index = origin_.axis_among(axis, Rank);
        return index < 0 ? 0 : shape_[index];
    }
    PFO_HOST_DEVICE int64_t stride(detail::Located axis) const {
        int index = origin_.axis_among(axis, Rank);
        return index < 0 ? 0 : strides_[index];
    }

    template <class... Index>
    PFO_HOST_DEVICE T &operator()(detail::Located at, Index... rest) const {
        static_assert(sizeof...(Index) + 1 == Rank, "a pfo::View takes one index for each axis");
        const int64_t indices[] = {at.value, static_cast<int64_t>(rest)...};
        int64_t offset = 0;
        for (int axis = 0; axis < Rank; ++axis) {
            at.value = indices[axis];
            if (!admits(at, axis)) return *origin_.template spare<T>();
            offset += at.value * strides_[axis];
        }
        return data_[offset];
    }

    PFO_HOST_DEVICE decltype(auto) operator[](detail::Located at) const {
        if constexpr (Rank == 1) {
            return (*this)(at);
        } else {
            const int64_t zeros[Rank] = {};
            auto part = admits(at, 0) ? part_at(data_ + at.value * strides_[0], strides_)
                                      : part_at(origin_.template spare<T>(), zeros);
            part.origin_ = origin_, part.first_axis_ = first_axis_ + 1;
            return part;
        }
    }
#endif

  private:
    template <class, int> friend class View;

    template <class Strides> PFO_HOST_DEVICE auto part_at(T *data, const Strides &strides) const {
        return View<T, Rank - 1>({shape_, 1}, {strides, 1}, data);
    }
    PFO_HOST_DEVICE View(detail::Counts<Rank> shape, detail::Counts<Rank> strides, T *data)
        : data_(data), shape_(shape), strides_(strides) PFO_IF_DEBUG_(, origin_()) {}

    // A launch with no host code writes the members itself, so their order is part of the ABI.
    T *data_;
    detail::Counts<Rank> shape_, strides_;
#ifdef PFO_DEBUG
    detail::Origin origin_ = detail::Origin::of(nullptr);
    int first_axis_ = 0; // of the array that this is a part of

    PFO_HOST_DEVICE bool admits(detail::Located at, int axis) const {
        return origin_.admits(PFO_BAD_INDEX, at, first_axis_ + axis, 0, shape_[axis]);
    }
#endif
};

PFO_END_ARRAYS_

} // namespace v1
} // namespace pfo

#endif
