// Chooses a tiling, by estimating the time of each that fits the device.
#include "tiling.cuh"

#include <map>

#include "../launch.cuh"

namespace quant::cuda {
namespace {

constexpr int most_cluster = 4, most_box_rows = 256;

struct Device {
    int shared_bytes;
    bool is_for_hopper;
    int at_once[most_cluster + 1]; // clusters of each size, with a thread block to a multiprocessor
};

Device describe(Context context) {
    Device device = {device_attribute(context, cudaDevAttrMaxSharedMemoryPerBlockOptin),
                     built_for(context).is_for_hopper != 0,
                     {0, device_attribute(context, cudaDevAttrMultiProcessorCount)}};
#if CUDART_VERSION >= 12000
    if (!device.is_for_hopper) return device;
    cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize, device.shared_bytes);
    for (unsigned size = 2; size <= most_cluster; ++size) {
        cudaLaunchAttribute cluster = {};
        cluster.id = cudaLaunchAttributeClusterDimension, cluster.val.clusterDim = {size, 1, 1};
        cudaLaunchConfig_t config = {};
        config.gridDim = size, config.blockDim = 32, config.dynamicSmemBytes = device.shared_bytes;
        config.attrs = &cluster, config.numAttrs = 1;
        if (cudaOccupancyMaxActiveClusters(&device.at_once[size], probe, &config))
            cudaGetLastError();
    }
#endif
    return device;
}

// A problem, one of its kernels, and a tiling that is being completed.
struct Candidate : Tiling {
    const Device &device;
    const Problem &problem;
    const Kernels &format;
    Variant variant;

    void set_strands() {
        int wanted = 16 / problem.alignment,
            rows = variant.is_backward ? problem.length : problem.outputs;
        int most = variant.is_backward ? most_strands : 4; // forward, more would crowd the banks
        is_mapped = device.is_for_hopper && wanted <= lesser(most, rows);
        maps_scales = is_mapped && problem.mapped_block;
        copies = !is_mapped || (format.has_scales && !maps_scales);
        for (strand_shift = 0; is_mapped && strands() < wanted;) ++strand_shift;
    }

    // Given the warps in a team and the teams. Each of these three returns whether they are
    // possible.
    bool set_copying_warps() {
        if (variant.lends_registers()) {
            copying_warps = 4 / teams;
            return teams * warps == 8 && teams <= 4;
        }
        int wanted = copies ? greater(4 / teams, 2) : 1;
        copying_warps = lesser(wanted, variant.most_threads() / 32 / teams - warps);
        return copying_warps >= 1;
    }

    bool set_window() {
        outputs = 16 * variant.tiles() * warps;
        window_rows = variant.is_backward ? variant.stage_length() : outputs;
        window_columns = variant.is_backward ? greater(outputs, format.values) : slice_columns;
        window_bytes = window_columns / format.values * format.bytes;
        is_swizzled = format.has_scales && variant.may_swizzle();
        window_pitch = is_swizzled ? box_row_bytes : pitch_for(window_bytes, problem.alignment);
        bool is_narrow = maps_scales && problem.mapped_block == 64 && is_swizzled;
        scale_pitch = is_narrow ? narrow_scale_pitch : wide_scale_pitch;
        strand_bytes = 128 * cdiv(window_rows / strands() * window_pitch, 128);
        weight_slot_bytes = scales_at() + format.has_scales * window_rows * scale_pitch;
        if (is_swizzled) weight_slot_bytes = cdiv(weight_slot_bytes, 1024) * 1024;
        if (variant.is_boxed()) weight_slot_bytes += 128; // for the reads past a block
        return variant.is_backward ? slice_columns % outputs == 0 && outputs <= window_columns
                                   : outputs <= most_box_rows;
    }

    // More windows in flight than these only make memory slower.
    bool set_slots() {
        auto fits = [this](int windows, int ins) {
            int rings = windows * weight_slot_bytes + ins * variant.in_slot_bytes();
            int decoding = variant.decoding_bytes(format.table_bytes, teams * warps);
            int sums = 4 * variant.rows * (outputs + sum_padding);
            int bytes = header_bytes + greater(decoding + teams * rings,
                                               variant.adds_in_turn() ? sums : teams * sums);
            if (bytes > device.shared_bytes || teams * (windows + ins) > most_slots) return false;
            weight_slots = windows, in_slots = ins, shared_bytes = bytes;
            return true;
        };
        int most_ins = variant.is_exact() ? 3 : variant.rows == 64 ? 8 : 5;
        if (!fits(2, 2)) return false;
        while (in_slots < lesser(most_ins, 4) && fits(2, in_slots + 1)) continue;
        if (teams == 1 || (variant.is_boxed() && variant.rows <= 64)) fits(3, in_slots);
        while (in_slots < most_ins && fits(weight_slots, in_slots + 1)) continue;
        return true;
    }

