#include "gather.h"

#include <string.h>

#include "pool.h"

enum { MAX_JOB_AXES = PFO_MAX_AXES + 2, BLOCK = 256, MAX_BLOCKS = 1 << 16, HOST_GRAIN = 1 << 16 };

/* A copy in units of 1, 2, 4 or 8 bytes. An element that is wider, misaligned or byte-swapped
 * becomes further axes. The GPU kernel reads this struct by its offsets. */
typedef struct Job {
    char *target;       /* 0 */
    const char *source; /* 8 */
    int64_t count;      /* 16 */
    int32_t ndim, unit; /* 24, 28 */
    struct {
        int64_t size, stride;
    } axes[MAX_JOB_AXES]; /* 32; the fastest first */
} Job;

_Static_assert(sizeof(Job) == 576, "the size that gather_ptx declares");

/* As PTX, which the driver compiles, so that the core builds without nvcc and fits any card. */
static const char gather_ptx[] =
    ".version 6.3\n.target sm_52\n.address_size 64\n"
    ".visible .entry gather(.param .align 8 .b8 job[576]) {\n"
    "  .reg .pred p;\n"
    "  .reg .u32 block, width, lane, blocks, ndim, unit, left;\n"
    "  .reg .u64 target, source, count, i, step, rest, from, to, axis, size, stride, next, value;\n"
    "  ld.param.u64 target, [job]; ld.param.u64 source, [job+8]; ld.param.u64 count, [job+16];\n"
    "  ld.param.u32 ndim, [job+24]; ld.param.u32 unit, [job+28];\n"
    "  mov.u32 block, %ctaid.x; mov.u32 width, %ntid.x;\n"
    "  mov.u32 lane, %tid.x; mov.u32 blocks, %nctaid.x;\n"
    "  cvt.u64.u32 i, lane; mad.wide.u32 i, block, width, i; mul.wide.u32 step, blocks, width;\n"
    "UNIT:\n"
    "  setp.ge.u64 p, i, count; @p ret;\n"
    "  mov.u64 rest, i; mov.u64 from, source; mov.u64 axis, job; mov.u32 left, ndim;\n"
    "AXIS:\n"
    "  ld.param.u64 size, [axis+32]; ld.param.u64 stride, [axis+40];\n"
    "  div.u64 next, rest, size; mul.lo.u64 size, next, size; sub.u64 rest, rest, size;\n"
    "  mad.lo.u64 from, rest, stride, from; mov.u64 rest, next;\n"
    "  add.u64 axis, axis, 16; sub.u32 left, left, 1; setp.ne.u32 p, left, 0; @p bra AXIS;\n"
    "  cvt.u64.u32 size, unit; mad.lo.u64 to, i, size, target;\n"
    "  setp.eq.u32 p, unit, 1; @p ld.u8 value, [from]; @p st.u8 [to], value;\n"
    "  setp.eq.u32 p, unit, 2; @p ld.u16 value, [from]; @p st.u16 [to], value;\n"
    "  setp.eq.u32 p, unit, 4; @p ld.u32 value, [from]; @p st.u32 [to], value;\n"
    "  setp.eq.u32 p, unit, 8; @p ld.u64 value, [from]; @p st.u64 [to], value;\n"
    "  add.u64 i, i, step; bra UNIT;\n"
    "}\n";

/* Adds the next slower axis, merged into the last one where it only continues it. */
static void add_axis(Job *job, int64_t size, int64_t stride) {
    if (size == 1) return;
    job->count *= size;
    int last = job->ndim - 1;
    if (last >= 0 && job->axes[last].size * job->axes[last].stride == stride) {
        job->axes[last].size *= size;
    } else {
        job->axes[job->ndim].size = size;
        job->axes[job->ndim++].stride = stride;
    }
}

