/* The steps of a call that deal with Python's objects. op.c takes them in turn with the check's. */
#ifndef PFO_STEPS_H
#define PFO_STEPS_H

#include "../frame/frame.h"

/* arguments.c: gives each parameter its argument, and reads them into values. */
int match_arguments(Frame *frame, PyObject *const *given, Py_ssize_t count, PyObject *keywords);
int read_arguments(Frame *frame);
COLD int read_seeds(Frame *frame); /* last, since they go where the other arrays are */
PfoValue *read_arrays(Frame *frame, int parameter, PyObject *list, int flags);

/* attributes.c */
PfoValue *read_attribute(Frame *frame, int index, PyObject *given);

/* made_outputs.c: a slot for the kernel to fill, and what it has put there, even if it failed. */
PfoValue *await_output(Check *check, int index, const PfoValue *sketch);
int adopt_outputs(Frame *frame);

/* outputs.c */
int read_outputs(Frame *frame);
PyObject *collect_outputs(Frame *frame);
COLD PyObject *collect_output_shapes(Frame *frame);
PyObject *named_outputs(const PythonPlan *python, PyObject *const *outputs);

#endif
