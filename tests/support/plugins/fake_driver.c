/* Stands in for libcuda.so.1 and libamdhip64.so: two GPUs whose memory is the host's, and on which
 * all work is done at once. It shows which device is current, which one card cannot. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local intptr_t context; /* the device's number plus 1, or 0 for none */
static int live, waits, capture, spoilt;

/* 1: a stream is capturing. 2: so is one that the default stream waits for. */
void fake_capture(int kind) { capture = kind; }
int fake_spoilt(void) { return spoilt; }
static int on_stream(intptr_t stream) { return spoilt += capture == 2 && stream == 1, 0; }

int fake_current(void) { return (int)context - 1; }
int fake_live_allocations(void) { return live; }
int fake_waits(void) { return waits; }

#define SUCCEEDS(name)                                                                             \
    int name() { return 0; }
SUCCEEDS(cuInit)
SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuThreadExchangeStreamCaptureMode)
SUCCEEDS(cuMemPoolSetAttribute)
SUCCEEDS(cuGetErrorString)
SUCCEEDS(cuModuleLoadData)
SUCCEEDS(cuModuleGetFunction)
SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuPointerGetAttribute)

int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuDevicePrimaryCtxRetain(intptr_t *primary, int device) { return *primary = device + 1, 0; }
int cuCtxGetCurrent(intptr_t *current) { return *current = context, 0; }
int cuCtxSetCurrent(intptr_t current) { return context = current, 0; }
int cuEventCreate(intptr_t *event) { return *event = 1, 0; }
int cuEventRecord(void *event, intptr_t stream) { return on_stream(stream); }
int cuStreamWaitEvent(intptr_t stream) { return waits++, on_stream(stream); }
int cuStreamIsCapturing(intptr_t stream) { return capture == 2 && stream == 1 ? 906 : 0; }
int cuCtxSynchronize(void) { return spoilt += capture != 0, 0; }
int cuMemPoolCreate(intptr_t *pool, const int *properties) { return *pool = properties[3] + 1, 0; }
int cuMemFree_v2(void *memory) { return free(memory), live--, 0; }
int cuMemFreeAsync(void *memory, intptr_t stream) {
    return cuMemFree_v2(memory), on_stream(stream);
}
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }

int cuMemsetD8Async(void *to, unsigned char byte, size_t size) { return memset(to, byte, size), 0; }

int cuMemAlloc_v2(void **memory, size_t size) {
    return size > 1 << 30 || posix_memalign(memory, 256, size) ? 2 : (live++, 0);
}
int cuMemAllocFromPoolAsync(void **memory, size_t size, intptr_t pool) {
    return pool == context ? cuMemAlloc_v2(memory, size) : 201;
}

int hipGetDevice(int *device) { return *device = context ? fake_current() : 0, 0; }
int hipSetDevice(int device) { return context = device + 1, 0; }
const char *hipGetErrorString() { return "fake"; }

#define ALIAS(name, other) __typeof__(other) name __attribute__((alias(#other)))
ALIAS(cuMemcpyHtoD_v2, cuMemcpyDtoDAsync_v2);
ALIAS(cuMemcpyDtoH_v2, cuMemcpyDtoDAsync_v2);
ALIAS(hipInit, cuInit);
ALIAS(hipMemsetD8Async, cuMemsetD8Async);
ALIAS(hipGetDeviceCount, cuDeviceGetCount);
ALIAS(hipEventCreateWithFlags, cuEventCreate);
ALIAS(hipEventRecord, cuInit);
ALIAS(hipEventQuery, cuInit);
ALIAS(hipEventSynchronize, cuInit);
ALIAS(hipEventDestroy, cuInit);
ALIAS(hipStreamWaitEvent, cuStreamWaitEvent);
ALIAS(hipStreamIsCapturing, cuInit);
ALIAS(hipThreadExchangeStreamCaptureMode, cuInit);
ALIAS(hipDeviceSynchronize, cuInit);
ALIAS(hipMallocAsync, cuMemAlloc_v2);
ALIAS(hipFreeAsync, cuMemFree_v2);
ALIAS(hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2);
ALIAS(hipMemcpyWithStream, cuMemcpyDtoDAsync_v2);
