/* One GPU: making it current, ordering its streams and allocating on them.
 * Functions that return int return a driver error, which pfo_gpu_explain puts into words. */
#ifndef PFO_GPU_H
#define PFO_GPU_H

#include <stdatomic.h>
#include <stdbool.h>

#include "driver.h"

/* Naming the legacy stream outright keeps code built with per-thread default streams in order. */
#define CUDA_LEGACY_STREAM ((void *)1)

typedef struct Gpu {
    const Driver *driver;
    int kind, index;
    void *context;          /* CUDA's primary context */
    void *pool;             /* NULL where CUDA has no stream-ordered allocator */
    _Atomic(void *) gather; /* the copy kernel, once loaded */
    atomic_bool ready;
} Gpu;

/* A GPU made current, and what was current before. All zeros is a scope that was not entered. */
typedef struct GpuScope {
    Gpu *gpu;
    bool switched;
    int previous_index;
    void *previous_context;
} GpuScope;

int gpu_enter(GpuScope *scope, int kind, int index);
void gpu_leave(GpuScope *scope);

static inline void *gpu_stream(int kind, void *stream) {
    return stream || kind != PFO_CUDA ? stream : CUDA_LEGACY_STREAM;
}

/* The rest need the GPU to be current. */

bool gpu_is_capturing(const Gpu *gpu, void *stream);

/* Makes an event, or uses the one in `*event`, and records it. */
int gpu_record(const Gpu *gpu, void *stream, void **event);

/* Makes work queued on `then` from now on wait for the work queued on `first` so far. */
int gpu_order(const Gpu *gpu, void *first, void *then);

int gpu_allocate(const Gpu *gpu, void *stream, size_t bytes, void **memory);
void gpu_free(const Gpu *gpu, void *stream, void *memory);

/* Housekeeping between these two does not spoil a graph that some stream is capturing. */
int gpu_relax(const Gpu *gpu);
void gpu_unrelax(const Gpu *gpu, int mode);

/* These need no current GPU. */

int pfo_gpu_count(int kind, int *count);

/* Finds the CUDA device that an address belongs to. Fails for ordinary host memory. */
int pfo_gpu_locate(uintptr_t address, int *index);

/* Blocks until an event has happened, then destroys it. */
void pfo_gpu_await(int kind, int index, uintptr_t event);

void pfo_gpu_explain(int kind, int error, char *text, size_t size);

#endif
