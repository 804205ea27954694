/* What Python's calls need beside a Plan. cffi reads this file too. */
#ifndef PFO_PYTHON_PLAN_H
#define PFO_PYTHON_PLAN_H

#include "../check/plan.h"
#include "../python/python.h"

typedef struct PythonParameter {
    PyObject *keyword;
    PyObject *default_value, *choices, *class_type; /* may be NULL */
} PythonParameter;

typedef struct PythonPlan {
    Plan plan;
    PyObject *prefix; /* "quant.quantize(): " */
    PyObject *result_type;
    int positional_count, has_autocast;
    int takes_memo;              /* whether a memo can stand for all its checks */
    PythonParameter *parameters; /* then the outputs */
} PythonPlan;

#endif
