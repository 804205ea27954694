/* Elementwise ops in C, and some that report what the host gave them. */
#include <pyffiops.h>
#include <stdlib.h>
#include <string.h>

PFO_PLUGIN(scalars_c, "1");

PFO_OP(mix, "(a: T[*A], b: T[*B], t: float = 0.5) -> (y: T[*broadcast(A, B)])");
static float mix(float a, float b, double t) { return (float)(a + t * (b - a)); }
PFO_ELEMENTWISE_KERNEL(mix, "T=float32", mix, float, float, float, double);

PFO_OP(divide, "(a: int32[*A], b: int32[*B]) -> "
               "(quotient: int32[*broadcast(A, B)], rest: int32[*broadcast(A, B)])");
static int divide(const PfoCall *call, int64_t count, void *const *data) {
    for (int64_t i = 0; i < count; i++) {
        int32_t a = ((const int32_t *)data[0])[i], b = ((const int32_t *)data[1])[i];
        if (b == 0) return pfo_fail(call, PFO_VALUE_ERROR, "%d was divided by zero", a);
        ((int32_t *)data[2])[i] = a / b;
        ((int32_t *)data[3])[i] = a % b;
    }
    return PFO_OK;
}
PFO_ELEMENTWISE_LOOP(divide, "", divide, PFO_IN(int32_t), PFO_IN(int32_t), PFO_OUT(int32_t),
                     PFO_OUT(int32_t));

PFO_OP(address, "(x: int64[*S]) -> (at: int64[*S])", "Where the kernel finds x's first element.");
static int address(const PfoCall *call, int64_t count, void *const *data) {
    for (int64_t i = 0; i < count; i++) ((int64_t *)data[1])[i] = (int64_t)pfo_data(call, 0);
    return PFO_OK;
}
PFO_ELEMENTWISE_LOOP(address, "", address, PFO_IN(int64_t), PFO_OUT(int64_t));

PFO_TYPE(Factor, free);
PFO_OP(factor, "(value: float) -> (made: Factor)");
static int factor(const PfoCall *call) {
    double *value = (double *)malloc(sizeof *value);
    if (!value) return PFO_MEMORY_ERROR;
    *value = pfo_float(call, 0);
    return pfo_set_object(call, 1, value);
}
PFO_KERNEL(factor, cpu, "", factor);

PFO_OP(apply, "(by: Factor, x: float64[*S], how: str) -> (y: float64[*S])");
static int apply(const PfoCall *call, int64_t count, void *const *data) {
    double by = *(const double *)pfo_data(call, 0);
    if (strcmp(pfo_str(call, 2), "divide") == 0) by = 1 / by;
    for (int64_t i = 0; i < count; i++) ((double *)data[3])[i] = ((const double *)data[1])[i] * by;
    return PFO_OK;
}
PFO_ELEMENTWISE_LOOP(apply, "", apply, PFO_IN_CALL, PFO_IN(double), PFO_IN_CALL, PFO_OUT(double));

/* Does what a GPU would with each piece, and holds the host to what abi.h says of them. */
static int launch(const PfoCall *call, const PfoPiece *piece) {
    if (piece->ndim > PFO_PIECE_AXES || piece->groups - 1 >= INT32_MAX)
        return pfo_fail(call, PFO_RUNTIME_ERROR, "a piece is too large");
    for (uint32_t group = 0; group < piece->groups; group++) {
        float items[3][4];
        char *place = NULL;
        for (int slot = 0; slot < 3; slot++) {
            place = piece->data[slot] ? (char *)piece->data[slot] : (char *)piece->elements[slot];
            for (uint32_t axis = 0, rest = group; (int)axis < piece->ndim; axis++) {
                place += rest % piece->shape[axis] * piece->strides[axis][slot];
                rest /= piece->shape[axis];
            }
            uintptr_t straight =
                (uintptr_t)piece->data[slot] + group * piece->width * sizeof(float);
            if (piece->dense >> slot & 1 &&
                (straight != (uintptr_t)place || (uintptr_t)piece->data[slot] % 16))
                return pfo_fail(call, PFO_RUNTIME_ERROR, "an array is not dense");
            if (piece->width == 1 && piece->data[slot] &&
                llabs(place - (char *)piece->data[slot]) > INT32_MAX)
                return pfo_fail(call, PFO_RUNTIME_ERROR, "an array spans too much");
            int step = piece->strides[0][slot] ? sizeof(float) : 0;
            if (step && (uintptr_t)place % (piece->width * sizeof(float)))
                return pfo_fail(call, PFO_RUNTIME_ERROR, "a group is misaligned");
            for (int i = 0; i < piece->width; i++) memcpy(&items[slot][i], place + i * step, 4);
        }
        for (int i = 0; i < piece->width; i++) ((float *)place)[i] = items[0][i] - items[1][i];
    }
    return PFO_OK;
}

PFO_OP(subtract, "(a: float32[*A], b: float32[*B]) -> (y: float32[*broadcast(A, B)])");
static int subtract(const PfoCall *call) {
    static const uint8_t operands[] = {PFO_IN(float), PFO_IN(float), PFO_OUT(float), 0};
    return call->host->for_each_piece(call, operands, 4, launch);
}
PFO_CODE_(pieces, 2, PFO_RECORD_KERNEL, "subtract\0cpu\0\0elementwise", pfo_run_cpu_, subtract);
