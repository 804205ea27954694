/* The built-in devices, and what their drivers share: CUDA's and HIP's calls mirror each other. */
#ifndef PFO_DRIVER_H
#define PFO_DRIVER_H

#include "device.h"

/* X(name, PfoDevice). Each has a file here that defines NAME_table. */
#define BUILT_IN_DEVICES(X) X(cuda, PFO_CUDA) X(rocm, PFO_ROCM)

#define DECLARE_TABLE(name, type) extern const PfoDeviceTable name##_table;
BUILT_IN_DEVICES(DECLARE_TABLE)

enum {
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_UNUSABLE = -1,   /* our own: see Driver.fault */
    DRIVER_EVENT_FLAGS = 3, /* blocking, and untimed */
};

/* A driver lists its functions as X(field, symbol, parameters). Each returns the vendor's error. */
#define DRIVER_FIELD(field, symbol, parameters) int(*field) parameters;
#define DRIVER_SYMBOL(field, symbol, parameters) symbol,

typedef struct Driver {
    Mutex lock;
    bool is_started;
    int status;
    char fault[512];
} Driver;

/* Calls `start` once, and returns its status ever after. */
int driver_start(Driver *driver, int (*start)(void));

/* Fills a struct of function pointers from a list of symbols that ends with NULL. */
bool driver_resolve(void *library, const char *const *symbols, void *functions);

/* A table's `explain`, given the vendor's name and words for the error. */
int driver_explain(const Driver *driver, int error, const char *vendor, const char *words,
                   char *text, size_t size);

/* Runs housekeeping so that it does not spoil a graph that some stream is capturing. */
#define RELAXED(api, statement)                                                                    \
    do {                                                                                           \
        int mode = 2;                                                                              \
        (api).swap_capture_mode(&mode);                                                            \
        statement;                                                                                 \
        (api).swap_capture_mode(&mode);                                                            \
    } while (0)

#endif
