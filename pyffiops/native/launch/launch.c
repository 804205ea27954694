/* Runs a kernel that is a list of launches. All of them are checked before the first is queued, so
 * that a refused call writes nothing. */
#include "launch.h"

typedef struct Prepared {
    Loaded *loaded; /* NULL if it has no threads, and is skipped */
    const Variant *variant;
    CudaLaunch shape;
    void **parameters;
} Prepared;

static int add_scratch(Launcher *launcher, const LaunchScratch *scratch, int slot, bool is_trial) {
    Check *check = &launcher->check;
    Binding shape;
    Outcome outcome = evaluate(check, scratch->shape, &shape);
    int ndim = outcome == EVALUATED ? (int)shape.value : 0;
    PfoValue *array = check->values[slot] = new_list(check, PFO_KIND_ARRAY, ndim, sizeof(int64_t));
    if (!array) return out_of_memory(launcher);
    int64_t *strides = array->data, count = 1, bytes = 0;
    bool is_valid = outcome == EVALUATED && ndim <= PFO_MAX_AXES;
    for (int axis = ndim - 1; axis >= 0 && is_valid; axis--) {
        strides[axis] = count;
        is_valid = shape.sizes[axis] >= 0 && !multiply_overflows(count, shape.sizes[axis], &count);
    }
    if (!is_valid || multiply_overflows(count, (int64_t)dtype_sizes[scratch->dtype], &bytes))
        return invocation_fail(launcher->invocation, PFO_VALUE_ERROR,
                               "these arguments give the scratch array %s no valid shape.",
                               scratch->name);
    array->count = count, array->ndim = ndim, array->shape = shape.sizes, array->strides = strides;
    array->data = is_trial || !bytes ? NO_DATA : invocation_scratch(launcher->invocation, bytes);
    return array->data ? PFO_OK : PFO_MEMORY_ERROR;
}

static int read_call(Launcher *launcher, bool is_trial) {
    const PfoCall *call = &launcher->invocation->call;
    const Launches *launches = launcher->launches;
    Check *check = &launcher->check;
    if (!check->values ||
        !(check->bindings = check_take(check, launches->name_count * sizeof(Binding))))
        return out_of_memory(launcher);
    for (int i = 0; i < call->slot_count; i++) check->values[i] = (PfoValue *)call->slots[i];
    for (int i = 0; i < launches->name_count; i++) {
        const PfoValue *value = check->values[launches->names[i]];
        int64_t size = value->kind == PFO_KIND_INT ? value->scalar.integer : value->count;
        check->bindings[i] = (Binding){size, value->data, value->kind != PFO_KIND_ABSENT};
    }
    int status = PFO_OK;
    for (int i = 0; i < launches->scratch_count && status == PFO_OK; i++)
        status = add_scratch(launcher, &launches->scratch[i], call->slot_count + i, is_trial);
    return status;
}

static COLD int refuse_size(Launcher *launcher, const char *what, const char *unit, int64_t size,
                            int limit) {
    return invocation_fail(launcher->invocation, PFO_VALUE_ERROR,
                           "the launch of %s: %s %lld %s, but the limit for this kernel on this "
                           "GPU is %d.",
                           launcher->launch->name, what, (long long)size, unit, limit);
}

/* Sets `is_empty` if a size is 0. */
static inline int evaluate_sizes(Launcher *launcher, const int *nodes, int count, const char *what,
                                 int64_t *sizes, bool *is_empty) {
    for (int axis = 0; axis < count; axis++) {
        int status = evaluate_integer(launcher, nodes[axis], what, &sizes[axis]);
        if (status != PFO_OK) return status;
        if (sizes[axis] < 0)
            return invocation_fail(launcher->invocation, PFO_VALUE_ERROR,
                                   "the launch of %s: %s has the negative size %lld.",
                                   launcher->launch->name, what, (long long)sizes[axis]);
        if (is_empty && sizes[axis] == 0) *is_empty = true;
    }
    return PFO_OK;
}

