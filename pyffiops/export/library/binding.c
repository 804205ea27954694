#define _GNU_SOURCE
#include "binding.h"

#include <dlfcn.h>
#include <link.h>
#include <platforms/platform.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct Bundle {
    void *root;
    const char *folder;
} Bundle;

static bool is_within(const Bundle *bundle, const char *path) {
    return strncmp(path, bundle->folder, strlen(bundle->folder)) == 0;
}

/* The process shares what the C and C++ runtimes define, whoever else does too. */
static bool is_runtime_s(const char *name) {
    void *cxx = library_if_open("libstdc++.so.6");
    return dlsym(library_if_open("libc.so.6"), name) || (cxx && dlsym(cxx, name));
}

static uintptr_t tag_of(const struct dl_phdr_info *library, int wanted, bool is_address) {
    for (int i = 0; i < library->dlpi_phnum; i++) {
        if (library->dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
        const ElfW(Dyn) *tag = (void *)(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);
        while (tag->d_tag != DT_NULL && tag->d_tag != wanted) tag++;
        if (tag->d_tag == DT_NULL) return 0;
        bool is_relative = is_address && tag->d_un.d_val < library->dlpi_addr; /* on some CPUs */
        return tag->d_un.d_val + (is_relative ? library->dlpi_addr : 0);
    }
    return 0;
}

static bool store(const struct dl_phdr_info *library, uintptr_t place, uintptr_t value) {
    uintptr_t size = (uintptr_t)getpagesize(), page = place & -size;
    bool is_sealed = false;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        uintptr_t start = library->dlpi_addr + library->dlpi_phdr[i].p_vaddr;
        is_sealed |= library->dlpi_phdr[i].p_type == PT_GNU_RELRO && page >= (start & -size) &&
                     page < ((start + library->dlpi_phdr[i].p_memsz) & -size);
    }
    if (is_sealed && mprotect((void *)page, size, PROT_READ | PROT_WRITE) != 0) return false;
    memcpy((void *)place, &value, sizeof value);
    return !is_sealed || mprotect((void *)page, size, PROT_READ) == 0;
}

/* A library's uses of its own symbols are left alone: bundling.py has made those protected. */
static bool bind_table(const Bundle *bundle, const struct dl_phdr_info *library, int table,
                       int size) {
    const ElfW(Sym) *symbols = (void *)tag_of(library, DT_SYMTAB, true);
    const char *names = (char *)tag_of(library, DT_STRTAB, true);
    const ElfW(Rela) *rows = (void *)tag_of(library, table, true);
    for (size_t i = 0, count = tag_of(library, size, false) / sizeof *rows; i < count; i++) {
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(rows[i].r_info)];
        if (!symbol->st_name || symbol->st_shndx != SHN_UNDEF) continue;
        const char *name = names + symbol->st_name;
        char *own = dlsym(bundle->root, name);
        Dl_info home;
        if (!own || !dladdr(own, &home) || !is_within(bundle, home.dli_fname)) continue;
        uintptr_t place = library->dlpi_addr + rows[i].r_offset, bound;
        memcpy(&bound, (void *)place, sizeof bound);
        bool is_foreign = dladdr((void *)bound, &home) && !is_within(bundle, home.dli_fname);
        if (is_foreign && !is_runtime_s(name) &&
            !store(library, place, (uintptr_t)own + rows[i].r_addend))
            return false;
    }
    return true;
}

static int bind_library(struct dl_phdr_info *library, UNUSED size_t size, void *bundle) {
    return is_within(bundle, library->dlpi_name) &&
           !(bind_table(bundle, library, DT_RELA, DT_RELASZ) &&
             bind_table(bundle, library, DT_JMPREL, DT_PLTRELSZ));
}

bool bind_to_each_other(void *root, const char *folder) {
    bool is_bound = dl_iterate_phdr(bind_library, &(Bundle){root, folder}) == 0;
    dlerror(); /* forgets the symbols that were not found */
    return is_bound;
}
