#include <pyffiops.hpp>

#include <atomic>

using pfo::Array;

PFO_PLUGIN(echoes, "1");

PFO_OP(second, "(a: T[*A], b: T[*B]) -> (y: T[*broadcast(A, B)])");
template <class T> static T second(T, T b) { return b; }
PFO_ELEMENTWISE(second, cpu, second<double>, second<int64_t>, second<int8_t>, second<pfo::float16>);

PFO_OP(numbers, "(x: float32[...], real: float, integer: int) -> (r: float64[1], i: int64[1])");
static void numbers(Array<const float>, double real, int64_t integer, Array<double> r,
                    Array<int64_t> i) {
    r[0] = real, i[0] = integer;
}
PFO_KERNELS(numbers, cpu, numbers);

PFO_OP(ticket, "() -> (number: int64[1])");
PFO_RANDOM(ticket);
static void ticket(Array<int64_t> number) {
    static std::atomic<int64_t> next;
    number[0] = next++;
}
PFO_KERNELS(ticket, cpu, ticket);

PFO_OP(seed_of, "(x: float32[...], *, seed: Seed) -> (bits: int64[1])");
static void seed_of(Array<const float>, Array<const int64_t> seed, Array<int64_t> bits) {
    bits[0] = seed[0];
}
PFO_KERNELS(seed_of, cpu, seed_of);

PFO_OP(width, "(x: T[...]) -> (bytes: T[1])");
template <class T> static void width(Array<const T>, Array<T> bytes) {
    bytes[0] = T(float(sizeof(T)));
}
PFO_KERNELS(width, cpu, width<pfo::float16>, width<float>);

PFO_OP(require_finite, "(x: float32[...])");
static void require_finite(Array<const float>) {}
PFO_KERNELS(require_finite, cpu, require_finite);
