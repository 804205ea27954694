// One op of each kind, which can be held in the middle of its work.
#include <pyffiops.hpp>

#include "gate.h"

#ifdef HOLD_WHILE_LOADING
static const double factor = (gate(true), 2);
#else
static const double factor = 2;
#endif

PFO_OP(plain, "(x: float64[N], hold: bool) -> (y: float64[N])");
static void plain(pfo::Array<const double> x, bool hold, pfo::Array<double> y) {
    gate(hold);
    for (int64_t i = 0; i < x.size(); ++i) y[i] = factor * x[i];
}
PFO_KERNELS(plain, cpu, plain);

PFO_OP(parallel, "(x: float64[N], hold: bool) -> (y: float64[N])");
static void parallel(pfo::Context context, pfo::Array<const double> x, bool hold,
                     pfo::Array<double> y) {
    context.parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
        gate(hold);
        for (int64_t i = begin; i < end; ++i) y[i] = factor * x[i];
    });
}
PFO_KERNELS(parallel, cpu, parallel);

PFO_OP(elementwise, "(x: float64[*S], hold: bool) -> (y: float64[*S])");
static double elementwise(double x, bool hold) { return gate(hold), factor * x; }
PFO_ELEMENTWISE(elementwise, cpu, elementwise);

PFO_OP(dynamic, "(x: float64[N], hold: bool) -> (y: Dynamic[float64[K]])");
static void dynamic(pfo::Array<const double> x, bool hold, pfo::Dynamic<double> made) {
    gate(hold);
    auto y = made.allocate({x.size()});
    for (int64_t i = 0; i < x.size(); ++i) y[i] = factor * x[i];
}
PFO_KERNELS(dynamic, cpu, dynamic);

struct Counter {
    int64_t count = 0;
    bool hold = false;
    ~Counter() { gate(hold), can_open("destroyed", "w"); }
};
PFO_CLASS(Counter, "A number.");

PFO_OP(counter, "(hold_when_destroyed: bool = False) -> (made: Counter)");
static void counter(bool hold, pfo::New<Counter> made) { made.emplace().hold = hold; }
PFO_KERNELS(counter, cpu, counter);

PFO_OP(get, "(self: Counter, hold: bool = False) -> (count: int)");
static void get(const Counter &self, bool hold, int64_t &count) { gate(hold), count = self.count; }
PFO_KERNELS(get, cpu, get);

PFO_OP(step, "(self: Mut[Counter], hold: bool = False, other: Counter | None = None)");
static void step(Counter &self, bool hold, const Counter *) {
    self.count += 100, gate(hold), self.count -= 99;
}
PFO_KERNELS(step, cpu, step);

PFO_OP(call_back, "(self: Counter, function: int)");
static void call_back(const Counter &, int64_t function) {
    reinterpret_cast<void (*)()>(function)();
}
PFO_KERNELS(call_back, cpu, call_back);
