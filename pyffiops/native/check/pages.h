/* Rules out, with no system call, that small arrays are two mappings of the same bytes. */
#ifndef PFO_PAGES_H
#define PFO_PAGES_H

#include <stdbool.h>
#include <stdint.h>

/* A byte has the same place within its page in every mapping. Ranges run from low to high. */
static inline bool meet_within_a_page(uintptr_t low, uintptr_t high, uintptr_t other_low,
                                      uintptr_t other_high) {
    enum { SMALLEST_PAGE = 4096 };
    uintptr_t ahead = (other_low - low) % SMALLEST_PAGE;
    return ahead < high - low || SMALLEST_PAGE - ahead < other_high - other_low;
}

#endif
