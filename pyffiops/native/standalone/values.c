/* From a host's arguments to the check's values. */
#include "../check/made.h"
#include "steps.h"

static const Parameter *parameter_at(const Call *call, int index) {
    return &call->check.plan->parameters[index];
}

static bool is_output(const Call *call, int index) {
    return index >= call->check.plan->parameter_count;
}

static COLD int lay_out_on_device(Check *check, Array *array, const Tensor *tensor, int unit) {
    int64_t bytes[PFO_MAX_AXES];
    bool is_strided = tensor->strides && tensor->ndim <= PFO_MAX_AXES;
    for (int i = 0; is_strided && i < tensor->ndim; i++)
        if (multiply_overflows(tensor->shape[i] == 1 ? 0 : tensor->strides[i], unit, &bytes[i]))
            return refuse(check, "%s has strides that reach outside any memory.",
                          label_of(check, array));
    return set_handle_layout(check, array, (PfoMemory){tensor->data, tensor->offset}, tensor->dtype,
                             tensor->ndim, tensor->shape, is_strided ? bytes : NULL);
}

static int lay_out(Check *check, Array *array, const Tensor *tensor) {
    int size = dtype_sizes[tensor->dtype];
    int unit = tensor->flags & BYTE_STRIDES || !size ? 1 : size;
    if (UNLIKELY(tensor->ndim < 0 || (tensor->ndim && !tensor->shape)))
        return refuse(check, "%s has no valid shape.", label_of(check, array));
    if (UNLIKELY(tensor->device != PFO_CPU) && device_type_has_handles(tensor->device))
        return lay_out_on_device(check, array, tensor, unit);
    void *first = tensor->data ? (void *)((uintptr_t)tensor->data + tensor->offset) : NULL;
    return set_layout(check, array, first, tensor->dtype, tensor->ndim, tensor->shape,
                      tensor->strides, unit);
}

FLATTEN PfoValue *accept_tensor(Call *call, int index, int64_t item, const Tensor *tensor,
                                int flags) {
    Check *check = &call->check;
    flags |=
        parameter_at(call, index)->array_flags | (tensor->flags & (READ_ONLY | PRIVATE_MEMORY));
    Array *array = new_array(check, index, item, flags);
    if (!array) return NULL;
    array->object = tensor->object;
    array->device = tensor->device;
    array->device_index = tensor->device == PFO_CPU ? 0 : tensor->device_index;
    return lay_out(check, array, tensor) < 0 || accept_array(check, array) < 0 ? NULL
                                                                               : &array->value;
}

void call_on_device(Call *call, int device, int index) {
    Array *array = new_array(&call->check, -1, -1, 0);
    if (!array) return;
    array->device = device;
    array->device_index = device == PFO_CPU ? 0 : index;
    accept_array(&call->check, array);
}

static bool takes_memory(Call *call, int index) {
    if (UNLIKELY(parameter_at(call, index)->is_made))
        refuse(&call->check, "the kernel makes %s itself, so the caller cannot supply it.",
               parameter_at(call, index)->name);
    return !call_has_failed(call);
}

void give_array(Call *call, int index, const Tensor *tensor) {
    if (takes_memory(call, index))
        call->check.values[index] =
            accept_tensor(call, index, -1, tensor, is_output(call, index) * IN_OUT);
}

/* Returns NULL if the call has failed. */
static PfoValue *give_list(Call *call, int index, const void *items, int64_t count) {
    const Parameter *parameter = parameter_at(call, index);
    if (count < 0 || count > INT32_MAX || (count && !items))
        refuse(&call->check, "%s has an impossible length, or no memory.", parameter->name);
    if (call_has_failed(call) || check_length(&call->check, parameter, count) < 0) return NULL;
    return call->check.values[index] = new_list(&call->check, parameter->kind, count, 8);
}

void give_arrays(Call *call, int index, int64_t count) {
    if (takes_memory(call, index)) give_list(call, index, NO_DATA, count);
}

