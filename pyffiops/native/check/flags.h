/* What is known of an array besides its layout. cffi reads this file too. */
#ifndef PFO_FLAGS_H
#define PFO_FLAGS_H

enum ArrayFlag {
    /* Its reader sets these. */
    READ_ONLY = 1,
    SWAPPED = 2,
    HAS_STREAM = 4,
    UNORDERED = 256, /* its owner queues work where we cannot, so a call must wait for its kernel */
    /* The signature and the call set these. */
    FORTRAN = 512,
    ON_HOST = 1024,
    SHAPE_ONLY = 2048, /* Shape[X], which needs no memory */
    MISALIGNED = 8,
    WRITTEN = 16,
    FRESH = 32, /* allocated by this call */
    NEEDS_COPY = 64,
    IN_OUT = 128, /* given as out= */
};

#endif
