/* The check of a call, on plain descriptors. Every host of ops uses it, with or without Python.
 *
 * A host begins a check, gives each parameter a value, and takes the steps below in their order.
 * A step returns 0, or -1 (or NULL) with a PfoStatus and a message in `invocation`. The message
 * names the argument, and is meant to follow "<plan->name>(): ". tests/native/plain_host.c is such
 * a host. */
#ifndef PFO_CHECK_H
#define PFO_CHECK_H

#include <stdlib.h>
#include <string.h>

#include "../runtime/invocation.h"
#include "flags.h"
#include "plan.h"

/* The address of arrays with nothing to point at. It is aligned for anything, and not NULL. */
#define NO_DATA ((void *)256)

/* In the sketch of a Dynamic output, the size that stands for a name, and back again. */
#define DYNAMIC_AXIS(name_or_size) (-2 - (name_or_size))

/* The value of whatever is None or left out. */
extern PfoValue absent_value;

typedef struct Array {
    PfoValue value;              /* first, so that a slot leads back here */
    const int64_t *byte_strides; /* NULL if it is dense */
    uintptr_t low, high;         /* the bytes that it spans */
    uintptr_t handle;            /* the opaque memory in which they lie, or 0 */
    struct Array *next;
    int64_t item;  /* its place in a list, or -1 */
    int parameter; /* its number in the plan, or -1 if it only sets the device, as like= does */
    int device, device_index;
    int flags;

    /* These are the host's. The check never reads them. */
    void *object;
    const struct ArrayKind *kind; /* which decides its stream, and the kind of the outputs */
    void *stream;                 /* with HAS_STREAM: where its owner queues work on it */
    void *on_write;               /* what to call before a kernel writes it */
} Array;

typedef struct Check Check;

/* What the check asks of its host. A host that fails keeps its own record of why. */
typedef struct Host {
    /* Returns an accepted array for an output, or for an item of one. `order`, unless NULL, lists
     * the axes from the slowest in memory to the fastest. */
    PfoValue *(*allocate)(Check *check, int output, int64_t item, int dtype, int ndim,
                          const int64_t *shape, const int *order);
    /* Returns the slot of an output that the kernel makes. Only a Dynamic array has a sketch. */
    PfoValue *(*await_output)(Check *check, int output, const PfoValue *sketch);
    /* Whether an array's memory surely has no second address, which saves a system call. */
    bool (*owns_memory)(const Array *array);
} Host;

/* The failures that a host may want to word better, or to raise as errors of their own kind. */
typedef enum { OTHER_FAILURE, OTHER_DEVICE, NO_KERNEL, WRONG_SHAPE, OUTPUT_DTYPE } Refusal;

struct Check {
    const Plan *plan;
    const Host *host;
    PfoValue **values; /* one for each parameter and output; a type[Q] has only its dtype */
    Binding *bindings;
    Array *arrays, **last_array;
    const Array *first;    /* the array that sets the device */
    int64_t written_count; /* the written arrays that the caller gave */
    int64_t item;          /* the list item for which expressions are being evaluated */
    int64_t size;          /* the axis that a Solution is inverting */
    PfoValue **sketches;   /* of all values, if the op has a shape function */
    Invocation *on_host;   /* for the copies and outputs of Host arrays, if there are any */
    bool needs_copies;
    const Kernel *kernel;
    Refusal refusal;
    const Array *culprit; /* of OTHER_DEVICE and OUTPUT_DTYPE */
    struct Chunk *chunks;
    char *free, *end;
    uint8_t variables[PFO_MAX_SLOTS];
    Invocation invocation;
    _Alignas(16) char memory[4096];
};

/* check.c. `values` has room for the plan's, or is NULL if that failed. */
void check_begin(Check *check, const Plan *plan, const Host *host);
void check_end(Check *check);

/* layout.c: an array is made, gets its device and layout, and is accepted. Strides may be NULL,
 * and count `stride_unit` bytes. Where memory is a handle and an offset, they count bytes. */
