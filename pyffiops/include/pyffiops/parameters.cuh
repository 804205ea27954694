// Describes the parameters of a __global__ function, for pyffiops/build/launches/parameters.py.
//
// To compile quickly it includes nothing, so it knows our types only after <pyffiops/kernel.cuh>.
#ifndef PYFFIOPS_PARAMETERS_CUH
#define PYFFIOPS_PARAMETERS_CUH

struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;

namespace pfo_launch_ {

enum { other, number, pointer, view };
enum { no_dtype = 0, any_dtype = 63 }; // the others are PfoDTypes

struct Type {
    int kind, size, dtype, is_const, alignment, rank;
};

template <int Code> struct Is {
    static constexpr int dtype = Code;
};
template <class T>
using Integer = Is<(T(-1) < T(1) ? 2 : 6) + (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4)>;

template <class T, bool = __is_enum(T), class = void> struct Element : Is<no_dtype> {};
template <class T> struct Element<T, true> : Element<__underlying_type(T)> {};
template <class T>
struct Element<T, false, decltype(void(T().imag()))>
    : Is<Element<decltype(T().imag())>::dtype == 12   ? 14
         : Element<decltype(T().imag())>::dtype == 13 ? 15
                                                      : no_dtype> {};

#define PFO_ELEMENT_(T, ...)                                                                       \
    template <> struct Element<T> : __VA_ARGS__ {};
#define PFO_INTEGERS_(T)                                                                           \
    PFO_ELEMENT_(signed T, Integer<signed T>) PFO_ELEMENT_(unsigned T, Integer<unsigned T>)
PFO_INTEGERS_(char)
PFO_INTEGERS_(short)
PFO_INTEGERS_(int)
PFO_INTEGERS_(long)
PFO_INTEGERS_(long long)
PFO_ELEMENT_(char, Integer<char>)
PFO_ELEMENT_(void, Is<any_dtype>)
PFO_ELEMENT_(bool, Is<1>)
PFO_ELEMENT_(__half, Is<10>)
PFO_ELEMENT_(__nv_bfloat16, Is<11>)
PFO_ELEMENT_(float, Is<12>)
PFO_ELEMENT_(double, Is<13>)
PFO_ELEMENT_(float2, Is<14>)
PFO_ELEMENT_(double2, Is<15>)
PFO_ELEMENT_(__nv_fp8_e4m3, Is<19>)
PFO_ELEMENT_(__nv_fp8_e5m2, Is<21>)
#ifdef PYFFIOPS_FLOATS_HPP
template <PfoDType Code, class Format> struct Element<::pfo::Narrow<Code, Format>> : Is<Code> {};
#endif

// An incomplete type, and void, have no alignment.
template <class T, class = void> constexpr int alignment = 1;
template <class T> constexpr int alignment<T, decltype(void(sizeof(T)))> = alignof(T);

template <class T> struct Target : Element<T> {
    static constexpr int is_const = 0, aligned = alignment<T>;
};
template <class T> struct Target<const T> : Target<T> {
    static constexpr int is_const = 1;
};
template <class T> struct Target<volatile T> : Target<T> {};
template <class T> struct Target<const volatile T> : Target<const T> {};

template <class T> struct Describe {
    static constexpr Type type = {
        Element<T>::dtype == no_dtype ? other : number, sizeof(T), Element<T>::dtype, 0, 1, 0};
};
template <class T> struct Describe<T *> {
    static constexpr Type type = {
        pointer, 8, Target<T>::dtype, Target<T>::is_const, Target<T>::aligned, 0};
};
template <class T> struct Describe<T &> {
    static constexpr Type type = {other, 0, no_dtype, 0, 1, 0};
};
template <class T> struct Describe<T *__restrict__> : Describe<T *> {};
#ifdef PYFFIOPS_VIEW_HPP
template <class T, int Rank> struct Describe<::pfo::View<T, Rank>> {
    static constexpr Type type = {view,
                                  sizeof(::pfo::View<T, Rank>),
                                  Target<T>::dtype,
                                  Target<T>::is_const,
                                  Target<T>::aligned,
                                  Rank};
};
#endif

// The count comes first, so that there is something to write down even for no parameters.
template <class Function> struct Parameters;
template <class... Types> struct Parameters<void (*)(Types...)> {
    int count = 1 + sizeof...(Types);
    Type types[1 + sizeof...(Types)] = {Describe<Types>::type...};
};
template <class... Types>
struct Parameters<void (*)(Types...) noexcept> : Parameters<void (*)(Types...)> {};

} // namespace pfo_launch_

#endif
