// Asynchronous copies into shared memory, and rings of slots that hand them from warp to warp.
#pragma once

#include "job.cuh"

#if QUANT_TENSOR_CORES
namespace quant::cuda {

// Places in shared memory are passed around as addresses, from shared_memory() on.
extern __shared__ __align__(1024) uint8_t all_shared_memory[];
QUANT_DEVICE int shared_memory() {
    return static_cast<int>(__cvta_generic_to_shared(all_shared_memory));
}
template <class T> QUANT_DEVICE T *shared(int address) {
    return reinterpret_cast<T *>(all_shared_memory + (address - shared_memory()));
}

// Stops the compiler from working a value out any later, or again at each use.
template <class T> QUANT_DEVICE void keep_in_register(T &value) { asm volatile("" : "+r"(value)); }

// The same for the assembler, which sees through the above when it is short of registers.
QUANT_DEVICE int opaque(int value) { return __shfl_sync(whole_warp, value, threadIdx.x % 32); }
QUANT_DEVICE int opaque_for_warp(int value) { return __shfl_sync(whole_warp, value, 0); }

// Copies `valid` bytes, and pads them with zeros to `Bytes`.
template <int Bytes> QUANT_DEVICE void copy_async(int to, const void *from, int valid) {
    if constexpr (Bytes == 16)
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(valid));
    else
        asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
                     "r"(valid));
}

// As copy_async<16>(), for the end of an array, which 16 bytes would overrun.
QUANT_DEVICE void copy_now(int to, const uint8_t *from, int valid) {
#pragma unroll 1
    for (int i = 0; i < 16; ++i) shared<uint8_t>(to)[i] = i < valid ? from[i] : 0;
    __threadfence_block();
}

// For an instruction that a whole warp comes to.
#define QUANT_BY_ONE_LANE(instruction)                                                             \
    "{ .reg .pred one; elect.sync _|one, -1; @one " instruction " }"

struct Barrier {
    int address;

    QUANT_DEVICE void set_up(int arrivals) const {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
#if QUANT_HOPPER
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    }

    QUANT_DEVICE void arrive() const {
        asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address)
                     : "memory");
    }

    // Arrives once this thread's calls of copy_async() have ended.
    QUANT_DEVICE void arrive_after_copies() const {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
    }

    // Waits for the barrier to open for an even (0) or an odd (1) time, counting from zero.
    QUANT_DEVICE void wait(uint32_t parity) const {
#if __CUDA_ARCH__ >= 900
#define QUANT_WAIT "mbarrier.try_wait"
#else
#define QUANT_WAIT "mbarrier.test_wait"
#endif
        asm volatile("{ .reg .pred open; again: " QUANT_WAIT
                     ".parity.shared.b64 open, [%0], %1; @!open bra again; }" ::"r"(address),
                     "r"(parity)
                     : "memory");
#undef QUANT_WAIT
    }

    // Arrives, and has the barrier also wait for so many bytes from copy_box().
    QUANT_DEVICE void expect(int bytes) const {
#if QUANT_HOPPER
        asm volatile(
            QUANT_BY_ONE_LANE("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;")::"r"(address),
            "r"(bytes)
            : "memory");
#endif
    }

    // Starts the copy engine on a box of a mapped matrix. What lies outside that becomes zeros.
    QUANT_DEVICE void copy_box(int to, const TensorMap &map, int column, int row) const {
#if QUANT_HOPPER
        asm volatile(
            QUANT_BY_ONE_LANE(
                "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                "[%0], [%1, {%2, %3}], [%4];")::"r"(to),
            "l"(&map), "r"(column), "r"(row), "r"(address)
            : "memory");
#endif
    }
};

QUANT_DEVICE void prefetch_map(const TensorMap &map) {
#if QUANT_HOPPER
    asm volatile(QUANT_BY_ONE_LANE("prefetch.tensormap [%0];")::"l"(&map));
#endif
}

// A thread's place in a ring. A slot is filled by the copying warps, and drained by the others.
class Ring {
  public:
    // Each slot has 16 bytes of barriers.
    QUANT_DEVICE Ring(int barriers, int memory, int slots, int slot_bytes)
        : barrier_(barriers), data_(memory), first_barrier_(barriers), first_data_(memory),
          end_barrier_(barriers + 16 * slots), slot_bytes_(slot_bytes) {}

    QUANT_DEVICE void keep_bounds() {
        for (int *bound : {&first_barrier_, &first_data_, &end_barrier_})
            *bound = opaque_for_warp(*bound);
    }

    QUANT_DEVICE int data() const { return data_; }
    QUANT_DEVICE Barrier filled(int ahead = 0) const { return {barrier_ + 16 * ahead}; }
    QUANT_DEVICE Barrier drained(int ahead = 0) const { return {barrier_ + 16 * ahead + 8}; }
    QUANT_DEVICE void await_room() const { drained().wait(lap_ ^ 1); } // open at first
    QUANT_DEVICE void await_data() const { filled().wait(lap_); }
    QUANT_DEVICE void advance() {
        barrier_ += 16, data_ += slot_bytes_;
        if (barrier_ == end_barrier_) barrier_ = first_barrier_, data_ = first_data_, lap_ ^= 1;
    }
    // The whole warp has done with the slot. One lane could always say so, but where warps refill
    // the slot compute-sanitizer would then see a race.
    QUANT_DEVICE void release(bool by_every_lane = !QUANT_HOPPER) {
        __syncwarp();
        if (by_every_lane || threadIdx.x % 32 == 0) drained().arrive();
        advance();
    }

  private:
    int barrier_, data_, first_barrier_, first_data_, end_barrier_, slot_bytes_;
    uint32_t lap_ = 0;
};

} // namespace quant::cuda
#endif
