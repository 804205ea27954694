#include "memo.h"

#include "../arrays/array.h"
#include "../arrays/dtypes.h"
#include "../runtime/elementwise.h"

enum { MAX_SLOTS = 16, MAX_SAME = 16, MAX_NAMES = 16, MAX_SIZES = 128 };

/* A slot as it was. An array's data and a float's value are all that may differ next time. */
typedef struct Slot {
    PfoValue value;
    PyArray_Descr *descr; /* of NumPy arrays */
    uintptr_t bytes, alignment_mask;
    int position; /* among the arguments; or FIXED, or ALLOCATED */
    int numpy_flags;
    bool written, is_fixed;
    uint8_t hints;
} Slot;

enum { FIXED = -1, ALLOCATED = -2 };

struct Memo {
    const Plan *plan;
    const PythonPlan *python;
    PyObject *op; /* which owns the memo */
    PyObject *keywords;
    Py_ssize_t count;
    PfoFunction kernel;
    const ArrayKind *kind;
    int same_count, size_count, array_position;
    bool allocates, reads_arrays, writes, can_adapt;
    bool has_one_shape; /* every array is T[*S], so a new shape needs no check but equality */
    Slot *end, slots[MAX_SLOTS];
    const PfoValue *values[MAX_SLOTS];
    PfoValue *checked[2 * MAX_SLOTS]; /* the same for the check, which has type[Q]s among them */
    struct {
        int position;
        PyObject *object;
    } same[MAX_SAME]; /* immutable arguments, which must be these very objects, or equal ints */
    Binding bindings[MAX_NAMES];
    uint8_t dtypes[PFO_MAX_SLOTS]; /* of the variables */
    int64_t sizes[MAX_SIZES];
    Invocation invocation;
};

void memo_free(Memo *memo) {
    if (!memo) return;
    for (int i = 0; i < memo->same_count; i++) Py_DECREF(memo->same[i].object);
    Py_XDECREF(memo->keywords);
    free(memo);
}

static const int64_t *keep_sizes(Memo *memo, const int64_t *sizes, int count) {
    if (memo->size_count + count > MAX_SIZES) return NULL;
    memo->size_count += count;
    return memcpy(memo->sizes + memo->size_count - count, sizes, count * sizeof *sizes);
}

static bool keep_same(Memo *memo, int position, PyObject *object) {
    if (position < 0) return true;
    if (memo->same_count == MAX_SAME) return false;
    memo->same[memo->same_count].position = position;
    memo->same[memo->same_count++].object = Py_NewRef(object);
    return true;
}

static bool keep_array(Memo *memo, Slot *slot, const Array *array) {
    int unusual = SWAPPED | MISALIGNED | NEEDS_COPY | HAS_STREAM;
    if (array->kind != memo->kind || array->byte_strides || array->flags & unusual ||
        array->value.count == 0 || array->value.offset)
        return false;
    if (slot->position >= 0) {
        slot->hints =
            (memo->reads_arrays ? 0 : HINT_FIRST) | (memo->python->has_autocast ? HINT_CASTS : 0);
        memo->array_position = slot->position;
        memo->reads_arrays = true;
    } else if (slot->position == ALLOCATED) {
        slot->hints = HINT_NEW;
    }
    slot->bytes = array->high - array->low;
    slot->alignment_mask = array->handle ? 0 : dtype_info[array->value.dtype].itemsize - 1;
    memo->can_adapt &= !array->handle;
    slot->written = array->flags & WRITTEN;
    slot->numpy_flags = NPY_ARRAY_C_CONTIGUOUS | (slot->written ? NPY_ARRAY_WRITEABLE : 0);
    memo->writes |= slot->written && slot->position != ALLOCATED;
    memo->allocates |= slot->position == ALLOCATED;
    if (memo->kind == &numpy_kind && !(slot->descr = numpy_dtype(array->value.dtype))) return false;
    slot->value.shape = keep_sizes(memo, array->value.shape, array->value.ndim);
    slot->value.strides = keep_sizes(memo, array->value.strides, array->value.ndim);
    return slot->value.shape && slot->value.strides;
}

