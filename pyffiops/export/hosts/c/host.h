/* What the generated functions of the C host call. */
#ifndef PFO_C_HOST_H
#define PFO_C_HOST_H

#include <library/library.h>

#define PFO_NO_DLPACK_HEADER
#include "types.h"

/* The place of `k: int | int32[B]`. One of the two is NULL. */
typedef struct ArrayOrNumber {
    void *array, *number;
} ArrayOrNumber;

/* Each of `places` points to a parameter's value or to an output's place, or is NULL for None. An
 * array, an object and a str are given by their own pointers. Returns a PfoStatus. */
int call_from_c(const Plan *plan, void *const *places, const DLDevice *device, void *stream);

const char *last_error(void);
int set_num_threads(int count);

/* tensors.c. An output's `object` is its DLTensor. */
void describe_tensor(const DLTensor *given, Tensor *tensor);
int allocate_tensor(Call *call, int output, int64_t item, Tensor *tensor);
void free_tensor(DLTensor *tensor, void *stream);
int dtype_of_dlpack(DLDataType type);
int device_of_dlpack(DLDevice device);

/* Generated: DLPack's type for each PfoDType, and the reverse, by code and bytes. */
enum { DLPACK_CODES = 32, LARGEST_ELEMENT = 16 };
extern const DLDataType dlpack_types[];
extern const uint8_t dtypes_by_dlpack[DLPACK_CODES][LARGEST_ELEMENT + 1];

#endif
