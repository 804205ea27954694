#include "posix.h"

#include <dlfcn.h>

void thread_name_self(const char *name) { pthread_setname_np(name); }

/* The OpenMP of macOS's compilers is LLVM's, which prepares for a fork by itself. */
void pfo_openmp_before_fork(void) {}

/* Each reference in a Mach-O library names the library that it is to come from. */
bool pfo_process_has_symbol(UNUSED const char *name) { return false; }

/* The handle was opened with RTLD_FIRST, so no dependency is searched. */
const PfoTable *pfo_library_table(void *handle) { return dlsym(handle, "pyffiops_op_table"); }

/* Code runs only from pages that a signature covers, so a library stays tied to its file. */
bool pfo_library_detach(UNUSED void *handle, UNUSED int descriptor) { return false; }
