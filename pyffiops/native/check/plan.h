/* A signature and its kernels, laid out for calls. cffi reads this file too, so that
 * pyffiops/calling/plan.py fills these very structs. Its owner keeps all that they point to. */
#ifndef PFO_PLAN_H
#define PFO_PLAN_H

#include <pyffiops/abi.h>

typedef enum Action {
    NODE_CONST,    /* the integer `value` */
    NODE_AXIS,     /* the integer bound to name `value` */
    NODE_COUNT,    /* the length of the list parameter `value` */
    NODE_UNSET,    /* `_` */
    NODE_DYNAMIC,  /* the axis that the kernel gives to name `value` */
    NODE_SIZE,     /* the axis that a Solution inverts */
    NODE_NUMBER,   /* the float with the bits `value` */
    NODE_TEXT,     /* the string at the address `value` */
    NODE_RUN,      /* the run bound to name `value` */
    NODE_ITEM_RUN, /* the run in the current item of the list parameter `value` */
    NODE_FREE,     /* `...` */
    NODE_EMPTY,    /* the run () */
    NODE_JOIN,     /* the run `left`, then the integer or run `right` */
    NODE_DROP,
    NODE_SLICE,   /* the run `left`, between the two integers of the run `right` */
    NODE_REPLACE, /* the run `left`, with the axis and the size that the run `right` holds */
    NODE_BROADCAST,
    NODE_PROD,
    NODE_LEN,
    NODE_INDEX,
    NODE_ADD,
    NODE_SUBTRACT,
    NODE_MULTIPLY,
    NODE_DIVIDE,
    NODE_MODULO,
    NODE_CDIV,
    NODE_POWER,
    NODE_BITS,  /* & */
    NODE_RATIO, /* `/`, which gives a float */
    NODE_ROUND,
    NODE_FLOOR,
    NODE_CEIL,
    NODE_MIN,
    NODE_MAX,
    NODE_EQUAL,
    NODE_UNEQUAL,
    NODE_LESS,
    NODE_AT_MOST,
    NODE_GREATER,
    NODE_AT_LEAST,
    NODE_PAIR, /* only holds the two alternatives of an `if` */
    /* These evaluate `right` only if they must. */
    NODE_IF,
    NODE_AND,
    NODE_OR,
    NODE_NOT,
    /* These read the parameter `value`. */
    NODE_PRESENT,
    NODE_BOOL,
    NODE_FLOAT,
    NODE_STR,
    NODE_SHAPE,
    /* These also take the index `left`. */
    NODE_ITEM, /* of a list of floats */
    NODE_STRIDE,
} Action;

/* The `value` of an operator, if its operands are not all integers. */
enum { ON_FLOATS = 1, ON_STRINGS = 2 };

typedef struct Node {
    int action, left, right; /* operands are node numbers, or -1 */
    int is_run;
    long long value;
    int is_float; /* whether it gives the bits of a double */
} Node;

/* One entry between an array's brackets. */
typedef struct Axis {
    int node;
    int name; /* the name that it can bind, or -1 */
    long long factor;
} Axis;

/* One of the shapes that an array may have. An input's must also fit its number of axes. */
typedef struct Form {
    int condition; /* a node, or -1 */
    int first_axis, axis_count, run_position;
} Form;

enum { KIND_TYPE = 100 }; /* beside the PfoKinds: a type[Q] parameter */

/* A parameter or an output. */
typedef struct Parameter {
    const char *name;
    int kind;
    int dtype, variable; /* a PfoDType, or else the number of a dtype variable; unused is 0, -1 */
    int written, strided, optional;
    int array_flags; /* those of each of its arrays */
    int first_axis, axis_count;
    int run_position; /* which of an input's axes is a run, or -1 */
    int has_checks;   /* whether some axis of an input can be checked only once all are bound */
    int same_length;  /* the list parameter whose length a list has, or -1 */
    int binds;        /* the name that an int or list[int] parameter binds, or -1 */

    /* Most ops use none of these. */
    int is_seed, zeros;
    int is_made;                /* whether it is an output that the kernel makes */
    int is_compared;            /* whether it is a float that an expression reads */
    int switch_on;              /* the node without whose truth an output is absent, or -1 */
    int first_form, form_count; /* if it has several forms, they replace the axes above */
    int form_name; /* then, for an input, the name that is bound to its form's number */
    int number;    /* the PfoKind of the number that may stand for its array, or 0 */
    int is_ordered, ordered_like; /* whether an output's layout follows a parameter's, and whose */
    int length;                   /* that of a tuple, or -1 */
    int default_variable; /* the dtype variable that a type[Q] follows when it is None, or -1 */
    const char
        *counterparts;    /* its dtype for each of its variable's, or NULL if they are the same */
    const char **choices; /* those of a Literal, and then NULL; or NULL */
    void (*destroy)(void *);
} Parameter;

/* Binds `name` to what `node` makes of an axis of a parameter, if that has this form. */
typedef struct Solution {
    int name, parameter, axis, node, form;
} Solution;

typedef struct Condition {
    int node;
    int list; /* the list parameter for whose every item it must hold, or -1 */
    const char *text;
} Condition;

typedef struct Kernel {
    int device; /* 0 if no plugin had brought it when the plan was made */
    const char *device_name;
    PfoFunction function;
    PfoFunction precheck;            /* may be NULL */
    const char *dtypes;              /* a PfoDType for each variable */
    const struct Launches *launches; /* what `function` queues, if it has no host code of its own */
} Kernel;

typedef struct Plan {
    const char *name; /* "quant.quantize" */
    int parameter_count, output_count, slot_count;
    int variable_count, name_count, condition_count, kernel_count;
    int solution_count;
    int is_elementwise;
    int is_random, has_seeds, has_objects, has_zeros;
    int has_integers;        /* parameters that bind a name */
    int has_late_dtypes;     /* counterparts or default variables */
    int has_unusual_outputs; /* optional ones, or those that the kernel makes */
    int has_late_checks;     /* conditions, or parameters with has_checks */
    int has_forms;           /* inputs that have several */
    int reads_strides;       /* in a condition */
    Parameter *parameters;   /* then the outputs */
    Node *nodes;
    Axis *axes;
    Form *forms;
    Condition *conditions;
    Solution *solutions;
    Kernel *kernels;
    const char **names;
    const char **slot_names; /* for the messages of debug builds; may be NULL */
    PfoFunction shape_function;
} Plan;

#endif
