#include "torch_recording.h"

static StateOf state_of;
static PyObject *to_save, *attributes; /* what forward sets on autograd's context */

/* What a recorder knows of each parameter. */
enum { ARRAY = 1, OPTIONAL_ARRAY = 2, DIFFERENTIATED = 4, MAY_REQUIRE_GRAD = 8, HAS_DEFAULT = 16 };

/* The items of the tuples that the functions below have as `self`. */
enum { APPLY, NAMES, DEFAULTS, ROLES, POSITIONAL, CASTS };
enum { FUNCTION_APPLY, PASSED };
enum { OP, KEYWORDS, SAVED, ATTRIBUTES };

/* Autograd spends time on each argument, so all but the differentiable ones go round it. */
typedef struct Arguments {
    PyObject *const *values;
    Py_ssize_t count;
} Arguments;

static _Thread_local Arguments pending;

static Py_ssize_t index_of(PyObject *name, PyObject *among) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(among); i++)
        if (PyTuple_GET_ITEM(among, i) == name) return i;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(among); i++)
        if (PyUnicode_Compare(PyTuple_GET_ITEM(among, i), name) == 0) return i;
    return -1;
}

/* Fails for any call but one that gives just the op's own parameters, each once. */
static bool match(PyObject *table, PyObject *const *given, Py_ssize_t count, PyObject *keywords,
                  PyObject **values) {
    PyObject *names = PyTuple_GET_ITEM(table, NAMES);
    const char *roles = PyBytes_AS_STRING(PyTuple_GET_ITEM(table, ROLES));
    Py_ssize_t total = PyTuple_GET_SIZE(names);
    if (count > PyLong_AsSsize_t(PyTuple_GET_ITEM(table, POSITIONAL))) return false;
    for (Py_ssize_t i = 0; i < total; i++) values[i] = i < count ? given[i] : NULL;
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        Py_ssize_t at = index_of(PyTuple_GET_ITEM(keywords, i), names);
        if (at < 0 || values[at]) return false;
        values[at] = given[count + i];
    }
    for (Py_ssize_t i = count; i < total; i++) {
        if (!values[i] && !(roles[i] & HAS_DEFAULT)) return false;
        if (!values[i]) values[i] = PyTuple_GET_ITEM(PyTuple_GET_ITEM(table, DEFAULTS), i);
    }
    return true;
}

/* Whether all the arrays are plain tensors, some need a gradient, and none would lose one. */
static bool is_recorded(PyObject *table, PyObject *const *values) {
    PyObject *roles = PyTuple_GET_ITEM(table, ROLES);
    bool is_first = true, is_needed = false, casts = PyTuple_GET_ITEM(table, CASTS) == Py_True;
    for (Py_ssize_t i = 0; i < PyBytes_GET_SIZE(roles); i++) {
        char role = PyBytes_AS_STRING(roles)[i];
        if (!(role & ARRAY) || (role & OPTIONAL_ARRAY && values[i] == Py_None)) continue;
        enum TensorState state = state_of(values[i], is_first, casts);
        if (state == NOT_PLAIN || (state == REQUIRES_GRAD && !(role & MAY_REQUIRE_GRAD)))
            return false;
        is_needed |= state == REQUIRES_GRAD && role & DIFFERENTIATED;
        is_first = false;
    }
    return is_needed;
}

static PyObject *record(PyObject *table, PyObject *const *given, Py_ssize_t count,
                        PyObject *keywords) {
    PyObject *values[PFO_MAX_SLOTS];
    if (!match(table, given, count, keywords, values) || !is_recorded(table, values))
        Py_RETURN_NOTIMPLEMENTED;
    Py_ssize_t total = PyTuple_GET_SIZE(PyTuple_GET_ITEM(table, NAMES));
    return PyObject_Vectorcall(PyTuple_GET_ITEM(table, APPLY), values, total, NULL);
}

/* Sets an attribute to a tuple of arguments, by index. The index after them is the result's. */
static int keep(PyObject *context, PyObject *name, PyObject *indices, PyObject *const *values,
                Py_ssize_t count, PyObject *result) {
    if (!PyBytes_GET_SIZE(indices)) return 0;
    PyObject *kept = PyTuple_New(PyBytes_GET_SIZE(indices));
    for (Py_ssize_t i = 0; kept && i < PyBytes_GET_SIZE(indices); i++) {
        unsigned char at = (unsigned char)PyBytes_AS_STRING(indices)[i];
        PyTuple_SET_ITEM(kept, i, Py_NewRef(at < count ? values[at] : result));
    }
    int status = kept ? PyObject_SetAttr(context, name, kept) : -1;
    Py_XDECREF(kept);
    return status;
}

