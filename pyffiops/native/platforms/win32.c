#include "platform.h"

#define WIN32_LEAN_AND_MEAN
#include <fenv.h>
#include <process.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#include <psapi.h>

_Static_assert(sizeof(Mutex) == sizeof(SRWLOCK), "a Mutex holds an SRWLOCK");
_Static_assert(sizeof(ConditionVariable) == sizeof(CONDITION_VARIABLE), "and so for conditions");

void mutex_lock(Mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void mutex_unlock(Mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }

void condition_wait(ConditionVariable *condition, Mutex *mutex) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, INFINITE, 0);
}
void condition_wait_for(ConditionVariable *condition, Mutex *mutex, int milliseconds) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex,
                              (DWORD)milliseconds, 0);
}
void condition_signal(ConditionVariable *condition) {
    WakeConditionVariable((CONDITION_VARIABLE *)condition);
}
void condition_broadcast(ConditionVariable *condition) {
    WakeAllConditionVariable((CONDITION_VARIABLE *)condition);
}

static unsigned __stdcall run_thread(void *work) {
    ((void (*)(void))work)();
    return 0;
}

/* Kernels get the stack that they have on Linux. Only its address space is taken. */
bool thread_start(void (*work)(void)) {
    uintptr_t thread = _beginthreadex(NULL, 8 << 20, run_thread, (void *)work,
                                      STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread) CloseHandle((HANDLE)thread);
    return thread != 0;
}

/* Ending a thread unwinds nothing here, and there is no fork. */
void call_without_unwinding(void (*function)(void *), void *argument) { function(argument); }
void pfo_openmp_before_fork(void) {}
void pfo_trace_crashes(UNUSED char *text, UNUSED size_t size) {}

int64_t monotonic_nanoseconds(void) {
    const int64_t billion = 1000000000;
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * billion +
           ticks.QuadPart % rate.QuadPart * billion / rate.QuadPart;
}

void spin_pause(void) { YieldProcessor(); }

void *aligned_allocate(size_t alignment, size_t bytes) {
    return _aligned_malloc(bytes ? bytes : 1, alignment);
}

/* Windows names the file of a view, but not the part of it. Shared memory has no file. */
bool find_mapping(uintptr_t address, Mapping *mapping) {
    MEMORY_BASIC_INFORMATION region;
    if (!VirtualQuery((void *)address, &region, sizeof region) || region.Type != MEM_MAPPED)
        return false;
    *mapping = (Mapping){(uintptr_t)region.AllocationBase,
                         (uintptr_t)region.BaseAddress + region.RegionSize,
                         {0, 0},
                         UNKNOWN_OFFSET,
                         region.AllocationProtect != PAGE_WRITECOPY};
    wchar_t name[2048];
    mapping->file[0] = K32GetMappedFileNameW(GetCurrentProcess(), (void *)address, name, 2048);
    for (uint64_t i = 0; i < mapping->file[0]; i++) /* a hash of the name stands for it */
        mapping->file[1] = (mapping->file[1] ^ name[i]) * UINT64_C(0x100000001b3);
    return true;
}

/* Names and paths come as UTF-8. The caller frees the result. */
static wchar_t *widen(const char *text) {
    int count = MultiByteToWideChar(CP_UTF8, 0, text, -1, NULL, 0);
    wchar_t *wide = malloc(count * sizeof *wide);
    if (wide) MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, count);
    return wide;
}

void *library_if_open(const char *name) {
    wchar_t *wide = widen(name);
    HMODULE handle = NULL;
    if (wide) GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN, wide, &handle);
    free(wide);
    return handle;
}

void *library_symbol(void *handle, const char *name) {
    return (void *)GetProcAddress(handle, name);
}

static void explain(DWORD code, char *error, size_t error_size) {
    wchar_t wide[256] = {0};
    char words[3 * 256] = {0};
    DWORD flags =
        FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    FormatMessageW(flags, NULL, code, 0, wide, 256, NULL);
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, words, sizeof words, NULL, NULL);
    snprintf(error, error_size, "error %u: %s", (unsigned)code, words);
}

/* As in Python's imports, neither PATH nor the working folder is searched. */
void *pfo_library_open(const char *path, char *error, size_t error_size) {
    wchar_t *wide = widen(path);
    DWORD search = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS, dialogs;
    if (strchr(path, '\\')) search |= LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
    fenv_t environment; /* a library may turn subnormals off as it loads */
    fegetenv(&environment);
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &dialogs);
    HMODULE handle = wide ? LoadLibraryExW(wide, NULL, search) : NULL;
    if (!handle) explain(wide ? GetLastError() : ERROR_NOT_ENOUGH_MEMORY, error, error_size);
    SetThreadErrorMode(dialogs, NULL);
    fesetenv(&environment);
    free(wide);
    return handle;
}

bool pfo_library_is_open(const char *path) { return library_if_open(path) != NULL; }

/* A DLL's own symbols are never taken from another. */
bool pfo_process_has_symbol(UNUSED const char *name) { return false; }

/* An export may be forwarded to another DLL. */
const PfoTable *pfo_library_table(void *handle) {
    const PfoTable *table = library_symbol(handle, "pyffiops_op_table");
    DWORD flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    HMODULE holder = NULL;
    if (table) GetModuleHandleExW(flags, (const wchar_t *)table, &holder);
    return holder == handle ? table : NULL;
}

/* The loader opens a private copy instead. */
bool pfo_library_detach(UNUSED void *handle, UNUSED int descriptor) { return false; }
