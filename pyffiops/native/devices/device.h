/* Devices of every kind, each behind its PfoDeviceTable, and known by its DLPack type.
 * Functions that return int return the table's error, which pfo_device_explain puts into words. */
#ifndef PFO_DEVICE_H
#define PFO_DEVICE_H

#define PFO_IN_HOST_
#include <pyffiops/device.h>
#include <stdatomic.h>

#include "../platforms/platform.h"

enum { MAX_DEVICES = 128 }; /* of one kind */

typedef struct Device {
    const PfoDeviceTable *table;
    int type, index;
    void *default_stream;
    atomic_bool is_open;
} Device;

/* A device made current, and what was current before. All zeros is a scope that was not entered. */
typedef struct DeviceScope {
    const Device *device;
    uintptr_t previous;
} DeviceScope;

void devices_install(void);

/* Returns NULL, or why the table is refused. One thread at a time may call it. */
const char *pfo_device_add(const char *name, const PfoDeviceTable *table);

/* 0 for a name that is not known yet. */
int device_type_named(const char *name);

/* Whether its memory is a handle and an offset. False for a type that is not known. */
bool device_type_has_handles(int type);

int device_enter(DeviceScope *scope, int type, int index);

static inline void device_leave(DeviceScope *scope) {
    if (scope->previous) scope->device->table->leave(scope->previous);
}

static inline void *device_stream(const Device *device, void *stream) {
    return stream ? stream : device->default_stream;
}

static inline bool has_handles(const Device *device) {
    return device->table->flags & PFO_DEVICE_HANDLES;
}

/* These need the device to be current. */

int device_allocate(const Device *device, void *stream, size_t bytes, void **memory);

/* Whether work queued on a stream would go into a graph, or spoil one. */
bool device_is_in_capture(const Device *device, void *stream);

/* The default stream is never captured itself, which saves asking. */
static inline bool device_is_capturing(const Device *device, void *stream) {
    return stream != device->default_stream && device_is_in_capture(device, stream);
}

/* Makes work queued on `then` from now on wait for the work queued on `first` so far. */
int device_order(const Device *device, void *first, void *then);

/* As in the table. An event stays NULL on a device that has none. */
int event_record(const Device *device, void *stream, void **event);
int event_wait(const Device *device, void *stream, void *event);
bool event_has_happened(const Device *device, void *event);
void event_destroy(const Device *device, void *event);

/* These need no current device. */

int pfo_device_count(int type, int *count);

/* Finds the device that an address belongs to. Fails for ordinary host memory. */
int pfo_device_locate(int type, uintptr_t address, int *index);

/* Blocks until an event has happened, then destroys it. */
void pfo_device_await(int type, int index, uintptr_t event);

/* Returns the PfoStatus of the error. */
int pfo_device_explain(int type, int error, char *text, size_t size);

#endif
