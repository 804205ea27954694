/* The binary contract between a plugin and pyffiops. Include <pyffiops.h> to write a plugin.
 *
 * Structs grow only at the end, and begin with their size. They are never laid side by side in a
 * C array, so growth moves nothing. Constants keep their values and are never reused.
 */
#ifndef PYFFIOPS_ABI_H
#define PYFFIOPS_ABI_H

#ifdef __CUDACC_RTC__
#include "nvrtc.hpp"
#else
#include <stddef.h>
#include <stdint.h>
#endif

/* The newest version that these headers know. A host knows its own and every earlier one. Records,
 * entries and the table each state the lowest version that they need, which may be less. */
#define PFO_ABI_VERSION 3

#define PFO_MAX_AXES 32
#define PFO_MAX_SLOTS 64

/* What kernels, shape functions and loop bodies return. Any other value is a runtime error. */
enum PfoStatus {
    PFO_OK = 0,
    PFO_RUNTIME_ERROR = 1, /* pyffiops.KernelError */
    PFO_VALUE_ERROR = 2,   /* ValueError */
    PFO_MEMORY_ERROR = 3   /* MemoryError */
};

/* The built-in devices. The values are DLPack's device types. */
enum PfoDevice { PFO_CPU = 1, PFO_CUDA = 2, PFO_ROCM = 10 };

/* X(constant, name in signatures, code, bytes per element) */
#define PFO_DTYPES(X)                                                                              \
    X(PFO_BOOL, "bool", 1, 1)                                                                      \
    X(PFO_INT8, "int8", 2, 1)                                                                      \
    X(PFO_INT16, "int16", 3, 2)                                                                    \
    X(PFO_INT32, "int32", 4, 4)                                                                    \
    X(PFO_INT64, "int64", 5, 8)                                                                    \
    X(PFO_UINT8, "uint8", 6, 1)                                                                    \
    X(PFO_UINT16, "uint16", 7, 2)                                                                  \
    X(PFO_UINT32, "uint32", 8, 4)                                                                  \
    X(PFO_UINT64, "uint64", 9, 8)                                                                  \
    X(PFO_FLOAT16, "float16", 10, 2)                                                               \
    X(PFO_BFLOAT16, "bfloat16", 11, 2)                                                             \
    X(PFO_FLOAT32, "float32", 12, 4)                                                               \
    X(PFO_FLOAT64, "float64", 13, 8)                                                               \
    X(PFO_COMPLEX64, "complex64", 14, 8)                                                           \
    X(PFO_COMPLEX128, "complex128", 15, 16)                                                        \
    X(PFO_FLOAT8_E3M4, "float8_e3m4", 16, 1)                                                       \
    X(PFO_FLOAT8_E4M3, "float8_e4m3", 17, 1)                                                       \
    X(PFO_FLOAT8_E4M3B11FNUZ, "float8_e4m3b11fnuz", 18, 1)                                         \
    X(PFO_FLOAT8_E4M3FN, "float8_e4m3fn", 19, 1)                                                   \
    X(PFO_FLOAT8_E4M3FNUZ, "float8_e4m3fnuz", 20, 1)                                               \
    X(PFO_FLOAT8_E5M2, "float8_e5m2", 21, 1)                                                       \
    X(PFO_FLOAT8_E5M2FNUZ, "float8_e5m2fnuz", 22, 1)                                               \
    X(PFO_FLOAT8_E8M0FNU, "float8_e8m0fnu", 23, 1)                                                 \
    X(PFO_FLOAT4_E2M1FN_X2, "float4_e2m1fn_x2", 24, 1)

#define PFO_DTYPE_CONSTANT_(constant, name, code, bytes) constant = code,
enum PfoDType { PFO_NO_DTYPE = 0, PFO_DTYPES(PFO_DTYPE_CONSTANT_) };