static void plan_job(Job *job, void *target, const Source *source, bool needs_alignment) {
    *job = (Job){.target = target, .source = source->data, .count = 1, .unit = 1};
    if (source->swapped_size) {
        job->source += source->swapped_size - 1;
        add_axis(job, source->swapped_size, -1);
        add_axis(job, source->itemsize / source->swapped_size, source->swapped_size);
    } else {
        uint64_t bits = 8 | source->itemsize | (needs_alignment ? (uintptr_t)source->data : 0);
        for (int i = 0; needs_alignment && i < source->ndim; i++) bits |= source->byte_strides[i];
        job->unit = (int32_t)(bits & -bits);
        add_axis(job, source->itemsize / job->unit, job->unit);
    }
    for (int i = source->ndim - 1; i >= 0; i--)
        add_axis(job, source->shape[i], source->byte_strides[i]);
    if (job->ndim == 0) {
        job->axes[0].size = 1;
        job->axes[job->ndim++].stride = job->unit;
    }
}

static void copy_row(char *to, const char *from, int64_t count, int64_t stride, int unit) {
#define COPY_ROW(size)                                                                             \
    for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from + i * stride, size)
    if (stride == unit)
        memcpy(to, from, count * unit);
    else if (unit == 1)
        COPY_ROW(1);
    else if (unit == 2)
        COPY_ROW(2);
    else if (unit == 4)
        COPY_ROW(4);
    else
        COPY_ROW(8);
#undef COPY_ROW
}

static int copy_range(const PfoCall *call, int64_t begin, int64_t end, void *context) {
    (void)call;
    const Job *job = context;
    int64_t index[MAX_JOB_AXES] = {0}, offset = 0, rest = begin;
    for (int i = 0; i < job->ndim; rest /= job->axes[i++].size) {
        index[i] = rest % job->axes[i].size;
        offset += index[i] * job->axes[i].stride;
    }
    while (begin < end) {
        int64_t count = job->axes[0].size - index[0];
        if (count > end - begin) count = end - begin;
        copy_row(job->target + begin * job->unit, job->source + offset, count, job->axes[0].stride,
                 job->unit);
        begin += count;
        offset -= index[0] * job->axes[0].stride;
        index[0] = 0;
        for (int i = 1; i < job->ndim; index[i++] = 0) {
            offset += job->axes[i].stride;
            if (++index[i] < job->axes[i].size) break;
            offset -= index[i] * job->axes[i].stride;
        }
    }
    return PFO_OK;
}

/* Two threads may both load it; either copy will do. */
static int load_kernel(Gpu *gpu, void **kernel) {
    if ((*kernel = atomic_load(&gpu->gather))) return 0;
    void *module;
    int mode = gpu_relax(gpu), error = gpu->driver->module_load(&module, gather_ptx);
    if (!error) error = gpu->driver->module_function(kernel, module, "gather");
    gpu_unrelax(gpu, mode);
    if (!error) atomic_store(&gpu->gather, *kernel);
    return error;
}

static int launch(Gpu *gpu, void *stream, Job *job) {
    void *kernel, *parameters[] = {job};
    int64_t blocks = (job->count + BLOCK - 1) / BLOCK;
    int error = load_kernel(gpu, &kernel);
    return error ? error
                 : gpu->driver->launch(kernel, blocks < MAX_BLOCKS ? blocks : MAX_BLOCKS, 1, 1,
                                       BLOCK, 1, 1, 0, stream, parameters, NULL);
}

int gather(Invocation *invocation, void *target, const Source *source) {
    Job job;
    Gpu *gpu = invocation->gpu;
    plan_job(&job, target, source, gpu != NULL);
    if (!gpu) return pool_run(&invocation->call, job.count, HOST_GRAIN, copy_range, &job);

    int error;
    if (job.ndim == 1 && job.axes[0].stride == job.unit)
        error =
            gpu->driver->copy(target, job.source, job.count * job.unit, invocation->call.stream);
    else if (gpu->kind == PFO_CUDA)
        error = launch(gpu, invocation->call.stream, &job);
    else
        return invocation_fail(invocation, PFO_VALUE_ERROR,
                               "a strided ROCm array cannot be copied. Make it contiguous first.");
    return error ? invocation_gpu_failed(invocation, "copying an input", error) : PFO_OK;
}
