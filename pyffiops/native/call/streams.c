/* Chooses a GPU call's stream, and orders the streams of its arrays around it.
 *
 * The call's stream waits for each array's own stream, and afterwards that waits for the call's.
 * So a framework sees the results, and its allocator cannot reuse memory that a kernel still needs.
 */
#include "../arrays/array.h"
#include "../arrays/device_array.h"
#include "../arrays/torch.h"

static COLD int gpu_failed(Frame *frame, const char *action, int error) {
    invocation_gpu_failed(&frame->invocation, action, error);
    return frame_invocation_failed(frame);
}

/* The stream on which an array's owner queues work. Returns 1, or 0 if there is none, or -1. */
static int own_stream(Frame *frame, const Array *array, void **stream) {
    if (array->flags & HAS_STREAM) {
        *stream = gpu_stream(array->device, array->stream);
        return 1;
    }
    if (array->origin != FROM_TORCH && array->origin != FROM_CUPY) return 0;
    void **current = &frame->current_streams[array->origin];
    if (!(frame->known_streams & 1u << array->origin)) {
        if ((array->origin == FROM_TORCH ? torch_stream : cupy_stream)(
                array->device, array->device_index, current) < 0)
            return -1;
        frame->known_streams |= 1u << array->origin;
    }
    *stream = gpu_stream(array->device, *current);
    return 1;
}

static int given_stream(Frame *frame, void **stream) {
    PyObject *handle = frame_hold(frame, call_python("calling.attributes", "stream_handle", "(OO)",
                                                     frame->plan->prefix, frame->stream));
    if (handle) *stream = PyLong_AsVoidPtr(handle);
    return handle ? 0 : -1;
}

int call_stream(Frame *frame, void **stream) {
    PfoCall *call = &frame->invocation.call;
    if (!frame->has_stream) {
        if ((frame->stream ? given_stream(frame, &call->stream)
                           : own_stream(frame, frame->model, &call->stream)) < 0)
            return -1;
        frame->has_stream = true;
    }
    *stream = call->stream;
    return 0;
}

/* A host address in a kernel would ruin the context for the whole process. */
static int check_addresses(Frame *frame) {
    for (const Array *array = frame->arrays; array; array = array->next) {
        if (array->origin != FROM_ELSEWHERE || array->low == array->high) continue;
        int index, error = pfo_gpu_locate(array->low, &index);
        if (error || pfo_gpu_locate(array->high - 1, &index))
            return frame_fail(frame, PyExc_ValueError,
                              "%U claims to be on a GPU, but CUDA does not know its memory at %p.",
                              frame_label(frame, array), array->value.data);
    }
    return 0;
}

int enter_gpu(Frame *frame) {
    PfoCall *call = &frame->invocation.call;
    if (call->device == PFO_CPU)
        return frame_fail(frame, PyExc_ValueError,
                          "stream was given, but the arrays are on the CPU.");
    if (call->device_index < 0) call->device_index = 0;
    if (call_stream(frame, &call->stream) < 0) return -1;
    call->stream = gpu_stream(call->device, call->stream);
    int error = gpu_enter(&frame->scope, call->device, call->device_index);
    if (error) return gpu_failed(frame, "using the GPU", error);
    frame->invocation.gpu = frame->scope.gpu;
    bool has_foreign = frame->origins & 1u << FROM_ELSEWHERE;
    return has_foreign && call->device == PFO_CUDA ? check_addresses(frame) : 0;
}

/* A graph runs later, and no event may cross into or out of its capture. */
static bool is_outside_capture(const Gpu *gpu, void *ours, void *theirs) {
    return gpu_is_capturing(gpu, ours) && !gpu_is_capturing(gpu, theirs);
}

static int order(Frame *frame, bool after) {
    const Gpu *gpu = frame->invocation.gpu;
    void *ours = frame->invocation.call.stream, *last = ours, *theirs;
    for (const Array *array = frame->arrays; array; array = array->next) {
        int error = 0, found = own_stream(frame, array, &theirs);
        if (found < 0) return -1;
        if (array->origin == FROM_DEVICE_ARRAY) {
            if (after)
                error = device_array_used(array->object, ours);
            else if (!(array->flags & FRESH))
                error = device_array_ready(array->object, ours);
        } else if (found && theirs != ours && theirs != last) {
            last = theirs;
            if (!is_outside_capture(gpu, ours, theirs))
                error = after ? gpu_order(gpu, ours, theirs) : gpu_order(gpu, theirs, ours);
        }
        if (error) return gpu_failed(frame, "ordering the arrays' streams", error);
    }
    return 0;
}

int order_before(Frame *frame) { return order(frame, false); }

int order_after(Frame *frame) {
    if (order(frame, true) < 0) return -1;
    if (!(frame->origins & 1u << FROM_ELSEWHERE)) return 0;
    /* We know nothing of a foreign array's allocator, so it must outlive the kernel. */
    PyObject *held = frame_held(frame);
    int result =
        held ? hold_until_done(frame->invocation.gpu, frame->invocation.call.stream, held) : -1;
    Py_XDECREF(held);
    return result;
}
