// One op or more for each part of the signature language and each service of the host.
#include <pyffiops.hpp>

#include <atomic>
#include <chrono>
#include <complex>
#include <cstring>
#include <string>
#include <thread>

using pfo::Array, pfo::Context, pfo::List;
template <class T> using In = Array<const T>;

PFO_PLUGIN(language, "1.2");

PFO_OP(axpy, "(x: T[*S], y: T[*S], alpha: float = 1.0) -> (result: T[*S])",
       "Return alpha * x + y.");
template <class T> static void axpy(In<T> x, In<T> y, double alpha, Array<T> result) {
    for (int64_t i = 0; i < x.size(); ++i) result[i] = static_cast<T>(alpha * x[i] + y[i]);
}
PFO_KERNELS(axpy, cpu, axpy<float>, axpy<double>);

// Reads backwards, so that an output that overlaps the input would show.
PFO_OP(reverse, "(x: T[*S]) -> (y: T[*S])");
template <class T> static void reverse(In<T> x, Array<T> y) {
    if (reinterpret_cast<uintptr_t>(x.data()) % sizeof(T)) throw std::runtime_error("misaligned");
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[x.size() - 1 - i];
}
PFO_KERNELS(reverse, cpu, reverse<bool>, reverse<int8_t>, reverse<int16_t>, reverse<int32_t>,
            reverse<int64_t>, reverse<uint8_t>, reverse<uint16_t>, reverse<uint32_t>,
            reverse<uint64_t>, reverse<pfo::float16>, reverse<pfo::bfloat16>, reverse<float>,
            reverse<double>, reverse<std::complex<float>>, reverse<std::complex<double>>,
            reverse<pfo::float8_e4m3fn>, reverse<pfo::float8_e5m2>);

PFO_OP(convert, "(x: F[*S], *, dtype: type[Q] = float32) -> (y: Q[*S])");
template <class F, class Q> static void convert(In<F> x, Array<Q> y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = static_cast<Q>(static_cast<float>(x[i]));
}
#define BOTH_WAYS(T) convert<float, pfo::T>, convert<pfo::T, float>
PFO_KERNELS(convert, cpu, convert<float, int8_t>, BOTH_WAYS(float16), BOTH_WAYS(bfloat16),
            BOTH_WAYS(float8_e3m4), BOTH_WAYS(float8_e4m3), BOTH_WAYS(float8_e4m3b11fnuz),
            BOTH_WAYS(float8_e4m3fn), BOTH_WAYS(float8_e4m3fnuz), BOTH_WAYS(float8_e5m2),
            BOTH_WAYS(float8_e5m2fnuz), BOTH_WAYS(float8_e8m0fnu));

PFO_OP(address, "(x: Strided[T[...]]) -> (at: uint64[()])");
template <class T> static void address(In<T> x, Array<uint64_t> at) {
    at[0] = reinterpret_cast<uintptr_t>(x.data());
}
PFO_KERNELS(address, cpu, address<float>, address<uint8_t>);

PFO_OP(matmul, "(a: T[M, K], b: T[K, N], bias: T[N] | None = None) -> (c: T[M, N])");
static void matmul(In<double> a, In<double> b, std::optional<In<double>> bias, Array<double> c) {
    for (int64_t m = 0; m < c.dim(0); ++m)
        for (int64_t n = 0; n < c.dim(-1); ++n) {
            double sum = bias ? (*bias)[n] : 0;
            for (int64_t k = 0; k < a.dim(1); ++k)
                sum += a[m * a.stride(0) + k] * b[k * b.dim(1) + n];
            c[m * c.stride(0) + n] = sum;
        }
}
PFO_KERNELS(matmul, cpu, matmul);

PFO_OP(total, "(x: Strided[float32[M, N]]) -> (total: float32[()])");
static void total(In<float> x, Array<float> sum) {
    sum[0] = 0;
    for (int64_t m = 0; m < x.dim(0); ++m)
        for (int64_t n = 0; n < x.dim(1); ++n) sum[0] += x[m * x.stride(0) + n * x.stride(1)];
}
PFO_KERNELS(total, cpu, total);

PFO_OP(swap, "(a: Mut[Strided[float32[N]]], b: Mut[Strided[float32[N]]])");
static void swap(Array<float> a, Array<float> b) {
    for (int64_t i = 0; i < a.size(); ++i) std::swap(a[i * a.stride(0)], b[i * b.stride(0)]);
}
PFO_KERNELS(swap, cpu, swap);

PFO_OP(scale_, "(xs: list[Mut[T[...]]], factor: float32[1])");
template <class T> static void scale(List<Array<T>> xs, In<float> factor) {
    for (Array<T> x : xs)
        for (int64_t i = 0; i < x.size(); ++i) x[i] *= factor[0];
}
PFO_KERNELS(scale_, cpu, scale<float>, scale<double>);

PFO_OP(add_each,
       "(xs: list[T[*S]], ys: list[T[*S]]) -> (sums: list[T[*S]], sizes: int64[len(xs)])");
