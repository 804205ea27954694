#include "expressions.h"

static Outcome divide(int action, int64_t a, int64_t b, int64_t *result) {
    if (b == 0) return FAULT;
    if (b == -1) { /* the one divisor that can overflow */
        *result = 0;
        return action != NODE_MODULO && subtract_overflows(0, a, result) ? FAULT : EVALUATED;
    }
    int64_t quotient = a / b, remainder = a % b;
    if (remainder != 0 && (remainder < 0) != (b < 0)) quotient--, remainder += b; /* as Python */
    *result = action == NODE_MODULO ? remainder : quotient + (action == NODE_CDIV && remainder);
    return EVALUATED;
}

/* Beyond 64, only 0, 1 and -1 do not overflow, and their powers repeat. */
static COLD Outcome power(int64_t base, int64_t exponent, int64_t *result) {
    *result = 1;
    for (int64_t left = exponent > 64 ? 64 + exponent % 2 : exponent; left > 0; left--)
        if (multiply_overflows(*result, base, result)) return FAULT;
    return exponent < 0 ? FAULT : EVALUATED;
}

static Outcome arithmetic(int action, int64_t a, int64_t b, int64_t *result) {
    switch (action) {
    case NODE_ADD: return add_overflows(a, b, result) ? FAULT : EVALUATED;
    case NODE_SUBTRACT: return subtract_overflows(a, b, result) ? FAULT : EVALUATED;
    case NODE_MULTIPLY: return multiply_overflows(a, b, result) ? FAULT : EVALUATED;
    case NODE_POWER: return power(a, b, result);
    case NODE_BITS: *result = a & b; break;
    case NODE_MIN: *result = a < b ? a : b; break;
    case NODE_MAX: *result = a > b ? a : b; break;
    case NODE_EQUAL: *result = a == b; break;
    case NODE_UNEQUAL: *result = a != b; break;
    case NODE_LESS: *result = a < b; break;
    case NODE_AT_MOST: *result = a <= b; break;
    case NODE_GREATER: *result = a > b; break;
    case NODE_AT_LEAST: *result = a >= b; break;
    default: return divide(action, a, b, result);
    }
    return EVALUATED;
}

static int64_t *new_run(Check *check, int64_t count, Binding *result) {
    int64_t *sizes = check_take(check, count * sizeof *sizes);
    *result = (Binding){count, sizes, true};
    return sizes;
}

static Outcome join(Check *check, Binding a, Binding b, Binding *result) {
    int64_t *sizes = new_run(check, a.value + b.value, result);
    if (!sizes) return FAULT;
    for (int64_t i = 0; i < a.value; i++) sizes[i] = a.sizes[i];
    for (int64_t i = 0; i < b.value; i++) sizes[a.value + i] = b.sizes[i];
    return EVALUATED;
}

static bool find_position(int64_t *index, int64_t count) {
    if (*index < 0) *index += count;
    return *index >= 0 && *index < count;
}

static Outcome drop(Check *check, Binding run, Binding indices, Binding *result) {
    bool *dropped = check_take(check, run.value);
    int64_t *sizes = new_run(check, run.value, result);
    if (!dropped || !sizes) return FAULT;
    memset(dropped, 0, run.value);
    for (int64_t i = 0; i < indices.value; i++) {
        int64_t index = indices.sizes[i];
        if (!find_position(&index, run.value) || dropped[index]) return FAULT;
        dropped[index] = true;
    }
    result->value = 0;
    for (int64_t i = 0; i < run.value; i++)
        if (!dropped[i]) sizes[result->value++] = run.sizes[i];
    return EVALUATED;
}

static Outcome replace(Check *check, Binding run, Binding change, Binding *result) {
    int64_t index = change.sizes[0], *sizes = new_run(check, run.value, result);
    if (!sizes || !find_position(&index, run.value)) return FAULT;
    for (int64_t i = 0; i < run.value; i++) sizes[i] = i == index ? change.sizes[1] : run.sizes[i];
    return EVALUATED;
}

static int64_t clamp_bound(int64_t bound, int64_t count) {
    if (bound < 0) return bound + count < 0 ? 0 : bound + count;
    return bound < count ? bound : count;
}

