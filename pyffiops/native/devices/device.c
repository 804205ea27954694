#include "device.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "driver.h"

enum { MAX_KINDS = 16 };
enum { FORKED = INT_MIN, NO_SUCH_DEVICE, TOO_LARGE }; /* the host's own errors */

typedef struct DeviceKind {
    char name[64];
    PfoDeviceTable table;
    atomic_bool is_started;
    bool is_forked; /* whether a parent process had started it, so that this one cannot use it */
    Device devices[MAX_DEVICES];
} DeviceKind;

/* Kinds are only ever added, so readers need no lock. */
static DeviceKind kinds[MAX_KINDS];
static atomic_int kind_count;
static Mutex lock = MUTEX_INITIALIZER;

static DeviceKind *kind_of(int type) {
    for (int i = 0, count = atomic_load(&kind_count); i < count; i++)
        if (kinds[i].table.dlpack_type == type) return &kinds[i];
    return NULL;
}

int device_type_named(const char *name) {
    for (int i = 0, count = atomic_load(&kind_count); i < count; i++)
        if (strcmp(kinds[i].name, name) == 0) return kinds[i].table.dlpack_type;
    return 0;
}

bool device_type_has_handles(int type) {
    const DeviceKind *kind = kind_of(type);
    return kind && kind->table.flags & PFO_DEVICE_HANDLES;
}

/* The copy has NULL for whatever an older table lacks. */
const char *pfo_device_add(const char *name, const PfoDeviceTable *given) {
    PfoDeviceTable table = {0};
    memcpy(&table, given, given->size < sizeof table ? given->size : sizeof table);
    if (!table.count || !table.open || !table.explain || !table.allocate || !table.free ||
        !table.copy || !table.synchronize)
        return "its table needs size, count, open, explain, allocate, free, copy and synchronize";
    if (table.record && !(table.wait && table.query && table.destroy))
        return "with record, its table needs wait, query and destroy";
    if (table.dlpack_type <= PFO_CPU || kind_of(table.dlpack_type))
        return "its dlpack_type is not one of DLPack's, or is that of another device";
    if (strlen(name) >= sizeof kinds->name || kind_count == MAX_KINDS)
        return "a name has at most 63 bytes, and there are at most 16 kinds of device";
    strcpy(kinds[kind_count].name, name);
    kinds[kind_count].table = table;
    kind_count++;
    return NULL;
}

static void note_fork(void) {
    lock = (Mutex)MUTEX_INITIALIZER;
    for (int i = 0; i < kind_count; i++) kinds[i].is_forked = kinds[i].is_started;
}

void devices_install(void) {
#define ADD_KIND(name, type) pfo_device_add(#name, &name##_table);
    BUILT_IN_DEVICES(ADD_KIND)
    on_fork(NULL, NULL, note_fork);
}

int pfo_device_count(int type, int *count) {
    DeviceKind *kind = kind_of(type);
    int error = !kind ? NO_SUCH_DEVICE : kind->is_forked ? FORKED : kind->table.count(count);
    if (!error) kind->is_started = true;
    return error;
}

static COLD int open_device(DeviceKind *kind, int index) {
    Device *device = &kind->devices[index];
    int count, error = pfo_device_count(kind->table.dlpack_type, &count);
    if (error || index >= count) return error ? error : NO_SUCH_DEVICE;
    mutex_lock(&lock);
    if (!device->is_open) {
        device->table = &kind->table;
        device->type = kind->table.dlpack_type;
        device->index = index;
        device->is_open = (error = kind->table.open(index, &device->default_stream)) == 0;
    }
    mutex_unlock(&lock);
    return error;
}

int device_enter(DeviceScope *scope, int type, int index) {
    DeviceKind *kind = kind_of(type);
    *scope = (DeviceScope){0};
    if (!kind || index < 0 || index >= MAX_DEVICES) return NO_SUCH_DEVICE;
    if (kind->is_forked) return FORKED;
    int error = kind->devices[index].is_open ? 0 : open_device(kind, index);
    if (error) return error;
    scope->device = &kind->devices[index];
    return kind->table.enter && kind->table.leave ? kind->table.enter(index, &scope->previous) : 0;
}

int device_allocate(const Device *device, void *stream, size_t bytes, void **memory) {
    return bytes >> 48 ? TOO_LARGE : device->table->allocate(device->index, stream, bytes, memory);
}

bool device_is_in_capture(const Device *device, void *stream) {
    return device->table->is_capturing && device->table->is_capturing(device->index, stream);
}

int device_order(const Device *device, void *first, void *then) {
    const PfoDeviceTable *table = device->table;
    if (first == then) return 0;
    if (table->order) return table->order(device->index, first, then);
    if (!table->record) return table->synchronize(device->index);
    void *event = NULL;
    int error = table->record(device->index, first, &event);
    if (!error) error = table->wait(device->index, then, event);
    event_destroy(device, event);
    return error;
}

/* On a device without events, the default stream stands in for every event. */

int event_record(const Device *device, void *stream, void **event) {
    if (device->table->record) return device->table->record(device->index, stream, event);
    return device_order(device, stream, device->default_stream);
}

int event_wait(const Device *device, void *stream, void *event) {
    if (event) return device->table->wait(device->index, stream, event);
    return device_order(device, device->default_stream, stream);
}

bool event_has_happened(const Device *device, void *event) {
    return event && device->table->query(device->index, event, false) == 0;
}

void event_destroy(const Device *device, void *event) {
    if (event) device->table->destroy(device->index, event);
}

int pfo_device_locate(int type, uintptr_t address, int *index) {
    DeviceKind *kind = kind_of(type);
    int count,
        error = kind && kind->is_started && !kind->is_forked ? 0 : pfo_device_count(type, &count);
    return error || !kind->table.locate ? error : kind->table.locate((void *)address, index);
}

void pfo_device_await(int type, int index, uintptr_t event) {
    DeviceScope scope;
    if (device_enter(&scope, type, index) == 0) {
        const PfoDeviceTable *table = scope.device->table;
        event ? table->query(index, (void *)event, true) : table->synchronize(index);
        event_destroy(scope.device, (void *)event);
    }
    device_leave(&scope);
}

int pfo_device_explain(int type, int error, char *text, size_t size) {
    if (error > TOO_LARGE) return kind_of(type)->table.explain(error, text, size);
    snprintf(text, size, "%s",
             error == TOO_LARGE        ? "out of memory"
             : error == NO_SUCH_DEVICE ? "there is no device of that number"
                                       : "a device cannot be used in a process forked after its "
                                         "parent used one. Start workers with the 'spawn' method");
    return error == TOO_LARGE ? PFO_MEMORY_ERROR : PFO_RUNTIME_ERROR;
}
