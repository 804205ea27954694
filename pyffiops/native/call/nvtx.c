/* NVTX has no library to link to. A tool names one of its own in the environment, and that fills
 * in tables of function pointers which the program hands to it. nvtxTypes.h has the layouts. */
#include "nvtx.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "../platforms/platform.h"

enum { CALLBACKS_TABLE = 1, VERSION_TABLE = 3 };
enum { CORE_MODULE = 1, MODULE_COUNT = 7, FUNCTION_COUNT = 16 };
enum { RANGE_PUSH = 9, RANGE_POP = 11 };

typedef void (*Function)(void);

/* A tool may insist on modules that we never call. */
static Function functions[MODULE_COUNT][FUNCTION_COUNT];
static Function *places[MODULE_COUNT][FUNCTION_COUNT + 1];

static int module_table(int module, Function ***table, unsigned *size) {
    if (module < CORE_MODULE || module >= MODULE_COUNT) return 0;
    for (int i = 1; i < FUNCTION_COUNT; i++) places[module][i] = &functions[module][i];
    if (table) *table = places[module];
    if (size) *size = FUNCTION_COUNT;
    return 1;
}

static void ignore_version(UNUSED uint32_t version) {}

static const void *export_table(uint32_t id) {
    static const struct Callbacks {
        size_t size;
        int (*module_table)(int, Function ***, unsigned *);
    } callbacks = {sizeof(struct Callbacks), module_table};
    static const struct Version {
        size_t size;
        uint32_t version, reserved;
        void (*set_version)(uint32_t);
    } version = {sizeof(struct Version), 3, 0, ignore_version};
    if (id == CALLBACKS_TABLE) return &callbacks;
    return id == VERSION_TABLE ? &version : NULL;
}

static const char *tool_path(void) { return getenv("NVTX_INJECTION64_PATH"); }

bool nvtx_is_wanted(void) { return tool_path() && *tool_path(); }

static bool attach(void) {
    char error[200];
    void *tool = nvtx_is_wanted() ? pfo_library_open(tool_path(), error, sizeof error) : NULL;
    uintptr_t start = tool ? (uintptr_t)library_symbol(tool, "InitializeInjectionNvtx2") : 0;
    return start && ((int (*)(const void *(*)(uint32_t)))start)(export_table);
}

/* The tool is loaded by the first range, as NVTX itself does it. */
static Function function(int id) {
    static Mutex lock = MUTEX_INITIALIZER;
    static atomic_bool was_tried, is_attached;
    if (!was_tried) {
        mutex_lock(&lock);
        if (!was_tried) is_attached = attach();
        was_tried = true;
        mutex_unlock(&lock);
    }
    return is_attached ? functions[CORE_MODULE][id] : NULL;
}

void nvtx_push(const char *name) {
    Function push = function(RANGE_PUSH);
    if (push) ((int (*)(const char *))push)(name);
}

void nvtx_pop(void) {
    Function pop = function(RANGE_POP);
    if (pop) ((int (*)(void))pop)();
}
