#include "invocation.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "../platforms/platform.h"

enum { SCRATCH_ALIGNMENT = 256 };

#define DTYPE_SIZE(constant, name, code, bytes) [code] = bytes,
#define DTYPE_NAME(constant, name, code, bytes) [code] = name,
const uint8_t dtype_sizes[] = {PFO_DTYPES(DTYPE_SIZE)};
const char *const dtype_names[] = {"of an unknown dtype", PFO_DTYPES(DTYPE_NAME)};

typedef struct Scratch {
    struct Scratch *next;
    void *memory;
} Scratch;

int invocation_fail(Invocation *invocation, int status, const char *format, ...) {
    if (status != PFO_VALUE_ERROR && status != PFO_MEMORY_ERROR) status = PFO_RUNTIME_ERROR;
    int none = PFO_OK;
    if (atomic_compare_exchange_strong(&invocation->status, &none, status)) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(invocation->message, sizeof invocation->message, format, arguments);
        va_end(arguments);
    }
    return status;
}

int invocation_device_failed(Invocation *invocation, const char *action, int error) {
    char reason[600];
    int status = pfo_device_explain(invocation->call.device, error, reason, sizeof reason);
    return invocation_fail(invocation, status, "%s failed: %s.", action, reason);
}

void *invocation_scratch(Invocation *invocation, size_t bytes) {
    Scratch *scratch = malloc(sizeof *scratch);
    size_t size = bytes ? bytes : 1;
    int error = 0;
    if (scratch && invocation->device)
        error =
            device_allocate(invocation->device, invocation->call.stream, size, &scratch->memory);
    else if (scratch)
        scratch->memory = aligned_allocate(SCRATCH_ALIGNMENT, size);
    if (scratch && !error && scratch->memory) {
        scratch->next = atomic_exchange(&invocation->scratch, scratch);
        return scratch->memory;
    }
    free(scratch);
    char action[64];
    snprintf(action, sizeof action, "allocating %zu bytes of workspace", bytes);
    if (error)
        invocation_device_failed(invocation, action, error);
    else
        invocation_fail(invocation, PFO_MEMORY_ERROR, "out of memory for %zu bytes of workspace.",
                        bytes);
    return NULL;
}

int invocation_zero(Invocation *invocation, PfoMemory memory, size_t bytes) {
    const Device *device = invocation->device;
    void *stream = invocation->call.stream, *zeros = NULL;
    if (bytes == 0) return PFO_OK;
    if (!device->table->zero && !(zeros = calloc(bytes, 1)))
        return invocation_fail(invocation, PFO_MEMORY_ERROR,
                               "out of memory for zeroing an output.");
    int error = zeros ? device->table->copy(device->index, stream, PFO_COPY_TO_DEVICE, memory,
                                            (PfoMemory){zeros, 0}, bytes)
                      : device->table->zero(device->index, stream, memory, bytes);
    free(zeros);
    return error ? invocation_device_failed(invocation, "zeroing an output", error) : PFO_OK;
}

void invocation_end(Invocation *invocation) {
    Scratch *scratch = atomic_load_explicit(&invocation->scratch, memory_order_relaxed);
    atomic_store_explicit(&invocation->scratch, NULL, memory_order_relaxed);
    for (Scratch *next; scratch; scratch = next) {
        next = scratch->next;
        if (invocation->device)
            invocation->device->table->free(invocation->device->index, invocation->call.stream,
                                            scratch->memory);
        else
            aligned_free(scratch->memory);
        free(scratch);
    }
}

int invocation_run(Invocation *invocation, PfoFunction function) {
    if (atomic_load(&invocation->status) == PFO_OK) {
        int status = function(&invocation->call);
        Epilogue *epilogue = atomic_load_explicit(&invocation->epilogue, memory_order_relaxed);
        if (UNLIKELY(epilogue)) epilogue->run(invocation);
        if (status != PFO_OK)
            invocation_fail(invocation, status, "the kernel returned status %d, with no message.",
                            status);
    }
    return atomic_load(&invocation->status);
}
