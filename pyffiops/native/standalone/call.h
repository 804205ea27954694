/* A whole checked call, for hosts that have no Python.
 *
 * A host begins a call, gives every parameter a value, runs it, reads the outputs from
 * `check.values` and ends it. An index counts the plan's parameters and then its outputs. The first
 * failure sticks, so only the status of call_run needs testing. */
#ifndef PFO_STANDALONE_CALL_H
#define PFO_STANDALONE_CALL_H

#include "../check/check.h"

/* Beside READ_ONLY, the flags of a Tensor. */
enum {
    /* Its memory is where it says, and has no second address. That saves asking the system. */
    PRIVATE_MEMORY = 1 << 29,
    BYTE_STRIDES = 1 << 30,
};

typedef struct Tensor {
    void *data;
    int64_t offset;                 /* in bytes */
    int dtype, ndim;                /* a PfoDType */
    const int64_t *shape, *strides; /* strides count elements, and are NULL if it is dense */
    int device, device_index;
    int flags;
    void *object; /* the host's, which comes back as Array.object */
} Tensor;

typedef struct Call Call;
typedef struct Instance Instance;

/* Sets `data` and `object` for an output, or for an item of one, with its device current. Returns
 * 0, or what call_fail does. It may change the strides of an output that is Strided. What it made
 * is the host's to free, even if the call fails: see the FRESH ones among `check.arrays`. */
typedef int (*Allocator)(Call *call, int output, int64_t item, Tensor *tensor);

struct Call {
    void *context; /* the host's */
    void *stream;  /* the host sets it; NULL is the default stream */
    Allocator allocate;
    DeviceScope scope;
    const void *thread;
    struct Use *uses;
    Check check;
};

/* call.c */
void call_begin(Call *call, const Plan *plan, Allocator allocate, void *context);
int call_run(Call *call); /* returns a PfoStatus */
void call_end(Call *call);

/* Records a failure, unless there is one already. Returns -1. */
COLD PRINTF_LIKE(3, 4) int call_fail(Call *call, int status, const char *format, ...);

/* Writes "plugin.op(): " and why the call failed. */
COLD void call_message(const Call *call, char *text, size_t size);

/* A str or bytes output, until the call ends. A NUL follows it. */
const char *call_text(const Call *call, int index, size_t *length);

/* Hands over an object output, which would otherwise end with the call. */
Instance *call_take_object(Call *call, int index);

static inline bool call_has_failed(const Call *call) {
    return atomic_load_explicit(&call->check.invocation.status, memory_order_relaxed) != PFO_OK;
}

/* Where the call will run, once its arrays are given. */
static inline int call_device(const Call *call) { return call->check.invocation.call.device; }
static inline int call_device_index(const Call *call) {
    return call->check.invocation.call.device_index;
}

/* values.c. What a value points to must last until the call ends. To give an output is to supply
 * its memory, and to give it None is to leave it out. */
void call_on_device(Call *call, int device, int index); /* as like= does */
void give_array(Call *call, int index, const Tensor *tensor);
void give_arrays(Call *call, int index, int64_t count); /* and then each item */
void give_item(Call *call, int index, int64_t item, const Tensor *tensor);
void give_none(Call *call, int index);
void give_int(Call *call, int index, int64_t number);
void give_float(Call *call, int index, double number);
void give_bool(Call *call, int index, bool truth);
void give_complex(Call *call, int index, double real, double imaginary);
void give_str(Call *call, int index, const char *text);
void give_bytes(Call *call, int index, const void *data, int64_t count);
void give_dtype(Call *call, int index, int dtype);
void give_ints(Call *call, int index, const int64_t *items, int64_t count);
void give_floats(Call *call, int index, const double *items, int64_t count);
void give_strs(Call *call, int index, const char *const *items, int64_t count);

/* instances.c */
void give_object(Call *call, int index, Instance *instance);

/* Waits for the calls and the device's work that use an object, and destroys it. */
void instance_free(Instance *instance);

#endif
