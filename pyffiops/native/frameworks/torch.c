/* The fast path for plain torch tensors. pyffiops/frameworks/torch/arrays.py is the whole truth.
 *
 * Whether a tensor is sparse, negated, conjugated, wrapped or being traced is all in two words:
 * its dispatch keys, and the thread's. Python examines the first tensor with each pair of them, and
 * later ones need only be compared, which saves a dozen attribute lookups for each. Where those
 * words cannot be found, torch_getters.c asks torch the same questions at each call. */
#include "../arrays/array.h"
#include "../arrays/dlpack.h"
#include "../arrays/dtypes.h"
#include "torch_getters.h"
#include "torch_recording.h"

/* What probe.py has found, and tried out, in the torch that is loaded. It is set once, before any
 * state counts as plain. */
static struct Torch {
    const DlExchange *api;
    Py_ssize_t impl_offset, keys_offset, start_offset, storage_offset;
    Py_ssize_t data_offset, context_offset; /* in a storage */
    bool (*requires_grad)(const void *impl);
    void (*bump_version)(void *const *impl);
    void *c10;
    const char *thread_keys_symbol;
    PyObject *is_grad_enabled, *forward_ad, *no_level;
    PyObject *to_autograd; /* the arguments of a Reroute */
    PyTypeObject *tensor_type, *parameter_type;
    uint64_t autocast_keys;
    /* Two of torch's stable C functions, and one that gives a tensor to Python. All or none. */
    int32_t (*empty_strided)(int64_t ndim, const int64_t *shape, const int64_t *strides,
                             int32_t dtype, int32_t device, int32_t index, void **tensor);
    int32_t (*delete_tensor)(void *tensor);
    PyObject *(*wrap_tensor)(const void *tensor);
    const char *dtypes; /* torch's number for each of ours, or NO_TORCH_DTYPE */
} torch;

enum { NO_TORCH_DTYPE = 127, MAX_SMALL_SIZE = 1 << 20 };

typedef struct State {
    uint64_t keys, thread_keys;
    bool has_version;
} State;

enum { MAX_STATES = 32 };
static State plain_states[MAX_STATES];
static atomic_int plain_count;   /* states are only ever added, so readers need no lock */
static atomic_bool uses_getters; /* in their place, once Python has seen a plain tensor */
static PyObject *allocators;

static void *impl_of(PyObject *tensor) { return *(void **)((char *)tensor + torch.impl_offset); }

/* The keys that the thread includes, and then how those that it excludes differ from the usual. */
static const uint64_t *thread_keys(void) {
    static _Thread_local const uint64_t *keys;
    if (UNLIKELY(!keys)) keys = library_symbol(torch.c10, torch.thread_keys_symbol);
    return keys;
}

static State state_of(const void *impl) {
    return (State){*(const uint64_t *)((const char *)impl + torch.keys_offset), thread_keys()[0],
                   false};
}

static const State *find_plain(State state) {
    for (int i = 0, count = plain_count; i < count; i++)
        if (plain_states[i].keys == state.keys && plain_states[i].thread_keys == state.thread_keys)
            return &plain_states[i];
    return NULL;
}

static PyObject *remember_plain(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tensor;
    int has_version;
    if (!PyArg_ParseTuple(arguments, "Op", &tensor, &has_version)) return NULL;
    if (!torch.requires_grad) {
        uses_getters = true;
        Py_RETURN_NONE;
    }
    mutex_lock(&cache_lock);
    State state = state_of(impl_of(tensor));
    state.has_version = has_version;
    if (plain_count < MAX_STATES && !find_plain(state)) {
        plain_states[plain_count] = state;
        plain_count++;
    }
    mutex_unlock(&cache_lock);
    Py_RETURN_NONE;
}

static bool in_forward_mode(void) {
    return PyDict_GetItemWithError(torch.forward_ad, names._current_level) != torch.no_level;
}

static bool grad_is_enabled(void) {
    PyObject *enabled = PyObject_CallNoArgs(torch.is_grad_enabled);
    Py_XDECREF(enabled);
    return enabled != Py_False;
}

