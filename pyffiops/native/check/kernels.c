/* Picks the kernel for a call's device and dtypes. */
#include "check.h"

static bool bind_dtype(Check *check, const Parameter *parameter, uint32_t dtype) {
    if (parameter->variable < 0) return dtype == (uint32_t)parameter->dtype;
    uint8_t *bound = &check->variables[parameter->variable];
    if (UNLIKELY(parameter->counterparts))
        return dtype && dtype == (uint32_t)parameter->counterparts[*bound];
    if (!*bound) *bound = (uint8_t)dtype;
    return dtype == *bound && dtype != PFO_NO_DTYPE;
}

static COLD int refuse_dtype(Check *check, int parameter, int64_t item, uint32_t dtype) {
    return refuse_as(check, NO_KERNEL, "%s is %s, which does not fit its signature.",
                     label_at(check, parameter, item, 0), dtype_names[dtype]);
}

/* Dtypes that follow others are `late`, and bound in a second pass. */
static inline int bind_dtypes(Check *check, bool late) {
    const Plan *plan = check->plan;
    for (int i = 0; i < plan->parameter_count; i++) {
        const Parameter *parameter = &plan->parameters[i];
        PfoValue *value = check->values[i];
        if (UNLIKELY(plan->has_late_dtypes)) {
            bool follows = value->kind == KIND_TYPE && !value->dtype;
            if ((follows || parameter->counterparts) != late) continue;
            if (follows) value->dtype = check->variables[parameter->default_variable];
        }
        if (value->kind == PFO_KIND_ARRAY || value->kind == KIND_TYPE) {
            if (!bind_dtype(check, parameter, value->dtype))
                return refuse_dtype(check, i, -1, value->dtype);
        } else if (value->kind == PFO_KIND_ARRAY_LIST) {
            for (int64_t item = 0; item < value->count; item++)
                if (!bind_dtype(check, parameter, items_of(value)[item]->dtype))
                    return refuse_dtype(check, i, item, items_of(value)[item]->dtype);
        }
    }
    return 0;
}

/* A variable that only absent arrays and empty lists have takes the kernel's dtype. */
static bool adopt(Check *check, const Kernel *kernel) {
    int count = check->plan->variable_count;
    for (int i = 0; i < count; i++)
        if (check->variables[i] != kernel->dtypes[i] && check->variables[i]) return false;
    for (int i = 0; i < count; i++) check->variables[i] = kernel->dtypes[i];
    check->kernel = kernel;
    return true;
}

static int device_of(const Kernel *kernel) {
    return LIKELY(kernel->device) ? kernel->device : device_type_named(kernel->device_name);
}

/* Blames the first argument whose dtype rules out the last of the device's kernels. */
static COLD int refuse_kernels(Check *check) {
    const Plan *plan = check->plan;
    int culprit = -1;
    for (const Kernel *each = plan->kernels; each < plan->kernels + plan->kernel_count; each++)
        for (int i = 0;
             device_of(each) == check->invocation.call.device && i < plan->parameter_count; i++) {
            int variable = plan->parameters[i].variable;
            if (variable < 0 || check->values[i]->kind == PFO_KIND_ABSENT ||
                !check->variables[variable] || check->variables[variable] == each->dtypes[variable])
                continue;
            if (i > culprit) culprit = i;
            break;
        }
    if (culprit < 0) return refuse_as(check, NO_KERNEL, "it has no kernel for this device.");
    const Parameter *parameter = &plan->parameters[culprit];
    return refuse_as(check, NO_KERNEL, "%s is %s, for which it has no kernel.", parameter->name,
                     dtype_names[dtype_of(check, parameter)]);
}

int choose_kernel(Check *check) {
    const Plan *plan = check->plan;
    if (bind_dtypes(check, false) < 0 || (plan->has_late_dtypes && bind_dtypes(check, true) < 0))
        return -1;
    const Kernel *end = plan->kernels + plan->kernel_count;
    for (const Kernel *kernel = plan->kernels; kernel < end; kernel++)
        if (device_of(kernel) == check->invocation.call.device && adopt(check, kernel)) return 0;
    return refuse_kernels(check);
}