static COLD int fit_together(Launcher *launcher, CudaFunction *function, const CudaLaunch *shape) {
    int64_t blocks = 1, in_cluster = 1;
    for (int axis = 0; axis < 3; axis++) {
        int size = function->cluster[axis] > 0 ? function->cluster[axis] : 1;
        if (shape->grid[axis] % size)
            return invocation_fail(launcher->invocation, PFO_VALUE_ERROR,
                                   "the launch of %s: its grid has %u blocks along %c, which is no "
                                   "multiple of its cluster's %d.",
                                   launcher->launch->name, shape->grid[axis], "xyz"[axis], size);
        blocks *= shape->grid[axis], in_cluster *= size;
    }
    int most = shape->cluster ? LARGEST_CLUSTER : LARGEST_PORTABLE_CLUSTER;
    if (shape->cluster) in_cluster = shape->cluster;
    if (in_cluster > most)
        return refuse_size(launcher, "its cluster has", "blocks", in_cluster, most);
    most = shape->is_cooperative ? cuda_resident_blocks(function, shape) : 0;
    if (most && blocks > most)
        return refuse_size(launcher, "its cooperative grid has", "blocks", blocks, most);
    return PFO_OK;
}

static int fit_to_gpu(Launcher *launcher, const Variant *variant, const int64_t *grid,
                      int64_t *block, int64_t shared, Prepared *prepared) {
    static const char *const blocks[] = {"blocks along x", "blocks along y", "blocks along z"};
    static const char *const threads[] = {"threads along x", "threads along y", "threads along z"};
    CudaFunction *function = &prepared->loaded->function;
    const GpuCode *code = prepared->loaded->code;
    CudaLaunch *shape = &prepared->shape;
    if (code->threads) block[0] = code->threads, shared = code->shared_bytes;
    for (int axis = 0; axis < 3; axis++) {
        int together = axis == 0 && variant->cluster ? variant->cluster : 1;
        int most_blocks = function->max_grid[axis] / together;
        if (grid[axis] > most_blocks)
            return refuse_size(launcher, "its grid has", blocks[axis], grid[axis], most_blocks);
        if (block[axis] > function->max_block[axis])
            return refuse_size(launcher, "its block has", threads[axis], block[axis],
                               function->max_block[axis]);
        shape->grid[axis] = (unsigned)grid[axis] * together;
        shape->block[axis] = (unsigned)block[axis];
    }
    int64_t count = block[0] * block[1] * block[2];
    if (count > function->max_threads)
        return refuse_size(launcher, "its block has", "threads", count, function->max_threads);
    if (shared > function->max_shared)
        return refuse_size(launcher, "it needs", "bytes of dynamic shared memory", shared,
                           function->max_shared);
    shape->shared = (unsigned)shared, shape->cluster = variant->cluster;
    shape->is_cooperative = variant->is_cooperative, shape->may_overlap = variant->may_overlap;
    if (UNLIKELY(shape->cluster || shape->is_cooperative || function->cluster[0]))
        return fit_together(launcher, function, shape);
    return PFO_OK;
}

static COLD int add_workspace(Launcher *launcher, const Variant *variant, Prepared *prepared) {
    int64_t bytes = prepared->loaded->code->workspace_bytes;
    for (int axis = 0; axis < 3; axis++)
        if (multiply_overflows(bytes, (int64_t)prepared->shape.grid[axis], &bytes))
            return out_of_memory(launcher);
    void *memory = invocation_scratch(launcher->invocation, bytes);
    for (int i = 0; i < variant->argument_count; i++)
        if (variant->arguments[i].type == PASS_WORKSPACE)
            *(void **)prepared->parameters[i] = memory;
    return memory ? PFO_OK : PFO_MEMORY_ERROR;
}

static int prepare(Launcher *launcher, Prepared *prepared, bool is_trial) {
    int64_t grid[3], block[3], shared;
    bool is_empty = false;
    Variant *variant;
    prepared->loaded = NULL;
    int status = evaluate_sizes(launcher, launcher->launch->grid, 3, "its grid", grid, &is_empty);
    if (status != PFO_OK || is_empty) return status;
    if ((status = choose_variant(launcher, &variant, &prepared->parameters)) != PFO_OK)
        return status;
    prepared->variant = variant;
    status = evaluate_sizes(launcher, variant->block, 3, "its block", block, &is_empty);
    if (status != PFO_OK || is_empty) return status;
    status = evaluate_sizes(launcher, &variant->shared, 1, "its shared memory", &shared, NULL);
    if (status == PFO_OK) status = load_variant(launcher, variant, &prepared->loaded);
    if (status == PFO_OK) status = fit_to_gpu(launcher, variant, grid, block, shared, prepared);
    if (status == PFO_OK && prepared->loaded->code->workspace_bytes && !is_trial)
        status = add_workspace(launcher, variant, prepared);
    return status;
}

