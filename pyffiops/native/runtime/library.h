/* The dynamic linker. Libraries are never closed, since their ops and results may live on. */
#ifndef PFO_LIBRARY_H
#define PFO_LIBRARY_H

#include <pyffiops/abi.h>
#include <stdbool.h>

/* Returns a handle, or NULL with the linker's message in `error`. */
void *pfo_library_open(const char *path, char *error, size_t error_size);

/* Whether the process has already loaded the file that is now at `path`, under any name. */
bool pfo_library_is_open(const char *path);

/* Whether a library loaded now would get the process's definition of a symbol before its own. */
bool pfo_process_has_symbol(const char *name);

/* The library's own table, or NULL: never a dependency's. */
const PfoTable *pfo_library_table(void *handle);

/* Moves a library that nothing is running yet into private memory, so that overwriting its file
 * cannot change it or crash the process. Returns whether all of it was moved. */
bool pfo_library_detach(void *handle, int descriptor);

#endif
