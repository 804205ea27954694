/* The CUDA driver and the HIP runtime, opened on first use. Their calls mirror each other, so one
 * table serves both. Every function returns the vendor's error code, 0 for success. */
#ifndef PFO_DRIVER_H
#define PFO_DRIVER_H

#include <pyffiops/abi.h>

enum {
    GPU_OUT_OF_MEMORY = 2,
    GPU_NOT_INITIALIZED = 3,
    GPU_NO_DEVICE = 100,
    GPU_INVALID_DEVICE = 101,
    GPU_NO_DRIVER = -1, /* the negative ones are our own */
    GPU_OLD_DRIVER = -2,
    GPU_FORKED = -3,
};

/* CUmemPoolProps */
typedef struct PoolProperties {
    int allocation_type, handle_types, location_type, location_id;
    char reserved[72];
} PoolProperties;

/* X(field, CUDA's name, HIP's name or NULL, parameters) */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(init, "cuInit", "hipInit", (unsigned))                                                       \
    X(device_count, "cuDeviceGetCount", "hipGetDeviceCount", (int *))                              \
    X(event_create, "cuEventCreate", "hipEventCreateWithFlags", (void **, unsigned))               \
    X(event_record, "cuEventRecord", "hipEventRecord", (void *, void *))                           \
    X(event_query, "cuEventQuery", "hipEventQuery", (void *))                                      \
    X(event_await, "cuEventSynchronize", "hipEventSynchronize", (void *))                          \
    X(event_destroy, "cuEventDestroy_v2", "hipEventDestroy", (void *))                             \
    X(stream_wait, "cuStreamWaitEvent", "hipStreamWaitEvent", (void *, void *, unsigned))          \
    X(is_capturing, "cuStreamIsCapturing", "hipStreamIsCapturing", (void *, int *))                \
    X(swap_capture_mode, "cuThreadExchangeStreamCaptureMode",                                      \
      "hipThreadExchangeStreamCaptureMode", (int *))                                               \
    X(allocate, "cuMemAlloc_v2", "hipMalloc", (void **, size_t))                                   \
    X(free, "cuMemFree_v2", "hipFree", (void *))                                                   \
    X(synchronize, "cuCtxSynchronize", "hipDeviceSynchronize", (void))                             \
    X(copy, "cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync", (void *, const void *, size_t, void *))  \
    X(get_device, NULL, "hipGetDevice", (int *))                                                   \
    X(set_device, NULL, "hipSetDevice", (int))                                                     \
    X(allocate_async, NULL, "hipMallocAsync", (void **, size_t, void *))                           \
    X(free_async, "cuMemFreeAsync", "hipFreeAsync", (void *, void *))                              \
    X(error_text, "cuGetErrorString", NULL, (int, const char **))                                  \
    X(device_get, "cuDeviceGet", NULL, (int *, int))                                               \
    X(context_retain, "cuDevicePrimaryCtxRetain", NULL, (void **, int))                            \
    X(context_get, "cuCtxGetCurrent", NULL, (void **))                                             \
    X(context_set, "cuCtxSetCurrent", NULL, (void *))                                              \
    X(pool_create, "cuMemPoolCreate", NULL, (void **, const PoolProperties *))                     \
    X(pool_set, "cuMemPoolSetAttribute", NULL, (void *, int, void *))                              \
    X(pool_allocate, "cuMemAllocFromPoolAsync", NULL, (void **, size_t, void *, void *))           \
    X(upload, "cuMemcpyHtoD_v2", NULL, (void *, const void *, size_t))                             \
    X(download, "cuMemcpyDtoH_v2", NULL, (void *, const void *, size_t))                           \
    X(pointer_attribute, "cuPointerGetAttribute", NULL, (void *, int, const void *))               \
    X(module_load, "cuModuleLoadData", NULL, (void **, const void *))                              \
    X(module_function, "cuModuleGetFunction", NULL, (void **, void *, const char *))               \
    X(launch, "cuLaunchKernel", NULL,                                                              \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,       \
       void **, void **))

typedef struct Driver {
#define DRIVER_FIELD(field, cuda, hip, parameters) int(*field) parameters;
    DRIVER_FUNCTIONS(DRIVER_FIELD)
#undef DRIVER_FIELD
    const char *(*hip_error_text)(int);
} Driver;

/* Opens and initialises the driver of PFO_CUDA or PFO_ROCM. Even on failure it sets `driver`. */
int driver_open(int kind, const Driver **driver);

/* Whether this is a child of a process that had opened a driver, and so can use none. */
int driver_was_forked(void);

#endif