/* An output with elements would be left as whatever its memory held. */
static COLD int refuse_unwritten(Launcher *launcher, uint64_t unwritten) {
    for (int slot = 0; slot < PFO_MAX_SLOTS; slot++)
        if (unwritten >> slot & 1 && launcher->check.values[slot]->count > 0)
            return invocation_fail(
                launcher->invocation, PFO_VALUE_ERROR,
                "nothing would write the output %s, since these arguments give its launches no "
                "threads, or no code that writes it. If it should then hold zeros, declare it "
                "Zeros.",
                launcher->launches->slot_names[slot]);
    return PFO_OK;
}

static COLD int refuse_unfilled(Launcher *launcher, uint64_t unfilled) {
    for (int slot = 0; slot < PFO_MAX_SLOTS; slot++)
        if (unfilled >> slot & 1 && launcher->check.values[slot]->count > 0)
            return invocation_fail(
                launcher->invocation, PFO_VALUE_ERROR,
                "the launch of %s: it may read %s, which is still uninitialised, since these "
                "arguments skip what would fill it. %s.",
                launcher->launch->name, launcher->launches->slot_names[slot],
                slot < launcher->invocation->call.slot_count
                    ? "If it should then hold zeros, declare it Zeros"
                    : "Fill it in another launch, or give it no elements when it is not used");
    return PFO_OK;
}

static int prepare_and_queue(Launcher *launcher, bool is_trial) {
    const Launches *launches = launcher->launches;
    Prepared *prepared = check_take(&launcher->check, launches->launch_count * sizeof *prepared);
    uint64_t filled = 0;
    int status = prepared ? read_call(launcher, is_trial) : out_of_memory(launcher);
    for (int i = 0; i < launches->launch_count && status == PFO_OK; i++) {
        launcher->launch = &launches->launches[i];
        status = prepare(launcher, &prepared[i], is_trial);
        if (status != PFO_OK || !prepared[i].loaded) continue;
        uint64_t unfilled = prepared[i].variant->needs & ~filled;
        if (UNLIKELY(unfilled)) status = refuse_unfilled(launcher, unfilled);
        filled |= prepared[i].variant->fills;
    }
    uint64_t unwritten = launches->uninitialized & ~filled;
    if (status == PFO_OK && UNLIKELY(unwritten)) status = refuse_unwritten(launcher, unwritten);
    for (int i = 0; i < launches->launch_count && status == PFO_OK && !is_trial; i++) {
        if (!prepared[i].loaded) continue;
        int error = cuda_launch(&prepared[i].loaded->function, &prepared[i].shape,
                                launcher->invocation->call.stream, prepared[i].parameters);
        if (UNLIKELY(error)) {
            char action[256];
            snprintf(action, sizeof action, "the launch of %s", launches->launches[i].name);
            status = invocation_device_failed(launcher->invocation, action, error);
        }
    }
    return status;
}

static int run(const PfoCall *call, bool is_trial) {
    Launcher launcher;
    launcher.invocation = (Invocation *)call;
    const Launches *launches = launcher.launches = launcher.invocation->launches;
    launcher.record = UNLIKELY(launches->is_debug) && !is_trial ? call->host->debug(call) : NULL;
    if (UNLIKELY(launcher.invocation->status != PFO_OK)) return launcher.invocation->status;
    Plan plan = {.nodes = launches->nodes,
                 .parameter_count = call->slot_count + launches->scratch_count};
    check_begin(&launcher.check, &plan, NULL);
    int status = prepare_and_queue(&launcher, is_trial);
    check_end(&launcher.check);
    return status;
}

int pfo_launch(const PfoCall *call) { return run(call, false); }
int pfo_launch_precheck(const PfoCall *call) { return run(call, true); }
