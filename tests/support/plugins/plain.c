/* The C interface: every accessor, shape functions and statuses. */
#include <pyffiops.h>
#include <string.h>

PFO_OP(axpy, "(x: T[*S], y: T[*S], alpha: float = 1.0) -> (result: T[*S])",
       "Return alpha * x + y.");
static int axpy_f32(const PfoCall *call) {
    const float *x = (const float *)pfo_data(call, 0), *y = (const float *)pfo_data(call, 1);
    double alpha = pfo_float(call, 2);
    float *result = (float *)pfo_data(call, 3);
    if (alpha != alpha) return pfo_fail(call, PFO_VALUE_ERROR, "alpha is %g", alpha);
    for (int64_t i = 0; i < pfo_size(call, 0); i++) result[i] = (float)(alpha * x[i] + y[i]);
    return PFO_OK;
}
PFO_KERNEL(axpy, cpu, "T=float32", axpy_f32);

PFO_OP(facts, "(x: Strided[T[M, 4*G]], dtype: type[Q], maybe: T[K] | None, xs: list[T[...]], "
              "flag: bool, s: str, i: list[int], f: list[float], t: list[str]) -> (y: Q[14])");
static int facts(const PfoCall *call) {
    int64_t found[] = {pfo_ndim(call, 0),
                       pfo_dim(call, 0, -1),
                       pfo_stride(call, 0, 0),
                       pfo_dtype(call, 0),
                       pfo_axis(call, "G"),
                       pfo_axis(call, "K"),
                       pfo_data(call, 1) == NULL,
                       pfo_list_size(call, 2),
                       pfo_list_item(call, 2, 1)->count,
                       pfo_bool(call, 3),
                       (int64_t)strlen(pfo_str(call, 4)),
                       pfo_list_ints(call, 5)[1],
                       (int64_t)pfo_list_floats(call, 6)[0],
                       (int64_t)strlen(pfo_list_str(call, 7, 1))};
    memcpy(pfo_data(call, 8), found, sizeof found);
    return PFO_OK;
}
PFO_KERNEL(facts, cpu, "Q=int64, T=float32", facts);

/* An empty word leaves the axis unset, and "-" makes it negative. */
PFO_OP(spell, "(word: str, rows: int = 1) -> (letters: uint8[rows, _])");
static int spell_shape(const PfoCall *call) {
    const char *word = pfo_str(call, 0);
    if (*word == '!') return pfo_set_dim(call, 2, 0, 5);
    return *word ? pfo_set_dim(call, 2, -1, *word == '-' ? -1 : (int64_t)strlen(word)) : PFO_OK;
}
static int spell(const PfoCall *call) {
    size_t size = (size_t)pfo_dim(call, 2, 1);
    for (int64_t row = 0; row < pfo_int(call, 1); row++)
        memcpy((char *)pfo_data(call, 2) + (size_t)row * size, pfo_str(call, 0), size);
    return PFO_OK;
}
PFO_SHAPE(spell, spell_shape);
PFO_KERNEL(spell, cpu, "", spell);

PFO_OP(returns, "(status: int)");
static int returns(const PfoCall *call) { return (int)pfo_int(call, 0); }
PFO_KERNEL(returns, cpu, "", returns);

PFO_OP(count, "(x: uint8[N]) -> (size: int64[()])");
static int count(const PfoCall *call) {
    *(int64_t *)pfo_data(call, 1) = pfo_size(call, 0);
    return PFO_OK;
}
PFO_KERNEL(count, cpu, "", count);

PFO_OP(fails_in_loop, "(count: int, at: int)");
static int body(const PfoCall *call, int64_t begin, int64_t end, void *context) {
    int64_t at = *(int64_t *)context;
    return begin <= at && at < end ? pfo_fail(call, PFO_VALUE_ERROR, "at %d", (int)at) : PFO_OK;
}
static int fails_in_loop(const PfoCall *call) {
    int64_t at = pfo_int(call, 1);
    return pfo_parallel_for(call, pfo_int(call, 0), 1, body, &at);
}
PFO_KERNEL(fails_in_loop, cpu, "", fails_in_loop);

PFO_OP(gpu_only, "(x: float32[N])");
PFO_KERNEL(gpu_only, cuda, "", returns);
