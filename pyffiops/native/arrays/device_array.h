/* The base of pyffiops.DeviceArray: dense memory on a device, and the order of the work on it.
 *
 * An array's work is on the default stream, unless an event marks its last use elsewhere.
 * So it never keeps the handle of a stream, which its owner might destroy.
 */
#ifndef PFO_DEVICE_ARRAY_H
#define PFO_DEVICE_ARRAY_H

#include "../frame/frame.h"

/* These need the array's device to be current. */

/* Call these before and after queueing work on the array. They return a device's error. */
int device_array_ready(PyObject *array, void *stream);
int device_array_used(PyObject *array, void *stream);

/* Waits for all its work, without the GIL. Returns a device's error. */
int wait_for_device(const Device *device);

/* Keeps an object alive until the work queued on a stream so far is done. Returns 0 or -1. */
int hold_until_done(const Device *device, void *stream, PyObject *object);

#endif