enum PfoKind {
    PFO_KIND_ABSENT = 0, /* what is optional and not there: every other field is zero */
    PFO_KIND_ARRAY = 1,
    PFO_KIND_INT = 2,
    PFO_KIND_FLOAT = 3,
    PFO_KIND_BOOL = 4,
    PFO_KIND_STR = 5,
    PFO_KIND_ARRAY_LIST = 6,
    PFO_KIND_INT_LIST = 7,
    PFO_KIND_FLOAT_LIST = 8,
    PFO_KIND_STR_LIST = 9,
    PFO_KIND_COMPLEX = 10,
    PFO_KIND_BYTES = 11,
    PFO_KIND_OBJECT = 12
};

/* One argument or output. The host owns it and all it points to, until the kernel returns.
 *
 *   kind                   data                        count
 *   ARRAY                  the first element           elements
 *   STR                    UTF-8, NUL-terminated       bytes, less the NUL
 *   BYTES                  the bytes                   bytes
 *   COMPLEX                double[2]
 *   OBJECT                 the plugin's own pointer
 *   INT, FLOAT, BOOL       for an output, `scalar`
 *   INT_LIST, FLOAT_LIST   int64_t[], double[]         items
 *   ARRAY_LIST, STR_LIST   const PfoValue *[]          items
 *
 * An array's data is on the call's device, aligned to its element size and in native byte order.
 * An empty array's data is not NULL, but points to nothing. A Host array's is on the host. A
 * Dynamic output's, and an object output's, is NULL until the kernel has made it. A STR or BYTES
 * output's stays NULL. A Shape's points to nothing. A list that the kernel makes has the items that
 * it has appended so far. */
typedef struct PfoValue {
    uint32_t size;
    uint32_t kind; /* a PfoKind */
    void *data;
    int64_t count;
    const int64_t *shape;
    const int64_t *strides; /* in elements; row-major and dense unless Strided or Fortran */
    int32_t ndim;
    uint32_t dtype; /* a PfoDType */
    union {
        int64_t integer; /* INT and BOOL */
        double real;
    } scalar;
    int64_t offset; /* where an array's data is a handle, the bytes before its first element */
} PfoValue;

typedef struct PfoCall PfoCall;

/* A kernel or a shape function. It runs without the GIL, maybe on many threads at once. */
typedef int (*PfoFunction)(const PfoCall *call);

/* Handles the indices [begin, end) of a parallel loop, and returns a PfoStatus. */
typedef int (*PfoLoopBody)(const PfoCall *call, int64_t begin, int64_t end, void *context);

/* Elementwise kernels; see <pyffiops/elementwise.h>. Such a kernel describes each slot by a byte,
 * the size of its element with one or both of these flags, and ends the list with 0. From version
 * 3, an object, a str or bytes has the size 0: the loop reads it from the call. */
#define PFO_MAX_OPERANDS 16
#define PFO_OPERAND_READ 0x40
#define PFO_OPERAND_WRITTEN 0x80

/* Beside the PfoDTypes, what a C kernel's element may be. */
enum PfoCType {
    PFO_C_BYTES = 62, /* an array of char, which stands for any dtype of its size */
    PFO_C_STRUCT = 63 /* any other type that is no number */
};

/* Handles `count` elements, and returns a PfoStatus. data[slot] points to that many dense elements
 * of each slot, attributes too. Two may be one pointer, but none overlap otherwise. */
typedef int (*PfoDenseLoop)(const PfoCall *call, int64_t count, void *const *data);

/* Part of an elementwise call, for one launch. It counts groups of `width` elements that are
 * neighbours along axis 0, the fastest. A group of an array is dense and aligned to its size, up to
 * 16 bytes, or else strides[0] is 0 and it is one element repeated. Where `width` is 1, each array
 * spans less than 2^31 bytes. */
