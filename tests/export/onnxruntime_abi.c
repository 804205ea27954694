/* Compiles only if ort_abi.h agrees with onnxruntime's own header. */
#include <onnxruntime_c_api.h>

#include <ort_abi.h>

#define SAME_FUNCTION(place, result, name, parameters)                                             \
    _Static_assert(offsetof(OrtApi, name) == place * sizeof(ApiEntry), #name " has moved");        \
    _Static_assert(_Generic(((OrtApi *)0)->name, result(*) parameters: 1, default: 0), #name);
ORT_FUNCTIONS(SAME_FUNCTION)
LATER_ORT_FUNCTIONS(SAME_FUNCTION)

#define SAME_PLACE(ours, name)                                                                     \
    _Static_assert(offsetof(ours, name) == offsetof(Ort##ours, name), #name);
SAME_PLACE(ApiBase, GetApi)
SAME_PLACE(ApiBase, GetVersionString)
SAME_PLACE(CustomOp, version)
SAME_PLACE(CustomOp, GetName)
SAME_PLACE(CustomOp, GetExecutionProviderType)
SAME_PLACE(CustomOp, GetInputType)
SAME_PLACE(CustomOp, GetInputTypeCount)
SAME_PLACE(CustomOp, GetOutputType)
SAME_PLACE(CustomOp, GetOutputTypeCount)
SAME_PLACE(CustomOp, KernelDestroy)
SAME_PLACE(CustomOp, GetInputCharacteristic)
SAME_PLACE(CustomOp, GetOutputCharacteristic)
SAME_PLACE(CustomOp, GetInputMemoryType)
SAME_PLACE(CustomOp, GetVariadicInputMinArity)
SAME_PLACE(CustomOp, GetVariadicInputHomogeneity)
SAME_PLACE(CustomOp, GetVariadicOutputMinArity)
SAME_PLACE(CustomOp, GetVariadicOutputHomogeneity)
SAME_PLACE(CustomOp, CreateKernelV2)
SAME_PLACE(CustomOp, KernelComputeV2)
SAME_PLACE(CustomOp, ReleaseAliasMap)

#define SAME_VALUE(ours, theirs) _Static_assert((int)ours == (int)theirs, #theirs);
SAME_VALUE(CODE_INVALID_ARGUMENT, ORT_INVALID_ARGUMENT)
SAME_VALUE(CODE_RUNTIME_EXCEPTION, ORT_RUNTIME_EXCEPTION)
SAME_VALUE(ANY_ELEMENT_TYPE, ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED)
SAME_VALUE(DEFAULT_MEMORY, OrtMemTypeDefault)
SAME_VALUE(VARIADIC, INPUT_OUTPUT_VARIADIC)
