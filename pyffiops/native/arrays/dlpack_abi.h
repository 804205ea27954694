/* The layouts of DLPack 1. Tests compare them with the header that torch ships. */
#ifndef PFO_DLPACK_ABI_H
#define PFO_DLPACK_ABI_H

#include <stdint.h>

typedef struct DlTensor {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* strides count elements, and may be NULL */
    uint64_t byte_offset;
} DlTensor;

typedef struct DlLegacy {
    DlTensor tensor;
    void *manager;
    void (*deleter)(struct DlLegacy *);
} DlLegacy;

typedef struct DlVersioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct DlVersioned *);
    uint64_t flags;
    DlTensor tensor;
} DlVersioned;

/* type(x).__dlpack_c_exchange_api__. On failure its functions set a Python error. */
typedef struct DlExchange {
    uint32_t major, minor;
    const struct DlExchange *older;
    void *allocate;
    int (*export_tensor)(void *object, DlVersioned **tensor);
    void *import_tensor;
    int (*view)(void *object, DlTensor *tensor); /* may be NULL */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} DlExchange;

#endif
