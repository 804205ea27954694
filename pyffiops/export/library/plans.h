#ifndef PFO_LIBRARY_PLANS_H
#define PFO_LIBRARY_PLANS_H

#include "library.h"

enum { RECORD_ALIGNMENT = _Alignof(PfoRecord) };

/* Fills plan_memory. `code` has the plugin's function for each place where a record can begin, or
 * is NULL if there is no plugin. Returns whether it had all that the plans need. */
bool unpack_plans(const PfoFunction *code);

#endif
