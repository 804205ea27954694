/* Translates dtypes. The list itself is pyffiops.dtypes; these tables are filled from it. */
#ifndef PFO_DTYPES_H
#define PFO_DTYPES_H

#include "../python/callbacks.h"

#define DTYPE_LIMIT 64

typedef struct DTypeInfo {
    uint8_t itemsize, dlpack_code, lanes;
} DTypeInfo;

extern DTypeInfo dtype_info[DTYPE_LIMIT];

/* The PfoDType of each name and object that has been seen to stand for one. Nothing leaves it. */
extern PyObject *dtype_codes;

int dtypes_install(PyObject *dtypes);

/* These give a PfoDType, or PFO_NO_DTYPE for one that no signature can name; -1 is an error. */
int dtype_of_numpy(PyArray_Descr *descr);
int dtype_of_dlpack(int code, int bits, int lanes);

/* NumPy's dtype, borrowed; NULL with an error if it needs ml_dtypes and that is missing. */
PyArray_Descr *numpy_dtype(int dtype);

#endif