static bool autograd_is_watching(const void *impl) {
    return in_forward_mode() || (torch.requires_grad(impl) && grad_is_enabled());
}

static bool has_plain_type(PyObject *object) {
    return Py_TYPE(object) == torch.tensor_type || Py_TYPE(object) == torch.parameter_type;
}

/* Sharded training frees the storage under live views, whose address is then their offset. */
static bool has_storage(const void *impl, const DlTensor *view) {
    uint64_t start = *(const uint64_t *)((const char *)impl + torch.start_offset);
    return (uintptr_t)view->data + view->byte_offset != start * (view->bits / 8);
}

/* Returns the state of a plain tensor that autograd need not hear of, and fills in its view. */
static const State *view_plain(PyObject *tensor, DlTensor *view) {
    const State *state = plain_count ? find_plain(state_of(impl_of(tensor))) : NULL;
    if (state && !autograd_is_watching(impl_of(tensor)) && torch.api->view(tensor, view) == 0 &&
        has_storage(impl_of(tensor), view))
        return state;
    PyErr_Clear();
    return NULL;
}

/* For the memo, which knows nothing of autocast. */
static bool view_if_plain_tensor(PyObject *object, DlTensor *view) {
    return plain_count && !(thread_keys()[1] & torch.autocast_keys) && has_plain_type(object) &&
           view_plain(object, view);
}

/* For a tensor that is known to be plain, and for a hash, whose memo then checks for itself. */
static bool view_unchecked(PyObject *object, DlTensor *view) {
    if (!uses_getters || !has_plain_type(object)) return false;
    if (torch.api->view(object, view) == 0) return true;
    PyErr_Clear();
    return false;
}

/* What is true of the thread is asked only for a call's first tensor. */
static NOINLINE bool view_by_getters(PyObject *object, int hints, DlTensor *view) {
    if (hints & HINT_NEW) return view_unchecked(object, view);
    if (!uses_getters || !has_plain_type(object)) return false;
    if (hints & HINT_FIRST && (in_forward_mode() || !getters_thread_is_plain(object) ||
                               (hints & HINT_CASTS && getters_autocast_is_on())))
        return false;
    return !(getters_requires_grad(object) && grad_is_enabled()) &&
           getters_view(torch.api, object, view);
}

static uint64_t hash(PyObject *object) {
    DlTensor view;
    if (!view_if_plain_tensor(object, &view) && !view_unchecked(object, &view)) return 0;
    int place = view.device_type == PFO_CPU ? 0 : view.device_id + 1;
    return hash_layout(place << 16 | view.code << 8 | view.bits, view.ndim, view.shape);
}

static void *dense_data(PyObject *object, int dtype, const PfoCall *call, int hints,
                        Extents *shape) {
    DlTensor view;
    if (!(view_if_plain_tensor(object, &view) || view_by_getters(object, hints, &view)) ||
        view.device_type != call->device ||
        (call->device != PFO_CPU && view.device_id != call->device_index) ||
        dtype_of_dlpack(view.code, view.bits, view.lanes) != dtype)
        return NULL;
    uint64_t stride = 1;
    for (int i = view.ndim - 1; view.strides && i >= 0; stride *= (uint64_t)view.shape[i--])
        if (view.shape[i] > 1 && (uint64_t)view.strides[i] != stride) return NULL;
    *shape = (Extents){view.ndim, view.shape};
    return (char *)view.data + view.byte_offset;
}

/* torch's allocator frees memory by its address. A file's mapping, shared memory and what another
 * library lent each have a context of their own for that. */
static bool owns_storage(PyObject *object) {
    if (!plain_count) return uses_getters && has_plain_type(object) && getters_owns_storage(object);
    if (!PyObject_TypeCheck(object, torch.tensor_type)) return false;
    const char *storage = *(const char **)((char *)impl_of(object) + torch.storage_offset);
    return storage && *(void *const *)(storage + torch.data_offset) ==
                          *(void *const *)(storage + torch.context_offset);
}

static void bump_version(PyObject *tensor) {
    if (uses_getters) {
        getters_bump_version(tensor);
        return;
    }
    void *impl = impl_of(tensor);
    const State *state = find_plain(state_of(impl));
    if (state && state->has_version) torch.bump_version(&impl);
}