static int position_of(PyObject *name, Py_ssize_t count, PyObject *keywords) {
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++)
        if (PyUnicode_Compare(PyTuple_GET_ITEM(keywords, i), name) == 0) return (int)(count + i);
    return FIXED;
}

static bool keep_parameter(Memo *memo, const Frame *frame, int index, Slot *slot) {
    const Parameter *parameter = &memo->plan->parameters[index];
    const PfoValue *value = frame->check.values[index];
    int position = index < memo->count ? index
                                       : position_of(memo->python->parameters[index].keyword,
                                                     memo->count, memo->keywords);
    if (index >= memo->plan->parameter_count)
        position = frame->out ? position_of(names.out, memo->count, memo->keywords) : ALLOCATED;
    *slot = (Slot){.value = *value, .position = position, .is_fixed = parameter->is_compared};
    if (value->kind == PFO_KIND_ARRAY) return keep_array(memo, slot, (const Array *)value);
    if (value->kind == PFO_KIND_FLOAT) return true;
    if (value->kind == KIND_ELEMENT && value->data) return false; /* which the frame owns */
    slot->position = FIXED;
    PyObject *object = index < memo->plan->parameter_count ? frame->arguments[index] : NULL;
    bool is_immutable =
        object && (object == Py_None || PyLong_CheckExact(object) || PyBool_Check(object) ||
                   PyUnicode_CheckExact(object) || value->kind == KIND_TYPE);
    return is_immutable && keep_same(memo, position, object);
}

static bool is_whole_shape(const Plan *plan, const Parameter *array) {
    return array->axis_count == 1 && !array->form_count &&
           plan->nodes[plan->axes[array->first_axis].node].action == NODE_RUN;
}

static bool keep_call(Memo *memo, const Frame *frame) {
    const Plan *plan = frame->check.plan;
    static PfoValue some_type = {.kind = KIND_TYPE};
    Slot *slot = memo->slots, unused;
    int count = plan->parameter_count + plan->output_count;
    memo->can_adapt = !frame->has_numbers && !plan->has_unusual_outputs && count <= 2 * MAX_SLOTS;
    memo->has_one_shape = plan->name_count == 1 && !plan->has_late_checks;
    for (int i = 0; i < count; i++) {
        bool is_type = plan->parameters[i].kind == KIND_TYPE;
        if (plan->parameters[i].kind == PFO_KIND_ARRAY)
            memo->has_one_shape &= is_whole_shape(plan, &plan->parameters[i]);
        if (memo->can_adapt) memo->checked[i] = is_type ? &some_type : &slot->value;
        if (!keep_parameter(memo, frame, i, is_type ? &unused : slot++)) return false;
    }
    for (int i = 0; i < plan->name_count; i++)
        memo->bindings[i] = (Binding){
            frame->check.bindings[i].bound ? frame->check.bindings[i].value : -1, NULL, true};
    /* Each of these that is given is None, and must be next time too. */
    PyObject *absent[] = {frame->out ? NULL : names.out, names.stream, names.like};
    for (int i = 0; i < 3; i++) {
        int position = absent[i] ? position_of(absent[i], memo->count, memo->keywords) : FIXED;
        if (!keep_same(memo, position, Py_None)) return false;
    }
    return true;
}

static void prepare_invocation(Memo *memo, const PfoCall *call) {
    Invocation *invocation = &memo->invocation;
    invocation_begin(invocation);
    invocation->call = *call;
    invocation->call.slots = memo->values;
    invocation->names = memo->plan->names;
    invocation->slot_names = memo->plan->slot_names;
    invocation->name_count = memo->plan->name_count;
    invocation->bindings = memo->bindings;
    memo->end = memo->slots + call->slot_count;
    for (int i = 0; i < call->slot_count; i++) memo->values[i] = &memo->slots[i].value;
}

