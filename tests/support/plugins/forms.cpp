// An op for each form of signature that chooses among shapes, kinds or lengths.
#include <pyffiops.hpp>

#include <variant>
#include <vector>

using In = pfo::Array<const float>;
using Out = pfo::Array<float>;

PFO_PLUGIN(forms, "1.0");

PFO_OP(moments, "(x: float32[N], symmetric: bool = False, state: float32[N] | None = None,"
                " p: float = 0.0) -> (low: float32[()] if not symmetric else None,"
                " moved: float32[N] if state is not None else None,"
                " mask: float32[N] if p > 0 and N > 2 else None, total: float32[()])");
static void moments(In x, bool, std::optional<In> state, double p, std::optional<Out> low,
                    std::optional<Out> moved, std::optional<Out> mask, Out total) {
    total[0] = 0;
    if (low) (*low)[0] = x.size() ? x[0] : 0;
    for (int64_t i = 0; i < x.size(); ++i) {
        total[0] += x[i];
        if (moved) (*moved)[i] = x[i] + (*state)[i];
        if (mask) (*mask)[i] = static_cast<float>(p);
    }
}
PFO_KERNELS(moments, cpu, moments);

// Each result counts from 0, so a size that was wrong shows in the values too.
static void count_up(Out y) {
    for (int64_t i = 0; i < y.size(); ++i) y[i] = static_cast<float>(i);
}

PFO_OP(zoom, "(x: float32[*S], zoom: float, axis: int = -1)"
             " -> (y: float32[*replace(S, axis, round(S[axis] * zoom))])");
static void zoom(In, double, int64_t, Out y) { count_up(y); }
PFO_KERNELS(zoom, cpu, zoom);

PFO_OP(resize, "(x: float32[H, W], scale: tuple[float, float], bits: int = 0) ->"
               " (y: float32[floor(H * scale[0]), ceil(W / scale[1]), 2 ** bits, (W + 3) & -4])");
static void resize(In, pfo::List<double>, int64_t, Out y) { count_up(y); }
PFO_KERNELS(resize, cpu, resize);

PFO_OP(arrange, "(x: float32[N, H] if given == 'NH' else float32[H, N], weight: float32[H],"
                " given: Literal['NH', 'HN'] = 'NH', heads_first: bool = False)"
                " -> (y: float32[H, N] if heads_first else float32[N, H])");
static void arrange(In x, In weight, std::string_view given, bool heads_first, Out y) {
    int64_t heads = weight.size(), count = x.dim(given == "NH" ? 0 : 1);
    for (int64_t n = 0; n < count; ++n)
        for (int64_t h = 0; h < heads; ++h)
            y[heads_first ? h * count + n : n * heads + h] =
                weight[h] * x[given == "NH" ? n * heads + h : h * count + n];
}
PFO_KERNELS(arrange, cpu, arrange);

PFO_OP(per_head, "(x: float32[N, H * D] | float32[N, H, D], weight: NoGrad[float32[D]])"
                 " -> (y: float32[*shape(x)], heads: NoGrad[float32[H]])");
static void per_head(In x, In weight, Out y, Out heads) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] * weight[i % weight.size()];
    count_up(heads);
}
PFO_KERNELS(per_head, cpu, per_head);

PFO_OP(per_head_backward, "(d_y: float32[N, H * D] | float32[N, H, D], weight: float32[D])"
                          " -> (d_x: float32[*shape(d_y)])");
static void per_head_backward(In d_y, In weight, Out d_x) {
    for (int64_t i = 0; i < d_y.size(); ++i) d_x[i] = d_y[i] * weight[i % weight.size()];
}
PFO_KERNELS(per_head_backward, cpu, per_head_backward);
PFO_GRAD(per_head, per_head_backward);

PFO_OP(top, "(x: float32[B, N], k: int | int32[B] = 1) -> (y: float32[B, N]) where k >= 0");
static void top(In x, std::variant<int64_t, pfo::Array<const int32_t>> k, Out y) {
    for (int64_t i = 0, n = x.dim(1); i < x.size(); ++i)
        y[i] = i % n < (k.index() ? std::get<1>(k)[i / n] : std::get<0>(k)) ? x[i] : 0;
}
PFO_KERNELS(top, cpu, top);

using Factor = std::variant<pfo::View<const float, 1>, double>;
static float factor_at(const Factor &s, int64_t i) {
    return s.index() ? static_cast<float>(std::get<1>(s)) : std::get<0>(s)(i);
}

