/* The base of the classes that plugins declare: a pointer, and the calls that are using it. */
#ifndef PFO_OBJECTS_H
#define PFO_OBJECTS_H

#include "steps.h"

int objects_install(PyObject *module);

/* Checks an object's class. Its pointer is there only after take_objects. */
PfoValue *read_object(Frame *frame, int index, PyObject *given);

/* Waits until no other call excludes this one from its objects, which must be open.
 * A signal whose handler raises ends the wait. */
int take_objects(Frame *frame);
void note_object_writes(Frame *frame); /* just before the kernel runs */
void release_objects(Frame *frame);

/* Takes over a pointer that a kernel made, and destroys it if that fails. */
PyObject *new_object(const Frame *frame, int output, void *pointer);

#endif
