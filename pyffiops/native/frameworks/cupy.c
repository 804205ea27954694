/* CuPy arrays, through their attributes, which saves the microseconds of its __dlpack__. */
#include "../arrays/array.h"
#include "../arrays/dtypes.h"

/* What pyffiops/frameworks/cupy/arrays.py gives, kept for good once the first array is read. */
static _Atomic(PyObject *) parts;
enum { DEVICE_TYPE, EMPTY, CURRENT_STREAM };

static PyObject *part(int index) { return PyTuple_GET_ITEM((PyObject *)parts, index); }

static COLD int connect(void) {
    PyObject *found = call_python(PY_cupy_parts);
    if (found) parts = found;
    return found ? 0 : -1;
}

static PyObject *attribute(Frame *frame, PyObject *object, PyObject *name) {
    return object ? frame_hold(frame, PyObject_GetAttr(object, name)) : NULL;
}

static int read_cupy(Frame *frame, Array *array) {
    if (UNLIKELY(!parts) && connect() < 0) return -1;
    PyObject *memory = attribute(frame, array->object, names.data);
    PyObject *address = attribute(frame, memory, names.ptr);
    PyObject *index = address ? attribute(frame, memory, names.device_id) : NULL;
    PyObject *descr = index ? attribute(frame, array->object, names.dtype) : NULL;
    PyObject *shape_tuple = descr ? attribute(frame, array->object, names.shape) : NULL;
    PyObject *stride_tuple = shape_tuple ? attribute(frame, array->object, names.strides) : NULL;
    if (!stride_tuple) return -1;
    if (!PyArray_DescrCheck(descr) || PyObject_Length(shape_tuple) > PFO_MAX_AXES) return DECLINED;
    int64_t shape[PFO_MAX_AXES], strides[PFO_MAX_AXES];
    int ndim = sizes_of_tuple(shape_tuple, shape), dtype = dtype_of_numpy((PyArray_Descr *)descr);
    if (ndim < 0 || dtype < 0 || sizes_of_tuple(stride_tuple, strides) < 0) return -1;
    if (!PyArray_ISNBO(((PyArray_Descr *)descr)->byteorder)) array->flags |= SWAPPED;
    array->device = (int)PyLong_AsLong(part(DEVICE_TYPE));
    array->device_index = (int)PyLong_AsLong(index);
    return set_layout(&frame->check, array, PyLong_AsVoidPtr(address), dtype, ndim, shape, strides,
                      1);
}

static int current_stream(int Py_UNUSED(kind), int device_index, void **stream) {
    PyObject *index = PyLong_FromLong(device_index);
    PyObject *object = index ? PyObject_CallOneArg(part(CURRENT_STREAM), index) : NULL;
    PyObject *handle = object ? PyObject_GetAttr(object, names.ptr) : NULL;
    if (handle) *stream = PyLong_AsVoidPtr(handle);
    Py_XDECREF(handle);
    Py_XDECREF(object);
    Py_XDECREF(index);
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *allocate(UNUSED const Invocation *invocation, int dtype, int ndim,
                          const int64_t *shape) {
    PyArray_Descr *descr = numpy_dtype(dtype);
    return descr ? PyObject_CallFunction(part(EMPTY), "NO", tuple_of_sizes(shape, ndim), descr)
                 : NULL;
}

const ArrayKind cupy_kind = {"cupy", .allocate = allocate, .read = read_cupy,
                             .stream = current_stream};
