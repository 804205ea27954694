/* How records, entries and the table get into an ELF library. See binary.h. */
#ifndef PYFFIOPS_ELF_H
#define PYFFIOPS_ELF_H

#include "abi.h"

/* Nothing refers to a record, so the linker must be told to keep it. PFO_KEEP_ does that from a
 * constructor where the compiler lacks `retain`, which nvcc's front end does not pass on. */
#if defined(__HIP_DEVICE_COMPILE__)
#define PFO_IN_SECTION_(name) __attribute__((unused))
#elif __has_attribute(retain) && !defined(__NVCC__) && !defined(PFO_NO_RETAIN)
#define PFO_IN_SECTION_(name) __attribute__((used, retain, section(name), aligned(8)))
#else
#define PFO_IN_SECTION_(name) __attribute__((used, section(name), aligned(8)))
#define PFO_KEEP_(object) PFO_KEEP_BY_CONSTRUCTOR_(object)
#endif

/* gcc would reverse a file's records, and with them the order of an op's kernels. */
#if __has_attribute(no_reorder) && !defined(__NVCC__)
#define PFO_IN_ORDER_ __attribute__((no_reorder))
#else
#define PFO_IN_ORDER_
#endif

#define PFO_IN_RECORDS_ PFO_IN_SECTION_("pyffiops_records") PFO_IN_ORDER_
#define PFO_IN_ENTRIES_ PFO_IN_SECTION_("pyffiops_entries")

/* Names a function of a GPU runtime without needing its header. It is NULL if none is linked. */
#define PFO_IF_LINKED_(symbol) __attribute__((weakref(symbol), unused))

#if !defined(__HIP_DEVICE_COMPILE__)
#ifdef __cplusplus
extern "C" {
#endif

/* The linker defines these. Hidden, so that they are never another library's. */
#define PFO_BOUND_ __attribute__((weak, visibility("hidden")))
extern const char __start_pyffiops_records[] PFO_BOUND_, __stop_pyffiops_records[] PFO_BOUND_;
extern const char __start_pyffiops_entries[] PFO_BOUND_, __stop_pyffiops_entries[] PFO_BOUND_;

/* Weak, so that every object may define it and no source file is special. */
extern const PfoTable pyffiops_op_table __attribute__((weak, visibility("default")));
const PfoTable pyffiops_op_table __attribute__((used)) = {1,
                                                          sizeof(PfoTable),
                                                          __start_pyffiops_records,
                                                          __stop_pyffiops_records,
                                                          __start_pyffiops_entries,
                                                          __stop_pyffiops_entries};

#ifdef __cplusplus
}
#endif
#endif

#endif
