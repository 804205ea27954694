// Per-row quantization and weight normalisation on CUDA: reduce a row, and then scale it.
//
// A row op has inputs `a` and maybe `b`, and an output `out`. add() takes an element into a running
// total and join() merges two totals. finish() turns a row's total into what apply() needs, and one
// thread of the row calls record(). An op that `may_redo` is asked whether float32 suits() the row,
// and otherwise starts again from its sums in float64.
#include "../formats/rows.hpp"
#include "launch.cuh"

namespace quant::cuda {
namespace {

// Of a row: a * a, or a * b and b * b.
struct WideSums {
    double products, squares;
};

template <class Q, class F> struct QuantizeRows {
    using In = F;
    using Out = Q;
    static constexpr bool has_b = false, may_redo = false;
    const F *a, *b;
    Q *out;
    float *scale;

    QUANT_DEVICE static float add(float total, float x, float) { return max_magnitude(total, x); }
    QUANT_DEVICE static float join(float total, float other) { return max_magnitude(total, other); }
    QUANT_DEVICE RowScale<Q> finish(int64_t, float largest) const { return RowScale<Q>(largest); }
    QUANT_DEVICE void record(int64_t row, const RowScale<Q> &done) const {
        scale[row] = done.scale;
    }
    QUANT_DEVICE static float apply(const RowScale<Q> &done, float x, float) {
        return done.apply(x);
    }
};

template <class F> struct WeightNorm {
    using In = F;
    using Out = F;
    static constexpr bool has_b = false, may_redo = true;
    const F *a, *b;
    F *out;
    const F *g;
    float *norms;

    QUANT_DEVICE static float add(float total, float v, float) { return fmaf(v, v, total); }
    QUANT_DEVICE static float join(float total, float other) { return total + other; }
    QUANT_DEVICE Normalizer<float> finish(int64_t row, float squares) const {
        return {squares, widen(g[row])};
    }
    QUANT_DEVICE Normalizer<double> finish(int64_t row, WideSums sums) const {
        return {sums.squares, widen(g[row])};
    }
    QUANT_DEVICE bool suits(int64_t row, float squares, const Normalizer<float> &done) const {
        return done.suits(squares, widen(g[row]));
    }
    template <class T> QUANT_DEVICE void record(int64_t row, const Normalizer<T> &done) const {
        norms[row] = static_cast<float>(done.norm);
    }
    template <class T> QUANT_DEVICE static float apply(const Normalizer<T> &done, float v, float) {
        return done.w(v);
    }
};

template <class F> struct WeightNormBackward {
    using In = F;
    using Out = F;
    static constexpr bool has_b = true, may_redo = true;
    const F *a, *b; // d_w and v
    F *out;
    const F *g;
    const float *norms;
    F *d_g;
    bool is_empty;

    QUANT_DEVICE static float add(float total, float d_w, float v) { return fmaf(d_w, v, total); }
    QUANT_DEVICE static float join(float total, float other) { return total + other; }
    QUANT_DEVICE NormGradient<float> finish(int64_t row, float dot) const {
        return {dot, widen(g[row]), norms[row], is_empty};
    }
    QUANT_DEVICE NormGradient<double> finish(int64_t row, WideSums sums) const {
        return {sums.products, widen(g[row]), sqrt(sums.squares), is_empty};
    }
    QUANT_DEVICE bool suits(int64_t row, float dot, const NormGradient<float> &done) const {
        return done.suits(dot, widen(g[row]), norms[row]);
    }
    template <class T> QUANT_DEVICE void record(int64_t row, const NormGradient<T> &done) const {
        d_g[row] = narrow<F>(static_cast<float>(done.d_g));
    }
    template <class T>
    QUANT_DEVICE static float apply(const NormGradient<T> &done, float d_w, float v) {
        return done.d_v(d_w, v);
    }
};

// The packs of each input that a thread keeps in registers between the two passes.
template <class Op> constexpr int depth_of = Op::has_b ? 4 : 8;
constexpr int most_threads = 512, least_threads = 128;

// A few long rows are cut into pieces. A first launch then saves the pieces' totals for a second.
enum class Pass { both, totals, outputs };

struct Plan {
    int64_t rows, row_packs, piece_packs;
    int team; // the threads that share a row: a power of two up to 32, or the whole thread block
    Pass pass;
    float *totals;
};

template <class Op> QUANT_DEVICE float join_team(float total, int team) {
    __shared__ float of_warp[most_threads / 32];
    for (int distance = lesser(team, 32) / 2; distance; distance /= 2)
        total = Op::join(total, __shfl_xor_sync(whole_warp, total, distance));
    if (team <= 32) return total;
    int lane = threadIdx.x % 32;
    if (lane == 0) of_warp[threadIdx.x / 32] = total;
    __syncthreads();
    total = lane < team / 32 ? of_warp[lane] : 0;
#pragma unroll
    for (int distance = 16; distance; distance /= 2)
        total = Op::join(total, __shfl_xor_sync(whole_warp, total, distance));
    return total;
}

// One thread's `depth` packs, which lie a team apart. `left` counts from the first to the end.
template <class Op, int N> struct Held {
    static constexpr int depth = depth_of<Op>;
    Pack<typename Op::In, N> a[depth], b[depth];

    QUANT_DEVICE void load(const Op &op, int64_t first, int left, int team) {
#pragma unroll
        for (int i = 0; i < depth; ++i) {
            a[i] = b[i] = {};
            if (i * team >= left) continue;
            a[i] = a[i].load(op.a + first * N + i * team * N);
            if (Op::has_b) b[i] = b[i].load(op.b + first * N + i * team * N);
        }
    }

    QUANT_DEVICE float add_to(float total) const {
#pragma unroll
        for (int i = 0; i < depth; ++i) {
            float x[N], y[N];
            a[i].widen_to(x), b[i].widen_to(y);
#pragma unroll
            for (int j = 0; j < N; ++j) total = Op::add(total, x[j], y[j]);
        }
        return total;
    }

    template <class Done>
    QUANT_DEVICE void store(const Op &op, const Done &done, int64_t first, int left,
                            int team) const {
#pragma unroll
        for (int i = 0; i < depth; ++i) {
            if (i * team >= left) break;
            float x[N], y[N];
            a[i].widen_to(x), b[i].widen_to(y);
#pragma unroll
            for (int j = 0; j < N; ++j) x[j] = Op::apply(done, x[j], y[j]);
            Pack<typename Op::Out, N>::narrowed(x).store(op.out + first * N + i * team * N);
        }
    }
};

// Sums a whole row in float64, and writes its elements from `begin` to `end`. Other teams in the
// warp may not be here.
template <class Op>
QUANT_DEVICE void redo_row(const Op &op, int64_t row, int64_t K, int64_t begin, int64_t end,
                           int team, int member) {
    __shared__ WideSums of_warp[most_threads / 32];
    const auto *a = op.a + row * K, *b = Op::has_b ? op.b + row * K : a;
    WideSums sums = {};
#pragma unroll 4
    for (int64_t i = member; i < K; i += team) {
        double y = widen(b[i]);
        sums = {fma(double{widen(a[i])}, y, sums.products), fma(y, y, sums.squares)};
    }
    int lanes = lesser(team, 32);
    unsigned mask = whole_warp >> (32 - lanes) << (threadIdx.x % 32 & -lanes);
    for (int distance = lanes / 2; distance; distance /= 2) {
        sums.products += __shfl_xor_sync(mask, sums.products, distance);
        sums.squares += __shfl_xor_sync(mask, sums.squares, distance);
    }
    if (team > 32) {
        if (member % 32 == 0) of_warp[member / 32] = sums;
        __syncthreads();
        sums = {};
#pragma unroll 1
        for (int i = 0; i < team / 32; ++i)
            sums.products += of_warp[i].products, sums.squares += of_warp[i].squares;
    }
    auto done = op.finish(row, sums);
    if (member == 0 && begin == 0) op.record(row, done);
#pragma unroll 1
    for (int64_t i = begin + member; i < end; i += team)
        op.out[row * K + i] = narrow<typename Op::Out>(Op::apply(done, widen(a[i]), widen(b[i])));
}

template <class Op, int N>
__global__ __launch_bounds__(most_threads) void reduce_and_scale(Op op, Plan plan) {
    int team = plan.team, member = team <= 32 ? threadIdx.x & (team - 1) : threadIdx.x;
    int64_t row = team <= 32 ? thread_index() >> (__ffs(team) - 1) : blockIdx.x;
    int64_t skipped = blockIdx.y * plan.piece_packs;
    int64_t begin = row * plan.row_packs + skipped + member;
    int packs = row < plan.rows ? lesser(plan.piece_packs, plan.row_packs - skipped) : 0;
    await_stream();

    // The second pass runs backwards, so it starts on what is still in registers, and then in
    // cache.
    Held<Op, N> held;
    int stride = team * depth_of<Op>, at = 0;
    float total = 0;
    for (;; at += stride) {
        bool last = at + stride >= packs;
        if (last || plan.pass != Pass::outputs) {
            held.load(op, begin + at, packs - at - member, team);
            total = held.add_to(total);
        }
        if (last) break;
    }
    if (plan.pass == Pass::outputs)
        total = member < gridDim.y ? plan.totals[row * gridDim.y + member] : 0;
    total = join_team<Op>(total, team);
    if (row >= plan.rows) return;
    if (plan.pass == Pass::totals) {
        if (member == 0) plan.totals[row * gridDim.y + blockIdx.y] = total;
        return;
    }

    auto done = op.finish(row, total);
    if constexpr (Op::may_redo)
        if (!op.suits(row, total, done))
            return redo_row(op, row, plan.row_packs * N, skipped * N, (skipped + packs) * N, team,
                            member);
    if (member == 0 && blockIdx.y == 0) op.record(row, done);
    for (;;) {
        held.store(op, done, begin + at, packs - at - member, team);
        if ((at -= stride) < 0) break;
        held.load(op, begin + at, packs - at - member, team);
    }
}

// As few threads as hold the row, or else the most.
int team_for(int64_t row_packs, int depth) {
    int64_t wanted = lesser<int64_t>(cdiv(row_packs, depth), most_threads);
    if (wanted > 32) return static_cast<int>(cdiv(wanted, 32) * 32);
    int team = 1;
    while (team < wanted) team *= 2;
    return team;
}

template <int N, class Op> void run_packs(Context context, const Op &op, int64_t rows, int64_t K) {
    constexpr int64_t enough_teams = most_threads, most_piece_packs = 1 << 30;
    Plan plan = {rows, K / N, K / N, team_for(K / N, depth_of<Op>), Pass::both, nullptr};
    int64_t rounds = plan.row_packs / (plan.team * depth_of<Op>);
    int64_t pieces = lesser(enough_teams / rows, rounds / 2);
    pieces = greater(greater<int64_t>(pieces, 1), cdiv(plan.row_packs, most_piece_packs));
    int threads = plan.team <= 32 ? least_threads : plan.team;
    dim3 grid(grid_for(rows, threads / plan.team), static_cast<unsigned>(pieces));
    if (pieces > 1) {
        plan.piece_packs = cdiv(plan.row_packs, pieces);
        plan.totals = context.scratch<float>(rows * pieces);
        plan.pass = Pass::totals;
        launch(context, reduce_and_scale<Op, N>, {grid, threads}, op, plan);
        plan.pass = Pass::outputs;
    }
    launch(context, reduce_and_scale<Op, N>, {grid, threads}, op, plan);
}

template <class Op> void run_rows(Context context, const Op &op, int64_t rows, int64_t size) {
    constexpr int N = pack_size<typename Op::In>;
    if (rows == 0) return;
    int64_t K = size / rows;
    if (K % N == 0 && is_aligned<N>(op.a) && is_aligned<N>(op.b) && is_aligned<N>(op.out))
        run_packs<N>(context, op, rows, K);
    else
        run_packs<1>(context, op, rows, K);
}

template <class Q, class F>
void quantize_rows(Context context, Array<const F> x, Array<Q> q, Array<float> scale) {
    QuantizeRows<Q, F> op = {x.data(), nullptr, q.data(), scale.data()};
    run_rows(context, op, scale.size(), x.size());
}

template <class F>
void weight_norm(Context context, Array<const F> v, Array<const F> g, Array<F> w,
                 Array<float> norms) {
    WeightNorm<F> op = {v.data(), nullptr, w.data(), g.data(), norms.data()};
    run_rows(context, op, g.size(), v.size());
}

template <class F>
void weight_norm_backward(Context context, Array<const F> d_w, Array<const F> v, Array<const F> g,
                          Array<const float> norms, Array<F> d_v, Array<F> d_g) {
    WeightNormBackward<F> op = {d_w.data(),   v.data(),   d_v.data(),   g.data(),
                                norms.data(), d_g.data(), v.size() == 0};
    run_rows(context, op, g.size(), v.size());
}

} // namespace

PFO_KERNELS(quantize_rows, cuda, QUANT_FLOATS_OF(quantize_rows, int8_t),
            QUANT_FLOATS_OF(quantize_rows, e4m3));
PFO_KERNELS(weight_norm, cuda, QUANT_FLOATS(weight_norm));
PFO_KERNELS(weight_norm_backward, cuda, QUANT_FLOATS(weight_norm_backward));

} // namespace quant::cuda
