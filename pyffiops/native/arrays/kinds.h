/* The kinds of array that C reads by itself. pyffiops/arrays/kinds.py says which type is which. */
#ifndef PFO_KINDS_H
#define PFO_KINDS_H

#include "../frame/frame.h"

/* Each defines NAME_kind. `foreign` is whatever only Python can read. */
#define ARRAY_KINDS(X)                                                                             \
    X(numpy) X(device_array) X(foreign) X(torch) X(cupy) X(paddle) X(paddle_place)

/* What `read` returns, beside 0 and -1, to leave an object to Python. */
enum { DECLINED = 1 };

/* What a memo knows of an array, which may save a kind some questions. */
enum {
    HINT_FIRST = 1, /* no array of this call has been asked about yet */
    HINT_CASTS = 2, /* the op follows autocast */
    HINT_NEW = 4,   /* `allocate` has just returned it */
};

typedef struct Extents {
    int ndim;
    const int64_t *sizes;
} Extents;

/* Only `name` and `allocate` are needed. */
struct ArrayKind {
    const char *name;
    PyObject *(*allocate)(const Invocation *invocation, int dtype, int ndim, const int64_t *shape);
    bool has_host_arrays; /* whether `allocate` also makes the Host outputs of a device's call */
    int (*install)(PyObject *module);
    /* Sets the array's device and flags, and calls set_layout. */
    int (*read)(Frame *frame, Array *array);
    /* The framework's current stream. */
    int (*stream)(int device, int index, void **stream);
    /* Tells the framework that a kernel will write an array that `read` accepted. */
    void (*note_write)(PyObject *object);
    /* For the memo: the data and shape of a dense array that `read` would accept, with this dtype,
     * on the call's device. Otherwise NULL, with no error. */
    void *(*dense_data)(PyObject *object, int dtype, const PfoCall *call, int hints,
                        Extents *shape);
    /* For finding a memo: the hash_layout of such an array. For any other object, 0. */
    uint64_t (*hash)(PyObject *object);
    /* Whether an object is of this kind, and its memory is from the framework's own allocator. */
    bool (*owns_memory)(PyObject *object);
};

static inline uint64_t hash_layout(int dtype, int ndim, const int64_t *shape) {
    uint64_t hash = hash_on(1, (uint64_t)dtype);
    for (int i = 0; i < ndim; i++) hash = hash_on(hash, (uint64_t)shape[i]);
    return hash;
}

#define DECLARE_KIND(name) extern const ArrayKind name##_kind;
ARRAY_KINDS(DECLARE_KIND)

static inline bool is_built_in(const ArrayKind *kind) {
    return kind == &numpy_kind || kind == &device_array_kind;
}

bool a_kind_owns_memory(PyObject *object);

/* Whether an array's memory surely has no second address. Most do, which saves a system call. */
static inline bool owns_memory(PyObject *object) {
    while (object && PyArray_Check(object)) {
        if (LIKELY(PyArray_CHKFLAGS((PyArrayObject *)object, NPY_ARRAY_OWNDATA))) return true;
        object = PyArray_BASE((PyArrayObject *)object);
    }
    return object && a_kind_owns_memory(object);
}

int kinds_install(PyObject *module);

/* These return NULL with an error set. */
const ArrayKind *kind_named(PyObject *name);
const ArrayKind *kind_of_type(PyTypeObject *type);

#endif
