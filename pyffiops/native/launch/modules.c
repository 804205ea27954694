/* Finds the code that a GPU can run, and loads it once. No lock is held, so a fork is safe. */
#include "launch.h"

_Static_assert((int)LAUNCH_DEVICES == (int)MAX_DEVICES, "each GPU has a place");

typedef _Atomic(void *) Shared;

/* Of two threads that load it, one wins, so that all kernels see the same __device__ variables. */
static int load_image(GpuImage *image, int index, void **module, char *log, size_t log_size) {
    Shared *place = (Shared *)&image->modules[index];
    void *earlier = NULL;
    if ((*module = atomic_load(place))) return 0;
    int error = cuda_load_module(image->data, module, log, log_size);
    if (!error && !atomic_compare_exchange_strong(place, &earlier, *module)) {
        cuda_unload_module(*module);
        *module = earlier;
    }
    return error;
}

static int refuse_gpu(Launcher *launcher, const Variant *variant, int capability) {
    char built[400] = "";
    for (int i = 0; i < variant->code_count; i++) {
        size_t used = strlen(built);
        snprintf(built + used, sizeof built - used, i ? ", %s" : "%s",
                 variant->codes[i].image->title);
    }
    int major = capability / 10, minor = capability % 10;
    return invocation_fail(launcher->invocation, PFO_RUNTIME_ERROR,
                           "the kernel %s has no code for this GPU, of compute capability %d.%d. "
                           "It has code for %s. Build it for %d.%d too.",
                           launcher->launch->name, major, minor, built, major, minor);
}

static int refuse_image(Launcher *launcher, const GpuImage *image, int error, int release,
                        const char *log) {
    const char *name = launcher->launch->name;
    char reason[300];
    int status = pfo_device_explain(PFO_CUDA, error, reason, sizeof reason);
    if (error != CUDA_UNSUPPORTED_PTX_VERSION && image->release / 1000 <= release / 1000)
        return invocation_fail(launcher->invocation, status,
                               "loading the kernel %s failed: %s.%s%s", name, reason,
                               *log ? "\n" : "", log);
    return invocation_fail(launcher->invocation, status,
                           "the NVIDIA driver is too old for the kernel %s: it runs code of CUDA "
                           "up to %d.%d. Upgrade the driver, or build with an older CUDA. The "
                           "driver said: %s.",
                           name, release / 1000, release % 1000 / 10, reason);
}

static COLD int find_code(Launcher *launcher, const Variant *variant, Loaded *loaded) {
    int index = launcher->invocation->call.device_index, capability, release;
    int error = cuda_describe(index, &capability, &release);
    if (error) return invocation_device_failed(launcher->invocation, "asking the driver", error);
    for (int i = 0; i < variant->code_count; i++) {
        const GpuCode *code = loaded->code = &variant->codes[i];
        if (capability < code->image->lowest || capability > code->image->highest) continue;
        void *module;
        char log[512] = "";
        error = load_image(code->image, index, &module, log, sizeof log);
        if (!error) error = cuda_find_function(index, module, code->symbol, &loaded->function);
        if (error == CUDA_NO_BINARY_FOR_GPU && code->image->release / 1000 <= release / 1000)
            continue;
        return error ? refuse_image(launcher, code->image, error, release, log) : PFO_OK;
    }
    return refuse_gpu(launcher, variant, capability);
}

int load_variant(Launcher *launcher, Variant *variant, Loaded **loaded) {
    Shared *place = (Shared *)&variant->loaded[launcher->invocation->call.device_index];
    if (LIKELY(*loaded = atomic_load(place))) return PFO_OK;
    Loaded *made = malloc(sizeof *made);
    int status = made ? find_code(launcher, variant, made) : out_of_memory(launcher);
    void *earlier = NULL;
    if (status != PFO_OK || !atomic_compare_exchange_strong(place, &earlier, made)) free(made);
    *loaded = atomic_load(place);
    return status;
}
