/* An elementwise call on scalars alone, whose types have settled every check but their ranges. */
#include <math.h>

#include "../runtime/elementwise.h"
#include "steps.h"

typedef struct Slot {
    PfoValue value; /* first, so that the call's slots lead back here */
    int size;       /* of what `value.data` points to */
    _Alignas(16) Element element;
} Slot;

/* In place of the loop that broadcasts. What it does not expect, it leaves to that. */
static int run_once(const PfoCall *call, const uint8_t *operands, PfoDenseLoop loop,
                    PfoDenseLoop repeating) {
    void *data[PFO_MAX_OPERANDS];
    float narrow[PFO_MAX_OPERANDS];
    for (int slot = 0; slot < call->slot_count; slot++) {
        const PfoValue *value = call->slots[slot];
        int size = operands[slot] & ~(PFO_OPERAND_READ | PFO_OPERAND_WRITTEN);
        data[slot] = value->data;
        if (LIKELY(size == ((const Slot *)value)->size)) continue;
        if (value->kind != PFO_KIND_FLOAT || size != sizeof(float) ||
            isinf(narrow[slot] = (float)value->scalar.real))
            return for_each_run(call, operands, loop, repeating);
        data[slot] = &narrow[slot];
    }
    return operands[call->slot_count] ? for_each_run(call, operands, loop, repeating)
                                      : loop(call, 1, data);
}

/* Returns false for what needs the whole check. */
static bool fill(Slot *own, const NumbaValue *value) {
    static const int64_t no_axes[1];
    PfoValue *slot = &own->value;
    *slot = (PfoValue){sizeof *slot, (uint32_t)value->kind,          value->data, 1, no_axes,
                       no_axes,      .dtype = (uint32_t)value->dtype};
    own->size = sizeof slot->scalar;
    switch (value->kind) {
    case NUMBA_ELEMENT:
        slot->kind = PFO_KIND_ARRAY;
        own->size = dtype_sizes[value->dtype];
        if (value->flags & FRESH || value->source == value->dtype) return true;
        return convert_number(value, slot->data = &own->element);
    case PFO_KIND_INT:
    case PFO_KIND_FLOAT:
        memcpy(&slot->scalar, value->data, sizeof slot->scalar);
        return value->kind == PFO_KIND_FLOAT || value->source != PFO_UINT64 ||
               slot->scalar.integer >= 0;
    case PFO_KIND_BOOL:
        slot->scalar.integer = *(const uint8_t *)value->data;
        own->size = sizeof(bool);
        return true;
    default: return false;
    }
}

int pfo_numba_call_on_numbers(const Plan *plan, int kernel, NumbaValue *values) {
    Slot own[PFO_MAX_OPERANDS];
    const PfoValue *slots[PFO_MAX_OPERANDS];
    const NumbaValue *value = values;
    for (int slot = 0; slot < plan->slot_count; slot++, value++) {
        while (value->kind == KIND_TYPE) value++;
        slots[slot] = &own[slot].value;
        if (!fill(&own[slot], value)) return pfo_numba_call(plan, NULL, values);
    }
    Invocation invocation;
    invocation_begin(&invocation);
    PfoHost host = *invocation.call.host;
    host.for_each_run = run_once;
    invocation.call.host = &host;
    invocation.call.slots = slots;
    invocation.call.slot_count = plan->slot_count;
    bool has_failed = invocation_run(&invocation, plan->kernels[kernel].function) != PFO_OK;
    invocation_end(&invocation);
    if (UNLIKELY(has_failed)) keep_message(plan, &invocation);
    return has_failed;
}
