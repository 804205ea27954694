// A kernel that lets the next one start at once, and only later writes what that one reads.
#include <pyffiops.hpp>

struct Copies {
    static constexpr int capacity = 8;
    const uint8_t *from[capacity];
    uint8_t *to[capacity];
    int64_t size[capacity];
};

static __global__ void copy_late(Copies copies) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    for (int i = 0; i < 50; ++i) __nanosleep(100000);
    for (int i = 0; i < Copies::capacity; ++i)
        for (int64_t j = threadIdx.x; j < copies.size[i]; j += blockDim.x)
            copies.to[i][j] = copies.from[i][j];
}

PFO_OP(copy_, "(sources: list[uint8[...]], targets: list[Mut[uint8[...]]])");
static void copy(pfo::Context context, pfo::List<pfo::Array<const uint8_t>> sources,
                 pfo::List<pfo::Array<uint8_t>> targets) {
    if (sources.size() > Copies::capacity) throw std::invalid_argument("too many arrays");
    Copies copies = {};
    for (int i = 0; i < sources.size(); ++i) {
        copies.from[i] = sources[i].data(), copies.to[i] = targets[i].data();
        copies.size[i] = sources[i].size();
    }
    copy_late<<<1, 1024, 0, context.stream()>>>(copies);
}
PFO_KERNELS(copy_, cuda, copy);
