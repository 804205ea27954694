// Turns a scalar __device__ function into an elementwise kernel. Include <pyffiops.hpp>.
//
// The host cuts a call into PfoPieces, nearly always one, and each of them is a launch.
#ifndef PYFFIOPS_ELEMENTWISE_GPU_HPP
#define PYFFIOPS_ELEMENTWISE_GPU_HPP

#include "elementwise.hpp"

namespace pfo {
inline namespace v1 {
namespace detail {
namespace {

// Divides a number below 2^31 by multiplying, which saves a GPU some twenty instructions.
struct Divisor {
    uint32_t value, multiplier, shift;

    static Divisor of(uint32_t value) {
        uint32_t shift = 0;
        while ((uint64_t{1} << shift) < value) ++shift;
        return {value, uint32_t((((uint64_t{1} << shift) - value) << 32) / value + 1), shift};
    }

    __device__ uint32_t quotient(uint32_t n) const {
        return (__umulhi(n, multiplier) + n) >> shift;
    }
};

// A PfoPiece as a launch's argument, with no room for operands that it lacks.
template <int Count> struct Launch {
    uint32_t groups;
    int32_t ndim;
    uint32_t dense;
    char *data[Count];
    int64_t strides[PFO_PIECE_AXES][Count];
    Divisor shape[PFO_PIECE_AXES];
    alignas(16) char elements[Count][16];

    explicit Launch(const PfoPiece &piece)
        : groups(piece.groups), ndim(piece.ndim), dense(uint32_t(piece.dense)), strides(), shape() {
        PFO_MEMCPY_(data, piece.data, sizeof data);
        PFO_MEMCPY_(elements, piece.elements, sizeof elements);
        for (int axis = 0; axis < ndim; ++axis) {
            shape[axis] = Divisor::of(piece.shape[axis]);
            PFO_MEMCPY_(strides[axis], piece.strides[axis], sizeof strides[axis]);
        }
    }
};

// Neighbouring elements, which move between memory and registers 16 bytes at a time.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Group {
    T items[Width];
};

// One operand's elements in one thread. Loading and unpacking are apart, since to touch what was
// loaded would make the next operand's load wait for it.
template <class One, int Width> struct Registers {
    using T = typename One::Element;
    using Word = std::conditional_t<(sizeof(T) < 4 && sizeof(T) * Width >= 4), uint32_t, T>;
    using Words = Group<Word, sizeof(T) * Width / sizeof(Word)>;

    Words loaded;
    T repeated;
    Group<T, Width> group;

    __device__ void take_element(const char *element) {
        PFO_MEMCPY_(static_cast<void *>(&repeated), element, sizeof(T));
    }

    __device__ void take_words() {
        PFO_MEMCPY_(static_cast<void *>(&group), &loaded, sizeof group);
    }

    __device__ void repeat() {
#pragma unroll
        for (int i = 0; i < Width; ++i) group.items[i] = repeated;
    }
};

// An operand of a piece that counts groups, each of them dense or one element repeated.
template <class One, int Width, int Count> struct Grouped : Registers<One, Width> {
    using typename Registers<One, Width>::T;
    using typename Registers<One, Width>::Words;
    char *place;

    __device__ void load(const Launch<Count> &launch) {
        this->take_element(launch.elements[One::slot]);
        if (launch.strides[0][One::slot])
            this->loaded = *reinterpret_cast<const Words *>(place);
        else if (launch.data[One::slot])
            this->repeated = *reinterpret_cast<const T *>(place);
    }

    __device__ void unpack(const Launch<Count> &launch) {
        launch.strides[0][One::slot] ? this->take_words() : this->repeat();
    }

    __device__ void store(const Launch<Count> &) {
        *reinterpret_cast<Group<T, Width> *>(place) = this->group;
    }

    // Finds every operand's group at once, which saves dividing for each.
    template <class... All>
    __device__ static void find(const Launch<Count> &launch, uint32_t index,
                                Grouped<All, Width, Count> &...all) {
        ((all.place = launch.data[All::slot]), ...);
#pragma unroll
        for (int axis = 0; axis < PFO_PIECE_AXES; ++axis) {
            if (axis + 1 == launch.ndim) {
                ((all.place += index * launch.strides[axis][All::slot]), ...);
                break;
            }
            uint32_t rest = launch.shape[axis].quotient(index);
            uint32_t position = index - rest * launch.shape[axis].value;
            ((all.place += position * launch.strides[axis][All::slot]), ...);
            index = rest;
        }
    }

    __host__ __device__ static uint32_t threads(uint32_t groups) { return groups; }
};

// An operand of a piece that counts single elements. A thread still takes several, which may lie in
// different rows: together from an operand that is dense throughout, and else one by one.
template <class One, int Width, int Count> struct Gathered : Registers<One, Width> {
    using typename Registers<One, Width>::T;
    using typename Registers<One, Width>::Words;
    uint32_t first;

    __device__ bool is_whole(const Launch<Count> &launch) const {
        return launch.dense >> One::slot & 1 && first + Width <= launch.groups;
    }

    __device__ T *whole(const Launch<Count> &launch) const {
        return reinterpret_cast<T *>(launch.data[One::slot]) + first;
    }

    // Each row that has ended adds a jump, which saves working out remainders. The sums may wrap
    // around. The last thread takes the last element again in place of any beyond it.
    __device__ __forceinline__ void find_each(const Launch<Count> &launch,
                                              uint32_t *offsets) const {
        uint32_t index[Width], stride = uint32_t(launch.strides[0][One::slot]);
#pragma unroll
        for (int i = 0; i < Width; ++i) {
            index[i] = first + i < launch.groups - 1 ? first + i : launch.groups - 1;
            offsets[i] = index[i] * stride;
        }
#pragma unroll 1
        for (int axis = 1; axis < launch.ndim; ++axis) {
            Divisor row = launch.shape[axis - 1];
            uint32_t back = row.value * stride;
            stride = uint32_t(launch.strides[axis][One::slot]);
#pragma unroll
            for (int i = 0; i < Width; ++i) {
                index[i] = row.quotient(index[i]);
                offsets[i] += index[i] * (stride - back);
            }
        }
    }

    __device__ T &at(const Launch<Count> &launch, uint32_t offset) const {
        return *reinterpret_cast<T *>(launch.data[One::slot] + int32_t(offset));
    }

    __device__ __forceinline__ void load(const Launch<Count> &launch) {
        if (is_whole(launch)) {
            this->loaded = *reinterpret_cast<const Words *>(whole(launch));
            return;
        }
        if (launch.data[One::slot]) {
            uint32_t offsets[Width];
            find_each(launch, offsets);
#pragma unroll
            for (int i = 0; i < Width; ++i) this->group.items[i] = at(launch, offsets[i]);
        } else {
            this->take_element(launch.elements[One::slot]);
            this->repeat();
        }
        PFO_MEMCPY_(static_cast<void *>(&this->loaded), &this->group, sizeof(Words));
    }

    __device__ void unpack(const Launch<Count> &) { this->take_words(); }

    __device__ __forceinline__ void store(const Launch<Count> &launch) {
        if (is_whole(launch)) {
            *reinterpret_cast<Group<T, Width> *>(whole(launch)) = this->group;
            return;
        }
        uint32_t offsets[Width];
        find_each(launch, offsets);
#pragma unroll
        for (int i = 0; i < Width; ++i) at(launch, offsets[i]) = this->group.items[i];
    }

    template <class... All>
    __device__ static void find(const Launch<Count> &, uint32_t index,
                                Gathered<All, Width, Count> &...all) {
        ((all.first = index * Width), ...);
    }

    __host__ __device__ static uint32_t threads(uint32_t count) { return (count - 1) / Width + 1; }
};

template <auto Function, template <class, int, int> class Way, int Width,
          class Inputs = typename ScalarTypesOf<decltype(Function)>::Inputs,
          class All = typename ScalarTypesOf<decltype(Function)>::All>
struct Thread;

// What one thread does, where `Way` is Grouped or Gathered.
template <auto Function, template <class, int, int> class Way, int Width, class... Inputs,
          class First, class... Others>
struct Thread<Function, Way, Width, Operands<Inputs...>, Operands<First, Others...>>
    : Way<First, Width, 1 + sizeof...(Others)>, Way<Others, Width, 1 + sizeof...(Others)>... {
    template <class One> using Part = Way<One, Width, 1 + sizeof...(Others)>;
    using Arguments = Launch<1 + sizeof...(Others)>;
    using Output = typename ScalarTypesOf<decltype(Function)>::Output;
    using Part<First>::threads;

    template <class One> __device__ Part<One> &of() { return *this; }

    template <class... Each>
    __device__ __forceinline__ void run_all(const Arguments &launch, uint32_t index) {
        Part<First>::find(launch, index, of<Each>()...);
        ((Each::is_read ? of<Each>().load(launch) : void()), ...);
        ((Each::is_read ? of<Each>().unpack(launch) : void()), ...);
#pragma unroll
        for (int i = 0; i < Width; ++i) {
            if constexpr (std::is_void_v<Output>)
                Function(of<Inputs>().group.items[i]...);
            else
                of<Output>().group.items[i] = Function(of<Inputs>().group.items[i]...);
        }
        ((Each::is_written && launch.data[Each::slot] ? of<Each>().store(launch) : void()), ...);
    }

    __device__ __forceinline__ void run(const Arguments &launch, uint32_t index) {
        run_all<First, Others...>(launch, index);
    }
};

constexpr int elementwise_threads = 256;

template <class Work>
__global__ void __launch_bounds__(elementwise_threads)
    elementwise(typename Work::Arguments launch) {
    uint32_t index = blockIdx.x * elementwise_threads + threadIdx.x;
    Work work;
    if (index < Work::threads(launch.groups)) work.run(launch, index);
}

template <auto Function, class All = typename ScalarTypesOf<decltype(Function)>::All>
struct EachOnGpu;

template <auto Function, class... Each> struct EachOnGpu<Function, Operands<Each...>> {
    static_assert((bool{Each::has_elements} && ...),
                  "only on the CPU can an elementwise function take an object or a string");

#ifdef __HIPCC__
    using Queue = hipStream_t;
#else
    using Queue = cudaStream_t;
#endif

    // As many elements as fill 16 bytes of the operands that are surely, or nearly surely, arrays.
    static constexpr int width() {
        size_t widest = 1, sizes[] = {Each::is_written || size_t{Each::slot} == 0
                                          ? sizeof(typename Each::Element)
                                          : 1 ...};
        for (size_t size : sizes) widest = size > widest ? size : widest;
        return int(16 / widest);
    }

    template <class Work> static void start(const PfoCall *call, const PfoPiece *piece) {
        unsigned blocks = (Work::threads(piece->groups) - 1) / elementwise_threads + 1;
        elementwise<Work><<<blocks, elementwise_threads, 0, static_cast<Queue>(call->stream)>>>(
            Launch<sizeof...(Each)>(*piece));
    }

    static int launch(const PfoCall *call, const PfoPiece *piece) {
        if (piece->width > 1)
            start<Thread<Function, Grouped, width()>>(call, piece);
        else
            start<Thread<Function, Gathered, (width() < 8 ? width() : 8)>>(call, piece);
        return PFO_OK;
    }

    static int kernel(const PfoCall *call) {
        static const uint8_t operands[] = {Each::code..., 0};
        if (!PFO_NEED_(call, for_each_piece)) return PFO_RUNTIME_ERROR;
        return call->host->for_each_piece(call, operands, width(), launch);
    }
};

#ifdef __HIPCC__
template <auto Function> struct Each_rocm {
    static int run(const PfoCall *call) { return pfo_run_rocm_(call, EachOnGpu<Function>::kernel); }
};
#else
template <auto Function> struct Each_cuda {
    static int run(const PfoCall *call) { return pfo_run_cuda_(call, EachOnGpu<Function>::kernel); }
};
#endif

} // namespace
} // namespace detail
} // namespace v1
} // namespace pfo

#endif
