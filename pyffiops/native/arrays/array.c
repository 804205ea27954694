#include "array.h"

#include "dtypes.h"

/* The stream that a DLPack producer must get its data ready for, or None if that is still open. */
static PyObject *consumer_stream(Frame *frame) {
    void *stream;
    if (frame->check.first ? frame->check.first->device == PFO_CPU : !frame->stream) Py_RETURN_NONE;
    return call_stream(frame, &stream) < 0 ? NULL : PyLong_FromVoidPtr(stream);
}

/* Every kind without a reader here, and every odd case of those with one. */
static COLD int read_in_python(Frame *frame, Array *array) {
    const char *role = array->parameter < 0 ? "like" : array->flags & WRITTEN ? "write" : "read";
    PyObject *stream = frame_hold(frame, consumer_stream(frame));
    PyObject *view =
        !stream ? NULL
                : frame_hold(frame, call_python(PY_view, array->object, frame->python->prefix,
                                                label_of(&frame->check, array), role, stream,
                                                frame->check.plan->is_elementwise));
    unsigned long long address, own_stream;
    PyObject *shape_tuple, *stride_tuple, *kind, *owner, *on_write, *offset;
    int dtype, flags;
    if (!view ||
        !PyArg_ParseTuple(view, "KOOiiiUiKOOO", &address, &shape_tuple, &stride_tuple, &dtype,
                          &array->device, &array->device_index, &kind, &flags, &own_stream, &owner,
                          &on_write, &offset) ||
        !(array->kind = kind_named(kind)))
        return -1;
    frame->has_foreign |= array->kind == &foreign_kind && array->parameter >= 0;
    array->flags |= flags;
    array->on_write = on_write;
    array->stream = (void *)(uintptr_t)own_stream;
    int64_t shape[PFO_MAX_AXES], strides[PFO_MAX_AXES];
    int ndim = sizes_of_tuple(shape_tuple, shape);
    if (ndim < 0 || (stride_tuple != Py_None && sizes_of_tuple(stride_tuple, strides) < 0))
        return -1;
    PfoMemory memory = {(void *)(uintptr_t)address,
                        offset == Py_None ? 0 : PyLong_AsLongLong(offset)};
    const int64_t *given = stride_tuple == Py_None ? NULL : strides;
    if (offset == Py_None)
        return set_layout(&frame->check, array, memory.base, dtype, ndim, shape, given, 1);
    return PyErr_Occurred()
               ? -1
               : set_handle_layout(&frame->check, array, memory, dtype, ndim, shape, given);
}

static NOINLINE int read_other_kind(Frame *frame, Array *array) {
    if (!(array->kind = kind_of_type(Py_TYPE(array->object)))) return -1;
    int result = array->kind->read ? array->kind->read(frame, array) : DECLINED;
    return result == DECLINED ? read_in_python(frame, array) : result;
}

NOINLINE FLATTEN PfoValue *read_array(Frame *frame, int parameter, int64_t item, PyObject *object,
                                      int flags) {
    Array *array = new_array(&frame->check, parameter, item, flags);
    if (!array) return NULL;
    array->object = object;
    array->on_write = NULL; /* as C reads it. Python gives None, or a function */
    array->kind = &numpy_kind;
    if (UNLIKELY(flags & ON_HOST) && !frame->first_on_host) frame->first_on_host = array;
    int result =
        PyArray_CheckExact(object) ? numpy_read(frame, array) : read_other_kind(frame, array);
    return result < 0 || accept_array(&frame->check, array) < 0 ? NULL : &array->value;
}

static bool is_addressable(int dtype, int ndim, const int64_t *shape) {
    int64_t bytes = dtype_info[dtype].itemsize;
    for (int i = 0; i < ndim; i++)
        if (shape[i] && multiply_overflows(bytes, shape[i], &bytes)) return false;
    return true;
}

void allocation_failed(PyObject *op, const Parameter *output, int dtype, int ndim,
                       const int64_t *shape, PyObject *like) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    raise_from_python(PY_cannot_allocate, op, output->name, dtype, tuple_of_sizes(shape, ndim),
                      error ? error : Py_None, like);
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
}

static COLD PyObject *allocate_in_order(const ArrayKind *kind, const Invocation *invocation,
                                        int dtype, int ndim, const int64_t *shape,
                                        const int *order) {
    int64_t sizes[PFO_MAX_AXES], places[PFO_MAX_AXES];
    for (int i = 0; i < ndim; i++) sizes[i] = shape[order[i]], places[order[i]] = i;
    PyObject *dense = kind->allocate(invocation, dtype, ndim, sizes);
    return dense ? call_python(PY_permuted, dense, tuple_of_sizes(places, ndim)) : NULL;
}

PfoValue *allocate_array(Check *check, int parameter, int64_t item, int dtype, int ndim,
                         const int64_t *shape, const int *order) {
    Frame *frame = frame_of(check);
    const Parameter *output = &check->plan->parameters[parameter];
    const Array *first = check->first ? check->first : frame->first_on_host;
    const ArrayKind *kind = first ? first->kind : &numpy_kind;
    const Invocation *invocation = &check->invocation;
    int reversed[PFO_MAX_AXES];
    if (UNLIKELY(output->array_flags & FORTRAN)) {
        for (int i = 0; i < ndim; i++) reversed[i] = ndim - 1 - i;
        order = reversed;
    }
    if (UNLIKELY(output->array_flags & ON_HOST) && invocation->device) {
        if (!(invocation = host_invocation(check))) return NULL;
        if (!kind->has_host_arrays) kind = &numpy_kind;
    }
    PyObject *object = NULL;
    if (LIKELY(is_addressable(dtype, ndim, shape)))
        object = UNLIKELY(order) && ndim > 1
                     ? allocate_in_order(kind, invocation, dtype, ndim, shape, order)
                     : kind->allocate(invocation, dtype, ndim, shape);
    if (UNLIKELY(!object))
        allocation_failed(frame->op, output, dtype, ndim, shape, first ? first->object : Py_None);
    if (!frame_hold(frame, object)) return NULL;
    return read_array(frame, parameter, item, object, output->array_flags | FRESH);
}
