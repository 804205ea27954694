// Elementwise ops whose results are exact, for the CPU or, compiled as CUDA, for the GPU.
#include <pyffiops.hpp>

#ifdef __CUDACC__
#define DEVICE cuda
#define SCALAR static __device__
#else
#define DEVICE cpu
#define SCALAR static
#endif
#define ELEMENTWISE_ON(op, device, ...) PFO_ELEMENTWISE(op, device, __VA_ARGS__)
#define ELEMENTWISE(op, ...) ELEMENTWISE_ON(op, DEVICE, __VA_ARGS__)

PFO_PLUGIN(scalars, "1");

struct Complex {
    double x, y;
    double imag() const { return y; }
};

PFO_OP(subtract, "(a: T[*A], b: T[*B]) -> (y: T[*broadcast(A, B)])");
template <class T> SCALAR T subtract(T a, T b) { return T(a - b); }
SCALAR Complex subtract_complex(const Complex &a, const Complex &b) noexcept {
    return {a.x - b.x, a.y - b.y};
}
ELEMENTWISE(subtract, subtract<float>, subtract<double>, subtract<int8_t>, subtract<pfo::bfloat16>,
            subtract_complex);

PFO_OP(affine, "(x: float32[*S], scale: float = 1.0, shift: int = 0, *, negate: bool = False) "
               "-> (y: float64[*S])");
SCALAR double affine(float x, float scale, int64_t shift, bool negate) {
    return (negate ? -x : x) * scale + double(shift);
}
ELEMENTWISE(affine, affine);

PFO_OP(order, "(a: float32[*A], b: float32[*B]) -> (low: float32[*broadcast(A, B)], "
              "swapped: bool[*broadcast(A, B)])");
SCALAR bool order(float a, float b, float &low) {
    low = a; // before `b` is read, which out=b must not change
    if (b < a) low = b;
    return b < a;
}
ELEMENTWISE(order, order);

PFO_OP(accumulate_, "(total: Mut[float32[*S]], x: float32[*S])");
SCALAR void accumulate(float &total, float x) { total += x; }
ELEMENTWISE(accumulate_, accumulate);

PFO_OP(add_, "(x: Mut[T[*S]], y: T[*B]) where S == broadcast(S, B)");
template <class T> SCALAR void add(T &x, T y) { x += y; }
ELEMENTWISE(add_, add<float>, add<pfo::bfloat16>);

PFO_OP(parts, "(z: T[*A], scale: real(T)[*B]) -> (x: real(T)[*broadcast(A, B)] | None, "
              "y: real(T)[*broadcast(A, B)] | None)");
SCALAR void parts(Complex z, double scale, double &x, double &y) {
    x = z.x * scale;
    y = z.y * scale;
}
ELEMENTWISE(parts, parts);

#ifndef __CUDACC__
PFO_OP(positive, "(x: float32[*S]) -> (y: float32[*S])");
static float positive(float x) {
    return x > 0 ? x : throw std::invalid_argument("x must be above 0");
}
ELEMENTWISE(positive, positive);

struct Parabola {
    double a, b;
};
PFO_CLASS(Parabola);
PFO_OP(parabola, "(a: float, b: float) -> (made: Parabola)");
static void parabola(double a, double b, pfo::New<Parabola> made) { made.emplace(a, b); }
PFO_KERNELS(parabola, cpu, parabola);

PFO_OP(height, "(curve: Parabola, x: float64[*S]) -> (y: float64[*S])");
static double height(const Parabola &curve, double x) { return curve.a * x * x + curve.b; }
ELEMENTWISE(height, height);
PFO_GRAD(height, slope);
PFO_OP(slope, "(x: float64[*S], d_y: float64[*S], curve: Parabola) -> (d_x: float64[*S])");
static double slope(double x, double d_y, const Parabola &curve) { return 2 * curve.a * x * d_y; }
ELEMENTWISE(slope, slope);

PFO_OP(pick, "(a: float64[*A], b: float64[*B], which: Literal['a', 'b'], "
             "lift: Parabola | None = None) -> (y: float64[*broadcast(A, B)])");
static double pick(double a, double b, std::string_view which, const Parabola *lift) {
    return (which == "a" ? a : b) + (lift ? lift->b : 0);
}
ELEMENTWISE(pick, pick);
#endif
