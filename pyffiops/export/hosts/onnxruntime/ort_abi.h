/* The little of onnxruntime's C ABI that a custom operator needs. Its tables only ever grow.
 * tests/export/onnxruntime_abi.c compares all this with onnxruntime's own header. */
#ifndef PFO_ORT_ABI_H
#define PFO_ORT_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtCustomOp OrtCustomOp;
typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtKernelInfo OrtKernelInfo;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtValue OrtValue;

enum { OLDEST_API = 18, API_WITH_SHAPE_REFERENCE = 24 }; /* those of 1.18 and 1.24 */
enum { CODE_INVALID_ARGUMENT = 2, CODE_RUNTIME_EXCEPTION = 6 };
enum { ANY_ELEMENT_TYPE = 0, DEFAULT_MEMORY = 0, VARIADIC = 2 };

/* X(place in OrtApi, result, name, parameters) */
#define ORT_FUNCTIONS(X)                                                                           \
    X(0, OrtStatus *, CreateStatus, (unsigned, const char *))                                      \
    X(2, const char *, GetErrorMessage, (const OrtStatus *))                                       \
    X(26, OrtStatus *, CreateCustomOpDomain, (const char *, OrtCustomOpDomain **))                 \
    X(27, OrtStatus *, CustomOpDomain_Add, (OrtCustomOpDomain *, const OrtCustomOp *))             \
    X(28, OrtStatus *, AddCustomOpDomain, (OrtSessionOptions *, OrtCustomOpDomain *))              \
    X(51, OrtStatus *, GetTensorMutableData, (OrtValue *, void **))                                \
    X(60, OrtStatus *, GetTensorElementType, (const OrtTensorTypeAndShapeInfo *, unsigned *))      \
    X(61, OrtStatus *, GetDimensionsCount, (const OrtTensorTypeAndShapeInfo *, size_t *))          \
    X(62, OrtStatus *, GetDimensions, (const OrtTensorTypeAndShapeInfo *, int64_t *, size_t))      \
    X(65, OrtStatus *, GetTensorTypeAndShape, (const OrtValue *, OrtTensorTypeAndShapeInfo **))    \
    X(72, OrtStatus *, MemoryInfoGetId, (const OrtMemoryInfo *, int *))                            \
    X(77, OrtStatus *, AllocatorGetInfo, (const OrtAllocator *, const OrtMemoryInfo **))           \
    X(86, OrtStatus *, KernelInfoGetAttribute_int64,                                               \
      (const OrtKernelInfo *, const char *, int64_t *))                                            \
    X(87, OrtStatus *, KernelInfoGetAttribute_string,                                              \
      (const OrtKernelInfo *, const char *, char *, size_t *))                                     \
    X(90, OrtStatus *, KernelContext_GetInput,                                                     \
      (const OrtKernelContext *, size_t, const OrtValue **))                                       \
    X(91, OrtStatus *, KernelContext_GetOutput,                                                    \
      (OrtKernelContext *, size_t, const int64_t *, size_t, OrtValue **))                          \
    X(93, void, ReleaseStatus, (OrtStatus *))                                                      \
    X(99, void, ReleaseTensorTypeAndShapeInfo, (OrtTensorTypeAndShapeInfo *))                      \
    X(101, void, ReleaseCustomOpDomain, (OrtCustomOpDomain *))                                     \
    X(132, void, ReleaseAllocator, (OrtAllocator *))                                               \
    X(163, OrtStatus *, KernelInfoGetAttributeArray_int64,                                         \
      (const OrtKernelInfo *, const char *, int64_t *, size_t *))                                  \
    X(193, OrtStatus *, KernelContext_GetGPUComputeStream, (const OrtKernelContext *, void **))    \
    X(230, OrtStatus *, KernelInfo_GetInputCount, (const OrtKernelInfo *, size_t *))               \
    X(231, OrtStatus *, KernelInfo_GetOutputCount, (const OrtKernelInfo *, size_t *))              \
    X(278, OrtStatus *, KernelInfoGetAllocator, (const OrtKernelInfo *, int, OrtAllocator **))

/* From API_WITH_SHAPE_REFERENCE on. */
#define LATER_ORT_FUNCTIONS(X)                                                                     \
    X(414, OrtStatus *, GetTensorElementTypeAndShapeDataReference,                                 \
      (const OrtValue *, unsigned *, const int64_t **, size_t *))

#define ORT_MEMBER(place, result, name, parameters) result(*name) parameters;
typedef struct Api {
    ORT_FUNCTIONS(ORT_MEMBER)
    LATER_ORT_FUNCTIONS(ORT_MEMBER) /* NULL in an older onnxruntime */
} Api;

typedef void (*ApiEntry)(void);

/* OrtApiBase */
typedef struct ApiBase {
    const ApiEntry *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} ApiBase;

/* OrtCustomOp, as of OLDEST_API. What may be NULL is not spelled out. */
typedef struct CustomOp CustomOp;
struct CustomOp {
    uint32_t version;
    ApiEntry CreateKernel;
    const char *(*GetName)(const CustomOp *);
    const char *(*GetExecutionProviderType)(const CustomOp *);
    int (*GetInputType)(const CustomOp *, size_t);
    size_t (*GetInputTypeCount)(const CustomOp *);
    int (*GetOutputType)(const CustomOp *, size_t);
    size_t (*GetOutputTypeCount)(const CustomOp *);
    ApiEntry KernelCompute;
    void (*KernelDestroy)(void *);
    int (*GetInputCharacteristic)(const CustomOp *, size_t);
    int (*GetOutputCharacteristic)(const CustomOp *, size_t);
    int (*GetInputMemoryType)(const CustomOp *, size_t);
    int (*GetVariadicInputMinArity)(const CustomOp *);
    int (*GetVariadicInputHomogeneity)(const CustomOp *);
    int (*GetVariadicOutputMinArity)(const CustomOp *);
    int (*GetVariadicOutputHomogeneity)(const CustomOp *);
    OrtStatus *(*CreateKernelV2)(const CustomOp *, const ApiEntry *, const OrtKernelInfo *,
                                 void **);
    OrtStatus *(*KernelComputeV2)(void *, OrtKernelContext *);
    ApiEntry InferOutputShapeFn, GetStartVersion, GetEndVersion;
    ApiEntry GetMayInplace, ReleaseMayInplace, GetAliasMap, ReleaseAliasMap;
};

#endif