Array *new_array(Check *check, int parameter, int64_t item, int flags);
int set_layout(Check *check, Array *array, void *data, int dtype, int ndim, const int64_t *shape,
               const int64_t *strides, int stride_unit);
COLD int set_handle_layout(Check *check, Array *array, PfoMemory memory, int dtype, int ndim,
                           const int64_t *shape, const int64_t *strides);
int accept_array(Check *check, Array *array);

/* check.c: for each str, and each list of numbers or of strs. */
int check_choice(Check *check, const Parameter *parameter, const char *text);
int check_length(Check *check, const Parameter *parameter, int64_t count);

/* kernels.c: binds the dtype variables, and picks the kernel. */
int choose_kernel(Check *check);

/* shapes.c: binds the names, and checks the inputs' shapes and the conditions. */
int check_shapes(Check *check);

/* outputs.c. An output's value is NULL unless the caller gave it. The host enters the call's device
 * between these two: after the shape function, which is host code, and before allocating. */
int shape_outputs(Check *check);
int complete_outputs(Check *check);

/* overlap.c: refuses written arrays that overlap, and marks inputs that overlap one. */
int check_overlap(Check *check);

/* check.c, and then run.c, which copies inputs and zeroes outputs first. It returns a PfoStatus. */
int fill_slots(Check *check, PfoValue *const *values);
int run_kernel(Check *check);

/* What the steps share with each other, and with hosts. */

COLD void *check_grow(Check *check, size_t size);

/* Memory until the check ends. Taking it from the stack saves a malloc for each argument. */
static inline void *check_take(Check *check, size_t size) {
    size = (size + 7) & ~(size_t)7;
    if (UNLIKELY(size > (size_t)(check->end - check->free))) return check_grow(check, size);
    check->free += size;
    return check->free - size;
}

/* Returns check->on_host, made on first use, or NULL. */
COLD Invocation *host_invocation(Check *check);

PfoValue *new_list(Check *check, int kind, int64_t count, size_t item_size);

static inline PfoValue **items_of(const PfoValue *list) { return list->data; }

static inline bool same_sizes(const int64_t *a, const int64_t *b, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (a[i] != b[i]) return false;
    return true;
}

/* For hosts that remember which calls have passed. */
static inline uint64_t hash_on(uint64_t hash, uint64_t value) {
    return ((hash << 23 | hash >> 41) ^ value) * UINT64_C(0x9e3779b97f4a7c15);
}

/* A parameter's or an output's dtype, once the variables are bound. */
static inline int dtype_of(const Check *check, const Parameter *parameter) {
    if (parameter->variable < 0) return parameter->dtype;
    int dtype = check->variables[parameter->variable];
    return parameter->counterparts ? parameter->counterparts[dtype] : dtype;
}

/* Records a PFO_VALUE_ERROR, unless the call has failed already. Returns -1. */
COLD PRINTF_LIKE(3, 4) int refuse_as(Check *check, Refusal refusal, const char *format, ...);
#define refuse(check, ...) refuse_as(check, OTHER_FAILURE, __VA_ARGS__)

/* "x", "xs[3]", "out" or "like"; and "(2, 3)". Neither is ever NULL. An `item` of -1 is none. */
COLD const char *label_at(Check *check, int parameter, int64_t item, int flags);
#define label_of(check, array) label_at(check, (array)->parameter, (array)->item, (array)->flags)
COLD const char *shape_text(Check *check, const PfoValue *array);

/* shapes.c. Writes an output's shape, for check->item of a list. Returns its ndim, or -1. */
int output_shape(Check *check, const Parameter *output, int64_t *shape);

/* Whether every name that an output's shape needs is bound. */
COLD bool has_shape(Check *check, const Parameter *output);

/* outputs.c. In place of shape_outputs: sets `sketches` even without a shape function. */
COLD int sketch_outputs(Check *check);

/* run.c. Returns a PfoStatus. */
int zero_array(Check *check, const Array *array);

#endif
