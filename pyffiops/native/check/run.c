/* Runs the kernel of a call that has passed, on copies of the inputs that it cannot take. */
#include "../runtime/gather.h"
#include "check.h"

static int copy_input(Invocation *invocation, Array *array) {
    PfoValue *value = &array->value;
    int itemsize = dtype_sizes[value->dtype];
    const int64_t *dense = value->shape + value->ndim;
    int64_t shape[PFO_MAX_AXES], strides[PFO_MAX_AXES];
    for (int i = 0; i < value->ndim; i++) {
        int axis = array->flags & FORTRAN ? value->ndim - 1 - i : i;
        shape[i] = value->shape[axis];
        strides[i] = array->byte_strides ? array->byte_strides[axis] : dense[axis] * itemsize;
    }
    Source source = {
        {value->data, value->offset}, array->handle != 0, value->ndim, shape, strides, itemsize, 0};
    if (array->flags & SWAPPED)
        source.swapped_size = value->dtype == PFO_COMPLEX64 || value->dtype == PFO_COMPLEX128
                                  ? itemsize / 2
                                  : itemsize;
    if (!(array->flags & FORTRAN)) value->strides = dense;
    value->offset = 0;
    value->data = invocation_scratch(invocation, value->count * itemsize);
    return value->data ? gather(invocation, value->data, &source) : PFO_MEMORY_ERROR;
}

static COLD void copy_inputs(Check *check) {
    for (Array *array = check->arrays; array; array = array->next) {
        if (!(array->flags & NEEDS_COPY)) continue;
        Invocation *invocation = array->flags & ON_HOST ? check->on_host : &check->invocation;
        if (copy_input(invocation, array) == PFO_OK) continue;
        if (array->flags & ON_HOST)
            invocation_fail(&check->invocation, invocation->status, "%s", invocation->message);
        return;
    }
}

int zero_array(Check *check, const Array *array) {
    const PfoValue *value = &array->value;
    size_t bytes = array->high - array->low;
    if (!check->invocation.device || array->flags & ON_HOST)
        return memset(value->data, 0, bytes), PFO_OK;
    return invocation_zero(&check->invocation, (PfoMemory){value->data, value->offset}, bytes);
}

/* The caller's arrays are zeroed only for a call that the kernel will not refuse. */
static int precheck(Check *check) {
    const Array *given = check->arrays;
    while (given && !(given->flags & IN_OUT)) given = given->next;
    return given && check->kernel->precheck
               ? invocation_run(&check->invocation, check->kernel->precheck)
               : PFO_OK;
}

static COLD void zero_outputs(Check *check) {
    if (precheck(check) != PFO_OK) return;
    for (const Array *array = check->arrays; array; array = array->next)
        if (check->plan->parameters[array->parameter].zeros && zero_array(check, array) != PFO_OK)
            return;
}

int run_kernel(Check *check) {
    check->invocation.launches = check->kernel->launches;
    if (UNLIKELY(check->needs_copies)) copy_inputs(check);
    if (UNLIKELY(check->plan->has_zeros)) zero_outputs(check);
    int status = invocation_run(&check->invocation, check->kernel->function);
    invocation_end(&check->invocation);
    return status;
}