static enum TensorState state_for_recording(PyObject *tensor, bool is_first, bool casts) {
    if (!has_plain_type(tensor) || (is_first && (!grad_is_enabled() || in_forward_mode())))
        return NOT_PLAIN;
    if (plain_count) {
        void *impl = impl_of(tensor);
        if (!find_plain(state_of(impl)) || (casts && thread_keys()[1] & torch.autocast_keys))
            return NOT_PLAIN;
        return torch.requires_grad(impl) ? REQUIRES_GRAD : PLAIN;
    }
    DlTensor view;
    if (!uses_getters ||
        (is_first && (!getters_thread_is_plain(tensor) || (casts && getters_autocast_is_on()))) ||
        !getters_view(torch.api, tensor, &view))
        return NOT_PLAIN;
    return getters_requires_grad(tensor) ? REQUIRES_GRAD : PLAIN;
}

/* Saves Python from finding out that a plain input requires grad. */
static int leave_to_autograd(const Frame *frame, const Array *array) {
    if (frame->out || frame->like || frame->stream || array->flags & WRITTEN) return DECLINED;
    PyErr_SetObject(Reroute, torch.to_autograd);
    return -1;
}

/* Each of these two returns 0 with the view filled in, or what `read` must return. */
static int read_by_layout(const Frame *frame, const Array *array, DlTensor *view) {
    if (view_plain(array->object, view)) return 0;
    void *impl = impl_of(array->object);
    return find_plain(state_of(impl)) && !in_forward_mode() && autograd_is_watching(impl)
               ? leave_to_autograd(frame, array)
               : DECLINED;
}

static NOINLINE int read_by_getters(const Frame *frame, const Array *array, DlTensor *view) {
    const Array *first = frame->check.first;
    bool thread_is_known = first && first->kind == &torch_kind && !first->on_write;
    if (!uses_getters || in_forward_mode() ||
        !(thread_is_known || getters_thread_is_plain(array->object)) ||
        !getters_view(torch.api, array->object, view))
        return DECLINED;
    return getters_requires_grad(array->object) && grad_is_enabled()
               ? leave_to_autograd(frame, array)
               : 0;
}

static int read_tensor(Frame *frame, Array *array) {
    DlTensor view;
    int result =
        plain_count ? read_by_layout(frame, array, &view) : read_by_getters(frame, array, &view);
    return result ? result : dlpack_read(frame, array, &view);
}

/* Only for tensors of the fast path: Python gives the others their stream. */
static int current_stream(int device, int index, void **stream) {
    return torch.api->current_stream(device, index, stream) == 0 ? 0 : -1;
}

/* Saves parsing arguments, which is most of a small tensor's cost. Returns NULL, with no error, to
 * leave the tensor to Python, which can report a failure. */
static PyObject *allocate_small(const PfoCall *call, int dtype, int ndim, const int64_t *shape) {
    int64_t strides[PFO_MAX_AXES], size = 1;
    for (int i = ndim - 1; i >= 0; i--) {
        strides[i] = size;
        if (shape[i] > MAX_SMALL_SIZE || (size *= shape[i] ? shape[i] : 1) > MAX_SMALL_SIZE)
            return NULL;
    }
    bool on_gpu = call->device != PFO_CPU; /* torch numbers the host 0, and either kind of GPU 1 */
    if (!plain_count)
        return uses_getters && !on_gpu ? getters_allocate(dtype, ndim, shape, strides) : NULL;
    if (!torch.empty_strided || torch.dtypes[dtype] == NO_TORCH_DTYPE) return NULL;
    void *handle;
    if (torch.empty_strided(ndim, shape, strides, torch.dtypes[dtype], on_gpu,
                            on_gpu ? call->device_index : -1, &handle) != 0)
        return NULL;
    PyObject *tensor = torch.wrap_tensor(handle);
    torch.delete_tensor(handle);
    return tensor;
}

