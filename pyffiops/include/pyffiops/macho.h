/* How records, entries and the table get into a Mach-O library. See binary.h. */
#ifndef PYFFIOPS_MACHO_H
#define PYFFIOPS_MACHO_H

#include "abi.h"

/* Nothing refers to a record, so -dead_strip must be told to keep it. AddressSanitizer would put
 * guard zones between records, which the host reads as one block. */
#ifdef __clang__
#define PFO_PLAIN_ __attribute__((no_sanitize("address")))
#else
#define PFO_PLAIN_ __attribute__((no_reorder))
#endif
#define PFO_IN_SECTION_(name)                                                                      \
    __attribute__((used, section(name ",regular,no_dead_strip"), aligned(8))) PFO_PLAIN_

#define PFO_IN_RECORDS_ PFO_IN_SECTION_("__TEXT,pyffiops_records")
#define PFO_IN_ENTRIES_ PFO_IN_SECTION_("__DATA,pyffiops_entries")

#ifdef __cplusplus
extern "C" {
#endif

/* The linker defines these for each library, and makes a section that no object has. */
#define PFO_BOUND_(name) __asm__("section$" name) __attribute__((visibility("hidden")))
extern const char pfo_records_begin_[] PFO_BOUND_("start$__TEXT$pyffiops_records");
extern const char pfo_records_end_[] PFO_BOUND_("end$__TEXT$pyffiops_records");
extern const char pfo_entries_begin_[] PFO_BOUND_("start$__DATA$pyffiops_entries");
extern const char pfo_entries_end_[] PFO_BOUND_("end$__DATA$pyffiops_entries");

/* dyld joins weak symbols across libraries, but only where they are used, and no code uses this. */
extern const PfoTable pyffiops_op_table __attribute__((weak, visibility("default")));
const PfoTable pyffiops_op_table __attribute__((used)) = PFO_TABLE_CONTENT_;

#ifdef __cplusplus
}
#endif

#endif
