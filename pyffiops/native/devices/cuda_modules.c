#include "cuda_modules.h"

#include <string.h>

#include "driver.h"

/* CUlaunchAttribute and CUlaunchConfig */
typedef struct Attribute {
    int id, padding;
    _Alignas(8) unsigned value[16];
} Attribute;

typedef struct Configuration {
    unsigned grid[3], block[3], shared;
    void *stream;
    Attribute *attributes;
    unsigned attribute_count;
} Configuration;

#define FUNCTIONS(X)                                                                               \
    X(release, "cuDriverGetVersion", (int *))                                                      \
    X(device_get, "cuDeviceGet", (int *, int))                                                     \
    X(device_attribute, "cuDeviceGetAttribute", (int *, int, int))                                 \
    X(swap_capture_mode, "cuThreadExchangeStreamCaptureMode", (int *))                             \
    X(load, "cuModuleLoadDataEx", (void **, const void *, unsigned, int *, void **))               \
    X(unload, "cuModuleUnload", (void *))                                                          \
    X(find, "cuModuleGetFunction", (void **, void *, const char *))                                \
    X(attribute, "cuFuncGetAttribute", (int *, int, void *))                                       \
    X(set_attribute, "cuFuncSetAttribute", (void *, int, int))                                     \
    X(occupancy, "cuOccupancyMaxActiveBlocksPerMultiprocessor", (int *, void *, int, size_t))      \
    X(launch, "cuLaunchKernel",                                                                    \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,       \
       void **, void **))

static struct {
    FUNCTIONS(DRIVER_FIELD)
} api;

/* From CUDA 11.8. */
static int (*launch_with_attributes)(const Configuration *, void *, void **, void **);

static Driver driver = {.lock = MUTEX_INITIALIZER};

/* A call has entered a GPU, so the library is open and started. */
static int start(void) {
    static const char *const symbols[] = {FUNCTIONS(DRIVER_SYMBOL) NULL};
    static const char *const newer[] = {"cuLaunchKernelEx", NULL};
    void *library = pfo_library_open(CUDA_DRIVER, driver.fault, sizeof driver.fault);
    if (!library || !driver_resolve(library, symbols, &api)) return CUDA_NOT_SUPPORTED;
    driver_resolve(library, newer, &launch_with_attributes);
    return 0;
}

enum { MAX_BLOCK_X = 2, MAX_GRID_X = 5, MAJOR = 75, MINOR = 76, MAX_SHARED_ON_REQUEST = 97 };
enum { MAX_THREADS = 0, STATIC_SHARED = 1, DYNAMIC_SHARED = 8, LARGE_CLUSTERS = 14 };
enum { PROCESSORS = 16 /* of a device */, CLUSTER_X = 11 /* of a kernel */ };

static int device_attribute(int index, int attribute, int *value) {
    int device, error = api.device_get(&device, index);
    return error ? error : api.device_attribute(value, attribute, device);
}

int cuda_describe(int index, int *capability, int *release) {
    int major = 0, minor = 0, error = driver_start(&driver, start);
    if (!error) error = device_attribute(index, MAJOR, &major);
    if (!error) error = device_attribute(index, MINOR, &minor);
    *capability = 10 * major + minor;
    return error ? error : api.release(release);
}

int cuda_load_module(const void *image, void **module, char *log, size_t log_size) {
    enum { ERROR_LOG = 5, ERROR_LOG_SIZE = 6 };
    int options[] = {ERROR_LOG, ERROR_LOG_SIZE}, error;
    void *values[] = {log, (void *)(log_size - 1)};
    memset(log, 0, log_size);
    RELAXED(api, error = api.load(module, image, 2, options, values));
    return error;
}

void cuda_unload_module(void *module) { RELAXED(api, api.unload(module)); }

