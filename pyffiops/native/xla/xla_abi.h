/* The part of XLA's foreign function interface that the handler uses. Its structs begin with their
 * size and a chain of extensions, and grow only at the end. Tests hold these to jaxlib's header. */
#ifndef PFO_XLA_ABI_H
#define PFO_XLA_ABI_H

#include <stddef.h>
#include <stdint.h>

enum { XLA_API_MAJOR = 0, XLA_API_MINOR = 1 };
enum { XLA_METADATA_EXTENSION = 1, XLA_EXECUTE = 3, XLA_ARRAY_ATTRIBUTE = 1 };
enum { XLA_COMMAND_BUFFER_COMPATIBLE = 1 };
enum { XLA_BOOL = 1, XLA_INT32 = 4, XLA_INT64 = 5, XLA_FLOAT32 = 11 };
enum { XLA_INVALID_ARGUMENT = 3, XLA_RESOURCE_EXHAUSTED = 8, XLA_INTERNAL = 13 };

typedef struct XlaError XlaError;

typedef struct XlaExtension {
    size_t size;
    int type;
    struct XlaExtension *next;
} XlaExtension;

typedef struct XlaVersion {
    size_t size;
    XlaExtension *extensions;
    int major, minor;
} XlaVersion;

typedef struct XlaMetadata {
    size_t size;
    XlaVersion version;
    uint32_t traits;
} XlaMetadata;

typedef struct XlaMetadataRequest {
    XlaExtension base;
    XlaMetadata *metadata;
} XlaMetadataRequest;

typedef struct XlaErrorRequest {
    size_t size;
    XlaExtension *extensions;
    const char *message;
    int code;
} XlaErrorRequest;

typedef struct XlaStreamRequest {
    size_t size;
    XlaExtension *extensions;
    void *context, *stream;
} XlaStreamRequest;

typedef struct XlaDeviceRequest {
    size_t size;
    XlaExtension *extensions;
    void *context;
    int32_t index;
} XlaDeviceRequest;

typedef struct XlaApi {
    size_t size;
    XlaExtension *extensions;
    XlaVersion version;
    void *internal;
    XlaError *(*create_error)(XlaErrorRequest *);
    void *unused_after_error[3];
    XlaError *(*get_stream)(XlaStreamRequest *);
    void *unused_after_stream[12];
    XlaError *(*get_device)(XlaDeviceRequest *);
} XlaApi;

/* Dense, in the order that the lowering asks for: row-major, unless the array is Fortran. */
typedef struct XlaBuffer {
    size_t size;
    XlaExtension *extensions;
    int dtype;
    void *data;
    int64_t ndim;
    const int64_t *shape;
} XlaBuffer;

typedef struct XlaBuffers {
    size_t size;
    XlaExtension *extensions;
    int64_t count;
    const int *types;
    const XlaBuffer *const *items;
} XlaBuffers;

typedef struct XlaArray {
    int dtype;
    size_t count;
    const void *data;
} XlaArray;

typedef struct XlaAttributes {
    size_t size;
    XlaExtension *extensions;
    int64_t count;
    const int *types;
    const void *names;
    const void *const *items;
} XlaAttributes;

typedef struct XlaFrame {
    size_t size;
    XlaExtension *extensions;
    const XlaApi *api;
    void *context;
    int stage;
    XlaBuffers inputs, outputs;
    XlaAttributes attributes;
} XlaFrame;

#endif
