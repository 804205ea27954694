/* From the dispatcher's stack to the check's values. */
#include "operators.h"

static const Parameter *parameter_at(const Frame *frame, int index) {
    return &frame->callee->plan->parameters[index];
}

static int form_of(const Frame *frame, int index) { return frame->callee->forms[index] - '0'; }

/* Returns a copy in the layout that the op writes, or NULL. */
static COLD void *copy_of(Frame *frame, int index, int64_t item, Tensor *tensor) {
    void *source = tensor->object;
    int64_t strides[PFO_MAX_AXES], count = 1;
    if (tensor->ndim > PFO_MAX_AXES || !tensor->dtype) return source; /* for the check to refuse */
    for (int i = 0; i < tensor->ndim; count *= tensor->shape[i] ? tensor->shape[i] : 1, i++)
        strides[i] = count;
    tensor->strides = parameter_at(frame, index)->array_flags & FORTRAN ? strides : NULL;
    if (new_tensor(&frame->call, index, item, tensor) < 0) return NULL;
    if (torch.copy(tensor->object, source, 0) == 0 &&
        torch.append(frame->copies, (uintptr_t)tensor->object) == 0)
        return tensor->object;
    call_fail(&frame->call, PFO_RUNTIME_ERROR, "copying %s failed.",
              label_at(&frame->call.check, index, item, 0));
    return NULL;
}

static void give_tensor(Frame *frame, int index, int64_t item, void *handle) {
    Call *call = &frame->call;
    bool is_written = parameter_at(frame, index)->written, is_copied = is_written && frame->copies;
    Tensor tensor;
    const char *fault = describe_handle(handle, is_written && !is_copied, &tensor);
    if (UNLIKELY(is_copied) && !fault) {
        if (!(handle = copy_of(frame, index, item, &tensor))) return;
        fault = describe_handle(handle, true, &tensor);
    }
    if (UNLIKELY(fault))
        refuse(&call->check, "%s %s", label_at(&call->check, index, item, 0), fault);
    else if (item < 0)
        give_array(call, index, &tensor);
    else
        give_item(call, index, item, &tensor);
}

/* Returns NULL for text with a NUL inside, which the check then refuses. */
static const char *text_of(Slot slot) {
    const char *text = NULL;
    size_t length = 0;
    torch.text(handle_of(slot), &text);
    torch.text_length(handle_of(slot), &length);
    return text && strlen(text) == length ? text : NULL;
}

static double real_of(Slot slot) {
    double number;
    memcpy(&number, &slot, sizeof number);
    return number;
}

static NOINLINE void give_list(Frame *frame, int index, Slot list) {
    Call *call = &frame->call;
    const Parameter *parameter = parameter_at(frame, index);
    size_t count = length_of(list);
    Slot *items = check_take(&call->check, count * sizeof *items);
    for (size_t i = 0; items && i < count; i++) items[i] = item_of(list, i);
    switch (items ? parameter->kind : PFO_KIND_ABSENT) {
    case PFO_KIND_INT_LIST: give_ints(call, index, (int64_t *)items, (int64_t)count); break;
    case PFO_KIND_FLOAT_LIST: give_floats(call, index, (double *)items, (int64_t)count); break;
    case PFO_KIND_ARRAY_LIST:
        give_arrays(call, index, (int64_t)count);
        for (size_t i = 0; i < count; i++)
            give_tensor(frame, index, (int64_t)i, handle_of(items[i]));
        break;
    case PFO_KIND_STR_LIST:
        for (size_t i = 0; i < count; i++) items[i] = (uintptr_t)text_of(items[i]);
        give_strs(call, index, (const char **)items, (int64_t)count);
        break;
    case PFO_KIND_COMPLEX:
        if (count == 2)
            give_complex(call, index, real_of(items[0]), real_of(items[1]));
        else
            refuse(&call->check, "%s must be a real and an imaginary part.", parameter->name);
        break;
    case PFO_KIND_BYTES:
        for (size_t i = 0; i < count; i++) {
            if (items[i] > 255) refuse(&call->check, "%s must hold bytes.", parameter->name);
            ((unsigned char *)items)[i] = (unsigned char)items[i];
        }
        give_bytes(call, index, items, (int64_t)count);
    }
}

