/* The base of pyffiops.DeviceArray: dense CUDA memory, and the order of the work on it.
 *
 * An array's work is on the legacy default stream, unless an event marks its last use elsewhere.
 * So it never keeps the handle of a stream, which its owner might destroy.
 */
#ifndef PFO_DEVICE_ARRAY_H
#define PFO_DEVICE_ARRAY_H

#include "../call/frame.h"

int device_array_install(PyObject *module);
int device_array_read(Frame *frame, Array *array);

/* The data of an array with the dtype and shape of `value`, whose work is all on the legacy stream
 * of that GPU, or NULL. */
void *device_array_data_if_alike(PyObject *object, const PfoValue *value, int index);

/* These need the array's GPU to be current. */

PyObject *device_array_allocate(Gpu *gpu, void *stream, int dtype, int ndim, const int64_t *shape);

/* Call these before and after queueing work on the array. They return a driver error. */
int device_array_ready(PyObject *array, void *stream);
int device_array_used(PyObject *array, void *stream);

/* Keeps an object alive until the work queued on a stream so far is done. Returns 0 or -1. */
int hold_until_done(const Gpu *gpu, void *stream, PyObject *object);

#endif
