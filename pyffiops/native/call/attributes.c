/* Reads the arguments that are not arrays. Whatever is not of the exact type goes to Python,
 * which converts it or says why not. */
#include "../arrays/dtypes.h"
#include "steps.h"

/* Returns an object of the exact type that fits a slot, held by the frame. */
static COLD PyObject *convert(Frame *frame, const Parameter *parameter, Py_ssize_t item,
                              const char *kind, PyObject *given) {
    return frame_hold(
        frame, call_python(PY_convert, frame->python->prefix, parameter->name, item, kind, given));
}

static int read_int(Frame *frame, const Parameter *parameter, Py_ssize_t item, PyObject *given,
                    int64_t *number) {
    int overflow = 1;
    if (LIKELY(PyLong_CheckExact(given))) *number = PyLong_AsLongLongAndOverflow(given, &overflow);
    if (LIKELY(!overflow)) return 0;
    if (!(given = convert(frame, parameter, item, "int", given))) return -1;
    *number = PyLong_AsLongLong(given);
    return 0;
}

static int read_float(Frame *frame, const Parameter *parameter, Py_ssize_t item, PyObject *given,
                      double *number) {
    if (UNLIKELY(!PyFloat_Check(given))) {
        /* The commonest of the others skip the trip to Python. */
        if (PyLong_CheckExact(given) || PyArray_IsScalar(given, Float)) {
            if ((*number = PyFloat_AsDouble(given)) != -1 || !PyErr_Occurred()) return 0;
            PyErr_Clear();
        }
        if (!(given = convert(frame, parameter, item, "float", given))) return -1;
    }
    *number = PyFloat_AS_DOUBLE(given);
    return 0;
}

static int read_bool(Frame *frame, const Parameter *parameter, PyObject *given, int64_t *truth) {
    if (!PyBool_Check(given) && !(given = convert(frame, parameter, -1, "bool", given))) return -1;
    *truth = given == Py_True;
    return 0;
}

static int read_str(Frame *frame, const Parameter *parameter, Py_ssize_t item, PyObject *given,
                    PfoValue *value) {
    Py_ssize_t size;
    const char *text = PyUnicode_Check(given) ? PyUnicode_AsUTF8AndSize(given, &size) : NULL;
    if (!text || memchr(text, 0, size)) {
        PyErr_Clear();
        return raise_from_python(PY_convert, frame->python->prefix, parameter->name, item, "str",
                                 given);
    }
    *value = (PfoValue){.size = sizeof *value, PFO_KIND_STR, .data = (void *)text, .count = size};
    if (check_choice(&frame->check, parameter, text) == 0) return 0;
    PyObject *choices =
        frame->python->parameters[parameter - frame->check.plan->parameters].choices;
    return frame_fail(frame, PyExc_ValueError, "%s must be one of %R, not %R.", parameter->name,
                      choices, given);
}

static int read_bytes(Frame *frame, const Parameter *parameter, PyObject *given, PfoValue *value) {
    if (!PyBytes_Check(given) && !(given = convert(frame, parameter, -1, "bytes", given)))
        return -1;
    value->data = PyBytes_AS_STRING(given);
    value->count = PyBytes_GET_SIZE(given);
    return 0;
}

static int read_complex(Frame *frame, const Parameter *parameter, PyObject *given,
                        PfoValue *value) {
    if (!PyComplex_Check(given) && !(given = convert(frame, parameter, -1, "complex", given)))
        return -1;
    double *parts = value->data = check_take(&frame->check, 2 * sizeof *parts);
    if (parts) parts[0] = PyComplex_RealAsDouble(given), parts[1] = PyComplex_ImagAsDouble(given);
    return parts ? 0 : -1;
}

static int read_dtype(Frame *frame, const Parameter *parameter, PyObject *given, uint32_t *dtype) {
    if (given == Py_None && parameter->default_variable >= 0) return 0;
    PyObject *code = PyDict_GetItemWithError(dtype_codes, given);
    if (UNLIKELY(!code)) {
        bool is_hashable = !PyErr_Occurred();
        if (!is_hashable && !PyErr_ExceptionMatches(PyExc_TypeError)) return -1;
        PyErr_Clear();
        if (!(code = convert(frame, parameter, -1, "type", given))) return -1;
        if (is_hashable && PyDict_Size(dtype_codes) < 256 &&
            PyDict_SetItem(dtype_codes, given, code) < 0)
            return -1;
    }
    *dtype = (uint32_t)PyLong_AsLong(code);
    return 0;
}

static int read_item(Frame *frame, const Parameter *parameter, Py_ssize_t i, PyObject *given,
                     PfoValue *list) {
    if (list->kind == PFO_KIND_INT_LIST)
        return read_int(frame, parameter, i, given, (int64_t *)list->data + i);
    if (list->kind == PFO_KIND_FLOAT_LIST)
        return read_float(frame, parameter, i, given, (double *)list->data + i);
    PfoValue *text = items_of(list)[i] = check_take(&frame->check, sizeof *text);
    return text ? read_str(frame, parameter, i, given, text) : -1;
}

static NOINLINE PfoValue *read_list(Frame *frame, const Parameter *parameter, PyObject *given) {
    PyObject *items = PyList_Check(given) || PyTuple_Check(given)
                          ? frame_hold(frame, PySequence_Tuple(given))
                          : convert(frame, parameter, -1, "list", given);
    if (!items || check_length(&frame->check, parameter, PyTuple_GET_SIZE(items)) < 0) return NULL;
    PfoValue *list = new_list(&frame->check, parameter->kind, PyTuple_GET_SIZE(items), 8);
    for (Py_ssize_t i = 0; list && i < list->count; i++)
        if (read_item(frame, parameter, i, PyTuple_GET_ITEM(items, i), list) < 0) return NULL;
    return list;
}

PfoValue *read_attribute(Frame *frame, int index, PyObject *given) {
    const Parameter *parameter = &frame->check.plan->parameters[index];
    PfoValue *value = check_take(&frame->check, sizeof *value);
    if (!value) return NULL;
    int kind = parameter->number ? parameter->number : parameter->kind, result;
    *value = (PfoValue){.size = sizeof *value, .kind = kind};
    switch (kind) {
    case PFO_KIND_INT:
        result = read_int(frame, parameter, -1, given, &value->scalar.integer);
        break;
    case PFO_KIND_FLOAT:
        result = read_float(frame, parameter, -1, given, &value->scalar.real);
        break;
    case PFO_KIND_BOOL: result = read_bool(frame, parameter, given, &value->scalar.integer); break;
    case PFO_KIND_STR: result = read_str(frame, parameter, -1, given, value); break;
    case PFO_KIND_BYTES: result = read_bytes(frame, parameter, given, value); break;
    case PFO_KIND_COMPLEX: result = read_complex(frame, parameter, given, value); break;
    case KIND_TYPE: result = read_dtype(frame, parameter, given, &value->dtype); break;
    default: return read_list(frame, parameter, given);
    }
    return result < 0 ? NULL : value;
}
