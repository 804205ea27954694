/* What the steps of a launch share. Those that return an int give a PfoStatus, and have recorded
 * any failure in the call's Invocation. */
#ifndef PFO_LAUNCH_H
#define PFO_LAUNCH_H

#include "../check/expressions.h"
#include "../devices/cuda_modules.h"
#include "layout.h"

typedef struct Launcher {
    Invocation *invocation;
    const Launches *launches;
    const Launch *launch; /* the one being prepared */
    PfoBadIndex *record;  /* of a debug build */
    Check check;          /* evaluates the nodes, and holds the memory of the steps */
} Launcher;

typedef struct Loaded {
    CudaFunction function;
    const GpuCode *code;
} Loaded;

/* modules.c: gives a variant's kernel on the call's GPU, and loads it there the first time. */
int load_variant(Launcher *launcher, Variant *variant, Loaded **loaded);

/* arguments.c: `what` names the expression in a message. */
COLD int refuse_expression(Launcher *launcher, Outcome outcome, const char *what);

/* Most sizes are constants, which need no call. */
static inline int evaluate_integer(Launcher *launcher, int node, const char *what, int64_t *value) {
    *value = launcher->launches->nodes[node].value;
    if (launcher->launches->nodes[node].action == NODE_CONST) return PFO_OK;
    Binding found;
    Outcome outcome = evaluate(&launcher->check, node, &found);
    if (outcome != EVALUATED) return refuse_expression(launcher, outcome, what);
    *value = found.value;
    return PFO_OK;
}

/* Picks the launch's variant, and gives a pointer to the bytes of each of its arguments. */
int choose_variant(Launcher *launcher, Variant **variant, void ***parameters);

static inline int out_of_memory(Launcher *launcher) {
    return invocation_fail(launcher->invocation, PFO_MEMORY_ERROR, "out of memory.");
}

#endif
