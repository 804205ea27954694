#include <stdarg.h>

#include "../check/made.h"
#include "steps.h"

static _Thread_local char this_thread; /* only its address is used */

static Call *call_of(Check *check) { return (Call *)((char *)check - offsetof(Call, check)); }

int call_fail(Call *call, int status, const char *format, ...) {
    char message[sizeof call->check.invocation.message];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    invocation_fail(&call->check.invocation, status, "%s", message);
    return -1;
}

void call_message(const Call *call, char *text, size_t size) {
    snprintf(text, size, "%s(): %s", call->check.plan->name, call->check.invocation.message);
}

static COLD int device_failed(Call *call, const char *action, int error) {
    invocation_device_failed(&call->check.invocation, action, error);
    return -1;
}

static bool is_addressable(int dtype, int ndim, const int64_t *shape) {
    int64_t bytes = dtype_sizes[dtype];
    for (int i = 0; i < ndim; i++)
        if (shape[i] && multiply_overflows(bytes, shape[i], &bytes)) return false;
    return true;
}

/* Without an `order`, they are column-major. */
static const int64_t *strides_in_order(int ndim, const int64_t *shape, const int *order,
                                       int64_t *strides) {
    int64_t count = 1;
    for (int rank = 0; rank < ndim; rank++) {
        int axis = order ? order[ndim - 1 - rank] : rank;
        strides[axis] = count;
        count *= shape[axis] ? shape[axis] : 1;
    }
    return strides;
}

static PfoValue *allocate(Check *check, int index, int64_t item, int dtype, int ndim,
                          const int64_t *shape, const int *order) {
    Call *call = call_of(check);
    const Parameter *output = &check->plan->parameters[index];
    if (UNLIKELY(!is_addressable(dtype, ndim, shape))) {
        refuse(check, "the output %s is too large: its size in bytes overflows 64 bits.",
               output->name);
        return NULL;
    }
    int64_t strides[PFO_MAX_AXES];
    bool is_fortran = output->array_flags & FORTRAN, on_host = output->array_flags & ON_HOST;
    Tensor tensor = {.dtype = dtype,
                     .ndim = ndim,
                     .shape = shape,
                     .device = on_host ? PFO_CPU : call_device(call),
                     .device_index = on_host ? 0 : call_device_index(call)};
    if (UNLIKELY(is_fortran || order))
        tensor.strides = strides_in_order(ndim, shape, is_fortran ? NULL : order, strides);
    if (call->allocate(call, index, item, &tensor) != 0) return NULL;
    return accept_tensor(call, index, item, &tensor, FRESH);
}

static bool owns_memory(const Array *array) { return array->flags & PRIVATE_MEMORY; }

static bool is_own_thread(Check *check) { return call_of(check)->thread == &this_thread; }

static PfoValue *await_output(Check *check, int index, const PfoValue *sketch) {
    static const LateAllocator allocator = {is_own_thread, allocate};
    return new_made(check, index, sketch, &allocator);
}

void call_begin(Call *call, const Plan *plan, Allocator allocator, void *context) {
    static const Host host = {allocate, await_output, owns_memory};
    call->context = context;
    call->stream = NULL;
    call->allocate = allocator;
    call->scope = (DeviceScope){0};
    call->uses = NULL;
    check_begin(&call->check, plan, &host);
    for (int i = 0; call->check.values && i < plan->parameter_count + plan->output_count; i++)
        call->check.values[i] = NULL;
}

/* A host address in a kernel would ruin the context for the whole process. */
static int check_addresses(Call *call) {
    Check *check = &call->check;
    for (const Array *array = check->arrays; array; array = array->next) {
        if (array->flags & (PRIVATE_MEMORY | ON_HOST) || array->low == array->high || array->handle)
            continue;
        int index = call_device_index(call);
        if (!pfo_device_locate(array->device, array->low, &index) &&
            !pfo_device_locate(array->device, array->high - 1, &index))
            continue;
        /* What a graph allocates has no memory until the graph runs. */
        if (device_is_capturing(call->scope.device, call->stream)) return 0;
        return refuse(check,
                      "%s claims to be on a GPU, but the driver does not know its memory at %p.",
                      label_of(check, array), array->value.data);
    }
    return 0;
}

