"""What the machine has: cores, memory, folders and temporary files."""

import contextlib
import os
from collections.abc import Iterator

from pyffiops.platforms.posix.system import *  # noqa: F403
from pyffiops.platforms.posix.system import host_name

LIBRARY_FOLDERS: tuple[str, ...] = (
    "/usr/lib",
    "/System/Library",
    "/Library/Developer",
    "/Applications/Xcode.app",
)
SOFTWARE_FOLDERS: tuple[str, ...] = ("/usr/local", "/opt")


def cpu_fingerprint() -> list[str]:
    """Return what `-march=native` depends on."""
    return [host_name()]


def usable_cores() -> int:
    """Return the cores that this process may run on, which is all of them."""
    return os.cpu_count() or 1


def available_memory() -> int:
    """Return the bytes that compilers may take. macOS keeps little free, and compresses instead."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def cache_folder() -> str | None:
    folders = (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/Library/Caches"))
    return next(filter(os.path.isabs, folders), None)


def forbids_code(folder: str) -> bool:
    """`statvfs` has no flag for it here, so dyld's own message must say."""
    return False


@contextlib.contextmanager
def memory_file(label: str, content: bytes) -> Iterator[str]:
    """Yield a path to load the content from. dyld needs a file, but not once it is mapped."""
    import tempfile

    with tempfile.NamedTemporaryFile(prefix="pyffiops-", suffix=".dylib") as file:
        file.write(content)
        file.flush()
        yield file.name
