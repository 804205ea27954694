/* onnxruntime's tensors as the check's. A complex number is two reals, along a last axis. */
#include "run.h"

static COLD bool fail_with(Run *run, OrtStatus *status) {
    call_fail(&run->call, PFO_RUNTIME_ERROR, "%s", run->node->api->GetErrorMessage(status));
    run->node->api->ReleaseStatus(status);
    return false;
}

bool succeeded(Run *run, OrtStatus *status) { return LIKELY(!status) || fail_with(run, status); }

typedef struct Described {
    unsigned type;
    size_t ndim;
    const int64_t *shape;
} Described;

static COLD bool describe_slowly(Run *run, const OrtValue *value, Described *tensor) {
    const Api *api = run->node->api;
    OrtTensorTypeAndShapeInfo *info;
    if (!succeeded(run, api->GetTensorTypeAndShape(value, &info))) return false;
    int64_t *shape = NULL;
    bool is_read = succeeded(run, api->GetTensorElementType(info, &tensor->type)) &&
                   succeeded(run, api->GetDimensionsCount(info, &tensor->ndim)) &&
                   (shape = check_take(&run->call.check, (tensor->ndim + 1) * sizeof *shape)) &&
                   succeeded(run, api->GetDimensions(info, shape, tensor->ndim));
    api->ReleaseTensorTypeAndShapeInfo(info);
    tensor->shape = shape;
    return is_read;
}

static bool describe(Run *run, const OrtValue *value, Described *tensor, void **data) {
    const Api *api = run->node->api;
    if (UNLIKELY(!value))
        return !call_fail(&run->call, PFO_VALUE_ERROR,
                          "an input or output of the node has no name.");
    return (LIKELY(api->GetTensorElementTypeAndShapeDataReference)
                ? succeeded(run, api->GetTensorElementTypeAndShapeDataReference(
                                     value, &tensor->type, &tensor->shape, &tensor->ndim))
                : describe_slowly(run, value, tensor)) &&
           succeeded(run, api->GetTensorMutableData((OrtValue *)value, data));
}

static bool is_complex(int dtype) { return dtype == PFO_COMPLEX64 || dtype == PFO_COMPLEX128; }

/* The real dtypes come before the complex ones that share their types. */
static int dtype_of_type(unsigned type) {
    if (LIKELY(type == element_types[PFO_FLOAT32])) return PFO_FLOAT32;
    for (int dtype = 1; type && dtype < dtype_count; dtype++)
        if (element_types[dtype] == type) return dtype;
    return PFO_NO_DTYPE;
}

static NOINLINE bool reinterpret(Run *run, int dtype, Tensor *tensor) {
    bool is_pair = is_complex(dtype);
    if (dtype_sizes[dtype] != dtype_sizes[tensor->dtype] * (1 + is_pair) ||
        (is_pair && (!tensor->ndim || tensor->shape[--tensor->ndim] != 2)))
        return !call_fail(&run->call, PFO_VALUE_ERROR, "an input of %s cannot be read as %s.",
                          dtype_names[tensor->dtype], dtype_names[dtype]);
    tensor->dtype = dtype;
    return true;
}

FLATTEN bool get_input(Run *run, int port, Tensor *tensor) {
    const GraphNode *node = run->node;
    const OrtValue *value;
    Described found;
    void *data;
    if (!succeeded(run, node->api->KernelContext_GetInput(run->context, (size_t)port, &value)) ||
        !describe(run, value, &found, &data))
        return false;
    *tensor = (Tensor){.data = data,
                       .dtype = dtype_of_type(found.type),
                       .ndim = (int)found.ndim,
                       .shape = found.shape,
                       .device = node->device,
                       .device_index = node->device_index,
                       .flags = READ_ONLY | PRIVATE_MEMORY};
    return LIKELY(!node->input_dtypes[port]) || reinterpret(run, node->input_dtypes[port], tensor);
}

static COLD bool check_output(Run *run, int port, const OrtValue *value, Tensor *tensor) {
    Described found;
    if (!describe(run, value, &found, &tensor->data)) return false;
    if (found.type != element_types[tensor->dtype])
        return !call_fail(&run->call, PFO_VALUE_ERROR,
                          "output %d of the node is %s in the model, but the op gives %s.", port,
                          dtype_names[dtype_of_type(found.type)], dtype_names[tensor->dtype]);
    atomic_store_explicit(&run->node->output_dtypes[port], (uint8_t)tensor->dtype,
                          memory_order_relaxed);
    return true;
}

bool make_output(Run *run, int port, Tensor *tensor) {
    const GraphNode *node = run->node;
    int64_t with_pair[PFO_MAX_AXES + 1];
    const int64_t *shape = tensor->shape;
    size_t ndim = (size_t)tensor->ndim;
    if (UNLIKELY(is_complex(tensor->dtype))) {
        for (size_t i = 0; i < ndim; i++) with_pair[i] = shape[i];
        with_pair[ndim++] = 2;
        shape = with_pair;
    }
    const Api *api = node->api;
    OrtValue *value;
    if (!succeeded(run,
                   api->KernelContext_GetOutput(run->context, (size_t)port, shape, ndim, &value)))
        return false;
    bool is_known =
        atomic_load_explicit(&node->output_dtypes[port], memory_order_relaxed) == tensor->dtype;
    if (LIKELY(is_known) ? !succeeded(run, api->GetTensorMutableData(value, &tensor->data))
                         : !check_output(run, port, value, tensor))
        return false;
    tensor->strides = NULL;
    tensor->device = node->device;
    tensor->device_index = node->device_index;
    tensor->flags = PRIVATE_MEMORY;
    run->made++;
    return true;
}