NOINLINE Memo *memo_make(const Frame *frame, Py_ssize_t count, PyObject *keywords) {
    const Plan *plan = frame->check.plan;
    if (!frame->python->takes_memo || plan->slot_count > MAX_SLOTS ||
        plan->name_count > MAX_NAMES || !frame->check.first ||
        (frame->check.first->kind != &numpy_kind && !frame->check.first->kind->dense_data) ||
        (plan->is_random && !is_built_in(frame->check.first->kind)) || frame->stream ||
        frame->like || (frame->out && PyTuple_Check(frame->out)) ||
        (frame->check.written_count && frame->check.invocation.device &&
         frame->check.invocation.device->table->parent))
        return NULL;
    Memo *memo = calloc(1, sizeof *memo);
    if (!memo) return NULL;
    memo->plan = plan;
    memo->python = frame->python;
    memo->op = frame->op;
    memo->keywords = Py_XNewRef(keywords);
    memo->count = count;
    memcpy(memo->dtypes, frame->check.variables, sizeof memo->dtypes);
    memo->kernel = frame->check.kernel->function;
    memo->invocation.launches = frame->check.kernel->launches;
    memo->kind = frame->check.first->kind;
    prepare_invocation(memo, &frame->check.invocation.call);
    if (keep_call(memo, frame)) return memo;
    PyErr_Clear();
    memo_free(memo);
    return NULL;
}

static inline bool is_plain_numpy(const Slot *slot, PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && PyArray_DESCR(array) == slot->descr &&
           (PyArray_FLAGS(array) & slot->numpy_flags) == slot->numpy_flags;
}

/* Gives a slot another shape, unless that is empty or too large. */
static inline bool reshape(Memo *memo, Slot *slot, int ndim, const int64_t *shape) {
    if (ndim > PFO_MAX_AXES || memo->size_count + 2 * ndim > MAX_SIZES) return false;
    int64_t *sizes = memo->sizes + memo->size_count, count = 1, bytes;
    memo->size_count += 2 * ndim;
    for (int i = ndim - 1; i >= 0; i--) {
        sizes[ndim + i] = count;
        if (multiply_overflows(count, sizes[i] = shape[i], &count)) return false;
    }
    if (!count || multiply_overflows(count, (int64_t)slot->alignment_mask + 1, &bytes))
        return false;
    slot->value.shape = sizes;
    slot->value.strides = sizes + ndim;
    slot->value.ndim = ndim;
    slot->value.count = count;
    slot->bytes = bytes;
    return true;
}

/* The data and shape of an array that is plain, dense and of the slot's dtype; or NULL. */
static inline void *dense_data(const Memo *memo, const Slot *slot, PyObject *object,
                               Extents *shape) {
    void *data;
    if (LIKELY(memo->kind == &numpy_kind)) {
        if (!is_plain_numpy(slot, object)) return NULL;
        PyArrayObject *array = (PyArrayObject *)object;
        *shape = (Extents){PyArray_NDIM(array), numpy_shape(array)};
        data = PyArray_DATA(array);
    } else {
        data = memo->kind->dense_data(object, slot->value.dtype, &memo->invocation.call,
                                      slot->hints, shape);
    }
    return (uintptr_t)data & slot->alignment_mask ? NULL : data;
}

static inline void *data_of_any_shape(Memo *memo, Slot *slot, PyObject *object) {
    Extents shape;
    void *data = dense_data(memo, slot, object, &shape);
    return data && reshape(memo, slot, shape.ndim, shape.sizes) ? data : NULL;
}

static inline void *data_if_alike(const Memo *memo, const Slot *slot, PyObject *object) {
    Extents shape;
    void *data = dense_data(memo, slot, object, &shape);
    bool is_alike = data && shape.ndim == slot->value.ndim &&
                    same_sizes(shape.sizes, slot->value.shape, shape.ndim);
    return is_alike ? data : NULL;
}

static inline bool same_keywords(PyObject *these, PyObject *those) {
    if (these == those) return true;
    if (!these || !those || PyTuple_GET_SIZE(these) != PyTuple_GET_SIZE(those)) return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(these); i++)
        if (PyTuple_GET_ITEM(these, i) != PyTuple_GET_ITEM(those, i)) return false;
    return true;
}

static bool is_same(PyObject *object, PyObject *before) {
    return object == before || (PyLong_CheckExact(object) && PyLong_CheckExact(before) &&
                                PyObject_RichCompareBool(object, before, Py_EQ) == 1);
}

