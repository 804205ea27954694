// Turns a scalar C++ function into an elementwise kernel for the CPU. Include <pyffiops.hpp>.
//
// Its types do not show which parameters are arrays and which attributes, and nothing here needs
// to know: to a loop, an attribute is an array that is broadcast along every axis.
#ifndef PYFFIOPS_ELEMENTWISE_HPP
#define PYFFIOPS_ELEMENTWISE_HPP

#include "elementwise.h"
#include "typed.hpp"

namespace pfo {
inline namespace v1 {
namespace detail {
namespace {

// What a scalar function does with one slot.
template <size_t Slot, class T, int Access> struct Operand {
    using Element = T;
    enum : size_t { slot = Slot, code = sizeof(T) | Access };
    enum : bool {
        has_elements = true,
        is_read = Access != PFO_OPERAND_WRITTEN,
        is_written = Access != PFO_OPERAND_READ
    };

    static constexpr void write(Writer &out) {
        out.put(dtype_name(DTypeOf<T>::value));
        out.put(is_written ? "&" : "");
    }
};

// A slot that the loop reads from the call, once: an object or a string.
template <size_t Slot, class T> struct OperandInCall {
    enum : size_t { slot = Slot, code = PFO_OPERAND_READ };
    enum : bool { has_elements = false, is_read = false, is_written = false };

    struct Reference {
        std::remove_reference_t<T> *pointer;
        operator T() const { return *pointer; }
    };
    using Element = std::conditional_t<std::is_reference_v<T>, Reference, T>;

    static constexpr void write(Writer &out) { Parameter<T>::write(out); }

    static Element read(const PfoCall *call) {
        if constexpr (std::is_reference_v<T>)
            return {Parameter<std::remove_reference_t<T> *>::read(call, int{Slot})};
        else
            return Parameter<T>::read(call, int{Slot});
    }
};

template <class T, class = void> constexpr bool is_in_call = std::is_same_v<T, std::string_view>;
template <class T>
constexpr bool is_in_call<T, std::void_t<ClassName<std::remove_pointer_t<T>>>> = true;

template <size_t Slot, class T>
using OperandFor = std::conditional_t<
    is_in_call<std::decay_t<T>>, OperandInCall<Slot, typename Plain<T>::type>,
    Operand<Slot, std::decay_t<T>,
            std::is_same_v<T, std::decay_t<T> &> ? PFO_OPERAND_READ | PFO_OPERAND_WRITTEN
                                                 : PFO_OPERAND_READ>>;

// An element for each operand. The function sees only these copies, so `out=x` cannot upset it.
template <class Each> struct ElementOf {
    typename Each::Element value;
};

template <class... Each> struct Operands {
    static_assert(sizeof...(Each) <= PFO_MAX_OPERANDS,
                  "an elementwise op has at most 16 parameters and outputs");
    struct Elements : ElementOf<Each>... {};

    enum : uint16_t { version = (bool{Each::has_elements} && ...) ? 2 : 3 };

    static constexpr void write(Writer &out) {
        ((out.put(size_t{Each::slot} ? "," : ""), Each::write(out)), ...);
    }
};

template <class Result, class Slots, class... Types> struct ScalarTypes;

template <class Result, size_t... I, class... Types>
struct ScalarTypes<Result, std::index_sequence<I...>, Types...> {
    using Inputs = Operands<OperandFor<I, Types>...>;
    using Output = Operand<sizeof...(I), Result, PFO_OPERAND_WRITTEN>;
    using All = Operands<OperandFor<I, Types>..., Output>;
};

template <size_t... I, class... Types>
struct ScalarTypes<void, std::index_sequence<I...>, Types...> {
    using Inputs = Operands<OperandFor<I, Types>...>;
    using Output = void;
    using All = Inputs;
};

template <class Function> struct ScalarTypesOf {
    static_assert(sizeof(Function) == 0, "PFO_ELEMENTWISE takes functions of scalars");
};
template <class Result, class... Types>
struct ScalarTypesOf<Result (*)(Types...)>
    : ScalarTypes<Result, std::index_sequence_for<Types...>, Types...> {};
template <class Result, class... Types>
struct ScalarTypesOf<Result (*)(Types...) noexcept> : ScalarTypesOf<Result (*)(Types...)> {};

// A PfoDenseLoop. The slot `Repeated`, if there is such a one, has a single element.
template <auto Function, size_t Repeated,
          class Inputs = typename ScalarTypesOf<decltype(Function)>::Inputs,
          class All = typename ScalarTypesOf<decltype(Function)>::All>
struct DenseLoop;

template <auto Function, size_t Repeated, class... Inputs, class... Each>
struct DenseLoop<Function, Repeated, Operands<Inputs...>, Operands<Each...>> {
    using Output = typename ScalarTypesOf<decltype(Function)>::Output;

    template <class One, bool Once>
    static void load(ElementOf<One> &element, const PfoCall *call, void *data, int64_t i) {
        if constexpr (Once && !One::has_elements)
            element.value = One::read(call);
        else if constexpr (One::is_read && Once == (One::slot == Repeated))
            element.value = static_cast<typename One::Element *>(data)[i];
    }

    template <class One> static void store(ElementOf<One> &element, void *data, int64_t i) {
        if constexpr (One::is_written)
            static_cast<typename One::Element *>(data)[i] = element.value;
    }

    PFO_QUIET_
    static int loop(const PfoCall *call, int64_t count, void *const *data) {
        void *const at[] = {data[Each::slot]...};
        typename Operands<Each...>::Elements all;
        (load<Each, true>(all, call, at[Each::slot], 0), ...);
        PFO_INDEPENDENT_
        for (int64_t i = 0; i < count; ++i) {
            (load<Each, false>(all, call, at[Each::slot], i), ...);
            if constexpr (std::is_void_v<Output>)
                Function(static_cast<ElementOf<Inputs> &>(all).value...);
            else
                static_cast<ElementOf<Output> &>(all).value =
                    Function(static_cast<ElementOf<Inputs> &>(all).value...);
            (store<Each>(all, at[Each::slot], i), ...);
        }
        return PFO_OK;
    }
    PFO_END_QUIET_

    PFO_VECTORISED_(loop, loop)
};

template <auto Function, class All = typename ScalarTypesOf<decltype(Function)>::All>
struct EachOnCpu;

template <auto Function, class... Each> struct EachOnCpu<Function, Operands<Each...>> {
    static constexpr size_t last_input() {
        size_t last = 0;
        ((last = Each::is_written || !Each::has_elements ? last : size_t{Each::slot}), ...);
        return last;
    }

    // The last of several inputs is often an attribute or a number, and belongs in a register.
    static int run(const PfoCall *call) {
        static const uint8_t operands[] = {Each::code..., 0};
        PfoDenseLoop repeating = nullptr;
        if constexpr (last_input() > 0) repeating = DenseLoop<Function, last_input()>::loop_fastest;
        return pfo_for_each_run_(call, operands, DenseLoop<Function, SIZE_MAX>::loop_fastest,
                                 repeating);
    }
};

template <auto Function> struct Each_cpu : EachOnCpu<Function> {};

// The records and entries of one PFO_ELEMENTWISE.
template <template <auto> class Device, auto... Functions> struct ElementwiseKernels {
    template <class Function>
    static constexpr uint16_t version = ScalarTypesOf<Function>::All::version;

    template <class Function> static constexpr size_t write(Writer out) {
        ScalarTypesOf<Function>::All::write(out);
        out.put('\0');
        out.put("elementwise");
        return out.size + 1;
    }

    static constexpr size_t longest_text() {
        size_t longest = 0, sizes[] = {write<decltype(Functions)>({nullptr, 0})...};
        for (size_t size : sizes) longest = size > longest ? size : longest;
        return longest;
    }

    template <class Made, class Function, size_t Prefix>
    static constexpr Made record(const char (&prefix)[Prefix]) {
        Made made{};
        made.header = {PFO_RECORD_MAGIC, sizeof made, version<Function>, PFO_RECORD_TYPED_KERNEL};
        Writer out{made.text, 0};
        for (char letter : prefix) out.put(letter);
        write<Function>(out);
        return made;
    }

    template <size_t Prefix> static constexpr auto records(const char (&prefix)[Prefix]) {
        using Made = Record<(Prefix + longest_text() + 3) / 4 * 4>;
        return Table<Made, sizeof...(Functions)>{{record<Made, decltype(Functions)>(prefix)...}};
    }

    // They have no identity, since one __host__ __device__ function may be used for both.
    template <class Records> static constexpr auto entries(const Records &records) {
        size_t index = 0;
        return Table<PfoEntry, sizeof...(Functions)>{
            {{sizeof(PfoEntry), version<decltype(Functions)>, &records.items[index++].header,
              Device<Functions>::run, nullptr}...}};
    }
};

} // namespace
} // namespace detail
} // namespace v1
} // namespace pfo

template <PfoDType Code, class Format> struct PfoCTypeOf_<pfo::Narrow<Code, Format>> {
    enum { code = Code };
};

#if defined(__CUDACC__) || defined(__HIPCC__)
#include "elementwise_gpu.hpp"
#endif

#endif
