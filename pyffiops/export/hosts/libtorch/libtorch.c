#include "libtorch.h"

Torch torch;

#define FIND(result, field, symbol, parameters)                                                    \
    is_complete &= (torch.field = (result(*) parameters)library_symbol(library, symbol)) != NULL;

static void find_dtypes(void *library) {
#define NAME_OF(constant, name, code, bytes) [code] = name,
    static const char *const names[] = {PFO_DTYPES(NAME_OF)};
    memset(torch.own_dtypes, -1, sizeof torch.own_dtypes);
    for (int dtype = PFO_BOOL; dtype < (int)(sizeof names / sizeof *names); dtype++) {
        char symbol[64];
        snprintf(symbol, sizeof symbol, "aoti_torch_dtype_%s", names[dtype]);
        void *function = library_symbol(library, symbol);
        if (!function) function = library_symbol(library, symbol + strlen("aoti_"));
        /* 2.10 has these two dtypes, but no functions that give their numbers. */
        int in_2_10 = dtype == PFO_FLOAT8_E8M0FNU ? 44 : dtype == PFO_FLOAT4_E2M1FN_X2 ? 45 : -1;
        int own = function ? ((int (*)(void))function)() : in_2_10;
        if (own < 0 || own >= TORCH_DTYPES) continue;
        torch.own_dtypes[dtype] = (int8_t)own;
        torch.our_dtypes[own] = (uint8_t)dtype;
    }
}

bool find_torch(void) {
    void *library = library_if_open("libtorch_cpu.so");
    if (!library) return false;
    bool is_complete = true;
    STABLE_FUNCTIONS(FIND)
    if (!is_complete) {
        fputs("pyffiops: an exported library's operators need libtorch 2.10 or later.\n", stderr);
        return false;
    }
    OTHER_FUNCTIONS(FIND)
    torch.has_autograd = torch.no_derivative && torch.implement_with && torch.destroy_function &&
                         torch.bump_version && torch.requires_grad;
    /* The program's own come first, as they do for libtorch. */
    void *own = pfo_process_has_symbol("_Znwm") ? NULL : library;
    torch.operator_new = (void *(*)(size_t))library_symbol(own, "_Znwm");
    torch.operator_delete = (void (*)(void *))library_symbol(own, "_ZdlPv");
    torch.cpu_type = torch.cpu();
    torch.cuda_type = torch.cuda();
    torch.strided_layout = torch.strided();
    find_dtypes(library);
    return true;
}

bool has_operator(const char *name) {
    /* A c10::OperatorName is two of libstdc++'s strings, and the result an optional handle. */
    struct {
        const char *data;
        size_t length;
        char room[16];
    } strings[] = {{name, strlen(name), ""}, {"", 0, ""}};
    enum { HANDLE_BYTES = 16 };
    if (!torch.dispatcher || !torch.find_schema) return false;
    return torch.find_schema(torch.dispatcher(), strings).bytes[HANDLE_BYTES];
}

/* A program may load libtorch's CUDA library after this one. */
int current_stream(int index, void **stream) {
    static _Atomic(void *) found;
    void *library, *function = atomic_load_explicit(&found, memory_order_acquire);
    if (!function && (library = library_if_open("libtorch_cuda.so")))
        found = function = library_symbol(library, "aoti_torch_get_current_cuda_stream");
    return function && ((int (*)(int32_t, void **))function)(index, stream) == 0 ? 0 : -1;
}

/* Before 2.13, torch has no functions for boxes, and uses `new` and `delete`. */

Slot new_box(Slot value) {
    Slot *box = NULL;
    if (torch.new_box)
        torch.new_box(&box);
    else
        box = torch.operator_new(sizeof *box);
    if (!box) throw_error("out of memory.");
    *box = value;
    return (uintptr_t)box;
}

void delete_box(Slot box) {
    if (torch.delete_box)
        torch.delete_box(handle_of(box));
    else
        torch.operator_delete(handle_of(box));
}

const char *describe_handle(void *handle, bool is_written, Tensor *tensor) {
    int32_t layout, type, dtype, index = 0;
    int64_t ndim;
    if (torch.layout(handle, &layout) || layout != torch.strided_layout)
        return "is not a dense tensor. Convert it first.";
    if (torch.device_type(handle, &type) || (type != torch.cpu_type && type != torch.cuda_type))
        return "is neither on the CPU nor on a CUDA device.";
    bool is_on_cpu = type == torch.cpu_type;
    if ((!is_on_cpu && torch.device_index(handle, &index)) || torch.dtype(handle, &dtype) ||
        torch.dim(handle, &ndim) || torch.sizes(handle, &tensor->shape) ||
        torch.strides(handle, &tensor->strides) ||
        (is_written ? torch.mutable_data : torch.const_data)(handle, &tensor->data))
        return "has no plain memory of its own.";
    tensor->offset = 0;
    tensor->dtype = (uint32_t)dtype < TORCH_DTYPES ? torch.our_dtypes[dtype] : PFO_NO_DTYPE;
    tensor->ndim = (int)ndim;
    tensor->device = is_on_cpu ? PFO_CPU : PFO_CUDA;
    tensor->device_index = index;
    tensor->flags = is_on_cpu ? 0 : PRIVATE_MEMORY;
    tensor->object = handle;
    return NULL;
}

void throw_error(const char *message) {
    torch.require(false, "pyffiops", "libtorch.c", 0, message);
}
