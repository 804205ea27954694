/* The host's side of one PfoCall: the services that a kernel calls, and what they leave behind. */
#ifndef PFO_INVOCATION_H
#define PFO_INVOCATION_H

#include "../devices/device.h"

/* What a call gives to a name of its signature: one size, or a run of `value` sizes. */
typedef struct Binding {
    int64_t value;
    const int64_t *sizes;
    bool bound;
} Binding;

typedef struct Invocation Invocation;

/* pfo_allocate, pfo_set_object and pfo_set_bytes, for a caller that can take such outputs. */
typedef struct OutputMaker {
    void *(*allocate)(Invocation *invocation, const PfoValue *slot, int ndim, const int64_t *shape);
    int (*set_object)(Invocation *invocation, const PfoValue *slot, void *pointer);
    int (*set_bytes)(Invocation *invocation, const PfoValue *slot, const void *data, size_t length);
} OutputMaker;

/* Work to do once the kernel has returned, which may still fail the call. It removes itself. */
typedef struct Epilogue {
    void (*run)(Invocation *invocation);
} Epilogue;

struct Invocation {
    PfoCall call;         /* first, so that the services find the rest */
    const Device *device; /* current while the kernel runs; NULL on the CPU */
    bool shaping;         /* whether the function is a PFO_SHAPE one */
    int name_count;
    const char *const *names; /* for pfo_axis; NULL for a name that is a run */
    const Binding *bindings;
    const char *const *slot_names;   /* may be NULL */
    const struct Launches *launches; /* those of the kernel, if it is made of launches */
    _Atomic(Epilogue *) epilogue;
    const OutputMaker *maker; /* NULL if the op has no such output */
    _Atomic(struct Scratch *) scratch;
    atomic_int status;
    char message[1024];
};

/* The name of each PfoDType, and the bytes in an element of it. */
extern const char *const dtype_names[];
extern const uint8_t dtype_sizes[];

/* In an output's shape, an axis that pfo_set_dim has yet to set. */
#define UNSET_AXIS (-1)

/* Prepares a call on the CPU with no slots and no names. The caller fills in the rest. */
void invocation_begin(Invocation *invocation);

/* Records a failure unless there is one already, and returns `status`. */
PRINTF_LIKE(3, 4) int invocation_fail(Invocation *invocation, int status, const char *format, ...);

/* Records a device's error, as in "copying x failed: ...". Returns a PfoStatus. */
int invocation_device_failed(Invocation *invocation, const char *action, int error);

/* pfo_scratch. */
void *invocation_scratch(Invocation *invocation, size_t bytes);

/* Queues the zeroing of memory on the call's device, which is not the CPU. Returns a PfoStatus. */
int invocation_zero(Invocation *invocation, PfoMemory memory, size_t bytes);

/* Runs a function unless the call has failed. Returns a PfoStatus; if not PFO_OK, see `message`. */
int invocation_run(Invocation *invocation, PfoFunction function);

/* Frees the scratch memory, on a device after the work queued so far. */
void invocation_end(Invocation *invocation);

#endif
