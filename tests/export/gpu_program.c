/* Calls compiled kernels and a launch on its own streams, and replays them from a CUDA graph. */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu_ops.h"
#include "launched_ops.h"

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "line %d: %s\n%s\n%s\n", __LINE__, #condition,                 \
                            gpu_ops_error(), launched_ops_error()),                                \
                    exit(1)))

enum { SIZE = 1000, DELAY = 30 };
static int64_t size = SIZE;
static cudaStream_t stream, other;

static DLTensor on_gpu(void) {
    DLTensor tensor = {NULL, {kDLCUDA, 0}, 1, {kDLFloat, 32, 1}, &size, NULL, 0};
    REQUIRE(!cudaMalloc(&tensor.data, 2 * SIZE * sizeof(float)));
    return tensor;
}

static bool is_all(const DLTensor *tensor, float value, cudaStream_t after) {
    float copy[SIZE];
    const char *first = (char *)tensor->data + tensor->byte_offset;
    REQUIRE(!cudaMemcpyAsync(copy, first, sizeof copy, cudaMemcpyDeviceToHost, after));
    REQUIRE(!cudaStreamSynchronize(after));
    for (int i = 0; i < SIZE; i++)
        if (copy[i] != value) return false;
    return true;
}

/* The first use of every kernel, and of the GPU by these libraries, is inside the capture. */
static void graph(void) {
    DLTensor x = on_gpu(), y = on_gpu(), *result = &y, *sum = NULL, *copy = NULL, repeated = x;
    repeated.strides = &(int64_t){0}; /* so it is copied into workspace */
    cudaGraph_t recorded;
    cudaGraphExec_t runnable;
    REQUIRE(!cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    REQUIRE(!gpu_ops_add(&x, &repeated, 0, &sum, stream));
    REQUIRE(!gpu_ops_scratch_copy(sum, 0, &copy, stream));
    REQUIRE(!launched_ops_axpy(copy, &x, 10, &result, stream));
    gpu_ops_free_tensor(sum, stream);
    gpu_ops_free_tensor(copy, stream);
    REQUIRE(!cudaStreamEndCapture(stream, &recorded));
    REQUIRE(!cudaGraphInstantiateWithFlags(&runnable, recorded, 0));
    for (int value = 1; value < 4; value++) {
        REQUIRE(!gpu_ops_fill_(&x, value, 0, stream) && !cudaGraphLaunch(runnable, stream));
        REQUIRE(is_all(&y, 21.0f * value, stream));
    }
}

/* Neither stream waits for the default one, so work on any other stream would come too soon. */
static void streams(void) {
    DLTensor x = on_gpu(), *sum = NULL, *result = NULL, *fetched = NULL;
    x.byte_offset = 4;
    REQUIRE(!gpu_ops_fill_(&x, 3, DELAY, stream) && !gpu_ops_add(&x, &x, DELAY, &sum, stream));
    REQUIRE(!launched_ops_axpy(sum, &x, 2, &result, stream) && is_all(result, 15, stream));
    REQUIRE(result->device.device_type == kDLCUDA);
    gpu_ops_free_tensor(sum, stream);
    launched_ops_free_tensor(result, NULL);

    gpu_ops_Kept *kept;
    REQUIRE(!gpu_ops_fill_(&x, 4, DELAY, stream) && !gpu_ops_keep(&x, &kept, stream));
    REQUIRE(!gpu_ops_fetch(kept, &fetched, &x.device, other) && is_all(fetched, 4, other));
    gpu_ops_free_tensor(fetched, other);
    gpu_ops_free_object(kept);
}

static void refusals(void) {
    static float on_host[SIZE];
    DLTensor x = on_gpu(), *result = NULL;
    x.device.device_id = 100;
    REQUIRE(gpu_ops_fill_(&x, 0, 0, stream) && strstr(gpu_ops_error(), "no device of that number"));
    x.device.device_id = 0, x.data = on_host;
    REQUIRE(gpu_ops_fill_(&x, 0, 0, stream) && strstr(gpu_ops_error(), "x claims to be on a GPU"));
    REQUIRE(gpu_ops_empty(INT64_C(1) << 45, &result, &x.device, NULL) == PFO_STATUS_MEMORY_ERROR);
    REQUIRE(!result && !cudaDeviceSynchronize());
}

int main(void) {
    REQUIRE(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    REQUIRE(!cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    graph();
    streams();
    refusals();
    puts("done");
    return 0;
}
