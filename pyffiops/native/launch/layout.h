/* The launches that make up a kernel with no host code. cffi reads this file too, so that
 * pyffiops/calling/launches.py fills these very structs. A `slot` counts the op's slots and then
 * its scratch arrays, and a `node` is a place in Launches.nodes. */
#ifndef PFO_LAUNCH_LAYOUT_H
#define PFO_LAUNCH_LAYOUT_H

#include "../check/plan.h"

enum { LAUNCH_DEVICES = 128 };

/* A cubin, a fatbin, or PTX and a NUL. All the ops of a plugin share it. */
typedef struct GpuImage {
    const uint64_t *data;
    const char *title;             /* "9.0" or "PTX for 8.0" */
    int lowest, highest;           /* the compute capabilities that may run it, such as 90 */
    int release;                   /* of the CUDA that made it, such as 13000, or 0 */
    void *modules[LAUNCH_DEVICES]; /* NULL until it is loaded on that GPU */
} GpuImage;

/* A kernel in one image. */
typedef struct GpuCode {
    GpuImage *image;
    const char *symbol;
    /* Triton's code decides these itself. For other code they are 0. */
    int threads, shared_bytes;
    long long workspace_bytes; /* of global memory, for each block */
} GpuCode;

/* Beside the PfoDTypes of numbers, what an argument may be. */
enum { PASS_POINTER = 100, PASS_VIEW, PASS_WORKSPACE };

typedef struct LaunchArgument {
    const char *text; /* as it was written */
    int type, bytes;
    int slot;           /* of an array or a complex number */
    int node;           /* of any other number */
    int is_float;       /* whether the node gives the bits of a double */
    int rank;           /* of a view */
    long long multiple; /* what an address or an integer must be a multiple of: a power of 2 */
    /* For a pointer, a bit for each axis whose stride need not be dense. */
    unsigned free_strides, free_strides_from_end;
} LaunchArgument;

/* One compiled form of a kernel. A launch takes the first that fits the call. */
typedef struct Variant {
    int condition; /* a node, or -1 */
    int block[3], shared;
    int cluster, is_cooperative, may_overlap;
    int is_narrow; /* whether it is only for arrays that span less than 2^31 elements */
    /* A bit for each slot that it may fill, and for each that an earlier launch must have. */
    unsigned long long fills, needs;
    int argument_count, code_count;
    LaunchArgument *arguments;
    GpuCode *codes;               /* the best first */
    void *loaded[LAUNCH_DEVICES]; /* NULL until it is loaded on that GPU */
} Variant;

typedef struct Launch {
    const char *name;
    int grid[3];
    int variant_count;
    Variant *variants;
} Launch;

typedef struct LaunchScratch {
    const char *name;
    int dtype, shape;
} LaunchScratch;

typedef struct Launches {
    int launch_count, name_count, scratch_count;
    int is_debug;
    Launch *launches;
    int *names; /* the slot of each name in the nodes: an int, or a list of them */
    LaunchScratch *scratch;
    Node *nodes;
    const char **slot_names;
    unsigned long long uninitialized; /* a bit for each output that is not Zeros */
} Launches;

/* The function and the precheck of every Kernel that has `launches`. */
int pfo_launch(const PfoCall *call);
int pfo_launch_precheck(const PfoCall *call);

#endif
