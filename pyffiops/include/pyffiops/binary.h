/* Picks the header for the system's binary format. Nothing else knows the format. Each defines:
 *
 *   PFO_IN_RECORDS_, PFO_IN_ENTRIES_   before a static object, put it in that part of the table
 *   PFO_KEEP_(object)                  after one, keeps it from the linker's garbage collection.
 *                                      It is empty unless the format defines it
 *   PFO_IF_LINKED_(symbol)             makes a declared function that one, or NULL if it is not
 *                                      linked. A format that cannot do so leaves it undefined
 *   pyffiops_op_table                  in every object, so that no source file is special
 */
#ifndef PYFFIOPS_BINARY_H
#define PYFFIOPS_BINARY_H

#define PFO_JOIN2_(a, b) a##b
#define PFO_JOIN_(a, b) PFO_JOIN2_(a, b)

#if defined(__GNUC__) || defined(__clang__)
#define PFO_KEEP_BY_CONSTRUCTOR_(object)                                                           \
    __attribute__((constructor)) static void PFO_JOIN_(object, _keep)(void) {                      \
        const void *volatile kept = &object;                                                       \
        (void)kept;                                                                                \
    }
#endif

/* The table's initialiser, for a format that has declared these bounds. */
#define PFO_TABLE_CONTENT_                                                                         \
    {1,                                                                                            \
     sizeof(PfoTable),                                                                             \
     pfo_records_begin_,                                                                           \
     pfo_records_end_,                                                                             \
     pfo_entries_begin_,                                                                           \
     pfo_entries_end_}

#if defined(_WIN32)
#include "pe.h"
#elif defined(__APPLE__)
#include "macho.h"
#elif defined(__ELF__) || defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#include "elf.h"
#else
#error "pyffiops does not know this system's binary format"
#endif

#ifndef PFO_KEEP_
#define PFO_KEEP_(object)
#endif

#endif
