#include "dtypes.h"

#include <stdatomic.h>

enum { NUMPY_TYPE_LIMIT = 512, DLPACK_CODE_LIMIT = 32, LARGEST_ITEM = 16 };

DTypeInfo dtype_info[DTYPE_LIMIT];
static uint8_t by_dlpack[DLPACK_CODE_LIMIT][LARGEST_ITEM + 1];
static _Atomic uint8_t by_type_number[NUMPY_TYPE_LIMIT];
static _Atomic(PyArray_Descr *) descrs[DTYPE_LIMIT];

PyObject *dtype_codes;

/* Knowing NumPy's own saves most programs from asking Python, and from importing what answers. */
#define SAME(name) {NPY_##name, PFO_##name}
static const struct {
    int number, dtype;
} known[] = {SAME(BOOL),    SAME(INT8),    SAME(INT16),     SAME(INT32),     SAME(INT64),
             SAME(UINT8),   SAME(UINT16),  SAME(UINT32),    SAME(UINT64),    SAME(FLOAT16),
             SAME(FLOAT32), SAME(FLOAT64), SAME(COMPLEX64), SAME(COMPLEX128)};

int dtypes_install(PyObject *dtypes) {
    PyObject *name, *row;
    if (!(dtype_codes = PyDict_New())) return -1;
    for (Py_ssize_t at = 0; PyDict_Next(dtypes, &at, &name, &row);) {
        uint8_t code, itemsize, dlpack_code, lanes;
        if (!PyArg_ParseTuple(row, "Ubbbb", &name, &code, &itemsize, &dlpack_code, &lanes) ||
            PyDict_SetItem(dtype_codes, name, PyTuple_GET_ITEM(row, 1)) < 0)
            return -1;
        dtype_info[code] = (DTypeInfo){itemsize, dlpack_code, lanes};
        by_dlpack[dlpack_code][itemsize] = code;
    }
    for (size_t i = 0; i < sizeof known / sizeof *known; ++i) {
        by_type_number[known[i].number] = (uint8_t)known[i].dtype;
        descrs[known[i].dtype] = PyArray_DescrFromType(known[i].number);
    }
    return 0;
}

static COLD int learn(PyArray_Descr *descr, bool has_number) {
    PyObject *code = call_python(PY_code_of_numpy, descr);
    int dtype = code ? (int)PyLong_AsLong(code) : -1;
    Py_XDECREF(code);
    if (dtype > 0 && has_number) by_type_number[descr->type_num] = (uint8_t)dtype;
    return dtype;
}

int dtype_of_numpy(PyArray_Descr *descr) {
    bool has_number = (unsigned)descr->type_num < NUMPY_TYPE_LIMIT;
    int known = has_number ? by_type_number[descr->type_num] : PFO_NO_DTYPE;
    return LIKELY(known) ? known : learn(descr, has_number);
}

int dtype_of_dlpack(int code, int bits, int lanes) {
    int size = bits * lanes;
    if (code >= DLPACK_CODE_LIMIT || size % 8 || size / 8 > LARGEST_ITEM) return PFO_NO_DTYPE;
    int dtype = by_dlpack[code][size / 8];
    return dtype_info[dtype].lanes == lanes ? dtype : PFO_NO_DTYPE;
}

PyArray_Descr *numpy_dtype(int dtype) {
    PyArray_Descr *descr = descrs[dtype];
    if (UNLIKELY(!descr) && (descr = (PyArray_Descr *)call_python(PY_numpy_dtype, dtype)))
        descrs[dtype] = descr;
    return descr;
}