static void give_value(Frame *frame, int index, int kind, Slot value) {
    Call *call = &frame->call;
    int dtype;
    switch (kind) {
    case PFO_KIND_ARRAY: give_tensor(frame, index, -1, handle_of(value)); break;
    case PFO_KIND_INT: give_int(call, index, (int64_t)value); break;
    case PFO_KIND_FLOAT: give_float(call, index, real_of(value)); break;
    case PFO_KIND_BOOL: give_bool(call, index, (uint8_t)value); break;
    case PFO_KIND_STR: give_str(call, index, text_of(value)); break;
    case KIND_TYPE:
        dtype = (uint32_t)value < TORCH_DTYPES ? torch.our_dtypes[(uint32_t)value] : PFO_NO_DTYPE;
        if (!dtype) refuse(&call->check, "%s is no known dtype.", parameter_at(frame, index)->name);
        give_dtype(call, index, dtype);
        break;
    default: give_list(frame, index, value);
    }
}

static Slot unbox(Slot box) { return *(Slot *)handle_of(box); }

/* In C++, an undefined tensor also stands for None. */
static bool is_none(const Parameter *parameter, Slot box) {
    bool is_defined = box != 0;
    if (box && parameter->kind == PFO_KIND_ARRAY)
        torch.is_defined(handle_of(unbox(box)), &is_defined);
    return !is_defined;
}

static COLD void give_device(Call *call, Slot device) {
    int32_t type = (int32_t)(device >> 32), index = (int32_t)device;
    if (type == torch.cpu_type)
        call_on_device(call, PFO_CPU, 0);
    else if (type == torch.cuda_type && (index >= 0 || torch.current_device(&index) == 0))
        call_on_device(call, PFO_CUDA, index);
    else
        refuse(&call->check, "device is neither the CPU nor a CUDA device.");
}

static bool has_word(const char *words, const char *word, size_t length) {
    for (words += strspn(words, " "); *words; words += strspn(words, " ")) {
        size_t found = strcspn(words, " ");
        if (found == length && memcmp(words, word, length) == 0) return true;
        words += found;
    }
    return false;
}

static COLD void leave_out(Frame *frame, const char *absent) {
    const char *name = frame->callee->absent_names;
    for (int i = 0; absent && *name; i++) {
        size_t length = strcspn(name, " ");
        if (has_word(absent, name, length)) give_none(&frame->call, i);
        name += length + 1;
    }
}

/* After the parameters come the numbers that may stand for arrays, `device` and `_absent`. */
void give_arguments(Frame *frame) {
    const Operator *callee = frame->callee;
    int count = callee->plan->parameter_count;
    const Slot *stack = frame->stack, *rest = stack + count;
    for (int i = 0; i < count; i++) {
        const Parameter *parameter = parameter_at(frame, i);
        Slot number = UNLIKELY(parameter->number) ? *rest++ : 0;
        if (!(form_of(frame, i) & IN_BOX))
            give_value(frame, i, parameter->kind, stack[i]);
        else if (!is_none(parameter, stack[i]))
            give_value(frame, i, parameter->kind, unbox(stack[i]));
        else if (number)
            give_value(frame, i, parameter->number, unbox(number));
        else
            (callee->give_default ? callee->give_default : give_none)(&frame->call, i);
    }
    if (callee->flags & TAKES_DEVICE && *rest++) give_device(&frame->call, unbox(rest[-1]));
    if (UNLIKELY(callee->absent_names)) leave_out(frame, text_of(*rest));
}

void free_value(int kind, Slot value) {
    switch (kind) {
    case PFO_KIND_ARRAY: torch.delete_tensor(handle_of(value)); break;
    case PFO_KIND_STR: torch.delete_text(handle_of(value)); break;
    case PFO_KIND_ARRAY_LIST:
    case PFO_KIND_STR_LIST:
        for (size_t i = length_of(value); i-- > 0;)
            free_value(kind == PFO_KIND_STR_LIST ? PFO_KIND_STR : PFO_KIND_ARRAY,
                       item_of(value, i));
        /* fall through */
    case PFO_KIND_INT_LIST:
    case PFO_KIND_FLOAT_LIST:
    case PFO_KIND_COMPLEX:
    case PFO_KIND_BYTES: torch.delete_list(handle_of(value));
    }
}

void free_arguments(Frame *frame) {
    int count = frame->callee->plan->parameter_count;
    const Slot *stack = frame->stack, *rest = stack + count;
    for (int i = 0; i < count; i++) {
        bool is_boxed = form_of(frame, i) & IN_BOX;
        if (UNLIKELY(parameter_at(frame, i)->number) && *rest++) delete_box(rest[-1]);
        if (is_boxed && !stack[i]) continue;
        free_value(parameter_at(frame, i)->kind, is_boxed ? unbox(stack[i]) : stack[i]);
        if (is_boxed) delete_box(stack[i]);
    }
    if (frame->callee->flags & TAKES_DEVICE && *rest++) delete_box(rest[-1]);
    if (frame->callee->absent_names) free_value(PFO_KIND_STR, *rest);
    frame->owns_arguments = false;
}
