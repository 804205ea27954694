/* A call from C: gives the arguments to the check, and hands the outputs to the caller. */
#include "host.h"

#include <check/made.h>
#include <library/threads.h>
#include <runtime/pool.h>

int set_num_threads(int count) {
    if (count >= 1 && count <= MAX_THREADS) return pfo_pool_resize(count), PFO_OK;
    set_error("the number of threads is between 1 and %d, not %d.", MAX_THREADS, count);
    return PFO_VALUE_ERROR;
}

static const Parameter *parameter_at(const Call *call, int index) {
    return &call->check.plan->parameters[index];
}

static void give_tensor(Call *call, int index, int64_t item, const DLTensor *given) {
    Tensor tensor;
    if (UNLIKELY(!given || given->device.device_id < 0 || given->byte_offset > INT64_MAX)) {
        refuse(&call->check,
               given ? "%s has an impossible device_id or byte_offset." : "%s is NULL.",
               label_at(&call->check, index, item, 0));
        return;
    }
    describe_tensor(given, &tensor);
    if (item < 0)
        give_array(call, index, &tensor);
    else
        give_item(call, index, item, &tensor);
}

static NOINLINE void give_tensors(Call *call, int index, const PfoTensors *list) {
    give_arrays(call, index, list->count && !list->items ? -1 : list->count);
    for (int64_t i = 0; i < list->count && !call_has_failed(call); i++)
        give_tensor(call, index, i, list->items[i]);
}

/* To give no dtype would ask for the default one. */
static void give_known_dtype(Call *call, int index, const DLDataType *type) {
    int dtype = dtype_of_dlpack(*type);
    if (!dtype) refuse(&call->check, "%s is no known dtype.", parameter_at(call, index)->name);
    give_dtype(call, index, dtype);
}

static NOINLINE void give_attribute(Call *call, int index, int kind, void *place) {
    const PfoComplex *number = place;
    const PfoBytes *bytes = place;
    const PfoInts *ints = place;
    const PfoFloats *floats = place;
    const PfoStrings *strings = place;
    switch (kind) {
    case PFO_KIND_INT: give_int(call, index, *(int64_t *)place); break;
    case PFO_KIND_FLOAT: give_float(call, index, *(double *)place); break;
    case PFO_KIND_BOOL: give_bool(call, index, *(bool *)place); break;
    case PFO_KIND_COMPLEX: give_complex(call, index, number->real, number->imag); break;
    case PFO_KIND_STR: give_str(call, index, place); break;
    case PFO_KIND_BYTES: give_bytes(call, index, bytes->items, bytes->count); break;
    case PFO_KIND_INT_LIST: give_ints(call, index, ints->items, ints->count); break;
    case PFO_KIND_FLOAT_LIST: give_floats(call, index, floats->items, floats->count); break;
    case PFO_KIND_STR_LIST: give_strs(call, index, strings->items, strings->count); break;
    case PFO_KIND_ARRAY_LIST: give_tensors(call, index, place); break;
    case PFO_KIND_OBJECT: give_object(call, index, place); break;
    case KIND_TYPE: give_known_dtype(call, index, place); break;
    }
}

static NOINLINE void give_either(Call *call, int index, const ArrayOrNumber *either) {
    const Parameter *parameter = parameter_at(call, index);
    if (either->array && either->number)
        refuse(&call->check, "%s is given both as an array and as a number.", parameter->name);
    else if (either->array)
        give_tensor(call, index, -1, either->array);
    else if (either->number)
        give_attribute(call, index, parameter->number, either->number);
    else
        give_none(call, index);
}

