/* A call from torch's dispatcher. */
#include "operators.h"

typedef struct Owned {
    struct Owned *next;
    void *handle;
} Owned;

int new_tensor(Call *call, int parameter, int64_t item, Tensor *tensor) {
    Frame *frame = call->context;
    int64_t dense[PFO_MAX_AXES], count = 1;
    for (int i = tensor->ndim - 1; i >= 0; count *= tensor->shape[i] ? tensor->shape[i] : 1, i--)
        dense[i] = count;
    int dtype = torch.own_dtypes[tensor->dtype];
    if (UNLIKELY(dtype < 0))
        return refuse(&call->check, "torch has no %s.", dtype_names[tensor->dtype]);
    bool is_on_cpu = tensor->device == PFO_CPU;
    Owned *owned = check_take(&call->check, sizeof *owned);
    if (!owned ||
        torch.empty(tensor->ndim, tensor->shape, tensor->strides ? tensor->strides : dense, dtype,
                    is_on_cpu ? torch.cpu_type : torch.cuda_type, tensor->device_index,
                    &tensor->object))
        return call_fail(call, PFO_MEMORY_ERROR, "torch could not allocate %s.",
                         label_at(&call->check, parameter, item, 0));
    *owned = (Owned){frame->owned, tensor->object};
    frame->owned = owned;
    return torch.mutable_data(tensor->object, &tensor->data) == 0
               ? 0
               : call_fail(call, PFO_RUNTIME_ERROR, "torch gave an output no memory.");
}

static bool requires_grad(const Array *array) {
    return torch.requires_grad(*(void **)array->object);
}

static bool can_have_gradient(const Frame *frame, const Array *array) {
    return !((frame->callee->forms[array->parameter] - '0') & NO_GRADIENT) &&
           array->value.dtype >= PFO_FLOAT16;
}

/* Autograd refuses to go back through an output, but knows nothing of a write. So a write that
 * would change a gradient is refused here, and any other invalidates what autograd has saved. */
static NOINLINE void note_writes(Frame *frame) {
    Check *check = &frame->call.check;
    const Array *source = NULL, *target = NULL;
    for (const Array *array = check->arrays; array && torch.is_grad_enabled();
         array = array->next) {
        bool is_written = array->flags & WRITTEN, flows = can_have_gradient(frame, array);
        if (is_written && (flows || requires_grad(array))) target = array;
        if ((flows || is_written) && requires_grad(array)) source = array;
    }
    if (source && target)
        refuse(check,
               "%s requires grad and %s is written, but an exported operator has no derivative. "
               "Call it under no_grad or InferenceMode.",
               label_of(check, source), label_of(check, target));
    for (const Array *array = check->arrays; array && !call_has_failed(&frame->call);
         array = array->next)
        if (array->flags & WRITTEN) torch.bump_version(array->object);
}

static void prepare(Frame *frame) {
    Call *call = &frame->call;
    bool writes = frame->callee->flags & WRITES;
    if (UNLIKELY(library_failure())) call_fail(call, PFO_RUNTIME_ERROR, "%s", library_failure());
    if (UNLIKELY(!torch.has_autograd) && (writes || torch.is_grad_enabled()))
        call_fail(call, PFO_RUNTIME_ERROR,
                  "this libtorch lacks the functions by which autograd learns of the call, so the "
                  "operator runs only under no_grad, and only if it writes no argument.");
    if (UNLIKELY(frame->callee->flags & IS_FUNCTIONAL) && torch.new_list(0, &frame->copies))
        call_fail(call, PFO_MEMORY_ERROR, "out of memory.");
    if (call_has_failed(call)) return;
    give_arguments(frame);
    if (call_device(call) == PFO_CUDA && current_stream(call_device_index(call), &call->stream) < 0)
        call_fail(call, PFO_RUNTIME_ERROR, "libtorch gave no CUDA stream.");
    if (UNLIKELY(writes)) note_writes(frame);
}

/* A number is returned as a tensor on the CPU, with no axes. */
static NOINLINE void wrap_numbers(Frame *frame) {
    Check *check = &frame->call.check;
    const Plan *plan = check->plan;
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        PfoValue *value = check->values[i];
        int dtype = value->kind == PFO_KIND_INT     ? PFO_INT64
                    : value->kind == PFO_KIND_FLOAT ? PFO_FLOAT64
                    : value->kind == PFO_KIND_BOOL  ? PFO_BOOL
                                                    : PFO_NO_DTYPE;
        Tensor tensor = {.dtype = dtype, .shape = (int64_t[1]){0}, .device = PFO_CPU};
        if (!dtype || new_tensor(&frame->call, i, -1, &tensor) < 0) continue;
        if (dtype == PFO_BOOL)
            *(bool *)tensor.data = value->scalar.integer != 0;
        else
            memcpy(tensor.data, &value->scalar, sizeof value->scalar);
        ((Array *)value)->object = tensor.object;
    }
}

static Slot result_of(const PfoValue *value) {
    if (LIKELY(value->kind != PFO_KIND_ARRAY_LIST))
        return (uintptr_t)((const Array *)value)->object;
    void *list;
    if (torch.new_list((size_t)value->count, &list)) throw_error("out of memory.");
    for (int64_t i = 0; i < value->count; i++) torch.append(list, result_of(items_of(value)[i]));
    return (uintptr_t)list;
}

static void return_outputs(Frame *frame) {
    const Check *check = &frame->call.check;
    const Plan *plan = check->plan;
    free_arguments(frame);
    for (int i = 0; i < plan->output_count; i++) {
        const PfoValue *value = check->values[plan->parameter_count + i];
        Slot result = value->kind == PFO_KIND_ABSENT ? 0 : result_of(value);
        bool is_boxed = result && plan->parameters[plan->parameter_count + i].optional;
        frame->stack[i] = is_boxed ? new_box(result) : result;
    }
    if (frame->copies) frame->stack[plan->output_count] = (uintptr_t)frame->copies;
    frame->owns_outputs = false;
}

/* This also runs when libtorch throws. */
static void end_frame(Frame *frame) {
    if (frame->owns_arguments) free_arguments(frame);
    for (Owned *each = frame->owned; each && frame->owns_outputs; each = each->next)
        torch.delete_tensor(each->handle);
    if (frame->copies && frame->owns_outputs) torch.delete_list(frame->copies);
    call_end(&frame->call);
}

static COLD void throw_failure(const Call *call) {
    char message[sizeof call->check.invocation.message + 256];
    call_message(call, message, sizeof message);
    throw_error(message);
}

void run_operator(const Operator *callee, Slot *stack) {
    __attribute__((cleanup(end_frame))) Frame frame;
    frame.callee = callee;
    frame.stack = stack;
    frame.owns_arguments = frame.owns_outputs = true;
    frame.owned = NULL;
    frame.copies = NULL;
    call_begin(&frame.call, callee->plan, new_tensor, &frame);
    prepare(&frame);
    if (call_run(&frame.call) == PFO_OK && UNLIKELY(callee->plan->has_unusual_outputs))
        wrap_numbers(&frame);
    if (UNLIKELY(call_has_failed(&frame.call))) throw_failure(&frame.call);
    return_outputs(&frame);
}
