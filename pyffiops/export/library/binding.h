/* Keeps the libraries in an export's folder bound to each other. */
#ifndef PFO_LIBRARY_BINDING_H
#define PFO_LIBRARY_BINDING_H

#include <stdbool.h>

/* The dynamic linker prefers the program's own symbols, which may be another version's or only
 * share a name. This undoes that for the libraries whose paths begin with `folder`, which `root`
 * needs. Unlike RTLD_DEEPBIND, it leaves a program's allocator and sanitizers in place. */
bool bind_to_each_other(void *root, const char *folder);

#endif
