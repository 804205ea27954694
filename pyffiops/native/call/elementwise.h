/* Python's numbers in an elementwise call. pyffiops/calling/elementwise.py has the same rules. */
#ifndef PFO_CALL_ELEMENTWISE_H
#define PFO_CALL_ELEMENTWISE_H

#include "steps.h"

/* NumPy's scalars derive from some of these types, and are arrays with dtypes of their own. */
static inline bool is_number(PyObject *object) {
    return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object) ||
           PyComplex_CheckExact(object);
}

/* A number passes the checks as an array with no axes. It is read, gets its dtype before a kernel
 * is chosen, and becomes an element before the kernel runs. */
PfoValue *read_number(Frame *frame, int parameter);
int type_numbers(Frame *frame);
int convert_numbers(Frame *frame);

#endif
