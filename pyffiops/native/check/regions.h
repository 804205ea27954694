/* Whether strided arrays share a byte. cffi reads this file too, for calls that are traced. */
#ifndef PFO_REGIONS_H
#define PFO_REGIONS_H

#include <stdbool.h>
#include <stdint.h>

/* An array that is not empty. */
typedef struct Region {
    int64_t number;
    uint64_t address; /* of its first element */
    int itemsize, ndim;
    const int64_t *shape, *strides; /* which count elements */
    uint64_t start, stop;           /* for the search's own use */
} Region;

typedef struct Overlap {
    int64_t first, second; /* the regions' numbers, in order */
    int64_t comparisons;   /* how many pairs had to be compared */
} Overlap;

/* Finds two regions that share a byte, or whose strides are too intricate to rule that out. They
 * may interleave, as x[::2] and x[1::2] do. It reorders them. `found` begins as zeros. */
bool pfo_find_overlap(Region *regions, int64_t count, Overlap *found);

#endif