static void give_arguments(Call *call, void *const *places) {
    const Plan *plan = call->check.plan;
    for (int i = 0; i < plan->parameter_count + plan->output_count; i++) {
        int kind = plan->parameters[i].kind;
        bool is_output = i >= plan->parameter_count;
        if (UNLIKELY(!places[i]))
            give_none(call, i);
        else if (UNLIKELY(plan->parameters[i].number))
            give_either(call, i, places[i]);
        else if (kind == PFO_KIND_ARRAY && (!is_output || *(DLTensor **)places[i]))
            give_tensor(call, i, -1, is_output ? *(DLTensor **)places[i] : places[i]);
        else if (!is_output)
            give_attribute(call, i, kind, places[i]);
        else if (kind == PFO_KIND_ARRAY_LIST && ((PfoTensors *)places[i])->items)
            give_tensors(call, i, places[i]);
    }
}

static DLTensor *tensor_of(const PfoValue *value) { return ((const Array *)value)->object; }

/* The strs follow the pointers to them, in one block. C could not tell where one with a NUL ends.
 */
static size_t copy_strs(Call *call, int index, char **copy) {
    const PfoValue *list = call->check.values[index];
    size_t bytes = (size_t)list->count * sizeof *copy;
    for (int64_t i = 0; i < list->count; i++) {
        const PfoValue *item = items_of(list)[i];
        if (strlen(item->data) != (size_t)item->count)
            call_fail(call, PFO_RUNTIME_ERROR, "its output %s has a NUL inside.",
                      label_at(&call->check, index, i, 0));
        if (copy) copy[i] = memcpy((char *)copy + bytes, item->data, (size_t)item->count + 1);
        bytes += (size_t)item->count + 1;
    }
    return bytes;
}

/* Returns the items that the caller will get for an output, or NULL if it needs none. */
static void *copy_output(Call *call, int index, const void *place) {
    const PfoValue *value = call->check.values[index];
    const void *source = value->data;
    size_t bytes = (size_t)value->count * 8;
    if (is_text(value))
        source = call_text(call, index, &bytes);
    else if (value->kind == PFO_KIND_STR_LIST)
        bytes = copy_strs(call, index, NULL);
    else if (!is_list(value) ||
             (value->kind == PFO_KIND_ARRAY_LIST && ((const PfoTensors *)place)->items))
        return NULL;
    void *copy = malloc(bytes + 1);
    if (!copy)
        call_fail(call, PFO_MEMORY_ERROR, "out of memory for its output %s.",
                  parameter_at(call, index)->name);
    else if (value->kind == PFO_KIND_STR_LIST)
        copy_strs(call, index, copy);
    else if (value->kind == PFO_KIND_ARRAY_LIST)
        for (int64_t i = 0; i < value->count; i++)
            ((DLTensor **)copy)[i] = tensor_of(items_of(value)[i]);
    else if (bytes || is_text(value))
        memcpy(copy, source, bytes + is_text(value));
    return copy;
}

static void hand_over(Call *call, int index, void *place, void *copy) {
    const PfoValue *value = call->check.values[index];
    size_t length;
    switch (value->kind) {
    case PFO_KIND_ARRAY: *(DLTensor **)place = tensor_of(value); break;
    case PFO_KIND_INT: *(int64_t *)place = value->scalar.integer; break;
    case PFO_KIND_FLOAT: *(double *)place = value->scalar.real; break;
    case PFO_KIND_BOOL: *(bool *)place = value->scalar.integer != 0; break;
    case PFO_KIND_OBJECT: *(Instance **)place = call_take_object(call, index); break;
    case PFO_KIND_ARRAY_LIST:
        if (copy) *(PfoTensors *)place = (PfoTensors){copy, value->count};
        break;
    case PFO_KIND_INT_LIST: *(PfoInts *)place = (PfoInts){copy, value->count}; break;
    case PFO_KIND_FLOAT_LIST: *(PfoFloats *)place = (PfoFloats){copy, value->count}; break;
    case PFO_KIND_STR_LIST: *(PfoStrings *)place = (PfoStrings){copy, value->count}; break;
    case PFO_KIND_STR:
    case PFO_KIND_BYTES:
        call_text(call, index, &length);
        *(PfoBytes *)place = (PfoBytes){copy, (int64_t)length};
        break;
    }
}