static inline bool read_alike(Memo *memo, PyObject *const *given, bool adapts) {
    for (int i = 0; i < memo->same_count; i++)
        if (!is_same(given[memo->same[i].position], memo->same[i].object)) return false;
    for (Slot *slot = memo->slots; slot < memo->end; slot++) {
        if (slot->position < 0) continue;
        PyObject *object = given[slot->position];
        if (slot->bytes) {
            slot->value.data =
                adapts ? data_of_any_shape(memo, slot, object) : data_if_alike(memo, slot, object);
            if (!slot->value.data) return false;
        } else {
            if (!PyFloat_CheckExact(object) ||
                (slot->is_fixed && PyFloat_AS_DOUBLE(object) != slot->value.scalar.real))
                return false;
            slot->value.scalar.real = PyFloat_AS_DOUBLE(object);
        }
    }
    return true;
}

static bool is_in_place(const Memo *memo, const Slot *input, const Slot *written) {
    return memo->plan->is_elementwise && !input->written && input->bytes == written->bytes &&
           input->value.data == written->value.data && input->value.count == written->value.count;
}

static inline bool is_owned(const Memo *memo, PyObject *array) {
    if (LIKELY(memo->kind == &numpy_kind))
        return LIKELY(PyArray_CHKFLAGS((PyArrayObject *)array, NPY_ARRAY_OWNDATA)) ||
               owns_memory(array);
    return memo->invocation.call.device != PFO_CPU ||
           (memo->kind->owns_memory && memo->kind->owns_memory(array));
}

/* Whether the full path must ask if another array is a second mapping of a written one. */
static COLD bool may_have_alias(const Memo *memo, const Slot *written, PyObject *const *given) {
    for (const Slot *other = memo->slots; other < memo->end; other++)
        if (other->bytes && other->position >= 0 && other->value.data != written->value.data &&
            !is_owned(memo, given[other->position]))
            return true;
    return false;
}

static inline bool overlaps(const Memo *memo, PyObject *const *given) {
    for (const Slot *slot = memo->slots; slot < memo->end; slot++) {
        if (!slot->written || slot->position < 0) continue;
        if (UNLIKELY(!is_owned(memo, given[slot->position])) && may_have_alias(memo, slot, given))
            return true;
        uintptr_t low = (uintptr_t)slot->value.data, high = low + slot->bytes;
        for (const Slot *other = memo->slots; other < memo->end; other++) {
            uintptr_t start = (uintptr_t)other->value.data;
            if (start < high && low < start + other->bytes && other != slot &&
                other->position >= 0 && !is_in_place(memo, other, slot))
                return true;
        }
    }
    return false;
}

static inline PyObject *allocate(const Memo *memo, Slot *slot) {
    PfoValue *value = &slot->value;
    PyObject *array;
    if (LIKELY(memo->kind == &numpy_kind)) {
        array = numpy_allocate(NULL, value->dtype, value->ndim, value->shape);
        if (array) value->data = PyArray_DATA((PyArrayObject *)array);
        return array;
    }
    array = memo->kind->allocate(&memo->invocation, value->dtype, value->ndim, value->shape);
    if (array && !(value->data = data_if_alike(memo, slot, array))) Py_CLEAR(array);
    return array;
}

/* Sets the outputs, as new references. It fails with no error if an allocator gives an odd array.
 */
static inline bool gather_outputs(Memo *memo, PyObject *const *given, PyObject **outputs) {
    Slot *first = memo->end - memo->plan->output_count;
    for (int i = 0; i < memo->plan->output_count; i++) {
        outputs[i] =
            memo->allocates ? allocate(memo, first + i) : Py_NewRef(given[first[i].position]);
        if (UNLIKELY(!outputs[i])) {
            const PfoValue *value = &first[i].value;
            if (PyErr_Occurred())
                allocation_failed(
                    memo->op, &memo->plan->parameters[memo->plan->parameter_count + i],
                    value->dtype, value->ndim, value->shape, given[memo->array_position]);
            while (i-- > 0) Py_DECREF(outputs[i]);
            return false;
        }
    }
    return true;
}

/* All the arrays are on one stream, so there is nothing to order. */
static bool enter_same_device(Memo *memo, DeviceScope *scope) {
    PfoCall *call = &memo->invocation.call;
    if (memo->kind->stream &&
        memo->kind->stream(call->device, call->device_index, &call->stream) < 0)
        return false;
    if (device_enter(scope, call->device, call->device_index) != 0) return false;
    memo->invocation.device = scope->device;
    call->stream = device_stream(scope->device, call->stream);
    return true;
}

