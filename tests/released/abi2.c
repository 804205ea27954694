/* The source of files/libabi2.so, .dll and .dylib. It uses what ABI 2 added. */
#include <pyffiops.h>

PFO_PLUGIN(abi2, "2.0");

static double totals[4];
static int made, destroyed;

static void destroy(double *total) { (void)total, destroyed++; }
PFO_TYPE(Sum, destroy, "A running sum.");

PFO_OP(start, "(first: float = 0) -> (sum: Sum)");
static int start(const PfoCall *call) {
    double *total = &totals[made++ % 4];
    *total = pfo_float(call, 0);
    return pfo_set_object(call, 1, total);
}
PFO_KERNEL(start, cpu, "", start);

PFO_OP(add, "(sum: Mut[Sum], x: float) -> (total: float, alive: int)");
static int add(const PfoCall *call) {
    pfo_set_float(call, 2, *(double *)pfo_data(call, 0) += pfo_float(call, 1));
    pfo_set_int(call, 3, made - destroyed);
    return PFO_OK;
}
PFO_KERNEL(add, cpu, "", add);

PFO_OP(positive, "(x: int32[N]) -> (kept: Dynamic[int32[K]])");
static int positive(const PfoCall *call) {
    const int32_t *x = (const int32_t *)pfo_data(call, 0);
    int64_t count = 0;
    for (int64_t i = 0; i < pfo_size(call, 0); i++) count += x[i] > 0;
    int32_t *kept = (int32_t *)pfo_allocate(call, 1, 1, &count);
    if (!kept) return PFO_MEMORY_ERROR;
    for (int64_t i = 0; i < pfo_size(call, 0); i++)
        if (x[i] > 0) *kept++ = x[i];
    return PFO_OK;
}
PFO_KERNEL(positive, cpu, "", positive);

PFO_OP(axpy, "(x: float32[*A], y: float32[*B], a: float = 2) -> (z: float32[*broadcast(A, B)])");
static float axpy(float x, float y, double a) { return (float)a * x + y; }
PFO_ELEMENTWISE_KERNEL(axpy, "", axpy, float, float, float, double);
