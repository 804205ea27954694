/* The functions of libtorch that this host uses, found in the copy that the process has loaded. */
#ifndef PFO_LIBTORCH_H
#define PFO_LIBTORCH_H

#include <library/library.h>

typedef uint64_t Slot; /* a StableIValue */
typedef void (*Boxed)(Slot *stack, uint64_t argument_count, uint64_t output_count);

/* From torch's stable C interface, as of 2.10. Those that return an int give 0 for success. */
#define STABLE_FUNCTIONS(X)                                                                        \
    X(int, fragment, "aoti_torch_library_init_fragment",                                           \
      (const char *, const char *, uint32_t, void **))                                             \
    X(int, at_key, "aoti_torch_library_init_impl",                                                 \
      (const char *, const char *, const char *, uint32_t, void **))                               \
    X(int, define, "aoti_torch_library_def", (void *, const char *))                               \
    X(int, implement, "torch_library_impl", (void *, const char *, Boxed, uint64_t))               \
    X(void, require, "aoti_torch_check",                                                           \
      (bool, const char *, const char *, uint32_t, const char *))                                  \
    X(void, warn, "aoti_torch_warn", (const char *, const char *, uint32_t, const char *))         \
    X(bool, is_grad_enabled, "aoti_torch_grad_mode_is_enabled", (void))                            \
    X(int, cpu, "aoti_torch_device_type_cpu", (void))                                              \
    X(int, cuda, "aoti_torch_device_type_cuda", (void))                                            \
    X(int, strided, "aoti_torch_layout_strided", (void))                                           \
    X(int, current_device, "aoti_torch_get_current_device_index", (int32_t *))                     \
    X(int, is_defined, "aoti_torch_is_defined", (void *, bool *))                                  \
    X(int, layout, "aoti_torch_get_layout", (void *, int32_t *))                                   \
    X(int, dtype, "aoti_torch_get_dtype", (void *, int32_t *))                                     \
    X(int, device_type, "aoti_torch_get_device_type", (void *, int32_t *))                         \
    X(int, device_index, "aoti_torch_get_device_index", (void *, int32_t *))                       \
    X(int, dim, "aoti_torch_get_dim", (void *, int64_t *))                                         \
    X(int, sizes, "aoti_torch_get_sizes", (void *, const int64_t **))                              \
    X(int, strides, "aoti_torch_get_strides", (void *, const int64_t **))                          \
    X(int, const_data, "torch_get_const_data_ptr", (void *, void **))                              \
    X(int, mutable_data, "torch_get_mutable_data_ptr", (void *, void **))                          \
    X(int, empty, "aoti_torch_empty_strided",                                                      \
      (int64_t, const int64_t *, const int64_t *, int32_t, int32_t, int32_t, void **))             \
    X(int, copy, "aoti_torch_copy_", (void *, void *, int32_t))                                    \
    X(int, delete_tensor, "aoti_torch_delete_tensor_object", (void *))                             \
    X(int, new_list, "torch_new_list_reserve_size", (size_t, void **))                             \
    X(int, list_size, "torch_list_size", (void *, size_t *))                                       \
    X(int, list_item, "torch_list_get_item", (void *, size_t, Slot *))                             \
    X(int, append, "torch_list_push_back", (void *, Slot))                                         \
    X(int, delete_list, "torch_delete_list", (void *))                                             \
    X(int, text, "torch_string_c_str", (void *, const char **))                                    \
    X(int, text_length, "torch_string_length", (void *, size_t *))                                 \
    X(int, delete_text, "torch_delete_string", (void *))

/* Room for an object of C++, which is returned through a hidden pointer as a large struct is. */
typedef struct CxxObject {
    _Alignas(16) char bytes[512];
} CxxObject;

/* Each of these may be NULL. The stable interface has nothing for autograd, so the mangled ones
 * come from torch's C++ interface. A tensor's handle points to an at::Tensor. */
#define OTHER_FUNCTIONS(X)                                                                         \
    X(int, define_tagged, "torch_library_def_with_tags",                                           \
      (void *, const char *, const int32_t *, int32_t))                                            \
    X(int, random_tag, "torch_tag_nondeterministic_seeded", (void))                                \
    X(int, new_box, "torch_new_stable_ivalue", (Slot **))                                          \
    X(int, delete_box, "torch_delete_stable_ivalue", (Slot *))                                     \
    X(CxxObject, no_derivative, "_ZN5torch8autograd30autogradNotImplementedFallbackEv", (void))    \
    X(void *, implement_with,                                                                      \
      "_ZNR5torch7Library5_implEPKcONS_11CppFunctionENS_17_RegisterOrVerifyE",                     \
      (void *, const char *, CxxObject *, int))                                                    \
    X(void, destroy_function, "_ZN5torch11CppFunctionD1Ev", (CxxObject *))                         \
    X(void, bump_version, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE", (void *))        \
    X(bool, requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv", (void *))                      \
    X(void *, dispatcher, "_ZN3c1010Dispatcher13realSingletonEv", (void))                          \
    X(CxxObject, find_schema, "_ZN3c1010Dispatcher10findSchemaERKNS_12OperatorNameE",              \
      (void *, const void *))

#define TORCH_FIELD(result, field, symbol, parameters) result(*field) parameters;

enum { TORCH_DTYPES = 64 };

typedef struct Torch {
    STABLE_FUNCTIONS(TORCH_FIELD)
    OTHER_FUNCTIONS(TORCH_FIELD)
    void *(*operator_new)(size_t);
    void (*operator_delete)(void *);
    bool has_autograd; /* whether it has all the functions for that */
    int cpu_type, cuda_type, strided_layout;
    uint8_t our_dtypes[TORCH_DTYPES];
    int8_t own_dtypes[TORCH_DTYPES]; /* -1 for a PfoDType that torch lacks */
} Torch;

extern Torch torch;

/* Returns false if the process has no libtorch, or one that is too old. */
bool find_torch(void);

/* Whether "namespace::name" is surely defined already. */
bool has_operator(const char *name);

/* Returns 0, or -1 if libtorch has no CUDA. */
int current_stream(int index, void **stream);

/* A value that may be None is in a box, and None is 0. */
Slot new_box(Slot value);
void delete_box(Slot box);

static inline void *handle_of(Slot slot) { return (void *)(uintptr_t)slot; }

static inline size_t length_of(Slot list) {
    size_t length = 0;
    torch.list_size(handle_of(list), &length);
    return length;
}

static inline Slot item_of(Slot list, size_t index) {
    Slot item = 0;
    torch.list_item(handle_of(list), index, &item);
    return item;
}

/* Returns NULL, or what is wrong with the tensor, as in "is not dense". */
const char *describe_handle(void *handle, bool is_written, Tensor *tensor);

/* Throws a c10::Error. */
void throw_error(const char *message);

#endif
