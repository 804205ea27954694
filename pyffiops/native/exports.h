/* The cffi declarations of the native core. The compiler checks them against core.h. */

typedef... PyObject;
typedef struct PfoRecord PfoRecord;
typedef struct PfoCall PfoCall;
typedef int (*PfoFunction)(const PfoCall *);

enum PfoKind {
    PFO_KIND_ARRAY,
    PFO_KIND_INT,
    PFO_KIND_FLOAT,
    PFO_KIND_BOOL,
    PFO_KIND_STR,
    PFO_KIND_ARRAY_LIST,
    PFO_KIND_INT_LIST,
    PFO_KIND_FLOAT_LIST,
    PFO_KIND_STR_LIST,
    PFO_KIND_COMPLEX,
    PFO_KIND_BYTES,
    PFO_KIND_OBJECT,
    ...
};

typedef struct {
    uint32_t size;
    uint32_t version;
    const PfoRecord *record;
    PfoFunction function;
    void (*identity)(void);
    ...;
} PfoEntry;

typedef struct {
    uint32_t abi_version;
    const char *records_begin, *records_end;
    const char *entries_begin, *entries_end;
    ...;
} PfoTable;

int pfo_install(uintptr_t module, uintptr_t dtypes);

void *pfo_library_open(const char *path, char *error, size_t error_size);
bool pfo_library_is_open(const char *path);
bool pfo_process_has_symbol(const char *name);
const PfoTable *pfo_library_table(void *handle);
bool pfo_library_detach(void *handle, int descriptor);

void pfo_openmp_before_fork(void);
void pfo_trace_crashes(char *text, size_t size);
int pfo_pool_size(void);
void pfo_pool_resize(int threads);
void pfo_guard_scratch(int fill);

typedef struct {
    int32_t dlpack_type;
    uint32_t flags;
    ...;
} PfoDeviceTable;
static const unsigned PFO_DEVICE_HANDLES;

const char *pfo_device_add(const char *name, const PfoDeviceTable *table);
int pfo_device_count(int type, int *count);
int pfo_device_locate(int type, uintptr_t address, int *index);
void pfo_device_await(int type, int index, uintptr_t event);
int pfo_device_explain(int type, int error, char *text, size_t size);

uintptr_t pfo_xla_handler(int device, bool is_capturable);
bool pfo_xla_add_kernel(int64_t key, uintptr_t plan, int kernel);
typedef const int64_t *(*PfoXlaTranslator)(const int64_t *, size_t, char *, size_t);
bool pfo_xla_set_translator(PfoXlaTranslator function);
