"""Locks between processes, and how one keeps its crash to itself."""

import contextlib
import errno
import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

KILLED: tuple[int, ...] = (-signal.SIGKILL, 128 + signal.SIGKILL)
TIMED_OUT: int = -signal.SIGALRM
"""Exit statuses."""


def try_lock(descriptor: int) -> bool:
    """Lock a file, or return False if another process has. Where locks do not work, go on.

    The lock ends with this process, and is not inherited.
    """
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True


@contextlib.contextmanager
def folder_lock(folder: str, *, wait: bool) -> Iterator[bool]:
    """Yield whether the folder is now locked. Other threads are kept out too."""
    descriptor, locked = os.open(folder, os.O_RDONLY), False
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            locked = True
        yield locked
    finally:
        with contextlib.suppress(OSError):  # a forked child would keep the lock
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def start_worker(
    module: str, handle: int, path: str, environment: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    """Run a Python module that inherits a pipe's handle, out of the reach of Ctrl-C."""
    command, null = [sys.executable, "-P", "-m", module, str(handle), path], subprocess.DEVNULL
    return subprocess.Popen(
        command, env=environment, stdin=null, stdout=null, pass_fds=[handle], process_group=0
    )


def connection(handle: int) -> Any:
    """Return the end of the pipe that a worker inherited."""
    from multiprocessing.connection import Connection

    return Connection(handle)


def kill_worker(pid: int) -> None:
    with contextlib.suppress(PermissionError):  # macOS's answer if the worker has just ended
        os.killpg(pid, signal.SIGKILL)


def run_isolated(function: Callable[..., NoReturn], *arguments: Any) -> tuple[int, bytes]:
    """Call `function(note, *arguments)` in a child. Return its status, and the buffer `note`."""
    import mmap
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    with mmap.mmap(-1, 1 << 16) as note:
        if (child := os.fork()) == 0:  # much quicker than starting Python again
            function(note, *arguments)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), note[:]


def end_after(seconds: float) -> None:
    """Have an isolated process end with `TIMED_OUT`, or not if `seconds` is 0."""
    signal.setitimer(signal.ITIMER_REAL, seconds)


def describe_status(status: int) -> str:
    return f"exits with status {status}" if status >= 0 else f"dies ({signal.strsignal(-status)})"


def guarded_memory(size: int, guard: int) -> memoryview:
    """Return memory with so many inaccessible bytes on each side. Both are whole pages."""
    import ctypes
    import mmap

    whole = mmap.mmap(-1, size + 2 * guard, mmap.MAP_PRIVATE)
    protect = ctypes.CDLL(None, use_errno=True).mprotect
    for start in (0, guard + size):
        if protect(
            ctypes.byref(ctypes.c_char.from_buffer(whole, start)), ctypes.c_size_t(guard), 0
        ):
            raise OSError(ctypes.get_errno(), f"mprotect: {os.strerror(ctypes.get_errno())}")
    return memoryview(whole)[guard:-guard]
