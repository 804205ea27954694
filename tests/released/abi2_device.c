/* The source of files/libabi2_device.so: a device whose memory is the host's, and a kernel for it.
 */
#include <pyffiops/device.h>
#include <stdlib.h>
#include <string.h>

static int count(int *devices) { return *devices = 1, 0; }
static int open_device(int index, void **stream) { return *stream = (void *)1, 0; }
static int explain(int error, char *text, size_t size) {
    snprintf(text, size, "it is full");
    return PFO_MEMORY_ERROR;
}
static int allocate(int index, void *stream, size_t bytes, void **memory) {
    return bytes > 4096 || posix_memalign(memory, 256, bytes);
}
static void release(int index, void *stream, void *memory) { free(memory); }
static int copy(int index, void *stream, int way, PfoMemory to, PfoMemory from, size_t bytes) {
    return memcpy(to.base, from.base, bytes), 0;
}
static int synchronize(int index) { return 0; }

static const PfoDeviceTable table = {
    sizeof table, 12, 0, count, open_device, explain, allocate, release, copy, synchronize,
};
PFO_DEVICE(stored, table);

PFO_OP(negate, "(x: int32[N]) -> (y: int32[N])");
static int negate(const PfoCall *call) {
    for (int64_t i = 0; i < pfo_size(call, 0); i++)
        ((int32_t *)pfo_data(call, 1))[i] = -((const int32_t *)pfo_data(call, 0))[i];
    return PFO_OK;
}
PFO_KERNEL(negate, stored, "", negate);
