/* What the files of this folder share. */
#ifndef PFO_STANDALONE_STEPS_H
#define PFO_STANDALONE_STEPS_H

#include "call.h"

/* values.c: returns the accepted array, or NULL. */
PfoValue *accept_tensor(Call *call, int index, int64_t item, const Tensor *tensor, int flags);

/* instances.c. An op has a Mut object to itself, and shares the others. */
void instances_lock(Call *call);
void instances_unlock(Call *call);

/* Takes over the object that a kernel made. If it cannot, it destroys it and fails the call. */
Instance *instance_new(Call *call, const Parameter *output, void *pointer);

#endif
