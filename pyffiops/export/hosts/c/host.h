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

/* The calls of one op that have passed. It begins as NULL. */
typedef _Atomic(const struct Memo *) Memos;

/* Each of `places` points to a parameter's value or to an output's place, or is NULL for None. An
 * array, an object and a str are given by their own pointers. Returns a PfoStatus. */
int call_from_c(const Plan *plan, Memos *memos, void *const *places, const DLDevice *device,
                void *stream);

/* errors.c: the message of the calling thread. */
const char *last_error(void);
COLD PRINTF_LIKE(1, 2) void set_error(const char *format, ...);

int set_num_threads(int count);

/* memo.c. `repeat_call` returns a PfoStatus, or else why the call needs the full check. */
enum { NOT_SEEN = -1, NOT_REPEATED = -2 };
int repeat_call(const Plan *plan, Memos *memos, void *const *places);
void remember_call(Memos *memos, const Check *check, void *const *places);

/* tensors.c. An output's `object` is its DLTensor. */
void describe_tensor(const DLTensor *given, Tensor *tensor);
int allocate_tensor(Call *call, int output, int64_t item, Tensor *tensor);
DLTensor *tensor_like(const DLTensor *like, size_t bytes); /* with that much memory on the CPU */
bool is_private(const DLTensor *tensor);                   /* as in PRIVATE_MEMORY */
extern atomic_bool assumes_private_memory;
void free_tensor(DLTensor *tensor, void *stream);
int dtype_of_dlpack(DLDataType type);
int device_of_dlpack(DLDevice device);

/* Generated: DLPack's type for each PfoDType, and the reverse, by code and bytes. */
enum { DLPACK_CODES = 32, LARGEST_ELEMENT = 16 };
extern const DLDataType dlpack_types[];
extern const uint8_t dtypes_by_dlpack[DLPACK_CODES][LARGEST_ELEMENT + 1];

#endif
