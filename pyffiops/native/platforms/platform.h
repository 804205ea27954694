/* All that the core asks of an operating system. PLATFORMS, in Python, names each one's files. */
#ifndef PFO_PLATFORM_H
#define PFO_PLATFORM_H

#include <pyffiops/abi.h>
#include <stdbool.h>

#include "compiler.h"

#ifdef _WIN32
#include <malloc.h>

/* An SRWLOCK or a CONDITION_VARIABLE. <windows.h> would bring macros with names such as `small`. */
typedef struct {
    void *state;
} Mutex, ConditionVariable;
#define MUTEX_INITIALIZER {0}
#define CONDITION_INITIALIZER {0}
void mutex_lock(Mutex *mutex);
void mutex_unlock(Mutex *mutex);
void condition_wait(ConditionVariable *condition, Mutex *mutex);
void condition_signal(ConditionVariable *condition);
void condition_broadcast(ConditionVariable *condition);
#define on_fork(before, in_parent, in_child) ((void)before, (void)in_parent, (void)in_child)
#define aligned_free _aligned_free
#define CUDA_DRIVER "nvcuda.dll"
#else
#include <pthread.h>

typedef pthread_mutex_t Mutex;
typedef pthread_cond_t ConditionVariable;
#define MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define CONDITION_INITIALIZER PTHREAD_COND_INITIALIZER
#define mutex_lock pthread_mutex_lock
#define mutex_unlock pthread_mutex_unlock
#define condition_wait pthread_cond_wait
#define condition_signal pthread_cond_signal
#define condition_broadcast pthread_cond_broadcast
#define on_fork pthread_atfork /* before, in the parent, in the child */
#define aligned_free free
#define CUDA_DRIVER "libcuda.so.1"
#endif

/* condition_wait, for at most about this long. */
void condition_wait_for(ConditionVariable *condition, Mutex *mutex, int milliseconds);

/* Before 3.14, an exiting Python ends a daemon thread that asks for the GIL. That unwinds its
 * stack, which aborts the process at the first C++ `noexcept` or `catch (...)`. A thread that is
 * ended inside this call sleeps here until the process ends, as it does in later Pythons. */
void call_without_unwinding(void (*function)(void *), void *argument);

/* Starts a thread that is never joined, and leaves signals to Python's threads. */
bool thread_start(void (*work)(void));
int64_t monotonic_nanoseconds(void);
void spin_pause(void);
void *aligned_allocate(size_t alignment, size_t bytes);

/* A range of addresses that shows part of a file, or of shared memory. */
typedef struct Mapping {
    uintptr_t start, end;
    uint64_t file[2]; /* which one, or zeros if the system does not say */
    int64_t offset;   /* of `start` in it, or UNKNOWN_OFFSET */
    bool is_shared;   /* whether a write reaches the other mappings */
} Mapping;

enum { UNKNOWN_OFFSET = -1 };

/* Returns false if the address is in memory that has no other. */
bool find_mapping(uintptr_t address, Mapping *mapping);

/* Ends the calling thread's idle GNU OpenMP workers, if a plugin uses OpenMP. A forked child would
 * wait for them for ever. They start again when they are needed. */
void pfo_openmp_before_fork(void);

/* When a signal is about to end the process, writes the stack to `text`, where the system can. Each
 * line has an offset in hexadecimal, a space, and the path of the binary that it is in. */
void pfo_trace_crashes(char *text, size_t size);

/* Libraries are never closed, since their ops and results may live on. */

/* Returns a handle if the process has already loaded a library of this name or path. */
void *library_if_open(const char *name);
void *library_symbol(void *handle, const char *name);

/* Returns a handle, or NULL with the linker's message in `error`. */
void *pfo_library_open(const char *path, char *error, size_t error_size);

/* Whether the process has already loaded the file that is now at `path`, under any name. */
bool pfo_library_is_open(const char *path);

/* Whether a library loaded now would get the process's definition of a symbol before its own. */
bool pfo_process_has_symbol(const char *name);

/* The library's own table, or NULL: never a dependency's. */
const PfoTable *pfo_library_table(void *handle);

/* Moves a library that nothing is running yet into private memory, so that overwriting its file
 * cannot change it or crash the process. Returns whether all of it was moved. */
bool pfo_library_detach(void *handle, int descriptor);

#endif
