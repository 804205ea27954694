#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "posix.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

void thread_name_self(const char *name) { pthread_setname_np(pthread_self(), name); }

bool pfo_process_has_symbol(const char *name) { return dlsym(RTLD_DEFAULT, name) != NULL; }

const PfoTable *pfo_library_table(void *handle) {
    const PfoTable *table = dlsym(handle, "pyffiops_op_table");
    void *own, *holder;
    Dl_info info;
    if (!table || dlinfo(handle, RTLD_DI_LINKMAP, &own) != 0) return NULL;
    return dladdr1(table, &info, &holder, RTLD_DL_LINKMAP) && holder == own ? table : NULL;
}

/* A driver gives every buffer the same file and offset, and so does "anon_inode:". */
static bool is_file(const char *name) {
    struct stat status;
    return name[0] == '/' &&
           !(strncmp(name, "/dev/", 5) == 0 && stat(name, &status) == 0 && S_ISCHR(status.st_mode));
}

/* PROCMAP_QUERY of Linux 6.11, which older headers lack. */
typedef struct MapQuery {
    uint64_t size, wanted_flags, address, start, end, flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
} MapQuery;

enum { MAP_QUERY_SHARED = 8 };

/* Answers a query from the text of /proc/self/maps, which is in the order of the addresses. */
static bool read_maps(FILE *maps, MapQuery *query) {
    char *line = NULL, access[5];
    size_t room = 0;
    int name = 0;
    while (getline(&line, &room, maps) > 0) {
        char *dash;
        query->start = strtoull(line, &dash, 16);
        if ((query->end = strtoull(dash + 1, &dash, 16)) <= query->address) continue;
        if (sscanf(dash, " %4s %" SCNx64 " %x:%x %" SCNu64 " %n", access, &query->offset,
                   &query->major, &query->minor, &query->inode, &name) == 5) {
            dash[strcspn(dash, "\n")] = 0;
            snprintf((char *)query->name, query->name_size, "%s", dash + name);
            query->flags = access[3] == 's' ? MAP_QUERY_SHARED : 0;
        }
        break;
    }
    free(line);
    return name && query->start <= query->address;
}

/* Shared memory is a file too, whether POSIX's, System V's or a memfd. */
bool find_mapping(uintptr_t address, Mapping *mapping) {
    static _Atomic uintptr_t heap =
        UINTPTR_MAX; /* most small arrays lie between it and the break */
    if (heap <= address && address < (uintptr_t)sbrk(0)) return false;
    char name[PATH_MAX];
    name[0] = 0;
    MapQuery query = {sizeof query, .address = address, .name_size = sizeof name,
                      .name = (uintptr_t)name};
    FILE *maps = fopen("/proc/self/maps", "re");
    bool is_found = maps && (ioctl(fileno(maps), _IOWR('f', 17, MapQuery), &query) == 0 ||
                             read_maps(maps, &query));
    if (maps) fclose(maps);
    if (!is_found) {
        *mapping = (Mapping){address, address + 1, {0, 0}, UNKNOWN_OFFSET, true};
        return true;
    }
    *mapping = (Mapping){query.start,
                         query.end,
                         {(uint64_t)query.major << 32 | query.minor, query.inode},
                         (int64_t)query.offset,
                         query.flags & MAP_QUERY_SHARED};
    if (strcmp(name, "[heap]") == 0 && query.start < heap) heap = query.start;
    return is_file(name);
}

typedef struct Search {
    int to_skip;
    const char *path;
} Search;

/* Wheels bring copies of their own, with names such as libgomp-a34b3233.so.1. */
static int find_gnu_openmp(struct dl_phdr_info *library, UNUSED size_t size, void *context) {
    Search *search = context;
    search->path = library->dlpi_name;
    return strstr(search->path, "/libgomp") && search->to_skip-- == 0;
}

/* Each thread has workers of its own, so those of other threads mean nothing to the child. Each
 * search ends before its library is opened, since the two take the linker's locks in turn. */
void pfo_openmp_before_fork(void) {
    enum { OMP_PAUSE_SOFT = 1 };
    for (int i = 0; plugins_use_openmp; i++) {
        Search search = {i, NULL};
        if (!dl_iterate_phdr(find_gnu_openmp, &search)) return;
        void *handle = library_if_open(search.path);
        int (*pause_all)(int) = handle ? dlsym(handle, "omp_pause_resource_all") : NULL;
        if (pause_all) pause_all(OMP_PAUSE_SOFT);
    }
}

static uintptr_t page_start(uintptr_t address) { return address & -(uintptr_t)getpagesize(); }

/* Not memcpy, which AddressSanitizer would stop at the guard zones of a library built with it. */
__attribute__((no_sanitize("address"))) static void copy_pages(void *to, const void *from,
                                                               size_t size) {
    for (size_t i = 0; i < size / 8; i++)
        ((uint64_t *)to)[i] = ((const volatile uint64_t *)from)[i];
}

static bool detach_segment(uintptr_t base, const ElfW(Phdr) * segment) {
    if (segment->p_filesz == 0) return true;
    if (!(segment->p_flags & PF_R)) return false;
    uintptr_t start = page_start(base + segment->p_vaddr);
    size_t size =
        page_start(base + segment->p_vaddr + segment->p_filesz - 1) + getpagesize() - start;
    int access = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                 (segment->p_flags & PF_X ? PROT_EXEC : 0);
    char *copy =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (copy == MAP_FAILED) return false;
    copy_pages(copy, (void *)start, size);
    __builtin___clear_cache(copy, copy + size);
    if (mprotect(copy, size, access) == 0 &&
        mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)start) != MAP_FAILED)
        return true;
    munmap(copy, size);
    return false;
}

enum { NOT_THIS_ONE, DETACHED, NOT_DETACHED };

static int detach_if_wanted(struct dl_phdr_info *library, size_t size, void *wanted) {
    (void)size;
    uintptr_t base = library->dlpi_addr;
    if (base != ((struct link_map *)wanted)->l_addr) return NOT_THIS_ONE;
    const ElfW(Phdr) *segments = library->dlpi_phdr, *end = segments + library->dlpi_phnum;
    bool detached = true;
    for (const ElfW(Phdr) *segment = segments; segment < end; segment++)
        if (segment->p_type == PT_LOAD) detached &= detach_segment(base, segment);
    for (const ElfW(Phdr) *segment = segments; segment < end; segment++) {
        if (segment->p_type != PT_GNU_RELRO) continue;
        uintptr_t start = page_start(base + segment->p_vaddr);
        mprotect((void *)start, page_start(base + segment->p_vaddr + segment->p_memsz) - start,
                 PROT_READ);
    }
    return detached ? DETACHED : NOT_DETACHED;
}

bool pfo_library_detach(void *handle, int descriptor) {
    struct link_map *library;
    if (dlinfo(handle, RTLD_DI_LINKMAP, &library) != 0) return false;
    /* The linker knows a library by its inode number, so that must never go to another file. */
    if (mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, descriptor, 0) == MAP_FAILED) return false;
    return dl_iterate_phdr(detach_if_wanted, library) == DETACHED;
}
