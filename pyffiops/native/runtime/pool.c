#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "pool.h"

#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

enum {
    RANGES_PER_THREAD = 4,    /* evens out threads that start late or run slowly */
    SPIN_NANOSECONDS = 50000, /* about what it costs to sleep and be woken */
};

/* A loop lives on its caller's stack. The caller works on it too, and never waits for a range that
 * nobody has begun, so nested and concurrent loops cannot deadlock. */
typedef struct Loop {
    struct Loop *next;
    const PfoCall *call;
    PfoLoopBody body;
    void *context;
    int64_t count, step, ranges;
    fenv_t environment; /* the caller's rounding and denormal modes, which workers adopt */
    int vacancies;      /* how many more workers may join; under the lock */
    atomic_int workers; /* how many are inside; changed under the lock */
    atomic_int status;
    _Atomic int64_t next_range;
} Loop;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER, left = PTHREAD_COND_INITIALIZER;
static Loop *loops;
static int started, sleeping;
static atomic_int size = 1, postings;

int pfo_pool_size(void) { return atomic_load_explicit(&size, memory_order_relaxed); }

void pfo_pool_resize(int threads) { atomic_store(&size, threads < 1 ? 1 : threads); }

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Spins briefly until `value` is, or is no longer, `mark`. That saves a sleep in a run of loops. */
static void spin(atomic_int *value, int mark, bool until_equal) {
    int64_t deadline = now() + SPIN_NANOSECONDS;
    while ((atomic_load(value) == mark) != until_equal && now() < deadline) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
}

static void run_ranges(Loop *loop) {
    while (atomic_load(&loop->status) == PFO_OK) {
        int64_t range = atomic_fetch_add(&loop->next_range, 1);
        if (range >= loop->ranges) return;
        int64_t begin = range * loop->step;
        int64_t end = loop->count - begin > loop->step ? begin + loop->step : loop->count;
        int status = loop->body(loop->call, begin, end, loop->context), none = PFO_OK;
        if (status != PFO_OK) atomic_compare_exchange_strong(&loop->status, &none, status);
    }
}

static Loop *open_loop(void) {
    Loop *loop = loops;
    while (loop && loop->vacancies == 0) loop = loop->next;
    return loop;
}

static Loop *await_loop(void) {
    if (!open_loop()) {
        int seen = atomic_load(&postings);
        pthread_mutex_unlock(&lock);
        spin(&postings, seen, false);
        pthread_mutex_lock(&lock);
    }
    while (!open_loop()) {
        sleeping++;
        pthread_cond_wait(&posted, &lock);
        sleeping--;
    }
    return open_loop();
}

static void *work(void *unused) {
    pthread_setname_np(pthread_self(), "pyffiops");
    pthread_mutex_lock(&lock);
    for (;;) {
        Loop *loop = await_loop();
        loop->vacancies--;
        atomic_fetch_add(&loop->workers, 1);
        pthread_mutex_unlock(&lock);
        fesetenv(&loop->environment);
        run_ranges(loop);
        pthread_mutex_lock(&lock);
        loop->vacancies = 0;
        if (atomic_fetch_sub(&loop->workers, 1) == 1) pthread_cond_broadcast(&left);
    }
    return unused;
}

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void in_parent(void) { pthread_mutex_unlock(&lock); }

/* A child has none of the workers, so it starts over. */
static void in_child(void) {
    posted = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    left = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    loops = NULL;
    started = sleeping = 0;
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

/* Workers leave signals to Python's threads, but not faults, which must reach a crash handler.
 * If the system refuses a thread, the loop runs on those there are. */
static void start_workers(int wanted) {
    sigset_t blocked, previous;
    sigfillset(&blocked);
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    for (pthread_t thread; started < wanted; started++) {
        if (pthread_create(&thread, NULL, work, NULL) != 0) break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void post(Loop *loop) {
    pthread_mutex_lock(&lock);
    if (started < loop->vacancies) start_workers(loop->vacancies);
    loop->next = loops;
    loops = loop;
    int to_wake = loop->vacancies < sleeping ? loop->vacancies : sleeping;
    pthread_mutex_unlock(&lock);
    atomic_fetch_add(&postings, 1);
    while (to_wake-- > 0) pthread_cond_signal(&posted);
}

static void withdraw(Loop *loop) {
    spin(&loop->workers, 0, true);
    pthread_mutex_lock(&lock);
    Loop **link = &loops;
    while (*link && *link != loop) link = &(*link)->next;
    if (*link) *link = loop->next;
    while (atomic_load(&loop->workers) > 0) pthread_cond_wait(&left, &lock);
    pthread_mutex_unlock(&lock);
}

static int64_t divide_up(int64_t a, int64_t b) { return (a - 1) / b + 1; }

int pool_run(const PfoCall *call, int64_t count, int64_t grain, PfoLoopBody body, void *context) {
    if (count <= 0) return PFO_OK;
    if (grain < 1) grain = 1;
    int threads = pfo_pool_size();
    if (threads == 1 || count <= grain) return body(call, 0, count, context);

    Loop loop = {.call = call, .body = body, .context = context, .count = count};
    loop.step = divide_up(divide_up(count, grain), (int64_t)threads * RANGES_PER_THREAD) * grain;
    loop.ranges = divide_up(count, loop.step);
    loop.vacancies = (int)(loop.ranges < threads ? loop.ranges : threads) - 1;
    fegetenv(&loop.environment);
    post(&loop);
    run_ranges(&loop);
    withdraw(&loop);
    return atomic_load(&loop.status);
}
