/* An op as an operator of torch. pyffiops/frameworks/torch_schemas.py says what its schema holds.
 */
#ifndef PFO_LIBTORCH_OPERATORS_H
#define PFO_LIBTORCH_OPERATORS_H

#include "libtorch.h"

/* A parameter's form is '0' plus these. */
enum { IN_BOX = 1, NO_GRADIENT = 2 };

enum { TAKES_DEVICE = 1, IS_RANDOM = 2, WRITES = 4, IS_FUNCTIONAL = 8 };

typedef struct Operator {
    const Plan *plan;
    const char *schema;     /* with its name */
    const char *namespaces; /* each ends with a space */
    const char *forms;      /* of the parameters */
    int flags;
    /* Gives the default that None stands for, or else None. It may be NULL. */
    void (*give_default)(Call *call, int index);
    /* If it takes `_absent`: the name there of each parameter and output, followed by a space. */
    const char *absent_names;
    Boxed kernel; /* a boxed function has no closure, so each operator has its own */
} Operator;

/* Generated. The list ends with zeros. */
extern const Operator operators[];
extern const bool is_namespace_chosen, needs_overlap_checks;

/* One call, which owns its arguments and what it has allocated until it returns them. */
typedef struct Frame {
    const Operator *callee;
    Slot *stack;
    bool owns_arguments, owns_outputs;
    struct Owned *owned;
    void *copies; /* the list that a functional operator returns */
    Call call;
} Frame;

/* arguments.c */
void give_arguments(Frame *frame);
void free_arguments(Frame *frame);
void free_value(int kind, Slot value);

/* calls.c. `new_tensor` sets `data` and `object`, and returns 0 or -1. */
int new_tensor(Call *call, int parameter, int64_t item, Tensor *tensor);
void run_operator(const Operator *callee, Slot *stack);

/* overlap.c: pyffiops::require_disjoint and pyffiops::require_disjoint_views. */
void require_disjoint(Slot *stack, uint64_t argument_count, uint64_t output_count);

#endif
