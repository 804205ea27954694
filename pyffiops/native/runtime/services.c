/* The PfoHost: what a kernel may ask for while it runs. */
#include <string.h>

#include "debugging.h"
#include "elementwise.h"
#include "pool.h"

static int host_fail(const PfoCall *call, int status, const char *message) {
    return invocation_fail((Invocation *)call, status, "%s", message ? message : "");
}

static int host_num_threads(const PfoCall *call) {
    (void)call;
    return pfo_pool_size();
}

/* A worker thread has no current device of its own. */
static void *host_scratch(const PfoCall *call, size_t bytes) {
    Invocation *invocation = (Invocation *)call;
    DeviceScope scope = {0};
    if (invocation->device) device_enter(&scope, call->device, call->device_index);
    void *memory = kernel_scratch(invocation, bytes);
    device_leave(&scope);
    return memory;
}

static int64_t host_axis(const PfoCall *call, const char *name) {
    const Invocation *invocation = (const Invocation *)call;
    for (int i = 0; i < invocation->name_count; i++)
        if (invocation->names[i] && strcmp(invocation->names[i], name) == 0)
            return invocation->bindings[i].bound ? invocation->bindings[i].value : -1;
    return -1;
}

static int host_set_dim(const PfoCall *call, const PfoValue *output, int axis, int64_t size) {
    Invocation *invocation = (Invocation *)call;
    int index = axis < 0 ? axis + output->ndim : axis;
    if (!invocation->shaping || index < 0 || index >= output->ndim ||
        output->shape[index] != UNSET_AXIS)
        return invocation_fail(invocation, PFO_RUNTIME_ERROR,
                               "pfo_set_dim was given axis %d, but only a PFO_SHAPE function may "
                               "call it, once for each output axis written as `_`.",
                               axis);
    if (size < 0)
        return invocation_fail(invocation, PFO_VALUE_ERROR,
                               "axis %d of an output would have the negative size %lld.", index,
                               (long long)size);
    ((int64_t *)output->shape)[index] = size;
    return PFO_OK;
}

static const OutputMaker *maker_of(Invocation *invocation) {
    if (invocation->maker && !invocation->shaping) return invocation->maker;
    invocation_fail(
        invocation, PFO_RUNTIME_ERROR,
        "only the kernel of an op with a Dynamic, object, str or bytes output can make one.");
    return NULL;
}

typedef struct Allocation {
    Invocation *invocation;
    const PfoValue *slot;
    int ndim;
    const int64_t *shape;
    void *data;
} Allocation;

static void allocate(void *context) {
    Allocation *job = context;
    job->data = job->invocation->maker->allocate(job->invocation, job->slot, job->ndim, job->shape);
}

/* The maker enters Python from inside the kernel, which may be C++. */
static void *host_allocate(const PfoCall *call, const PfoValue *slot, int ndim,
                           const int64_t *shape) {
    Allocation job = {(Invocation *)call, slot, ndim, shape, NULL};
    if (maker_of(job.invocation)) call_without_unwinding(allocate, &job);
    return job.data;
}

static int host_set_object(const PfoCall *call, const PfoValue *slot, void *pointer) {
    const OutputMaker *maker = maker_of((Invocation *)call);
    return maker ? maker->set_object((Invocation *)call, slot, pointer) : PFO_RUNTIME_ERROR;
}

static int host_set_bytes(const PfoCall *call, const PfoValue *slot, const void *data,
                          size_t length) {
    const OutputMaker *maker = maker_of((Invocation *)call);
    return maker ? maker->set_bytes((Invocation *)call, slot, data, length) : PFO_RUNTIME_ERROR;
}

static const PfoHost host = {
    sizeof host,  PFO_ABI_VERSION, host_fail,      pool_run,      host_num_threads,
    host_scratch, host_axis,       host_set_dim,   host_allocate, host_set_object,
    for_each_run, for_each_piece,  host_set_bytes, debug_call,    report_bad_index,
};

void invocation_begin(Invocation *invocation) {
    invocation->call = (PfoCall){.size = sizeof(PfoCall), .host = &host, .device = PFO_CPU};
    invocation->device = NULL;
    invocation->shaping = false;
    invocation->name_count = 0;
    invocation->slot_names = NULL;
    invocation->maker = NULL;
    atomic_init(&invocation->epilogue, NULL);
    atomic_init(&invocation->scratch, NULL);
    atomic_init(&invocation->status, PFO_OK);
}
