// Typical bugs, one in each op. The line that is wrong ends with its op's name.
#include <cstring>
#include <pyffiops.hpp>
#include <vector>

using In = pfo::Array<const float>;
using Out = pfo::Array<float>;

#define OP(name, signature)                                                                        \
    PFO_OP(name, signature);                                                                       \
    PFO_KERNELS(name, cpu, name)
#define UNARY(name) OP(name, "(x: float32[N]) -> (y: float32[N])")

static void off_by_one(In x, Out y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i + 1] - x[i]; // off_by_one
}
UNARY(off_by_one);

static void swapped_index(pfo::View<const float, 2> x, pfo::View<float, 2> y) {
    for (int64_t i = 0; i < x.dim(0); ++i)
        for (int64_t j = 0; j < x.dim(1); ++j) y(i, j) = x(i, j); // swapped_index
}
OP(swapped_index, "(x: float32[M, N]) -> (y: float32[N, M])");

static void wrong_axis(In x, Out y) {
    for (int64_t i = 0; i < x.dim(1); ++i) y[i] = x[i]; // wrong_axis
}
UNARY(wrong_axis);

static void small_scratch(pfo::Context context, In x, Out y) {
    float *work = static_cast<float *>(context.scratch(x.size()));
    for (int64_t i = 0; i < x.size(); ++i) work[i] = x[i]; // small_scratch
    for (int64_t i = 0; i < x.size(); ++i) y[i] = work[i];
}
UNARY(small_scratch);

static void unzeroed_scratch(pfo::Context context, In x, Out y) {
    float *total = context.scratch<float>(1);
    for (int64_t i = 0; i < x.size(); ++i) y[i] = *total += x[i];
}
UNARY(unzeroed_scratch);

static void use_after_free(In x, Out y) {
    std::vector<float> sums{0};
    const float &first = sums[0];
    for (float value : x) sums.push_back(sums.back() + value);
    for (int64_t i = 0; i < x.size(); ++i) y[i] = sums[i + 1] - first; // use_after_free
}
UNARY(use_after_free);

static void small_local(In x, Out y) {
    float tile[4];
    for (int64_t i = 0; i < x.size(); ++i) tile[i] = x[i]; // small_local
    for (int64_t i = 0; i < x.size(); ++i) y[i] = tile[x.size() - 1 - i];
}
UNARY(small_local);

static void short_vector(In x, Out y) {
    std::vector<float> pairs(x.size() / 2);
    for (int64_t i = 0; i < x.size(); ++i) y[i] = pairs[i / 2] += x[i]; // short_vector
}
UNARY(short_vector);

static void ragged_tail(In x, Out y) {
    for (int64_t i = 0; i < x.size(); i += 4)
        std::memcpy(y.data() + i, x.data() + i, 4 * sizeof(float)); // ragged_tail
}
UNARY(ragged_tail);

static void absent_bias(pfo::Context context, In x, std::optional<In> bias, Out y) {
    const float *added = bias ? bias->data() : nullptr;
    context.parallel_for(x.size(), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) y[i] = x[i] + added[i]; // absent_bias
    });
}
OP(absent_bias, "(x: float32[N], bias: float32[N] | None = None) -> (y: float32[N])");

// Its reference is np.cumsum.
static void exclusive_sum(In x, Out y) {
    float sum = 0;
    for (int64_t i = 0; i < x.size(); ++i) y[i] = sum, sum += x[i];
}
UNARY(exclusive_sum);

static void sound(pfo::Context context, In x, Out y) {
    float *work = context.scratch<float>(x.size());
    try {
        if (x.size() % 2) throw std::runtime_error("which a preloaded sanitizer must survive");
    } catch (const std::runtime_error &) {
    }
    for (int64_t i = 0; i < x.size(); ++i) work[i] = x[i] + (i ? work[i - 1] : 0);
    for (int64_t i = 0; i < x.size(); ++i) y[i] = work[i];
}
UNARY(sound);