/* Frees what was allocated for outputs that have no place; without `places`, for all. */
static NOINLINE void free_outputs(Call *call, void *const *places) {
    for (const Array *array = call->check.arrays; array; array = array->next)
        if (array->flags & FRESH && !(places && places[array->parameter]))
            free_tensor(array->object, call->stream);
}

/* The caller gets all its outputs, or none. */
static NOINLINE int hand_over_all(Call *call, void *const *places) {
    const Plan *plan = call->check.plan;
    int first = plan->parameter_count;
    void *copies[PFO_MAX_SLOTS];
    for (int i = 0; i < plan->output_count; i++)
        copies[i] = places[first + i] ? copy_output(call, first + i, places[first + i]) : NULL;
    for (int i = 0; i < plan->output_count; i++) {
        if (call_has_failed(call))
            free(copies[i]);
        else if (places[first + i])
            hand_over(call, first + i, places[first + i], copies[i]);
    }
    if (!call_has_failed(call)) free_outputs(call, places);
    return call->check.invocation.status;
}

static int finish(Call *call, void *const *places) {
    const Plan *plan = call->check.plan;
    const PfoValue *only =
        plan->output_count == 1 ? call->check.values[plan->parameter_count] : NULL;
    if (!only || only->kind != PFO_KIND_ARRAY || !places[plan->parameter_count])
        return hand_over_all(call, places);
    *(DLTensor **)places[plan->parameter_count] = tensor_of(only);
    return PFO_OK;
}

/* Returns an output that would replace what an earlier one stored in the same place, or 0. */
static int second_in_one_place(const Plan *plan, void *const *places) {
    for (int i = plan->parameter_count + 1; i < plan->parameter_count + plan->output_count; i++) {
        int kind = plan->parameters[i].kind;
        if (!places[i] || kind == PFO_KIND_INT || kind == PFO_KIND_FLOAT || kind == PFO_KIND_BOOL)
            continue;
        for (int j = plan->parameter_count; j < i; j++)
            if (places[j] == places[i]) return i;
    }
    return 0;
}

/* `memos` is NULL if the call is not to be remembered. */
static NOINLINE int call_in_full(const Plan *plan, Memos *memos, void *const *places,
                                 const DLDevice *device, void *stream) {
    Call call;
    call_begin(&call, plan, allocate_tensor, NULL);
    if (UNLIKELY(library_failure())) call_fail(&call, PFO_RUNTIME_ERROR, "%s", library_failure());
    if (device && device->device_id < 0) refuse(&call.check, "device has a negative device_id.");
    if (device) call_on_device(&call, device_of_dlpack(*device), device->device_id);
    give_arguments(&call, places);
    if (UNLIKELY((call.stream = stream) && call_device(&call) == PFO_CPU))
        refuse(&call.check, "stream was given, but the arrays are on the CPU.");
    int status = call_run(&call);
    if (status == PFO_OK && memos) remember_call(memos, &call.check, places);
    if (LIKELY(status == PFO_OK)) status = finish(&call, places);
    if (UNLIKELY(status != PFO_OK)) {
        free_outputs(&call, NULL);
        set_error("%s(): %s", plan->name, call.check.invocation.message);
    }
    call_end(&call);
    return status;
}

int call_from_c(const Plan *plan, Memos *memos, void *const *places, const DLDevice *device,
                void *stream) {
    int second = plan->output_count > 1 ? second_in_one_place(plan, places) : 0;
    if (UNLIKELY(second)) {
        set_error("%s(): %s has the same place as another output. Give each its own variable.",
                  plan->name, plan->parameters[second].name);
        return PFO_VALUE_ERROR;
    }
    int status = device || stream ? NOT_REPEATED : repeat_call(plan, memos, places);
    if (LIKELY(status >= 0)) return status;
    return call_in_full(plan, status == NOT_SEEN ? memos : NULL, places, device, stream);
}
