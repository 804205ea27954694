/* What Linux and macOS share. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "posix.h"

#include <dlfcn.h>
#include <fenv.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#ifndef RTLD_FIRST /* dyld's: dlsym is to search this library alone */
#define RTLD_FIRST 0
#endif

enum { STACK_BYTES = 8 << 20 }; /* a main thread's. macOS gives other threads 512 KiB */

atomic_bool plugins_use_openmp;

static void *run_thread(void *work) {
    thread_name_self("pyffiops");
    ((void (*)(void))work)();
    return NULL;
}

/* Faults stay unblocked, since they must reach a crash handler. */
bool thread_start(void (*work)(void)) {
    sigset_t blocked, previous;
    sigfillset(&blocked);
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_t thread;
    pthread_attr_t attributes;
    size_t stack = 0;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &stack);
    if (stack < STACK_BYTES) pthread_attr_setstacksize(&attributes, STACK_BYTES);
    bool started = pthread_create(&thread, &attributes, run_thread, (void *)work) == 0;
    pthread_attr_destroy(&attributes);
    if (started) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return started;
}

void condition_wait_for(ConditionVariable *condition, Mutex *mutex, int milliseconds) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    int64_t nanoseconds = end.tv_nsec + milliseconds * INT64_C(1000000);
    end.tv_sec += nanoseconds / 1000000000;
    end.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_timedwait(condition, mutex, &end);
}

static void sleep_for_ever(UNUSED void *nothing) {
    for (;;) pause();
}

void call_without_unwinding(void (*function)(void *), void *argument) {
    pthread_cleanup_push(sleep_for_ever, NULL);
    function(argument);
    pthread_cleanup_pop(0);
}

int64_t monotonic_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

void spin_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void *aligned_allocate(size_t alignment, size_t bytes) {
    void *memory;
    return posix_memalign(&memory, alignment, bytes) == 0 ? memory : NULL;
}

static struct {
    int (*backtrace)(void **frames, int most); /* which musl lacks */
    char *text;
    size_t size;
    atomic_bool has_begun;
} trace;

/* `trampoline` is where the handler returns to. After it comes the very instruction that stopped,
 * and then return addresses, each of which is just past its call. */
static void write_trace(const void *trampoline) {
    void *frames[64];
    int count = trace.backtrace(frames, sizeof frames / sizeof *frames), first = 0;
    while (first < count && frames[first++] != trampoline) continue;
    size_t length = 0;
    for (int i = first; i < count && length < trace.size; i++) {
        Dl_info binary;
        char *address = (char *)frames[i] - (i > first);
        if (dladdr(address, &binary) && binary.dli_fname)
            length += snprintf(trace.text + length, trace.size - length, "%tx %s\n",
                               address - (char *)binary.dli_fbase, binary.dli_fname);
    }
}

/* Tracing is not safe in a handler, but the process is ending, and the alarm ends a deadlock. */
static void on_crash(int number) {
    if (atomic_exchange(&trace.has_begun, true)) {
        sleep(2); /* while another thread writes its trace */
    } else {
        alarm(3);
        write_trace(__builtin_return_address(0));
    }
    signal(number, SIG_DFL);
    raise(number);
}

void pfo_trace_crashes(char *text, size_t size) {
    enum { SPARE_STACK = 1 << 18 }; /* for when the crash is a stack overflow */
    trace.backtrace = (int (*)(void **, int))(uintptr_t)dlsym(RTLD_DEFAULT, "backtrace");
    if (!trace.backtrace) return;
    void *frame;
    trace.backtrace(&frame, 1); /* its first call loads a library */
    trace.text = text;
    trace.size = size;
    stack_t spare = {.ss_sp = malloc(SPARE_STACK), .ss_size = SPARE_STACK};
    if (spare.ss_sp) sigaltstack(&spare, NULL);
    struct sigaction action = {.sa_handler = on_crash, .sa_flags = SA_ONSTACK | SA_NODEFER};
    const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGALRM};
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) sigaction(fatal[i], &action, NULL);
}

void *library_if_open(const char *name) { return dlopen(name, RTLD_LAZY | RTLD_NOLOAD); }
void *library_symbol(void *handle, const char *name) { return dlsym(handle, name); }

void *pfo_library_open(const char *path, char *error, size_t error_size) {
    fenv_t environment; /* a library linked with -ffast-math turns subnormals off as it loads */
    fegetenv(&environment);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_FIRST);
    fesetenv(&environment);
    if (!handle) snprintf(error, error_size, "%s", dlerror());
    if (handle && dlsym(handle, "GOMP_parallel")) plugins_use_openmp = true;
    return handle;
}

bool pfo_library_is_open(const char *path) {
    void *handle = library_if_open(path);
    if (handle) dlclose(handle);
    return handle != NULL;
}