static Outcome slice(Binding run, Binding bounds, Binding *result) {
    int64_t start = clamp_bound(bounds.sizes[0], run.value);
    int64_t stop = clamp_bound(bounds.sizes[1], run.value);
    *result = (Binding){stop > start ? stop - start : 0, run.sizes + start, true};
    return EVALUATED;
}

static Outcome broadcast(Check *check, Binding a, Binding b, Binding *result) {
    int64_t count = a.value > b.value ? a.value : b.value, *sizes = new_run(check, count, result);
    if (!sizes) return FAULT;
    for (int64_t back = 1; back <= count; back++) {
        int64_t x = back <= a.value ? a.sizes[a.value - back] : 1;
        int64_t y = back <= b.value ? b.sizes[b.value - back] : 1;
        if (x != y && x != 1 && y != 1) return FAULT;
        sizes[count - back] = x == 1 ? y : x;
    }
    return EVALUATED;
}

static Outcome product(Binding run, int64_t *result) {
    *result = 1;
    for (int64_t i = 0; i < run.value; i++)
        if (multiply_overflows(*result, run.sizes[i], result)) return FAULT;
    return EVALUATED;
}

/* An operator whose first operand is a run. An integer `b` serves as a run of one. */
static Outcome on_run(Check *check, const Node *node, Binding a, Binding b, Binding *result) {
    int64_t single = b.value;
    if (node->right >= 0 && !check->plan->nodes[node->right].is_run)
        b = (Binding){1, &single, true};
    switch (node->action) {
    case NODE_JOIN: return join(check, a, b, result);
    case NODE_DROP: return drop(check, a, b, result);
    case NODE_SLICE: return slice(a, b, result);
    case NODE_REPLACE: return replace(check, a, b, result);
    case NODE_BROADCAST: return broadcast(check, a, b, result);
    case NODE_PROD: return product(a, &result->value);
    case NODE_LEN: result->value = a.value; break;
    case NODE_INDEX:
        if (!find_position(&single, a.value)) return FAULT;
        result->value = a.sizes[single];
        break;
    default:
        result->value = (a.value == b.value && same_sizes(a.sizes, b.sizes, a.value)) ==
                        (node->action == NODE_EQUAL);
    }
    return EVALUATED;
}

static Outcome attribute(const Node *node, const PfoValue *value, Binding *result) {
    bool is_present = value->kind != PFO_KIND_ABSENT, is_array = value->kind == PFO_KIND_ARRAY;
    switch (node->action) {
    case NODE_PRESENT: result->value = is_present; return EVALUATED;
    case NODE_SHAPE:
        *result = (Binding){value->ndim, value->shape, true};
        return is_array ? EVALUATED : UNBOUND;
    case NODE_STR: result->value = (intptr_t)value->data; break;
    default: result->value = value->scalar.integer; /* or the bits of a float */
    }
    return is_present && !is_array ? EVALUATED : UNBOUND;
}

/* An empty array has no layout to speak of. */
static COLD Outcome indexed(Check *check, const Node *node, Binding *result) {
    const PfoValue *value = check->values[node->value];
    bool is_stride = node->action == NODE_STRIDE;
    if (is_stride ? value->kind != PFO_KIND_ARRAY || !value->count : value->kind == PFO_KIND_ABSENT)
        return UNBOUND;
    Outcome outcome = evaluate(check, node->left, result);
    if (outcome != EVALUATED) return outcome;
    int64_t index = result->value;
    if (!find_position(&index, is_stride ? value->ndim : value->count)) return FAULT;
    const char *items = is_stride ? (const void *)value->strides : value->data;
    memcpy(&result->value, items + index * sizeof result->value, sizeof result->value);
    return EVALUATED;
}

