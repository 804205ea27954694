/* The same in C. */
#include <pyffiops.h>

PFO_OP(c_element, "(x: Strided[float32[*S]], i: int, j: int) -> (value: float)");
static int c_element(const PfoCall *call) {
    pfo_set_float(call, 3, PFO_AT(float, call, 0, pfo_int(call, 1), pfo_int(call, 2))); // element
    return PFO_OK;
}
PFO_KERNEL(c_element, cpu, "", c_element);

PFO_OP(c_size, "(x: float32[*S], axis: int, slot: int = 0) -> (size: int, stride: int)");
static int c_size(const PfoCall *call) {
    int axis = (int)pfo_int(call, 1), slot = (int)pfo_int(call, 2);
    pfo_set_int(call, 3, pfo_dim(call, slot, axis)); // size
    pfo_set_int(call, 4, pfo_stride(call, slot, axis));
    return PFO_OK;
}
PFO_KERNEL(c_size, cpu, "", c_size);

PFO_OP(c_confused, "(alpha: int) -> (value: float)");
static int c_confused(const PfoCall *call) {
    pfo_set_float(call, 1, pfo_float(call, 0));
    return PFO_OK;
}
PFO_KERNEL(c_confused, cpu, "", c_confused);
