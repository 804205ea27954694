/* Broadcasts the slots of an elementwise call, and orders and joins their axes. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "elementwise.h"

static COLD int mismatch(const PfoCall *call, int slot) {
    return invocation_fail((Invocation *)call, PFO_RUNTIME_ERROR,
                           "the types of its elementwise kernel do not fit its signature, from "
                           "slot %d on.",
                           slot);
}

static int read_float(const PfoCall *call, double real, int size, char *element) {
    float narrow = (float)real;
    if (size == sizeof real) {
        memcpy(element, &real, sizeof real);
    } else if (UNLIKELY(isinf(narrow) && !isinf(real))) {
        return invocation_fail((Invocation *)call, PFO_VALUE_ERROR,
                               "%g is out of range for float32.", real);
    } else {
        memcpy(element, &narrow, sizeof narrow);
    }
    return PFO_OK;
}

static int read_operand(Iteration *iteration, const PfoCall *call, int slot) {
    const PfoValue *value = call->slots[slot];
    int size = size_of_operand(iteration, slot);
    char *element = memset(iteration->elements[slot], 0, sizeof iteration->elements[slot]);
    iteration->data[slot] = value->kind == PFO_KIND_ARRAY ? value->data : NULL;
    switch (value->kind) {
    case PFO_KIND_ARRAY:
        if (size != dtype_sizes[value->dtype]) break;
        return PFO_OK;
    case PFO_KIND_ABSENT: return PFO_OK;
    case PFO_KIND_FLOAT:
        if (size != sizeof(double) && size != sizeof(float)) break;
        return read_float(call, value->scalar.real, size, element);
    case PFO_KIND_INT:
        if (size != sizeof(int64_t)) break;
        memcpy(element, &value->scalar.integer, sizeof(int64_t));
        return PFO_OK;
    case PFO_KIND_BOOL:
        if (size != sizeof(bool)) break;
        *element = value->scalar.integer != 0;
        return PFO_OK;
    case PFO_KIND_OBJECT:
    case PFO_KIND_STR:
    case PFO_KIND_BYTES:
        if (size != 0) break;
        return PFO_OK;
    case KIND_ELEMENT:
        if (size != dtype_sizes[value->dtype]) break;
        memcpy(element, value->data ? value->data : &value->scalar, size);
        return PFO_OK;
    }
    return mismatch(call, slot);
}

/* Sets one axis from the arrays' axes that lie `back` from their last. */
static bool broadcast_axis(Iteration *iteration, const PfoCall *call, int axis, int back,
                           int64_t length) {
    iteration->shape[axis] = length;
    for (int slot = 0; slot < iteration->operand_count; slot++) {
        const PfoValue *value = call->slots[slot];
        int own = iteration->data[slot] ? value->ndim - 1 - back : -1;
        bool is_repeated = own < 0 || value->shape[own] == 1;
        if (!is_repeated && value->shape[own] != length) return false;
        iteration->strides[axis][slot] =
            is_repeated ? 0 : value->strides[own] * size_of_operand(iteration, slot);
    }
    return true;
}

/* Lists the axes of a written array that are longer than 1, from the last, by rising stride. */
static int order_axes(const PfoValue *written, int *order) {
    int count = 0;
    for (int axis = written->ndim - 1; axis >= 0; axis--) {
        if (written->shape[axis] == 1) continue;
        int place = count++;
        for (; place && llabs(written->strides[order[place - 1]]) > llabs(written->strides[axis]);
             place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    return count;
}

static bool continues_previous(const Iteration *iteration, int axis) {
    for (int slot = 0; slot < iteration->operand_count; slot++)
        if (iteration->strides[axis][slot] !=
            iteration->strides[axis - 1][slot] * iteration->shape[axis - 1])
            return false;
    return true;
}

static int lay_out(Iteration *iteration, const PfoCall *call, const PfoValue *written) {
    int order[PFO_MAX_AXES], count = order_axes(written, order), ndim = 0;
    for (int i = 0; i < count; i++) {
        if (!broadcast_axis(iteration, call, ndim, written->ndim - 1 - order[i],
                            written->shape[order[i]]))
            return invocation_fail((Invocation *)call, PFO_VALUE_ERROR,
                                   "its arrays cannot be broadcast together.");
        if (ndim && continues_previous(iteration, ndim))
            iteration->shape[ndim - 1] *= iteration->shape[ndim];
        else
            ndim++;
    }
    iteration->ndim = ndim ? ndim : 1;
    if (ndim == 0) broadcast_axis(iteration, call, 0, PFO_MAX_AXES, 1);
    return PFO_OK;
}

int iteration_begin(Iteration *iteration, const PfoCall *call, const uint8_t *operands) {
    const PfoValue *written = NULL;
    iteration->operands = operands;
    iteration->operand_count = call->slot_count;
    for (int slot = 0; slot < call->slot_count; slot++) {
        if (UNLIKELY(!operands[slot] || slot == PFO_MAX_OPERANDS)) return mismatch(call, slot);
        int status = read_operand(iteration, call, slot);
        if (status != PFO_OK) return status;
        if (!(operands[slot] & PFO_OPERAND_WRITTEN) || !iteration->data[slot]) continue;
        if (!written) written = call->slots[slot];
        if (UNLIKELY(call->slots[slot]->count != written->count)) return mismatch(call, slot);
    }
    if (UNLIKELY(operands[call->slot_count])) return mismatch(call, call->slot_count);
    iteration->count = written ? written->count : 0;
    return iteration->count ? lay_out(iteration, call, written) : PFO_OK;
}
