/* How records, entries and the table get into a Windows DLL. See binary.h. */
#ifndef PYFFIOPS_PE_H
#define PYFFIOPS_PE_H

#include "abi.h"

/* The linker joins sections whose names differ only after a $, in the order of what follows it. So
 * any object's $a and $z enclose every object's $m. They are zeros, as is the padding that an
 * incremental link adds, and readers skip zeros. */
#ifdef _MSC_VER
#pragma section(".pforec$a", read)
#pragma section(".pforec$m", read)
#pragma section(".pforec$z", read)
#pragma section(".pfoent$a", read, write)
#pragma section(".pfoent$m", read, write)
#pragma section(".pfoent$z", read, write)
#endif

/* Nothing refers to a record, so both the compiler and the linker must be made to keep it. */
#if defined(_MSC_VER) && defined(__clang__)
#define PFO_IN_SECTION_(name) __attribute__((used)) __declspec(allocate(name)) __declspec(align(8))
#elif defined(_MSC_VER)
#define PFO_IN_SECTION_(name) __declspec(allocate(name)) __declspec(align(8))
#ifdef __cplusplus
static inline bool pfo_keep_(const void *object) {
    static const void *volatile kept;
    kept = object;
    return kept != nullptr;
}
#define PFO_KEEP_(object) static const bool PFO_JOIN_(object, _keep) = pfo_keep_(&object);
#else
/* C has no such initialisers, and /Zc:inline removes unused statics, so an external pointer refers
 * to the record. The linker keeps one file's pointer of each name, and every file's section. That
 * does not hold with /GL or /Gw, which C must be compiled without. */
#define PFO_KEEP_(object) PFO_KEEP_AS_(object, PFO_JOIN_(object, _keep))
#define PFO_KEEP_AS_(object, name) PFO_KEEP_NAMED_(object, name)
#define PFO_KEEP_NAMED_(object, name)                                                              \
    __declspec(selectany) const void *name = &object;                                              \
    __pragma(comment(linker, "/include:" #name))
#endif
#else
#define PFO_IN_SECTION_(name) __attribute__((used, section(name), aligned(8)))
#define PFO_KEEP_(object) PFO_KEEP_BY_CONSTRUCTOR_(object)
#endif

/* gcc would reverse a file's records, and with them the order of an op's kernels. */
#if defined(__GNUC__) && !defined(__clang__)
#define PFO_IN_RECORDS_ PFO_IN_SECTION_(".pforec$m") __attribute__((no_reorder))
#else
#define PFO_IN_RECORDS_ PFO_IN_SECTION_(".pforec$m")
#endif
#define PFO_IN_ENTRIES_ PFO_IN_SECTION_(".pfoent$m")

#ifndef __CUDA_ARCH__
#ifdef __cplusplus
extern "C" {
#endif

PFO_IN_SECTION_(".pforec$a") static const char pfo_records_begin_[8] = {0};
PFO_IN_SECTION_(".pforec$z") static const char pfo_records_end_[8] = {0};
PFO_IN_SECTION_(".pfoent$a") static char pfo_entries_begin_[8] = {0};
PFO_IN_SECTION_(".pfoent$z") static char pfo_entries_end_[8] = {0};

/* The linker takes one object's. */
#ifdef __cplusplus
#define PFO_TABLE_ extern __declspec(dllexport) __declspec(selectany) const PfoTable
#else
#define PFO_TABLE_ __declspec(dllexport) __declspec(selectany) const PfoTable
#endif
PFO_TABLE_ pyffiops_op_table = PFO_TABLE_CONTENT_;

#ifdef __cplusplus
}
#endif
#endif

#endif
