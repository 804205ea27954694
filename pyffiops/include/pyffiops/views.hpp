// The parameter types of C++ kernels. Include <pyffiops.hpp>.
//
// They borrow from the call, are cheap to copy, and are valid until the kernel returns.
#ifndef PYFFIOPS_VIEWS_HPP
#define PYFFIOPS_VIEWS_HPP

#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "call.h"
#include "limits.hpp"
#include "view.hpp"

namespace pfo {
inline namespace v1 {

namespace detail {
// A signature with variadic axes leaves the rank to each call.
template <class T, int Rank> View<T, Rank> view_of(const PfoValue *value) {
    if (value->ndim != Rank) {
        char message[96];
        snprintf(message, sizeof message, "an array has %d axes, but the kernel's pfo::View has %d",
                 static_cast<int>(value->ndim), Rank);
        throw std::invalid_argument(message);
    }
    return View<T, Rank>(value);
}

// Pointers would visit the wrong elements of an array that is not row-major and dense.
inline void require_dense(const PfoValue *value) {
    int64_t step = 1;
    for (int axis = value->ndim - 1; axis >= 0 && value->count; step *= value->shape[axis--])
        if (value->shape[axis] > 1 && value->strides[axis] != step)
            refuse("begin() and end() need a dense row-major array, but axis %lld has the stride "
                   "%lld. Use a pfo::View, or data().",
                   axis, value->strides[axis]);
}

// Over the items of a list, which it gives by value.
template <class List, class Item> struct ListIterator {
    using iterator_category = std::random_access_iterator_tag;
    using value_type = Item;
    using difference_type = ptrdiff_t;
    using pointer = void;
    using reference = Item;
    using Self = ListIterator;

    List list{nullptr};
    difference_type index = 0;

    Item operator*() const { return list[index]; }
    Item operator[](difference_type step) const { return list[index + step]; }
    Self &operator+=(difference_type step) { return index += step, *this; }
    Self &operator-=(difference_type step) { return index -= step, *this; }
    Self &operator++() { return *this += 1; }
    Self &operator--() { return *this -= 1; }
    Self operator++(int) { return {list, index++}; }
    Self operator--(int) { return {list, index--}; }
    friend Self operator+(Self at, difference_type step) { return at += step; }
    friend Self operator+(difference_type step, Self at) { return at += step; }
    friend Self operator-(Self at, difference_type step) { return at -= step; }
    friend difference_type operator-(Self a, Self b) { return a.index - b.index; }
    friend bool operator==(Self a, Self b) { return a.index == b.index; }
    friend bool operator!=(Self a, Self b) { return a.index != b.index; }
    friend bool operator<(Self a, Self b) { return a.index < b.index; }
    friend bool operator>(Self a, Self b) { return a.index > b.index; }
    friend bool operator<=(Self a, Self b) { return a.index <= b.index; }
    friend bool operator>=(Self a, Self b) { return a.index >= b.index; }
};

template <class> constexpr bool is_view = false;
template <class T, int Rank> constexpr bool is_view<View<T, Rank>> = true;
} // namespace detail

PFO_BEGIN_ARRAYS_

// An array on the call's device. T is const, unless the array is an output or Mut.
// GPU code may take one by value and use data(), size() and []; the shape stays on the host.
template <class T> class Array {
  public:
    using element_type = T;

    explicit Array(const PfoValue *value)
        : data_(static_cast<T *>(value->data)), size_(value->count), value_(value) {}

    template <class Mutable, class = std::enable_if_t<std::is_same_v<const Mutable, T>>>
    Array(const Array<Mutable> &other) : Array(other.value_) {
#ifdef PFO_DEBUG
        origin_ = other.origin_;
#endif
    }

    PFO_HOST_DEVICE T *data() const { return data_; }
    PFO_HOST_DEVICE int64_t size() const { return size_; }

    int ndim() const { return value_->ndim; }

    // Pointers for the standard algorithms, and for Thrust. They are for host code, and fail the
    // call if the array is not dense and row-major, as one that is Strided or Fortran may not be.
    T *begin() const { return detail::require_dense(value_), data_; }
    T *end() const { return begin() + size_; }

#if !defined(PFO_DEBUG)
    // The element at an offset from data(). For a Strided array, build the offset from stride().
    PFO_HOST_DEVICE T &operator[](int64_t offset) const { return data_[offset]; }

    // A negative axis counts from the end, and one that is missing fails the call. Strides count
    // elements.
    int64_t dim(int axis) const { return value_->shape[detail::axis_among(axis, ndim())]; }
    int64_t stride(int axis) const { return value_->strides[detail::axis_among(axis, ndim())]; }
#else
    PFO_HOST_DEVICE T &operator[](detail::Located at) const {
        bool is_valid = origin_.admits(PFO_BAD_OFFSET, at, 0, low_, high_);
        return is_valid ? data_[at.value] : *origin_.template spare<T>();
    }

    int64_t dim(detail::Located axis) const {
        int index = origin_.axis_among(axis, ndim());
        return index < 0 ? 0 : value_->shape[index];
    }
    int64_t stride(detail::Located axis) const {
        int index = origin_.axis_among(axis, ndim());
        return index < 0 ? 0 : value_->strides[index];
    }
#endif

    // Where data() is a handle, the bytes before the first element. See pfo_offset.
    int64_t byte_offset() const { return pfo_value_offset(value_); }

  private:
    template <class> friend class Array;
    T *data_;
    int64_t size_;
    const PfoValue *value_;
#ifdef PFO_DEBUG
    detail::Origin origin_ = detail::Origin::of(value_);
    int64_t low_ = size_ ? reach(-1) : 0, high_ = size_ ? reach(1) + 1 : 0;

    // The offset of the furthest element in one direction.
    int64_t reach(int sign) const {
        int64_t offset = 0;
        for (int axis = 0; axis < value_->ndim; ++axis)
            if (sign * value_->strides[axis] > 0)
                offset += (value_->shape[axis] - 1) * value_->strides[axis];
        return offset;
    }
#endif
};

// A Shape[T[...]]: an array's sizes, without its elements. They stay on the host.
template <class T> class Shape {
  public:
    using element_type = T;

    explicit Shape(const PfoValue *value) : value_(value) {}

    // The number of elements.
    int64_t size() const { return value_->count; }

    // A negative axis counts from the end.
    int ndim() const { return value_->ndim; }
#if !defined(PFO_DEBUG)
    int64_t dim(int axis) const { return value_->shape[detail::axis_among(axis, ndim())]; }
#else
    int64_t dim(detail::Located axis) const {
        int index = origin_.axis_among(axis, ndim());
        return index < 0 ? 0 : value_->shape[index];
    }
#endif

  private:
    const PfoValue *value_;
#ifdef PFO_DEBUG
    detail::Origin origin_ = detail::Origin::of(value_);
#endif
};

// An output that the kernel allocates, once, when it knows the size.
template <class T> class Dynamic {
  public:
    Dynamic(const PfoCall *call, int slot) : call_(call), slot_(slot) {}

    // Throws if that fails, and Python sees the cause.
    Array<T> allocate(std::initializer_list<int64_t> shape) const {
        return allocate(shape.begin(), static_cast<int>(shape.size()));
    }
    Array<T> allocate(const int64_t *shape, int ndim) const {
        if (!pfo_allocate(call_, slot_, ndim, shape)) throw std::bad_alloc();
        return Array<T>(pfo_value(call_, slot_));
    }

  private:
    const PfoCall *call_;
    int slot_;
};

// An object that the kernel makes, once. Its class is declared with PFO_CLASS.
template <class T> class New {
  public:
    New(const PfoCall *call, int slot) : call_(call), slot_(slot) {}

    template <class... Arguments> T &emplace(Arguments &&...arguments) const {
        T *made;
        if constexpr (std::is_constructible_v<T, Arguments...>)
            made = new T(static_cast<Arguments &&>(arguments)...);
        else
            made = new T{static_cast<Arguments &&>(arguments)...};
        if (pfo_set_object(call_, slot_, made) != PFO_OK)
            throw std::runtime_error("no object was made");
        return *made;
    }

  private:
    const PfoCall *call_;
    int slot_;
};

// A list, in host memory, of Array<T>, View<T, Rank>, int64_t, double or std::string_view.
template <class Item> class List {
  public:
    // For the standard algorithms.
    using Iterator = detail::ListIterator<List, Item>;

    explicit List(const PfoValue *value) : value_(value) {}

    int64_t size() const { return value_->count; }
    Iterator begin() const { return {*this, 0}; }
    Iterator end() const { return {*this, static_cast<ptrdiff_t>(size())}; }

#if !defined(PFO_DEBUG)
    Item operator[](int64_t index) const { return item(index); }
#else
    Item operator[](detail::Located at) const {
        PfoCurrentCall_ current(origin_.call);
        if (origin_.admits(PFO_BAD_OFFSET, at, 0, 0, size())) return item(at.value);
        if (size() == 0) detail::refuse("index %lld is not below %lld", at.value, 0);
        return item(0);
    }
#endif

  private:
    Item item(int64_t index) const {
        if constexpr (std::is_arithmetic_v<Item>) {
            return static_cast<const Item *>(value_->data)[index];
        } else {
            const PfoValue *item = static_cast<const PfoValue *const *>(value_->data)[index];
            if constexpr (std::is_same_v<Item, std::string_view>)
                return {static_cast<const char *>(item->data), static_cast<size_t>(item->count)};
            else if constexpr (detail::is_view<Item>)
                return detail::view_of<typename Item::element_type, Item::ndim()>(item);
            else
                return Item(item);
        }
    }

    const PfoValue *value_;
#ifdef PFO_DEBUG
    detail::Origin origin_ = detail::Origin::of(value_);
#endif
};

// A list[Dynamic[T[...]]]: it begins empty, and the kernel allocates its items in order.
template <class T> class List<Dynamic<T>> {
  public:
    List(const PfoCall *call, int slot) : call_(call), slot_(slot) {}

    // The number of items so far.
    int64_t size() const { return pfo_list_size(call_, slot_); }

    // Allocates the next item. Throws if that fails, and Python sees the cause.
    Array<T> append(std::initializer_list<int64_t> shape) const {
        return append(shape.begin(), static_cast<int>(shape.size()));
    }
    Array<T> append(const int64_t *shape, int ndim) const {
        if (!pfo_allocate(call_, slot_, ndim, shape)) throw std::bad_alloc();
        return Array<T>(pfo_list_item(call_, slot_, size() - 1));
    }

  private:
    const PfoCall *call_;
    int slot_;
};

PFO_END_ARRAYS_

// What stream() returns: it converts to cudaStream_t, hipStream_t or void *.
struct Stream {
    void *handle;
    template <class T> operator T *() const { return static_cast<T *>(handle); }
};

// The host's services. A kernel that wants them takes one as its first parameter.
class Context {
  public:
    explicit Context(const PfoCall *call) : call_(call) {}

    // For the functions of <pyffiops/call.h>.
    const PfoCall *call() const { return call_; }

    // The stream on which a GPU kernel must queue all its work.
#if defined(__CUDACC__)
    cudaStream_t stream() const { return static_cast<cudaStream_t>(call_->stream); }
#else
    PFO_ABI_TAG_("any") Stream stream() const { return {call_->stream}; }
#endif

    int device_index() const { return call_->device_index; }
    int num_threads() const { return pfo_num_threads(call_); }

    // Workspace on the call's device, as from pfo_scratch: scratch(bytes), or scratch<T>(count).
    // Throws when there is none, which becomes a MemoryError.
    template <class T = void> T *scratch(size_t count) const {
        constexpr size_t each = sizeof(std::conditional_t<std::is_void_v<T>, char, T>);
        void *memory = pfo_scratch(call_, count > SIZE_MAX / each ? SIZE_MAX : count * each);
        if (!memory) throw std::bad_alloc();
        return static_cast<T *>(memory);
    }

    // Calls body(begin, end) over [0, count), as pfo_parallel_for does. If a body throws, so does
    // this, and Python sees the body's exception.
    template <class Body> void parallel_for(int64_t count, int64_t grain, const Body &body) const {
        if (count <= grain) { // saves the trip through the host
            if (count > 0) body(int64_t{0}, count);
            return;
        }
        auto run = [](const PfoCall *, int64_t begin, int64_t end, void *context) -> int {
            // A store of bytes might change what a lambda has captured, unless it is a local copy.
            constexpr bool is_copied = std::is_trivially_copy_constructible_v<Body> &&
                                       !std::is_copy_assignable_v<Body> && sizeof(Body) <= 512;
            std::conditional_t<is_copied, const Body, const Body &> own =
                *static_cast<const Body *>(context);
            own(begin, end);
            return PFO_OK;
        };
        if (pfo_parallel_for(call_, count, grain, run, const_cast<Body *>(&body)) != PFO_OK)
            throw std::runtime_error("a parallel loop failed");
    }

    template <class Body> void parallel_for(int64_t count, const Body &body) const {
        parallel_for(count, 1, body);
    }

  private:
    const PfoCall *call_;
};

} // namespace v1
} // namespace pfo

#endif
