/* Brings a kind of device to pyffiops, as a table of functions. CUDA and ROCm use the same table.
 *
 * Any thread may call any function, without the GIL, and several at once. A function that returns
 * int returns 0, or an error of the device's own choosing, which `explain` puts into words. Values
 * below -2^30 are the host's. All that take an `index` are called between `enter` and `leave`.
 *
 * A stream is a queue whose work runs in order. The host never passes NULL for the default one.
 */
#ifndef PYFFIOPS_DEVICE_H
#define PYFFIOPS_DEVICE_H

#include "abi.h"
#ifndef PFO_IN_HOST_
#include "../pyffiops.h"
#endif

/* Declares a device, whose name PFO_KERNEL and pyffiops.to_device then take. */
#define PFO_DEVICE(name, table) PFO_DEVICE_(PFO_UNIQUE_, #name, table)

/* Memory is a handle and an offset, not an address. See pfo_offset. */
#define PFO_DEVICE_HANDLES 1u

enum PfoCopy { PFO_COPY_TO_DEVICE = 1, PFO_COPY_TO_HOST = 2, PFO_COPY_ON_DEVICE = 3 };

/* A place in memory. `offset` counts bytes, and is 0 unless `base` is a handle. */
typedef struct PfoMemory {
    void *base;
    int64_t offset;
} PfoMemory;

/* A copy of `count` units of 1, 2, 4 or 8 aligned bytes, from any layout into dense memory. */
typedef struct PfoGather {
    PfoMemory target, source;
    int64_t count;
    int32_t ndim, unit;
    struct {
        int64_t size, stride; /* in bytes */
    } axes[PFO_MAX_AXES + 2]; /* the fastest first */
} PfoGather;

typedef struct PfoDeviceTable {
    uint32_t size;
    int32_t dlpack_type; /* a DLDeviceType, which is also PfoCall.device */
    uint32_t flags;

    int (*count)(int *count);
    /* Prepares a device before its first use, and gives its default stream. */
    int (*open)(int index, void **default_stream);
    /* Writes a reason, and returns PFO_MEMORY_ERROR or PFO_RUNTIME_ERROR. */
    int (*explain)(int error, char *text, size_t size);
    /* Gives at least 1 byte, aligned to 256, which work queued on `stream` may use. */
    int (*allocate)(int index, void *stream, size_t bytes, void **memory);
    /* Frees memory once the work queued on `stream` so far is done. */
    void (*free)(int index, void *stream, void *memory);
    /* Queues a PfoCopy. One from or to the host returns only when the host's memory is free. */
    int (*copy)(int index, void *stream, int direction, PfoMemory to, PfoMemory from, size_t bytes);
    /* Waits for all work on the device. */
    int (*synchronize)(int index);

    /* Any of the rest may be NULL. */

    /* Makes work queued on `then` from now on wait for the work queued on `first` so far. Without
     * it, the host uses events, or else `synchronize`. */
    int (*order)(int index, void *first, void *then);

    /* Makes a device the thread's current one. `leave` is called only if `*previous` was set. */
    int (*enter)(int index, uintptr_t *previous);
    void (*leave)(uintptr_t previous);

    /* Events. `record` makes one if `*event` is NULL. `query` returns 0 once it has happened. */
    int (*record)(int index, void *stream, void **event);
    int (*wait)(int index, void *stream, void *event);
    int (*query)(int index, void *event, int block);
    void (*destroy)(int index, void *event);

    /* Whether work queued on `stream` now would go into a graph, or would spoil one. */
    int (*is_capturing)(int index, void *stream);
    /* Queues a strided copy. Without it, strided inputs are copied by way of the host. */
    int (*gather)(int index, void *stream, const PfoGather *job);
    /* Finds the device that owns an address, and fails for one that none does. */
    int (*locate)(const void *address, int *index);
    /* Queues the zeroing of memory. Without it, zeros are copied from the host. */
    int (*zero)(int index, void *stream, PfoMemory memory, size_t bytes);
    /* If the handle `memory->base` is part of another buffer, sets `*memory` to its place in the
     * outermost one. A device with such handles needs this, or their overlap goes unseen. */
    int (*parent)(int index, PfoMemory *memory);
} PfoDeviceTable;

/* The entry's function is not a kernel: it returns the table. */
#define PFO_DEVICE_(id, name, table)                                                               \
    PFO_RECORD_(id, 1, PFO_RECORD_DEVICE, name);                                                   \
    static const PfoDeviceTable *PFO_JOIN_(id, _table)(void) { return &(table); }                  \
    PFO_IN_ENTRIES_ static PfoEntry PFO_JOIN_(id, _entry) = {                                      \
        sizeof(PfoEntry), 1, &id.header, (PfoFunction)(void (*)(void))PFO_JOIN_(id, _table),       \
        NULL};                                                                                     \
    PFO_KEEP_(PFO_JOIN_(id, _entry)) PFO_SEMICOLON_

#endif
