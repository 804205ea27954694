/* What every exported library has, whatever hosts it serves: the plans, and the plugin's code. */
#ifndef PFO_LIBRARY_H
#define PFO_LIBRARY_H

#include <launch/layout.h>
#include <standalone/call.h>

#define EXPORTED __attribute__((visibility("default")))

/* The priority of the constructor that loads the plugin. A host's own must be higher. */
#define LOADING_PRIORITY 1000

/* Why the plugin could not be loaded, or NULL. While there is a reason, no plan may be run. */
const char *library_failure(void);

/* Takes "plugin.op" or "op". Returns NULL if that was not exported. */
const Plan *plan_named(const char *name);

/* The rest is generated. Each list ends with a NULL. */

extern const Plan *const exported_plans[];
extern const int exported_plan_count;

/* A plan for each of the plugin's ops, and then all that they point to. */
extern Plan plan_memory[];

typedef struct PackedPlans {
    const char *steps;
    size_t size;
    const char *constants;
    void (*const *functions)(void);
} PackedPlans;
extern const PackedPlans packed_plans;

typedef struct PluginDevice {
    const char *name;
    ptrdiff_t record;
} PluginDevice;

typedef struct PluginFile {
    const char **paths; /* to open, from this library's folder. The last is the plugin */
    ptrdiff_t records_size;
    uint32_t records_checksum;
    const PluginDevice *devices;
} PluginFile;
extern const PluginFile plugin_file;

#endif
