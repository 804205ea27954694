#include "checking.h"

enum { SITE_BITS = 14 };

/* A site may take another's place, which is then checked again. */
static _Atomic uint64_t passed[1 << SITE_BITS];

static PfoValue *given_output(Check *check, int output, UNUSED const PfoValue *sketch) {
    return check->values[output];
}

/* The slots lack the type[Q] parameters, whose dtypes are the kernel's. */
static int read_slots(Check *check, const Kernel *kernel, const PfoValue *const *slots) {
    const Plan *plan = check->plan;
    memcpy(check->variables, kernel->dtypes, plan->variable_count);
    for (int i = 0; i < plan->parameter_count + plan->output_count; i++) {
        const Parameter *parameter = &plan->parameters[i];
        PfoValue *value =
            parameter->kind == KIND_TYPE ? new_list(check, KIND_TYPE, 0, 0) : (PfoValue *)*slots++;
        if (!value) return -1;
        if (parameter->kind == KIND_TYPE) value->dtype = dtype_of(check, parameter);
        check->values[i] = value->kind == PFO_KIND_ABSENT ? &absent_value : value;
    }
    return 0;
}

static COLD bool passes(const Plan *plan, const Kernel *kernel, Invocation *invocation) {
    static const Host host = {.await_output = given_output};
    Check check;
    check_begin(&check, plan, &host);
    check.invocation.call.device = invocation->call.device;
    bool is_valid = check.values && read_slots(&check, kernel, invocation->call.slots) == 0 &&
                    choose_kernel(&check) == 0 && check_shapes(&check) == 0 &&
                    shape_outputs(&check) == 0 && complete_outputs(&check) == 0;
    if (!is_valid)
        invocation_fail(invocation, check.invocation.status, "%s", check.invocation.message);
    check_end(&check);
    return is_valid;
}

void check_site(uint64_t site, const Plan *plan, const Kernel *kernel, Invocation *invocation) {
    _Atomic uint64_t *place = &passed[hash_on(site, 0) >> (64 - SITE_BITS)];
    if (atomic_load_explicit(place, memory_order_relaxed) != site &&
        passes(plan, kernel, invocation))
        atomic_store_explicit(place, site, memory_order_relaxed);
}
