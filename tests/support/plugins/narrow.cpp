// What the standard library makes of the narrow floats.
#include <pyffiops.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

#define NARROW(op)                                                                                 \
    PFO_KERNELS(op, cpu, op<pfo::float16>, op<pfo::bfloat16>, op<pfo::float8_e3m4>,                \
                op<pfo::float8_e4m3>, op<pfo::float8_e4m3b11fnuz>, op<pfo::float8_e4m3fn>,         \
                op<pfo::float8_e4m3fnuz>, op<pfo::float8_e5m2>, op<pfo::float8_e5m2fnuz>,          \
                op<pfo::float8_e8m0fnu>)

template <class T> using In = pfo::Array<const T>;

static_assert(std::numeric_limits<const pfo::float16>::lowest().bits == 0xfbff);
static_assert(std::numeric_limits<pfo::float16>::round_style == std::round_to_nearest);
static_assert(std::is_trivial_v<pfo::float16> && sizeof(pfo::float16) == 2);

PFO_OP(limits, "(dtype: type[T]) -> (values: T[9], numbers: int64[9])");
template <class T> static void limits(pfo::Array<T> values, pfo::Array<int64_t> numbers) {
    using L = std::numeric_limits<T>;
    constexpr T found[] = {L::lowest(),     L::max(),       L::min(),
                           L::denorm_min(), L::epsilon(),   L::round_error(),
                           L::infinity(),   L::quiet_NaN(), L::signaling_NaN()};
    constexpr int counts[] = {L::digits,         L::min_exponent, L::max_exponent,
                              L::digits10,       L::max_digits10, L::min_exponent10,
                              L::max_exponent10, L::has_infinity, L::is_signed};
    std::copy_n(found, 9, values.data());
    std::copy_n(counts, 9, numbers.data());
}
NARROW(limits);

PFO_OP(neighbours, "(x: T[N]) -> (down: T[N], up: T[N], size: float32[N], is_normal: bool[N])");
template <class T>
static void neighbours(In<T> x, pfo::Array<T> down, pfo::Array<T> up, pfo::Array<float> size,
                       pfo::Array<bool> is_normal) {
    for (int64_t i = 0; i < x.size(); ++i) {
        down[i] = std::nextafter(x[i], -INFINITY);
        up[i] = nexttoward(x[i], HUGE_VAL);
        size[i] = abs(x[i]);
        is_normal[i] = std::isnormal(x[i]) && !std::isnan(x[i]) && std::abs(x[i]) == size[i];
    }
}
NARROW(neighbours);

PFO_OP(convert,
       "(x: float64[N], n: int64[M], dtype: type[T]) -> (y: T[N], scaled: T[N], whole: T[M])");
template <class T>
static void convert(In<double> x, In<int64_t> n, pfo::Array<T> y, pfo::Array<T> scaled,
                    pfo::Array<T> whole) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i], scaled[i] = 1, scaled[i] *= x[i];
    for (int64_t i = 0; i < n.size(); ++i) whole[i] = n[i];
}
NARROW(convert);
