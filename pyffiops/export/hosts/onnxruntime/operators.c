/* Gives onnxruntime an operator for each op and provider.
 *
 * Each takes any number of tensors of any types, and the check of the call does the rest. The types
 * and shapes of a node's outputs are those that the model states. */
#include <pthread.h>

#include "node.h"

typedef struct Operator {
    CustomOp custom; /* first, so that onnxruntime's pointer leads back here */
    const Api *api;
    const NodeType *type;
    int device;
} Operator;

/* One for each copy of onnxruntime in the process. Sessions refer to it, so it is never freed. */
typedef struct Runtime {
    struct Runtime *next;
    const ApiBase *base;
    Api api;
    OrtCustomOpDomain *domain;
    Operator operators[];
} Runtime;

static const char *name_of(const CustomOp *op) { return ((const Operator *)op)->type->name; }

static const char *provider_of(const CustomOp *op) {
    return ((const Operator *)op)->device == PFO_CUDA ? "CUDAExecutionProvider"
                                                      : "CPUExecutionProvider";
}

static size_t one_group(UNUSED const CustomOp *op) { return 1; }
static int any_type(UNUSED const CustomOp *op, UNUSED size_t i) { return ANY_ELEMENT_TYPE; }
static int variadic(UNUSED const CustomOp *op, UNUSED size_t i) { return VARIADIC; }
static int default_memory(UNUSED const CustomOp *op, UNUSED size_t i) { return DEFAULT_MEMORY; }
static int zero(UNUSED const CustomOp *op) { return 0; }

static OrtStatus *create(const CustomOp *custom, UNUSED const ApiEntry *table,
                         const OrtKernelInfo *info, void **kernel) {
    const Operator *op = (const Operator *)custom;
    GraphNode *node = NULL;
    OrtStatus *status = node_create(op->api, op->type, op->device, info, &node);
    *kernel = node;
    return status;
}

static const CustomOp custom_op = {
    .version = OLDEST_API,
    .GetName = name_of,
    .GetExecutionProviderType = provider_of,
    .GetInputType = any_type,
    .GetInputTypeCount = one_group,
    .GetOutputType = any_type,
    .GetOutputTypeCount = one_group,
    .KernelDestroy = node_destroy,
    .GetInputCharacteristic = variadic,
    .GetOutputCharacteristic = variadic,
    .GetInputMemoryType = default_memory,
    .GetVariadicInputMinArity = zero,
    .GetVariadicInputHomogeneity = zero,
    .GetVariadicOutputMinArity = zero,
    .GetVariadicOutputHomogeneity = zero,
    .CreateKernelV2 = create,
    .KernelComputeV2 = node_compute,
};

static OrtStatus *add_operators(Runtime *runtime) {
    const Api *api = &runtime->api;
    OrtStatus *status = api->CreateCustomOpDomain(node_domain, &runtime->domain);
    Operator *op = runtime->operators;
    for (const NodeType *type = node_types; type < node_types + node_type_count; type++)
        for (int on_cuda = 0; !status && on_cuda <= type->has_cuda; on_cuda++, op++) {
            *op = (Operator){custom_op, api, type, on_cuda ? PFO_CUDA : PFO_CPU};
            status = api->CustomOpDomain_Add(runtime->domain, (const OrtCustomOp *)op);
        }
    if (status && runtime->domain) api->ReleaseCustomOpDomain(runtime->domain);
    return status;
}

/* Asking for a table that is too new would print a complaint. */
static int api_version(const ApiBase *base) {
    int major = 0, minor = 0;
    sscanf(base->GetVersionString(), "%d.%d", &major, &minor);
    return major > 1 || minor > API_WITH_SHAPE_REFERENCE ? API_WITH_SHAPE_REFERENCE : minor;
}

static OrtStatus *refuse_runtime(const ApiBase *base, const char *reason) {
    Api api = {.CreateStatus = (OrtStatus * (*)(unsigned, const char *)) base->GetApi(1)[0]};
    return api.CreateStatus(CODE_RUNTIME_EXCEPTION, reason);
}

static OrtStatus *find_runtime(const ApiBase *base, Runtime **found) {
    static Runtime *runtimes;
    for (*found = runtimes; *found; *found = (*found)->next)
        if ((*found)->base == base) return NULL;
    int version = api_version(base);
    const ApiEntry *table = version < OLDEST_API ? NULL : base->GetApi((uint32_t)version);
    if (!table) return refuse_runtime(base, "ops of pyffiops need onnxruntime 1.18 or newer.");
    Runtime *runtime = calloc(1, sizeof *runtime + 2 * node_type_count * sizeof(Operator));
    if (!runtime) return refuse_runtime(base, "out of memory.");
#define FILL(place, result, name, parameters)                                                      \
    runtime->api.name = (result(*) parameters)table[place];
    ORT_FUNCTIONS(FILL)
    if (version >= API_WITH_SHAPE_REFERENCE) {
        LATER_ORT_FUNCTIONS(FILL)
    }
    OrtStatus *status = add_operators(runtime);
    if (status) return free(runtime), status;
    runtime->base = base;
    runtime->next = runtimes;
    *found = runtimes = runtime;
    return NULL;
}

EXPORTED OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const ApiBase *base) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (library_failure()) return refuse_runtime(base, library_failure());
    Runtime *runtime;
    pthread_mutex_lock(&lock);
    OrtStatus *status = find_runtime(base, &runtime);
    pthread_mutex_unlock(&lock);
    return status ? status : runtime->api.AddCustomOpDomain(options, runtime->domain);
}