#define PFO_PIECE_AXES 8
typedef struct PfoPiece {
    uint32_t size;
    int32_t ndim;    /* at least 1 */
    int32_t width;   /* 1, or what the kernel asked for */
    uint32_t groups; /* the product of `shape`: above 0, and below 2^31 */
    uint64_t dense;  /* a bit for each array that is dense throughout, and aligned to 16 bytes */
    uint32_t shape[PFO_PIECE_AXES];
    int64_t strides[PFO_PIECE_AXES][PFO_MAX_OPERANDS]; /* in bytes */
    void *data[PFO_MAX_OPERANDS];                      /* NULL for a slot that is no array */
    char elements[PFO_MAX_OPERANDS][16];               /* the values of those */
} PfoPiece;

typedef int (*PfoLaunch)(const PfoCall *call, const PfoPiece *piece);

/* An access that a debug build refused. */
enum PfoBadIndexKind {
    PFO_BAD_OFFSET = 1, /* from the first element of an array or a list */
    PFO_BAD_INDEX = 2,  /* along `axis` */
    PFO_BAD_AXIS = 3    /* `index` is an axis, and `high` the rank */
};

typedef struct PfoBadIndex {
    uint32_t size;
    uint32_t kind;            /* a PfoBadIndexKind, or 0 while there has been none */
    const PfoValue *value;    /* a slot or a list's item, which is only compared; may be NULL */
    int64_t index, low, high; /* it should be in [low, high) */
    int32_t axis;
    int32_t line; /* 0 if it is not known */
    char file[256];
} PfoBadIndex;

/* The host's services. <pyffiops.h> documents each at its pfo_ wrapper. An older host's table ends
 * sooner: all have `fail`, and nothing beyond `size` may be read. */
typedef struct PfoHost {
    uint32_t size;
    uint32_t abi_version;
    int (*fail)(const PfoCall *call, int status, const char *message);
    int (*parallel_for)(const PfoCall *call, int64_t count, int64_t grain, PfoLoopBody body,
                        void *context);
    int (*num_threads)(const PfoCall *call);
    void *(*scratch)(const PfoCall *call, size_t bytes);
    int64_t (*axis)(const PfoCall *call, const char *name);
    int (*set_dim)(const PfoCall *call, const PfoValue *output, int axis, int64_t size);
    /* From version 2. */
    void *(*allocate)(const PfoCall *call, const PfoValue *output, int ndim, const int64_t *shape);
    int (*set_object)(const PfoCall *call, const PfoValue *output, void *object);
    /* `repeating` may be NULL. It is for runs in which the last slot that is only read has one
     * value, and is given that one element. */
    int (*for_each_run)(const PfoCall *call, const uint8_t *operands, PfoDenseLoop loop,
                        PfoDenseLoop repeating);
    int (*for_each_piece)(const PfoCall *call, const uint8_t *operands, int width,
                          PfoLaunch launch);
    /* From version 3. Given a list of numbers, it appends those at `data`; given a list of strs,
     * one str. So too `allocate` appends to a list of arrays. */
    int (*set_bytes)(const PfoCall *call, const PfoValue *output, const void *data, size_t length);
    /* A debug build calls `debug` before its kernel, and may do so again. The host then guards
     * scratch memory, and waits for the device after the kernel. The result is in the GPU's memory,
     * for the first thread with a bad index to fill in, or NULL where the host cannot read it. */
    PfoBadIndex *(*debug)(const PfoCall *call);
    /* Fails the call. Returns nonzero once there have been so many that it may never end. */
    int (*bad_index)(const PfoCall *call, const PfoBadIndex *bad);
} PfoHost;

struct PfoCall {
    uint32_t size;
    int32_t slot_count;
    const PfoValue *const *slots; /* the parameters in order, less type[Q] ones, then the outputs */
    const PfoHost *host;
    void *stream;         /* a cudaStream_t, a hipStream_t or the like; NULL on the CPU */
    int32_t device;       /* a PfoDevice, or a custom device's DLPack type */
    int32_t device_index; /* already the thread's current GPU */
};