/* Python makes an allocator for each device and dtype; keeping them saves finding it each time. */
static PyObject *allocate(const Invocation *invocation, int dtype, int ndim, const int64_t *shape) {
    const PfoCall *call = &invocation->call;
    PyObject *small = allocate_small(call, dtype, ndim, shape);
    if (LIKELY(small)) return small;
    PyObject *key =
        PyLong_FromLong((call->device_index * 16L + call->device) * DTYPE_LIMIT + dtype);
    PyObject *allocator = key ? Py_XNewRef(PyDict_GetItem(allocators, key)) : NULL;
    if (key && !allocator) {
        allocator = call_python(PY_torch_allocator, call->device, call->device_index, dtype);
        if (allocator && !PyDict_SetDefault(allocators, key, allocator)) Py_CLEAR(allocator);
    }
    PyObject *sizes = allocator ? tuple_of_sizes(shape, ndim) : NULL;
    /* torch parses separate sizes a microsecond faster than one tuple of them. */
    PyObject *tensor = !sizes ? NULL
                       : ndim ? PyObject_Call(allocator, sizes, NULL)
                              : PyObject_CallOneArg(allocator, sizes);
    Py_XDECREF(sizes);
    Py_XDECREF(allocator);
    Py_XDECREF(key);
    return tensor;
}

static int parse_layout(PyObject *layout, struct Torch *found) {
    unsigned long long requires_grad, bump, c10, autocast, empty, delete, wrap;
    Py_ssize_t dtype_count;
    if (!PyArg_ParseTuple(layout, "nnn(nnn)KKKsKKKKy#", &found->impl_offset, &found->keys_offset,
                          &found->start_offset, &found->storage_offset, &found->data_offset,
                          &found->context_offset, &requires_grad, &bump, &c10,
                          &found->thread_keys_symbol, &autocast, &empty, &delete, &wrap,
                          &found->dtypes, &dtype_count))
        return -1;
    found->requires_grad = (bool (*)(const void *))(uintptr_t)requires_grad;
    found->bump_version = (void (*)(void *const *))(uintptr_t)bump;
    found->autocast_keys = autocast;
    found->empty_strided =
        (int32_t (*)(int64_t, const int64_t *, const int64_t *, int32_t, int32_t, int32_t,
                     void **))(uintptr_t)(dtype_count >= DTYPE_LIMIT ? empty : 0);
    found->delete_tensor = (int32_t (*)(void *))(uintptr_t)delete;
    found->wrap_tensor = (PyObject * (*)(const void *))(uintptr_t)wrap;
    found->c10 = (void *)(uintptr_t)c10;
    return 0;
}

static PyObject *connect_torch(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *parts;
    int is_layout;
    struct Torch found = {0};
    if (!PyArg_ParseTuple(arguments, "OOO!OOOOpO!", &capsule, &found.is_grad_enabled, &PyDict_Type,
                          &found.forward_ad, &found.no_level, &found.to_autograd,
                          &found.tensor_type, &found.parameter_type, &is_layout, &PyTuple_Type,
                          &parts))
        return NULL;
    found.api = dlpack_exchange(capsule);
    if (!found.api || !found.api->view || !found.api->current_stream) Py_RETURN_FALSE;
    Py_INCREF(arguments); /* for good, as the fields borrow from it */
    if ((is_layout ? parse_layout(parts, &found) : getters_connect(parts)) < 0) return NULL;
    mutex_lock(&cache_lock);
    if (!torch.api) torch = found;
    mutex_unlock(&cache_lock);
    Py_RETURN_TRUE;
}

static PyMethodDef functions[] = {
    {"connect_torch", connect_torch, METH_VARARGS, "Turn on the fast path for torch tensors."},
    {"remember_plain_tensor", remember_plain, METH_VARARGS, "Let C take tensors in this state."},
    {0},
};

static int install(PyObject *module) {
    if (!(allocators = PyDict_New()) || recording_install(module, state_for_recording) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}

const ArrayKind torch_kind = {"torch",
                              .allocate = allocate,
                              .has_host_arrays = true,
                              .install = install,
                              .read = read_tensor,
                              .stream = current_stream,
                              .note_write = bump_version,
                              .dense_data = dense_data,
                              .hash = hash,
                              .owns_memory = owns_storage};
