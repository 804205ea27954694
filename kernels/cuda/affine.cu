// Affine and fake quantization on CUDA.
#include "../ops/affine.hpp"
#include "launch.cuh"

namespace quant::cuda {
namespace {

constexpr int threads = 128;

// The loads that a thread has in flight, and the rows that it takes in map_last_axis and
// map_columns. Dividing needs more of each to repay its set-up; for the other rules less work in a
// thread is faster.
template <class Rule> struct Tuning {
    static constexpr int depth = 2, last_axis_rows = 2, column_rows = 8;
    static constexpr bool divides = false;
};
template <class Q> struct Tuning<Quantize<Q>> {
    static constexpr int depth = 4, last_axis_rows = 4, column_rows = 32;
    static constexpr bool divides = true;
};

template <class Rule, class In, class Out>
constexpr bool reads_ahead = sizeof(Out) >= sizeof(In) && !Rule::takes_gradient;

struct Layout {
    Channels channels;
    IndexDivisor run, count;
    int64_t packs; // the leading elements that are moved in packs; none if an array is misaligned
    bool wraps;    // whether the channels repeat

    QUANT_DEVICE int64_t channel_of_run(int64_t index) const {
        return wraps ? count.remainder(index) : index;
    }
};

template <class Rule, class In, class Out> struct Mover {
    static constexpr int N = pack_size<In, Out>;
    Pack<In, N> in, gradient;

    QUANT_DEVICE void load(const AffineMap<Rule, In, Out> &map, int64_t pack) {
        in = Pack<In, N>::load(map.in + pack * N);
        if (Rule::takes_gradient) gradient = Pack<In, N>::load(map.gradient + pack * N);
    }

    // `steps` has one step for the whole pack, or one for each element.
    template <int Steps>
    QUANT_DEVICE void finish(const AffineMap<Rule, In, Out> &map, int64_t pack,
                             const typename Rule::Step (&steps)[Steps]) const {
        float values[N], gradients[N] = {};
        in.widen_to(values);
        if (Rule::takes_gradient) gradient.widen_to(gradients);
#pragma unroll
        for (int j = 0; j < N; ++j)
            values[j] = map.rule.apply(steps[j % Steps], values[j], gradients[j]);
        Pack<Out, N>::narrowed(values).store(map.out + pack * N);
    }
};

template <class Map> QUANT_DEVICE auto step_of(const Map &map, const Layout &layout, int64_t run) {
    int64_t channel = layout.channel_of_run(run);
    return map.rule.step(layout.channels.scale(channel), layout.channels.zero(channel));
}

// The thread block does elements [begin, end) one at a time.
template <class Map>
QUANT_DEVICE void map_singly(const Map &map, const Layout &layout, int64_t begin, int64_t end) {
#pragma unroll 1
    for (int64_t i = begin + threadIdx.x; i < end; i += threads)
        map.element(step_of(map, layout, layout.run.quotient(i)), i);
}

// For arrays in which no pack spans two channels.
template <class Rule, class In, class Out>
__global__ __launch_bounds__(threads) void map_runs(AffineMap<Rule, In, Out> map, Layout layout) {
    constexpr int N = pack_size<In, Out>, depth = Tuning<Rule>::depth;
    int64_t first = int64_t{blockIdx.x} * threads * depth + threadIdx.x;
    int64_t end = (blockIdx.x + int64_t{1}) * threads * depth;
    await_stream();
    if (end > layout.packs) // the last thread block, or a misaligned array
        return map_singly(map, layout, (end - threads * depth) * N, lesser(end * N, map.size));
    Mover<Rule, In, Out> movers[depth];
#pragma unroll
    for (int i = 0; i < depth; ++i) movers[i].load(map, first + i * threads);
    if (reads_ahead<Rule, In, Out>) read_ahead(map.in, map.size, threads * depth * N);
    typename Rule::Step step[1];
    int64_t run_end = 0;
#pragma unroll
    for (int i = 0; i < depth; ++i) {
        int64_t pack = first + i * threads;
        if (i == 0 || pack * N >= run_end) {
            int64_t run = layout.channels.scales ? layout.run.quotient(pack * N) : 0;
            run_end = (run + 1) * layout.channels.run;
            step[0] = step_of(map, layout, run);
        }
        movers[i].finish(map, pack, step);
    }
}

// For channels on the last axis, in rows of `width` whole packs. The scales load as packs too,
// which is cheap enough for a thread to take only a few rows.
template <class Rule, class In, class Out>
__global__ __launch_bounds__(threads) void map_last_axis(AffineMap<Rule, In, Out> map,
                                                         Channels channels, int64_t rows, int width,
                                                         IndexDivisor by_width) {
    constexpr int N = pack_size<In, Out>, depth = Tuning<Rule>::last_axis_rows;
    int64_t band = by_width.quotient(thread_index());
    int column = static_cast<int>(thread_index() - band * width);
    int left = static_cast<int>(lesser<int64_t>(rows - band * depth, depth));
    int64_t first = band * depth * width + column;
    Mover<Rule, In, Out> movers[depth];
    await_stream();
#pragma unroll
    for (int i = 0; i < depth; ++i)
        if (i < left) movers[i].load(map, first + i * width);
    float scales[N], zeros[N] = {};
#pragma unroll
    for (int j = 0; j < N; j += 4) {
        Pack<float, 4>::load(channels.scales + column * N + j).widen_to(scales + j);
        if (channels.zero_points)
            Pack<int32_t, 4>::load(channels.zero_points + column * N + j).widen_to(zeros + j);
    }
    // Thread blocks read in the array's order only on a scale larger than a band.
    if (reads_ahead<Rule, In, Out> && width <= read_ahead_bytes / 2 / (depth * N * sizeof(In)))
        read_ahead(map.in, map.size, threads * depth * N);
    typename Rule::Step steps[N];
#pragma unroll
    for (int j = 0; j < N; ++j) steps[j] = map.rule.step(scales[j], zeros[j]);
#pragma unroll
    for (int i = 0; i < depth; ++i)
        if (i < left) movers[i].finish(map, first + i * width, steps);
}

// For any other array. The channels repeat every `period` packs, so a thread that walks down a
// column of that width prepares its steps once.
template <class Rule, class In, class Out>
__global__ __launch_bounds__(threads) void map_columns(AffineMap<Rule, In, Out> map, Layout layout,
                                                       int64_t period, IndexDivisor by_period) {
    constexpr int N = pack_size<In, Out>, depth = 4, column_rows = Tuning<Rule>::column_rows;
    int64_t band = by_period.quotient(thread_index()), column = thread_index() - band * period;
    int64_t channel = layout.channel_of_run(layout.run.quotient(column * N));
    int64_t left = layout.channels.run - layout.run.remainder(column * N);
    typename Rule::Step steps[N];
    await_stream();
#pragma unroll
    for (int j = 0; j < N; ++j) {
        steps[j] = map.rule.step(layout.channels.scales[channel], layout.channels.zero(channel));
        if (--left) continue;
        left = layout.channels.run;
        channel = channel + 1 == layout.channels.count ? 0 : channel + 1;
    }
    int64_t first = band * column_rows * period + column;
#pragma unroll 1
    for (int row = 0; row < column_rows; row += depth, first += depth * period) {
        Mover<Rule, In, Out> movers[depth];
#pragma unroll
        for (int i = 0; i < depth; ++i)
            if (first + i * period < layout.packs) movers[i].load(map, first + i * period);
#pragma unroll
        for (int i = 0; i < depth; ++i)
            if (first + i * period < layout.packs) movers[i].finish(map, first + i * period, steps);
    }
    if (blockIdx.x == 0) map_singly(map, layout, layout.packs * N, map.size);
}

// A number of packs after which the channels repeat, wide enough for coalesced accesses.
int64_t period_of(const Channels &channels, int pack, int64_t packs) {
    int64_t elements = channels.count * channels.run;
    while (elements % pack) elements *= 2;
    int64_t period = elements / pack;
    return lesser(period * cdiv(threads, period), packs);
}

// Returns false, having done nothing, if the channels do not suit.
template <class Rule, class In, class Out>
bool try_last_axis(Context context, const AffineMap<Rule, In, Out> &map, const Channels &channels) {
    constexpr int N = pack_size<In, Out>, narrowest = 32 * N, widest = 1 << 28;
    if (channels.run != 1 || channels.count % N || channels.count < narrowest ||
        channels.count > widest || !is_aligned<4>(channels.scales) ||
        !is_aligned<4>(channels.zero_points))
        return false;
    int64_t rows = map.size / channels.count;
    int width = static_cast<int>(channels.count / N);
    unsigned grid = grid_for(cdiv(rows, Tuning<Rule>::last_axis_rows) * width, threads);
    launch(context, map_last_axis<Rule, In, Out>, {grid, threads}, map, channels, rows, width,
           IndexDivisor(width));
    return true;
}

struct Cuda {
    template <class Rule, class In, class Out>
    static void run(Context context, const AffineMap<Rule, In, Out> &map,
                    const Channels &channels) {
        constexpr int N = pack_size<In, Out>;
        bool aligned =
            is_aligned<N>(map.in) && is_aligned<N>(map.gradient) && is_aligned<N>(map.out);
        // Dividing by the eight scales of a 16-bit pack is repaid only over map_columns' many rows.
        if constexpr (!Tuning<Rule>::divides || N == 4)
            if (aligned && try_last_axis(context, map, channels)) return;
        Layout layout = {channels, IndexDivisor(channels.run), IndexDivisor(channels.count),
                         aligned ? map.size / N : 0, channels.count * channels.run < map.size};
        if (layout.packs == 0 || channels.count == 1 || channels.run % N == 0) {
            unsigned grid = grid_for(map.size, threads * Tuning<Rule>::depth * N);
            launch(context, map_runs<Rule, In, Out>, {grid, threads}, map, layout);
        } else {
            int64_t period = period_of(channels, N, layout.packs);
            unsigned grid =
                grid_for(cdiv(layout.packs, period * Tuning<Rule>::column_rows) * period, threads);
            launch(context, map_columns<Rule, In, Out>, {grid, threads}, map, layout, period,
                   IndexDivisor(period));
        }
    }
};

} // namespace

QUANT_AFFINE_KERNELS(cuda, Cuda);

} // namespace quant::cuda
