/* Chooses a call's stream, and orders the streams of its arrays around it.
 *
 * The call's stream waits for each array's own stream, and afterwards that waits for the call's.
 * So a framework sees the results, and its allocator cannot reuse memory that a kernel still needs.
 */
#include "array.h"
#include "device_array.h"

static COLD int device_failed(Frame *frame, const char *action, int error) {
    invocation_device_failed(&frame->check.invocation, action, error);
    return -1;
}

/* The stream on which an array's owner queues work. Returns 1, or 0 if there is none, or -1. */
static int own_stream(Frame *frame, const Array *array, void **stream) {
    if (array->flags & HAS_STREAM) {
        *stream = array->stream;
        return 1;
    }
    if (!array->kind->stream) return 0;
    if (frame->asked_kind != array->kind &&
        array->kind->stream(array->device, array->device_index, &frame->asked_stream) < 0)
        return -1;
    frame->asked_kind = array->kind;
    *stream = frame->asked_stream;
    return 1;
}

static int given_stream(Frame *frame, void **stream) {
    PyObject *handle =
        frame_hold(frame, call_python(PY_stream_handle, frame->python->prefix, frame->stream));
    if (handle) *stream = PyLong_AsVoidPtr(handle);
    return handle ? 0 : -1;
}

int call_stream(Frame *frame, void **stream) {
    PfoCall *call = &frame->check.invocation.call;
    if (!frame->has_stream) {
        if ((frame->stream ? given_stream(frame, &call->stream)
                           : own_stream(frame, frame->check.first, &call->stream)) < 0)
            return -1;
        frame->has_stream = true;
    }
    *stream = call->stream;
    return 0;
}

/* A host address in a kernel would ruin the context for the whole process. */
static int check_addresses(Frame *frame) {
    for (const Array *array = frame->check.arrays; array; array = array->next) {
        if (array->kind != &foreign_kind || array->low == array->high || array->handle ||
            array->flags & ON_HOST)
            continue;
        int index, error = pfo_device_locate(array->device, array->low, &index);
        if (error || pfo_device_locate(array->device, array->high - 1, &index))
            return frame_fail(
                frame, PyExc_ValueError,
                "%s claims to be on a GPU, but the driver does not know its memory at %p.",
                label_of(&frame->check, array), array->value.data);
    }
    return 0;
}

NOINLINE int enter_device(Frame *frame) {
    PfoCall *call = &frame->check.invocation.call;
    if (call->device == PFO_CPU)
        return frame_fail(frame, PyExc_ValueError,
                          "stream was given, but the arrays are on the CPU.");
    if (call->device_index < 0) call->device_index = 0;
    if (call_stream(frame, &call->stream) < 0) return -1;
    int error = device_enter(&frame->scope, call->device, call->device_index);
    if (error) return device_failed(frame, "using the device", error);
    call->stream = device_stream(frame->scope.device, call->stream);
    frame->check.invocation.device = frame->scope.device;
    return frame->has_foreign ? check_addresses(frame) : 0;
}

/* A graph runs later, and no event may cross into or out of its capture. */
static bool is_outside_capture(const Device *device, void *ours, void *theirs) {
    return device_is_capturing(device, ours) && !device_is_capturing(device, theirs);
}

static NOINLINE int order(Frame *frame, bool after) {
    const Device *device = frame->check.invocation.device;
    void *ours = frame->check.invocation.call.stream, *last = ours, *theirs;
    if (UNLIKELY(frame->check.plan->has_objects) && !device_is_capturing(device, ours)) {
        /* All work on objects passes through the default stream, and so stays in order. */
        int error = after ? device_order(device, ours, device->default_stream)
                          : device_order(device, device->default_stream, ours);
        if (error) return device_failed(frame, "ordering the objects' work", error);
    }
    for (const Array *array = frame->check.arrays; array; array = array->next) {
        if (UNLIKELY(array->flags & ON_HOST)) continue;
        int error = 0, found = own_stream(frame, array, &theirs);
        if (found < 0) return -1;
        if (array->kind == &device_array_kind) {
            if (after)
                error = device_array_used(array->object, ours);
            else if (!(array->flags & FRESH))
                error = device_array_ready(array->object, ours);
        } else if (found && (theirs = device_stream(device, theirs)) != ours && theirs != last) {
            last = theirs;
            if (!is_outside_capture(device, ours, theirs))
                error =
                    after ? device_order(device, ours, theirs) : device_order(device, theirs, ours);
        }
        if (error) return device_failed(frame, "ordering the arrays' streams", error);
    }
    return 0;
}

int order_before(Frame *frame) { return order(frame, false); }

int order_after(Frame *frame) {
    if (order(frame, true) < 0) return -1;
    if (!frame->has_foreign) return 0;
    for (const Array *array = frame->check.arrays; array; array = array->next)
        if (array->flags & UNORDERED) {
            int error = wait_for_device(frame->check.invocation.device);
            return error ? device_failed(frame, "waiting for the kernel", error) : 0;
        }
    /* We know nothing of a foreign array's allocator, so it must outlive the kernel. */
    PyObject *held = frame_held(frame);
    int result = held ? hold_until_done(frame->check.invocation.device,
                                        frame->check.invocation.call.stream, held)
                      : -1;
    Py_XDECREF(held);
    return result;
}
