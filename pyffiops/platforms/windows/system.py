"""What the machine has: cores, memory, folders, a terminal and files that last for a process."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterator

assert sys.platform == "win32"

_WINDOWS = os.environ.get("SYSTEMROOT", "C:\\Windows")
_PROGRAMS = os.environ.get("PROGRAMFILES", "C:\\Program Files")

LIBRARY_FOLDERS: tuple[str, ...] = (os.path.join(_WINDOWS, "System32"),)
SOFTWARE_FOLDERS: tuple[str, ...] = (os.path.join(_PROGRAMS, "NVIDIA GPU Computing Toolkit"),)
INCLUDE_FOLDER, TEMPORARY_FOLDER = "", os.path.join(_WINDOWS, "Temp")
LOCAL_PREFIXES: tuple[str, ...] = ()
PROGRAM_SUFFIX, HAS_MSVC = ".exe", True
CUDA_DRIVER = "nvcuda.dll"
CONDA_FOLDER, SITE_FOLDER = "Library", "Lib\\site-packages"
DATES_EVERY_CHANGE = False
VERSION_MARK = "\\v"
PLAIN_IN_PATHS = "\\: ()~"
"""What a GPU's compiler takes in a path, beyond what it takes anywhere."""

_held = contextlib.ExitStack()


def at_fork(**hooks: object) -> None:
    """There is no fork."""


def tidy(path: str) -> str:
    """Return a path that a tool wrote, as Python writes it."""
    return os.path.abspath(path)


def machine() -> str:
    """Return this Python's processor, as Linux names it. The machine's own may be another."""
    return "aarch64" if "ARM64" in sys.version else "x86_64"


def host_name() -> str:
    return os.environ.get("COMPUTERNAME", "")


def cpu_fingerprint() -> list[str]:
    """Return what `-march=native` depends on."""
    return [os.environ.get("PROCESSOR_IDENTIFIER") or host_name()]


def devices_of(service: str) -> list[str]:
    """Return the identities of the devices that a driver has started."""
    import winreg

    path = f"SYSTEM\\CurrentControlSet\\Services\\{service}\\Enum"
    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            values = [winreg.EnumValue(key, n) for n in range(winreg.QueryInfoKey(key)[1])]
    except OSError:
        return []
    return sorted(str(value) for name, value, _ in values if name.isdigit())


def usable_cores() -> int:
    """Return the cores that this process may run on."""
    import ctypes

    own, every = ctypes.c_size_t(), ctypes.c_size_t()
    this_process = ctypes.c_void_p(-1)
    ctypes.windll.kernel32.GetProcessAffinityMask(this_process, *map(ctypes.byref, (own, every)))
    # A mask covers only one group of 64 processors.
    return own.value.bit_count() if 0 < own.value < every.value else os.cpu_count() or 1


def available_memory() -> int:
    """Return the bytes that compilers may take."""
    import ctypes

    status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX: its size, then all and free memory
    return int(status[2]) if ctypes.windll.kernel32.GlobalMemoryStatusEx(status) else sys.maxsize


def cache_folder() -> str | None:
    folders = (os.environ.get("LOCALAPPDATA", ""), os.path.expanduser("~\\AppData\\Local"))
    return next(filter(os.path.isabs, folders), None)


def others_can_write(status: os.stat_result) -> bool:
    """A file's status does not show its access list. The user's own folders are private."""
    return False


def forbids_code(folder: str) -> bool:
    return False


def write_to_terminal(text: str) -> None:
    """Show text, whatever the standard streams are."""
    with contextlib.suppress(OSError), open("CONOUT$", "w", encoding="utf-8") as screen:
        screen.write(text)


def identity(status: os.stat_result) -> tuple[int, ...]:
    """Return what the loader tells files apart by. It loads copies, so a changed one is new."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def changed_at(status: os.stat_result) -> int:
    """Return when a file was last written or put in place. Here, ctime is when it was made."""
    return max(status.st_mtime_ns, status.st_ctime_ns)


def is_in_use(error: OSError) -> bool:
    """Return whether a file could not be removed because a process has it open, or loaded."""
    return isinstance(error, PermissionError)


def link(target: str, name: str) -> None:
    """Give a file or a folder another name. A symbolic link needs a privilege."""
    import _winapi
    import shutil

    if os.path.isdir(target):
        _winapi.CreateJunction(target, name)
    else:
        shutil.copyfile(target, name)


def replace(source: str, destination: str) -> None:
    """Rename a file over another. A loaded DLL cannot be replaced, but can be moved aside."""
    folder = os.path.dirname(destination) or os.curdir
    for pause in (0.01, 0.05, 0.25, 1):  # another process may be reading it, or scanning either
        with contextlib.suppress(PermissionError):
            return os.replace(source, destination)
        if os.path.isfile(destination) and _replace_loaded(source, destination, folder):
            return None
        time.sleep(pause)
    return os.replace(source, destination)


def _replace_loaded(source: str, destination: str, folder: str) -> bool:
    for name in os.listdir(folder):
        if name.startswith("replaced.") and name.endswith(".tmp") and len(name) == 45:
            with contextlib.suppress(OSError):  # until the process that loaded it ends
                os.unlink(os.path.join(folder, name))
    aside = os.path.join(folder, f"replaced.{os.urandom(16).hex()}.tmp")
    try:
        os.rename(destination, aside)
    except OSError:
        return False
    try:
        os.replace(source, destination)
    except OSError:
        os.rename(aside, destination)
        return False
    return True


@contextlib.contextmanager
def folder_lock(folder: str, *, wait: bool) -> Iterator[bool]:
    """Yield whether the folder is now locked, by a file that Windows deletes with its process.

    Only a folder's maker would `wait`, and it is the first.
    """
    try:
        descriptor = os.open(f"{folder}.held", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
    except OSError:
        descriptor = None
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            os.close(descriptor)


@functools.cache
def _private_folder() -> str:
    """A process cannot delete what it has loaded, so each removes what ended ones have left."""
    import shutil
    import tempfile

    parent = os.path.join(tempfile.gettempdir(), "pyffiops-loaded")
    os.makedirs(parent, 0o700, exist_ok=True)
    for entry in list(os.scandir(parent)):
        if entry.is_dir() and not os.path.exists(f"{entry.path}.held"):
            shutil.rmtree(entry.path, ignore_errors=True)
    folder = os.path.join(parent, os.urandom(8).hex())
    _held.enter_context(folder_lock(folder, wait=True))
    return folder


def private_file(name: str, content: bytes) -> str:
    """Return the path of a new file, which stays for as long as this process."""
    folder = os.path.join(_private_folder(), os.urandom(4).hex())
    os.makedirs(folder)
    # Windows would add .dll to a name with no suffix.
    with open(os.path.join(folder, name if "." in name else f"{name}.dll"), "xb") as file:
        file.write(content)
    return file.name


@contextlib.contextmanager
def memory_file(label: str, content: bytes) -> Iterator[str]:
    """Yield a path to load the content from. Windows loads only from a disk."""
    yield private_file("pickled.dll", content)
