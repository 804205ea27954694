"""Counts the cores for kernels' threads and for compilers."""

import os


def usable_cores(cgroup: str = "/sys/fs/cgroup") -> int:
    """Return the cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for name in files for word in _words(f"{cgroup}/{name}"))
        except (OSError, ValueError):
            continue
        if quota > 0 and period > 0:
            return min(cores, -(-quota // period))
    return cores


def _words(path: str) -> list[bytes]:
    with open(path, "rb") as file:
        return file.read().split()
