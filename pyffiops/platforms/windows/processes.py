"""Locks between processes, and how one keeps its crash to itself."""

import errno
import msvcrt
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from pyffiops.platforms.stopping import stop_tree
from pyffiops.platforms.windows import system

assert sys.platform == "win32"

folder_lock = system.folder_lock
kill_worker = stop_tree

KILLED: tuple[int, ...] = (0xC0000017, 0xC000012D)
TIMED_OUT, BAD_ACCESS = 0xC00000B5, 0xC0000005
"""Exit statuses."""

_CAUSES = {
    BAD_ACCESS: "Access violation",
    0xC000001D: "Illegal instruction",
    0xC0000094: "Integer division by zero",
    0xC00000FD: "Stack overflow",
    0xC0000374: "Heap corruption",
    0xC0000409: "Aborted",
}
_NOTE_VARIABLE, _NOTE_SIZE = "_PYFFIOPS_NOTE", 1 << 16
_NO_DIALOGS = 3
_timers: list[Any] = []


def try_lock(descriptor: int) -> bool:
    """Lock a file, or return False if another process has. Where locks do not work, go on.

    The lock ends with this process, and is not inherited.
    """
    try:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    except OSError as error:
        return error.errno != errno.EACCES
    return True


def start_worker(
    module: str, handle: int, path: str, environment: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    """Run a Python module that inherits a pipe's handle, out of the reach of Ctrl-C."""
    os.set_handle_inheritable(handle, True)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, str(handle), path],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]}),
        creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
    )


def connection(handle: int) -> Any:
    """Return the end of the pipe that a worker inherited."""
    from multiprocessing.connection import PipeConnection

    return PipeConnection(handle)


def run_isolated(function: Callable[..., NoReturn], *arguments: Any) -> tuple[int, bytes]:
    """Call `function(note, *arguments)` in a child. Return its status, and the buffer `note`.

    With no fork, the child runs this program again, and takes the other branch here.
    """
    import mmap

    msvcrt.SetErrorMode(_NO_DIALOGS)
    if tag := os.environ.pop(_NOTE_VARIABLE, None):
        function(mmap.mmap(-1, _NOTE_SIZE, tag), *arguments)
    tag = f"pyffiops-{os.urandom(16).hex()}"
    with mmap.mmap(-1, _NOTE_SIZE, tag) as note:
        command = [sys.executable, *sys.orig_argv[1:]]
        status = subprocess.call(command, env={**os.environ, _NOTE_VARIABLE: tag}, close_fds=False)
        return status, note[:]


def end_after(seconds: float) -> None:
    """Have an isolated process end with `TIMED_OUT`, or not if `seconds` is 0.

    The timer calls ExitProcess itself, so it needs no GIL.
    """
    import ctypes

    kernel = ctypes.windll.kernel32
    while _timers:
        kernel.DeleteTimerQueueTimer(None, _timers.pop(), None)
    if seconds:
        _timers.append(timer := ctypes.c_void_p())
        status, delay = ctypes.c_void_p(TIMED_OUT), int(min(seconds * 1000 + 1, 2**31 - 1))
        kernel.CreateTimerQueueTimer(
            ctypes.byref(timer), None, kernel.ExitProcess, status, delay, 0, 0
        )


def describe_status(status: int) -> str:
    if status < 0x80000000:
        return f"exits with status {status}"
    return f"dies ({_CAUSES.get(status, f'exception {status:#x}')})"


def guarded_memory(size: int, guard: int) -> memoryview:
    """Return memory with so many inaccessible bytes on each side. Both are whole pages.

    It is never freed. It is not an `mmap`, since a call copies an input that is in shared memory.
    """
    import ctypes

    address, length = ctypes.c_void_p, ctypes.c_size_t
    kind = ctypes.WINFUNCTYPE(address, address, length, ctypes.c_uint32, ctypes.c_uint32)
    allocate = kind(("VirtualAlloc", ctypes.windll.kernel32))
    reserve, commit, no_access, read_write = 0x2000, 0x1000, 1, 4
    whole = allocate(None, size + 2 * guard, reserve, no_access)
    if not (whole and allocate(whole + guard, size, commit, read_write)):
        raise ctypes.WinError()
    return memoryview((ctypes.c_uint8 * size).from_address(whole + guard)).cast("B")
