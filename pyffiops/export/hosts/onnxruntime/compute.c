/* Runs a node. ONNX's values never change, so a Mut array is copied to an output of its own. */
#include <sys/random.h>

#include "run.h"

typedef struct Staged {
    struct Staged *next;
    int port;
    Tensor tensor;
    int64_t shape[PFO_MAX_AXES], strides[PFO_MAX_AXES];
} Staged;

static const Parameter *parameter_at(const Run *run, int index) {
    return &run->node->plan->parameters[index];
}

static COLD bool stage_output(Run *run, int flags, int port, Tensor *tensor) {
    Staged *staged = check_take(&run->call.check, sizeof *staged);
    if (!staged) return false;
    int64_t step = 1;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        staged->shape[axis] = tensor->shape[axis];
        staged->strides[axis] = step;
        step *= tensor->shape[axis] ? tensor->shape[axis] : 1;
    }
    tensor->shape = staged->shape;
    tensor->strides = flags & FORTRAN ? staged->strides : NULL;
    if (flags & ON_HOST) tensor->device = PFO_CPU, tensor->device_index = 0;
    if (!stage(run, tensor)) return false;
    staged->next = run->staged, staged->port = port, staged->tensor = *tensor;
    run->staged = staged;
    return true;
}

static int allocate(Call *call, int index, int64_t item, Tensor *tensor) {
    Run *run = call->context;
    const Parameter *output = parameter_at(run, index);
    Ports ports = run->node->arguments[index].outputs;
    if (item < 0) item = 0;
    if (UNLIKELY(item >= ports.count))
        return call_fail(call, PFO_VALUE_ERROR, "the node has too few outputs for %s.",
                         output->name);
    int port = ports.first + (int)item, flags = output->array_flags;
    bool is_staged =
        (flags & FORTRAN && tensor->ndim > 1) || (flags & ON_HOST && run->node->device != PFO_CPU);
    return (UNLIKELY(is_staged) ? stage_output(run, flags, port, tensor)
                                : make_output(run, port, tensor))
               ? 0
               : -1;
}

/* Replaces a tensor by a dense copy on the host. */
static COLD bool fetch(Run *run, Tensor *tensor) {
    Tensor given = *tensor;
    tensor->device = PFO_CPU, tensor->device_index = 0;
    return stage(run, tensor) && transfer(run, &given, tensor);
}

static COLD bool copy_for_writing(Run *run, int index, int64_t item, Tensor *tensor) {
    Tensor given = *tensor;
    if (tensor->ndim > PFO_MAX_AXES || !tensor->dtype)
        return !refuse(&run->call.check, "%s has too many axes, or an unknown dtype.",
                       parameter_at(run, index)->name);
    return allocate(&run->call, index, item, tensor) == 0 && transfer(run, &given, tensor);
}

static bool read_array(Run *run, int index, int item, Tensor *tensor) {
    const Parameter *parameter = parameter_at(run, index);
    if (!get_input(run, run->node->arguments[index].inputs.first + item, tensor)) return false;
    if (UNLIKELY(parameter->written)) return copy_for_writing(run, index, item, tensor);
    bool is_misplaced = parameter->array_flags & ON_HOST && tensor->device != PFO_CPU;
    return LIKELY(!is_misplaced) || tensor->ndim > PFO_MAX_AXES || fetch(run, tensor);
}

static COLD void draw_seed(Run *run, int index) {
    static const int64_t one = 1;
    int64_t seed;
    Tensor drawn = {.data = &seed, .dtype = PFO_INT64, .ndim = 1, .shape = &one, .device = PFO_CPU};
    Tensor placed = drawn;
    placed.device = run->node->device, placed.device_index = run->node->device_index;
    if (getrandom(&seed, sizeof seed, 0) != sizeof seed)
        call_fail(&run->call, PFO_RUNTIME_ERROR, "the system gave no random bytes for a seed.");
    else if (stage(run, &placed) && transfer(run, &drawn, &placed))
        give_array(&run->call, index, &placed);
}

static void give_words(Call *call, int index, int kind, const void *words, int64_t count) {
    int64_t integer = 0;
    double reals[2] = {0, 0};
    if (kind <= PFO_KIND_BOOL)
        memcpy(&integer, words, sizeof integer), memcpy(reals, words, sizeof integer);
    if (kind == PFO_KIND_COMPLEX) memcpy(reals, words, sizeof reals);
    switch (kind) {
    case PFO_KIND_INT: give_int(call, index, integer); break;
    case PFO_KIND_BOOL: give_bool(call, index, integer != 0); break;
    case PFO_KIND_FLOAT: give_float(call, index, reals[0]); break;
    case PFO_KIND_COMPLEX: give_complex(call, index, reals[0], reals[1]); break;
    case PFO_KIND_INT_LIST: give_ints(call, index, words, count); break;
    default: give_floats(call, index, words, count);
    }
}

