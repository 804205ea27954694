/* Runs the parts of one of Numba's parallel loops, and carries a failure back from its threads. */
#include "../platforms/platform.h"
#include "steps.h"

enum { KNOWN_MAPPINGS = 8 };

typedef struct Launch {
    void *data;
    atomic_int has_failed;
    NumbaFailure failure;
} Launch;

/* A loop's arrays outlast each of its parts, so within a part their mappings cannot change. */
typedef struct Part {
    int count;
    Mapping private_mappings[KNOWN_MAPPINGS];
} Part;

static _Thread_local Part *part;

bool is_private_to_loop(const void *data) {
    uintptr_t address = (uintptr_t)data;
    if (!part) return false;
    for (int i = 0; i < KNOWN_MAPPINGS && i < part->count; i++)
        if (part->private_mappings[i].start <= address && address < part->private_mappings[i].end)
            return true;
    Mapping mapping = {0};
    if (find_mapping(address, &mapping)) return false;
    if (mapping.end) part->private_mappings[part->count++ % KNOWN_MAPPINGS] = mapping;
    return true;
}

int pfo_numba_run_part(NumbaLoop loop, char **arguments, intptr_t *sizes, intptr_t *steps,
                       void *context) {
    Launch *launch = context;
    NumbaFailure *failure = pfo_numba_failure();
    Part own, *outer = part;
    own.count = 0;
    part = &own;
    failure->is_raised = false;
    loop(arguments, sizes, steps, launch->data);
    part = outer;
    if (failure->is_raised && !atomic_exchange(&launch->has_failed, true))
        launch->failure = *failure;
    return failure->is_raised;
}

int pfo_numba_run_parts(NumbaLoop loop, char **arguments, intptr_t *sizes, intptr_t *steps,
                        void *data) {
    Launch launch;
    launch.data = data;
    atomic_init(&launch.has_failed, false);
    loop(arguments, sizes, steps, &launch);
    NumbaFailure *failure = pfo_numba_failure();
    if (launch.has_failed) *failure = launch.failure;
    return failure->is_raised = launch.has_failed;
}
