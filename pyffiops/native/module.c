/* Installs the core in its cffi module. */
#include "arrays/dlpack.h"
#include "arrays/dtypes.h"
#include "arrays/kinds.h"
#include "call/op.h"
#include "core.h"

static int install(PyObject *module, PyObject *dtypes) {
    if (python_install(module) < 0 || dtypes_install(dtypes) < 0) return -1;
    pool_install();
    devices_install();
    return op_install(module) < 0 || dlpack_install(module) < 0 ? -1 : kinds_install(module);
}

int pfo_install(uintptr_t module, uintptr_t dtypes) {
    PyGILState_STATE state = PyGILState_Ensure();
    int result = Reroute ? 0 : install((PyObject *)module, (PyObject *)dtypes);
    if (result < 0) PyErr_WriteUnraisable((PyObject *)module);
    PyGILState_Release(state);
    return result;
}
