/* Adds launches to fake_driver.c. GPU 0 has compute capability 9.0, and GPU 1 has 8.6. Nothing is
 * run: each launch is written down, with the bytes of its parameters. */
#include <stdio.h>

#define cuModuleGetFunction unused_find
#define cuLaunchKernel unused_launch
#define cuGetErrorString unused_text
#include "fake_driver.c"
#undef cuModuleGetFunction
#undef cuLaunchKernel
#undef cuGetErrorString

typedef struct Module {
    intptr_t context;
    char kind[8];
    const char *ptx;
} Module;

typedef struct Function {
    Module *module;
    char symbol[300];
    int allowed_shared;
} Function;

enum { STATIC_SHARED = 1024, MOST_SHARED = 101376 };

static int release = 13000, load_error, launch_error, loads;
static void (*on_launch)(const char *symbol, const char *code, const unsigned *sizes, void *stream,
                         void **parameters);

void fake_release(int value) { release = value; }
void fake_errors(int of_loads, int of_launches) {
    load_error = of_loads, launch_error = of_launches;
}
void fake_on_launch(void *function) { on_launch = function; }
int fake_loads(void) { return loads; }

int cuDriverGetVersion(int *version) { return *version = release, 0; }
int cuGetErrorString(int error, const char **text) { return *text = "simulated", 0; }

int cuDeviceGetName(char *name, int size, int device) {
    return snprintf(name, size, "simulated %d", device), 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    static const int limits[] = {[2] = 1024, 1024,  64,        INT32_MAX,
                                 65535,      65535, [16] = 10, [97] = MOST_SHARED};
    *value = attribute == 75 ? (device ? 8 : 9) : attribute == 76 ? 6 * device : limits[attribute];
    return 0;
}

int cuModuleLoadDataEx(Module **module, const unsigned char *image, unsigned count, int *options,
                       void **values) {
    if (load_error) return strcpy(values[0], load_error == 218 ? "line 9: bad" : ""), load_error;
    int capability = context == 1 ? 90 : 86, built = image[8] >= 8 ? image[49] : image[48];
    if (image[0] == 0x7f && (built / 10 != capability / 10 || built > capability)) return 209;
    *module = calloc(1, sizeof **module);
    (*module)->context = context;
    if (image[0] == 0x7f)
        sprintf((*module)->kind, "sm_%d", built);
    else if (image[0] == 0x50)
        strcpy((*module)->kind, "fatbin");
    else
        (*module)->ptx = (const char *)image;
    return __atomic_add_fetch(&loads, 1, __ATOMIC_SEQ_CST), 0;
}

int cuModuleUnload(Module *module) {
    return free(module), __atomic_sub_fetch(&loads, 1, __ATOMIC_SEQ_CST), 0;
}

int cuModuleGetFunction(Function **function, Module *module, const char *symbol) {
    *function = calloc(1, sizeof **function);
    **function = (Function){module, .allowed_shared = 49152 - STATIC_SHARED};
    return snprintf((*function)->symbol, sizeof(*function)->symbol, "%s", symbol), 0;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Function *function, int threads,
                                                size_t shared) {
    return *blocks = shared > (size_t)function->allowed_shared ? 0 : shared ? 1 : 2048 / threads, 0;
}

int cuFuncGetAttribute(int *value, int attribute, Function *function) {
    if (attribute >= 11 && attribute <= 13) {
        int sizes[3] = {0};
        const char *ptx = function->module->ptx, *found = ptx ? strstr(ptx, ".reqnctaperc") : NULL;
        if (found) sscanf(found, "%*s %d, %d, %d", sizes, sizes + 1, sizes + 2);
        return *value = sizes[attribute - 11], 0;
    }
    *value = attribute == 0 ? 768 : attribute == 1 ? STATIC_SHARED : function->allowed_shared;
    return 0;
}

int cuFuncSetAttribute(Function *function, int attribute, int value) {
    if (attribute == 8 && value > MOST_SHARED - STATIC_SHARED) return 1;
    return attribute == 8 ? function->allowed_shared = value, 0 : 0;
}

/* `sizes` are the grid, the block, shared memory, the cluster and whether it is cooperative. */
static int launch(Function *function, const unsigned *sizes, void *stream, void **parameters) {
    if (strcmp(function->symbol, "gather") == 0) return 0;
    if (function->module->context != context) return 400;
    if (sizes[6] > (unsigned)function->allowed_shared) return 1;
    const char *code = function->module->ptx ? function->module->ptx : function->module->kind;
    if (on_launch && !launch_error) on_launch(function->symbol, code, sizes, stream, parameters);
    return launch_error;
}

int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned a, unsigned b,
                   unsigned c, unsigned shared, void *stream, void **parameters) {
    return launch(function, (unsigned[9]){x, y, z, a, b, c, shared}, stream, parameters);
}

typedef struct Configuration {
    unsigned sizes[7];
    void *stream;
    unsigned (*attributes)[18];
    unsigned count;
} Configuration;

int cuLaunchKernelEx(const Configuration *given, Function *function, void **parameters) {
    unsigned sizes[9] = {0};
    memcpy(sizes, given->sizes, sizeof given->sizes);
    for (unsigned i = 0; i < given->count; i++)
        if (given->attributes[i][0] == 4 || given->attributes[i][0] == 2)
            sizes[given->attributes[i][0] == 4 ? 7 : 8] = given->attributes[i][2];
    return launch(function, sizes, given->stream, parameters);
}
