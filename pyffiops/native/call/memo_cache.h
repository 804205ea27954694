/* An op's memos. Each remembers which came next, so that a call is usually compared with one alone.
 * If that fails, a hash of its shapes finds another. An op that sees more shapes than it can
 * remember also keeps one memo for calls that differ from it only in their shapes. */
#ifndef PFO_MEMO_CACHE_H
#define PFO_MEMO_CACHE_H

#include "steps.h"

/* A lane handles one call at a time. Without a GIL, threads spread over many, and so write no
 * memory in common. A thread that finds its lane locked takes the full path. */
#ifdef Py_GIL_DISABLED
enum { LANE_COUNT = 64 };
#else
enum { LANE_COUNT = 1 };
#endif

typedef struct MemoCache {
    _Atomic(struct Lane *) lanes[LANE_COUNT];
} MemoCache;

/* Returns the result, or NULL with an error, or NULL with none if no memo fits. */
PyObject *repeat_call(MemoCache *cache, PyObject *const *given, Py_ssize_t count,
                      PyObject *keywords);

/* Offers a call that has succeeded on the full path. */
void remember_call(MemoCache *cache, const Frame *frame, PyObject *const *given, Py_ssize_t count,
                   PyObject *keywords);

void forget_calls(MemoCache *cache);

#endif
