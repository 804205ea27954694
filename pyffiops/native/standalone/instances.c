/* Objects of a plugin's classes, which any number of threads and streams may use. */
#include "steps.h"

struct Instance {
    void *pointer;
    void (*destroy)(void *); /* which also tells its class */
    Mutex lock;              /* guards the rest */
    ConditionVariable changed;
    int readers, waiting_writers;
    bool is_written;
    const Device *device; /* where work that uses it may still be queued */
};

/* Sorted by address, so that two calls never each wait for an object that the other has. */
typedef struct Use {
    struct Use *next;
    Instance *instance;
    const Parameter *parameter;
    PfoValue value;
} Use;

/* A writer that is waiting goes before later readers, which could otherwise starve it. */
static void take(Instance *instance, bool writes) {
    mutex_lock(&instance->lock);
    instance->waiting_writers += writes;
    while (instance->is_written || (writes ? instance->readers : instance->waiting_writers))
        condition_wait(&instance->changed, &instance->lock);
    instance->waiting_writers -= writes;
    instance->is_written = writes;
    instance->readers += !writes;
    mutex_unlock(&instance->lock);
}

/* Calls `then`, if any, with the device current and idle. In a forked child it is neither. */
static void after_work_on(const Device *device, void (*then)(void *), void *pointer) {
    DeviceScope scope = {0};
    if (device && device_enter(&scope, device->type, device->index) == 0)
        device->table->synchronize(device->index);
    if (then && (!device || scope.device)) then(pointer);
    device_leave(&scope);
}

/* An object remembers one device, so the work on an earlier one is waited for here. */
static void give_back(Instance *instance, const Device *device) {
    mutex_lock(&instance->lock);
    if (device && instance->device && instance->device != device)
        after_work_on(instance->device, NULL, NULL);
    if (device) instance->device = device;
    instance->readers -= !instance->is_written;
    instance->is_written = false;
    condition_broadcast(&instance->changed);
    mutex_unlock(&instance->lock);
}

void give_object(Call *call, int index, Instance *instance) {
    Check *check = &call->check;
    const Parameter *parameter = &check->plan->parameters[index];
    if (instance->destroy != parameter->destroy)
        refuse(check, "%s is an object of another class.", parameter->name);
    Use **link = &call->uses, *use;
    while (*link && (uintptr_t)(*link)->instance < (uintptr_t)instance) link = &(*link)->next;
    if (*link && (*link)->instance == instance) {
        if (parameter->written || (*link)->parameter->written)
            refuse(check, "%s and %s are the same object, and one of them is Mut.",
                   (*link)->parameter->name, parameter->name);
    } else if ((use = check_take(check, sizeof *use))) {
        PfoValue value = {.size = sizeof value, PFO_KIND_OBJECT, .data = instance->pointer};
        *use = (Use){*link, instance, parameter, value};
        *link = use;
    }
    if (!call_has_failed(call)) check->values[index] = &(*link)->value;
}

void instances_lock(Call *call) {
    for (Use *use = call->uses; use; use = use->next) take(use->instance, use->parameter->written);
}

void instances_unlock(Call *call) {
    for (Use *use = call->uses; use; use = use->next)
        give_back(use->instance, call->check.invocation.device);
}

Instance *instance_new(Call *call, const Parameter *output, void *pointer) {
    const Device *device = call->check.invocation.device;
    Instance *instance = malloc(sizeof *instance);
    if (instance) {
        *instance = (Instance){pointer, output->destroy, MUTEX_INITIALIZER, CONDITION_INITIALIZER,
                               .device = device};
        return instance;
    }
    after_work_on(device, output->destroy, pointer);
    invocation_fail(&call->check.invocation, PFO_MEMORY_ERROR, "out of memory for its output %s.",
                    output->name);
    return NULL;
}

void instance_free(Instance *instance) {
    take(instance, true);
    after_work_on(instance->device, instance->destroy, instance->pointer);
    free(instance);
}
