#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

static Driver cuda, hip;
static int cuda_status, hip_status;
static bool forked;

static void note_fork(void) { forked = true; }

int driver_was_forked(void) { return forked; }

static bool resolve(void *library, const char *name, void *field) {
    void *function = name ? dlsym(library, name) : NULL;
    memcpy(field, &function, sizeof function);
    return function || !name;
}

static int start(Driver *driver, void *library, bool is_cuda) {
    if (!library) return GPU_NO_DRIVER;
    bool complete = resolve(library, is_cuda ? NULL : "hipGetErrorString", &driver->hip_error_text);
#define RESOLVE(field, cuda_name, hip_name, parameters)                                            \
    complete &= resolve(library, is_cuda ? cuda_name : hip_name, &driver->field);
    DRIVER_FUNCTIONS(RESOLVE)
#undef RESOLVE
    if (!complete) return GPU_OLD_DRIVER;
    int error = driver->init(0);
    if (!error) pthread_atfork(NULL, NULL, note_fork);
    return error;
}

static void start_cuda(void) {
    cuda_status = start(&cuda, dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), true);
}

/* A ROCm array's framework has loaded a runtime, and only that copy knows its streams. */
static void start_hip(void) {
    const char *names[] = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                           "libamdhip64.so.5"};
    void *library = NULL;
    for (size_t i = 0; !library && i < sizeof names / sizeof *names; i++)
        library = dlopen(names[i], RTLD_NOW | RTLD_NOLOAD);
    hip_status = start(&hip, library, false);
}

int driver_open(int kind, const Driver **driver) {
    static pthread_once_t cuda_once = PTHREAD_ONCE_INIT, hip_once = PTHREAD_ONCE_INIT;
    *driver = kind == PFO_CUDA ? &cuda : &hip;
    if (forked) return GPU_FORKED;
    if (kind == PFO_CUDA) return pthread_once(&cuda_once, start_cuda), cuda_status;
    return pthread_once(&hip_once, start_hip), hip_status;
}
