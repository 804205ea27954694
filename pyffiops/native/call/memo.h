/* Programs repeat calls with new data in the same shapes. An op remembers one call that passed
 * every check, and a later call that is found to be just like it needs no more than that
 * comparison. This saves binding names, choosing a kernel and working out shapes: three quarters of
 * a call. */
#ifndef PFO_MEMO_H
#define PFO_MEMO_H

#include "frame.h"

typedef struct Memo Memo;

/* Describes a call that has succeeded, or returns NULL, with no error, if it is too unusual. */
Memo *memo_make(const Frame *frame, Py_ssize_t count, PyObject *keywords);
void memo_release(Memo *memo);

/* Returns false, having changed nothing, if the call differs. Otherwise makes it, and sets
 * `result`, which is NULL for an error. */
bool memo_repeat(Memo *memo, PyObject *const *given, Py_ssize_t count, PyObject *keywords,
                 PyObject **result);

#endif
