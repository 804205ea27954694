// The source of files/abi2_typed.o.
#include <pyffiops.hpp>

struct Limit {
    double value;
};
PFO_CLASS(Limit, "A threshold.");

PFO_OP(limit, "(value: float) -> (limit: Limit)");
static void limit(double value, pfo::New<Limit> made) { made.emplace(value); }
PFO_KERNELS(limit, cpu, limit);

PFO_OP(above, "(limit: Limit, x: float32[N]) -> (kept: Dynamic[float32[K]], any: bool)");
static void above(const Limit &limit, pfo::Array<const float> x, pfo::Dynamic<float> kept,
                  bool &any) {
    int64_t count = 0;
    for (int64_t i = 0; i < x.size(); ++i) count += x[i] > limit.value;
    any = count > 0;
    float *next = kept.allocate({count}).data();
    for (int64_t i = 0; i < x.size(); ++i)
        if (x[i] > limit.value) *next++ = x[i];
}
PFO_KERNELS(above, cpu, above);

PFO_OP(split, "(x: float32[*S]) -> (whole: int32[*S], rest: float32[*S])");
static float split(float x, int32_t &whole) { return x - float(whole = int32_t(x)); }
PFO_ELEMENTWISE(split, cpu, split);
