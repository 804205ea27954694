/* The checks that pyffiops/frameworks/torch/overlap.py leaves in an exported program. */
#include <check/regions.h>

#include "operators.h"

enum { OP, LABELS, TENSORS, RESULTS };

static const char *word_at(const char *words, int64_t index) {
    for (; index > 0 && strchr(words, ' '); index--) words = strchr(words, ' ') + 1;
    return words;
}

/* The CPU and all GPUs share one space of addresses. */
static void find_overlap(const Slot *stack, char *message, size_t size) {
    size_t length = length_of(stack[TENSORS]);
    Region *regions = malloc((length + 1) * sizeof *regions);
    int64_t count = 0;
    for (size_t i = 0; regions && i < length; i++) {
        Tensor tensor;
        bool has_elements =
            !describe_handle(handle_of(item_of(stack[TENSORS], i)), false, &tensor) &&
            tensor.dtype && tensor.ndim <= PFO_MAX_AXES;
        for (int axis = 0; has_elements && axis < tensor.ndim; axis++)
            has_elements = tensor.shape[axis] != 0;
        if (has_elements)
            regions[count++] = (Region){(int64_t)i,
                                        (uintptr_t)tensor.data,
                                        dtype_sizes[tensor.dtype],
                                        tensor.ndim,
                                        tensor.shape,
                                        tensor.strides,
                                        0,
                                        0};
    }
    const char *op = "", *labels = "";
    torch.text(handle_of(stack[OP]), &op);
    torch.text(handle_of(stack[LABELS]), &labels);
    Overlap found = {0};
    if (!regions) {
        snprintf(message, size, "%s(): out of memory.", op);
    } else if (count > 1 && pfo_find_overlap(regions, count, &found)) {
        const char *first = word_at(labels, found.first), *second = word_at(labels, found.second);
        snprintf(message, size,
                 "%s(): %.*s and %.*s are both written, but overlap in memory. Give each its own "
                 "array.",
                 op, (int)strcspn(first, " "), first, (int)strcspn(second, " "), second);
    }
    free(regions);
}

void require_disjoint(Slot *stack, uint64_t argument_count, UNUSED uint64_t output_count) {
    char message[1024] = "";
    find_overlap(stack, message, sizeof message);
    for (uint64_t i = 0; i < argument_count; i++)
        free_value(i < TENSORS ? PFO_KIND_STR : PFO_KIND_ARRAY_LIST, stack[i]);
    if (message[0]) throw_error(message);
}
