/* A host of ops with no Python. It makes the call that its arguments describe, of this op:
 *
 *     demo.scale(x: T[M, K], w: T[K], total: Mut[Strided[T[M]]], mode: Literal["sum", "max"])
 *         -> (y: T[M, K]) where K % 2 == 0
 *
 * An array is DTYPE:OFFSET:SHAPE[:STRIDES], in one buffer of the floats 0, 1, 2, ... It prints y
 * and total, or the status and the message. */
#include <check/check.h>

enum { X, W, TOTAL, MODE, Y };
enum { M, K };

static int scale(const PfoCall *call) {
    const PfoValue *const *slots = call->slots;
    const float *x = slots[X]->data, *w = slots[W]->data;
    float *y = slots[Y]->data, *total = slots[TOTAL]->data;
    int64_t rows = call->host->axis(call, "M"), columns = call->host->axis(call, "K");
    for (int64_t i = 0; i < rows; i++, total += slots[TOTAL]->strides[0]) {
        *total = 0;
        for (int64_t j = 0; j < columns; j++) *total += *y++ = *x++ * w[j];
    }
    return PFO_OK;
}

#define ARRAY(text, first, count, flags)                                                           \
    {.name = text,                                                                                 \
     .kind = PFO_KIND_ARRAY,                                                                       \
     .first_axis = first,                                                                          \
     .axis_count = count,                                                                          \
     .run_position = -1,                                                                           \
     .binds = -1,                                                                                  \
     .switch_on = -1,                                                                              \
     .array_flags = flags,                                                                         \
     .strided = first == 2}

static Parameter parameters[] = {
    [X] = ARRAY("x", 0, 2, 0),
    [W] = ARRAY("w", 1, 1, 0),
    [TOTAL] = ARRAY("total", 2, 1, WRITTEN),
    [MODE] = {.name = "mode",
              .kind = PFO_KIND_STR,
              .variable = -1,
              .binds = -1,
              .choices = (const char *[]){"sum", "max", NULL}},
    [Y] = ARRAY("y", 0, 2, WRITTEN),
};

static Node nodes[] = {
    {NODE_AXIS, -1, -1, 0, M, 0}, {NODE_AXIS, -1, -1, 0, K, 0},  {NODE_CONST, -1, -1, 0, 2, 0},
    {NODE_MODULO, 1, 2, 0, 0, 0}, {NODE_CONST, -1, -1, 0, 0, 0}, {NODE_EQUAL, 3, 4, 0, 0, 0},
};

static const Plan plan = {
    .name = "demo.scale",
    .parameter_count = 4,
    .output_count = 1,
    .slot_count = 5,
    .variable_count = 1,
    .name_count = 2,
    .condition_count = 1,
    .kernel_count = 1,
    .has_late_checks = true,
    .parameters = parameters,
    .nodes = nodes,
    .axes = (Axis[]){{0, M, 1}, {1, K, 1}, {0, M, 1}},
    .conditions = &(Condition){5, -1, "K % 2 == 0"},
    .kernels = &(Kernel){PFO_CPU, "cpu", scale, NULL, (const char[]){PFO_FLOAT32}, NULL},
    .names = (const char *[]){"M", "K"},
};

static _Alignas(16) float buffer[256];

static PfoValue *allocate(Check *check, int output, int64_t item, int dtype, int ndim,
                          const int64_t *shape, UNUSED const int *order) {
    Array *array = new_array(check, output, item, WRITTEN | FRESH);
    bool is_made = array &&
                   set_layout(check, array, buffer + 128, dtype, ndim, shape, NULL, 1) == 0 &&
                   accept_array(check, array) == 0;
    return is_made ? &array->value : NULL;
}

static bool owns_memory(UNUSED const Array *array) { return true; }

static int read_sizes(char *text, int64_t *sizes) {
    int count = 0;
    for (; text && *text; text += *text == ',') sizes[count++] = strtol(text, &text, 10);
    return count;
}

static int read_array(Check *check, int index, char *text) {
    const char *name = strtok(text, ":");
    int dtype = PFO_BOOL, offset = atoi(strtok(NULL, ":"));
    while (strcmp(dtype_names[dtype], name) != 0) dtype++;
    int64_t shape[PFO_MAX_AXES], strides[PFO_MAX_AXES];
    int ndim = read_sizes(strtok(NULL, ":"), shape),
        is_strided = read_sizes(strtok(NULL, ":"), strides);
    Array *array =
        new_array(check, index, -1, parameters[index].array_flags | (index == Y) * IN_OUT);
    if (!array || set_layout(check, array, buffer + offset, dtype, ndim, shape,
                             is_strided ? strides : NULL, dtype_sizes[dtype]) < 0)
        return -1;
    check->values[index] = &array->value;
    return accept_array(check, array);
}

static bool call(Check *check, char **given) {
    static PfoValue mode = {sizeof mode, .kind = PFO_KIND_STR};
    check->values[MODE] = &mode;
    check->values[Y] = NULL;
    mode.count = (int64_t)strlen(mode.data = given[MODE]);
    for (int i = 0; given[i]; i++)
        if ((i == MODE ? check_choice(check, &parameters[i], given[i])
                       : read_array(check, i, given[i])) < 0)
            return false;
    return choose_kernel(check) == 0 && check_shapes(check) == 0 && shape_outputs(check) == 0 &&
           complete_outputs(check) == 0 && check_overlap(check) == 0 &&
           fill_slots(check, check->values) == 0 && run_kernel(check) == PFO_OK;
}

static void print(const PfoValue *array, int64_t step) {
    for (int64_t i = 0; i < array->count; i++) printf("%g ", ((float *)array->data)[i * step]);
}

int main(UNUSED int count, char **arguments) {
    for (int i = 0; i < 256; i++) buffer[i] = (float)i;
    static const Host host = {allocate, NULL, owns_memory};
    Check check;
    check_begin(&check, &plan, &host);
    if (call(&check, arguments + 1)) {
        print(check.values[Y], 1);
        print(check.values[TOTAL], check.values[TOTAL]->strides[0]);
    } else {
        printf("%d %s(): %s", check.invocation.status, plan.name, check.invocation.message);
    }
    check_end(&check);
    return 0;
}
