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
