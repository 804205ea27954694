#include "posix.h"

#include <dlfcn.h>
#include <libproc.h>
#include <unistd.h>

void thread_name_self(const char *name) { pthread_setname_np(name); }

/* Shared memory has no file here, so all that is known of it is that it has other mappings. */
bool find_mapping(uintptr_t address, Mapping *mapping) {
    struct proc_regionwithpathinfo found;
    const struct proc_regioninfo *region = &found.prp_prinfo;
    const struct vinfo_stat *file = &found.prp_vip.vip_vi.vi_stat;
    *mapping = (Mapping){address, address + 1, {0, 0}, UNKNOWN_OFFSET, true};
    if (proc_pidinfo(getpid(), PROC_PIDREGIONPATHINFO, address, &found, sizeof found) !=
            sizeof found ||
        region->pri_address > address)
        return true;
    mapping->start = region->pri_address;
    mapping->end = region->pri_address + region->pri_size;
    if (file->vst_ino) {
        mapping->file[0] = file->vst_dev, mapping->file[1] = file->vst_ino;
        mapping->offset = (int64_t)region->pri_offset;
        return true;
    }
    uint32_t mode = region->pri_share_mode;
    return mode != SM_PRIVATE && mode != SM_COW && mode != SM_EMPTY;
}

/* The OpenMP of macOS's compilers is LLVM's, which prepares for a fork by itself. */
void pfo_openmp_before_fork(void) {}

/* Each reference in a Mach-O library names the library that it is to come from. */
bool pfo_process_has_symbol(UNUSED const char *name) { return false; }

/* The handle was opened with RTLD_FIRST, so no dependency is searched. */
const PfoTable *pfo_library_table(void *handle) { return dlsym(handle, "pyffiops_op_table"); }

/* Code runs only from pages that a signature covers, so a library stays tied to its file. */
bool pfo_library_detach(UNUSED void *handle, UNUSED int descriptor) { return false; }
