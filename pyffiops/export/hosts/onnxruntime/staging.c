/* Copies between onnxruntime's tensors and those that an op needs in another order or place. */
#include <runtime/gather.h>

#include "run.h"

static size_t bytes_in(const Tensor *tensor) {
    size_t bytes = dtype_sizes[tensor->dtype];
    for (int i = 0; i < tensor->ndim; i++) bytes *= (size_t)tensor->shape[i];
    return bytes;
}

static bool is_ok(Run *run, const Invocation *invocation) {
    int status = invocation ? atomic_load(&invocation->status) : PFO_MEMORY_ERROR;
    if (status != PFO_OK && invocation) call_fail(&run->call, status, "%s", invocation->message);
    return status == PFO_OK;
}

/* Returns what copies run in. The call's own begins too late, and ends too soon. */
static Invocation *invocation_on(Run *run, int device) {
    if (device == PFO_CPU) return host_invocation(&run->call.check);
    if (run->on_device) return run->on_device;
    Invocation *invocation = run->on_device = check_take(&run->call.check, sizeof *invocation);
    if (!invocation) return NULL;
    invocation_begin(invocation);
    invocation->call.device = device;
    invocation->call.device_index = run->node->device_index;
    int error = device_enter(&run->scope, device, run->node->device_index);
    if (error) {
        invocation_device_failed(invocation, "using the device", error);
        return invocation;
    }
    invocation->device = run->scope.device;
    invocation->call.stream = device_stream(run->scope.device, run->call.stream);
    return invocation;
}

bool is_capturing(Run *run) {
    const Invocation *invocation = invocation_on(run, run->node->device);
    return is_ok(run, invocation) && invocation->device &&
           device_is_capturing(invocation->device, invocation->call.stream);
}

bool stage(Run *run, Tensor *tensor) {
    Invocation *invocation = invocation_on(run, tensor->device);
    if (is_ok(run, invocation)) tensor->data = invocation_scratch(invocation, bytes_in(tensor));
    tensor->flags = PRIVATE_MEMORY;
    return is_ok(run, invocation);
}

/* A copy to or from the host goes through the default stream, which the node's need not wait for.
 */
static COLD bool cross(Run *run, int direction, void *to, void *from, size_t bytes) {
    if (is_capturing(run))
        return !call_fail(
            &run->call, PFO_RUNTIME_ERROR,
            "it moves values to or from the host, which a CUDA graph would not repeat. "
            "Turn enable_cuda_graph off.");
    if (!is_ok(run, run->on_device)) return false;
    const Device *device = run->on_device->device;
    void *stream = run->on_device->call.stream;
    int error = device_order(device, stream, device->default_stream);
    if (!error)
        error = device->table->copy(device->index, device->default_stream, direction,
                                    (PfoMemory){to, 0}, (PfoMemory){from, 0}, bytes);
    if (!error) error = device_order(device, device->default_stream, stream);
    if (error) invocation_device_failed(run->on_device, "copying to or from the host", error);
    return is_ok(run, run->on_device);
}

/* Filling a column-major tensor is filling a row-major one from the transpose. */
static COLD bool reorder(Run *run, const Tensor *from, const Tensor *to) {
    int64_t shape[PFO_MAX_AXES], strides[PFO_MAX_AXES], step = 1;
    int size = dtype_sizes[from->dtype];
    for (int axis = from->ndim - 1; axis >= 0; step *= from->shape[axis--]) {
        int place = to->strides ? from->ndim - 1 - axis : axis;
        shape[place] = from->shape[axis];
        strides[place] = (from->strides ? from->strides[axis] : step) * size;
    }
    Invocation *invocation = invocation_on(run, to->device);
    if (is_ok(run, invocation))
        gather(invocation, to->data,
               &(Source){{from->data, 0}, false, from->ndim, shape, strides, size, 0});
    return is_ok(run, invocation);
}

/* Each is dense or column-major. Where they are on different sides, the device's is dense. */
bool transfer(Run *run, const Tensor *from, const Tensor *to) {
    size_t bytes = bytes_in(from);
    if (!bytes) return true;
    if (from->device == to->device) return reorder(run, from, to);
    Tensor dense = from->device == PFO_CPU ? *from : *to;
    dense.strides = NULL;
    if (!stage(run, &dense)) return false;
    return from->device == PFO_CPU ? reorder(run, from, &dense) &&
                                         cross(run, PFO_COPY_TO_DEVICE, to->data, dense.data, bytes)
                                   : cross(run, PFO_COPY_TO_HOST, dense.data, from->data, bytes) &&
                                         reorder(run, &dense, to);
}
