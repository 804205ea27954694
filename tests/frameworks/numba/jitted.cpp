#include <pyffiops.hpp>

#include <complex>
#include <stdexcept>

using pfo::Array;

PFO_OP(mix, "(a: T[*A], b: T[*B], t: float = 0.5) -> (y: T[*broadcast(A, B)])");
template <class T> static T mix(T a, T b, double t) { return a + T(t) * (b - a); }
PFO_ELEMENTWISE(mix, cpu, mix<float>, mix<double>, mix<std::complex<float>>);

PFO_OP(second, "(a: T[*A], b: T[*B]) -> (y: T[*broadcast(A, B)])");
template <class T> static T second(T, T b) { return b; }
PFO_ELEMENTWISE(second, cpu, second<int8_t>, second<uint16_t>, second<int64_t>, second<float>);

PFO_OP(divide, "(a: int64[*S], by: int) -> (quotient: int64[*S], exact: bool[*S]) where by > 0");
static bool divide(int64_t a, int64_t by, int64_t &quotient) {
    quotient = a / by;
    return a % by == 0;
}
PFO_ELEMENTWISE(divide, cpu, divide);

PFO_OP(positive, "(x: float64[*S]) -> (y: float64[*S])");
static double positive(double x) {
    return x > 0 ? x : throw std::invalid_argument("x must be above 0");
}
PFO_ELEMENTWISE(positive, cpu, positive);

PFO_OP(without, "(x: float32[*S], axis: int, keep: bool = False) -> "
                "(y: Zeros[float32[*(S if keep else drop(S, axis))]])");
static void without(Array<const float>, int64_t, bool, Array<float>) {}
PFO_KERNELS(without, cpu, without);

PFO_OP(note, "(x: uint8[N], word: str) -> (text: str, data: bytes)");
static void note(Array<const uint8_t> x, std::string_view word, std::string &text,
                 std::string &data) {
    text = std::string(word) + "é";
    data.assign(x.data(), x.data() + x.size());
}
PFO_KERNELS(note, cpu, note);

struct Line {
    double slope;
};
PFO_CLASS(Line);

PFO_OP(line, "(slope: float) -> (made: Line)");
static void line(double slope, pfo::New<Line> made) { made.emplace(slope); }
PFO_KERNELS(line, cpu, line);

PFO_OP(height, "(line: Line, x: float64[*S], lift: float = 0) -> (y: float64[*S])");
static double height(const Line &line, double x, double lift) { return line.slope * x + lift; }
PFO_ELEMENTWISE(height, cpu, height);
