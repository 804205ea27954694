"""The machine's name, its users' rights and its terminal."""

import contextlib
import os
import sys
from collections.abc import Callable

INCLUDE_FOLDER, TEMPORARY_FOLDER = "/usr/include", "/tmp"
LOCAL_PREFIXES: tuple[str, ...] = ("/usr/local",)
"""Where users install headers and libraries that compilers find unasked."""

PROGRAM_SUFFIX, HAS_MSVC = "", False
CUDA_DRIVER = "libcuda.so.1"
CONDA_FOLDER, SITE_FOLDER = "", "lib/python{}.{}/site-packages".format(*sys.version_info)
"""Within an environment, where conda puts programs' own files, and pip its packages."""
DATES_EVERY_CHANGE = True
"""Whether a file's status shows an edit after which its time was set back."""
VERSION_MARK = "-"
"""What stands between a program's name and its version, in the path of its folder."""
PLAIN_IN_PATHS = ""
"""What a GPU's compiler takes in a path, beyond what it takes anywhere."""

at_fork: Callable[..., None] = os.register_at_fork
link: Callable[[str, str], None] = os.symlink


def replace(source: str, destination: str) -> None:
    """Rename a file over another, which may be loaded."""
    os.replace(source, destination)


def tidy(path: str) -> str:
    """Return a path that a tool wrote, as Python writes it. `link/..` must keep its meaning."""
    return path


def machine() -> str:
    """Return the processor, as Linux names it."""
    return os.uname().machine.replace("arm64", "aarch64")


def host_name() -> str:
    return os.uname().nodename


def devices_of(service: str) -> list[str]:
    """Return the devices of a Windows driver."""
    return []


def others_can_write(status: os.stat_result) -> bool:
    return status.st_uid not in (os.geteuid(), 0) or bool(status.st_mode & 0o022)


def write_to_terminal(text: str) -> None:
    """Show text, whatever the standard streams are, unless this is a background job."""
    with contextlib.suppress(OSError), open("/dev/tty", "w", errors="replace") as screen:
        if os.tcgetpgrp(screen.fileno()) == os.getpgrp():
            screen.write(text)


def identity(status: os.stat_result) -> tuple[int, ...]:
    """Return what the dynamic linker tells files apart by."""
    return status.st_dev, status.st_ino


def changed_at(status: os.stat_result) -> int:
    """Return when a file was last written or put in place."""
    return status.st_ctime_ns


def is_in_use(error: OSError) -> bool:
    """Return whether a file could not be removed only because a process has it open."""
    return False
