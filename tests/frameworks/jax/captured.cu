// Kernels that XLA may replay from a CUDA graph, and kernels that would go wrong if it did.
#include <atomic>
#include <pyffiops.hpp>

using In = pfo::Array<const float>;
using Out = pfo::Array<float>;

static std::atomic<int64_t> host_calls;

PFO_OP(count_calls, "() -> (count: int)",
       "How often a kernel's host code has run, since the last.");
static void count_calls(int64_t &count) { count = host_calls.exchange(0); }
PFO_KERNELS(count_calls, cpu, count_calls);

static __global__ void accumulate(const float *x, float amount, const int64_t *more, float *y) {
    y[threadIdx.x] = x[threadIdx.x] + amount + (more ? float(*more) : 0);
}

static void queue(pfo::Context context, In x, float amount, const int64_t *more, Out y) {
    ++host_calls;
    auto stream = static_cast<cudaStream_t>(context.stream());
    if (x.size())
        accumulate<<<1, unsigned(x.size()), 0, stream>>>(x.data(), amount, more, y.data());
}

#define UNARY "(x: float32[N]) -> (y: float32[N])"

PFO_OP(elementwise, "(x: float32[*S]) -> (y: float32[*S])");
static __device__ float elementwise(float x) { return x + 1; }
PFO_ELEMENTWISE(elementwise, cuda, elementwise);

PFO_OP(declared, UNARY);
static void declared(pfo::Context context, In x, Out y) { queue(context, x, 1, nullptr, y); }
PFO_KERNELS(declared, cuda, declared);
PFO_CAPTURABLE(declared);

PFO_OP(seeded, "(x: float32[N], *, seed: Seed) -> (y: float32[N])");
static void seeded(pfo::Context context, In x, pfo::Array<const int64_t> seed, Out y) {
    queue(context, x, 0, seed.data(), y);
}
PFO_KERNELS(seeded, cuda, seeded);
PFO_CAPTURABLE(seeded);

PFO_OP(written, "(x: Mut[float32[N]]) -> (ones: Zeros[float32[N]])");
static void written(pfo::Context context, Out x, Out ones) {
    queue(context, x, 1, nullptr, x);
    queue(context, ones, 1, nullptr, ones);
}
PFO_KERNELS(written, cuda, written);
PFO_CAPTURABLE(written);

PFO_OP(idle, "(x: Mut[float32[N]])");
static void idle(Out) {}
PFO_KERNELS(idle, cuda, idle);
PFO_CAPTURABLE(idle);

// Each of these adds the number of earlier calls.

PFO_OP(counting, UNARY);
static void counting(pfo::Context context, In x, Out y) {
    queue(context, x, float(host_calls), nullptr, y);
}
PFO_KERNELS(counting, cuda, counting);

PFO_OP(drawing, UNARY);
PFO_KERNELS(drawing, cuda, counting);
PFO_CAPTURABLE(drawing);
PFO_RANDOM(drawing);

// Each of these adds x[0], which it reads on the host.

PFO_OP(waiting, UNARY);
static void waiting(pfo::Context context, In x, Out y) {
    auto stream = static_cast<cudaStream_t>(context.stream());
    float first = 0, *copy = nullptr;
    cudaMalloc(&copy, sizeof first);
    cudaMemcpyAsync(copy, x.data(), sizeof first, cudaMemcpyDeviceToDevice, stream);
    cudaStreamSynchronize(stream);
    cudaMemcpy(&first, copy, sizeof first, cudaMemcpyDeviceToHost);
    cudaFree(copy);
    queue(context, x, first, nullptr, y);
}
PFO_KERNELS(waiting, cuda, waiting);

PFO_OP(from_host, "(x: float32[N], same: Host[float32[N]]) -> (y: float32[N])");
static void from_host(pfo::Context context, In x, In same, Out y) {
    queue(context, x, same[0], nullptr, y);
}
PFO_KERNELS(from_host, cuda, from_host);
PFO_CAPTURABLE(from_host);

PFO_OP(to_host, "(x: float32[N]) -> (y: float32[N], calls: int)");
static void to_host(pfo::Context context, In x, Out y, int64_t &calls) {
    queue(context, x, 1, nullptr, y);
    calls = host_calls;
}
PFO_KERNELS(to_host, cuda, to_host);
PFO_CAPTURABLE(to_host);

static void through_scratch(pfo::Context context, In x, Out y) {
    auto stream = static_cast<cudaStream_t>(context.stream());
    float *work = context.scratch<float>(x.size());
    accumulate<<<1, unsigned(x.size()), 0, stream>>>(x.data(), 1, nullptr, work);
    accumulate<<<1, unsigned(x.size()), 0, stream>>>(work, 0, nullptr, y.data());
}
PFO_OP(with_scratch, UNARY);
PFO_KERNELS(with_scratch, cuda, through_scratch);
PFO_OP(mistaken, UNARY);
PFO_KERNELS(mistaken, cuda, through_scratch);
PFO_CAPTURABLE(mistaken);
