#include "debugging.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { IN_DEBUG_BUILDS = -2, NEVER = -1 };
enum { NAN_BYTE = 0xff, GUARD_BYTE = 0xa5 };

/* After the guard bytes comes room for an overrun to land in, where it harms nothing else. */
enum { GUARD_BYTES = 4096, MOST_ROOM = 1 << 24, MOST_FILLED = 1 << 24 };

/* A loop that has made this many bad accesses is taken to be one that never ends. */
enum { RUNAWAY = 1 << 24 };

static atomic_int scratch_fill = IN_DEBUG_BUILDS;

typedef struct Guarded {
    struct Guarded *next;
    unsigned char *data;
    size_t bytes;
    int guard;
} Guarded;

typedef struct Debugging {
    Epilogue epilogue; /* first */
    bool is_debug_build;
    PfoBadIndex *record; /* in the GPU's memory */
    atomic_llong bad_indices;
    _Atomic(Guarded *) guarded;
} Debugging;

void pfo_guard_scratch(int fill) { scratch_fill = fill; }

static bool can_wait(const Invocation *invocation) {
    const Device *device = invocation->device;
    return device && !invocation->shaping && !device_is_capturing(device, invocation->call.stream);
}

static bool wait_for_device(Invocation *invocation, const char *what_failed) {
    int error = invocation->device->table->synchronize(invocation->device->index);
    if (error) invocation_device_failed(invocation, what_failed, error);
    return !error;
}

static bool transfer(Invocation *invocation, int direction, void *to, void *from, size_t bytes) {
    const Device *device = invocation->device;
    if (!device) return memcpy(to, from, bytes), true;
    int error = device->table->copy(device->index, invocation->call.stream, direction,
                                    (PfoMemory){to, 0}, (PfoMemory){from, 0}, bytes);
    if (error) invocation_device_failed(invocation, "running the kernel", error);
    return !error;
}

static void write_name(const Invocation *invocation, const PfoValue *value, char *name,
                       size_t size) {
    snprintf(name, size, "a view");
    for (int slot = 0; slot < invocation->call.slot_count; slot++) {
        const PfoValue *given = invocation->call.slots[slot];
        int64_t items = given->kind == PFO_KIND_ARRAY_LIST && given->data ? given->count : 0;
        int64_t item = 0;
        while (item < items && ((const PfoValue *const *)given->data)[item] != value) item++;
        if (given != value && item == items) continue;
        size_t length = invocation->slot_names
                            ? snprintf(name, size, "%s", invocation->slot_names[slot])
                            : snprintf(name, size, "slot %d", slot);
        if (given != value && length < size)
            snprintf(name + length, size - length, "[%lld]", (long long)item);
        return;
    }
}

static void fail_at(Invocation *invocation, const PfoBadIndex *bad) {
    char name[100], place[sizeof bad->file + 20] = "";
    long long index = bad->index, low = bad->low, high = bad->high;
    write_name(invocation, bad->value, name, sizeof name);
    if (bad->line)
        snprintf(place, sizeof place, " (at %.*s:%d)", (int)sizeof bad->file, bad->file, bad->line);
    if (bad->kind > PFO_BAD_AXIS) /* the record in the GPU's memory has been overwritten */
        invocation_fail(invocation, PFO_RUNTIME_ERROR, "the kernel wrote outside its arrays.");
    else if (bad->kind == PFO_BAD_AXIS)
        invocation_fail(invocation, PFO_RUNTIME_ERROR, "%s has no axis %lld: its rank is %lld%s.",
                        name, index, high, place);
    else if (bad->kind == PFO_BAD_INDEX)
        invocation_fail(invocation, PFO_RUNTIME_ERROR,
                        "index %lld is out of bounds for axis %d of %s, whose size is %lld%s.",
                        index, bad->axis, name, high, place);
    else if (low == 0)
        invocation_fail(invocation, PFO_RUNTIME_ERROR,
                        "%s[%lld] is out of bounds: the valid offsets are below %lld%s.", name,
                        index, high, place);
    else
        invocation_fail(invocation, PFO_RUNTIME_ERROR,
                        "%s[%lld] is out of bounds: the valid offsets are from %lld to %lld%s.",
                        name, index, low, high - 1, place);
}

static void check_guards(Invocation *invocation, const Guarded *scratch) {
    unsigned char found[GUARD_BYTES];
    const long long starts[] = {(long long)scratch->bytes, -GUARD_BYTES};
    for (int side = 0; side < 2; side++) {
        if (!transfer(invocation, PFO_COPY_TO_HOST, found, scratch->data + starts[side],
                      GUARD_BYTES))
            return;
        int at = 0;
        while (at < GUARD_BYTES && found[at] == scratch->guard) at++;
        if (at < GUARD_BYTES)
            invocation_fail(invocation, PFO_RUNTIME_ERROR,
                            "the kernel wrote out of bounds, at byte %lld of scratch memory that "
                            "has %zu bytes.",
                            starts[side] + at, scratch->bytes);
    }
}

