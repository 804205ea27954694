/* Makes a checked call from Numba's values, and gives it outputs from Numba's allocator. */
#include "../python/python.h"
#include "steps.h"

/* The start of NRT_api_functions, in Numba's nrt_external.h. */
struct NumbaRuntime {
    void *(*allocate)(size_t bytes);
    void (*unused[3])(void);
    void (*release)(void *meminfo);
    void *(*get_data)(void *meminfo);
};

/* arystruct_t, in Numba's _arraystruct.h. */
typedef struct NumbaArray {
    void *meminfo;
    PyObject *parent;
    int64_t count, itemsize;
    void *data;
    int64_t shape_and_strides[];
} NumbaArray;

typedef struct Site {
    const NumbaRuntime *runtime;
    NumbaValue *values;
    bool writes; /* to an array that the caller gave */
    bool lacks_memory;
} Site;

enum { MEMINFO_REACH = 256 }; /* what Numba allocates itself follows its meminfo this closely */

static NumbaValue *items_in(const NumbaValue *list) { return list->data; }

static bool is_private(const Site *site, const NumbaArray *array) {
    for (PyObject *base = array->parent; base && PyArray_Check(base);
         base = PyArray_BASE((PyArrayObject *)base))
        if (PyArray_CHKFLAGS((PyArrayObject *)base, NPY_ARRAY_OWNDATA)) return true;
    if (!array->meminfo) return is_private_to_loop(array->data);
    return (uintptr_t)site->runtime->get_data(array->meminfo) - (uintptr_t)array->meminfo <
           MEMINFO_REACH;
}

static Tensor tensor_of(Call *call, int index, const NumbaValue *value) {
    static const int64_t one = 1;
    Tensor tensor = {.dtype = value->dtype, .ndim = value->count, .device = PFO_CPU};
    if (value->kind == NUMBA_ELEMENT) {
        tensor.data = element_of(call, index, value);
        tensor.shape = &one;
        tensor.flags = PRIVATE_MEMORY;
        return tensor;
    }
    const Site *site = call->context;
    const NumbaArray *array = value->data;
    tensor.data = array->data;
    tensor.shape = array->shape_and_strides;
    tensor.strides = value->flags & NUMBA_DENSE ? NULL : tensor.shape + tensor.ndim;
    tensor.flags = value->flags | BYTE_STRIDES;
    if (site->writes && array->count && is_private(site, array)) tensor.flags |= PRIVATE_MEMORY;
    return tensor;
}

static int64_t integer_of(Call *call, int index, int64_t item, const NumbaValue *value) {
    int64_t number = *(const int64_t *)value->data;
    if (UNLIKELY(value->source == PFO_UINT64 && number < 0))
        refuse(&call->check, "%s does not fit in 64 bits.", label_at(&call->check, index, item, 0));
    return number;
}

static NOINLINE void give_list(Call *call, int index, const NumbaValue *list) {
    const NumbaValue *items = items_in(list);
    if (list->kind == PFO_KIND_ARRAY_LIST) {
        give_arrays(call, index, list->count);
        for (int i = 0; i < list->count; i++) {
            Tensor tensor = tensor_of(call, index, &items[i]);
            give_item(call, index, i, &tensor);
        }
        return;
    }
    void *room = check_take(&call->check, list->count * sizeof(int64_t));
    for (int i = 0; room && i < list->count; i++) {
        if (list->kind == PFO_KIND_INT_LIST)
            ((int64_t *)room)[i] = integer_of(call, index, i, &items[i]);
        else if (list->kind == PFO_KIND_FLOAT_LIST)
            ((double *)room)[i] = *(const double *)items[i].data;
        else
            ((const char **)room)[i] = items[i].data;
    }
    if (list->kind == PFO_KIND_INT_LIST) give_ints(call, index, room, list->count);
    if (list->kind == PFO_KIND_FLOAT_LIST) give_floats(call, index, room, list->count);
    if (list->kind == PFO_KIND_STR_LIST) give_strs(call, index, room, list->count);
}

