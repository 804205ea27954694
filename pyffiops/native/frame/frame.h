/* The state of one call from Python, which lives on the stack: its check, and Python's objects.
 * A step returns 0, or -1 with a Python error set or with a failure in the check. */
#ifndef PFO_FRAME_H
#define PFO_FRAME_H

#include "../check/check.h"
#include "../python/callbacks.h"
#include "python_plan.h"

typedef struct ArrayKind ArrayKind;

typedef struct Frame {
    const PythonPlan *python;
    PyObject *op;
    PyObject **arguments; /* one for each parameter */
    PyObject *out, *like, *stream;
    const Array *first_on_host; /* the first Host array, which sets the kind if no other does */
    struct ObjectUse *objects;
    PyThreadState *thread; /* while a kernel that makes outputs runs without the GIL */
    PyObject *error[3];    /* what its allocator raised */
    bool has_numbers, has_stream, has_foreign;
    DeviceScope scope;
    const ArrayKind *asked_kind; /* the last whose current stream was asked for, and its answer */
    void *asked_stream;
    struct Held *held;
    Check check;
} Frame;

static inline Frame *frame_of(Check *check) {
    return (Frame *)((char *)check - offsetof(Frame, check));
}

void frame_begin(Frame *frame, PyObject *op, const PythonPlan *python, const Host *host);
void frame_end(Frame *frame);

/* Takes over a reference until the call ends, and returns it. NULL passes through. */
PyObject *frame_hold(Frame *frame, PyObject *object);

/* A list of what the frame holds. */
PyObject *frame_held(const Frame *frame);

/* Raises "<op>(): <message>", where the format is PyUnicode_FromFormat's. Returns -1. */
COLD int frame_fail(const Frame *frame, PyObject *type, const char *format, ...);

/* After a step has failed: raises the check's failure, unless there is a Python error already. */
COLD void frame_raise(Frame *frame);

#endif