static void add_each(List<In<float>> xs, List<In<float>> ys, List<Array<float>> sums,
                     Array<int64_t> sizes) {
    for (int64_t item = 0; item < xs.size(); ++item) {
        sizes[item] = xs[item].size();
        for (int64_t i = 0; i < sizes[item]; ++i) sums[item][i] = xs[item][i] + ys[item][i];
    }
}
PFO_KERNELS(add_each, cpu, add_each);

PFO_OP(split, "(x: float32[2*H]) -> (low: float32[H], high: float32[H])");
static void split(In<float> x, Array<float> low, Array<float> high) {
    for (int64_t i = 0; i < low.size(); ++i) low[i] = x[i], high[i] = x[low.size() + i];
}
PFO_KERNELS(split, cpu, split);

PFO_OP(echo, "(i: int = -3, f: float = 2, b: bool = True, s: str = 'é) -> where', *, "
             "ints: list[int] = [1, 2], floats: list[float] = (0.5,), strs: list[str] = ['a']) "
             "-> (text: uint8[200])");
static void echo(int64_t i, double f, bool b, std::string_view s, List<int64_t> ints,
                 List<double> floats, List<std::string_view> strs, Array<uint8_t> text) {
    std::string all = std::to_string(i) + "|" + std::to_string(f) + (b ? "|yes|" : "|no|");
    all += s;
    for (int64_t item : ints) all += "|" + std::to_string(item);
    for (double item : floats) all += "|" + std::to_string(item);
    for (std::string_view item : strs) all.append("|").append(item);
    all.resize(text.size());
    std::memcpy(text.data(), all.data(), all.size());
}
PFO_KERNELS(echo, cpu, echo);

PFO_OP(iota, "(shape: list[int]) -> (x: int64[*shape])");
static void iota(List<int64_t>, Array<int64_t> x) {
    for (int64_t i = 0; i < x.size(); ++i) x[i] = i;
}
PFO_KERNELS(iota, cpu, iota);

PFO_OP(scratch_reverse, "(x: float32[N], extra: int = 0) -> (y: float32[N])");
static void scratch_reverse(Context context, In<float> x, int64_t extra, Array<float> y) {
    float *work = context.scratch<float>(x.size() + extra);
    if (reinterpret_cast<uintptr_t>(work) % 256) throw std::runtime_error("misaligned scratch");
    for (int64_t i = 0; i < x.size(); ++i) work[i] = x[i];
    for (int64_t i = 0; i < x.size(); ++i) y[i] = work[x.size() - 1 - i];
}
PFO_KERNELS(scratch_reverse, cpu, scratch_reverse);

static void throw_one(std::string_view what) {
    if (what == "invalid") throw std::invalid_argument("a bad value: 100%s \xff");
    if (what == "runtime") throw std::out_of_range("out of range");
    if (what == "memory") throw std::bad_alloc();
    if (what == "other") throw 7;
}
PFO_OP(throws, "(what: str)");
PFO_KERNELS(throws, cpu, throw_one);

// Adds 1 to every element, from loops nested `depth` deep. The body that has index `at` throws.
PFO_OP(visit,
       "(counts: Mut[int32[N]], grain: int = 1, depth: int = 1, at: int = -1, what: str = '')");
static void visit_from(Context context, int32_t *counts, int64_t start, int64_t size, int64_t grain,
                       int64_t depth, int64_t at, std::string_view what) {
    context.parallel_for(size, grain, [&](int64_t begin, int64_t end) {
        if (begin % grain) throw std::runtime_error("a range begins inside a grain");
        if (depth > 1)
            return visit_from(context, counts, start + begin, end - begin, grain, depth - 1, at,
                              what);
        for (int64_t i = start + begin; i < start + end; ++i) {
            if (i == at) throw_one(what);
            counts[i]++;
        }
    });
}
static void visit(Context context, Array<int32_t> counts, int64_t grain, int64_t depth, int64_t at,
                  std::string_view what) {
    visit_from(context, counts.data(), 0, counts.size(), grain, depth, at, what);
}
PFO_KERNELS(visit, cpu, visit);

static void wait_for(std::atomic<int64_t> &arrived, int64_t count) {
    arrived++;
    for (int waited = 0; arrived < count; ++waited) {
        if (waited == 20000) throw std::runtime_error("the others never came");
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

// These return only if `count` pool threads, or `count` callers, are inside at once.
PFO_OP(workers_meet, "(count: int)");
static void workers_meet(Context context, int64_t count) {
    std::atomic<int64_t> arrived{0};
    context.parallel_for(count, [&](int64_t, int64_t) { wait_for(arrived, count); });
}
PFO_KERNELS(workers_meet, cpu, workers_meet);

PFO_OP(callers_meet, "(count: int)");
static void callers_meet(int64_t count) {
    static std::atomic<int64_t> arrived{0};
    wait_for(arrived, count);
}
PFO_KERNELS(callers_meet, cpu, callers_meet);