/* Numbers that the graph computes, such as a dynamic size. */
static COLD void give_computed(Run *run, int index) {
    const Parameter *parameter = parameter_at(run, index);
    int kind = run->node->arguments[index].kind, is_list = kind > PFO_KIND_BOOL;
    int dtype = kind == PFO_KIND_FLOAT || kind == PFO_KIND_FLOAT_LIST ? PFO_FLOAT64 : PFO_INT64;
    Tensor tensor;
    if (!get_input(run, run->node->arguments[index].inputs.first, &tensor)) return;
    if (tensor.dtype != dtype || tensor.ndim != is_list)
        refuse(&run->call.check, "the node's input for %s must be %s, with %s.", parameter->name,
               dtype_names[dtype], is_list ? "one axis" : "no axes");
    else if (fetch(run, &tensor))
        give_words(&run->call, index, kind, tensor.data, is_list ? tensor.shape[0] : 1);
}

static void give(Run *run, int index) {
    Call *call = &run->call;
    const Argument *argument = &run->node->arguments[index];
    int kind = argument->kind;
    Tensor tensor;
    if (UNLIKELY(argument->is_absent)) {
        if (parameter_at(run, index)->is_seed)
            draw_seed(run, index);
        else
            give_none(call, index);
    } else if (kind == PFO_KIND_ARRAY) {
        if (read_array(run, index, 0, &tensor)) give_array(call, index, &tensor);
    } else if (kind == PFO_KIND_ARRAY_LIST) {
        give_arrays(call, index, argument->inputs.count);
        for (int item = 0; item < argument->inputs.count; item++)
            if (read_array(run, index, item, &tensor)) give_item(call, index, item, &tensor);
    } else if (UNLIKELY(argument->inputs.count)) {
        give_computed(run, index);
    } else {
        switch (kind) {
        case KIND_TYPE: give_dtype(call, index, argument->dtype); break;
        case PFO_KIND_STR: give_str(call, index, argument->text); break;
        case PFO_KIND_BYTES: give_bytes(call, index, argument->text, argument->count); break;
        case PFO_KIND_STR_LIST: give_strs(call, index, argument->texts, argument->count); break;
        default: give_words(call, index, kind, argument->words, argument->count);
        }
    }
}

static void publish(Run *run, int port, const Tensor *from) {
    Tensor to = *from;
    if (make_output(run, port, &to)) transfer(run, from, &to);
}

static COLD void publish_rest(Run *run) {
    const Plan *plan = run->node->plan;
    for (const Staged *staged = run->staged; staged; staged = staged->next)
        publish(run, staged->port, &staged->tensor);
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++) {
        PfoValue *value = run->call.check.values[i];
        Ports ports = run->node->arguments[i].outputs;
        bool truth = value->scalar.integer != 0;
        Tensor number = {.data = &value->scalar, .device = PFO_CPU};
        if (value->kind == PFO_KIND_INT) number.dtype = PFO_INT64;
        if (value->kind == PFO_KIND_FLOAT) number.dtype = PFO_FLOAT64;
        if (value->kind == PFO_KIND_BOOL) number.dtype = PFO_BOOL, number.data = &truth;
        if (number.dtype && ports.count) publish(run, ports.first, &number);
    }
    if (run->made != run->node->output_count)
        refuse(&run->call.check, "the node has %d outputs, but this call gives %d.",
               run->node->output_count, run->made);
}

static COLD void use_gpu(Run *run) {
    const GraphNode *node = run->node;
    succeeded(run, node->api->KernelContext_GetGPUComputeStream(run->context, &run->call.stream));
    call_on_device(&run->call, node->device, node->device_index);
    if (node->plan->is_random && is_capturing(run))
        call_fail(&run->call, PFO_RUNTIME_ERROR,
                  "a CUDA graph would repeat one draw at each run. Turn enable_cuda_graph off.");
}

static COLD OrtStatus *failure_of(const Run *run) {
    char message[2048];
    call_message(&run->call, message, sizeof message);
    bool is_refusal = run->call.check.invocation.status == PFO_VALUE_ERROR;
    return run->node->api->CreateStatus(is_refusal ? CODE_INVALID_ARGUMENT : CODE_RUNTIME_EXCEPTION,
                                        message);
}

OrtStatus *node_compute(void *kernel, OrtKernelContext *context) {
    const GraphNode *node = kernel;
    const Plan *plan = node->plan;
    Run run;
    run.node = node, run.context = context, run.made = 0;
    run.staged = NULL, run.on_device = NULL, run.scope = (DeviceScope){0};
    call_begin(&run.call, plan, allocate, &run);
    if (node->device != PFO_CPU) use_gpu(&run);
    for (int i = 0; i < plan->parameter_count && !call_has_failed(&run.call); i++) give(&run, i);
    for (int i = plan->parameter_count; i < plan->parameter_count + plan->output_count; i++)
        if (UNLIKELY(node->arguments[i].is_absent)) give_none(&run.call, i);
    if (call_run(&run.call) == PFO_OK && UNLIKELY(run.made != node->output_count))
        publish_rest(&run);
    OrtStatus *status = UNLIKELY(call_has_failed(&run.call)) ? failure_of(&run) : NULL;
    if (UNLIKELY(run.on_device)) invocation_end(run.on_device);
    call_end(&run.call);
    device_leave(&run.scope);
    return status;
}
