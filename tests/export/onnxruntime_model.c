/* Runs a model through onnxruntime's C API: MODEL ROWS COLUMNS LIBRARY...
 * Its input is 0, 1, 2, ... over 64, and it prints its output. */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

static const OrtApi *ort;

static void require(OrtStatus *status) {
    if (!status) return;
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
}

int main(int count, char **arguments) {
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    OrtEnv *environment;
    OrtSessionOptions *options;
    OrtSession *session;
    require(ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "model", &environment));
    require(ort->CreateSessionOptions(&options));
    for (int i = 4; i < count; i++)
        require(ort->RegisterCustomOpsLibrary_V2(options, arguments[i]));
    require(ort->CreateSession(environment, arguments[1], options, &session));

    int64_t shape[] = {atoi(arguments[2]), atoi(arguments[3])};
    OrtAllocator *allocator;
    OrtValue *input, *output = NULL;
    float *data;
    require(ort->GetAllocatorWithDefaultOptions(&allocator));
    require(ort->CreateTensorAsOrtValue(allocator, shape, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                        &input));
    require(ort->GetTensorMutableData(input, (void **)&data));
    for (int64_t i = 0; i < shape[0] * shape[1]; i++) data[i] = (float)i / 64;
    const char *names[] = {"x", "y"};
    require(ort->Run(session, NULL, names, (const OrtValue **)&input, 1, names + 1, 1, &output));

    OrtTensorTypeAndShapeInfo *info;
    size_t size;
    require(ort->GetTensorTypeAndShape(output, &info));
    require(ort->GetTensorShapeElementCount(info, &size));
    require(ort->GetTensorMutableData(output, (void **)&data));
    for (size_t i = 0; i < size; i++) printf("%a\n", data[i]);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    ort->ReleaseValue(output);
    ort->ReleaseValue(input);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    ort->ReleaseEnv(environment);
    return 0;
}