static Outcome leaf(Check *check, const Node *node, Binding *result) {
    *result = (Binding){node->value, NO_DATA, true};
    if (node->action == NODE_AXIS || node->action == NODE_RUN) {
        *result = check->bindings[node->value];
    } else if (node->action == NODE_COUNT) {
        result->value = check->values[node->value]->count;
    } else if (node->action == NODE_ITEM_RUN) {
        const Parameter *list = &check->plan->parameters[node->value];
        if (check->values[node->value]->kind == PFO_KIND_ABSENT) return UNBOUND;
        const PfoValue *item = items_of(check->values[node->value])[check->item];
        result->value = item->ndim - (list->axis_count - 1);
        result->sizes = item->shape + list->run_position;
    } else if (node->action == NODE_SIZE) {
        result->value = check->size;
    } else if (node->action >= NODE_PRESENT) {
        return attribute(node, check->values[node->value], result);
    }
    return result->bound ? EVALUATED : UNBOUND;
}

static double as_float(const Node *node, int64_t bits) {
    double number = (double)bits;
    if (node->is_float) memcpy(&number, &bits, sizeof bits);
    return number;
}

/* Halves go to the even neighbour, as in Python. Each step is exact, and needs no libm. */
static Outcome to_integer(int action, double x, int64_t *result) {
    if (!(x >= -0x1p63 && x < 0x1p63)) return FAULT;
    int64_t whole = (int64_t)x;
    double rest = x - (double)whole, half = rest < 0 ? -rest : rest;
    int away = (rest > 0) - (rest < 0);
    bool moves = action == NODE_ROUND ? half > 0.5 || (half == 0.5 && whole % 2)
                                      : (action == NODE_CEIL) == (rest > 0);
    *result = whole + (moves ? away : 0);
    return EVALUATED;
}

static Outcome on_floats(int action, double x, double y, int64_t *result) {
    switch (action) {
    case NODE_ADD: x += y; break;
    case NODE_SUBTRACT: x -= y; break;
    case NODE_MULTIPLY: x *= y; break;
    case NODE_RATIO:
        if (y == 0) return FAULT;
        x /= y;
        break;
    case NODE_ROUND:
    case NODE_FLOOR:
    case NODE_CEIL: return to_integer(action, x, result);
    default:
        *result = action == NODE_UNEQUAL;
        return x != x || y != y ? EVALUATED : arithmetic(action, (x > y) - (x < y), 0, result);
    }
    memcpy(result, &x, sizeof x);
    return EVALUATED;
}

static COLD Outcome on_others(const Node *nodes, const Node *node, int64_t a, int64_t b,
                              int64_t *result) {
    if (node->value == ON_STRINGS)
        return arithmetic(node->action, strcmp((char *)(intptr_t)a, (char *)(intptr_t)b), 0,
                          result);
    return on_floats(node->action, as_float(&nodes[node->left], a),
                     node->right < 0 ? 0 : as_float(&nodes[node->right], b), result);
}

/* As in Python, only what decides the result is evaluated. */
static COLD Outcome choose(Check *check, const Node *node, Binding *result) {
    bool truth = result->value;
    if (node->action == NODE_IF) {
        const Node *pair = &check->plan->nodes[node->right];
        return evaluate(check, truth ? pair->left : pair->right, result);
    }
    if (node->action == NODE_NOT) result->value = !truth;
    return node->action == (truth ? NODE_AND : NODE_OR) ? evaluate(check, node->right, result)
                                                        : EVALUATED;
}

static Outcome branch(Check *check, const Node *node, Binding *result) {
    if (UNLIKELY(node->action >= NODE_ITEM)) return indexed(check, node, result);
    Binding a, b = {0};
    Outcome outcome = evaluate(check, node->left, &a);
    if (UNLIKELY(node->action >= NODE_IF) && outcome == EVALUATED)
        return *result = a, choose(check, node, result);
    if (outcome == EVALUATED && node->right >= 0) outcome = evaluate(check, node->right, &b);
    if (outcome != EVALUATED) return outcome;
    if (check->plan->nodes[node->left].is_run) return on_run(check, node, a, b, result);
    if (UNLIKELY(node->value))
        return on_others(check->plan->nodes, node, a.value, b.value, &result->value);
    return arithmetic(node->action, a.value, b.value, &result->value);
}

NOINLINE Outcome evaluate(Check *check, int number, Binding *result) {
    const Node *node = &check->plan->nodes[number];
    return node->left < 0 ? leaf(check, node, result) : branch(check, node, result);
}