static NOINLINE int enter_device(Call *call) {
    Invocation *invocation = &call->check.invocation;
    if (invocation->call.device_index < 0) invocation->call.device_index = 0;
    int error = device_enter(&call->scope, call_device(call), call_device_index(call));
    if (error) return device_failed(call, "using the device", error);
    invocation->device = call->scope.device;
    invocation->call.stream = call->stream = device_stream(call->scope.device, call->stream);
    if (call->check.plan->is_random && device_is_capturing(call->scope.device, call->stream))
        return call_fail(call, PFO_RUNTIME_ERROR,
                         "it is random, and each replay of a graph would repeat the same numbers. "
                         "Give the op a Seed instead.");
    return check_addresses(call);
}

/* All work on objects passes through the default stream, and so stays in order. */
static NOINLINE void order_objects(Call *call, bool is_after) {
    const Device *device = call->scope.device;
    if (!device || device_is_capturing(device, call->stream)) return;
    int error = is_after ? device_order(device, call->stream, device->default_stream)
                         : device_order(device, device->default_stream, call->stream);
    if (error) device_failed(call, "ordering the objects' work", error);
}

/* Even a kernel that failed may have made objects. */
static NOINLINE void adopt_outputs(Call *call) {
    const Plan *plan = call->check.plan;
    check_made(&call->check);
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        Made *made = made_output(&call->check, i);
        if (made && made->array.value.kind == PFO_KIND_OBJECT && made->array.value.data)
            made->array.object = instance_new(call, &plan->parameters[i], made->array.value.data);
    }
}

static void check_and_run(Call *call) {
    Check *check = &call->check;
    if (choose_kernel(check) < 0 || check_shapes(check) < 0 || shape_outputs(check) < 0) return;
    if (call_device(call) != PFO_CPU && enter_device(call) < 0) return;
    if (complete_outputs(check) < 0 || check_overlap(check) < 0) return;
    if (fill_slots(check, check->values) < 0) return;
    if (UNLIKELY(check->invocation.maker)) call->thread = &this_thread;
    if (UNLIKELY(check->plan->has_objects)) order_objects(call, false);
    run_kernel(check);
    if (UNLIKELY(check->plan->has_objects)) order_objects(call, true);
    if (UNLIKELY(check->invocation.maker)) adopt_outputs(call);
}

FLATTEN int call_run(Call *call) {
    if (LIKELY(!call_has_failed(call))) {
        if (UNLIKELY(call->uses)) instances_lock(call);
        check_and_run(call);
        if (UNLIKELY(call->uses)) instances_unlock(call);
    }
    return atomic_load_explicit(&call->check.invocation.status, memory_order_relaxed);
}

const char *call_text(const Call *call, int index, size_t *length) {
    const Text *text = atomic_load(&made_output(&call->check, index)->text);
    *length = text ? text->length : 0;
    return text ? text->bytes : "";
}

Instance *call_take_object(Call *call, int index) {
    Made *made = made_output(&call->check, index);
    Instance *instance = made ? made->array.object : NULL;
    if (made) made->array.object = NULL;
    return instance;
}

static NOINLINE void drop_outputs(Call *call) {
    const Plan *plan = call->check.plan;
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        Made *made = made_output(&call->check, i);
        if (made) free(atomic_load(&made->text));
        if (made && made->array.value.kind == PFO_KIND_OBJECT && made->array.object)
            instance_free(made->array.object);
    }
}

void call_end(Call *call) {
    if (UNLIKELY(call->check.invocation.maker)) drop_outputs(call);
    device_leave(&call->scope);
    check_end(&call->check);
}
