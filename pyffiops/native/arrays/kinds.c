#include "kinds.h"

#define KIND_ADDRESS(name) &name##_kind,
static const ArrayKind *const kinds[] = {ARRAY_KINDS(KIND_ADDRESS) NULL};

int kinds_install(PyObject *module) {
    for (const ArrayKind *const *kind = kinds; *kind; kind++)
        if ((*kind)->install && (*kind)->install(module) < 0) return -1;
    return 0;
}

NOINLINE bool a_kind_owns_memory(PyObject *object) {
    for (const ArrayKind *const *kind = kinds; *kind; kind++)
        if ((*kind)->owns_memory && (*kind)->owns_memory(object)) return true;
    return PyBytes_CheckExact(object) || PyByteArray_CheckExact(object);
}

const ArrayKind *kind_named(PyObject *name) {
    for (const ArrayKind *const *kind = kinds; *kind; kind++)
        if (PyUnicode_CompareWithASCIIString(name, (*kind)->name) == 0) return *kind;
    PyErr_Format(PyExc_SystemError, "pyffiops has no reader named %R", name);
    return NULL;
}

/* Remembering the answers saves asking Python for each array. They are only ever added, so readers
 * need no lock, and half the room is kept for the types that have a reader. */
const ArrayKind *kind_of_type(PyTypeObject *type) {
    enum { CAPACITY = 64 };
    static PyObject *types[CAPACITY];
    static const ArrayKind *answers[CAPACITY];
    static atomic_int count;
    for (int i = 0, known = count; i < known; i++)
        if (types[i] == (PyObject *)type) return answers[i];
    PyObject *name = call_python(PY_reader_of, type);
    const ArrayKind *kind = name ? kind_named(name) : NULL;
    Py_XDECREF(name);
    mutex_lock(&cache_lock);
    if (kind && count < (kind->read ? CAPACITY : CAPACITY / 2)) {
        types[count] = Py_NewRef(type);
        answers[count] = kind;
        count++;
    }
    mutex_unlock(&cache_lock);
    return kind;
}
