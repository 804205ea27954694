// Ops for the rarer parts of signatures: attributes, placements, made outputs and objects.
#include <atomic>
#include <chrono>
#include <complex>
#include <pyffiops.hpp>
#include <thread>
#include <vector>

using pfo::Array, pfo::Dynamic, pfo::List, std::optional;
template <class T> using In = Array<const T>;

PFO_OP(
    options,
    "(n: int | None = None, mode: Literal['sum', 'max'] = 'sum', size: tuple[int, int] = (1, 2), "
    "z: complex = 1 + 2j, key: bytes = b'a\\x00b', more: list[float] | None = None) -> (count: "
    "int, imag: float, is_max: bool)");
static void options(optional<int64_t> n, std::string_view mode, List<int64_t> size,
                    std::complex<double> z, const std::string_view &key,
                    optional<List<double>> more, int64_t &count, double &imag, bool &is_max) {
    count = n.value_or(-1) * 1000 + size[1] * 100 + int64_t(key.size()) * 10 +
            (more ? more->size() : 9);
    imag = z.imag();
    is_max = mode == "max";
}
PFO_KERNELS(options, cpu, options);

PFO_OP(magnitude, "(z: T[N], weight: real(T)[N]) -> (r: real(T)[N])");
template <class R> static void magnitude(In<std::complex<R>> z, In<R> weight, Array<R> r) {
    for (int64_t i = 0; i < z.size(); ++i) r[i] = std::abs(z[i]) * weight[i];
}
PFO_KERNELS(magnitude, cpu, magnitude<float>, magnitude<double>);

PFO_OP(cast, "(x: T[N], dtype: type[Q] = T) -> (y: Q[N])");
template <class T, class Q> static void cast(In<T> x, Array<Q> y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = Q(x[i]);
}
using Nibbles = pfo::float4_e2m1fn_x2;
PFO_KERNELS(cast, cpu, cast<float, float>, cast<double, double>, cast<float, double>,
            cast<Nibbles, Nibbles>);

PFO_OP(pair, "(x: float32[N], both: bool = False) -> (a: float32[N] | None, b: Zeros[float32[N]] "
             "if both else None)");
static void pair(In<float> x, bool, optional<Array<float>> a, optional<Array<float>> b) {
    for (int64_t i = 0; i < x.size(); ++i) {
        if (a) (*a)[i] = x[i];
        if (b) (*b)[i] += x[i] + 1;
    }
}
PFO_KERNELS(pair, cpu, pair);

PFO_OP(columns, "(x: Fortran[float32[*S]], seen: Mut[Fortran[float32[*S]]]) -> (y: "
                "Fortran[float32[*S]], flat: float32[prod(S)])");
static void columns(In<float> x, Array<float> seen, Array<float> y, Array<float> flat) {
    for (int64_t i = 0; i < x.size(); ++i) flat[i] = y[i] = seen[i] = x[i];
}
PFO_KERNELS(columns, cpu, columns);

PFO_OP(seeded, "(x: float32[N], *, seed: Seed) -> (drawn: int)");
static void seeded(In<float>, In<int64_t> seed, int64_t &drawn) { drawn = seed[0]; }
PFO_KERNELS(seeded, cpu, seeded);

PFO_OP(nonzero,
       "(x: T[N], fault: str = '') -> (at: Dynamic[int64[K]], values: Dynamic[Zeros[T[K, 2]]])");
static void nonzero(pfo::Context context, In<float> x, std::string_view fault, Dynamic<int64_t> at,
                    Dynamic<float> values) {
    int64_t count = 0;
    for (int64_t i = 0; i < x.size(); ++i) count += x[i] != 0;
    auto places = at.allocate({fault == "negative" ? -1
                               : fault == "huge"   ? int64_t{1} << 58
                                                   : count});
    if (fault == "never") return;
    if (fault == "twice") at.allocate({count});
    if (fault == "rank") values.allocate({count});
    if (fault == "thread") std::thread([&] { pfo_allocate(context.call(), 3, 1, &count); }).join();
    auto found = values.allocate({count + (fault == "unequal"), 2 + (fault == "fixed")});
    if (fault == "throw") throw std::invalid_argument("too late");
    for (int64_t i = 0, k = 0; i < x.size(); ++i)
        if (x[i] != 0) places[k] = i, found[2 * k++] = x[i];
}
PFO_KERNELS(nonzero, cpu, nonzero);

static std::atomic<int64_t> alive, inside, most_inside;

namespace bags {
struct Bag {
    std::vector<float> items;
    Bag(const float *first, int64_t count) : items(first, first + count) { ++alive; }
    ~Bag() { --alive; }
};
PFO_CLASS(Bag, "Some floats.");
} // namespace bags
using bags::Bag;

PFO_OP(bag, "(x: float32[N], fault: str = '') -> (bag: Bag)");
static void bag(In<float> x, std::string_view fault, pfo::New<Bag> made) {
    if (fault != "never") made.emplace(x.data(), x.size());
    if (fault == "twice") made.emplace(x.data(), x.size());
    if (fault == "throw") throw std::invalid_argument("too late");
}
PFO_KERNELS(bag, cpu, bag);

static void linger(int64_t milliseconds) {
    int64_t now = ++inside;
    if (now > most_inside) most_inside = now;
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    --inside;
}

PFO_OP(items, "(bag: Bag, milliseconds: int = 0) -> (x: float32[_])", "List the items.");
static int count_items(const PfoCall *call) {
    return pfo_set_dim(call, 2, 0, int64_t(static_cast<Bag *>(pfo_data(call, 0))->items.size()));
}
PFO_SHAPE(items, count_items);
static void items(const Bag &bag, int64_t milliseconds, Array<float> x) {
    linger(milliseconds);
    for (int64_t i = 0; i < x.size(); ++i) x[i] = bag.items[i];
}
PFO_KERNELS(items, cpu, items);

PFO_OP(extend, "(bag: Mut[Bag], other: Bag | None = None, milliseconds: int = 0)");
static void extend(Bag &bag, const Bag *other, int64_t milliseconds) {
    linger(milliseconds);
    bag.items.push_back(other ? other->items.front() : 0);
}
PFO_KERNELS(extend, cpu, extend);

PFO_OP(census, "() -> (alive: int, inside: int, most_inside: int)");
static void census(int64_t &count, int64_t &now, int64_t &most) {
    count = alive, now = inside, most = most_inside.exchange(0);
}
PFO_KERNELS(census, cpu, census);