static void give(Call *call, int index, const NumbaValue *value) {
    const double *reals = value->data;
    switch (value->kind) {
    case PFO_KIND_ARRAY:
    case NUMBA_ELEMENT: {
        Tensor tensor = tensor_of(call, index, value);
        give_array(call, index, &tensor);
        break;
    }
    case PFO_KIND_ABSENT: give_none(call, index); break;
    case PFO_KIND_INT: give_int(call, index, integer_of(call, index, -1, value)); break;
    case PFO_KIND_FLOAT: give_float(call, index, *reals); break;
    case PFO_KIND_BOOL: give_bool(call, index, *(const uint8_t *)value->data); break;
    case PFO_KIND_COMPLEX: give_complex(call, index, reals[0], reals[1]); break;
    case PFO_KIND_STR: give_str(call, index, value->data); break;
    case KIND_TYPE: give_dtype(call, index, value->dtype); break;
    default: give_list(call, index, value);
    }
}

static COLD int mistyped(Call *call, int output) {
    return call_fail(call, PFO_RUNTIME_ERROR,
                     "its output %s is not of the type that Numba compiled this call for.",
                     call->check.plan->parameters[output].name);
}

static int allocate(Call *call, int output, int64_t item, Tensor *tensor) {
    Site *site = call->context;
    const NumbaValue *value = &site->values[output];
    if (item >= 0 && item < value->count) value = &items_in(value)[item];
    if (UNLIKELY(value->dtype != tensor->dtype || value->count != tensor->ndim))
        return mistyped(call, output);
    if (value->kind == NUMBA_ELEMENT) {
        tensor->data = value->data;
        return 0;
    }
    NumbaArray *array = value->data;
    int64_t *strides = array->shape_and_strides + tensor->ndim, step = 1;
    array->itemsize = dtype_sizes[tensor->dtype];
    array->count = 1;
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        int64_t size = array->shape_and_strides[axis] = tensor->shape[axis];
        strides[axis] = (tensor->strides ? tensor->strides[axis] : step) * array->itemsize;
        step *= size ? size : 1;
        array->count *= size;
    }
    array->meminfo = site->runtime->allocate((size_t)(array->count * array->itemsize));
    if (UNLIKELY(!array->meminfo)) {
        site->lacks_memory = true;
        note_unallocated(output - call->check.plan->parameter_count, tensor);
        return call_fail(call, PFO_MEMORY_ERROR, "out of memory.");
    }
    tensor->data = array->data = site->runtime->get_data(array->meminfo);
    return 0;
}

static NOINLINE void collect(Call *call, int index, NumbaValue *value) {
    const PfoValue *made = call->check.values[index];
    if (made->kind == PFO_KIND_ABSENT) {
        if (value->kind != PFO_KIND_ABSENT && !(value->flags & NUMBA_OPTIONAL))
            mistyped(call, index);
        value->kind = PFO_KIND_ABSENT;
    } else if (value->kind == PFO_KIND_BOOL) {
        *(uint8_t *)value->data = made->scalar.integer != 0;
    } else if (value->kind == PFO_KIND_INT || value->kind == PFO_KIND_FLOAT) {
        memcpy(value->data, &made->scalar, sizeof made->scalar);
    }
}

static COLD void drop(const Site *site, const NumbaValue *value) {
    for (int i = 0; value->kind == PFO_KIND_ARRAY_LIST && i < value->count; i++)
        drop(site, &items_in(value)[i]);
    NumbaArray *array = value->data;
    if (value->kind != PFO_KIND_ARRAY || !array->meminfo) return;
    site->runtime->release(array->meminfo);
    array->meminfo = NULL;
}

FLATTEN int pfo_numba_call(const Plan *plan, const NumbaRuntime *runtime, NumbaValue *values) {
    int first = plan->parameter_count, count = first + plan->output_count;
    Site site = {runtime, values, false, false};
    for (int i = 0; i < count; i++)
        site.writes |= plan->parameters[i].written && !(values[i].flags & FRESH);
    Call call;
    call_begin(&call, plan, allocate, &site);
    for (int i = 0; i < count; i++)
        if (!(values[i].flags & FRESH)) give(&call, i, &values[i]);
    if (call_run(&call) == PFO_OK && UNLIKELY(plan->has_unusual_outputs))
        for (int i = first; i < count; i++)
            if (values[i].flags & FRESH) collect(&call, i, &values[i]);
    bool has_failed = call_has_failed(&call);
    if (UNLIKELY(has_failed)) {
        keep_failure(&call.check, site.lacks_memory);
        for (int i = first; i < count; i++)
            if (values[i].flags & FRESH) drop(&site, &values[i]);
    }
    call_end(&call);
    return has_failed;
}
