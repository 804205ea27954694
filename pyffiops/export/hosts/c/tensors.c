/* Reads DLTensors, and makes them for outputs. */
#include "host.h"

enum { ALIGNMENT = 64 };

/* An output. On the CPU, its elements follow in the same block. */
typedef struct Owned {
    DLTensor tensor;
    const Device *device;
    void *memory;    /* on the device */
    int64_t sizes[]; /* the shape, and then the strides */
} Owned;

int dtype_of_dlpack(DLDataType type) {
    unsigned bytes = (unsigned)type.bits * type.lanes / 8;
    if (type.code >= DLPACK_CODES || bytes > LARGEST_ELEMENT) return PFO_NO_DTYPE;
    int dtype = dtypes_by_dlpack[type.code][bytes];
    DLDataType known = dlpack_types[dtype];
    return known.bits == type.bits && known.lanes == type.lanes ? dtype : PFO_NO_DTYPE;
}

/* Pinned memory is the CPU's, and managed memory the GPU's. */
int device_of_dlpack(DLDevice device) {
    if (device.device_type == kDLCUDAHost || device.device_type == kDLROCMHost) return PFO_CPU;
    return device.device_type == kDLCUDAManaged ? PFO_CUDA : (int)device.device_type;
}

atomic_bool assumes_private_memory;

static size_t head_of(int ndim) { return sizeof(Owned) + 2 * (size_t)ndim * sizeof(int64_t); }

static uintptr_t elements_of(const DLTensor *tensor) {
    return ((uintptr_t)tensor + head_of(tensor->ndim) + ALIGNMENT - 1) & -(uintptr_t)ALIGNMENT;
}

/* An output from an earlier call is known by where its parts lie. */
bool is_private(const DLTensor *tensor) {
    return tensor->device.device_type == kDLCPU &&
           (atomic_load_explicit(&assumes_private_memory, memory_order_relaxed) ||
            ((uintptr_t)tensor->shape == (uintptr_t)tensor + sizeof(Owned) &&
             (uintptr_t)tensor->data == elements_of(tensor)));
}

void describe_tensor(const DLTensor *given, Tensor *tensor) {
    *tensor = (Tensor){.data = given->data,
                       .offset = (int64_t)given->byte_offset,
                       .dtype = dtype_of_dlpack(given->dtype),
                       .ndim = given->ndim,
                       .shape = given->shape,
                       .strides = given->strides,
                       .device = device_of_dlpack(given->device),
                       .device_index = given->device.device_id,
                       .flags = is_private(given) ? PRIVATE_MEMORY : 0,
                       .object = (void *)given};
}

static COLD int out_of_memory(Call *call, int output, size_t bytes) {
    return call_fail(call, PFO_MEMORY_ERROR, "out of memory for the %zu bytes of its output %s.",
                     bytes, call->check.plan->parameters[output].name);
}

DLTensor *tensor_like(const DLTensor *like, size_t bytes) {
    Owned *owned = malloc(head_of(like->ndim) + ALIGNMENT + bytes);
    if (!owned) return NULL;
    int64_t *shape = owned->sizes, *strides = shape + like->ndim, count = 1;
    for (int i = like->ndim - 1; i >= 0; i--) {
        shape[i] = like->shape[i];
        strides[i] = like->strides ? like->strides[i] : count;
        count *= shape[i] ? shape[i] : 1;
    }
    owned->tensor = (DLTensor){NULL, like->device, like->ndim, like->dtype, shape, strides, 0};
    owned->tensor.data = (void *)elements_of(&owned->tensor);
    owned->memory = NULL;
    return &owned->tensor;
}

int allocate_tensor(Call *call, int output, UNUSED int64_t item, Tensor *tensor) {
    size_t bytes = dtype_sizes[tensor->dtype];
    for (int i = 0; i < tensor->ndim; i++) bytes *= (size_t)tensor->shape[i];
    const Device *device = tensor->device == PFO_CPU ? NULL : call->scope.device;
    DLTensor like = {.device = {(DLDeviceType)tensor->device, tensor->device_index},
                     .ndim = tensor->ndim,
                     .dtype = dlpack_types[tensor->dtype],
                     .shape = (int64_t *)tensor->shape,
                     .strides = (int64_t *)tensor->strides};
    Owned *owned = (Owned *)tensor_like(&like, device ? 0 : bytes);
    if (!owned) return out_of_memory(call, output, bytes);
    int error = device && bytes ? device_allocate(device, call->stream, bytes, &owned->memory) : 0;
    if (error) {
        free(owned);
        invocation_device_failed(&call->check.invocation, "allocating an output", error);
        return -1;
    }
    owned->device = device;
    if (device) owned->tensor.data = owned->memory;
    tensor->data = owned->tensor.data;
    tensor->object = &owned->tensor;
    return 0;
}

void free_tensor(DLTensor *tensor, void *stream) {
    Owned *owned = (Owned *)tensor;
    if (owned && owned->memory) {
        const Device *device = owned->device;
        DeviceScope scope;
        if (device_enter(&scope, device->type, device->index) == 0)
            device->table->free(device->index, device_stream(device, stream), owned->memory);
        device_leave(&scope);
    }
    free(owned);
}
