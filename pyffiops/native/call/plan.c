#include "plan.h"

typedef int (*RowReader)(PyObject *row, void *item);

/* Returns an array with one item for each row, or NULL with an error set. */
static void *read_rows(PyObject *rows, size_t item_size, RowReader read) {
    if (PyErr_Occurred()) return NULL;
    char *items = PyMem_Calloc(PyTuple_GET_SIZE(rows) + 1, item_size);
    if (!items) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(rows); i++)
        if (!read(PyTuple_GET_ITEM(rows, i), items + i * item_size)) {
            PyMem_Free(items);
            return NULL;
        }
    return items;
}

static int read_parameter(PyObject *row, void *item) {
    Parameter *p = item;
    return PyArg_ParseTuple(row, "Uiiipppiiipii|O", &p->name, &p->kind, &p->dtype, &p->variable,
                            &p->written, &p->strided, &p->optional, &p->first_axis, &p->axis_count,
                            &p->run_position, &p->has_checks, &p->leader, &p->binds,
                            &p->default_value);
}

static int read_node(PyObject *row, void *item) {
    Node *n = item;
    return PyArg_ParseTuple(row, "iiipL", &n->action, &n->left, &n->right, &n->is_run, &n->value);
}

static int read_axis(PyObject *row, void *item) {
    Axis *axis = item;
    return PyArg_ParseTuple(row, "iiL", &axis->node, &axis->name, &axis->factor);
}

static int read_condition(PyObject *row, void *item) {
    Condition *condition = item;
    return PyArg_ParseTuple(row, "ii", &condition->node, &condition->list);
}

static int read_kernel(PyObject *row, void *item) {
    Kernel *kernel = item;
    unsigned long long address;
    if (!PyArg_ParseTuple(row, "iKy", &kernel->device, &address, &kernel->dtypes)) return 0;
    kernel->function = (PfoFunction)(uintptr_t)address;
    return 1;
}

static int read_name(PyObject *row, void *item) { return PyArg_Parse(row, "z", item); }

static void summarise(Plan *plan) {
    plan->has_late_checks = plan->condition_count > 0;
    for (int i = 0; i < plan->parameter_count + plan->output_count; i++) {
        plan->slot_count += plan->parameters[i].kind != KIND_TYPE;
        plan->has_late_checks |= plan->parameters[i].has_checks;
    }
}

Plan *plan_read(PyObject *source) {
    Plan *plan = PyMem_Calloc(1, sizeof *plan);
    if (!plan) return (Plan *)PyErr_NoMemory();
    PyObject *parameters, *nodes, *axes, *conditions, *kernels, *axis_names;
    PyTypeObject *tuple = &PyTuple_Type;
    unsigned long long shape_function;
    plan->source = Py_NewRef(source);
    if (PyArg_ParseTuple(source, "UOiiiKO!O!O!O!O!O!", &plan->prefix, &plan->result_type,
                         &plan->positional_count, &plan->output_count, &plan->variable_count,
                         &shape_function, tuple, &parameters, tuple, &nodes, tuple, &axes, tuple,
                         &conditions, tuple, &kernels, tuple, &axis_names)) {
        plan->shape_function = (PfoFunction)(uintptr_t)shape_function;
        plan->parameter_count = (int)PyTuple_GET_SIZE(parameters) - plan->output_count;
        plan->condition_count = (int)PyTuple_GET_SIZE(conditions);
        plan->kernel_count = (int)PyTuple_GET_SIZE(kernels);
        plan->name_count = (int)PyTuple_GET_SIZE(axis_names);
        plan->parameters = read_rows(parameters, sizeof(Parameter), read_parameter);
        plan->nodes = read_rows(nodes, sizeof(Node), read_node);
        plan->axes = read_rows(axes, sizeof(Axis), read_axis);
        plan->conditions = read_rows(conditions, sizeof(Condition), read_condition);
        plan->kernels = read_rows(kernels, sizeof(Kernel), read_kernel);
        plan->names = read_rows(axis_names, sizeof(char *), read_name);
    }
    if (PyErr_Occurred()) {
        plan_free(plan);
        return NULL;
    }
    summarise(plan);
    return plan;
}

void plan_free(Plan *plan) {
    if (!plan) return;
    PyMem_Free(plan->parameters);
    PyMem_Free(plan->nodes);
    PyMem_Free(plan->axes);
    PyMem_Free(plan->conditions);
    PyMem_Free(plan->kernels);
    PyMem_Free(plan->names);
    Py_DECREF(plan->source);
    PyMem_Free(plan);
}
