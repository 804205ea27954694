#include "gpu.h"

#include <pthread.h>
#include <stdio.h>

enum {
    MAX_GPUS = 128,
    EVENT_BLOCKING_SYNC = 1,
    EVENT_DISABLE_TIMING = 2,
    CAPTURE_MODE_RELAXED = 2,
    POOL_RELEASE_THRESHOLD = 4,
    POINTER_DEVICE_ORDINAL = 9,
};

static Gpu gpus[2][MAX_GPUS];

int pfo_gpu_count(int kind, int *count) {
    const Driver *driver;
    int error = driver_open(kind, &driver);
    return error ? error : driver->device_count(count);
}

int gpu_relax(const Gpu *gpu) {
    int mode = CAPTURE_MODE_RELAXED;
    gpu->driver->swap_capture_mode(&mode);
    return mode;
}

void gpu_unrelax(const Gpu *gpu, int mode) { gpu->driver->swap_capture_mode(&mode); }

/* The default pool returns its memory at every synchronisation, which makes the next allocation
 * take milliseconds. It belongs to the whole process, so we tune a pool of our own. */
static void create_pool(Gpu *gpu) {
    PoolProperties pinned_on_device = {1, 0, 1, gpu->index, {0}};
    uint64_t kept = UINT64_C(256) << 20;
    int mode = gpu_relax(gpu);
    if (gpu->driver->pool_create(&gpu->pool, &pinned_on_device) == 0)
        gpu->driver->pool_set(gpu->pool, POOL_RELEASE_THRESHOLD, &kept);
    else
        gpu->pool = NULL;
    gpu_unrelax(gpu, mode);
}

static int prepare(Gpu *gpu, int kind, int index) {
    int count, device, error = pfo_gpu_count(kind, &count);
    if (error || index >= count) return error ? error : GPU_INVALID_DEVICE;
    driver_open(kind, &gpu->driver);
    gpu->kind = kind;
    gpu->index = index;
    if (kind == PFO_CUDA) {
        if ((error = gpu->driver->device_get(&device, index))) return error;
        if ((error = gpu->driver->context_retain(&gpu->context, device))) return error;
        create_pool(gpu);
    }
    atomic_store(&gpu->ready, true);
    return 0;
}

static int find(int kind, int index, Gpu **found) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (index < 0 || index >= MAX_GPUS) return GPU_INVALID_DEVICE;
    if (driver_was_forked()) return GPU_FORKED;
    Gpu *gpu = *found = &gpus[kind == PFO_ROCM][index];
    if (atomic_load(&gpu->ready)) return 0;
    pthread_mutex_lock(&lock);
    int error = atomic_load(&gpu->ready) ? 0 : prepare(gpu, kind, index);
    pthread_mutex_unlock(&lock);
    return error;
}

static int enter_cuda(GpuScope *scope, const Gpu *gpu) {
    int error = gpu->driver->context_get(&scope->previous_context);
    if (error || scope->previous_context == gpu->context) return error;
    /* To CUDA's runtime no context means device 0, so leaving that current changes nothing, and
     * saves two driver calls in each later call. */
    scope->switched = scope->previous_context || gpu->index != 0;
    return gpu->driver->context_set(gpu->context);
}

static int enter_rocm(GpuScope *scope, const Gpu *gpu) {
    int error = gpu->driver->get_device(&scope->previous_index);
    if (error || scope->previous_index == gpu->index) return error;
    scope->switched = true;
    return gpu->driver->set_device(gpu->index);
}

int gpu_enter(GpuScope *scope, int kind, int index) {
    Gpu *gpu;
    *scope = (GpuScope){0};
    int error = find(kind, index, &gpu);
    if (error) return error;
    scope->gpu = gpu;
    return kind == PFO_CUDA ? enter_cuda(scope, gpu) : enter_rocm(scope, gpu);
}

void gpu_leave(GpuScope *scope) {
    if (!scope->switched) return;
    if (scope->gpu->kind == PFO_CUDA)
        scope->gpu->driver->context_set(scope->previous_context);
    else
        scope->gpu->driver->set_device(scope->previous_index);
}

bool gpu_is_capturing(const Gpu *gpu, void *stream) {
    int status = 0;
    if (stream != gpu_stream(gpu->kind, NULL)) gpu->driver->is_capturing(stream, &status);
    return status != 0;
}

int gpu_record(const Gpu *gpu, void *stream, void **event) {
    unsigned flags = EVENT_DISABLE_TIMING | EVENT_BLOCKING_SYNC;
    int error = *event ? 0 : gpu->driver->event_create(event, flags);
    return error ? error : gpu->driver->event_record(*event, stream);
}

int gpu_order(const Gpu *gpu, void *first, void *then) {
    void *event = NULL;
    int error = gpu_record(gpu, first, &event);
    if (!error) error = gpu->driver->stream_wait(then, event, 0);
    if (event) gpu->driver->event_destroy(event);
    return error;
}

int gpu_allocate(const Gpu *gpu, void *stream, size_t bytes, void **memory) {
    if (bytes >> 48) return GPU_OUT_OF_MEMORY;
    if (gpu->kind == PFO_ROCM) return gpu->driver->allocate_async(memory, bytes, stream);
    if (gpu->pool) return gpu->driver->pool_allocate(memory, bytes, gpu->pool, stream);
    return gpu->driver->allocate(memory, bytes);
}

void gpu_free(const Gpu *gpu, void *stream, void *memory) {
    if (gpu->kind == PFO_ROCM || gpu->pool) {
        gpu->driver->free_async(memory, stream);
    } else {
        gpu->driver->synchronize();
        gpu->driver->free(memory);
    }
}

int pfo_gpu_locate(uintptr_t address, int *index) {
    const Driver *driver;
    int error = driver_open(PFO_CUDA, &driver);
    return error ? error
                 : driver->pointer_attribute(index, POINTER_DEVICE_ORDINAL, (void *)address);
}

void pfo_gpu_await(int kind, int index, uintptr_t event) {
    GpuScope scope;
    if (gpu_enter(&scope, kind, index) == 0) {
        int mode = gpu_relax(scope.gpu);
        scope.gpu->driver->event_await((void *)event);
        scope.gpu->driver->event_destroy((void *)event);
        gpu_unrelax(scope.gpu, mode);
    }
    gpu_leave(&scope);
}

static const char *own_explanation(int kind, int error) {
    switch (error) {
    case GPU_NO_DRIVER:
        return kind == PFO_CUDA ? "there is no driver for CUDA here (libcuda.so.1 was not found)"
                                : "no HIP runtime (libamdhip64.so) is loaded in this process";
    case GPU_OLD_DRIVER: return "the GPU driver is too old: CUDA 11.2 or ROCm 5.2 is needed";
    case GPU_NO_DEVICE: return "the driver sees no GPU";
    case GPU_INVALID_DEVICE: return "there is no GPU of that number";
    case GPU_FORKED:
    case GPU_NOT_INITIALIZED:
        return "the GPU cannot be used in a process forked after its parent used one. "
               "Start workers with the 'spawn' method";
    default: return NULL;
    }
}

void pfo_gpu_explain(int kind, int error, char *text, size_t size) {
    const char *words = own_explanation(kind, error);
    if (words) {
        snprintf(text, size, "%s", words);
        return;
    }
    const Driver *driver;
    driver_open(kind, &driver);
    if (driver->error_text) driver->error_text(error, &words);
    if (driver->hip_error_text) words = driver->hip_error_text(error);
    snprintf(text, size, "%s (%s error %d)", words ? words : "unknown error",
             kind == PFO_CUDA ? "CUDA" : "HIP", error);
}
