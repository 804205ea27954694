/* Programs repeat calls with new data in the same shapes. A memo describes one call that passed
 * every check, and a later call that is found to be just like it needs no more than that
 * comparison. This saves binding names, choosing a kernel and working out shapes: three quarters of
 * a call. */
#ifndef PFO_MEMO_H
#define PFO_MEMO_H

#include "steps.h"

typedef struct Memo Memo;

/* Describes a call that has succeeded, or returns NULL, with no error, if it is too unusual. */
Memo *memo_make(const Frame *frame, Py_ssize_t count, PyObject *keywords);
void memo_free(Memo *memo);

/* Whether a call is like the memo's. It notes the call's data, so a memo handles one at a time. */
bool memo_matches(Memo *memo, PyObject *const *given, Py_ssize_t count, PyObject *keywords);

/* The same for arrays of any shapes, which it checks. The memo's own shapes are then lost, so
 * memo_matches must never be given it again. */
bool memo_adapt(Memo *memo, PyObject *const *given, Py_ssize_t count, PyObject *keywords);

/* Makes the call that has just matched. NULL with no error leaves it to the full path after all. */
PyObject *memo_run(Memo *memo, PyObject *const *given);

#endif
