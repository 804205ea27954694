#define _GNU_SOURCE
#include "threads.h"

#include <runtime/pool.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Returns 0 unless the text, up to one of `ends`, is a number of threads. */
static int count_in(const char *text, const char *ends) {
    char *end;
    long count = strtol(text, &end, 10);
    bool is_whole = strchr(ends, end[strspn(end, " \t")]);
    return is_whole && count > 0 && count <= MAX_THREADS ? (int)count : 0;
}

static int read_numbers(const char *path, long *first, long *second) {
    FILE *file = fopen(path, "re");
    int count = file ? fscanf(file, "%ld %ld", first, second) : 0;
    if (file) fclose(file);
    return count;
}

/* Those that the process may run on, within its container's quota. */
static int usable_cores(void) {
    cpu_set_t allowed;
    long quota = 0, period = 0, unused;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    if (read_numbers("/sys/fs/cgroup/cpu.max", &quota, &period) != 2) {
        read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &quota, &unused);
        read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &period, &unused);
    }
    long share = quota > 0 && period > 0 ? (quota - 1) / period + 1 : cores;
    return (int)(share < cores ? share : cores);
}

bool size_pool(char *failure, size_t size) {
    const char *own = getenv("PYFFIOPS_NUM_THREADS"), *openmp = getenv("OMP_NUM_THREADS");
    int count = own ? count_in(own, "") : 0;
    if (own && own[strspn(own, " \t")] && !count) {
        snprintf(failure, size, "PYFFIOPS_NUM_THREADS is '%s', but must be a number from 1 to %d.",
                 own, MAX_THREADS);
        return false;
    }
    if (!count && openmp) count = count_in(openmp, ",");
    pfo_pool_resize(count ? count : usable_cores());
    return true;
}
