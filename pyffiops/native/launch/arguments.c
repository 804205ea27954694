/* Turns a call's slots into the bytes of a kernel's parameters. GPUs are little-endian. */
#include "launch.h"

/* Why a variant cannot take an argument. Another may, so nothing is recorded yet. */
typedef enum Misfit { FITS, OUT_OF_RANGE, NO_MULTIPLE, TOO_LARGE, NOT_DENSE, OTHER_RANK } Misfit;

COLD int refuse_expression(Launcher *launcher, Outcome outcome, const char *what) {
    return invocation_fail(launcher->invocation, PFO_VALUE_ERROR, "the launch of %s: %s %s.",
                           launcher->launch->name, what,
                           outcome == UNBOUND
                               ? "needs an argument that is None"
                               : "overflows 64 bits, divides by zero or names a missing axis");
}

/* Rounds to the nearest float of 16 bits, with ties to even. */
static uint16_t narrow(double number, int mantissa, int bias) {
    uint64_t bits, one = 1, infinity = (uint64_t)(2 * bias + 1) << mantissa;
    memcpy(&bits, &number, sizeof bits);
    uint64_t sign = bits >> 63 << 15, digits = (bits & ((one << 52) - 1)) | one << 52;
    int exponent = (int)(bits >> 52 & 0x7ff) - 1023 + bias;
    int dropped = 52 - mantissa + (exponent < 1 ? 1 - exponent : 0);
    if (number != number) return (uint16_t)(sign | infinity | one << (mantissa - 1));
    if (dropped > 54) return (uint16_t)sign;
    uint64_t code = (digits + (one << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
    if (exponent > 1) code += (uint64_t)(exponent - 1) << mantissa;
    return (uint16_t)(sign | (code < infinity ? code : infinity));
}

typedef union Number {
    int64_t integer;
    uint16_t bits;
    float floats[2];
    double doubles[2];
} Number;

static void write_float(Number *to, int dtype, double real, double imaginary) {
    if (dtype == PFO_FLOAT32 || dtype == PFO_COMPLEX64)
        to->floats[0] = (float)real, to->floats[1] = (float)imaginary;
    else if (dtype == PFO_FLOAT16 || dtype == PFO_BFLOAT16)
        to->bits = dtype == PFO_FLOAT16 ? narrow(real, 10, 15) : narrow(real, 7, 127);
    else
        to->doubles[0] = real, to->doubles[1] = imaginary;
}

static bool holds(int dtype, int64_t value) {
    int bits = dtype == PFO_BOOL ? 1 : 8 * dtype_sizes[dtype];
    if (dtype < PFO_INT8 || dtype > PFO_INT64)
        return value >= 0 && (bits == 64 || !(value >> bits));
    return bits == 64 || (value < 0 ? ~value : value) >> (bits - 1) == 0;
}

static Misfit write_number(const LaunchArgument *argument, int64_t value, Number *to) {
    if (argument->type <= PFO_UINT64) {
        to->integer = value;
        if (!holds(argument->type, value)) return OUT_OF_RANGE;
        return value & (argument->multiple - 1) ? NO_MULTIPLE : FITS;
    }
    double real = (double)value;
    if (argument->is_float) memcpy(&real, &value, sizeof real);
    write_float(to, argument->type, real, 0);
    return FITS;
}

/* Returns an axis whose stride the kernel is not told, and which does not step over exactly the
 * next axis, as it would in a row-major array. */
static int sparse_axis(const LaunchArgument *argument, const PfoValue *array) {
    int64_t dense = 1;
    for (int axis = array->ndim - 1; axis >= 0 && array->count; axis--) {
        int from_end = array->ndim - 1 - axis;
        if ((argument->free_strides >> axis | argument->free_strides_from_end >> from_end) & 1)
            dense = array->strides[axis];
        else if (array->shape[axis] > 1 && array->strides[axis] != dense)
            return axis;
        dense *= array->shape[axis];
    }
    return -1;
}

static bool is_small(const PfoValue *array) {
    int64_t span = 0;
    for (int axis = 0; axis < array->ndim && array->count; axis++)
        span += (array->shape[axis] - 1) * llabs(array->strides[axis]);
    return span < INT32_MAX && array->count <= INT32_MAX;
}

static Misfit write_pointer(const LaunchArgument *argument, const PfoValue *array, bool is_narrow,
                            void **to) {
    *to = array->data;
    if ((uintptr_t)array->data & (argument->multiple - 1)) return NO_MULTIPLE;
    if (is_narrow && !is_small(array)) return TOO_LARGE;
    return argument->free_strides == UINT32_MAX || sparse_axis(argument, array) < 0 ? FITS
                                                                                    : NOT_DENSE;
}

/* As <pyffiops/view.hpp> lays it out. That of an absent array is all zeros. */
static Misfit write_view(const LaunchArgument *argument, const PfoValue *array, PfoBadIndex *record,
                         int64_t *to) {
    size_t bytes = argument->rank * sizeof *to;
    memset(to, 0, argument->bytes);
    const void *origin[] = {array, record}; /* which only a debug build's view has room for */
    if (record && (size_t)argument->bytes >= sizeof *to + 2 * bytes + sizeof origin)
        memcpy(to + 1 + 2 * argument->rank, origin, sizeof origin);
    if (array->kind == PFO_KIND_ABSENT) return FITS;
    if (array->ndim != argument->rank) return OTHER_RANK;
    memcpy(to, &array->data, sizeof array->data);
    memcpy(to + 1, array->shape, bytes);
    memcpy(to + 1 + argument->rank, array->strides, bytes);
    return (uintptr_t)array->data & (argument->multiple - 1) ? NO_MULTIPLE : FITS;
}

static int write_argument(Launcher *launcher, const Variant *variant,
                          const LaunchArgument *argument, void *to, Misfit *misfit) {
    const PfoValue *value = argument->slot < 0 ? NULL : launcher->check.values[argument->slot];
    if (argument->type == PASS_POINTER) {
        *misfit = write_pointer(argument, value, variant->is_narrow, to);
    } else if (argument->type == PASS_VIEW) {
        *misfit = write_view(argument, value, launcher->record, to);
    } else if (argument->type == PASS_WORKSPACE) {
        *(void **)to = NULL;
    } else if (value) {
        const double *parts = value->data;
        if (!parts) return refuse_expression(launcher, UNBOUND, argument->text);
        write_float(to, argument->type, parts[0], parts[1]);
    } else {
        int64_t number;
        int status = evaluate_integer(launcher, argument->node, argument->text, &number);
        if (status != PFO_OK) return status;
        *misfit = write_number(argument, number, to);
    }
    return PFO_OK;
}

static COLD int refuse_argument(Launcher *launcher, const LaunchArgument *argument, Misfit misfit,
                                const Number *written) {
    const PfoValue *array = argument->slot < 0 ? NULL : launcher->check.values[argument->slot];
    bool is_triton = launcher->launch->variants->codes->threads > 0;
    char reason[300];
    if (!array && misfit == NO_MULTIPLE)
        snprintf(reason, sizeof reason,
                 "is %lld, but as the stride of a tensor descriptor it must be a multiple of %lld",
                 (long long)written->integer, argument->multiple);
    else if (!array)
        snprintf(reason, sizeof reason, "is %lld, which does not fit the kernel's %s parameter%s",
                 (long long)written->integer, dtype_names[argument->type],
                 is_triton ? ". Annotate it as tl.int64 in the kernel" : "");
    else if (misfit == NO_MULTIPLE)
        snprintf(reason, sizeof reason,
                 "must be aligned to %lld bytes for the way that the kernel takes it. Give a copy",
                 argument->multiple);
    else if (misfit == TOO_LARGE)
        snprintf(reason, sizeof reason,
                 "spans 2**31 elements or more, and the kernel does not compile, or may give other "
                 "values, if its sizes have 64 bits. Annotate each as tl.int32 or tl.int64");
    else if (misfit == NOT_DENSE)
        snprintf(reason, sizeof reason,
                 "is not dense along axis %d, whose stride the kernel is not given. Give a "
                 "contiguous array",
                 sparse_axis(argument, array));
    else
        snprintf(reason, sizeof reason, "has %d axes, but the kernel's pfo::View has %d",
                 (int)array->ndim, argument->rank);
    return invocation_fail(launcher->invocation, PFO_VALUE_ERROR, "the launch of %s: %s %s.",
                           launcher->launch->name, argument->text, reason);
}

static void **take_parameters(Check *check, const Variant *variant) {
    void **parameters = check_take(check, (variant->argument_count + 1) * sizeof *parameters);
    for (int i = 0; parameters && i < variant->argument_count; i++) {
        size_t bytes = variant->arguments[i].bytes;
        if (!(parameters[i] = check_take(check, bytes < sizeof(Number) ? sizeof(Number) : bytes)))
            return NULL;
    }
    return parameters;
}

int choose_variant(Launcher *launcher, Variant **chosen, void ***parameters) {
    const Launch *launch = launcher->launch;
    const LaunchArgument *refused = NULL;
    const void *written = NULL;
    Misfit misfit = FITS;
    int condition = -1, status = PFO_OK;
    int64_t applies = true;
    for (int i = 0; i < launch->variant_count; i++) {
        Variant *variant = *chosen = &launch->variants[i];
        if (variant->condition != condition) { /* neighbours share theirs */
            condition = variant->condition, applies = true;
            if (condition >= 0)
                status = evaluate_integer(launcher, condition, "a constant of it", &applies);
            if (status != PFO_OK) return status;
        }
        if (!applies) continue;
        if (!(*parameters = take_parameters(&launcher->check, variant)))
            return out_of_memory(launcher);
        misfit = FITS;
        for (int k = 0; k < variant->argument_count && misfit == FITS; k++) {
            refused = &variant->arguments[k], written = (*parameters)[k];
            status = write_argument(launcher, variant, refused, (*parameters)[k], &misfit);
            if (status != PFO_OK) return status;
        }
        if (misfit == FITS) return PFO_OK;
    }
    if (refused) return refuse_argument(launcher, refused, misfit, written);
    return invocation_fail(launcher->invocation, PFO_VALUE_ERROR,
                           "the launch of %s: it was not compiled for these arguments.",
                           launch->name);
}