PFO_OP(times, "(s: float | float32[N], x: float32[N]) -> (y: float32[N])");
static void times(Factor s, In x, Out y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] * factor_at(s, i);
}
PFO_KERNELS(times, cpu, times);

PFO_OP(times_backward, "(s: float | float32[N], x: float32[N], d_y: float32[N])"
                       " -> (d_s: float32[*shape(s)] | None, d_x: float32[N])");
static void times_backward(Factor s, In x, In d_y, std::optional<Out> d_s, Out d_x) {
    times(s, d_y, d_x);
    for (int64_t i = 0; d_s && i < x.size(); ++i) (*d_s)[i] = x[i] * d_y[i];
}
PFO_KERNELS(times_backward, cpu, times_backward);
PFO_GRAD(times, times_backward);

PFO_OP(negate, "(x: Strided[float32[A, B, C]]) -> (y: Strided[float32[A, B, C]])");
static void negate(pfo::View<const float, 3> x, pfo::View<float, 3> y) {
    for (int64_t a = 0; a < x.dim(0); ++a)
        for (int64_t b = 0; b < x.dim(1); ++b)
            for (int64_t c = 0; c < x.dim(2); ++c) y(a, b, c) = -x(a, b, c);
}
PFO_KERNELS(negate, cpu, negate);

PFO_OP(rows, "(x: Strided[float32[M, N]]) -> (y: float32[M, N]) where stride(x, -1) == 1");
static void rows(In x, Out y) {
    for (int64_t i = 0, n = x.dim(1); i < y.size(); ++i) y[i] = x[i / n * x.stride(0) + i % n];
}
PFO_KERNELS(rows, cpu, rows);

PFO_OP(columns, "(x: Strided[float32[M, N]]) -> (y: float32[N, M]) where stride(x, 0) == 1");
static void columns(In x, Out y) {
    for (int64_t i = 0, m = x.dim(0); i < y.size(); ++i) y[i] = x[i / m * x.stride(1) + i % m];
}
PFO_KERNELS(columns, cpu, columns);

PFO_OP(tile, "(x: Shape[float32[M, N]], row: float32[N]) -> (y: float32[M, N])");
static void tile(pfo::Shape<float> x, In row, Out y) {
    for (int64_t i = 0; i < x.size(); ++i) y[i] = row[i % x.dim(1)];
}
PFO_KERNELS(tile, cpu, tile);

// A file is its height, its width, and the value of its pixels.
PFO_OP(decode, "(files: list[uint8[3]], fault: str = '')"
               " -> (images: list[Dynamic[uint8[3, H, W]]], rows: list[Zeros[Dynamic[int32[H]]]])");
static void decode(pfo::List<pfo::Array<const uint8_t>> files, std::string_view fault,
                   pfo::List<pfo::Dynamic<uint8_t>> images, pfo::List<pfo::Dynamic<int32_t>> rows) {
    for (auto file : files) {
        auto image = images.append({fault == "channels" ? 4 : 3, file[0] % 8, file[1] % 8});
        for (int64_t i = 0; i < image.size(); ++i) image[i] = file[2];
    }
    for (auto file : files)
        if (fault != "few") rows.append({file[0] % 8 + (fault == "unequal")});
    if (fault == "many") rows.append({1});
}
PFO_KERNELS(decode, cpu, decode);

// The runs of positive numbers.
PFO_OP(runs, "(x: float32[N]) -> (parts: list[Dynamic[float32[K]]], starts: list[int],"
             " names: list[str], ends: tuple[float, float])");
static void runs(In x, pfo::List<pfo::Dynamic<float>> parts, std::vector<int64_t> &starts,
                 std::vector<std::string> &names, std::vector<double> &ends) {
    for (int64_t start = 0, stop = 0; start < x.size(); start = ++stop) {
        while (stop < x.size() && x[stop] > 0) ++stop;
        if (stop == start) continue;
        Out part = parts.append({stop - start});
        for (int64_t i = start; i < stop; ++i) part[i - start] = x[i];
        starts.push_back(start);
        names.push_back("\xc3\xa9" + std::to_string(start));
    }
    ends = {x.size() ? x[0] : 0, x.size() ? x[x.size() - 1] : 0};
}
PFO_KERNELS(runs, cpu, runs);
