/* Loads GPU code and launches its kernels, through NVIDIA's driver, in the current context.
 * Functions return the driver's error, which pfo_device_explain puts into words. */
#ifndef PFO_CUDA_MODULES_H
#define PFO_CUDA_MODULES_H

#include "device.h"

enum { CUDA_NO_BINARY_FOR_GPU = 209, CUDA_UNSUPPORTED_PTX_VERSION = 222, CUDA_NOT_SUPPORTED = 801 };
enum { LARGEST_PORTABLE_CLUSTER = 8, LARGEST_CLUSTER = 16 };

/* A kernel on one GPU, with the limits of its launches. */
typedef struct CudaFunction {
    void *handle;
    int max_grid[3], max_block[3], max_threads, processors;
    int cluster[3];            /* the sizes that it declares, or zeros */
    int max_shared;            /* dynamic shared memory, in bytes */
    atomic_int allowed_shared; /* what a launch may use until it asks for more */
} CudaFunction;

typedef struct CudaLaunch {
    unsigned grid[3], block[3], shared;
    unsigned cluster; /* the blocks in a cluster along x, or 0 */
    bool is_cooperative, may_overlap;
} CudaLaunch;

/* Comes before the others. A compute capability is written as 90, and a release as 13000. */
int cuda_describe(int index, int *capability, int *release);

/* `log` receives what the driver's compiler says of PTX that it refuses. */
int cuda_load_module(const void *image, void **module, char *log, size_t log_size);
void cuda_unload_module(void *module);
int cuda_find_function(int index, void *module, const char *symbol, CudaFunction *function);

/* Returns how many blocks the GPU can run at once, or 0 if the driver does not say. */
int cuda_resident_blocks(CudaFunction *function, const CudaLaunch *launch);

int cuda_launch(CudaFunction *function, const CudaLaunch *launch, void *stream, void **parameters);

#endif
