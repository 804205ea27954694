// Affine and fake quantization on CUDA.
#include "../ops/affine.hpp"
#include "packs.cuh"

namespace quant::cuda {
namespace {

#ifndef AFF_T
#define AFF_T 256
#endif
#ifndef AFF_D
#define AFF_D 4
#endif
constexpr int threads = AFF_T;
constexpr int depth = AFF_D; // loads that a thread has in flight
constexpr int column_rows = 16;

struct Layout {
    Channels channels;
    IndexDivisor run, count;
    int64_t packs; // the leading elements that are moved in packs; none if an array is misaligned
    bool wraps;    // whether the channels repeat

    QUANT_DEVICE int64_t channel(int64_t element) const {
        int64_t index = run.quotient(element);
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

template <class Map> QUANT_DEVICE auto step_at(const Map &map, const Layout &layout, int64_t i) {
    int64_t channel = layout.channel(i);
    return map.rule.step(layout.channels.scale(channel), layout.channels.zero(channel));
}

template <class Map> QUANT_DEVICE void map_singly(const Map &map, const Layout &layout, int64_t i) {
#pragma unroll 1
    for (i += thread_index(); i < map.size; i += int64_t{gridDim.x} * threads)
        map.element(step_at(map, layout, i), i);
}

// For arrays in which no pack spans two channels.
template <class Rule, class In, class Out>
__global__ __launch_bounds__(threads) void map_runs(AffineMap<Rule, In, Out> map, Layout layout) {
    constexpr int N = pack_size<In, Out>;
    int64_t first = int64_t{blockIdx.x} * threads * depth + threadIdx.x;
    Mover<Rule, In, Out> movers[depth];
    float scales[depth], zeros[depth];
#pragma unroll
    for (int i = 0; i < depth; ++i) {
        int64_t pack = first + i * threads;
        if (pack >= layout.packs) break;
        movers[i].load(map, pack);
        int64_t channel = layout.channels.scales ? layout.channel(pack * N) : 0;
        scales[i] = layout.channels.scale(channel), zeros[i] = layout.channels.zero(channel);
    }
#pragma unroll
    for (int i = 0; i < depth; ++i) {
        if (first + i * threads >= layout.packs) break;
        typename Rule::Step step[] = {map.rule.step(scales[i], zeros[i])};
        movers[i].finish(map, first + i * threads, step);
    }
    map_singly(map, layout, layout.packs * N);
}

// For any other array. The channels repeat every `period` packs, so a thread that walks down a
// column of that width prepares its steps once.
template <class Rule, class In, class Out>
__global__ __launch_bounds__(threads) void map_columns(AffineMap<Rule, In, Out> map, Layout layout,
                                                       int64_t period, IndexDivisor by_period) {
    constexpr int N = pack_size<In, Out>;
    int64_t band = by_period.quotient(thread_index()), column = thread_index() - band * period;
    int64_t channel = layout.channel(column * N);
    int64_t left = layout.channels.run - layout.run.remainder(column * N);
    typename Rule::Step steps[N];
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
    map_singly(map, layout, layout.packs * N);
}

// A number of packs after which the channels repeat, wide enough for coalesced accesses.
int64_t period_of(const Channels &channels, int pack, int64_t packs) {
    int64_t elements = channels.count * channels.run;
    while (elements % pack) elements *= 2;
    int64_t period = elements / pack;
    return lesser(period * cdiv(threads, period), packs);
}

struct Cuda {
    template <class Rule, class In, class Out>
    static void run(Context context, const AffineMap<Rule, In, Out> &map,
                    const Channels &channels) {
        constexpr int N = pack_size<In, Out>;
        bool aligned =
            is_aligned<N>(map.in) && is_aligned<N>(map.gradient) && is_aligned<N>(map.out);
        Layout layout = {channels, IndexDivisor(channels.run), IndexDivisor(channels.count),
                         aligned ? map.size / N : 0, channels.count * channels.run < map.size};
        if (layout.packs == 0 || channels.count == 1 || channels.run % N == 0) {
            unsigned grid = grid_for(map.size, threads * depth * N);
            map_runs<<<grid, threads, 0, context.stream()>>>(map, layout);
        } else {
            int64_t period = period_of(channels, N, layout.packs);
            unsigned grid = grid_for(cdiv(layout.packs, period * column_rows) * period, threads);
            map_columns<<<grid, threads, 0, context.stream()>>>(map, layout, period,
                                                                IndexDivisor(period));
        }
    }
};

} // namespace

QUANT_AFFINE_KERNELS(cuda, Cuda);

} // namespace quant::cuda