/* It takes every parameter by position. */
static PyObject *apply(PyObject *table, PyObject *const *given, Py_ssize_t count) {
    PyObject *indices = PyTuple_GET_ITEM(table, PASSED), *passed[PFO_MAX_SLOTS];
    Py_ssize_t total = PyBytes_GET_SIZE(indices);
    for (Py_ssize_t i = 0; i < total; i++) {
        unsigned char at = (unsigned char)PyBytes_AS_STRING(indices)[i];
        if (at >= count) return PyErr_Format(PyExc_TypeError, "apply() lacks arguments");
        passed[i] = given[at];
    }
    Arguments *slot = &pending, outer = *slot; /* a finalizer may record a call meanwhile */
    *slot = (Arguments){given, count};
    PyObject *result =
        PyObject_Vectorcall(PyTuple_GET_ITEM(table, FUNCTION_APPLY), passed, total, NULL);
    *slot = outer;
    return result;
}

static PyObject *forward(PyObject *table, PyObject *const *passed, Py_ssize_t passed_count) {
    Arguments arguments = pending;
    PyObject *const *given = arguments.values, *keywords = PyTuple_GET_ITEM(table, KEYWORDS);
    Py_ssize_t count = arguments.count, named = PyTuple_GET_SIZE(keywords);
    if (!given || !passed_count || count < named)
        return PyErr_Format(PyExc_TypeError, "only the op itself may call its forward()");
    PyObject *context = passed[0];
    PyObject *result = PyObject_Vectorcall(PyTuple_GET_ITEM(table, OP), given, count - named,
                                           named ? keywords : NULL);
    if (result &&
        (keep(context, to_save, PyTuple_GET_ITEM(table, SAVED), given, count, result) < 0 ||
         keep(context, attributes, PyTuple_GET_ITEM(table, ATTRIBUTES), given, count, result) < 0))
        Py_CLEAR(result);
    return result;
}

static PyObject *make_recorder(PyObject *Py_UNUSED(module), PyObject *table) {
    static PyMethodDef method = {"record", (PyCFunction)(void (*)(void))record,
                                 METH_FASTCALL | METH_KEYWORDS, NULL};
    PyObject *function, *names, *defaults, *roles, *casts;
    Py_ssize_t positional;
    if (!PyArg_ParseTuple(table, "OO!O!SnO", &function, &PyTuple_Type, &names, &PyTuple_Type,
                          &defaults, &roles, &positional, &casts))
        return NULL;
    Py_ssize_t total = PyTuple_GET_SIZE(names);
    if (total > PFO_MAX_SLOTS || positional > total || PyTuple_GET_SIZE(defaults) != total ||
        PyBytes_GET_SIZE(roles) != total)
        return PyErr_Format(PyExc_ValueError, "the tables differ in length, or are too long");
    return PyCFunction_New(&method, table);
}

static PyObject *make_apply(PyObject *Py_UNUSED(module), PyObject *table) {
    static PyMethodDef method = {"apply", (PyCFunction)(void (*)(void))apply, METH_FASTCALL, NULL};
    PyObject *function, *passed;
    if (!PyArg_ParseTuple(table, "OS", &function, &passed)) return NULL;
    if (PyBytes_GET_SIZE(passed) > PFO_MAX_SLOTS)
        return PyErr_Format(PyExc_ValueError, "the table is too long");
    return PyCFunction_New(&method, table);
}

static PyObject *make_forward(PyObject *Py_UNUSED(module), PyObject *table) {
    static PyMethodDef method = {"forward", (PyCFunction)(void (*)(void))forward, METH_FASTCALL,
                                 NULL};
    PyObject *op, *keywords, *saved, *others;
    if (!PyArg_ParseTuple(table, "OO!SS", &op, &PyTuple_Type, &keywords, &saved, &others))
        return NULL;
    return PyCFunction_New(&method, table);
}

static PyMethodDef functions[] = {
    {"torch_recorder", make_recorder, METH_VARARGS,
     "Given (apply, names, defaults, roles, positional count, casts), return what passes a call's\n"
     "arguments to apply if autograd must record it, and otherwise gives NotImplemented."},
    {"torch_apply", make_apply, METH_VARARGS,
     "Given (apply, indices), return what passes it those arguments, and keeps all for forward."},
    {"torch_forward", make_forward, METH_VARARGS,
     "Given (op, keyword-only names, indices of saved tensors, and of saved attributes), return\n"
     "the forward method of an autograd function."},
    {0},
};

int recording_install(PyObject *module, StateOf function) {
    state_of = function;
    to_save = PyUnicode_InternFromString("to_save");
    attributes = PyUnicode_InternFromString("attributes");
    return to_save && attributes ? PyModule_AddFunctions(module, functions) : -1;
}