    // A stage of every team. The four schedulers each take a share of the warps.
    double multiplying_cycles() const {
        double decoding = variant.is_boxed()     ? 189
                          : variant.uses_wgmma() ? (format.decoding == Decoding::slow ? 224 : 164)
                          : variant.is_exact()   ? 0
                                                 : 288;
        double per_row = variant.uses_wgmma() ? 0.94
                         : variant.is_float32 ? 19
                         : variant.is_exact() ? 8.5
                                              : 4.8;
        double latency = variant.is_boxed()                         ? 643
                         : variant.is_exact() && format.table_bytes ? 120
                                                                    : 179;
        double per_1000_weights =
            (decoding + per_row * variant.rows) * cdiv(warps * teams, 4) + latency;
        return outputs / warps * variant.stage_length() / 1000.0 * per_1000_weights;
    }

    // The time, in cycles. The constants were fitted to some 24,000 timings on an H200, among which
    // the tiling with the least estimate is on average 2% slower than the best.
    double cycles() const {
        int rows = lesser(problem.rows, variant.rows), length = variant.stage_length();
        double w_bytes = 1.0 * outputs * length * format.bytes / format.values;
        double in_bytes = 2.0 * rows * length * (variant.is_float32 ? 3 : 1);
        double by_warps = !is_mapped * w_bytes / 2.9 + !device.is_for_hopper * in_bytes / 10;
        double copying = teams * (w_bytes + in_bytes) / 105 +
                         by_warps / greater(copying_warps - variant.uses_wgmma(), 1);
        bool outruns_copies =
            variant.uses_wgmma() && !variant.is_backward && format.decoding == Decoding::quick;
        double waiting = in_slots >= 3          ? 1
                         : outruns_copies       ? 1.35
                         : variant.uses_wgmma() ? 1.11
                                                : 1.17;
        double stage = hypot(multiplying_cycles(), copying) * waiting;

        double starting = 280 * teams * (warps + copying_warps);
        double writing = 2880 * (cluster - 1) + (cluster > 1) * 0.13 * rows * outputs;
        int64_t tiles = cdiv(problem.rows, variant.rows) * cdiv(problem.outputs, outputs);
        int64_t stages = cdiv(cdiv(problem.length, length), teams * cluster);
        return cdiv(tiles, device.at_once[cluster]) * (starting + stages * stage + writing);
    }
};

// Improves on `best`, which takes `least` cycles, with the tilings of one kernel.
void search(Candidate c, void (*function)(Job), Plan &best, double &least) {
    c.set_strands();
    int step = c.variant.uses_wgmma() ? 4 : 1;
    for (c.warps = step; c.warps <= 16; c.warps += step) {
        for (c.teams = 1; c.teams <= 8; ++c.teams) {
            if (!c.set_copying_warps() || !c.set_window() || !c.set_slots()) continue;
            for (c.cluster = 1; c.cluster <= most_cluster && c.device.at_once[c.cluster];
                 ++c.cluster) {
                if (double cycles = c.cycles(); cycles < least)
                    least = cycles, best = {c.variant, function, c};
            }
        }
    }
}

Plan best_plan(const Device &device, const Problem &problem) {
    const Kernels &kernels = *problem.kernels;
    bool is_exact = !kernels.is_backward && !kernels.is_float32 && problem.rows <= most_exact_rows;
    Plan best = {};
    double least = INFINITY;
    for (auto [rows, function] : kernels.variants) {
        Variant variant = {rows, kernels.is_backward, kernels.is_float32, device.is_for_hopper};
        if (!function || !variant.exists() || variant.is_exact() != is_exact) continue;
        if (!is_exact || rows >= problem.rows)
            search({{}, device, problem, kernels, variant}, function, best, least);
    }
    return best;
}

} // namespace

Plan plan_for(Context context, const Problem &problem) {
    // A search takes longer than a launch, so each thread remembers its plans.
    constexpr size_t most_plans = 4096;
    thread_local std::map<int, Device> devices;
    thread_local std::map<Problem, Plan> plans;
    if (auto found = plans.find(problem); found != plans.end()) return found->second;
    if (plans.size() == most_plans) plans.clear();
    if (!devices.count(problem.device)) devices[problem.device] = describe(context);
    const Device &device = devices[problem.device];
    Plan plan = best_plan(device, problem);
    if (plan.function)
        cudaFuncSetAttribute(plan.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             device.shared_bytes);
    return plans[problem] = plan;
}

} // namespace quant::cuda
