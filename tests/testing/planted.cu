// Ops that are sound on the CPU, and have one fault each on the GPU.
#include <pyffiops.hpp>

namespace {

enum Fault { NONE, WRITES_PAST, READS_PAST, SKIPS_LAST, CHANGES_INPUT, VARIES, DISAGREES, CRASHES };

__global__ void copy(float *x, int64_t stride, float *y, int64_t n, Fault fault, int counter) {
    for (int64_t i = threadIdx.x; i < n; i += blockDim.x) {
        bool is_last = i == n - 1;
        if (!(is_last && fault == SKIPS_LAST)) y[i] = x[i * stride];
        if (!is_last) continue;
        if (fault == WRITES_PAST) y[n] = 1;
        if (fault == READS_PAST) y[i] = x[n];
        if (fault == CHANGES_INPUT) x[i] = 0;
        if (fault == VARIES) y[i] = float(counter);
        if (fault == DISAGREES) y[i] += 0.01f;
        if (fault == CRASHES) __trap();
    }
}

template <Fault fault>
void on_gpu(pfo::Context context, pfo::Array<const float> x, pfo::Array<float> y) {
    static int counter;
    copy<<<1, 256, 0, context.stream()>>>(const_cast<float *>(x.data()), x.stride(0), y.data(),
                                          x.size(), fault, ++counter);
}

void launches_nothing(pfo::Context context, pfo::Array<const float> x, pfo::Array<float> y) {
    copy<<<x.size() ? 1 : 0, 256, 0, context.stream()>>>(const_cast<float *>(x.data()), 1, y.data(),
                                                         x.size(), NONE, 0);
}

void on_cpu(pfo::Array<const float> x, pfo::Array<float> y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i * x.stride(0)];
}

} // namespace

#define OP(name, input, function)                                                                  \
    PFO_OP(name, "(x: " input ") -> (y: float32[N])");                                             \
    PFO_KERNELS(name, cpu, on_cpu);                                                                \
    PFO_KERNELS(name, cuda, function)

OP(sound, "float32[N]", on_gpu<NONE>);
OP(strided, "Strided[float32[N]]", on_gpu<NONE>);
OP(writes_past, "float32[N]", on_gpu<WRITES_PAST>);
OP(reads_past, "float32[N]", on_gpu<READS_PAST>);
OP(skips_last, "float32[N]", on_gpu<SKIPS_LAST>);
OP(changes_input, "float32[N]", on_gpu<CHANGES_INPUT>);
OP(varies, "float32[N]", on_gpu<VARIES>);
OP(disagrees, "float32[N]", on_gpu<DISAGREES>);
OP(approximates, "float32[N]", on_gpu<DISAGREES>);
PFO_APPROXIMATE(approximates);
OP(crashes, "float32[N]", on_gpu<CRASHES>);
OP(empty_launch, "float32[N]", launches_nothing);
