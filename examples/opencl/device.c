/* Brings OpenCL to pyffiops. Memory is a cl_mem with an offset, and a stream is an in-order queue.
 */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <pyffiops/device.h>
#include <threads.h>

enum { DLPACK_OPENCL = 4, MAX_PLATFORMS = 8, MAX_DEVICES = 16 };

static cl_device_id devices[MAX_DEVICES];
static cl_context contexts[MAX_DEVICES];
static cl_command_queue queues[MAX_DEVICES];
static cl_uint device_count;

/* The devices of every platform, numbered in order. */
static void find_devices(void) {
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0, found;
    clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count);
    for (cl_uint i = 0; i < platform_count && i < MAX_PLATFORMS; i++) {
        cl_uint room = MAX_DEVICES - device_count;
        if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, room, devices + device_count,
                           &found) == CL_SUCCESS)
            device_count += found < room ? found : room;
    }
}

static int count(int *found) {
    static once_flag once = ONCE_FLAG_INIT;
    call_once(&once, find_devices);
    *found = (int)device_count;
    return CL_SUCCESS;
}

static int open_device(int index, void **default_stream) {
    cl_int error;
    contexts[index] = clCreateContext(NULL, 1, &devices[index], NULL, NULL, &error);
    if (!error) queues[index] = clCreateCommandQueue(contexts[index], devices[index], 0, &error);
    *default_stream = queues[index];
    return error;
}

static int explain(int error, char *text, size_t size) {
    bool is_memory = error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_OUT_OF_HOST_MEMORY ||
                     error == CL_INVALID_BUFFER_SIZE;
    snprintf(text, size, "%sOpenCL error %d", is_memory ? "out of memory, " : "", error);
    return is_memory ? PFO_MEMORY_ERROR : PFO_RUNTIME_ERROR;
}

static int allocate(int index, void *stream, size_t bytes, void **memory) {
    (void)stream;
    cl_int error;
    *memory = clCreateBuffer(contexts[index], CL_MEM_READ_WRITE, bytes, NULL, &error);
    return error;
}

/* OpenCL keeps a buffer until the work that uses it is done. */
static void free_memory(int index, void *stream, void *memory) {
    (void)index, (void)stream;
    clReleaseMemObject(memory);
}

static int copy(int index, void *queue, int direction, PfoMemory to, PfoMemory from, size_t bytes) {
    (void)index;
    if (direction == PFO_COPY_TO_DEVICE)
        return clEnqueueWriteBuffer(queue, to.base, CL_TRUE, to.offset, bytes, from.base, 0, NULL,
                                    NULL);
    if (direction == PFO_COPY_TO_HOST)
        return clEnqueueReadBuffer(queue, from.base, CL_TRUE, from.offset, bytes, to.base, 0, NULL,
                                   NULL);
    return clEnqueueCopyBuffer(queue, from.base, to.base, from.offset, to.offset, bytes, 0, NULL,
                               NULL);
}

/* pyffiops has the default queue wait for any other that a call used. */
static int synchronize(int index) { return clFinish(queues[index]); }

static int order(int index, void *first, void *then) {
    (void)index;
    cl_event reached;
    cl_int error = clEnqueueMarkerWithWaitList(first, 0, NULL, &reached);
    if (error) return error;
    if (!(error = clFlush(first))) error = clEnqueueBarrierWithWaitList(then, 1, &reached, NULL);
    clReleaseEvent(reached);
    return error;
}

/* Another library may pass a sub-buffer, which pyffiops must see overlap its parent. */
static int parent(int index, PfoMemory *memory) {
    (void)index;
    cl_mem whole = NULL;
    size_t offset = 0;
    cl_int error =
        clGetMemObjectInfo(memory->base, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof whole, &whole, NULL);
    if (error || !whole) return error;
    error = clGetMemObjectInfo(memory->base, CL_MEM_OFFSET, sizeof offset, &offset, NULL);
    *memory = (PfoMemory){whole, (int64_t)offset};
    return error;
}

static const PfoDeviceTable table = {
    .size = sizeof table,
    .dlpack_type = DLPACK_OPENCL,
    .flags = PFO_DEVICE_HANDLES,
    .count = count,
    .open = open_device,
    .explain = explain,
    .allocate = allocate,
    .free = free_memory,
    .copy = copy,
    .synchronize = synchronize,
    .order = order,
    .parent = parent,
};

PFO_DEVICE(opencl, table);
