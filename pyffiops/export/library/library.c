/* Loads the plugin beside this library, and puts its code into the plans. */
#define _GNU_SOURCE
#include "library.h"

#include <dlfcn.h>
#include <limits.h>
#include <runtime/pool.h>
#include <stdarg.h>

#include "binding.h"
#include "plans.h"
#include "threads.h"

static char failure[1024];

const char *library_failure(void) { return failure[0] ? failure : NULL; }

const Plan *plan_named(const char *name) {
    for (const Plan *const *plan = exported_plans; *plan; plan++)
        if (!strcmp((*plan)->name, name) || !strcmp(strchr((*plan)->name, '.') + 1, name))
            return *plan;
    return NULL;
}

static PRINTF_LIKE(1, 2) bool fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(failure, sizeof failure, format, values);
    va_end(values);
    return false;
}

/* Links are followed, so that one to this library may stand in a system's folder. */
static bool find_own_folder(char folder[PATH_MAX]) {
    Dl_info own;
    if (!dladdr(failure, &own) || !realpath(own.dli_fname, folder))
        return fail("the exported library cannot find its own file.");
    *strrchr(folder, '/') = 0;
    return true;
}

static uint32_t checksum(const char *at, const char *end) {
    uint32_t value = 0x811c9dc5;
    while (at < end) value = (value ^ (unsigned char)*at++) * 0x01000193;
    return value;
}

static const PfoTable *open_plugin(void) {
    char folder[PATH_MAX], path[2 * PATH_MAX], reason[700];
    void *handle = NULL, *root = NULL;
    if (!find_own_folder(folder)) return NULL;
    for (const char **name = plugin_file.paths; *name; name++) {
        snprintf(path, sizeof path, "%s/%s", folder, *name);
        handle = pfo_library_open(path, reason, sizeof reason);
        root = root ? root : handle;
        if (handle) continue;
        fail("the plugin cannot be loaded (%s). Move the exported folder as a whole.", reason);
        return NULL;
    }
    const PfoTable *table = pfo_library_table(handle);
    if (!table || table->records_end - table->records_begin != plugin_file.records_size ||
        checksum(table->records_begin, table->records_end) != plugin_file.records_checksum)
        return fail("%.700s is not the plugin that was exported. Export it again.", path), NULL;
    strrchr(path, '/')[1] = 0;
    if (root != handle && !bind_to_each_other(root, path))
        return fail("the plugin cannot be bound to the libraries in %.700s.", path), NULL;
    return table;
}

static void read_entries(const PfoTable *table, PfoFunction *functions) {
    for (const char *at = table->entries_begin; at + sizeof(PfoEntry) <= table->entries_end;) {
        const PfoEntry *entry = (const PfoEntry *)at;
        at += entry->size ? entry->size : 8;
        if (!entry->size) continue;
        ptrdiff_t record = (const char *)entry->record - table->records_begin;
        if (record >= 0 && record < plugin_file.records_size)
            functions[record / RECORD_ALIGNMENT] = entry->function;
    }
}

static bool add_devices(const PfoFunction *functions) {
    for (const PluginDevice *each = plugin_file.devices; each->name; each++) {
        void (*function)(void) = (void (*)(void))functions[each->record / RECORD_ALIGNMENT];
        const char *fault =
            function ? pfo_device_add(each->name, ((const PfoDeviceTable *(*)(void))function)())
                     : "its table is missing";
        if (fault) return fail("the plugin cannot bring the device %s: %s.", each->name, fault);
    }
    return true;
}

/* The plans are unpacked even if the plugin is missing, since messages need their names. */
__attribute__((constructor(LOADING_PRIORITY))) static void load(void) {
    pool_install();
    devices_install();
    bool has_plugin = size_pool(failure, sizeof failure) && plugin_file.paths[0];
    const PfoTable *table = has_plugin ? open_plugin() : NULL;
    size_t count = (size_t)plugin_file.records_size / RECORD_ALIGNMENT + 1;
    PfoFunction *functions = table ? calloc(count, sizeof *functions) : NULL;
    if (functions) {
        read_entries(table, functions);
        add_devices(functions);
    }
    if (!unpack_plans(functions) && !library_failure())
        fail("the plugin is damaged: a kernel's code is missing.");
    free(functions);
}