void give_item(Call *call, int index, int64_t item, const Tensor *tensor) {
    if (!call_has_failed(call))
        items_of(call->check.values[index])[item] =
            accept_tensor(call, index, item, tensor, is_output(call, index) * IN_OUT);
}

/* After a failure it returns a value that nothing reads. */
static PfoValue *give_value(Call *call, int index, int kind, PfoValue *spare) {
    PfoValue *value = call_has_failed(call) ? NULL : check_take(&call->check, sizeof *value);
    if (!value) return spare;
    *value = (PfoValue){.size = sizeof *value, .kind = kind};
    return call->check.values[index] = value;
}

void give_none(Call *call, int index) {
    const Parameter *parameter = parameter_at(call, index);
    if (call_has_failed(call)) return;
    if (parameter->kind == KIND_TYPE && parameter->default_variable >= 0 && !parameter->optional)
        give_dtype(call, index, PFO_NO_DTYPE);
    else if (!parameter->optional)
        refuse(&call->check, "%s is missing, but is not optional.", parameter->name);
    else if (parameter->switch_on < 0) /* otherwise the arguments decide */
        call->check.values[index] = &absent_value;
}

void give_int(Call *call, int index, int64_t number) {
    give_value(call, index, PFO_KIND_INT, &(PfoValue){0})->scalar.integer = number;
}

void give_float(Call *call, int index, double number) {
    give_value(call, index, PFO_KIND_FLOAT, &(PfoValue){0})->scalar.real = number;
}

void give_bool(Call *call, int index, bool truth) {
    give_value(call, index, PFO_KIND_BOOL, &(PfoValue){0})->scalar.integer = truth;
}

void give_dtype(Call *call, int index, int dtype) {
    give_value(call, index, KIND_TYPE, &(PfoValue){0})->dtype = (uint32_t)dtype;
}

void give_complex(Call *call, int index, double real, double imaginary) {
    double *parts = check_take(&call->check, 2 * sizeof *parts);
    if (parts) parts[0] = real, parts[1] = imaginary;
    give_value(call, index, PFO_KIND_COMPLEX, &(PfoValue){0})->data = parts;
}

void give_bytes(Call *call, int index, const void *data, int64_t count) {
    if (count < 0 || (count && !data))
        refuse(&call->check, "%s has an impossible length, or no memory.",
               parameter_at(call, index)->name);
    PfoValue spare, *value = give_value(call, index, PFO_KIND_BYTES, &spare);
    value->data = (void *)(count ? data : "");
    value->count = count;
}

static PfoValue *read_str(Check *check, int index, int64_t item, const char *text) {
    size_t length = text ? strlen(text) : 0;
    if (!text || !is_utf8(text, length)) {
        refuse(check, "%s must be text in UTF-8.", label_at(check, index, item, 0));
        return NULL;
    }
    if (check_choice(check, &check->plan->parameters[index], text) < 0) return NULL;
    PfoValue *value = check_take(check, sizeof *value);
    if (value)
        *value = (PfoValue){
            .size = sizeof *value, PFO_KIND_STR, .data = (void *)text, .count = (int64_t)length};
    return value;
}

void give_str(Call *call, int index, const char *text) {
    if (!call_has_failed(call)) call->check.values[index] = read_str(&call->check, index, -1, text);
}

/* Copied, so that the kernel gets the numbers that were checked, even if it overwrites them. */
static void give_numbers(Call *call, int index, const void *items, int64_t count) {
    PfoValue *list = give_list(call, index, items, count);
    if (list && count) memcpy(list->data, items, (size_t)count * 8);
}

void give_ints(Call *call, int index, const int64_t *items, int64_t count) {
    give_numbers(call, index, items, count);
}

void give_floats(Call *call, int index, const double *items, int64_t count) {
    give_numbers(call, index, items, count);
}

void give_strs(Call *call, int index, const char *const *items, int64_t count) {
    PfoValue *list = give_list(call, index, items, count);
    for (int64_t i = 0; list && i < count; i++)
        items_of(list)[i] = read_str(&call->check, index, i, items[i]);
}