static COLD void report_failure(Memo *memo) {
    raise_from_python(PY_raise_status, memo->invocation.status, memo->python->prefix,
                      memo->invocation.message);
    memo->invocation.status = PFO_OK;
}

static inline PyObject *run(Memo *memo, PyObject *const *given, PyObject **outputs) {
    for (const Slot *slot = memo->slots; memo->kind->note_write && slot < memo->end; slot++)
        if (slot->written && slot->position >= 0) memo->kind->note_write(given[slot->position]);
    PyThreadState *thread = PyEval_SaveThread();
    int status = invocation_run(&memo->invocation, memo->kernel);
    invocation_end(&memo->invocation);
    restore_thread(thread);
    int count = memo->plan->output_count;
    if (LIKELY(status == PFO_OK && count <= 1)) return count ? outputs[0] : Py_NewRef(Py_None);
    PyObject *result = status == PFO_OK ? named_outputs(memo->python, outputs) : NULL;
    if (status != PFO_OK) report_failure(memo);
    for (int i = 0; i < count; i++) Py_DECREF(outputs[i]);
    return result;
}

bool memo_matches(Memo *memo, PyObject *const *given, Py_ssize_t count, PyObject *keywords) {
    return count == memo->count && same_keywords(keywords, memo->keywords) &&
           read_alike(memo, given, false) && !(memo->writes && overlaps(memo, given));
}

static PfoValue *reshape_output(Check *check, int output, UNUSED int64_t item, UNUSED int dtype,
                                int ndim, const int64_t *shape, UNUSED const int *order) {
    Memo *memo = (Memo *)((char *)check->values - offsetof(Memo, checked));
    Slot *slot = memo->end - (memo->plan->parameter_count + memo->plan->output_count - output);
    return reshape(memo, slot, ndim, shape) ? &slot->value : NULL;
}

static inline bool share_one_shape(Memo *memo) {
    const PfoValue *first = NULL;
    for (Slot *slot = memo->slots; slot < memo->end; slot++) {
        PfoValue *value = &slot->value;
        if (!slot->bytes) continue;
        if (!first) first = value;
        if (slot->position == ALLOCATED ? !reshape(memo, slot, first->ndim, first->shape)
                                        : value->ndim != first->ndim ||
                                              !same_sizes(value->shape, first->shape, first->ndim))
            return false;
    }
    memo->bindings[0].value = first->ndim;
    return true;
}

bool memo_adapt(Memo *memo, PyObject *const *given, Py_ssize_t count, PyObject *keywords) {
    if (!memo->can_adapt || count != memo->count || !same_keywords(keywords, memo->keywords))
        return false;
    memo->size_count = 0;
    if (!read_alike(memo, given, true) || (memo->writes && overlaps(memo, given))) return false;
    if (memo->has_one_shape) return share_one_shape(memo);
    static const Host host = {.allocate = reshape_output};
    const Plan *plan = memo->plan;
    Check check;
    check_begin(&check, plan, &host);
    check.values = memo->checked;
    check.sketches = NULL;
    memcpy(check.variables, memo->dtypes, sizeof check.variables);
    for (int i = 0; memo->allocates && i < plan->output_count; i++)
        check.values[plan->parameter_count + i] = NULL;
    bool passes = check_shapes(&check) == 0 && complete_outputs(&check) == 0;
    for (int i = 0; passes && i < plan->name_count; i++)
        memo->bindings[i].value = check.bindings[i].bound ? check.bindings[i].value : -1;
    check_end(&check);
    return passes;
}

/* The call is made in the memo itself, which saves copying it. */
PyObject *memo_run(Memo *memo, PyObject *const *given) {
    PyObject *outputs[MAX_SLOTS], *result = NULL;
    DeviceScope scope = {0};
    if ((memo->invocation.call.device == PFO_CPU || enter_same_device(memo, &scope)) &&
        gather_outputs(memo, given, outputs))
        result = run(memo, given, outputs);
    device_leave(&scope);
    return result;
}
