"""What the machine has: cores, memory, folders and files in memory."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator

from pyffiops.platforms.files import read
from pyffiops.platforms.posix.system import *  # noqa: F403
from pyffiops.platforms.posix.system import host_name

LIBRARY_FOLDERS: tuple[str, ...] = ("/lib", "/lib64", "/usr/lib", "/usr/lib64")
SOFTWARE_FOLDERS: tuple[str, ...] = ("/usr/local", "/opt", "/usr/lib")
_MFD_CLOEXEC = 1


def cpu_fingerprint() -> list[str]:
    """Return what `-march=native` depends on."""
    try:
        with open("/proc/cpuinfo") as file:
            first = file.read(8192).partition("\n\n")[0].splitlines()
    except OSError:
        return [host_name()]
    return [line for line in first if line.startswith(("model", "flags", "Features", "CPU part"))]


def usable_cores(cgroup: str = "/sys/fs/cgroup") -> int:
    """Return the cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        words = [word for name in files for word in read(f"{cgroup}/{name}").split()]
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            return min(cores, -(-int(words[0]) // int(words[1])))
    return cores


def available_memory() -> int:
    """Return the bytes that compilers may take, within any container's limit."""
    limits = [int(kib) << 10 for kib in re.findall(rb"MemAvailable: *(\d+)", read("/proc/meminfo"))]
    own = os.fsdecode(b"".join(re.findall(rb"(?m)^0::(.*)$", read("/proc/self/cgroup"))))
    for folder, name in (("", "max"), (own, "max"), ("/memory", "limit_in_bytes")):
        limit = read(f"/sys/fs/cgroup{folder}/memory.{name}").strip()
        if limit.isdigit():
            statistics = read(f"/sys/fs/cgroup{folder}/memory.stat")
            used = re.findall(rb"(?m)^(?:anon|total_rss) (\d+)", statistics)
            limits.append(int(limit) - sum(map(int, used)))
    return min(limits, default=sys.maxsize)


def thread_count() -> int:
    try:
        return len(os.listdir("/proc/self/task"))
    except OSError:
        return 0


def cache_folder() -> str | None:
    folders = (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache"))
    return next(filter(os.path.isabs, folders), None)


def forbids_code(folder: str) -> bool:
    return bool(os.statvfs(folder).f_flag & os.ST_NOEXEC)


@contextlib.contextmanager
def memory_file(label: str, content: bytes) -> Iterator[str]:
    """Yield a path to load the content from, which needs no folder where code may run."""
    import ctypes
    import tempfile

    # A Python built for an older libc, as conda's is, has no os.memfd_create.
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    descriptor = create(label.encode()[:200], _MFD_CLOEXEC) if create else -1
    with open(descriptor, "wb") if descriptor >= 0 else tempfile.TemporaryFile() as file:
        file.write(content)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"