static void after_kernel(Invocation *invocation) {
    Debugging *debugging = (Debugging *)atomic_exchange(&invocation->epilogue, NULL);
    bool works = !can_wait(invocation) || wait_for_device(invocation, "running the kernel");
    PfoBadIndex bad;
    if (works && debugging->record &&
        transfer(invocation, PFO_COPY_TO_HOST, &bad, debugging->record, sizeof bad) && bad.kind)
        fail_at(invocation, &bad);
    for (Guarded *scratch = debugging->guarded, *next; scratch; scratch = next) {
        if (works) check_guards(invocation, scratch);
        next = scratch->next;
        free(scratch);
    }
    free(debugging);
}

/* Several of a kernel's threads may ask at once. On NULL the call has failed. */
static Debugging *debugging_of(Invocation *invocation) {
    Epilogue *found = invocation->epilogue;
    Debugging *made = found ? NULL : calloc(1, sizeof *made);
    if (made) {
        made->epilogue.run = after_kernel;
        if (atomic_compare_exchange_strong(&invocation->epilogue, &found, &made->epilogue))
            return made;
        free(made);
    }
    if (!found) invocation_fail(invocation, PFO_MEMORY_ERROR, "out of memory for debugging.");
    return (Debugging *)found;
}

PfoBadIndex *debug_call(const PfoCall *call) {
    Invocation *invocation = (Invocation *)call;
    Debugging *debugging = debugging_of(invocation);
    if (!debugging || debugging->is_debug_build) return debugging ? debugging->record : NULL;
    debugging->is_debug_build = true;
    if (!can_wait(invocation) || !wait_for_device(invocation, "earlier work on the device") ||
        call->device != PFO_CUDA)
        return NULL;
    PfoBadIndex *record = invocation_scratch(invocation, sizeof *record);
    if (record && invocation_zero(invocation, (PfoMemory){record, 0}, sizeof *record) == PFO_OK)
        debugging->record = record;
    return debugging->record;
}

int report_bad_index(const PfoCall *call, const PfoBadIndex *bad) {
    Invocation *invocation = (Invocation *)call;
    if (invocation->status == PFO_OK) fail_at(invocation, bad);
    Debugging *debugging = debugging_of(invocation);
    return debugging && ++debugging->bad_indices > RUNAWAY;
}

static bool fill(Invocation *invocation, unsigned char *memory, int byte, size_t bytes) {
    if (!invocation->device || !bytes) return memset(memory, byte, bytes), true;
    void *image = malloc(bytes);
    if (!image) invocation_fail(invocation, PFO_MEMORY_ERROR, "out of memory for debugging.");
    bool is_done = image && transfer(invocation, PFO_COPY_TO_DEVICE, memory,
                                     memset(image, byte, bytes), bytes);
    free(image);
    return is_done;
}

static COLD void *guarded_scratch(Invocation *invocation, size_t bytes, int inside, int guard) {
    Debugging *debugging = debugging_of(invocation);
    size_t room = bytes < MOST_ROOM / 8 ? 8 * bytes : MOST_ROOM;
    unsigned char *whole =
        debugging ? invocation_scratch(invocation, bytes + 2 * GUARD_BYTES + room) : NULL;
    if (!whole) return NULL;
    unsigned char *data = whole + GUARD_BYTES;
    /* A copy from the host is not in order with the call's stream. */
    const char *action = "guarding scratch memory";
    if ((invocation->device && !wait_for_device(invocation, action)) ||
        !fill(invocation, whole, guard, GUARD_BYTES) ||
        !fill(invocation, data, inside, bytes < MOST_FILLED ? bytes : MOST_FILLED) ||
        !fill(invocation, data + bytes, guard, GUARD_BYTES) ||
        (invocation->device && !wait_for_device(invocation, action)))
        return NULL;
    Guarded *scratch = malloc(sizeof *scratch);
    if (scratch) {
        *scratch = (Guarded){NULL, data, bytes, guard};
        scratch->next = atomic_exchange(&debugging->guarded, scratch);
    }
    return data;
}

void poison_output(const Invocation *invocation, void *data, size_t bytes) {
    int byte = scratch_fill;
    if (byte >= 0 && bytes && !invocation->device) memset(data, byte, bytes);
}

void *kernel_scratch(Invocation *invocation, size_t bytes) {
    int byte = scratch_fill;
    bool is_wanted = byte >= 0 || (byte == IN_DEBUG_BUILDS && invocation->epilogue);
    if (LIKELY(!is_wanted) || bytes > SIZE_MAX / 2 ||
        (invocation->device && (has_handles(invocation->device) || !can_wait(invocation))))
        return invocation_scratch(invocation, bytes);
    return byte >= 0 ? guarded_scratch(invocation, bytes, byte, byte)
                     : guarded_scratch(invocation, bytes, NAN_BYTE, GUARD_BYTE);
}
