// The host's side of a product on tensor cores, which is the same for every format.
#pragma once

#include <tuple>

#include "../../ops/linear.hpp"
#include "job.cuh"

namespace quant::cuda {

// What a format's decoding costs beside the others, where that was seen to change the best tiling.
enum class Decoding { quick, usual, slow };

// The kernels for one format, dtype and direction, and what the choice among them needs to know.
struct Kernels {
    int values, bytes, table_bytes; // of a block; in shared memory
    Decoding decoding;
    bool has_scales, is_backward, is_float32;
    bool interleaves; // whether they take x as interleave() leaves it
    struct {
        int rows;
        void (*function)(Job);
    } variants[5]; // by rising rows; those left over are zeros
};

struct Problem {
    const Kernels *kernels;
    int device, rows, outputs, length;
    int alignment;    // of the rows of W, up to 16
    int mapped_block; // NF4's block if the copy engine can read its absmax, or else 0

    auto key() const {
        return std::tie(kernels, device, rows, outputs, length, alignment, mapped_block);
    }
    bool operator<(const Problem &other) const { return key() < other.key(); }
};

struct Plan {
    Variant variant;
    void (*function)(Job); // null if nothing fits in the device's shared memory
    Tiling tiling;
};

// The plan that should be fastest. It depends on nothing but the problem, so results repeat.
Plan plan_for(Context context, const Problem &problem);

// Queues the product, given a job's weights and absmax. Returns false, having done nothing, if the
// device or the sizes do not suit.
template <class F> bool try_tensor_product(Context, const Kernels &, Job &, const Product<F> &);

} // namespace quant::cuda
