/* The cffi declarations of the native core. The compiler checks them against core.h. */

typedef struct PfoRecord PfoRecord;
typedef struct PfoCall PfoCall;

typedef struct {
    uint32_t size;
    uint32_t version;
    const PfoRecord *record;
    int (*function)(const PfoCall *);
    void (*identity)(void);
    ...;
} PfoEntry;

typedef struct {
    uint32_t abi_version;
    const char *records_begin, *records_end;
    const char *entries_begin, *entries_end;
    ...;
} PfoTable;

int pfo_install(uintptr_t module);

void *pfo_library_open(const char *path, char *error, size_t error_size);
bool pfo_library_is_open(const char *path);
bool pfo_process_has_symbol(const char *name);
const PfoTable *pfo_library_table(void *handle);
bool pfo_library_detach(void *handle, int descriptor);

int pfo_pool_size(void);
void pfo_pool_resize(int threads);

int pfo_gpu_count(int kind, int *count);
int pfo_gpu_locate(uintptr_t address, int *index);
void pfo_gpu_await(int kind, int index, uintptr_t event);
void pfo_gpu_explain(int kind, int error, char *text, size_t size);

uintptr_t pfo_xla_handler(int device);
bool pfo_xla_add_kernel(int64_t key, int device, uintptr_t function);