/* A record is this header, then NUL-terminated UTF-8 strings up to `size`. It holds no pointer, so
 * it can be read from the file. Records lie in any order, with zero bytes between them.
 *
 *   kind           strings
 *   PLUGIN         name, version
 *   OP             op, signature, documentation; then, if known, the headers' PFO_ABI_VERSION
 *   KERNEL         op, device, dtype binding ("F=float32,Q=int8")
 *   TYPED_KERNEL   op, device, parameter types ("const float32[],float,float32[]"); from version 3,
 *                  a rank may stand between the brackets
 *   GRAD           op, gradient op
 *   RENAMED_GRAD   op, gradient op, renames ("src=d_y, d_x=result"); a kind of its own, so that a
 *                  reader that cannot rename sees no gradient
 *   JVP            op, tangent op, renames
 *   SHAPE          op
 *   TRAIT          op, trait
 *   CLASS          name, documentation; its entry's function is the destructor, void (*)(void *)
 *   DEVICE         name; see <pyffiops/device.h>
 *   PRECHECK       as its KERNEL; its entry's function may refuse a call before outputs are zeroed
 *   GPU_CODE       a number, then code for launches. A KERNEL whose further string is "launch" has
 *                  no entry, and lists its launches in one more string. See docs/abi.md
 *
 * From version 2, a kernel's further string may be "elementwise". Its parameter types are then
 * those of a scalar function, with its result last: "float32,float64,float32&". A KERNEL may give
 * its C types in one more string, which has three characters for each slot. Each is '0' plus a
 * number: the slot's PFO_OPERAND_ flags over 64, its element's size, and its PfoDType or PfoCType.
 *
 * A kind keeps these strings in every version, and the first string of any kind is the name that it
 * is about. A reader ignores further strings, and kinds and traits it does not know, and skips
 * kernels for devices and dtypes that it lacks. Whatever must not be ignored comes with a higher
 * `version`. An older reader then skips that kernel, refuses that op when it is used, or, for
 * PLUGIN, refuses the plugin.
 *
 * A macro cannot tell which version a signature's text needs. So an op that a reader cannot make
 * sense of counts as newer if its headers are, and otherwise as malformed. */
typedef struct PfoRecord {
    uint32_t magic;
    uint32_t size; /* of the header and the strings */
    uint16_t version;
    uint16_t kind; /* a PfoRecordKind */
} PfoRecord;

#define PFO_RECORD_MAGIC 0x524f4650u /* "PFOR" in a little-endian file */

enum PfoRecordKind {
    PFO_RECORD_PLUGIN = 1,
    PFO_RECORD_OP = 2,
    PFO_RECORD_KERNEL = 3,
    PFO_RECORD_TYPED_KERNEL = 4,
    PFO_RECORD_GRAD = 5,
    PFO_RECORD_SHAPE = 6,
    PFO_RECORD_TRAIT = 7,
    PFO_RECORD_DEVICE = 8,
    PFO_RECORD_CLASS = 9,
    PFO_RECORD_PRECHECK = 10,
    PFO_RECORD_RENAMED_GRAD = 11,
    PFO_RECORD_JVP = 12,
    PFO_RECORD_GPU_CODE = 13
};

/* The code of one KERNEL, TYPED_KERNEL or SHAPE record. Entries lie in any order, with zero bytes
 * between them. */
typedef struct PfoEntry {
    uint32_t size;
    uint32_t version; /* its record's */
    const PfoRecord *record;
    PfoFunction function;
    void (*identity)(
        void); /* stands for the author's function, and is only compared; may be NULL */
} PfoEntry;

/* What a plugin exports as `pyffiops_op_table`. A range may be empty, or NULL at both ends. */
typedef struct PfoTable {
    uint32_t abi_version; /* what is needed to find the records and entries: 1 */
    uint32_t size;
    const char *records_begin, *records_end;
    const char *entries_begin, *entries_end;
} PfoTable;

#endif
