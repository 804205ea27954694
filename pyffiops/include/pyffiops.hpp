// Write a pyffiops plugin in C++17, CUDA or HIP, with typed kernels:
//
//     PFO_OP(twice, "(x: T[*S]) -> (y: T[*S])", "Return 2 * x.");
//
//     template <class T> static void twice(pfo::Array<const T> x, pfo::Array<T> y) {
//         for (int64_t i = 0; i < x.size(); ++i) y[i] = 2 * x[i];
//     }
//     PFO_KERNELS(twice, cpu, twice<float>, twice<double>);
//
// A kernel takes the op's parameters in order, less type[Q] ones, and then its outputs:
//
//     T[...]                          pfo::Array<const T>, or pfo::View<const T, Rank>
//     Mut[T[...]], an output          pfo::Array<T>, or pfo::View<T, Rank>
//     Shape[T[...]]                   pfo::Shape<T>
//     X | None, X if ... else None    std::optional<X>; for an object, a pointer
//     int | T[...]                    std::variant<int64_t, pfo::Array<const T>>
//     int, float, bool, complex       int64_t, double, bool, std::complex<double>
//     str, Literal[...], bytes        std::string_view
//     list[X], tuple[X, X]            pfo::List<X>
//     Tree, Mut[Tree]                 const Tree &, Tree &
//     an int, float or bool output    int64_t &, double &, bool &
//     a str or bytes output           std::string &
//     a list[int] or list[str] output std::vector<int64_t> &, std::vector<std::string> &
//     list[Dynamic[T[...]]]           pfo::List<pfo::Dynamic<T>>
//     Dynamic[T[...]], a Tree output  pfo::Dynamic<T>, pfo::New<Tree>
//
// Include <variant> and <vector> yourself, where you use them.
//
// It may take a pfo::Context first. std::invalid_argument becomes ValueError, std::bad_alloc
// MemoryError, and any other exception pyffiops.KernelError. Everything in <pyffiops.h> works too.
#ifndef PYFFIOPS_HPP
#define PYFFIOPS_HPP

#if __cplusplus < 201703L && (!defined(_MSVC_LANG) || _MSVC_LANG < 201703L)
#error "pyffiops.hpp needs C++17: compile with -std=c++17, or /std:c++17"
#endif

#include "pyffiops.h"
#include "pyffiops/elementwise.hpp"
#include "pyffiops/typed.hpp"

// Registers functions as an op's kernels for a device, named as in PFO_KERNEL. Their parameter
// types give the dtypes, and pyffiops.register refuses any that disagree with the signature.
// Make them static: the linker merges templates of one name from a .cpp and a .cu file.
#define PFO_KERNELS(op, device, ...)                                                               \
    PFO_KERNELS_(PFO_UNIQUE_, #op "\0" #device, PFO_RUNNER_(PFO_RUN_ON_##device##_), __VA_ARGS__)

// PFO_CLASS(Tree) or PFO_CLASS(Tree, documentation) lets signatures name a C++ class. It stands in
// the class's namespace, before the kernels that use it, and may be in a header.
#define PFO_CLASS(...) PFO_EXPAND_(PFO_CLASS_(__VA_ARGS__, "", ""))

#define PFO_CLASS_(name, documentation, ...)                                                       \
    [[maybe_unused]] static constexpr const char *pfo_class_name_(const name *) { return #name; }  \
    PFO_TYPE_(PFO_UNIQUE_, #name, ::pfo::detail::destroy<name>, documentation, "")

// Registers functions of scalars as the kernels of an elementwise op, for cpu, or as __device__
// functions for cuda or rocm. Each takes the op's slots in order: inputs and attributes by value,
// and Mut arrays and outputs by reference. It may return the last output instead. On the CPU it may
// also take a `const Tree &`, a `const Tree *` or a std::string_view.
#define PFO_ELEMENTWISE(op, device, ...)                                                           \
    PFO_REGISTER_(PFO_UNIQUE_, #op "\0" #device,                                                   \
                  ::pfo::detail::ElementwiseKernels<::pfo::detail::Each_##device, __VA_ARGS__>)

#define PFO_KERNELS_(id, prefix, run, ...)                                                         \
    PFO_REGISTER_(id, prefix, ::pfo::detail::Kernels<run, __VA_ARGS__>)

#define PFO_REGISTER_(id, prefix, ...)                                                             \
    using PFO_JOIN_(id, _type) = __VA_ARGS__;                                                      \
    PFO_IN_RECORDS_ static constexpr auto id = PFO_JOIN_(id, _type)::records(prefix);              \
    PFO_IN_ENTRIES_ static auto PFO_JOIN_(id, _entry) = PFO_JOIN_(id, _type)::entries(id);         \
    PFO_KEEP_(PFO_JOIN_(id, _entry)) PFO_SEMICOLON_

#endif
