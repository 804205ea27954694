// Turns a C++ function's parameter types into a record, and a call's slots into its arguments.
#ifndef PYFFIOPS_TYPED_HPP
#define PYFFIOPS_TYPED_HPP

#include <optional>
#include <string>
#include <utility>

#include "views.hpp"

namespace pfo {
inline namespace v1 {

// The dtype of an element type. Specialise it for a type of your own with a dtype's layout.
template <class T, class = void> struct DTypeOf {
    static_assert(sizeof(T) == 0, "no dtype has this element type: specialise pfo::DTypeOf");
};

template <int Code> using DTypeIs = std::integral_constant<PfoDType, static_cast<PfoDType>(Code)>;

template <> struct DTypeOf<bool> : DTypeIs<PFO_BOOL> {};
template <> struct DTypeOf<float> : DTypeIs<PFO_FLOAT32> {};
template <> struct DTypeOf<double> : DTypeIs<PFO_FLOAT64> {};
template <PfoDType Code, class Format> struct DTypeOf<Narrow<Code, Format>> : DTypeIs<Code> {};

template <class T>
struct DTypeOf<T, std::enable_if_t<std::is_integral_v<T> && sizeof(T) <= 8>>
    : DTypeIs<(std::is_signed_v<T> ? PFO_INT8 : PFO_UINT8) + (sizeof(T) > 1) + (sizeof(T) > 2) +
              (sizeof(T) > 4)> {};

// std::complex and its CUDA twins, known by their members: <complex> is slow to compile.
template <class T>
struct DTypeOf<T, std::enable_if_t<std::is_floating_point_v<decltype(T().imag())> &&
                                   (sizeof(T) == 8 || sizeof(T) == 16)>>
    : DTypeIs<sizeof(T) == 8 ? PFO_COMPLEX64 : PFO_COMPLEX128> {};

// Two 4-bit floats, the first in the low bits.
struct float4_e2m1fn_x2 {
    uint8_t bits;
};
template <> struct DTypeOf<float4_e2m1fn_x2> : DTypeIs<PFO_FLOAT4_E2M1FN_X2> {};

#ifndef __HIPCC__
template <> struct DTypeOf<__half> : DTypeIs<PFO_FLOAT16> {};
template <> struct DTypeOf<__nv_bfloat16> : DTypeIs<PFO_BFLOAT16> {};
template <> struct DTypeOf<__nv_fp8_e4m3> : DTypeIs<PFO_FLOAT8_E4M3FN> {};
template <> struct DTypeOf<__nv_fp8_e5m2> : DTypeIs<PFO_FLOAT8_E5M2> {};
#endif
#ifdef __CUDACC__
template <> struct DTypeOf<float2> : DTypeIs<PFO_COMPLEX64> {}; // cuFloatComplex
template <> struct DTypeOf<double2> : DTypeIs<PFO_COMPLEX128> {};
#endif

namespace detail {
// The linker merges two of these exactly when it takes their functions for one. The functions' own
// addresses would not do, since it may also fold different functions whose code is the same.
template <auto Function> inline char identity = 0;

// Each file gets its own copy: what the linker merged could run one device's code for another.
namespace {

// Appends to `text`, or only counts when it is null.
struct Writer {
    char *text;
    size_t size;
    constexpr void put(char letter) {
        if (text) text[size] = letter;
        ++size;
    }
    constexpr void put(const char *word) {
        while (*word) put(*word++);
    }
};

constexpr const char *dtype_name(PfoDType dtype) {
#define PFO_DTYPE_NAME_(constant, name, code, bytes) dtype == constant ? name:
    return PFO_DTYPES(PFO_DTYPE_NAME_) "";
#undef PFO_DTYPE_NAME_
}

template <class T> void destroy(T *object) { delete object; }

// Each has `version`, the lowest ABI version that knows it; `write`, which spells it for a record;
// and `read`, which makes it of a slot.
template <class T, class = void> struct Parameter {
    static_assert(sizeof(T) == 0, "a kernel's parameters are those that <pyffiops.hpp> lists, "
                                  "after an optional pfo::Context");
};

template <int Version> struct Since {
    static constexpr int version = Version;
};

template <> struct Parameter<int64_t> : Since<1> {
    static constexpr void write(Writer &out) { out.put("int"); }
    static int64_t read(const PfoCall *call, int slot) { return pfo_int(call, slot); }
};

template <> struct Parameter<double> : Since<1> {
    static constexpr void write(Writer &out) { out.put("float"); }
    static double read(const PfoCall *call, int slot) { return pfo_float(call, slot); }
};

template <> struct Parameter<bool> : Since<1> {
    static constexpr void write(Writer &out) { out.put("bool"); }
    static bool read(const PfoCall *call, int slot) { return pfo_bool(call, slot); }
};

template <class T>
struct Parameter<
    T, std::enable_if_t<std::is_same_v<decltype(T().imag()), double> && !std::is_reference_v<T>>>
    : Since<2> {
    static constexpr void write(Writer &out) { out.put("complex"); }
    static T read(const PfoCall *call, int slot) {
        return T(pfo_complex(call, slot)[0], pfo_complex(call, slot)[1]);
    }
};

template <> struct Parameter<std::string_view> : Since<1> {
    static constexpr void write(Writer &out) { out.put("str"); }
    static std::string_view read(const PfoCall *call, int slot) {
        return {pfo_str(call, slot), static_cast<size_t>(pfo_size(call, slot))};
    }
};

template <class T> struct Parameter<Array<T>> : Since<1> {
    static constexpr void write(Writer &out) {
        out.put(std::is_const_v<T> ? "const " : "");
        out.put(dtype_name(DTypeOf<std::remove_const_t<T>>::value));
        out.put("[]");
    }
    static Array<T> read(const PfoCall *call, int slot) { return Array<T>(pfo_value(call, slot)); }
};

template <class T, int Rank> struct Parameter<View<T, Rank>> : Since<3> {
    static constexpr void write(Writer &out) {
        out.put(std::is_const_v<T> ? "const " : "");
        out.put(dtype_name(DTypeOf<std::remove_const_t<T>>::value));
        out.put('[');
        if (Rank >= 10) out.put(static_cast<char>('0' + Rank / 10));
        out.put(static_cast<char>('0' + Rank % 10));
        out.put(']');
    }
    static View<T, Rank> read(const PfoCall *call, int slot) {
        // A view has no room for the offset that goes with a handle.
        if (pfo_offset(call, slot) != 0)
            throw std::invalid_argument("this device's arrays need a pfo::Array, not a pfo::View");
        return view_of<T, Rank>(pfo_value(call, slot));
    }
};

template <class T> struct Parameter<Shape<T>> : Since<3> {
    static constexpr void write(Writer &out) {
        out.put("shape ");
        Parameter<Array<std::remove_const_t<T>>>::write(out);
    }
    static Shape<T> read(const PfoCall *call, int slot) { return Shape<T>(pfo_value(call, slot)); }
};

template <class T> struct Parameter<Dynamic<T>> : Since<2> {
    static constexpr void write(Writer &out) {
        out.put("dynamic ");
        Parameter<Array<T>>::write(out);
    }
    static Dynamic<T> read(const PfoCall *call, int slot) { return {call, slot}; }
};

template <class T> constexpr int optional_since = Parameter<T>::version > 2 ? 3 : 2;
template <class T> constexpr int optional_since<Array<T>> = 1;

template <class T> struct Parameter<std::optional<T>> : Since<optional_since<T>> {
    static constexpr void write(Writer &out) {
        out.put("optional ");
        Parameter<T>::write(out);
    }
    static std::optional<T> read(const PfoCall *call, int slot) {
        if (!pfo_present(call, slot)) return std::nullopt;
        return Parameter<T>::read(call, slot);
    }
};

template <class Item> struct Parameter<List<Item>> : Since<Parameter<Item>::version> {
    static constexpr void write(Writer &out) {
        out.put("list ");
        Parameter<Item>::write(out);
    }
    static List<Item> read(const PfoCall *call, int slot) {
        return List<Item>(pfo_value(call, slot));
    }
};

template <class T> struct Parameter<List<Dynamic<T>>> : Since<3> {
    static constexpr void write(Writer &out) {
        out.put("list ");
        Parameter<Dynamic<T>>::write(out);
    }
    static List<Dynamic<T>> read(const PfoCall *call, int slot) { return {call, slot}; }
};

// std::variant and std::vector are known by their members, as their headers are slow to compile.
template <template <class...> class Variant, class A, class B>
struct Parameter<Variant<A, B>,
                 std::void_t<decltype(std::declval<Variant<A, B>>().valueless_by_exception())>>
    : Since<3> {
    using Number = std::conditional_t<std::is_arithmetic_v<A>, A, B>;
    using Other = std::conditional_t<std::is_arithmetic_v<A>, B, A>;
    static constexpr void write(Writer &out) {
        Parameter<Number>::write(out);
        out.put(" or ");
        Parameter<Other>::write(out);
    }
    static Variant<A, B> read(const PfoCall *call, int slot) {
        if (pfo_is_array(call, slot)) return Parameter<Other>::read(call, slot);
        return Parameter<Number>::read(call, slot);
    }
};

template <class T> struct Parameter<T &, std::enable_if_t<std::is_arithmetic_v<T>>> : Since<2> {
    static constexpr void write(Writer &out) {
        out.put("out ");
        Parameter<T>::write(out);
    }
    static T &read(const PfoCall *call, int slot) {
        return *static_cast<T *>(pfo_data(call, slot));
    }
};

// It lives until the kernel has returned, and then gives its text to the host.
template <class String> struct TextOutput {
    const PfoCall *call;
    int slot;
    String text;
    operator String &() { return text; }
    ~TextOutput() { pfo_set_bytes(call, slot, text.data(), text.size()); }
};

template <class T>
struct Parameter<T &, std::enable_if_t<std::is_same_v<T, std::string>>> : Since<3> {
    static constexpr void write(Writer &out) { out.put("out str"); }
    static TextOutput<T> read(const PfoCall *call, int slot) { return {call, slot, {}}; }
};

template <class Vector> struct ListOutput {
    const PfoCall *call;
    int slot;
    Vector items;
    operator Vector &() { return items; }
    ~ListOutput() {
        if constexpr (std::is_arithmetic_v<typename Vector::value_type>)
            pfo_set_bytes(call, slot, items.data(), items.size() * sizeof items[0]);
        else
            for (const auto &text : items) pfo_append_str(call, slot, text.data(), text.size());
    }
};

// This spares every plugin the time that <vector> takes to compile.
template <class T, class = void> constexpr bool is_vector = false;
template <class T>
constexpr bool is_vector<T, std::void_t<decltype(std::declval<T &>().capacity()),
                                        decltype(std::declval<T &>().emplace_back())>> = true;

template <class T> struct Parameter<T &, std::enable_if_t<is_vector<T>>> : Since<3> {
    static constexpr void write(Writer &out) {
        out.put("list ");
        Parameter<typename T::value_type &>::write(out);
    }
    static ListOutput<T> read(const PfoCall *call, int slot) { return {call, slot, {}}; }
};

template <class T> using ClassName = decltype(pfo_class_name_(static_cast<T *>(nullptr)));

template <class T> struct Parameter<T &, std::void_t<ClassName<T>>> : Since<2> {
    static constexpr void write(Writer &out) {
        out.put(std::is_const_v<T> ? "const object " : "object ");
        out.put(pfo_class_name_(static_cast<T *>(nullptr)));
    }
    static T &read(const PfoCall *call, int slot) {
        return *static_cast<T *>(pfo_data(call, slot));
    }
};

template <class T> struct Parameter<T *, std::void_t<ClassName<T>>> : Since<2> {
    static constexpr void write(Writer &out) {
        out.put("optional ");
        Parameter<T &>::write(out);
    }
    static T *read(const PfoCall *call, int slot) { return static_cast<T *>(pfo_data(call, slot)); }
};

template <class T> struct Parameter<New<T>> : Since<2> {
    static constexpr void write(Writer &out) {
        out.put("out ");
        Parameter<T &>::write(out);
    }
    static New<T> read(const PfoCall *call, int slot) { return {call, slot}; }
};

// A const reference means its value, unless it is to an object.
template <class T, class = void> struct Plain {
    using type = std::decay_t<T>;
};
template <class T>
struct Plain<T &, std::enable_if_t<!std::is_const_v<T> && !std::is_same_v<T, Context>>> {
    using type = T &;
};
template <class T> struct Plain<const T &, std::void_t<ClassName<T>>> {
    using type = const T &;
};

constexpr int newest(std::initializer_list<int> versions) {
    int found = 1;
    for (int version : versions) found = version > found ? version : found;
    return found;
}

template <class... Slots> struct SlotTypes {
    static constexpr int version = newest({Parameter<Slots>::version...});

    static constexpr void write(Writer &out) {
        [[maybe_unused]] int index = 0;
        ((out.put(index++ ? "," : ""), Parameter<Slots>::write(out)), ...);
    }
    template <auto Function, size_t... I, class... Leading>
    static void apply([[maybe_unused]] const PfoCall *call, std::index_sequence<I...>,
                      Leading... leading) {
        Function(leading..., Parameter<Slots>::read(call, static_cast<int>(I))...);
    }
};

template <class... Slots> struct Parameters : SlotTypes<Slots...> {
    template <auto Function> static int run(const PfoCall *call) {
        SlotTypes<Slots...>::template apply<Function>(call, std::index_sequence_for<Slots...>());
        return PFO_OK;
    }
};

template <class... Slots> struct Parameters<Context, Slots...> : SlotTypes<Slots...> {
    template <auto Function> static int run(const PfoCall *call) {
        SlotTypes<Slots...>::template apply<Function>(call, std::index_sequence_for<Slots...>(),
                                                      Context(call));
        return PFO_OK;
    }
};

template <class Function> struct ParametersOf {
    static_assert(sizeof(Function) == 0, "a typed kernel is a function that returns void; "
                                         "register one that takes a PfoCall with PFO_KERNEL");
};
template <class... Types>
struct ParametersOf<void (*)(Types...)> : Parameters<typename Plain<Types>::type...> {};
template <class... Types>
struct ParametersOf<void (*)(Types...) noexcept> : Parameters<typename Plain<Types>::type...> {};

template <size_t Bytes> struct Record {
    PfoRecord header;
    char text[Bytes];
};

template <class T, size_t Count> struct Table {
    T items[Count];
};

// A PfoEntry that a constant expression can fill, as none may cast to a function pointer.
struct Entry {
    uint32_t size, version;
    const PfoRecord *record;
    PfoFunction function;
    const void *identity;
};

template <int (*Run)(const PfoCall *, PfoFunction), auto... Functions> struct Kernels {
    template <auto Function>
    static constexpr uint16_t version = ParametersOf<decltype(Function)>::version;

    template <auto Function> static int run(const PfoCall *call) {
        return Run(call, ParametersOf<decltype(Function)>::template run<Function>);
    }

    template <auto Function> static constexpr size_t text_size() {
        Writer counter{nullptr, 0};
        ParametersOf<decltype(Function)>::write(counter);
        return counter.size + 1;
    }

    static constexpr size_t longest_text() {
        size_t longest = 0;
        ((longest = text_size<Functions>() > longest ? text_size<Functions>() : longest), ...);
        return longest;
    }

    template <auto Function, size_t Prefix>
    static constexpr auto record(const char (&prefix)[Prefix]) {
        Record<(Prefix + longest_text() + 3) / 4 * 4> made{};
        made.header = {PFO_RECORD_MAGIC, sizeof made, version<Function>, PFO_RECORD_TYPED_KERNEL};
        Writer out{made.text, 0};
        for (char letter : prefix) out.put(letter);
        ParametersOf<decltype(Function)>::write(out);
        return made;
    }

    template <size_t Prefix> static constexpr auto records(const char (&prefix)[Prefix]) {
        using Made = Record<(Prefix + longest_text() + 3) / 4 * 4>;
        return Table<Made, sizeof...(Functions)>{{record<Functions>(prefix)...}};
    }

    template <class Records> static constexpr auto entries(const Records &records) {
        size_t index = 0;
        return Table<Entry, sizeof...(Functions)>{
            {{sizeof(PfoEntry), version<Functions>, &records.items[index++].header, run<Functions>,
              &identity<Functions>}...}};
    }
};

} // namespace
} // namespace detail
} // namespace v1
} // namespace pfo

#endif