static int find_function(int index, void *module, const char *symbol, CudaFunction *function) {
    int fixed = 0, allowed = 0, error = api.find(&function->handle, module, symbol);
    if (!error) error = api.attribute(&function->max_threads, MAX_THREADS, function->handle);
    if (!error) error = api.attribute(&fixed, STATIC_SHARED, function->handle);
    if (!error) error = api.attribute(&allowed, DYNAMIC_SHARED, function->handle);
    if (!error) error = device_attribute(index, MAX_SHARED_ON_REQUEST, &function->max_shared);
    if (!error) error = device_attribute(index, PROCESSORS, &function->processors);
    for (int axis = 0; axis < 3 && !error; axis++) {
        int *size = &function->cluster[axis]; /* which a driver before 11.8 does not know */
        if (api.attribute(size, CLUSTER_X + axis, function->handle)) *size = 0;
        error = device_attribute(index, MAX_BLOCK_X + axis, &function->max_block[axis]);
        if (!error) error = device_attribute(index, MAX_GRID_X + axis, &function->max_grid[axis]);
    }
    if (!error) function->max_shared -= fixed;
    atomic_init(&function->allowed_shared, allowed);
    return error;
}

int cuda_find_function(int index, void *module, const char *symbol, CudaFunction *function) {
    int error;
    RELAXED(api, error = find_function(index, module, symbol, function));
    return error;
}

/* Asking for the most at once means that no thread can lower it under another's launch. */
static COLD int allow_more_shared(CudaFunction *function) {
    int error = api.set_attribute(function->handle, DYNAMIC_SHARED, function->max_shared);
    if (!error) atomic_store(&function->allowed_shared, function->max_shared);
    return error;
}

int cuda_resident_blocks(CudaFunction *function, const CudaLaunch *launch) {
    int each, threads = (int)(launch->block[0] * launch->block[1] * launch->block[2]);
    if ((int)launch->shared > atomic_load(&function->allowed_shared) && allow_more_shared(function))
        return 0;
    int error = api.occupancy(&each, function->handle, threads, launch->shared);
    return error ? 0 : each * function->processors;
}

static int launch_specially(void *handle, const CudaLaunch *launch, void *stream,
                            void **parameters) {
    enum { COOPERATIVE = 2, CLUSTER = 4, CLUSTER_POLICY = 5, MAY_OVERLAP = 6, SPREAD = 1 };
    Attribute attributes[4], *next = attributes;
    if (launch->is_cooperative) *next++ = (Attribute){COOPERATIVE, 0, {1}};
    if (launch->may_overlap) *next++ = (Attribute){MAY_OVERLAP, 0, {1}};
    if (launch->cluster) {
        *next++ = (Attribute){CLUSTER, 0, {launch->cluster, 1, 1}};
        *next++ = (Attribute){CLUSTER_POLICY, 0, {SPREAD}};
    }
    Configuration configuration = {.shared = launch->shared,
                                   .stream = stream,
                                   .attributes = attributes,
                                   .attribute_count = (unsigned)(next - attributes)};
    memcpy(configuration.grid, launch->grid, sizeof launch->grid);
    memcpy(configuration.block, launch->block, sizeof launch->block);
    int error = launch_with_attributes ? 0 : CUDA_NOT_SUPPORTED;
    if (!error && launch->cluster > LARGEST_PORTABLE_CLUSTER)
        error = api.set_attribute(handle, LARGE_CLUSTERS, 1);
    return error ? error : launch_with_attributes(&configuration, handle, parameters, NULL);
}

int cuda_launch(CudaFunction *function, const CudaLaunch *launch, void *stream, void **parameters) {
    if (UNLIKELY((int)launch->shared > atomic_load(&function->allowed_shared))) {
        int error = allow_more_shared(function);
        if (error) return error;
    }
    if (launch->cluster || launch->is_cooperative || launch->may_overlap)
        return launch_specially(function->handle, launch, stream, parameters);
    const unsigned *grid = launch->grid, *block = launch->block;
    return api.launch(function->handle, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                      launch->shared, stream, parameters, NULL);
}
