/* The ops of the plugin deployed 1, written by `pyffiops export`. Link to libdeployed_ops.so.
 *
 * An op returns PFO_STATUS_OK, or another status with a message in deployed_ops_error(). It takes
 * all its parameters, then a place for each output, then a stream, which is NULL on the CPU and
 * for a GPU's default stream. NULL also stands for None.
 *
 * The place of an array output is a DLTensor pointer. If that is NULL, the op allocates the
 * output, and you free it with deployed_ops_free_tensor. Otherwise the op writes to the tensor
 * that it points to. */
#ifndef PYFFIOPS_EXPORTED_deployed_ops_H
#define PYFFIOPS_EXPORTED_deployed_ops_H

#define DEPLOYED_OPS_FORMAT 1

/* The types that the headers of all exported libraries share. */
#ifndef PYFFIOPS_EXPORTED_TYPES_1
#define PYFFIOPS_EXPORTED_TYPES_1

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if !defined(DLPACK_DLPACK_H_) && !defined(PFO_NO_DLPACK_HEADER) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#elif __has_include(<ATen/dlpack.h>)
#include <ATen/dlpack.h>
#endif
#endif

/* The part of DLPack that the ops need. To use a dlpack.h of your own, include it first. */
#ifndef DLPACK_DLPACK_H_
typedef enum {
    kDLCPU = 1,
    kDLCUDA = 2,
    kDLCUDAHost = 3,
    kDLOpenCL = 4,
    kDLROCM = 10,
    kDLROCMHost = 11,
    kDLExtDev = 12,
    kDLCUDAManaged = 13
} DLDeviceType;

typedef enum {
    kDLInt = 0,
    kDLUInt = 1,
    kDLFloat = 2,
    kDLBfloat = 4,
    kDLComplex = 5,
    kDLBool = 6,
    kDLFloat8_e3m4 = 7,
    kDLFloat8_e4m3 = 8,
    kDLFloat8_e4m3b11fnuz = 9,
    kDLFloat8_e4m3fn = 10,
    kDLFloat8_e4m3fnuz = 11,
    kDLFloat8_e5m2 = 12,
    kDLFloat8_e5m2fnuz = 13,
    kDLFloat8_e8m0fnu = 14,
    kDLFloat4_e2m1fn = 17
} DLDataTypeCode;

typedef struct {
    DLDeviceType device_type;
    int32_t device_id;
} DLDevice;

typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} DLDataType;

typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL means dense and row-major */
    uint64_t byte_offset;
} DLTensor;
#endif

/* What an op returns. After a failure, the library's `error` function has the message. */
enum {
    PFO_STATUS_OK = 0,
    PFO_STATUS_KERNEL_ERROR = 1, /* the kernel or the device failed */
    PFO_STATUS_VALUE_ERROR = 2,  /* an argument was refused */
    PFO_STATUS_MEMORY_ERROR = 3
};

typedef struct PfoComplex {
    double real, imag;
} PfoComplex;

typedef struct PfoTensors {
    DLTensor *const *items;
    int64_t count;
} PfoTensors;

typedef struct PfoInts {
    const int64_t *items;
    int64_t count;
} PfoInts;

typedef struct PfoFloats {
    const double *items;
    int64_t count;
} PfoFloats;

typedef struct PfoStrings {
    const char *const *items;
    int64_t count;
} PfoStrings;

/* As an output it is followed by a NUL, which `count` leaves out. */
typedef struct PfoBytes {
    const char *items;
    int64_t count;
} PfoBytes;

#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The message of this thread's latest failure, until its next one. */
const char *deployed_ops_error(void);

/* Frees an output that an op allocated; on a GPU, after the work now queued on `stream`. */
void deployed_ops_free_tensor(DLTensor *tensor, void *stream);

/* Frees the `items` of a list, a str or bytes that an op allocated. Free a list's tensors first. */
void deployed_ops_free_items(const void *items);

/* Waits for the calls and the GPU work that use an object, and destroys it. */
void deployed_ops_free_object(void *object);

/* Sets the most threads that one kernel uses, counting the caller's. */
int deployed_ops_set_num_threads(int count);

/* Promises that no call is given two mappings of the same memory, which saves looking. */
void deployed_ops_assume_private_memory(bool is_private);

/* The version of the calling convention that the library was exported with. */
int deployed_ops_format(void);

/* total(x: float32[N], xs: list[Mut[float32[N]]], k: int | int32[1], n: int | None, f: float, b:
 * bool, z: complex, s: str, data: bytes, ints: list[int], floats: list[float], strs: list[str],
 * dtype: type[Q]) -> (y: Q[N], sum: float, text: str) */
int deployed_ops_total(const DLTensor *x, PfoTensors xs, const DLTensor *k, const int64_t *_or_k,
    const int64_t *n, double f, bool b, PfoComplex z, const char *s, PfoBytes data, PfoInts ints,
    PfoFloats floats, PfoStrings strs, DLDataType dtype, DLTensor **y, double *sum, PfoBytes *text,
    void *stream);

/* twice(x: float32[N]) -> (y: float32[N]) */
int deployed_ops_twice(const DLTensor *x, DLTensor **y, void *stream);

#ifdef __cplusplus
}
#endif

#endif
